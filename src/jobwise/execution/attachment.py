"""Watches a process that is already running, and that is not ours to limit, signal or reap."""

import contextlib
import os
import signal
import socket
import stat
import time
from collections.abc import Callable

from msgspec.structs import replace

from jobwise.execution.launch import Launch
from jobwise.execution.loop import Loop
from jobwise.execution.stdio.streams import Streams, Written
from jobwise.execution.watching.gauge import Gauge
from jobwise.execution.watching.meter import Meter
from jobwise.execution.watching.postmortem import examine
from jobwise.execution.watching.tracing import Tracing
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, MemoryPressure, Step
from jobwise.model.text import as_text, command_text
from jobwise.system import libc, procfs
from jobwise.system.memory import MemoryScope

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Attachment(Loop):
    """Closing it, or the death of this process in any way, leaves the other as it was."""

    def __init__(self, pid: int, folder: str) -> None:
        super().__init__()
        self._pid, self._identity = pid, _checked(pid)
        with open("/proc/uptime") as uptime:
            age = float(uptime.read().split()[0]) - int(self._identity) / os.sysconf("SC_CLK_TCK")
        self._started_at = time.time() - age
        argv = tuple(procfs.read(pid, "cmdline").rstrip(b"\0").split(b"\0"))
        cwd = b"/"
        with contextlib.suppress(OSError):
            cwd = os.readlink(b"/proc/%d/cwd" % pid)
        env = procfs.environment(pid)
        self._launch = Launch(argv, cwd, env | {b"JOBWISE_TRACE": b"1"}, snapshot_folder=folder)
        self._meter = Meter(None, time.monotonic() - age, processes=self._processes)
        self._streams, self._gauge, self._memory = Streams(), Gauge(env), MemoryScope()
        self._kills = self._memory.kills()
        self.interrupted_by: int | None = None
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        self._signals = libc.SignalFile(set(_ENDING))
        self.watch(self._signals.fileno(), self._on_signal)
        self._tracing = Tracing(self, lambda: None)
        self._tracing.prepare(self._launch)
        self._launch = replace(self._launch, env=env)
        if refusal := self._tracing.adopt(pid):
            self.close()
            raise _refused(pid, refusal)
        for fd in (1, 2):
            self._follow_output(f"/proc/{pid}/fd/{fd}")
        self._measure()

    def close(self) -> None:
        self._tracing.close()
        for file in self._streams.written:
            os.close(file.fd)
        os.close(self._signals.fileno())
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def look(self) -> Evidence:
        """What it is doing now."""
        taken: list[None] = []
        self._tracing.sample(lambda: self._tracing.when_symbolised(lambda: taken.append(None)))
        self.wait_until(lambda: taken or self.interrupted_by)
        return self.evidence()

    def follow(self, on_crash: Callable[[Evidence], object]) -> Evidence:
        """Until it ends or we are interrupted. `on_crash` is for the first that it outlives."""
        has_told = False
        while self._is_alive() and not self.interrupted_by:
            self.wait(0.2)
            snapshots = self._tracing.known().snapshots
            crashed = [x.process.pid for x in snapshots if x.reason in ("fatal", "handled")]
            if crashed and not has_told and self._pid not in crashed:
                has_told, evidence = True, self.evidence()
                if evidence.steps[0].ended_at is None:
                    on_crash(evidence)
        return self.evidence()

    def evidence(self) -> Evidence:
        is_alive = self._is_alive()
        self._measure()
        self._tracing.settle()
        step = Step(
            socket.gethostname(),
            self._started_at,
            pid=self._pid,
            usage=self._meter.usage(ended=False),
            trace=replace(self._tracing.peek(), executed=()),
            progress=self._gauge.progress,
        )
        if not is_alive:
            step = self._ended(step)
        if not is_alive or step.trace.snapshots:
            pressure = MemoryPressure() if is_alive else self._memory.pressure(self._kills)
            step = replace(examine(step, self._launch, self._streams, pressure), context=None)
        argv = self._launch.argv
        name = as_text(os.path.basename(argv[0]))
        return Evidence(
            name=name, argv=argv, command=command_text(argv), steps=(step,), pid=self._pid
        )

    def _ended(self, step: Step) -> Step:
        """The tracer tells only of an end that went wrong."""
        trace, step = step.trace, replace(step, ended_at=time.time())
        if end := next((one for one in trace.ends if one.process.pid == self._pid), None):
            return replace(step, exit_code=end.exit_code, signal=end.signal and end.signal.number)
        lapses = (x for x in trace.untraced if not x.process or x.process.pid == self._pid)
        if lapse := next(lapses, None):
            return replace(step, lost=lapse.reason)
        return replace(step, exit_code=0)

    def _is_alive(self) -> bool:
        """A zombie that the tracer has yet to see is alive: its end is still to be told."""
        fields = procfs.stat_fields(self._pid)
        if not fields or fields[19] != self._identity:
            return False
        is_zombie = fields[0] == b"Z" and fields[17] == b"1"
        return not is_zombie or bool(procfs.tracer_of(self._pid))

    def _processes(self) -> list[int]:
        family = [self._pid, *procfs.descendants(self._pid)] if self._is_alive() else []
        return [pid for pid in family if pid != os.getpid()]

    def _measure(self) -> None:
        if pids := self._processes():
            self._meter.measure(time.monotonic())
            self._gauge.look(self._streams.written, pids)
            self._timers[self._measure] = self._meter.due

    def _follow_output(self, path: str) -> None:
        """From here on: what a daemon logged last week has no part in its death."""
        with contextlib.suppress(OSError):
            status, known = os.stat(path), [x.path for x in self._streams.written]
            if stat.S_ISREG(status.st_mode) and (name := os.readlink(path.encode())) not in known:
                self._streams.written.append(
                    Written(os.open(path, os.O_RDONLY), status.st_size, name)
                )

    def _on_signal(self) -> None:
        for received in self._signals.read():
            self.interrupted_by = received.number


def _checked(pid: int) -> bytes:
    """The process's start time, which tells it from a later one with its number."""
    fields, status = procfs.stat_fields(pid), procfs.read(pid, "status")
    if not fields or (fields[0] == b"Z" and fields[17] == b"1"):
        raise InvalidRequest(
            f"No process {pid} is running on this machine.", "`ps -u $USER` lists yours."
        )
    leader = int(status.partition(b"\nTgid:")[2].split()[0])
    if leader != pid:
        raise InvalidRequest(f"{pid} is a thread.", f"Its process is {leader}.")
    if pid == os.getpid() or not procfs.read(pid, "cmdline"):
        raise InvalidRequest(f"Process {pid} is the kernel's, or this command itself.")
    if os.geteuid() not in (0, procfs.real_uid(pid)):
        raise InvalidRequest(f"Process {pid} is another user's.", "Ask its owner, or use sudo.")
    if tracer := procfs.tracer_of(pid):
        job = as_text(procfs.environment(pid).get(b"JOBWISE_JOB_ID", b""))
        name = as_text(procfs.read(tracer, "comm").strip())
        hint = f"It belongs to a job: use `jobwise why {job}`." if job.isdecimal() else None
        raise InvalidRequest(f"Process {pid} is already traced, by {name} ({tracer}).", hint)
    return fields[19]


def _refused(pid: int, reason: str) -> InvalidRequest:
    scope = procfs.read("sys", "kernel/yama/ptrace_scope").strip().decode()
    if scope == "3" or (scope in ("1", "2") and os.geteuid()):
        ways = "Start it again under `jobwise record --wait-all --`, which needs no permission"
        ways = ways if scope == "1" else "Ask an administrator"
        if scope != "3":
            ways += (
                ", run this with sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`"
            )
        return InvalidRequest(
            f"This machine forbids attaching to a process (kernel.yama.ptrace_scope is {scope}).",
            f"{ways}.",
        )
    return InvalidRequest(f"Cannot attach to process {pid}, because {reason}.")
