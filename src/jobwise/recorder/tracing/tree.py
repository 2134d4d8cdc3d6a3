"""The job's processes, and what each stop of one of their threads means.

Each `on_*` method returns the ptrace request that lets the thread go on.
"""

import contextlib
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec.structs import replace

from jobwise.model.failure.trace import ProcessEnd, Signal, Untraced
from jobwise.model.text import as_text
from jobwise.recorder.messages import Link, ProcessEnded, Ran, Released, Wrote
from jobwise.recorder.snapshots.capture import Reason, Snapshotter
from jobwise.recorder.syscalls.abi import CAN_REPEAT_CALLS, NATIVE
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.exemptions import TRACES, Exemptions, exec_again
from jobwise.recorder.tracing.exits import Departures
from jobwise.recorder.tracing.inspection import Memory, ThreadStatus, describe, identity, threads_of
from jobwise.recorder.tracing.programs import Programs
from jobwise.recorder.tracing.ranks import RankFamily, family_after_exec
from jobwise.recorder.tracing.signals import ASKING_TO_END, DUMPING, HARMLESS, Delivery, stack_top
from jobwise.recorder.tracing.written import error_stream, open_for_writing
from jobwise.symbols.corefile import Thread
from jobwise.symbols.glibc import Glibc
from jobwise.symbols.machines import Machine, SignalInfo
from jobwise.system import procfs
from jobwise.system.libc import libc

MAX_SIGNALLED = 64
MAX_STOPPED = 8
MAX_LOOKED_AT, MAX_SEEN_OPEN = 16, 16  # processes at a time, and files of each
_FIRST_LOOK = 0.05  # seconds
_INTERRUPTING = ASKING_TO_END | {signal.SIGPIPE}
_USUAL_SIZE = 1 << 16
_RANK_MARKS = tuple(name + b"=" for name in (*procfs.RANK_VARIABLES, b"WORLD_SIZE"))


class Traced:
    """One traced process. Most end well, so its other fields start as the class's defaults."""

    is_launch = False  # perhaps the keeper's child before its exec, which the keeper reports on
    command = b""  # of its first exec, as its parent named it; a wrapper may exec another
    stderr = ""  # as it was then, since GNU's programs close it before they exit
    is_rank = False
    family: RankFamily | None = None
    had_threads = False
    captured = False
    signalled = False
    glibc: Glibc | None = None
    faults: dict[int, Delivery] | None = None  # by thread: the last one that a handler caught
    signals: dict[int, Delivery] | None = None  # by number: the last one that could end it
    failed_at: float | None = None
    leaving: ProcessEnd | None = None
    seen_open: dict[str, None] | None = None  # files, for writing
    looked_at = 0.0  # for those, at this age
    steps: Iterator[None] | None = None  # of a repeated exec, or of a debugger's start
    forkers: dict[int, int] | None = None  # by child: which of several threads started it

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.began = time.time()
        self.threads = {pid}  # those that have not begun to exit


class Tree:
    def __init__(
        self,
        keeper: int,
        link: Link,
        machine: Machine,
        snapshotter: Snapshotter,
        serve_debugger: Callable[[int], Iterator[None]],
    ) -> None:
        self.by_thread: dict[int, Traced] = {}
        self.released: deque[tuple[int, list[bytes]]] = deque(maxlen=256)  # pid and start time
        self.threaded: set[int] = set()  # the processes that have had threads
        self.refusal = ""  # why the latest process could not be adopted
        self._serve_debugger = serve_debugger
        self._keeper = keeper
        self._link = link
        self._machine = machine
        self._snapshotter = snapshotter
        self._exemptions = Exemptions()
        self._programs = Programs()
        self._departures = Departures(keeper)
        self._gone: deque[int] = deque(maxlen=256)  # `kill` may exit before its signal is seen
        self._unborn: dict[int, RankFamily] = {}  # by child, from its fork to its first stop
        self._has_ranks = False
        self._signalled = self._stopped = 0
        self._tgkill = NATIVE.number_of("tgkill")

    def processes(self) -> list[Traced]:
        return list(dict.fromkeys(self.by_thread.values()))

    def threads_of(self, process: Traced) -> list[int]:
        """A process's threads, the leader first, with those whose first stop is yet to come."""
        tids = process.threads | (threads_of(process.pid) - self.by_thread.keys())
        return sorted(tids, key=lambda tid: (tid != process.pid, tid))

    def look_at_files(self) -> None:
        """Notes its open files, ever more rarely as it ages: a log is mostly opened early."""
        now = time.time()
        due = (x for x in self.processes() if now - x.began > max(2 * x.looked_at, _FIRST_LOOK))
        for process in islice(due, MAX_LOOKED_AT):
            process.looked_at = now - process.began
            paths = [*(process.seen_open or ()), *open_for_writing(process.pid).values()]
            process.seen_open = dict.fromkeys(paths[-MAX_SEEN_OPEN:])

    def on_birth(self, tid: int) -> Traced:
        ptrace.follow_everything(tid)
        process = None
        if libc.syscall(self._tgkill, tid, tid, 0) != 0:  # it does not lead a process
            process = self.by_thread.get((ThreadStatus(tid).numbers(b"Tgid") or [tid])[0])
        if process is None:
            process = Traced(tid)
            if not self.by_thread:
                process.is_launch, self._signalled, self._stopped = True, 0, 0
                self._programs.seen.clear()
                self._has_ranks = False
            process.family = self._unborn.pop(tid, None)
            if self._has_ranks and not process.family:
                parent = self.by_thread.get(int((procfs.stat_fields(tid) or [b"", b"0"])[1]))
                process.family = parent.family if parent else None
        else:
            process.threads.add(tid)
            process.had_threads = True
            self.threaded.add(process.pid)
        self.by_thread[tid] = process
        return process

    def on_fork(self, process: Traced, tid: int) -> None:
        """The parent may be gone by the time of its child's first stop."""
        if not (process.had_threads or process.family):
            return
        child = ptrace.event_message(tid)
        if process.had_threads:
            process.forkers = process.forkers or {}
            process.forkers[child] = tid
        if process.family and child not in self.by_thread and child not in self._gone:
            self._unborn[child] = process.family

    def adopt(self, pid: int) -> bool:
        """Trace a process that is running, without stopping it."""
        environment = _contents(pid, "environ")
        try:
            if exemption := self._exemptions.decide(pid, environment):
                self.refusal = exemption.reason
                return False
            ptrace.seize(pid, ptrace.JOB_OPTIONS)
        except OSError as error:
            self.refusal = f"ptrace is denied ({error.strerror})"
            return False
        process = self.by_thread[pid] = Traced(pid)
        process.is_rank = _is_rank(environment)
        tried = {pid}
        while new := threads_of(pid) - tried:
            tried |= new
            for tid in new:
                with contextlib.suppress(OSError):  # it has ended, or was traced from its birth
                    ptrace.seize(tid, ptrace.JOB_OPTIONS)
                    self.on_birth(tid)
        return True

    def release(self, process: Traced, tid: int) -> int:
        del self.by_thread[tid]
        process.threads.discard(tid)
        if tid == process.pid:
            self.threaded.discard(tid)
            self.released.append(identity(tid))
        return ptrace.DETACH

    def on_exec(self, process: Traced) -> int:
        pid = process.pid
        if process.had_threads:
            # The thread that called exec has taken the leader's id. The kernel refuses requests
            # for it until this stop is collected, and never reports its old id again.
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | ptrace.ALL_THREADS)
            self.by_thread.pop(ptrace.event_message(pid), None)
            self.threaded.discard(pid)
        if process.steps:
            ptrace.follow_everything(pid)
        # The keeper knows the command that it has started.
        words = b"" if process.is_launch else _contents(pid, "cmdline")
        environment = _contents(pid, "environ")
        if not process.is_launch and (ran := self._programs.first_sight(pid, words, environment)):
            self._link.post(Ran(ran))
        command, family = process.command or words, process.family
        process = self.by_thread[pid] = Traced(pid)
        process.command = command
        process.stderr = error_stream(pid)
        process.is_rank = _is_rank(environment)
        if process.is_rank:
            family, self._has_ranks = family_after_exec(pid, family), True
        process.family = family
        exemption = self._exemptions.decide(pid, environment)
        if exemption is None:
            return ptrace.CONT
        if family:
            family.states.add(None)  # its end will not be seen
        self._link.post(Released(Untraced(exemption.reason, describe(pid))))
        if exemption is TRACES:
            process.steps = self._serve_debugger(pid)
        else:
            process.steps = (
                exec_again(pid) if exemption.exec_again and CAN_REPEAT_CALLS else iter(())
            )
        return self.on_step(process)

    def on_step(self, process: Traced) -> int:
        for _ in process.steps or ():
            return ptrace.SYSCALL
        return self.release(process, process.pid)

    def on_signal(self, process: Traced, tid: int, number: int) -> int:
        if number in DUMPING:
            return self._on_dumping_signal(process, tid)
        if number in HARMLESS:
            return ptrace.CONT
        info = ptrace.signal_info(tid)
        earlier = process.signals.get(number) if process.signals else None
        if earlier and (info.sender == process.pid or info.raw == earlier.info.raw):
            return ptrace.CONT  # a timer, or a handler that has tidied up and raises it again
        status = ThreadStatus(tid)
        delivery = Delivery(time.time(), info, self._signal(process, info, status))
        process.signals = {**(process.signals or {}), number: delivery}
        ending = not status.has_signal(b"SigIgn", number) and (
            number in ASKING_TO_END or not status.has_signal(b"SigCgt", number)
        )
        wanted = ending and delivery.signal.sent_from == "outside" and not process.signalled
        if wanted and self._signalled < MAX_SIGNALLED:
            process.signalled = True
            self._signalled += 1
            self._capture(process, tid, "signalled", delivery)
        elif process.is_rank and self._stopped < MAX_STOPPED and _stops_a_worker(process, delivery):
            self._stopped += 1
            self._capture(process, tid, "sample", delivery)  # its peers may have waited for it
        return ptrace.CONT

    def _on_dumping_signal(self, process: Traced, tid: int) -> int:
        at, info, status = time.time(), ptrace.signal_info(tid), ThreadStatus(tid)
        if status.has_signal(b"SigIgn", info.number):
            return ptrace.CONT
        delivery = Delivery(at, info, self._signal(process, info, status))
        process.signals = {**(process.signals or {}), info.number: delivery}
        caught = status.has_signal(b"SigCgt", info.number)
        if registers := ptrace.registers(tid, self._machine):
            with Memory(tid) as memory:
                delivery = self._first_cause(process, memory, delivery, registers, caught)
        if delivery.info.number == info.number:
            process.signals[info.number] = delivery
        is_init = status.is_container_init
        if caught or (is_init and not info.is_fault):
            process.faults = {**(process.faults or {}), tid: delivery}
            return ptrace.CONT
        if not process.captured:
            process.captured, process.failed_at = True, delivery.at
            self._capture(process, tid, "fatal", delivery)
        if is_init:  # while it is traced the fault does not kill it, and comes again for ever
            self._note_leaving(process, tid, by_itself=True)
            if tid == process.pid:
                self.on_end(tid, os.CLD_KILLED, info.number)
            self.by_thread.pop(tid, None)
            return ptrace.DETACH
        return ptrace.CONT

    def _first_cause(
        self,
        process: Traced,
        memory: Memory,
        new: Delivery,
        registers: tuple[int, ...],
        caught: bool,
    ) -> Delivery:
        """The earlier signal, if the new one only comes of its handler."""
        machine, tid = self._machine, memory.tid
        earlier = process.faults.get(tid) if process.faults else None
        if earlier and earlier.is_repeated_at(registers, machine):
            # A program that handles faults in its normal work comes to the same place many times.
            gave_up = not caught and earlier.info.raw == new.info.raw
            if gave_up or new.signal.sent_from == "itself":
                return earlier
        elif earlier and earlier.is_being_handled(memory, registers, machine):
            return earlier
        return self._detailed(process, memory, new, registers)

    def _detailed(
        self, process: Traced, memory: Memory, delivery: Delivery, registers: tuple[int, ...]
    ) -> Delivery:
        """Add what a handler would overwrite."""
        process.glibc = process.glibc or memory.glibc(self._machine)
        return delivery._replace(
            thread=Thread(memory.tid, registers, ptrace.float_registers(memory.tid)),
            errno=process.glibc.errno(memory.read, registers, self._machine),
            stack_top=stack_top(memory, registers, self._machine),
        )

    def on_exit(self, process: Traced, tid: int) -> int:
        """Handles the exit stop: the last chance to read a process, before its peers notice."""
        process.threads.discard(tid)
        failed = (status := ptrace.event_message(tid)) != 0
        if (failed and not process.leaving) or (process.is_rank and tid == process.pid):
            self._note_leaving(process, tid, by_itself=status > 255 or status & 127 in DUMPING)
            if process.leaving and process.is_rank and process.family and tid == process.pid:
                process.leaving = replace(process.leaving, mpi=process.family.note_exit(tid))
        fault = process.faults.pop(tid, None) if process.faults else None
        if fault and failed and not process.captured:
            registers = ptrace.registers(tid, self._machine)
            with Memory(tid) as memory:
                inside = registers and fault.is_being_handled(memory, registers, self._machine)
            # Another thread's fault can take the handler away just after we have seen it there.
            died = status & 127 == fault.info.number
            if inside or (died and registers and fault.is_repeated_at(registers, self._machine)):
                process.captured, process.failed_at = True, fault.at
                self._capture(process, tid, "handled" if inside else "fatal", fault)
        return ptrace.CONT

    def on_end(self, tid: int, how: int, status: int) -> None:
        """Handles a thread that is a zombie, which its parent sees only once we have reaped it."""
        process = self.by_thread.pop(tid, None)
        if process is None:
            return
        process.threads.discard(tid)
        if tid != process.pid:
            return
        self._gone.append(tid)
        self.threaded.discard(tid)
        if status == 0 and process.seen_open:
            self._link.post(Wrote(tuple(as_text(os.fsencode(x)) for x in process.seen_open)))
        if status == 0 and not process.is_rank:
            return
        end = process.leaving or ProcessEnd(describe(tid), time.time(), began=process.began)
        if process.is_launch and end.process.argv == describe(self._keeper).argv:
            return
        end = replace(end, is_descendant=bool(process.family and process.family.pid != tid))
        signals = process.signals or {}
        if how == os.CLD_EXITED:
            end = replace(end, exit_code=status, was_interrupted=bool(_INTERRUPTING & {*signals}))
        else:
            end = replace(
                end, signal=signals[status].signal if status in signals else Signal(status)
            )
        self._link.post(ProcessEnded(replace(end, at=process.failed_at or end.at)))

    def kill(self) -> None:
        still_there = [one[0] for one in self.released if one[1] and identity(one[0]) == one]
        for pid in [process.pid for process in self.processes()] + still_there:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def _note_leaving(self, process: Traced, tid: int, *, by_itself: bool) -> None:
        """`by_itself`: it has failed, and was not killed."""
        if process.leaving is None:
            end = process.leaving = self._departures.note(process.pid, tid, process.began)
            if by_itself:
                with contextlib.suppress(Exception):  # its end matters more than its words
                    process.leaving = self._departures.with_words(
                        end, tid, process.command, process.stderr, process.seen_open or ()
                    )

    def _capture(self, process: Traced, tid: int, reason: Reason, delivery: Delivery) -> None:
        others = [other for other in self.threads_of(process) if other != tid]
        self._snapshotter.capture(process.pid, [tid, *others], reason, delivery)

    def _signal(self, process: Traced, info: SignalInfo, status: ThreadStatus) -> Signal:
        sender, ids = info.sender, status.numbers(b"NStgid") or [process.pid]
        if not sender:  # the kernel, or somebody outside its container
            return Signal(info.number, info.code, info.address)
        if sender == ids[-1]:
            return Signal(info.number, info.code, sent_from="itself")
        if len(ids) > len(_own_ids()):  # a neighbour in its container, under an id that is not ours
            return Signal(info.number, info.code, sent_from="job")
        if sender == self._keeper:
            return Signal(info.number, info.code, sent_from="jobwise")
        inside = self._belongs(sender)
        return Signal(
            info.number, info.code, None, describe(sender), "job" if inside else "outside"
        )

    def _belongs(self, pid: int) -> bool:
        if pid in self.by_thread or pid in self._gone or any(pid == p for p, _ in self.released):
            return True
        while pid > 1 and (fields := procfs.stat_fields(pid)):  # as under a debugger in the job
            pid = int(fields[1])
            if pid == self._keeper:
                return True
        return False


def _stops_a_worker(process: Traced, delivery: Delivery) -> bool:
    if delivery.signal.number != signal.SIGTERM or (sender := delivery.signal.sender) is None:
        return False
    stopped = describe(process.pid)
    return stopped.is_worker and stopped.parent == sender.pid and sender.rank != stopped.rank


def _is_rank(environment: bytes) -> bool:
    return b"RANK=" in environment and any(mark in environment for mark in _RANK_MARKS)


def _own_ids() -> list[int]:
    return ThreadStatus(os.getpid()).numbers(b"NStgid") or [os.getpid()]


def _contents(pid: int, name: str) -> bytes:
    """As procfs.read, but in three system calls for the usual size."""
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    except OSError:
        return b""
    try:
        data = os.read(fd, _USUAL_SIZE)
    finally:
        os.close(fd)
    return data if len(data) < _USUAL_SIZE else procfs.read(pid, name)
