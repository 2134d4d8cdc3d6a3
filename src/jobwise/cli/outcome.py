"""How `run` and `record` end: an explanation on stderr, and the job's own exit status."""

import os
import select
import signal
import sys

from jobwise.cli.main import OWN_FAILURE
from jobwise.cli.terminal import use_color, write_error
from jobwise.model.diagnosis import Diagnosis
from jobwise.model.evidence import Evidence
from jobwise.render.explanation import explanation_text
from jobwise.system import procfs

TIME_LIMIT_STATUS = 124


def exit_status(task: Evidence) -> int:
    if not task.steps:
        return OWN_FAILURE  # cancelled before it started
    step = task.steps[0]
    own = 128 + step.signal if step.signal else step.exit_code
    if (step.transfer_failure and not own) or (any(each.lost for each in task.steps) and own != 0):
        return OWN_FAILURE
    if step.stop and step.stop.reason == "time-limit":
        return TIME_LIMIT_STATUS
    if step.stop:
        return own or 128 + signal.SIGTERM
    return OWN_FAILURE if own is None else own


def interrupted(number: int) -> int:
    """The exit status. A shell breaks off its loop only if we die of the SIGINT itself."""
    parent = procfs.read(os.getppid(), "comm").strip()
    if number == signal.SIGINT and parent.endswith(b"sh"):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    return 128 + number


def is_harmless(diagnosis: Diagnosis) -> bool:
    """A reader that has had enough, as in `| head`, is nothing to explain."""
    streams = select.poll()
    for fd in (1, 2):
        streams.register(fd, select.POLLERR)
    return diagnosis.cause == "ok" or (diagnosis.signal == signal.SIGPIPE and bool(streams.poll(0)))


def report(diagnosis: Diagnosis) -> None:
    if not is_harmless(diagnosis):
        write_error(f"\n{explanation_text(diagnosis, color=use_color(sys.stderr))}")
