"""What a signal means for the process that gets it."""

import signal
import struct
from typing import NamedTuple

from jobwise.model.failure.trace import Signal
from jobwise.recorder.tracing.inspection import Memory, ThreadStatus
from jobwise.symbols.corefile import Thread
from jobwise.symbols.machines import Machine, SignalInfo


def _numbers(names: str) -> frozenset[int]:
    return frozenset(int(signal.Signals[f"SIG{name}"]) for name in names.split())


DUMPING = _numbers("SEGV BUS ILL FPE ABRT TRAP SYS QUIT XCPU XFSZ")
STOPPING = _numbers("STOP TSTP TTIN TTOU")
IGNORED_BY_DEFAULT = _numbers("CHLD CONT URG WINCH")
HARMLESS = IGNORED_BY_DEFAULT | STOPPING
ASKING_TO_END = _numbers("TERM INT HUP")
HANDLER_REACH = 256 << 10  # how much stack a handler is taken to use at most


def is_ignored(status: ThreadStatus, number: int) -> bool:
    """Whether the kernel would have dropped the signal, were the process not traced."""
    if status.has_signal(b"SigCgt", number):
        return False
    if number in IGNORED_BY_DEFAULT or status.has_signal(b"SigIgn", number):
        return True
    return status.is_container_init and number != signal.SIGSTOP


class Delivery(NamedTuple):
    """A signal as it arrived at one thread, before any handler ran."""

    at: float
    info: SignalInfo
    signal: Signal
    thread: Thread | None = None  # None where its registers mean nothing to us
    errno: int | None = None
    stack_top: bytes = b""

    def is_repeated_at(self, registers: tuple[int, ...], machine: Machine) -> bool:
        """Whether the thread is back where it was, as after a handler that only reported."""
        return self.thread is not None and all(
            self.thread.registers[index] == registers[index] for index in (machine.pc, machine.sp)
        )

    def is_being_handled(self, memory: Memory, now: tuple[int, ...], machine: Machine) -> bool:
        """Whether the thread, whose registers are `now`, is still inside the handler.

        The kernel's record of the interrupted place is then on the stack above it. Such a record
        can also be left over, but a program that went on has changed the stack at that place.
        """
        if self.thread is None:
            return False
        then = self.thread.registers
        if stack_top(memory, then, machine) != self.stack_top:
            return False
        record = struct.pack("QQ", then[machine.sp], then[machine.pc])
        return record in memory.read_stack(now[machine.sp], HANDLER_REACH)


def stack_top(memory: Memory, registers: tuple[int, ...], machine: Machine) -> bytes:
    return memory.read_stack(registers[machine.sp] - machine.red_zone, machine.red_zone + 16)
