"""The system calls that a stop cuts short: what is left of each, and when it would time out."""

import errno
import socket
import stat
import struct
from functools import cached_property
from typing import NamedTuple

from jobwise.recorder.syscalls.abi import Abi, Syscall
from jobwise.recorder.syscalls.descriptors import Descriptor
from jobwise.recorder.tracing.inspection import Memory

READING = frozenset({"read", "readv", "preadv2", "recvfrom", "recvmsg"})
WRITING = frozenset({"write", "writev", "pwritev2", "sendto", "sendmsg"})
_COPYING = {"sendfile": 3, "sendfile64": 3, "copy_file_range": 4}  # which argument is the count
RECEIVING = READING | {"recvmmsg", "accept", "accept4"}
SENDING = WRITING | {"sendmmsg", "connect", "sendfile", "sendfile64"}
_COLLECTING = frozenset({"io_getevents", "io_pgetevents"})
# These return what they had done so far.
COUNTING = frozenset(
    {*READING, *WRITING, *_COPYING, *_COLLECTING}
    | {"recvmmsg", "sendmmsg", "getrandom", "io_uring_enter", "socketcall"}
)
# The kernel restarts these by itself, but with the whole of their time-out.
RESTARTED_ANEW = frozenset({"read", "readv", "preadv2", "io_pgetevents"})
# The kernel restarts these by itself, and nothing shows.
RESTARTED = frozenset(
    {"futex", "futex_waitv", "wait4", "waitid", "poll", "ppoll", "select", "pselect6", "pause"}
    | {"sigsuspend", "nanosleep", "clock_nanosleep", "restart_syscall", "flock", "fcntl", "open"}
    | {"openat", "msgsnd", "msgrcv", "mq_timedsend", "mq_timedreceive"}
)
# Which argument points to the time-out, whether that is 64 bits wide everywhere, and the result.
_TIMESPECS = {
    "epoll_pwait2": (3, True, 0),
    "sigtimedwait": (2, False, -errno.EAGAIN),
    "sigtimedwait_time64": (2, True, -errno.EAGAIN),
    "semtimedop": (3, False, -errno.EAGAIN),
    "semtimedop_time64": (3, True, -errno.EAGAIN),
    "io_getevents": (4, False, 0),
    "io_pgetevents": (4, False, 0),
}
_EPOLL = frozenset({"epoll_wait", "epoll_pwait"})
MAY_BE_STOPPED = frozenset(
    {*RESTARTED, *COUNTING, *RECEIVING, *SENDING, *_TIMESPECS, *_EPOLL, "semop"}
)

# What 32-bit programs reach through socketcall(2), and with how many arguments.
_SOCKET_CALLS = {
    3: ("connect", 3),
    5: ("accept", 3),
    9: ("sendto", 4),
    10: ("recvfrom", 4),
    11: ("sendto", 6),
    12: ("recvfrom", 6),
    16: ("sendmsg", 3),
    17: ("recvmsg", 3),
    18: ("accept4", 4),
    19: ("recvmmsg", 5),
    20: ("sendmmsg", 4),
}
_IPC_SEMTIMEDOP = 4
_MAX_TRANSFER = 0x7FFFF000
_MAX_VECTOR = 1024
_MSG_WAITFORONE = 0x10000
_RWF_NOWAIT = 8
_IO_EVENT_SIZE = 32
_URING_WAITS, _URING_HAS_TIME, _URING_OTHER_TIME = 1, 8, 32 | 64


class TimeOut(NamedTuple):
    seconds: float
    result: int
    renewed: bool = False  # it starts again whenever the call gets further


class CutCall:
    """A call that a thread was in when it stopped."""

    def __init__(self, pid: int, tid: int, abi: Abi, call: Syscall) -> None:
        self._pid, self._tid, self._abi = pid, tid, abi
        self.name, self.arguments = self._unwrapped(call)

    @cached_property
    def file(self) -> Descriptor:
        return Descriptor(self._pid, self._tid, self.arguments[0])

    def time_out(self) -> TimeOut | None:
        name, arguments = self.name, self.arguments
        if name in _EPOLL:
            milliseconds = arguments[3] & 0xFFFFFFFF
            return TimeOut(milliseconds / 1000, 0) if milliseconds < 1 << 31 else None
        if name in _TIMESPECS:
            index, is_wide, result = _TIMESPECS[name]
            return self._timespec(arguments[index], is_wide, result)
        if name == "io_uring_enter":
            if arguments[3] & (_URING_HAS_TIME | _URING_OTHER_TIME) != _URING_HAS_TIME:
                return None
            pointer = self._read(arguments[4] + 16, "Q")
            return self._timespec(pointer[0], True, -errno.ETIME) if pointer else None
        if name in READING and (terminal := self.file.raw_terminal):
            return TimeOut(terminal.time_out, 0, renewed=True) if terminal.time_out else None
        if (name in RECEIVING or name in SENDING) and (opened := self.file.socket):
            seconds = opened.receive_time_out if name in RECEIVING else opened.send_time_out
            connects = name == "connect" and not opened.is_local
            renewed = name.endswith("mmsg") or (opened.is_local and name in SENDING)
            result = -errno.EINPROGRESS if connects else -errno.EAGAIN
            return TimeOut(seconds, result, renewed) if seconds else None
        return None

    def times_out_at_once(self) -> bool:
        """False for a terminal that waits for its first byte however long that takes."""
        terminal = self.file.raw_terminal if self.name in READING else None
        return not (terminal and terminal.minimum)

    def rest(self, done: int) -> Syscall | None:
        """The call that goes on after so many bytes or messages; None if this one is complete."""
        name, arguments = self.name, self.arguments
        if name in WRITING:
            return self._rest_of_write(done)
        if name in READING:
            return self._rest_of_read(done)
        if name in _COPYING:
            index = _COPYING[name]
            left = min(arguments[index], _MAX_TRANSFER) - done
            # Into a pipe, sendfile only ever moves what fits.
            goes_on = left > 0 and self.file.kind != stat.S_IFIFO and self.file.blocks
            return Syscall(name, (*arguments[:index], left)) if goes_on else None
        if name == "getrandom":
            left = min(arguments[1], _MAX_TRANSFER) - done
            return Syscall(name, (arguments[0] + done, left, arguments[2])) if left > 0 else None
        if name in _COLLECTING:
            context, least, most, events, *others = arguments
            rest = (context, least - done, most - done, events + done * _IO_EVENT_SIZE, *others)
            return Syscall(name, rest) if done < least else None
        if name == "io_uring_enter":
            ring, submitted, least, flags, *others = arguments
            waits = done == submitted & 0xFFFFFFFF and least and flags & _URING_WAITS
            return Syscall(name, (ring, 0, least, flags, *others)) if waits else None
        return self._rest_of_messages(done) if name.endswith("mmsg") else None

    def _rest_of_write(self, done: int) -> Syscall | None:
        piece = self._piece(done, _MAX_TRANSFER)
        if piece is None or self._flags & socket.MSG_DONTWAIT:
            return None
        fd, file = self.arguments[0], self.file
        # A short write to a file is the disk's doing: there, only a fatal signal ends the wait.
        if file.kind in (stat.S_IFREG, stat.S_IFBLK) or not file.blocks:
            return None
        if file.kind == stat.S_IFSOCK or self.name.startswith("send"):
            # A send that has got anywhere raises no SIGPIPE, and has connected.
            flags = self._flags & ~socket.MSG_FASTOPEN | socket.MSG_NOSIGNAL
            return Syscall("sendto", (fd, *piece, flags, 0, 0))
        return Syscall("write", (fd, *piece))

    def _rest_of_read(self, done: int) -> Syscall | None:
        if self._flags & (socket.MSG_DONTWAIT | socket.MSG_OOB | socket.MSG_ERRQUEUE):
            return None
        piece = self._piece(done, self._bytes_awaited) if done < self._bytes_awaited else None
        if piece is None or not self.file.blocks or (self.peeks and not self.file.is_connected):
            return None
        if self.file.kind != stat.S_IFSOCK:
            return Syscall("read", (self.arguments[0], *piece))
        return Syscall(
            "recvfrom", (self.arguments[0], *piece, self._flags | socket.MSG_WAITALL, 0, 0)
        )

    def _rest_of_messages(self, done: int) -> Syscall | None:
        fd, messages, count, flags, *others = self.arguments
        size, left = 8 * self._abi.word_size, min(count & 0xFFFFFFFF, _MAX_VECTOR) - done
        opened = self.file.socket
        # On a stream the last message may have gone only in part.
        if left <= 0 or flags & (socket.MSG_DONTWAIT | _MSG_WAITFORONE) or not opened:
            return None
        if (opened.is_stream and self.name == "sendmmsg") or not self.file.blocks:
            return None
        if self.name == "recvmmsg" and others[0] and not any(self._words(others[0], 2)):
            return None  # the kernel has counted its time-out down to nothing
        return Syscall(self.name, (fd, messages + done * size, left, flags, *others))

    @property
    def peeks(self) -> bool:
        return self.name in READING and bool(self._flags & socket.MSG_PEEK)

    @cached_property
    def _bytes_awaited(self) -> int:
        """A read returns as soon as it has this many, or as many as it has room for."""
        if self.file.is_endless:
            return _MAX_TRANSFER
        if terminal := self.file.raw_terminal:
            return terminal.minimum
        opened = self.file.socket
        if not (opened and opened.is_stream) or (opened.is_local and self.peeks):
            return 1
        if self.name == "recvmsg" and opened.is_local and self._has_control_data:
            return 1  # descriptors or credentials have come, and those end any read
        return _MAX_TRANSFER if self._flags & socket.MSG_WAITALL else opened.low_water

    @property
    def _has_control_data(self) -> bool:
        """Or room for it, whose size the kernel has by now overwritten."""
        return any(self._words(self.arguments[1], 5)[4:])

    @cached_property
    def _flags(self) -> int:
        if self.name in ("sendto", "recvfrom"):
            return self.arguments[3] & 0xFFFFFFFF
        if self.name in ("sendmsg", "recvmsg"):
            return self.arguments[2] & 0xFFFFFFFF
        is_nowait = self.name.endswith("v2") and self.arguments[5] & _RWF_NOWAIT
        return socket.MSG_DONTWAIT if is_nowait else 0

    @cached_property
    def _buffers(self) -> list[tuple[int, int]]:
        _, address, size, *_ = self.arguments
        if self.name.endswith("msg"):
            address, size = self._words(address, 4)[2:] or (0, 0)
        elif not self.name.endswith(("v", "v2")):
            return [(address, size)]
        words = self._words(address, 2 * min(size, _MAX_VECTOR))
        return list(zip(words[::2], words[1::2], strict=True))

    def _piece(self, done: int, goal: int) -> tuple[int, int] | None:
        """The address and size of what is left of the buffer that byte `done` belongs in."""
        start = 0
        for address, size in self._buffers:
            end = min(start + size, goal)
            if done < end:
                return address + done - start, end - done
            start += size
        return None

    def _timespec(self, address: int, is_wide: bool, result: int) -> TimeOut | None:
        parts = self._read(address, "qi" if is_wide else 2 * self._abi.word) if address else ()
        return TimeOut(parts[0] + parts[1] / 1e9, result) if parts else None

    def _unwrapped(self, call: Syscall) -> Syscall:
        selector, second, third, _, fifth, sixth = call.arguments
        if call.name == "ipc" and selector & 0xFFFF == _IPC_SEMTIMEDOP:
            return Syscall("semtimedop", (second, fifth, third, sixth))
        if call.name == "socketcall" and selector in _SOCKET_CALLS:
            name, count = _SOCKET_CALLS[selector]
            if words := self._words(second, count):
                return Syscall(name, words + (0,) * (6 - count))
        return call

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return self._read(address, f"{count}{self._abi.word.upper()}")

    def _read(self, address: int, layout: str) -> tuple[int, ...]:
        size = struct.calcsize(layout)
        with Memory(self._tid) as memory:
            data = memory.read(address, size)
        return struct.unpack(layout, data) if len(data) == size else ()
