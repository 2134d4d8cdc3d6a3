"""Reads a stopped thread's process through /proc.

Everything goes by the thread's id, which works even after the process's first thread has exited.
"""

import contextlib
import os
import resource
from functools import cached_property, lru_cache
from typing import Self

from msgspec.structs import replace

from jobwise.model.failure.trace import Process, Region
from jobwise.model.job.context import UNLIMITED
from jobwise.model.secrets.hiding import secrets_in
from jobwise.symbols.corefile import Image, Mapped, images, region_at
from jobwise.symbols.glibc import Glibc, is_libc
from jobwise.symbols.machines import Machine
from jobwise.symbols.sources import path_text
from jobwise.system import elf, procfs
from jobwise.system.elf import BadElf, Elf

_TICKS = os.sysconf("SC_CLK_TCK")


class ThreadStatus:
    """/proc/TID/status."""

    def __init__(self, tid: int) -> None:
        self._text = procfs.read(tid, "status")

    def _words(self, name: bytes) -> list[bytes]:
        return self._text.partition(b"\n%b:" % name)[2].partition(b"\n")[0].split()

    def numbers(self, name: bytes) -> list[int]:
        return list(map(int, self._words(name)))

    def size(self, name: bytes) -> int | None:
        words = self._words(name)
        return int(words[0]) * 1024 if words else None

    def has_bit(self, mask: bytes, bit: int) -> bool:
        return bool(self.mask(mask) >> bit & 1)

    def has_signal(self, mask: bytes, number: int) -> bool:
        return self.has_bit(mask, number - 1)

    def mask(self, name: bytes) -> int:
        return int((self._words(name) or [b"0"])[0], 16)

    @property
    def is_container_init(self) -> bool:
        """Whether it is a container's first process, which gets only faults and handled signals."""
        return self.numbers(b"NStgid")[1:][-1:] == [1]


def threads_of(pid: int) -> set[int]:
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return set()


def identity(pid: int) -> tuple[int, list[bytes]]:
    """The id with the time of the process's start, which is missing once it has ended."""
    fields = procfs.stat_fields(pid)
    has_ended = fields[:1] == [b"Z"] and fields[17] == b"1"  # a zombie, and the only thread
    return pid, [] if has_ended else fields[19:20]


def describe(pid: int, tid: int | None = None) -> Process:
    process = replace(procfs.describe(tid or pid), pid=pid)
    if not process.argv and (name := procfs.read(pid, "comm").strip()):
        process = replace(process, argv=(path_text(os.fsdecode(name)),))
    rank, secrets = _in_environment(procfs.read(tid or pid, "environ"))
    if process.rank is None and rank is not None:
        process = replace(process, rank=rank, is_worker=True)
    return replace(process, secrets=secrets)


@lru_cache(maxsize=8)  # the commands of a script mostly have the same
def _in_environment(data: bytes) -> tuple[int | None, tuple[str, ...]]:
    env = procfs.parse_environment(data)
    return worker_rank(env), secrets_in(env)


def worker_rank(env: dict[bytes, bytes]) -> int | None:
    """The rank as torchrun and its kin give it. RANK alone could mean anything."""
    rank, size = env.get(b"RANK", b""), env.get(b"WORLD_SIZE", b"")
    return int(rank) if rank.isdigit() and len(rank) < 10 and size.isdigit() else None


def limits_of(tid: int) -> dict[str, int]:
    limits = {}
    with contextlib.suppress(OSError):
        for name, number in procfs.RESOURCE_LIMITS.items():
            value = resource.prlimit(tid, number)[0]
            limits[name] = UNLIMITED if value == resource.RLIM_INFINITY else value
    return limits


def cpu_seconds_of(pid: int) -> float | None:
    fields = procfs.stat_fields(pid)
    return (int(fields[11]) + int(fields[12])) / _TICKS if fields else None


class Memory:
    """The address space. It reads as empty where the process is not dumpable."""

    def __init__(self, tid: int) -> None:
        self.tid = tid
        try:
            self._fd: int | None = os.open(f"/proc/{tid}/mem", os.O_RDONLY)
        except OSError:
            self._fd = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._fd is not None:
            os.close(self._fd)

    def read(self, address: int, size: int) -> bytes:
        try:
            return b"" if self._fd is None else os.pread(self._fd, size, address)
        except (OSError, OverflowError):
            return b""

    def read_stack(self, address: int, size: int) -> bytes:
        """Reads stack memory; empty past the end of a stack.

        Reading there would make the kernel grow it, up to our limit instead of the job's, and so
        hide an overflow. The map is slow to read, and a page that is in memory needs no check.
        """
        is_mapped = procfs.is_resident(self.tid, address) or region_at(self.regions, address)
        return self.read(address, size) if is_mapped else b""

    @cached_property
    def mappings(self) -> list[Mapped]:
        found = []
        for line in procfs.read(self.tid, "maps").split(b"\n")[:-1]:
            span, permissions, offset, _, inode, *name = line.split(None, 5)
            start, end = (int(number, 16) for number in span.split(b"-"))
            path = os.fsdecode(name[0]).removesuffix(" (deleted)") if name else ""
            found.append(
                Mapped(start, end, permissions.decode(), int(offset, 16), path, int(inode))
            )
        return found

    @cached_property
    def regions(self) -> list[Region]:
        return [
            Region(mapped.start, mapped.end, mapped.permissions, path_text(mapped.path) or None)
            for mapped in self.mappings
        ]

    @cached_property
    def auxv(self) -> bytes:
        return procfs.read(self.tid, "auxv")

    @cached_property
    def images(self) -> list[Image]:
        """The mapped files that hold code."""
        code = {mapped.path for mapped in self.mappings if "x" in mapped.permissions}
        return images(
            [m for m in self.mappings if m.path in code and "p" in m.permissions], self.read
        )

    @cached_property
    def program(self) -> Image | None:
        headers = elf.pairs(self.auxv).get(elf.AT_PHDR, 0)
        return next((image for image in self.images if image.start <= headers < image.end), None)

    def open_image(self, image: Image) -> int | None:
        """The file that is mapped, also if it is in a container or has since been replaced."""
        first = next(mapped for mapped in self.mappings if mapped.start == image.start)
        own = f"/proc/{self.tid}"
        paths = [f"{own}/root{image.path}", image.path]
        paths += [f"{own}/exe", f"{own}/map_files/{first.start:x}-{first.end:x}"]
        existing = []
        for path in paths:
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    if os.stat(path).st_ino == first.inode:
                        return os.open(path, os.O_RDONLY)
                    existing.append(path)
        # An overlay file system may show other inode numbers. The build id is checked later.
        with contextlib.suppress(OSError):
            return os.open(paths[0], os.O_RDONLY) if paths[0] in existing else None
        return None

    def glibc(self, machine: Machine) -> Glibc:
        image = next((image for image in self.images if is_libc(image.path)), self.program)
        if image is None or (fd := self.open_image(image)) is None:
            return Glibc()
        try:
            return Glibc.locate(Elf.in_file(fd), image.start, machine)
        except (BadElf, OSError):
            return Glibc()
        finally:
            os.close(fd)
