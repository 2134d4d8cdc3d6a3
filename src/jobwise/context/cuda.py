"""Tells whether a program uses CUDA, and whether it could reach a card.

It only looks at files: no driver library is loaded and no device is opened, since either can take
seconds and wakes the cards.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from jobwise.context.command import find_command
from jobwise.context.libraries import find_loadable
from jobwise.model.job.gpu import CUDA_AWARE_LIBRARY, CUDA_LIBRARY, DRIVER_LIBRARY, GpuAccess
from jobwise.model.text import as_text
from jobwise.model.units import KIB
from jobwise.system import procfs
from jobwise.system.elf import BadElf, Elf, read_linking
from jobwise.system.files import open_regular, version_of

MAX_CONSTANTS = 512 * KIB

_DEVICE_CODE = (b".nv_fatbin", b".nvFatBinSegment", b"__nv_relfatbin")
_IN_THE_RUNTIME = b"cudaErrorInsufficientDriver\0"
# dxg serves the cards under WSL, nvhost-gpu and nvgpu those of a Jetson, and kfd AMD's.
_DEVICE = re.compile(r"nvidia(?:\d+|ctl|-uvm)|dxg|nvhost-gpu|nvgpu|kfd")
_MAPPED_LIBRARY = re.compile(rb"/(lib[^/\n]+)$", re.MULTILINE)


def loads_cuda(pid: int) -> bool:
    """Whether a running process has CUDA in it, as a library or linked into its program."""
    names = {as_text(name) for name in set(_MAPPED_LIBRARY.findall(procfs.read(pid, "maps")))}
    loaded = {name for name in names if CUDA_LIBRARY.match(name)}
    if any(map(CUDA_AWARE_LIBRARY.match, names)):
        loaded = {name for name in loaded if not name.startswith("libcuda.")}
    return bool(loaded) or embeds_cuda(b"/proc/%d/exe" % pid)


def embeds_cuda(path: bytes) -> bool:
    """Whether CUDA is linked into the file, as nvcc does, so that it names no CUDA library."""
    return _embeds_cuda(path, version) if (version := version_of(path)) else False


@lru_cache(maxsize=256)  # a keeper asks about the same processes again and again
def _embeds_cuda(path: bytes, _version: tuple[int, ...]) -> bool:
    if (fd := open_regular(path)) is None:
        return False
    try:
        sections = Elf.in_file(fd).sections
        if any(name in sections for name in _DEVICE_CODE):
            return True
        # Another compiler linked it. Libraries come last, and so do their constants.
        at, size = sections.get(b".rodata", (0, 0))
        length = min(size, MAX_CONSTANTS)
        return _IN_THE_RUNTIME in os.pread(fd, length, at + size - length)
    except (OSError, OverflowError, BadElf):
        return False
    finally:
        os.close(fd)


def gpu_access(
    programs: Sequence[bytes], cwd: bytes, env: Mapping[bytes, bytes], root: str = "/"
) -> GpuAccess:
    """What the first of `programs` finds of the driver. `root` holds dev and proc."""
    paths = (find_command(name, cwd, env) for name in programs)
    program = next((path for path in paths if path and read_linking(path)), b"/proc/self/exe")
    library = find_loadable(DRIVER_LIBRARY.encode(), program, cwd, env)
    try:
        names = sorted(filter(_DEVICE.fullmatch, os.listdir(f"{root}/dev")))
    except OSError:
        names = []
    denied = (name for name in names if not os.access(f"{root}/dev/{name}", os.R_OK | os.W_OK))
    return GpuAccess(
        driver=_driver_version(root),
        library=as_text(os.path.realpath(library)) if library else None,
        devices=tuple(f"/dev/{name}" for name in names),
        denied=tuple(f"/dev/{name}" for name in denied),
    )


def _driver_version(root: str) -> str | None:
    try:
        with open(f"{root}/proc/driver/nvidia/version", "rb") as file:
            match = re.search(rb"\s(\d{3,4}(?:\.\d+)+)\s", file.readline())
    except OSError:
        return None
    return match[1].decode() if match else None
