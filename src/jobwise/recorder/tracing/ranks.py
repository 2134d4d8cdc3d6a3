"""Which processes make up an MPI rank, and how far each had got with MPI when it ended."""

import contextlib
import os
import re

from jobwise.model.failure.frames import MPI_LAUNCHER_OR_DAEMON, is_mpi
from jobwise.model.failure.trace import Frame, MpiState
from jobwise.model.units import MIB
from jobwise.recorder.tracing.inspection import Memory
from jobwise.symbols.corefile import Image
from jobwise.system import procfs
from jobwise.system.elf import BadElf, Elf

_LAUNCHER = re.compile(MPI_LAUNCHER_OR_DAEMON)
_LIBRARY = re.compile(r"libmpi(?:ch)?\.so")
_OPEN_MPI_FINALIZE_STARTED = 3  # of ompi_mpi_state_t, which starts at 0 for "not initialized"
_CLOSES_ITS_SOCKET = (b"3.", b"4.0")  # later versions of MPICH may keep it, to start again
_MAX_SEARCHED, _MAX_REMEMBERED = 16 * MIB, 256
_TELLING_FIRST: tuple[MpiState | None, ...] = ("finalized", "unfinalized", None, "unused")
_searched: dict[tuple[int, int, int], bool] = {}  # a script runs the same programs again and again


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
    if not any(is_mpi(Frame(module=path)) for path in paths):
        return None if _may_be_linked_in(pid) else "unused"
    library = next((x for x in memory.images if _LIBRARY.match(os.path.basename(x.path))), None)
    if library and (word := _variable(memory, library, b"ompi_mpi_state")):
        stage = int.from_bytes(word, "little")
        if stage >= _OPEN_MPI_FINALIZE_STARTED:
            return "finalized"
        return "unfinalized" if stage else "unused"
    # MPICH exports no such variable, but MPI_Finalize closes its socket to the launcher.
    if not (library and (socket := procfs.environment(pid).get(b"PMI_FD", b"")).isdigit()):
        return None
    if not os.path.lexists(f"/proc/{pid}/fd/{int(socket)}"):
        return "finalized"
    is_open = os.readlink(f"/proc/{pid}/fd/{int(socket)}").startswith("socket:")
    version = _variable(memory, library, b"MPII_Version_string")
    return "unfinalized" if is_open and version.startswith(_CLOSES_ITS_SOCKET) else None


def _may_be_linked_in(pid: int) -> bool:
    """A static MPI has the name in its messages, even if the program is stripped."""
    status = os.stat(path := f"/proc/{pid}/exe")
    if (key := (status.st_dev, status.st_ino, status.st_ctime_ns)) not in _searched:
        if len(_searched) >= _MAX_REMEMBERED:
            _searched.clear()
        with open(path, "rb") as file:
            _searched[key] = status.st_size > _MAX_SEARCHED or b"MPI_Finalize" in file.read()
    return _searched[key]


def _variable(memory: Memory, library: Image, name: bytes) -> bytes:
    """Its first four bytes, if the library has it."""
    if (fd := memory.open_image(library)) is None:
        return b""
    try:
        file = Elf.in_file(fd)
        address = file.symbol(name)
        return memory.read(file.bias(library.start) + address, 4) if address else b""
    finally:
        os.close(fd)
