"""`qsub`."""

import os
import signal

from jobwise.dialects.gridengine import reader
from jobwise.dialects.values import yes
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.text import one_line
from jobwise.shims import submitting
from jobwise.shims.call import Call, Exit, say
from jobwise.shims.gridengine import terms
from jobwise.shims.queries import wait_for_end
from jobwise.shims.rows import Row

CANNOT_READ = 14


def qsub(call: Call) -> int:
    flags = call.parse(reader.OPTIONS, mixed=False, version=terms.VERSION)
    path, *arguments = flags.operands or ["-"]
    if yes(flags.last("-b", "n")):
        if not flags.operands:
            raise InvalidRequest("command required for a binary job")
        # As Grid Engine does, a shell reads the words again.
        data, path, arguments = submitting.command_script(" ".join(flags.operands))
    elif path != "-" and not os.path.exists(path):
        reason = f"error opening {path}: No such file or directory"
        raise Exit(CANNOT_READ, f"Unable to read script file because of error: {reason}")
    else:
        data, path = submitting.load(path), "STDIN" if path == "-" else path
    file = submitting.read_job("gridengine", data, path, arguments, flags.without("-b"))
    spec, asked = file.spec, submitting.for_the_command(file.spec, reader.OPTIONS)
    if asked.last("-w") in ("v", "p"):
        submitting.verify(call, file)
        print("verification: found suitable queue(s)")
        return 0
    at_once, waits = yes(asked.last("-now", "n")), yes(asked.last("-sync", "n"))
    job = submitting.submit(call, file, must_fit=asked.last("-w") == "e")
    if at_once:
        submitting.cancel_unless_starting(call, JobId(job))
    shown = "{}.{}-{}:{}".format(job, *spec.array.ranges[0]) if spec.array else str(job)
    kind = "job-array" if spec.array else "job"
    sentence = f'Your {kind} {shown} ("{one_line(spec.name)}") has been submitted'
    print(shown if "-terse" in asked else sentence, flush=True)
    if not waits:
        return 0
    statuses = [_report(row) for row in wait_for_end(call.pool, job)]
    return next(filter(None, statuses), 0)


def _report(row: Row) -> int:
    job = f"{row.job.id}.{row.index}" if row.job.array else str(row.job.id)
    if row.signal:
        say(f"Job {job} exited because of signal {signal.Signals(row.signal).name}")
    elif not row.run:
        say(f"Unable to run job {job}")
    elif row.exit_code:
        say(f"Job {job} exited with exit code {row.exit_code}.")
    else:
        print(f"Job {job} exited with exit code 0.", flush=True)
    return row.exit_code or int(row.state != "completed")
