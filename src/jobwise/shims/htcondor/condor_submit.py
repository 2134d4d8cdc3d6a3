"""`condor_submit`."""

import os
import time

from jobwise.dialects.htcondor.tasks import task_spec
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import JobSpec
from jobwise.shims import submitting
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.htcondor import arguments

_OPTIONS = table(
    "words",
    "-terse -append= -queue= -batch-name= -file=",
    "-verbose -debug -disable -unused -spool",
)
LOG_PATIENCE = 10.0
LOG_TAIL = 1 << 20


def condor_submit(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    settings = [word for word in flags.operands if "=" in word] + flags.all("-append")
    settings += [f"batch_name={name}" for name in flags.all("-batch-name")]
    paths = [word for word in flags.operands if "=" not in word] + flags.all("-file")
    if len(paths) > 1:
        raise InvalidRequest(f"Only one submit file is allowed, not also {paths[1]}.")
    path = next(iter(paths), "-")
    if path != "-" and not os.path.exists(path):
        raise Exit(
            1, "", f"ERROR: Failed to open command file ({path}) (No such file or directory)"
        )
    data = submitting.load(path) if paths or "-queue" not in flags else b""
    data += b"".join(os.fsencode(f"\nqueue {text}\n") for text in flags.all("-queue"))
    pairs = (setting.partition("=") for setting in settings)
    macros = [name.strip() + equals + value.strip() for name, equals, value in pairs]
    file = submitting.read_job("htcondor", data, path, macros, ())
    job, count = submitting.submit(call, file), len(file.spec.array or [0])
    _await_log(file.spec, job, count - 1)
    if "-terse" in flags:
        print(f"{job}.0 - {job}.{count - 1}")
    else:
        print(f"Submitting job(s){'.' * min(count, 10_000)}")
        print(f"{count} job(s) submitted to cluster {job}.")
    return 0


def _await_log(spec: JobSpec, job: int, last: int) -> None:
    """The server writes it a moment later, and a `condor_wait` may follow at once."""
    condor = task_spec(spec, job, last).condor
    deadline, event = time.monotonic() + LOG_PATIENCE, b"(%03d.%03d.000)" % (job, last)
    while condor and condor.event_log and time.monotonic() < deadline:
        if os.path.isfile(condor.event_log):
            with open(condor.event_log, "rb") as log:
                log.seek(max(os.fstat(log.fileno()).st_size - LOG_TAIL, 0))
                if event in log.read():
                    return
        elif os.path.exists(condor.event_log) or not os.path.isdir(
            os.path.dirname(condor.event_log)
        ):
            return
        time.sleep(0.02)
