"""The tracer's loop: waits for stops and commands, and resumes every thread that stopped.

Whatever goes wrong in looking at a stop, the thread goes on with the signal that it stopped with.
"""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import time
from collections import deque
from collections.abc import Mapping

from jobwise.recorder.messages import (
    COMMANDS_SENT,
    LOAN_REQUEST,
    Adopt,
    Adopted,
    Configure,
    Link,
    Sample,
    Sampled,
    Shared,
)
from jobwise.recorder.snapshots.capture import Snapshotter
from jobwise.recorder.snapshots.sleeps import MIN_INTERVAL
from jobwise.recorder.snapshots.symbolising import Symboliser
from jobwise.recorder.syscalls.interruptions import Interruptions, is_undisturbed
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.glances import Glances
from jobwise.recorder.tracing.inspection import ThreadStatus
from jobwise.recorder.tracing.loans import Loans
from jobwise.recorder.tracing.signals import STOPPING, is_ignored
from jobwise.recorder.tracing.tree import Traced, Tree
from jobwise.symbols.machines import Machine
from jobwise.system import procfs
from jobwise.system.interpreter import own_environment
from jobwise.system.libc import name_process
from jobwise.system.procfs import TRACER_NAME

WAKING_SIGNALS = (int(signal.SIGALRM), int(signal.SIGCHLD), int(signal.SIGIO))
_SI_QUEUE = -1
MAX_SAMPLED_PROCESSES = 128
LEAVING_PATIENCE = 10.0
LEAVING_CPU_TIME = 0.5  # in a flood of ignored signals, the calls are never all under way at once
EVENTS_PER_TURN = 256  # a job that forks without pause must not starve sampling and symbols
_REAP = os.WEXITED | os.WNOHANG | ptrace.ALL_THREADS
_IGNORED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "PIPE", "XCPU", "XFSZ", "ALRM", "TSTP")
_RAISED_LIMITS = ("NOFILE", "FSIZE", "AS", "DATA", "CPU")


class Tracer:
    def __init__(self, keeper: int, link: Link, machine: Machine, env: Mapping[str, str]) -> None:
        self._keeper = keeper
        self._link = link
        self._symboliser = Symboliser(env)
        self._calls = Interruptions()
        self._snapshotter = Snapshotter(link, machine, self._symboliser, self._calls)
        self._loans = Loans(keeper, link, self._handle_news_of, lambda pid: self._tree.adopt(pid))
        self._tree: Tree = Tree(keeper, link, machine, self._snapshotter, self._loans.serve)
        self._alarm_at: float | None = None
        self._to_sample: deque[tuple[int, int | None]] = deque()  # round and pid; None ends it
        self._glances = Glances(link, machine)
        self._finished = self._is_attached = self._is_closing = False

    def run(self) -> None:
        """The tracer's loop. Returning detaches: the kernel resumes an exited tracer's tracees."""
        while not self._finished:
            idle = self._handle_events()
            # Only now: a thread that was left in its stop would return from a call cut short.
            if self._finished or self._is_closing:
                break
            if self._alarm_at is None or self._calls.unfinished:
                self._set_alarm()
            if self._to_sample:
                self._sample_next()
                idle = False
            if not idle:
                for number in (signal.SIGALRM, signal.SIGIO):
                    self._on_own_signal(signal.sigtimedwait([number], 0))
            elif self._symboliser.running:
                self._on_own_signal(signal.sigtimedwait(WAKING_SIGNALS, 1))
            else:
                self._on_own_signal(signal.sigwaitinfo(WAKING_SIGNALS))
            if self._symboliser.running:
                self._symboliser.advance()
        self._see_calls_under_way()
        self._symboliser.abandon()

    def _see_calls_under_way(self) -> None:
        """Lets each interrupted call be entered again before the tracer leaves.

        The kernel wakes an exited tracer's stopped threads as for a signal, which would cut short
        a call that one is about to enter.
        """
        deadline, most = time.monotonic() + LEAVING_PATIENCE, time.thread_time() + LEAVING_CPU_TIME
        while not self._finished and time.monotonic() < deadline and time.thread_time() < most:
            is_idle = self._handle_events()
            if not self._calls.expects_a_stop:
                return
            if is_idle:
                signal.sigtimedwait([signal.SIGCHLD], 0.05)

    def _on_own_signal(self, woken: signal.struct_siginfo | None) -> None:
        if woken is None or woken.si_signo == signal.SIGCHLD:
            return
        if woken.si_signo == signal.SIGALRM:
            self._alarm_at = None
            self._loans.take_back()
            if self._calls.sleeps.next_look <= time.monotonic():
                self._calls.sleeps.look(self._tree.by_thread)
                self._tree.look_at_files()
                ranks = (one for one in self._tree.processes() if one.is_rank and not one.steps)
                self._glances.take([one.pid for one in ranks if one.pid in one.threads])
            return
        if woken.si_signo == LOAN_REQUEST and woken.si_code == _SI_QUEUE:
            self._loans.lend(woken.si_status, woken.si_pid)  # si_status overlays the value sent
        self._link.flush()
        self._obey()

    def _set_alarm(self) -> None:
        if not (self._tree.by_thread or self._loans.lent):
            return
        now = time.monotonic()
        due = self._alarm_at or now + MIN_INTERVAL
        if not (self._alarm_at or self._loans.lent):
            due = max(due, self._calls.sleeps.next_look)
        due = min(due, self._calls.wake_the_late() or due)
        if due != self._alarm_at:
            self._alarm_at = due
            signal.setitimer(signal.ITIMER_REAL, max(due - now, 1e-6))

    def _handle_events(self) -> bool:
        """Return whether there are none left."""
        link, waitid, everybody = self._link, os.waitid, os.P_ALL
        for _ in range(EVENTS_PER_TURN):
            event = waitid(everybody, 0, ptrace.LOOK)
            # After the wait, so that a command sent before a spawn is in effect for that child.
            if link.counters[COMMANDS_SENT] > link.commands_read:
                self._obey()
            if event is None:
                return True
            tid, _, _, status, how = event
            if how == os.CLD_TRAPPED:
                self._on_stop(tid, status >> 8, status & 0xFF)
            elif how == os.CLD_STOPPED:  # somebody stopped a symbol reader; its time will run out
                waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG)
            elif tid == self._keeper:
                self._kill_job()
                return True
            else:
                self._on_end(tid, how, status)
        link.flush()
        return False

    def _handle_news_of(self, tid: int) -> None:
        with contextlib.suppress(ChildProcessError):
            if event := os.waitid(os.P_PID, tid, ptrace.LOOK):
                if event.si_code == os.CLD_TRAPPED:
                    self._on_stop(tid, event.si_status >> 8, event.si_status & 0xFF)
                else:
                    self._on_end(tid, event.si_code, event.si_status)

    def _on_stop(self, tid: int, event: int, number: int) -> None:
        tree, action = self._tree, ptrace.CONT
        passed = 0 if event or number == ptrace.SYSCALL_STOP else number
        try:
            process = tree.by_thread.get(tid)
            if event == ptrace.EVENT_STOP and number in STOPPING:
                action = ptrace.LISTEN
                if process:
                    self._calls.on_job_control_stop(tid)
                elif tid != self._keeper:
                    tree.on_birth(tid)
            elif tid == self._keeper:
                pass
            elif process is None and event == ptrace.EVENT_STOP:
                tree.on_birth(tid)
            else:
                action = self._on_job_stop(process or tree.on_birth(tid), tid, event, passed)
            if self._loans.lent:
                action = self._hand_over(tid, event, passed) or action
        except Exception:  # mostly a thread that was killed meanwhile
            pass
        if ptrace.request(action, tid, 0, passed) != 0 and event == ptrace.EVENT_EXEC:
            # An exec by a thread that we had not met; see Tree.on_exec.
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | ptrace.ALL_THREADS)
            ptrace.request(action, tid, 0, 0)

    def _on_job_stop(self, process: Traced, tid: int, event: int, number: int) -> int:
        tree, calls = self._tree, self._calls
        if event == ptrace.EVENT_EXEC:
            calls.forget(tid)
            return tree.on_exec(process)
        if event == ptrace.EVENT_EXIT:
            calls.forget(tid)
            return tree.on_exit(process, tid)
        if process.steps:
            return ptrace.SYSCALL if event or number else tree.on_step(process)
        if event == ptrace.EVENT_STOP:
            return calls.on_wake(process.pid, tid)
        if event:
            if event in (ptrace.EVENT_FORK, ptrace.EVENT_VFORK):
                tree.on_fork(process, tid)
            return ptrace.CONT
        action = calls.on_wake(process.pid, tid, number) if number else calls.on_system_call(tid)
        with contextlib.suppress(Exception):  # a call that is being finished must stay followed
            if number and tree.on_signal(process, tid, number) == ptrace.DETACH:
                return ptrace.DETACH
            if process.had_threads and ptrace.has_shared_signal(tid):
                status = ThreadStatus(tid)
                if status.mask(b"ShdPnd") & ~status.mask(b"SigBlk"):  # this thread may take it
                    calls.guard(process.threads)
        return action

    def _hand_over(self, tid: int, event: int, number: int) -> int | None:
        if number == signal.SIGCHLD:  # before a debugger's parent goes on
            self._loans.take_back()
        process = self._tree.by_thread.get(tid)
        if process is None or process.pid not in self._loans.lent:
            return None
        if event not in (ptrace.EVENT_STOP, ptrace.EVENT_EXIT):
            ptrace.interrupt(tid)  # only at those stops is it outside a call, with no signal
            return None
        self._calls.release(tid)
        return self._tree.release(process, tid)

    def _guard_parent(self, child: int) -> None:
        """Reaping the child sends SIGCHLD, first of all to the thread that started it."""
        parent = self._tree.by_thread.get(int(procfs.stat_fields(child)[1]))
        if parent and parent.had_threads:
            forker = parent.forkers.pop(child, None) if parent.forkers else None
            is_safe = len(parent.threads) == 1 or (forker and is_undisturbed(forker))
            if not is_safe and is_ignored(ThreadStatus(parent.pid), signal.SIGCHLD):
                self._calls.guard(parent.threads)

    def _on_end(self, tid: int, how: int, status: int) -> None:
        if tid in self._symboliser.running:
            self._symboliser.collect(tid)
            self._symboliser.advance()
            return
        tree = self._tree
        try:
            self._calls.forget(tid)
            process = tree.by_thread.get(tid)
            tree.on_end(tid, how, status)
            if tree.threaded and process and process.pid == tid:
                self._guard_parent(tid)
        except Exception:
            pass
        os.waitid(os.P_PID, tid, _REAP)

    def _obey(self) -> None:
        for command in self._link.commands():
            if isinstance(command, Configure):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(0, command.cpus)
            elif isinstance(command, Sample):
                processes = sorted(self._tree.processes(), key=lambda p: not p.is_rank)
                pids = sorted(process.pid for process in processes[:MAX_SAMPLED_PROCESSES])
                self._to_sample += [(command.round, pid) for pid in (*pids, None)]
            elif isinstance(command, Adopt):
                self._is_attached = True
                is_traced = self._loans.adopt_all(command.pid)
                self._link.post(Adopted(None if is_traced else self._tree.refusal))
            else:
                self._is_closing = True

    def _sample_next(self) -> None:
        """One process at a time, so that each is held only for as long as it is read."""
        number, pid = self._to_sample.popleft()
        if pid is None:
            self._link.post(Sampled(number))
        elif procfs.read(pid, "comm").strip() in (procfs.AGENT_NAME, b"srun"):
            return  # the stacks of our own stand-ins for ssh and srun say nothing about the job
        elif (process := self._tree.by_thread.get(pid)) and process.threads and not process.steps:
            tids = self._tree.threads_of(process)
            with contextlib.suppress(Exception):
                self._snapshotter.capture(pid, tids, "sample", sample_round=number)

    def _kill_job(self) -> None:
        """Nobody is left to enforce the job's limits or to report its end."""
        self._finished = True
        self._symboliser.abandon()
        if self._is_attached:
            return
        self._tree.kill()
        with contextlib.suppress(ChildProcessError):
            while True:  # also meets those that were being born
                tid, status = os.waitpid(-1, ptrace.ALL_THREADS)
                if os.WIFSTOPPED(status):
                    with contextlib.suppress(OSError):
                        os.kill(tid, signal.SIGKILL)
                    ptrace.request(ptrace.CONT, tid, 0, 0)


def become_tracer(keeper: int, inherited: socket.socket, shared: Shared, machine: Machine) -> None:
    os.setsid()
    name_process(TRACER_NAME)
    signal.set_wakeup_fd(-1)
    for name in _IGNORED:
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, WAKING_SIGNALS)
    connection = socket.socket(fileno=_keep_only(inherited.fileno()))
    for name in _RAISED_LIMITS:
        limit = getattr(resource, f"RLIMIT_{name}")
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    env = own_environment()
    os.chdir("/")

    connection.sendall(os.getpid().to_bytes(4))
    if not connection.recv(1):
        return
    tracer = Tracer(keeper, Link(connection, shared), machine, env)
    try:
        ptrace.seize(keeper, ptrace.KEEPER_OPTIONS)
    except OSError as error:
        connection.sendall((error.errno or 1).to_bytes(4))
        return
    connection.sendall(bytes(4))
    tracer.run()


def _keep_only(fd: int) -> int:
    kept = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    for other in map(int, os.listdir("/proc/self/fd")):
        if other > 2 and other != kept:
            with contextlib.suppress(OSError):
                os.close(other)
    return kept
