"""The tracer's loop: waits for stops and commands, and resumes every thread that stopped.

Whatever goes wrong in looking at a stop, the thread goes on with the signal that it stopped with.
"""

import contextlib
import os
import signal
from collections import deque
from collections.abc import Mapping

from jobwise.recorder import ptrace
from jobwise.recorder.capture import Camera
from jobwise.recorder.folder import SnapshotFolder
from jobwise.recorder.link import Link
from jobwise.recorder.messages import COMMANDS_SENT, Configure, Sample, Sampled
from jobwise.recorder.ptrace import CONT, EVENT_EXEC, EVENT_EXIT, EVENT_STOP, LOOK
from jobwise.recorder.signals import STOPPING
from jobwise.recorder.symbolising import Symboliser
from jobwise.recorder.tree import Tree
from jobwise.symbols.machines import Machine
from jobwise.system import procfs

WAKING_SIGNALS = (int(signal.SIGCHLD), int(signal.SIGIO))
MAX_SAMPLED_PROCESSES = 128
EVENTS_PER_TURN = 256  # a job that forks without pause must not starve sampling and symbols
_REAP = os.WEXITED | os.WNOHANG | ptrace.ALL_THREADS


class Tracer:
    def __init__(self, keeper: int, link: Link, machine: Machine, env: Mapping[str, str]) -> None:
        self._keeper = keeper
        self._link = link
        self._machine = machine
        self._symboliser = Symboliser(env)
        self._camera = Camera(link, machine, self._symboliser)
        self._tree = Tree(keeper, link, machine, self._camera)
        self._to_sample: deque[tuple[int, int | None]] = deque()  # round and pid; None ends it
        self._finished = False

    def run(self) -> None:
        """Returning is enough to detach: the kernel resumes the tracees of a tracer that exits."""
        while not self._finished:
            idle = self._handle_events()
            if self._finished:
                break
            if self._to_sample:
                self._sample_next()
            elif idle:
                if self._symboliser.running:
                    woken = signal.sigtimedwait(WAKING_SIGNALS, 1)
                else:
                    woken = signal.sigwaitinfo(WAKING_SIGNALS)
                if woken and woken.si_signo == signal.SIGIO:
                    self._link.flush()
                    self._obey()
            if self._symboliser.running:
                self._symboliser.advance()
        self._symboliser.abandon()

    def _handle_events(self) -> bool:
        """Return whether there are none left."""
        link, waitid, everybody = self._link, os.waitid, os.P_ALL
        for _ in range(EVENTS_PER_TURN):
            event = waitid(everybody, 0, LOOK)
            # After the wait, so that a command sent before a spawn is in effect for that child.
            if link.counters[COMMANDS_SENT] > link.commands_read:
                self._obey()
            if event is None or self._finished:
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

    def _on_stop(self, tid: int, event: int, number: int) -> None:
        tree, action = self._tree, CONT
        passed = 0 if event or number == ptrace.SYSCALL_STOP else number
        try:
            process = tree.by_thread.get(tid)
            if event == EVENT_STOP and number in STOPPING:
                action = ptrace.LISTEN
                if process is None and tid != self._keeper:
                    tree.on_birth(tid)
            elif tid == self._keeper:
                pass
            elif process is None and event == EVENT_STOP:
                tree.on_birth(tid)
            else:
                process = process or tree.on_birth(tid)
                if event == EVENT_EXEC:
                    action = tree.on_exec(process)
                elif event == EVENT_EXIT:
                    action = tree.on_exit(process, tid)
                elif passed:
                    action = tree.on_signal(process, tid, number)
                elif process.steps:
                    action = ptrace.SYSCALL if event else tree.on_step(process)
                elif event == EVENT_STOP:
                    ptrace.hide_interruption(tid, self._machine)
        except Exception:  # mostly a thread that was killed meanwhile
            pass
        if ptrace.request(action, tid, 0, passed) != 0 and event == EVENT_EXEC:
            # An exec by a thread that we had not met; see Tree.on_exec.
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | ptrace.ALL_THREADS)
            ptrace.request(action, tid, 0, 0)

    def _on_end(self, tid: int, how: int, status: int) -> None:
        if tid in self._symboliser.running:
            self._symboliser.collect(tid)
            self._symboliser.advance()
            return
        try:  # noqa: SIM105 (suppress costs a microsecond on the path of every job)
            self._tree.on_end(tid, how, status)
        except Exception:
            pass
        os.waitid(os.P_PID, tid, _REAP)

    def _obey(self) -> None:
        for command in self._link.commands():
            if isinstance(command, Configure):
                self._camera.folder = SnapshotFolder(os.fsdecode(command.folder))
                if command.cpus:
                    with contextlib.suppress(OSError):
                        os.sched_setaffinity(0, command.cpus)
            elif isinstance(command, Sample):
                processes = sorted(self._tree.processes(), key=lambda p: not p.is_rank)
                pids = sorted(process.pid for process in processes[:MAX_SAMPLED_PROCESSES])
                self._to_sample += [(command.round, pid) for pid in (*pids, None)]
            else:
                self._finished = True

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
                self._camera.capture(pid, tids, "sample", sample_round=number)

    def _kill_job(self) -> None:
        """Nobody is left to enforce the job's limits or to report its end."""
        self._finished = True
        self._symboliser.abandon()
        self._tree.kill()
        with contextlib.suppress(ChildProcessError):
            while True:  # also meets those that were being born
                tid, status = os.waitpid(-1, ptrace.ALL_THREADS)
                if os.WIFSTOPPED(status):
                    with contextlib.suppress(OSError):
                        os.kill(tid, signal.SIGKILL)
                    ptrace.request(CONT, tid, 0, 0)
