"""The keeper: a step's parent and subreaper, which enforces its limits and knows its outcome.

It depends on no other process. The tracer may die, or never start, and the step runs on.
One keeper runs any number of steps, one after another.
"""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from jobwise.execution.launch import CannotLaunch, Launch, Launcher
from jobwise.execution.loop import Callback, Loop
from jobwise.execution.running import Running, yielded
from jobwise.execution.stdio.streams import NotYet, Streams
from jobwise.execution.watching import tree
from jobwise.execution.watching.cgroup import StepCgroup
from jobwise.execution.watching.clocks import after_clock_was_set
from jobwise.execution.watching.leftovers import Leftovers, names_of
from jobwise.execution.watching.meter import MAX_INTERVAL, Meter
from jobwise.execution.watching.stall import launchers_here
from jobwise.execution.watching.tracing import Tracing
from jobwise.model.failure.evidence import LaunchFailure, Step, Stop, StopReason, Warned
from jobwise.model.failure.trace import Signal, Trace
from jobwise.model.job.spec import WITH_CTRL_C
from jobwise.model.text import one_line
from jobwise.recorder.gathering import SAMPLE_ROUNDS
from jobwise.system import cgroups, libc, procfs
from jobwise.system.clock import ClockSteps

KILL_DELAY = 5.0  # from SIGTERM to SIGKILL
# Before `record` returns, since `cmd > >(tee log)` is still writing.
LEFTOVER_DELAY = 0.5
# After a failure, or the end of a shell, nobody waits long for what is still at work.
LEFTOVER_PATIENCE = 5.0
_RETRY_INTERVAL = 0.02


class Keeper(Loop):
    def __init__(
        self,
        node: str,
        signals: Iterable[int] = (),
        on_signal: Callable[[libc.ReceivedSignal], None] | None = None,
    ) -> None:
        """`signals` no longer act on this process; they are handed to `on_signal`."""
        super().__init__(outlives_faults=True)  # or the step's outcome would be lost with us
        self.node = node
        # For a job on several nodes: has the others take their stacks too, and then calls back.
        self.sample_others: Callable[[Callback, int], None] | None = None
        self.on_trace: Callable[[Trace], None] | None = None  # whenever the recorder has news
        self.on_suspend: Callable[[int], None] | None = None  # the command, stopped by Ctrl-Z
        self._on_signal = on_signal
        self._launcher = Launcher()
        self._running: Running | None = None
        watched = {signal.SIGCHLD, *signals}
        # Were SIGCHLD ignored, as some launchers leave it, the kernel would discard exit statuses.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
        self._signals = libc.SignalFile(watched)
        self.watch(self._signals.fileno(), self._read_signals)
        self._tracing = Tracing(self, self._on_news)
        libc.name_process(procfs.KEEPER_NAME)
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)

    def close(self) -> None:
        self._tracing.close()
        self._launcher.restore()
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 0)
        os.close(self._signals.fileno())
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)

    def run(
        self,
        launch: Launch,
        streams: Streams,
        on_start: Callback | None = None,
        on_command_end: Callback | None = None,
    ) -> Step:
        """Runs a step until its processes have gone. The caller closes `streams`."""
        self._tracing.prepare(launch)
        clock = ClockSteps()
        meter = Meter(launch.memory_limit, time.monotonic(), launch.cards, len(launch.cpus))
        running = Running(
            launch, streams, time.time(), meter, on_command_end, launch.lingers, time.monotonic()
        )
        self._running, running.cgroup = running, StepCgroup.of(launch)
        self._launcher.cgroup = running.cgroup.path if running.cgroup else None
        if launch.time_limit:
            self.set_time_limit(launch.time_limit)
        try:
            self._start(running, streams)
            if on_start and running.started:
                on_start()
            self._timers[self._measure] = meter.due
            while not running.over:
                self.wait()
        except CannotLaunch as error:
            if running.started:  # it was a guest that `on_start` could not start
                running.lingering = False
                self._kill()
                self.wait_until(lambda: running.over)
            self._tracing.take()
            self._remove_cgroup()
            return error.step(self.node, running.started_at)
        finally:
            running.over = True
            limits = self._measure, self._warn, self._reach_time_limit
            for timer in (*limits, self._leave_leftovers, self._look_at_leftovers, self._kill):
                self.cancel_call(timer)
            self._running = None
        self._tracing.settle()
        step = self._describe(running, ended=True)
        self._remove_cgroup()
        return after_clock_was_set(step, by, time.time()) if (by := clock.take()) else step

    def stop(
        self,
        reason: StopReason,
        detail: str | None = None,
        *,
        first: int = signal.SIGTERM,
        grace: float | None = None,
    ) -> None:
        """End the step with the signal `first`, which is 0 if it has had one already."""
        running = self._running
        self._reap()  # what ended by itself a moment ago keeps its own outcome
        if running is None or running.over:
            return
        if reason == "stalled" and running.launch.is_shell and detail is None:
            tree.send(launchers_here(), signal.SIGTERM)  # and the prompt comes back
            return
        goes_on = running.status is None or running.launch.wait_all or running.lingering
        if running.awaited and running.awaited.may_be_working and running.went_well:
            goes_on = not running.terminated
        if running.stop is None and goes_on:
            running.stop = Stop(reason, time.time(), detail, grace=grace)
        running.lingering = False
        if reason == "memory-limit" and running.script_may_tidy_up:
            tree.send(running.meter.too_large(), signal.SIGKILL)
            self._timers.setdefault(self._kill, time.monotonic() + KILL_DELAY)
        elif reason == "memory-limit":
            self._kill()
        elif reason in ("time-limit", "hang"):
            self._sample(then=lambda: self._terminate(running))
        else:
            self._terminate(running, first)
        self._reap()

    def set_time_limit(self, seconds: float | None) -> bool:
        """Sets the running step's limit, from its start. False if none runs, or it is stopping."""
        if (running := self._running) is None or running.over or running.stop:
            return False
        self.cancel_call(self._reach_time_limit)
        self.cancel_call(self._warn)
        if seconds is not None:
            left = running.began + seconds - time.monotonic()
            if running.launch.keeps_time:
                self.call_after(left, self._reach_time_limit)
            # A job that has been warned is warned again only if its new limit is far enough off.
            if (warning := running.launch.warning) and (left > warning.lead or not running.warned):
                running.warned = None
                self.call_after(left - warning.lead, self._warn)
        return True

    def note_ctrl_c(self) -> None:
        """Notes a Ctrl-C that the job had from its terminal. If it now ends, it was cancelled."""
        if self._running and self._running.awaited:
            self.stop("cancelled", WITH_CTRL_C)
        elif self._running and not self._running.launch.is_shell:
            self._running.ctrl_c_at = time.time()

    def send_signal(self, number: int, *, script_only: bool, handlers_only: bool = False) -> int:
        """Signals the step, and returns how many processes that reached."""
        if (running := self._running) is None or running.over:
            return 0
        script = [running.pid] if running.pid and running.status is None else []
        pids = script if script_only else tree.descendants()
        if handlers_only:
            pids = [pid for pid in pids if tree.wants_signal(pid, number)]
        elif running.launch.spares_script and not script_only:
            # As Slurm does unless asked, since a shell would die of the signal.
            pids = [pid for pid in pids if pid not in script]
        running.sent.add(number)
        tree.send(pids, number)
        return len(pids)

    def stop_lingering(self) -> None:
        """Let the step end as any other does: when its command has."""
        if (running := self._running) and running.lingering:
            running.lingering = False
            if running.status is not None or running.pid is None:
                self._await_leftovers(running)
            self._reap()

    def wind_down(self, why: str, *, succeeded: bool = False) -> None:
        """Takes over the time limit of a job that is over on the other nodes."""
        self._reap()
        if running := self._running:
            running.failed_elsewhere |= running.lingering and not succeeded
            if succeeded and (limit := running.launch.time_limit):
                self._timers[self._reach_time_limit] = running.began + limit
        if (running := self._running) and running.pid is not None and running.status is None:
            self.stop("cancelled", why)
        self.stop_lingering()

    def spawn_guest(
        self,
        argv: tuple[bytes, ...],
        cwd: bytes,
        env: dict[bytes, bytes],
        streams: tuple[int, int, int],
        on_exit: Callable[[int], None],
    ) -> int:
        """Start a further process in the running step."""
        if (running := self._running) is None or running.over or running.stop:
            raise CannotLaunch(LaunchFailure("command", errno.ECANCELED, ""))
        launch = replace(running.launch, argv=argv, cwd=cwd, env=env, terminal=False)
        self._launcher.adopt(launch)
        pid = self._launcher.spawn(launch, streams)
        running.guests[pid] = on_exit
        running.sessions.add(pid)
        return pid

    def trace_so_far(self) -> Trace:
        return self._tracing.peek() if self._running else Trace()

    def forget_trace(self, before: float) -> None:
        self._tracing.forget(before)

    @property
    def running(self) -> Running | None:
        return self._running

    def command_pid(self) -> int | None:
        return self._running.pid if self._running else None

    def untraced_pid(self) -> int | None:
        return self._running.pid if self._running and not self._tracing.is_on else None

    def peak_memory(self) -> int:
        return (self._running and self._running.meter.usage(ended=False).peak_memory) or 0

    def pass_on(self, received: Signal, *, sample_first: bool) -> None:
        """Give the command a signal that was meant for it."""
        if (running := self._running) is None or running.pid is None:
            return
        running.received[8:] = [received]

        def deliver() -> None:
            if not running.over and running.pid is not None:
                everyone = running.status is not None
                running.sent.add(received.number)
                tree.send(tree.descendants() if everyone else [running.pid], received.number)

        if sample_first:
            self._tracing.sample(then=deliver, rounds=1)
        else:
            deliver()

    def inspect(
        self,
        answer: Callable[[Step | None], None],
        *,
        sample_here: bool = True,
        rounds: int = SAMPLE_ROUNDS,
    ) -> None:
        """Sample the running step's stacks and leave it running. None if it ends first."""
        running = self._running

        def report() -> None:
            if running is None or running.over:
                answer(None)
            else:
                running.measure_all()
                answer(self._describe(running, ended=False))

        self._sample(
            then=lambda: self._tracing.when_symbolised(report), here=sample_here, rounds=rounds
        )

    def _on_news(self) -> None:
        if self.on_trace and self._running:
            self.on_trace(self._tracing.known())

    def _sample(self, then: Callback, *, here: bool = True, rounds: int = SAMPLE_ROUNDS) -> None:
        samplers = [x for x in (self._tracing.sample if here else None, self.sample_others) if x]
        owed = [None, *samplers]

        def one_is_done() -> None:
            owed.pop()
            if not owed:
                then()

        for sample in samplers:
            sample(one_is_done, rounds)
        one_is_done()

    def _start(self, running: Running, streams: Streams) -> None:
        while running.stop is None:
            self._launcher.adopt(running.launch)
            try:
                fds = streams.open()
            except NotYet:
                self.wait(_RETRY_INTERVAL)
                continue
            try:
                if streams.remark:
                    with contextlib.suppress(OSError):
                        os.write(fds[2], f"jobwise: {one_line(streams.remark)}\n".encode())
                if running.launch.argv:
                    running.pid = self._launcher.spawn(running.launch, fds)
                running.started = True
            finally:
                streams.started()
            return
        running.over = True

    def _remove_cgroup(self) -> None:
        if cgroup := self._launcher.cgroup:
            cgroups.remove(cgroup)

    def _describe(self, running: Running, *, ended: bool) -> Step:
        trace = self._tracing.take() if ended else self._tracing.peek()
        return running.as_step(self.node, trace, self._launcher.refused_limits, ended=ended)

    def _read_signals(self) -> None:
        for received in self._signals.read():
            if received.number != signal.SIGCHLD and self._on_signal:
                self._on_signal(received)
        self._reap()

    def _reap(self) -> None:
        if (running := self._running) is None or not running.started or running.over:
            return
        options = os.WNOHANG | os.WUNTRACED if self.on_suspend else os.WNOHANG
        try:
            while (child := os.wait4(-1, options))[0]:
                pid, status, usage = child
                if self.on_suspend and os.WIFSTOPPED(status):
                    if pid == running.pid and os.WSTOPSIG(status) == signal.SIGTSTP:
                        self.on_suspend(pid)
                    continue
                running.meter.reaped(usage)
                if pid in running.guests:
                    running.guests.pop(pid)(os.waitstatus_to_exitcode(status))
                elif pid == running.pid and running.status is None:
                    self._note_status(running, status)
                elif running.awaited and os.WIFSIGNALED(status):
                    self._note_victim(running, running.awaited, os.WTERMSIG(status))
        except ChildProcessError:
            running.over = not running.lingering

    def _note_status(self, running: Running, status: int) -> None:
        running.status = status
        if running.ctrl_c_at and not running.stop and yielded(status, running.ctrl_c_at):
            running.stop = Stop("cancelled", running.ctrl_c_at, WITH_CTRL_C)
            self.call_after(KILL_DELAY, self._kill)
        if running.on_command_end:
            running.on_command_end()
        if not (running.launch.wait_all or running.lingering):
            running.ended_at = time.time()
            self._await_leftovers(running)

    def _note_victim(self, running: Running, awaited: Leftovers, number: int) -> None:
        """A signal for the job has killed something that its command had left working."""
        if number in running.sent and running.went_well and not running.terminated:
            running.unfinished = running.unfinished or awaited.working_names

    def _measure(self) -> None:
        self._reap()
        if (running := self._running) and not running.over:
            self.call_after(MAX_INTERVAL, self._measure)  # should this sample fail
            over_limit = running.meter.measure(time.monotonic())
            self._timers[self._measure] = running.meter.due
            running.lost_output(last=False)
            if over_limit or (running.cgroup and running.cgroup.is_over_limit()):
                self.stop("memory-limit")

    def _warn(self) -> None:
        if (running := self._running) and (warning := running.launch.warning):
            sent = self.send_signal(
                signal.Signals[f"SIG{warning.name}"],
                script_only=warning.script_only,
                handlers_only=warning.handlers_only,
            )
            running.warned = Warned(warning.name, time.time(), sent)

    def _reach_time_limit(self) -> None:
        self.stop("time-limit")

    def _await_leftovers(self, running: Running) -> None:
        """Mostly there are none, and the step is over before anything is looked at."""
        if running.launch.keeps_leftovers:
            self.call_after(LEFTOVER_DELAY, self._leave_leftovers)
        else:
            sessions = {os.getsid(0), running.pid or 0, *running.sessions}
            running.awaited = Leftovers(time.monotonic(), running.launch.cwd, sessions, KILL_DELAY)
            self._timers[self._look_at_leftovers] = running.awaited.due

    def _leave_leftovers(self) -> None:
        if (running := self._running) and not running.stop:
            running.leftovers = names_of(tree.descendants())
            if running.received:
                self._terminate(running)
            else:
                running.over = True

    def _look_at_leftovers(self) -> None:
        self._reap()
        running, now = self._running, time.monotonic()
        if running is None or running.over or running.stop or not (awaited := running.awaited):
            return
        self.call_after(MAX_INTERVAL, self._look_at_leftovers)  # should this look fail
        is_patient = running.went_well and not running.launch.is_shell
        goes_on = awaited.look(now) and (is_patient or now < awaited.began + LEFTOVER_PATIENCE)
        running.leftovers = awaited.ended
        if is_patient and awaited.working:
            running.ended_at = None
        if goes_on:
            self._timers[self._look_at_leftovers] = awaited.due
            return
        self.cancel_call(self._look_at_leftovers)
        running.leftovers = names_of(tree.descendants(), awaited.ended)
        if running.went_well:
            running.unfinished = running.unfinished or awaited.working_names
        self._terminate(running)

    def _terminate(self, running: Running, number: int = signal.SIGTERM) -> None:
        if not (running.over or running.terminated):
            running.terminated = True
            # A stopped process would not act on the first signal without the second.
            tree.send(tree.descendants(), number, signal.SIGCONT)
            if running.launch.is_shell and running.pid and running.status is None:
                tree.send([running.pid], signal.SIGHUP)  # the only one that a shell heeds
            self.call_after((running.stop and running.stop.grace) or KILL_DELAY, self._kill)

    def _kill(self) -> None:
        tree.send(tree.descendants(), signal.SIGKILL)
        if cgroup := self._launcher.cgroup:
            cgroups.kill(cgroup)
        self.call_after(_RETRY_INTERVAL, self._kill)  # one may have forked just before
