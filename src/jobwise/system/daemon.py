"""What the server and the worker need in order to outlive the command that started them."""

import contextlib
import logging
import os
import resource
import signal
import sys

from jobwise.model.units import MIB
from jobwise.system.libc import name_process
from jobwise.system.procfs import RESOURCE_LIMITS

MAX_LOG_SIZE = 4 * MIB
_LIMITS_TO_LIFT = ("as", "data", "cpu", "fsize", "nofile", "nproc")


def become_daemon(role: str) -> None:
    """Shed what was particular to the starter, so that no job inherits it."""
    name_process(f"jobwise-{role}")
    os.chdir("/")
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for name in _LIMITS_TO_LIFT:
        hard = resource.getrlimit(RESOURCE_LIMITS[name])[1]
        with contextlib.suppress(ValueError):
            resource.setrlimit(RESOURCE_LIMITS[name], (hard, hard))
    logging.raiseExceptions = False  # a full disk must not add errors about errors
    logging.basicConfig(
        level=logging.INFO,
        format=f"%(asctime)s {role}[%(process)d] %(levelname)s %(message)s",
        handlers=[_BoundedLog(sys.stderr)],
    )


class _BoundedLog(logging.StreamHandler):  # type: ignore[type-arg]
    """Several processes append to the one file, so it is emptied in place and not rotated."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(2).st_size > MAX_LOG_SIZE:
                os.ftruncate(2, 0)
        super().emit(record)
