"""ptrace(2). A request fails with ProcessLookupError when its thread has just been killed.

Stops are looked at with WNOWAIT and never collected. The kernel then still holds the signal that
a thread stopped with, and delivers it if the tracer is killed.
"""

import ctypes
import os
import signal
import struct
import time
from collections.abc import Iterable

from jobwise.symbols.machines import SIGINFO_SIZE, Machine, SignalInfo
from jobwise.system.elf import NT_FPREGSET, NT_PRSTATUS
from jobwise.system.libc import checked, libc

CONT, DETACH, SYSCALL, SEIZE, LISTEN = 7, 17, 24, 0x4206, 0x4208
_POKETEXT, _PEEKSIGINFO = 4, 0x4209
_SETOPTIONS, _GETEVENTMSG, _GETSIGINFO = 0x4200, 0x4201, 0x4202
_GETREGSET, _SETREGSET, _INTERRUPT = 0x4204, 0x4205, 0x4207

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_STOP = 1, 2, 3, 4, 6, 128
SYSCALL_STOP = signal.SIGTRAP | 0x80
_MARK_SYSCALL_STOPS = 1
KEEPER_OPTIONS = 1 << EVENT_FORK | 1 << EVENT_VFORK
JOB_OPTIONS = (
    KEEPER_OPTIONS | 1 << EVENT_CLONE | 1 << EVENT_EXEC | 1 << EVENT_EXIT | _MARK_SYSCALL_STOPS
)

ALL_THREADS = 0x40000000  # __WALL
LOOK = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT | ALL_THREADS

request = libc["ptrace"]  # unchecked, for the tracer's hot path
request.argtypes = (ctypes.c_long,) * 4
request.restype = ctypes.c_long

_buffer = ctypes.create_string_buffer(1024)
_BUFFER = ctypes.addressof(_buffer)
_vector = (ctypes.c_ulong * 2)(_BUFFER, 0)
_VECTOR = ctypes.addressof(_vector)
_number = ctypes.c_ulong.from_buffer(_buffer)
_first_shared_signal = ctypes.create_string_buffer(struct.pack("QIi", 0, 1, 1))
_FIRST_SHARED_SIGNAL = ctypes.addressof(_first_shared_signal)
STOP_TIME_LIMIT = 0.5  # a thread that waits for a disk or a GPU does not stop until that is over


def seize(tid: int, options: int) -> None:
    checked(request(SEIZE, tid, 0, options))


def follow_everything(tid: int) -> None:
    request(_SETOPTIONS, tid, 0, JOB_OPTIONS)


def follow_only_exec(tid: int) -> None:
    request(_SETOPTIONS, tid, 0, 1 << EVENT_EXEC | _MARK_SYSCALL_STOPS)


def interrupt(tid: int) -> bool:
    return bool(request(_INTERRUPT, tid, 0, 0) == 0)


def has_news(tid: int) -> bool:
    """Whether the thread is stopped for us, or gone."""
    try:
        return os.waitid(os.P_PID, tid, LOOK) is not None
    except ChildProcessError:
        return True


def event_message(tid: int) -> int:
    checked(request(_GETEVENTMSG, tid, 0, _BUFFER))
    return _number.value


def signal_info(tid: int) -> SignalInfo:
    checked(request(_GETSIGINFO, tid, 0, _BUFFER))
    return SignalInfo.parse(ctypes.string_at(_BUFFER, SIGINFO_SIZE))


def registers(tid: int, machine: Machine) -> tuple[int, ...] | None:
    """A thread's registers; None in another mode of the CPU, as for a 32-bit program."""
    data = _register_set(tid, NT_PRSTATUS)
    if len(data) != 8 * machine.register_count:
        return None
    return struct.unpack(f"{machine.register_count}Q", data)


def float_registers(tid: int) -> bytes:
    return _register_set(tid, NT_FPREGSET)


def general_registers(tid: int) -> bytes:
    return _register_set(tid, NT_PRSTATUS)


def set_general_registers(tid: int, data: bytes) -> None:
    ctypes.memmove(_BUFFER, data, len(data))
    _vector[1] = len(data)
    checked(request(_SETREGSET, tid, NT_PRSTATUS, _VECTOR))


def write(tid: int, address: int, data: bytes) -> bool:
    """Writes whole words, also to memory that the process itself may not write."""
    words = enumerate(memoryview(data).cast("q"))
    return all(request(_POKETEXT, tid, address + 8 * n, word) == 0 for n, word in words)


def has_shared_signal(tid: int) -> bool:
    """Whether a signal waits for any thread of the process to take it."""
    return bool(request(_PEEKSIGINFO, tid, _FIRST_SHARED_SIGNAL, _BUFFER) > 0)


def _register_set(tid: int, kind: int) -> bytes:
    _vector[1] = len(_buffer)
    checked(request(_GETREGSET, tid, kind, _VECTOR))
    return ctypes.string_at(_BUFFER, _vector[1])


def hold(tids: Iterable[int]) -> list[int]:
    """Stop these threads, and return those that did stop."""
    wanted = [tid for tid in tids if has_news(tid) or interrupt(tid)]
    waiting, pause, deadline = wanted, 0.0001, time.monotonic() + STOP_TIME_LIMIT
    while waiting := [tid for tid in waiting if not has_news(tid)]:
        if time.monotonic() > deadline:
            break
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return [tid for tid in wanted if tid not in waiting]
