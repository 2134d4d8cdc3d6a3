"""`condor_tail`: the end of a running job's output."""

import sys
import time

from jobwise.dialects.values import whole
from jobwise.model.ids import JobId
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.htcondor import arguments
from jobwise.shims.queries import EVER, listed
from jobwise.transport.requests import OutputFile

_OPTIONS = table("words", "-follow|-f -maxbytes= -stderr -no-stdout")
LOOK_INTERVAL = 0.5


def condor_tail(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    targets, users = arguments.restriction(flags.operands)
    if len(targets) != 1 or users:
        raise Exit(1, "Name one job, as in condor_tail 12.0")
    rows = [row for row in listed(call.pool, targets, EVER) if row.state == "running"]
    if not rows:
        raise Exit(1, f"Job {targets[0].word} is not running.")
    most = whole(flags.last("-maxbytes", "1024"))
    job, offsets = JobId(rows[0].job.id, rows[0].index), dict[OutputFile, int]()
    while True:
        files = call.pool.output_files(job)
        wanted = () if "-no-stdout" in flags else files.stdout
        for file in (*wanted, *(files.stderr if "-stderr" in flags else ())):
            is_first, end = file not in offsets, b""
            for piece in call.pool.read_output(file, offsets.setdefault(file, 0)):
                offsets[file] += len(piece)
                if is_first:
                    end = (end + piece)[-most:] if most else b""
                else:
                    sys.stdout.buffer.write(piece)
            sys.stdout.buffer.write(end)
            sys.stdout.buffer.flush()
        if files.finished or "-follow" not in flags:
            return 0
        time.sleep(LOOK_INTERVAL)
