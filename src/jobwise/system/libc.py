"""The system calls that Python's `os` module lacks."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

libc = ctypes.CDLL(None, use_errno=True)

PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61

_MFD_CLOEXEC = 1
_FALLOC_FL_KEEP_SIZE = 1
_SYNC_FILE_RANGE_WAIT_BEFORE = 1
_KCMP_VM = 1
_IOPRIO_WHO_PROCESS = 1
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # its mask, and the birth time
# Calls that the C library has no function for, by architecture.
_NUMBERS = {
    "kcmp": {"x86_64": 312, "aarch64": 272, "riscv64": 272, "ppc64le": 354, "s390x": 343},
    "ioprio_get": {"x86_64": 252, "aarch64": 31, "riscv64": 31, "ppc64le": 274, "s390x": 283},
}
_SIGSET_SIZE = 128
_SIGNALFD_RECORD = struct.Struct("=IiiI112x")


def checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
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


def reserve(fd: int, offset: int, length: int) -> None:
    """Have the file system set room aside, and leave the file's size as it is."""
    span = ctypes.c_int64(offset), ctypes.c_int64(length)
    checked(libc.fallocate64(fd, _FALLOC_FL_KEEP_SIZE, *span))


def await_writeback(fd: int) -> None:
    """Raises if any of the file could not be stored since `fd` was opened. Starts no writing."""
    whole = ctypes.c_int64(0), ctypes.c_int64(0)
    checked(libc.sync_file_range(fd, *whole, _SYNC_FILE_RANGE_WAIT_BEFORE))


def have_same_memory(pid: int, other: int) -> bool:
    return _system_call("kcmp", pid, other, _KCMP_VM, 0, 0) == 0


def io_priority() -> int:
    """This thread's I/O priority, as `ionice` sets it."""
    try:
        return _system_call("ioprio_get", _IOPRIO_WHO_PROCESS, 0)
    except OSError:
        return 0


def birth_time(path: bytes) -> float | None:
    """When a file was made; None where the file system, the kernel or libc cannot tell."""
    answer = ctypes.create_string_buffer(_STATX.size)
    if not hasattr(libc, "statx") or libc.statx(_AT_FDCWD, path, 0, _STATX_BTIME, answer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(answer)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else None


def _system_call(name: str, *arguments: int) -> int:
    if (number := _NUMBERS[name].get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    return checked(libc.syscall(*map(ctypes.c_long, (number, *arguments))))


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
