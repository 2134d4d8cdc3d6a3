"""`bpeek`."""

import sys

from jobwise.model.ids import JobId
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.lsf import terms
from jobwise.shims.queries import EVER, listed
from jobwise.transport.requests import OutputFile

FOLLOW_PAUSE = 0.25


def bpeek(call: Call) -> int:
    flags = call.parse(table("words", "-f -J= -q= -m="), version=terms.VERSION)
    targets = list(map(terms.target, flags.operands[:1]))
    rows = listed(call.pool, targets, EVER) if targets else terms.chosen_rows(call, flags)
    if not rows:
        missing = f"Job <{targets[0].word}> is not found" if targets else "No job found"
        raise Exit(terms.FAILURE, missing)
    row = max(rows, key=lambda row: (row.job.id, row.state == "running"))
    if row.state != "running":
        problem = "Job has already finished" if row.finished else "Not yet started."
        raise Exit(terms.FAILURE, f"Job <{terms.job_id(row)}> : {problem}")
    job, offsets = JobId(row.job.id, row.index), dict[OutputFile, int]()
    while True:
        files = call.pool.output_files(job)
        for title, group in (("stdout", files.stdout), ("stderr", files.stderr)):
            for file in group:
                if file not in offsets:
                    print(f"<< output from {title} >>", flush=True)
                for piece in call.pool.read_output(file, offsets.setdefault(file, 0)):
                    offsets[file] += sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()
        if files.finished or "-f" not in flags:
            return 0
        call.pool.wait([job], FOLLOW_PAUSE)
