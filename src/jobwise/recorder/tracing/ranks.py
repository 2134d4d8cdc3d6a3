"""Which processes make up an MPI rank, and how far each had got with MPI when it ended."""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from jobwise.model.failure.frames import MPI_LAUNCHER_OR_DAEMON, is_mpi
from jobwise.model.failure.trace import Frame, MpiState
from jobwise.model.units import MIB
from jobwise.recorder.tracing.inspection import Memory
from jobwise.symbols.corefile import Image
from jobwise.system import procfs
from jobwise.system.elf import BadElf, Elf

_LAUNCHER = re.compile(MPI_LAUNCHER_OR_DAEMON)
_LIBRARY = re.compile(r"libmpi(?:ch)?\.so")
# The variables behind MPI_Finalized in Open MPI and MPICH. Each is 0 before MPI_Init.
_FINALIZED_FROM = {b"ompi_mpi_state": 3, b"MPIR_world_model_state": 2}
_MPICH_VERSION = b"MPII_Version_string"
_CLOSES_ITS_SOCKET = (b"3.", b"4.0")  # later versions may keep it, to start again
_MAX_SEARCHED = 16 * MIB
_TELLING_FIRST: tuple[MpiState | None, ...] = ("finalized", "unfinalized", None, "unused")


@dataclass(frozen=True)
class _OpenFile:
    """A key for caches: many ranks end at once, and a script runs the same programs again."""

    version: tuple[int, int, int]
    size: int
    fd: int = field(compare=False)

    @classmethod
    def of(cls, fd: int) -> "_OpenFile":
        status = os.fstat(fd)
        return cls((status.st_dev, status.st_ino, status.st_ctime_ns), status.st_size, fd)


class RankFamily:
    """The process that a launcher started, with all that inherit its variables."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.states: set[MpiState | None] = set()  # of the programs that have ended

    def note_exit(self, pid: int) -> MpiState | None:
        """A script has the state of the program that it ran."""
        state = None
        with contextlib.suppress(OSError, BadElf), Memory(pid) as memory:
            state = _state(memory)
        self.states.add(state)
        if pid != self.pid or state != "unused":
            return state
        return min(self.states, key=_TELLING_FIRST.index)


def family_after_exec(pid: int, inherited: RankFamily | None) -> RankFamily | None:
    """A launcher that a rank runs starts ranks of its own."""
    with contextlib.suppress(OSError):
        if _LAUNCHER.fullmatch(os.path.basename(os.readlink(f"/proc/{pid}/exe"))):
            return None
    return inherited or RankFamily(pid)


def _state(memory: Memory) -> MpiState | None:
    pid = memory.tid
    paths = {mapped.path for mapped in memory.mappings}
    if not (any(is_mpi(Frame(module=path)) for path in paths) or _program(pid, _has_mpi)):
        return "unused"
    library = next((x for x in memory.images if _LIBRARY.match(os.path.basename(x.path))), None)
    if (image := library or memory.program) is None:
        return None
    values = _variables(memory, image)
    for name, finalized in _FINALIZED_FROM.items():
        if word := values.get(name):
            stage = int.from_bytes(word, "little")
            return "finalized" if stage >= finalized else "unfinalized" if stage else "unused"
    # A stripped MPICH shows no such variable, but MPI_Finalize closes its socket to the launcher.
    number = procfs.environment(pid).get(b"PMI_FD", b"")
    if not (number.isdigit() and (library or _program(pid, _uses_the_socket))):
        return None
    if not os.path.lexists(socket := f"/proc/{pid}/fd/{int(number)}"):
        return "finalized"
    would_close = values.get(_MPICH_VERSION, b"").startswith(_CLOSES_ITS_SOCKET)
    return "unfinalized" if would_close and os.readlink(socket).startswith("socket:") else None


def _program(pid: int, test: Callable[[_OpenFile], bool]) -> bool:
    with open(f"/proc/{pid}/exe", "rb") as file:
        return test(_OpenFile.of(file.fileno()))


def _variables(memory: Memory, image: Image) -> dict[bytes, bytes]:
    """The first four bytes of each that the library or program has."""
    if (fd := memory.open_image(image)) is None:
        return {}
    try:
        offsets = _offsets(_OpenFile.of(fd))
    finally:
        os.close(fd)
    return {name: memory.read(image.start + offset, 4) for name, offset in offsets.items()}


@lru_cache(maxsize=256)
def _has_mpi(file: _OpenFile) -> bool:
    """A static MPI has the name in its messages, even if the program is stripped."""
    return file.size > _MAX_SEARCHED or b"MPI_Finalize" in os.pread(file.fd, file.size, 0)


@lru_cache(maxsize=256)
def _uses_the_socket(file: _OpenFile) -> bool:
    """Any other program may have been started with that socket closed."""
    return b"PMI_FD\0" in Elf.in_file(file.fd).section(b".rodata")


@lru_cache(maxsize=256)
def _offsets(file: _OpenFile) -> dict[bytes, int]:
    elf = Elf.in_file(file.fd)
    found = {name: elf.symbol(name) for name in (*_FINALIZED_FROM, _MPICH_VERSION)}
    return {name: elf.bias(0) + address for name, address in found.items() if address}
