"""What the server and the worker need in order to outlive the command that started them."""

import contextlib
import logging
import os
import resource
import signal
import subprocess
import sys

import msgspec

from jobwise.model.errors import PoolUnavailable
from jobwise.model.units import MIB
from jobwise.system.interpreter import own_command, own_environment
from jobwise.system.libc import name_process
from jobwise.system.procfs import RESOURCE_LIMITS

READY = "ready"
MAX_LOG_SIZE = 4 * MIB
_LIMITS_TO_LIFT = ("as", "data", "cpu", "fsize", "nofile", "nproc")


def become_daemon(role: str) -> "Starter":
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
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(os.nice(0), 0))
    return Starter()


class Starter:
    """Whoever started this daemon reads its stdout, for `READY` or else the reason why not."""

    def __init__(self) -> None:
        self._fd: int | None = os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def tell(self, verdict: str = READY) -> None:
        """Tells the starter that it is ready, or why not. Only the first call counts."""
        if self._fd is not None:
            with contextlib.suppress(OSError), open(self._fd, "wb") as pipe:
                pipe.write(verdict.encode(errors="replace"))
        self._fd = None


def start_daemon(
    module: str, settings: object, log: str, env: dict[str, str] | None = None
) -> bool:
    """Starts a daemon and waits until it is ready. False if it died without saying why."""
    with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as errors:
        verdict = subprocess.run(
            own_command(module),
            env=own_environment() | (env or {}),
            input=msgspec.json.encode(settings),
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ).stdout.decode()
    if verdict and verdict != READY:
        raise PoolUnavailable(verdict)
    return bool(verdict)


class _BoundedLog(logging.StreamHandler):  # type: ignore[type-arg]
    """A log that is emptied in place and not rotated, as several processes append to it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(2).st_size > MAX_LOG_SIZE:
                os.ftruncate(2, 0)
        super().emit(record)
