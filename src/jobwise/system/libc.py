"""The system calls that Python's `os` module lacks."""

import ctypes
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

libc = ctypes.CDLL(None, use_errno=True)

PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61

_MFD_CLOEXEC = 1
_SIGSET_SIZE = 128
_SIGNALFD_RECORD = struct.Struct("=IiiI112x")


def checked(result: int) -> int:
    if result == -1:
        errno = ctypes.get_errno()
        raise OSError(errno, os.strerror(errno))
    return result


def prctl(option: int, value: int | bytes) -> None:
    zero = ctypes.c_ulong(0)
    argument = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    checked(libc.prctl(option, argument, zero, zero, zero))


def name_process(name: str) -> None:
    """Set what `top` and `ps -e` show; the kernel keeps 15 characters."""
    prctl(PR_SET_NAME, name.encode())


def memory_file(name: str) -> int:
    """`os.memfd_create`, which conda's Python lacks, as it is built against an old glibc."""
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


class ReceivedSignal(NamedTuple):
    number: int
    code: int
    sender: int


class SignalFile:
    """Signals as a file to poll. The caller must have blocked them."""

    def __init__(self, signals: Iterable[int]) -> None:
        mask = ctypes.create_string_buffer(_SIGSET_SIZE)
        for number in signals:
            checked(libc.sigaddset(mask, number))
        self._fd = checked(libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))

    def fileno(self) -> int:
        return self._fd

    def read(self) -> list[ReceivedSignal]:
        try:
            data = os.read(self._fd, 16 * _SIGNALFD_RECORD.size)
        except BlockingIOError:
            return []
        records = _SIGNALFD_RECORD.iter_unpack(data)
        return [ReceivedSignal(number, code, sender) for number, _, code, sender in records]
