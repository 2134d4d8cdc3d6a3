"""The memory that a process tree holds and that the kernel cannot take back without swap.

That is its anonymous and its shared memory, each page once. Pages of ordinary files do not count,
mapped or not.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobwise.execution.memory_files import MemoryFiles
from jobwise.model.units import KIB
from jobwise.system import libc, procfs

_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_MAPPING = re.compile(
    rb"^\S+ (\S+) \S+ (\w+):(\w+) (\d+) +([^\n]*)\n.*?^Pss: +(\d+).*?^Anonymous: +(\d+)",
    re.MULTILINE | re.DOTALL,
)
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat


class Resident(NamedTuple):
    """Cheap to read, but a page counts once for each process that has it."""

    anonymous: int
    shared: int
    of_files: int


def resident_sizes(stats: Mapping[int, list[bytes]]) -> dict[int, Resident]:
    """By process, from its `stat_fields`. One that lives in its parent's memory is left out."""
    found = {}
    for pid, fields in stats.items():
        parent = int(fields[1])
        if not (int(fields[6]) & _FORKED_WITHOUT_EXEC and _shares_memory(pid, parent)):
            sizes = _sizes(procfs.read(pid, "status"))
            found[pid] = Resident(*(sizes.get(b"Rss" + k, 0) for k in (b"Anon", b"Shmem", b"File")))
    return found


def exact_size(pids: Iterable[int], files: MemoryFiles) -> int:
    """Beside what is in `files`. Dear, as the kernel walks every page table.

    Read twice: when sharers exit during one pass, the later ones inherit their shares.
    """
    first = {pid: _proportional_size(pid, files) for pid in pids}
    return sum(min(size, _proportional_size(pid, files)) for pid, size in first.items())


def _shares_memory(child: int, parent: int) -> bool:
    """As the child of `vfork` or `posix_spawn` does, until it has started its program."""
    try:
        return libc.have_same_memory(child, parent)
    except OSError:  # a container's filter may forbid that call
        return procfs.read(child, "statm") == procfs.read(parent, "statm")


def _proportional_size(pid: int, files: MemoryFiles) -> int:
    sizes = _sizes(procfs.read(pid, "smaps_rollup"))
    if b"Pss_Anon" not in sizes:  # denied for a setuid or undumpable process, or an old kernel
        status = _sizes(procfs.read(pid, "status"))
        if b"Pss" in sizes:
            return min(sizes[b"Pss"], status.get(b"RssAnon", 0) + status.get(b"RssShmem", 0))
        return status.get(b"RssAnon", 0)
    shared = sizes[b"Pss_Shmem"]
    if shared:
        shared = max(shared - _mapped_from(files, pid), 0)
    # What was given back with MADV_FREE stays mapped until the kernel wants it.
    return max(sizes[b"Pss_Anon"] - sizes.get(b"LazyFree", 0), 0) + shared


def _mapped_from(files: MemoryFiles, pid: int) -> int:
    total = 0
    for mode, major, minor, inode, path, size, copied in _MAPPING.findall(
        procfs.read(pid, "smaps")
    ):
        if mode == b"rw-s":
            files.note_mapping(path)
        if files.holds(int(major, 16), int(minor, 16), int(inode)):
            total += max(int(size) - int(copied), 0) * KIB
    return total


def _sizes(text: bytes) -> dict[bytes, int]:
    return {name: int(size) * KIB for name, size in _SIZE.findall(text)}
