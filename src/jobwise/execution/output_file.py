"""Notices that a file which a job writes as its stdout or stderr has refused some of it.

Most programs never look at what `printf` returns. The kernel tells nobody else of a failed write,
so we ask for room ourselves whenever the file shows signs of one.
"""

import contextlib
import errno
import os

from jobwise.model.units import MIB
from jobwise.system import libc

NEARLY_FULL = 4 * MIB
_SECTOR = 512  # a write that runs out of room stops at the end of one
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutputFile:
    def __init__(self, fd: int, status: os.stat_result) -> None:
        self._fd, self._first_size = fd, status.st_size
        self._size, self._modified = status.st_size, status.st_mtime_ns
        self._is_in_doubt = False
        self.error: int | None = None
        # Even a failed write sets the time, but by a coarse clock that may not have moved since.
        if not status.st_size:
            with contextlib.suppress(OSError):
                os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns - 1))
                self._modified = os.fstat(fd).st_mtime_ns
        # A late error, as NFS gives, is reported once for each opening of the file.
        self._own: int | None = None
        with contextlib.suppress(OSError):
            self._own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)

    @property
    def path(self) -> bytes:
        return os.readlink(b"/proc/self/fd/%d" % self._fd)

    def check(self, size_limit: int, *, last: bool) -> None:
        """`size_limit` is the job's `ulimit -f`."""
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
