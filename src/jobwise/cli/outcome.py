"""How `run` and `record` end: an explanation on stderr, and the job's own exit status."""

import os
import select
import signal
import sys

from jobwise.cli.terminal import use_color, width_of, write_error
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.render.explanation import explanation_text
from jobwise.system import procfs


def interrupted(number: int) -> int:
    """The exit status after Ctrl-C. A shell leaves its loop only if we die of the SIGINT."""
    parent = procfs.read(os.getppid(), "comm").strip()
    if number == signal.SIGINT and parent.endswith(b"sh"):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    return 128 + number


def is_harmless(diagnosis: Diagnosis) -> bool:
    """Whether the job only lost a reader that had had enough, as in `| head`."""
    streams = select.poll()
    for fd in (1, 2):
        streams.register(fd, select.POLLERR)
    return diagnosis.cause == "ok" or (diagnosis.signal == signal.SIGPIPE and bool(streams.poll(0)))


def report(diagnosis: Diagnosis) -> None:
    if not is_harmless(diagnosis):
        text = explanation_text(diagnosis, color=use_color(sys.stderr), width=width_of(sys.stderr))
        write_error(f"\n{text}")
