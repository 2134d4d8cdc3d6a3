"""The files that a process tree has written into memory: in /dev/shm, another tmpfs or a memfd.

Linux does not say who wrote a file. One counts if a process of the tree was seen to have it open
or mapped for writing. So does one of like size that appeared beside such a file while the tree
wrote that much, since writes to pipes cannot be told from those to memory.
"""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass

from jobwise.system import libc, procfs

_MEMFD = b"/memfd:"
_LIKE_SIZE = 16  # at most so many times the largest file that the tree was seen to write
_CLOCK_TICK = 0.01  # files are dated by a coarse clock

Key = tuple[int, int]  # device and inode


@dataclass(slots=True)
class _File:
    path: bytes
    size: int
    others_part: int  # what it held before the tree came to it
    is_inferred: bool = False  # it only appeared beside one that the tree had open

    @property
    def own_part(self) -> int:
        return self.size - self.others_part


class MemoryFiles:
    def __init__(self) -> None:
        self._started = self._looked_at = time.time() - _CLOCK_TICK
        self._files: dict[Key, _File] = {}
        self._folders: set[bytes] = set()  # in which it was writing at the last look
        self._written: int | None = None  # as of the last look; most tasks end before the first

    @property
    def size(self) -> int:
        if not self._files:
            return 0
        seen = [file.own_part for file in self._files.values() if not file.is_inferred]
        inferred = (file.own_part for file in self._files.values() if file.is_inferred)
        largest = _LIKE_SIZE * max(seen, default=0)
        return sum(seen) + sum(size for size in inferred if size <= largest)

    def holds(self, major: int, minor: int, inode: int) -> bool:
        return (os.makedev(major, minor), inode) in self._files

    def note_mapping(self, path: bytes) -> None:
        if path.startswith(tuple(_folders_in_memory())):
            self._note(path, path)

    def look(self, pids: Collection[int]) -> None:
        now, size_before, folders = time.time() - _CLOCK_TICK, self.size, set()
        before = {key: file.size for key, file in self._files.items()}
        places, still_open = (_MEMFD, *_folders_in_memory()), set()
        for link, path in (pair for pid in pids for pair in procfs.open_files(pid)):
            if path.startswith(places) and (key := self._note(link, path)):
                still_open.add(key)
                if self._files[key].size != before.get(key) and not path.startswith(_MEMFD):
                    folders.add(os.path.dirname(path))
        for key in self._files.keys() - still_open:
            path = self._files[key].path
            if self._note(path, path) != key:
                del self._files[key]
        own = _written_in(procfs.read("self", "io"))
        # A process's counts, and ours, include those of its ended children.
        written = own + sum(_written_in(procfs.read(pid, "io")) for pid in pids)
        if self._written is None:
            self._written = own
        unexplained = written - self._written - max(self.size - size_before, 0)
        self._note_neighbours(folders | self._folders, unexplained)
        self._folders, self._looked_at, self._written = folders, now, written

    def _note(self, way: bytes, path: bytes) -> Key | None:
        """`way` leads to the file: its path, or a descriptor's link in /proc."""
        try:
            status = os.stat(way)
            key, size = (status.st_dev, status.st_ino), status.st_blocks * 512
            if file := self._files.get(key):
                file.path, file.size, file.others_part = path, size, min(file.others_part, size)
                if file.is_inferred and way != path:
                    file.is_inferred = not _is_writable(way)
                return key
            is_written = _is_writable(way) and stat.S_ISREG(status.st_mode)
            is_in_memory = path.startswith(_MEMFD) or key[0] in _folders_in_memory().values()
            if not (is_written and is_in_memory):
                return None
            is_new = (libc.birth_time(way) or status.st_mtime) >= self._started
        except OSError:
            return None
        self._files[key] = _File(path, size, 0 if is_new else size)
        return key

    def _note_neighbours(self, folders: set[bytes], unexplained: int) -> None:
        """Files that were opened, written and closed between two looks."""
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    is_own = status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode)
                    is_unseen = (status.st_dev, status.st_ino) not in self._files
                    is_fresh = status.st_ctime >= self._looked_at
                    if is_own and is_unseen and is_fresh and status.st_size <= unexplained:
                        if key := self._note(entry.path, entry.path):
                            self._files[key].is_inferred = True
                        unexplained -= status.st_size


def _is_writable(way: bytes) -> bool:
    """A descriptor's link has the mode that it was opened with."""
    return bool(os.lstat(way).st_mode & stat.S_IWUSR)


def _written_in(counts: bytes) -> int:
    """Other than to disks."""
    words = counts.split()
    return int(words[3]) - int(words[11]) if words else 0


@functools.cache
def _folders_in_memory() -> dict[bytes, int]:
    """The mount points of tmpfs, each with its device."""
    mounts = (line.split(b" ") for line in procfs.read("self", "mountinfo").splitlines())
    return {
        os.path.join(fields[4].replace(b"\\040", b" "), b""): os.makedev(
            *map(int, fields[2].split(b":"))
        )
        for fields in mounts
        if fields[-3] == b"tmpfs"
    }
