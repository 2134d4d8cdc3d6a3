"""Finishes the system calls that tracing interrupts, so that the program cannot tell.

A sample wakes a thread from its call, and so does an ignored signal, which the kernel drops only
for an untraced thread. The thread then makes the call again, or what is left of it, and is followed
through system-call stops until the call is complete or its first time-out has run out. A signal
that the program does notice gets the call's result as it stands, as it would without us.

A few instructions in the unused end of the process's own vDSO, the trampoline, end such a call
rightly even if the tracer dies. Else the thread would take the last part's count for the whole's.
"""

import errno
import struct
import time
from collections.abc import Iterable

from jobwise.recorder.snapshots.sleeps import Sleeps, sleeper
from jobwise.recorder.syscalls import calls
from jobwise.recorder.syscalls.abi import CAN_REPEAT_CALLS, X86_64, Registers
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.inspection import Memory, ThreadStatus
from jobwise.recorder.tracing.signals import is_ignored
from jobwise.system import procfs

# The kernel's own results for an interrupted call, which it turns into a restart or into EINTR.
_RESTART_UNLESS_HANDLED = -514
_RESTARTS = frozenset({-512, -513, _RESTART_UNLESS_HANDLED, -516})
_INTERRUPTED = _RESTARTS | {-errno.EINTR}
_LOST_CONNECTION = frozenset(
    {-errno.ECONNRESET, -errno.ETIMEDOUT, -errno.EHOSTUNREACH, -errno.ENETUNREACH}
)
_FRAGILE = calls.MAY_BE_STOPPED - calls.RESTARTED
MAX_STOPS_OWING = 2000
_CODE = bytes.fromhex(
    "0f05"  # syscall
    "4885c0 7902 31c0"  # an error counts as nothing: test rax, rax; jns +2; xor eax, eax
    "59 4801c8"  # add what was done before: pop rcx; add rax, rcx
    "5f 5e 5a 415a 4158 4159"  # the program's arguments: pop rdi, rsi, rdx, r10, r8, r9
    "59 5c ffe1"  # back to the program: pop rcx; pop rsp; jmp rcx
).ljust(32, b"\xcc")
_RED_ZONE = 128


class Unfinished:
    """One thread's call, between its first interruption and its end."""

    def __init__(self, tid: int, registers: Registers, call: calls.CutCall, since: float) -> None:
        self.tid = tid
        self.original = registers
        self.call = call
        self.done = max(registers.result, 0)
        self.is_inside = False  # it has entered the call again
        self.time_out = call.time_out()
        self.deadline: float | None = None
        self.was_woken = False  # by us, for its deadline
        self._trampoline: int | None = None
        if self.time_out and (self.done or call.times_out_at_once()):
            self.deadline = since + self.time_out.seconds

    @property
    def is_late(self) -> bool:
        return self.deadline is not None and self.deadline <= time.monotonic()

    def advance(self, count: int, sleeps: Sleeps) -> bool:
        """Count what one more part has done, and return whether there is time for another."""
        if self.call.peeks:
            self.done = count
            return not self.is_late
        self.done += count
        if self.time_out and self.time_out.renewed:
            since = sleeps.start_of_last(self.tid, self.call.name)
            self.deadline = since + self.time_out.seconds
            self.was_woken = False
        return True

    def go_on(self) -> bool:
        """Have the thread make what is left of the call. False if nothing is."""
        tid, original = self.tid, self.original
        rest = self.call.rest(self.done) if self.done else None
        if self.done and rest is None:
            return False
        if rest is None or self.call.peeks:  # a peek has consumed nothing
            registers = original.calling()
        else:
            registers = original.calling(rest)
            if original.abi is X86_64:
                self._trampoline = self._trampoline or install(tid)
            if self._trampoline:
                registers = through(tid, self._trampoline, original, registers, self.done)
        registers.apply(tid)
        self.is_inside = False
        return True

    def as_interrupted(self) -> Registers:
        return self.original.returning(self.done) if self.done else self.original


class Interruptions:
    """Finishes interrupted calls. Each `on_*` returns the ptrace request to go on with."""

    def __init__(self) -> None:
        self.sleeps = Sleeps()
        self.unfinished: dict[int, Unfinished] = {}
        self._owed: dict[int, tuple[int, int, int]] = {}  # descriptor, error and stops left

    @property
    def expects_a_stop(self) -> bool:
        """Whether a thread has yet to enter its call again, or to be told that it has timed out."""
        due = (call for call in self.unfinished.values() if not call.is_inside or call.was_woken)
        return not all(_is_frozen(call.tid) for call in due)

    def on_wake(self, pid: int, tid: int, number: int = 0) -> int:
        """The thread has stopped for this signal, or for none because we asked."""
        if not CAN_REPEAT_CALLS:
            return ptrace.CONT
        if tid in self.unfinished:
            if not number or is_ignored(ThreadStatus(tid), number):
                return ptrace.SYSCALL
            self.abandon(tid)
            return ptrace.CONT
        otherwise = ptrace.SYSCALL if tid in self._owed else ptrace.CONT
        registers = Registers.of(tid)
        if not _may_be_cut(registers) or (number and not is_ignored(ThreadStatus(tid), number)):
            return otherwise
        call = calls.CutCall(pid, tid, registers.abi, registers.call)
        if registers.result > 0 and call.rest(registers.result) is None:
            return otherwise
        unfinished = Unfinished(tid, registers, call, self.sleeps.start_of_last(tid, call.name))
        if not unfinished.done and unfinished.deadline is None:
            if registers.result == -errno.EINTR:
                registers.changed({registers.abi.result: _RESTART_UNLESS_HANDLED}).apply(tid)
            return otherwise
        unfinished.go_on()
        self.unfinished[tid] = unfinished
        return ptrace.SYSCALL

    def on_system_call(self, tid: int) -> int:
        call = self.unfinished.get(tid)
        if call is None:
            return self._repay(tid)
        if not call.is_inside:
            call.is_inside = True
            if call.is_late:
                ptrace.interrupt(tid)  # it takes what is ready by now, and does not wait
            return ptrace.SYSCALL
        result = Registers.of(tid).result
        if result > 0:
            if call.advance(result, self.sleeps) and call.go_on():
                return ptrace.SYSCALL
        elif result in _INTERRUPTED:
            if not call.is_late and call.go_on():
                return ptrace.SYSCALL
            result = call.time_out.result if call.time_out else result
        elif result == -errno.EALREADY and call.call.name == "connect":
            result = -errno.EINPROGRESS  # what a first attempt says when it times out
        del self.unfinished[tid]
        call.original.returning(call.done or result).apply(tid)
        opened = call.call.file.socket if call.done and result in _LOST_CONNECTION else None
        if opened and not opened.is_local:
            # A socket reports its error once, and would have kept it for the program's next call.
            self._owed[tid] = (call.call.arguments[0], result, MAX_STOPS_OWING)
            return ptrace.SYSCALL
        return ptrace.CONT

    def on_job_control_stop(self, tid: int) -> None:
        """Ends the call, as this stop does in a shell too, so that SIGCONT does not finish it."""
        self.abandon(tid)
        registers = Registers.of(tid) if CAN_REPEAT_CALLS else None
        if registers and registers.is_in_call and registers.result not in _RESTARTS:
            registers.returning(registers.result).apply(tid)

    def abandon(self, tid: int) -> None:
        """Leave a thread that is stopped outside its call with what the call has done so far."""
        if call := self.unfinished.pop(tid, None):
            call.as_interrupted().apply(tid)

    def release(self, tid: int) -> None:
        """Leave a thread where a debugger can unwind it: in the program's own call, or after it."""
        if tid in self.unfinished and self.unfinished[tid].done:
            self.abandon(tid)
        self.forget(tid)

    def forget(self, tid: int) -> None:
        self.unfinished.pop(tid, None)
        self._owed.pop(tid, None)

    def wake_the_late(self) -> float | None:
        """Wakes the threads whose calls have timed out, and returns the next deadline."""
        for call in self.unfinished.values():
            if call.is_late and not call.was_woken:
                call.was_woken = True
                ptrace.interrupt(call.tid)
        waiting = (call for call in self.unfinished.values() if not call.was_woken)
        return min((call.deadline for call in waiting if call.deadline is not None), default=None)

    def guard(self, tids: Iterable[int]) -> None:
        """Have these threads stop for us if a signal to their process could cut their calls.

        The thread that such a signal wakes need not be the one that takes it, and would then
        return to the program with no stop at which to finish its call.
        """
        for tid in tids if CAN_REPEAT_CALLS else ():
            asleep = sleeper(tid)
            is_exposed = asleep is None or asleep.call.name in _FRAGILE
            if is_exposed and tid not in self.unfinished and not ptrace.has_news(tid):
                ptrace.interrupt(tid)

    def _repay(self, tid: int) -> int:
        if (debt := self._owed.pop(tid, None)) is None:
            return ptrace.CONT
        fd, error, stops_left = debt
        registers = Registers.of(tid)
        name, arguments = registers.call
        if registers.result == -errno.ENOSYS and arguments[0] == fd:  # as a call is entered
            if name in calls.RECEIVING or name in calls.SENDING:
                registers.returning(error).apply(tid)
                return ptrace.CONT
            if name == "close":
                return ptrace.CONT
        if not stops_left:
            return ptrace.CONT
        self._owed[tid] = (fd, error, stops_left - 1)
        return ptrace.SYSCALL


def is_undisturbed(tid: int) -> bool:
    """Whether the thread sleeps in a call that the kernel takes up again by itself."""
    asleep = sleeper(tid)
    return asleep is not None and asleep.call.name in calls.RESTARTED


def _is_frozen(tid: int) -> bool:
    """For a thread on its way to a stop, which only the freezer of its cgroup puts to sleep."""
    state = procfs.stat_fields(tid)[:1]
    return state == [b"S"] or (state == [b"D"] and b"refrigerator" in procfs.read(tid, "wchan"))


def _may_be_cut(registers: Registers) -> bool:
    if not registers.is_in_call:
        return False
    result, name = registers.result, registers.call.name
    if result == -errno.EINTR:
        return name != "close"  # which has closed the file all the same
    return (
        name in calls.RESTARTED_ANEW
        if result in _RESTARTS
        else result > 0 and name in calls.COUNTING
    )


def install(tid: int) -> int | None:
    """Installs the trampoline and gives its address; None without room or access."""
    with Memory(tid) as memory:
        vdso = next((mapped for mapped in memory.mappings if mapped.path == "[vdso]"), None)
        if vdso is None:
            return None
        address = vdso.end - len(_CODE)
        present = memory.read(address, len(_CODE))
    is_free = present == bytes(len(_CODE))
    return address if present == _CODE or (is_free and ptrace.write(tid, address, _CODE)) else None


def through(tid: int, address: int, original: Registers, rest: Registers, done: int) -> Registers:
    """Registers that make the call of `rest` from the trampoline, and return as `original`."""
    pc, sp = original.values[X86_64.pc], original.values[X86_64.sp]
    frame = struct.pack("9Q", done, *original.call.arguments, pc, sp)
    below = sp - _RED_ZONE - len(frame)
    if not ptrace.write(tid, below, frame):
        return rest
    return rest.changed({X86_64.pc: address, X86_64.sp: below})
