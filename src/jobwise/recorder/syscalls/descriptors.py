"""What one of a traced process's file descriptors is, and how calls on it wait."""

import contextlib
import os
import select
import socket
import stat
import struct
import termios
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from jobwise.system import procfs
from jobwise.system.libc import checked, libc

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_ENDLESS_DEVICES = frozenset(os.makedev(1, minor) for minor in (5, 7, 8, 9))  # zero to urandom
_PTY_MASTER = os.makedev(5, 2)
_TERMINAL_MAJORS = frozenset({4, 5, 166, 188, 204, *range(136, 144)})
_TIMEVAL = struct.Struct("ll")


class Socket(NamedTuple):
    is_stream: bool
    is_local: bool
    receive_time_out: float = 0  # 0: none
    send_time_out: float = 0
    low_water: int = 1


class RawTerminal(NamedTuple):
    minimum: int  # VMIN
    time_out: float  # VTIME, in seconds


class Descriptor:
    """A file descriptor of a process. `kind` is None if the process is not dumpable."""

    def __init__(self, pid: int, tid: int, number: int) -> None:
        self._pid, self._tid, self._number = pid, tid, number & 0xFFFFFFFF
        self._path = f"/proc/{tid}/fd/{self._number}"
        try:
            status = os.stat(self._path)
        except OSError:
            self.kind, self._device = None, 0
        else:
            self.kind = stat.S_IFMT(status.st_mode)
            self._device = status.st_rdev if self.kind == stat.S_IFCHR else 0

    @property
    def is_endless(self) -> bool:
        return self._device in _ENDLESS_DEVICES

    @property
    def blocks(self) -> bool:
        flags = procfs.read(self._tid, f"fdinfo/{self._number}").partition(b"flags:")[2].split()
        return not (flags and int(flags[0], 8) & os.O_NONBLOCK)

    @property
    def is_connected(self) -> bool:
        """Whether more may come from the other end."""
        with contextlib.suppress(OSError), self._copy() as fd:
            poll = select.poll()
            poll.register(fd, select.POLLRDHUP)
            return not poll.poll(0)
        return False

    @cached_property
    def socket(self) -> Socket | None:
        if self.kind != stat.S_IFSOCK:
            return None
        try:
            with self._copy() as fd:
                return _examine_socket(fd)
        except OSError:
            protocol = os.getxattr(self._path, "system.sockprotoname")
            is_local = protocol.startswith(b"UNIX")
            return Socket(self._is_local_stream() if is_local else b"TCP" in protocol, is_local)

    @cached_property
    def raw_terminal(self) -> RawTerminal | None:
        if os.major(self._device) not in _TERMINAL_MAJORS or self._device == _PTY_MASTER:
            return None
        with contextlib.suppress(OSError, termios.error), self._copy() as fd:
            *_, local, _, _, characters = termios.tcgetattr(fd)
            if not local & termios.ICANON:
                return RawTerminal(characters[termios.VMIN], characters[termios.VTIME] / 10)
        return None

    @contextlib.contextmanager
    def _copy(self) -> Iterator[int]:
        """It needs Linux 5.6."""
        with contextlib.ExitStack() as opened:
            process = checked(libc.syscall(_PIDFD_OPEN, self._pid, 0))
            opened.callback(os.close, process)
            fd = checked(libc.syscall(_PIDFD_GETFD, process, self._number, 0))
            opened.callback(os.close, fd)
            yield fd

    def _is_local_stream(self) -> bool:
        inode = b"%d" % os.stat(self._path).st_ino
        rows = (line.split() for line in procfs.read(self._tid, "net/unix").splitlines())
        return any(row[6:7] == [inode] and int(row[4], 16) == socket.SOCK_STREAM for row in rows)


def _examine_socket(fd: int) -> Socket:
    opened = socket.socket(fileno=fd)

    def seconds(option: int) -> float:
        whole, micro = _TIMEVAL.unpack(opened.getsockopt(socket.SOL_SOCKET, option, _TIMEVAL.size))
        return float(whole + micro / 1e6)

    try:
        return Socket(
            opened.type == socket.SOCK_STREAM,
            opened.family == socket.AF_UNIX,
            seconds(socket.SO_RCVTIMEO),
            seconds(socket.SO_SNDTIMEO),
            opened.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT),
        )
    finally:
        opened.detach()
