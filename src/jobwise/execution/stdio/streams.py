"""A step's standard streams, the end of what it wrote to them, and what a file refused.

Most programs never look at what `printf` returns. The kernel tells nobody else of a failed write,
so we ask for room ourselves whenever the file shows signs of one.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Mapping, Set
from typing import NamedTuple

from jobwise.execution.launch import CannotLaunch, failure_at
from jobwise.execution.loop import Loop
from jobwise.execution.stdio.kept_output import kept_output
from jobwise.model.failure.evidence import LostOutput, Output
from jobwise.model.job.spec import DISCARD
from jobwise.model.text import as_text
from jobwise.model.units import MIB
from jobwise.system import libc
from jobwise.system.backups import back_up

NEARLY_FULL = 4 * MIB
_SECTOR = 512  # a write that runs out of room stops at the end of one
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DRAIN_PATIENCE = 2.0


class WatchedOutput:
    def __init__(self, fd: int, status: os.stat_result) -> None:
        self._fd, self._first_size = fd, status.st_size
        self._size, self._modified = status.st_size, status.st_mtime_ns
        self._is_in_doubt = False
        self.error: int | None = None
        # A late error, as NFS gives, is reported once for each opening of the file.
        self._own: int | None = None
        with contextlib.suppress(OSError):
            self._own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)

    @property
    def path(self) -> bytes:
        return os.readlink(b"/proc/self/fd/%d" % self._fd)

    def check(self, size_limit: int, *, last: bool) -> None:
        """Looks for refused output. `size_limit` is the job's `ulimit -f`."""
        if self.error is None:
            try:
                self._check(size_limit, last)
            except OSError as error:
                if error.errno in (*_NO_ROOM, errno.EIO, errno.ESTALE):
                    self.error = error.errno

    def close(self) -> None:
        if self._own is not None:
            os.close(self._own)
        self._own = None

    def _check(self, size_limit: int, last: bool) -> None:
        status = os.fstat(self._fd)
        has_grown = status.st_size != self._size
        self._is_in_doubt |= has_grown or status.st_mtime_ns != self._modified
        self._size, self._modified = status.st_size, status.st_mtime_ns
        if self._is_in_doubt:
            if self._first_size < self._size == size_limit:
                raise OSError(errno.EFBIG, "")
            disk = os.fstatvfs(self._fd)
            is_tight = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < NEARLY_FULL
            has_stopped = last or not has_grown
            if is_tight or (has_stopped and self._size % _SECTOR == 0):
                self._ask_for_room(disk)
            self._is_in_doubt = not (is_tight or has_stopped)
        if last and self._own is not None:
            libc.await_writeback(self._own)

    def _ask_for_room(self, disk: os.statvfs_result) -> None:
        try:
            libc.reserve(self._fd, self._size, 1)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
            if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
                raise OSError(errno.ENOSPC, "") from error
        else:  # which counts as a change
            self._modified = os.fstat(self._fd).st_mtime_ns


def _before_writing(fd: int) -> os.stat_result:
    """Even a failed write sets a file's time, but by a coarse clock that may not have moved."""
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        with contextlib.suppress(OSError):
            os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns - 1))
            return os.fstat(fd)
    return status


class NotYet(Exception):
    """The other end of a stream has not turned up; try again shortly."""


class Written(NamedTuple):
    """A regular file that receives output, and where this attempt's share begins."""

    fd: int
    start: int
    path: bytes | None


def take_found(unseen: set[bytes], fd: int, start: int) -> None:
    """Removes the texts that a file has from `start` on. The descriptor may be write-only."""
    if not unseen:
        return
    overlap, block = max(map(len, unseen)), b""
    with contextlib.suppress(OSError), open(f"/proc/self/fd/{fd}", "rb") as file:
        file.seek(start if start <= os.fstat(fd).st_size else 0)
        while unseen and (more := file.read(MIB)):
            block = block[-overlap:] + more
            unseen.difference_update([text for text in list(unseen) if text in block])


class Streams:
    """The keeper's own three streams, passed straight on. Subclasses arrange others."""

    def __init__(self) -> None:
        self.written: list[Written] = []
        self._watched: dict[WatchedOutput, bytes | None] = {}
        self.unseen: set[bytes] = set()  # texts that are expected in the output
        self.remark: str | None = None  # from jobwise, to go before the job's own stderr

    def open(self) -> tuple[int, int, int]:
        """Opens them, in the step's directory and umask. May raise NotYet or CannotLaunch."""
        return 0, 1, 2

    def started(self) -> None:
        """The command now has its copies of the streams, or never will."""

    def finish(self) -> bool:
        """The step is over. True once all that it wrote has been delivered."""
        return True

    def drain(self, loop: Loop) -> None:
        """Give a reader a moment to take the rest. A slower one gets it after the step's end."""
        deadline = time.monotonic() + DRAIN_PATIENCE
        while not self.finish() and time.monotonic() < deadline:
            loop.wait(0)

    def close(self) -> None:
        """Release everything but what is still being delivered."""
        while self._watched:
            self._watched.popitem()[0].close()

    def lost_output(self, size_limit: int, *, last: bool) -> LostOutput | None:
        """Any output that was refused. Ask now and then: a disk may be full only for a while."""
        for file, path in self._watched.items():
            file.check(size_limit, last=last)
            if file.error:
                return LostOutput(file.error, as_text(path or file.path))
        return None

    def paths(self) -> set[str]:
        """The paths of the files that receive output, as the kernel names them."""
        return {as_text(os.readlink(b"/proc/self/fd/%d" % file.fd)) for file in self.files()}

    def files(self) -> list[Written]:
        return self.written

    def tails(self, env: Mapping[bytes, bytes]) -> tuple[Output, ...]:
        """What is kept of each stream. `env` is the job's, which may name more signatures."""
        outputs = (kept_output(*file, env) for file in self.files())
        return tuple(output for output in outputs if output.tail)

    def keep_track_of(
        self, fd: int, path: bytes | None, before: os.stat_result | None = None
    ) -> None:
        status = before or _before_writing(fd)
        known = any(os.path.sameopenfile(fd, file.fd) for file in self.written)
        if stat.S_ISREG(status.st_mode) and not known:
            self.written.append(Written(fd, status.st_size, path))
            self._watched[WatchedOutput(fd, status)] = path


class FileStreams(Streams):
    """Streams that go to and from named files. Both outputs may name the same one."""

    def __init__(
        self,
        stdin: bytes = DISCARD,
        stdout: bytes = DISCARD,
        stderr: bytes = DISCARD,
        *,
        truncate: Set[bytes] | None = None,
        typed: Set[bytes] | None = None,
    ) -> None:
        """`truncate` has the outputs that start afresh; by default, both do.

        What they held is kept, unless their names are among those that the owner `typed` whole.
        """
        super().__init__()
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        self._truncate = {stdout, stderr} if truncate is None else set(truncate)
        self._filled = set() if typed is None else self._truncate - typed
        self._opened: dict[tuple[bytes, bool], int] = {}

    def open(self) -> tuple[int, int, int]:
        return self.reader(self._stdin), self.writer(self._stdout), self.writer(self._stderr)

    def close(self) -> None:
        super().close()
        while self._opened:
            os.close(self._opened.popitem()[1])

    def as_they_are(self) -> dict[bytes, os.stat_result]:
        """The outputs that are regular files, for `reopened`."""
        return {file.path: os.fstat(file.fd) for file in self.written if file.path}

    @classmethod
    def reopened(cls, before: Mapping[bytes, os.stat_result]) -> "FileStreams":
        """Outputs that were closed while they were written, but for any that have been moved."""
        files = cls()
        for path, status in before.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path), status):
                    fd = files._opened[path, True] = os.open(path, os.O_WRONLY)
                    files.keep_track_of(fd, path, status)
        return files

    def reader(self, path: bytes) -> int:
        return self._open(path, os.O_RDONLY)

    def writer(self, path: bytes) -> int:
        # Appending keeps writers from overwriting each other when they share a file.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        if path != DISCARD and path in self._filled and (path, True) not in self._opened:
            with contextlib.suppress(OSError):  # it is then added to
                back_up(path)
        afresh = path in self._truncate and path not in self._filled
        return self._open(path, flags | os.O_TRUNC if afresh else flags)

    def _open(self, path: bytes, flags: int) -> int:
        writing = bool(flags & os.O_WRONLY)
        if (path, writing) not in self._opened:
            try:
                # Without O_NONBLOCK, a FIFO would keep the keeper from its deadline.
                fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
            except OSError as error:
                if error.errno == errno.ENXIO and stat.S_ISFIFO(os.stat(path).st_mode):
                    raise NotYet(path) from error
                raise CannotLaunch(
                    failure_at("output" if writing else "input", error, path)
                ) from error
            os.set_blocking(fd, True)
            self._opened[path, writing] = fd
            if writing and path != DISCARD:
                self.keep_track_of(fd, path)
        return self._opened[path, writing]
