"""Signs that a tree of processes is at work, which its stacks do not give. Nothing is stopped."""

import contextlib
import os
import re
import zlib
from collections.abc import Iterator, Sequence

from jobwise.execution.watching.tree import only_passes_on
from jobwise.model.units import MIB
from jobwise.system import procfs

_PAGE = os.sysconf("SC_PAGE_SIZE")
_MOST_SHARED, _LARGEST_MAPPING = 32 * MIB, 1024 * MIB  # read of one process; looked through
# Never a device's memory, which a read may act on.
_SHARED = re.compile(rb"(?m)^(\w+)-(\w+) rw-s \S+ \S+ \d+ +/(?!dev/(?!shm/|zero)|sys/|proc/|.*\[)")
_BYTES = re.compile(rb"(?:char|_bytes): (\d+)")
_MAY_SPIN = re.compile(rb"/lib(?:mpi(?:ch)?|[nr]ccl|torch_cuda)[._]")


def transfers(pids: Sequence[int]) -> int:
    """A checksum of which processes there are, and of how much each has read and written.

    A launcher's own traffic is no work: what it passes on shows in the process that wrote it.
    """
    checksum = 0
    for pid in sorted(pids):
        counts = [] if only_passes_on(pid) else _BYTES.findall(procfs.read(pid, "io"))
        checksum = zlib.crc32(b" ".join([b"%d" % pid, *counts]), checksum)
    return checksum


def may_spin(pid: int) -> bool:
    """Whether it has a library that keeps a CPU busy while it waits."""
    return bool(_MAY_SPIN.search(procfs.read(pid, "maps")))


def signs_of_work(pids: Sequence[int]) -> int:
    """With the memory that ranks share: waiting ones only read it, and each message changes it."""
    checksum = transfers(pids)
    for pid in sorted(pids):
        if not only_passes_on(pid) and may_spin(pid):
            with contextlib.suppress(OSError):
                for page in _shared_pages(pid):
                    checksum = zlib.crc32(page, checksum)
    return checksum


def _shared_pages(pid: int) -> Iterator[bytes]:
    """Only those in memory, since reading any other would allocate it."""
    left = _MOST_SHARED
    with (
        open(f"/proc/{pid}/pagemap", "rb", 0) as table,
        open(f"/proc/{pid}/mem", "rb", 0) as memory,
    ):
        for found in _SHARED.finditer(procfs.read(pid, "maps")):
            start, end = int(found[1], 16), int(found[2], 16)
            size = min(end - start, _LARGEST_MAPPING)
            flags = os.pread(table.fileno(), size // _PAGE * 8, start // _PAGE * 8)[7::8]
            for present in re.finditer(rb"[\x80-\xff]{1,256}", flags):
                if (left := left - len(present[0]) * _PAGE) < 0:
                    return
                address = start + present.start() * _PAGE
                yield os.pread(memory.fileno(), len(present[0]) * _PAGE, address)
