"""The processes below this one. As their subreaper, the keeper loses none to a double fork."""

import contextlib
import os
import re
from collections.abc import Iterable

from jobwise.model.failure.frames import MPI_LAUNCHER_OR_DAEMON
from jobwise.system import procfs

# `starter` is Apptainer's.
_FORWARDER = re.compile(MPI_LAUNCHER_OR_DAEMON + r"|timeout|starter(?:-suid)?")


def descendants() -> list[int]:
    return procfs.descendants(os.getpid())


def wants_signal(pid: int, number: int) -> bool:
    """Whether a process handles or awaits the signal, and not merely to pass it on."""
    lines = (line.partition(b":") for line in procfs.read(pid, "status").splitlines())
    masks = (int(bits, 16) for name, _, bits in lines if name in (b"SigCgt", b"SigBlk"))
    if not any(mask >> (number - 1) & 1 for mask in masks):
        return False
    return not _FORWARDER.fullmatch(program_of(pid))


def program_of(pid: int) -> str:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
    except OSError:
        return ""


def only_passes_on(pid: int) -> bool:
    return (program := program_of(pid)) == "srun" or bool(_FORWARDER.fullmatch(program))


def send(pids: Iterable[int], *signals: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.kill(pid, number)
