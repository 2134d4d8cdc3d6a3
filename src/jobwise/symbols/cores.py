"""Explains a core file that the kernel, a debugger or the recorder wrote."""

import os
import stat

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.trace import Snapshot
from jobwise.symbols.corefile import CoreFile
from jobwise.symbols.requests import Inquiry, ReadCore
from jobwise.symbols.sources import path_text
from jobwise.system.elf import BadElf
from jobwise.system.interpreter import own_environment

_COMPRESSED = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ": "xz",
    b"\x1f\x8b": "gzip",
}


def read_core(path: str, executable: str | None = None) -> Snapshot:
    """Reads a core. `executable` is the program, if it has moved from the core's path."""
    name = path_text(path)
    if executable is not None and not os.path.isfile(executable):
        raise InvalidRequest(f"There is no program at {path_text(executable)}.")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InvalidRequest(f"{name} is not a file, so it cannot be a core file.")
        with open(path, "rb") as file:
            _check(file.fileno(), name)
            program = os.fsencode(os.path.abspath(executable)) if executable else None
            request = ReadCore(file.fileno(), program)
            answer = Inquiry(request, [file.fileno()], own_environment()).answer()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {name}: {error.strerror}.") from error
    if answer.snapshot is None:
        raise InvalidRequest(f"{name} is not a usable core file.", answer.problem)
    return replace(answer.snapshot, core=path_text(os.path.abspath(path)))


def _check(fd: int, name: str) -> None:
    start = os.pread(fd, 8, 0)
    if not start:
        raise InvalidRequest(
            f"{name} is empty.", "The disk may have been full when it was written."
        )
    for magic, program in _COMPRESSED.items():
        if start.startswith(magic):
            raise InvalidRequest(f"{name} is compressed.", f"Unpack it with `{program} -d` first.")
    try:
        CoreFile(fd)
    except BadElf as error:
        raise InvalidRequest(f"{name} is not a usable core file: it is {error}.") from error
