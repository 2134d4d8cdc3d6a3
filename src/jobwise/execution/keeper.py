"""The keeper: a step's parent and subreaper, which enforces its limits and knows its outcome.

It depends on no other process. The tracer may die, or never start, and the step runs on.
One keeper runs any number of steps, one after another.
"""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from jobwise.execution import tree
from jobwise.execution.launch import CannotLaunch, Launch, Launcher
from jobwise.execution.meter import Meter
from jobwise.execution.streams import NotYet, Streams
from jobwise.execution.tracing import Tracing
from jobwise.model.evidence import Step, Stop, StopReason
from jobwise.model.trace import Signal
from jobwise.system import libc, procfs

KILL_DELAY = 5.0  # from SIGTERM to SIGKILL
# What outlives the command gets a moment, since `cmd > >(tee log)` is still writing.
LEFTOVER_DELAY = 0.5
MAX_LEFTOVERS_NAMED = 10
_RETRY_INTERVAL = 0.02


@dataclass(slots=True)
class _Running:
    launch: Launch
    started_at: float
    meter: Meter
    pid: int | None = None
    status: int | None = None
    ended_at: float | None = None
    over: bool = False  # no process is left to wait for
    stop: Stop | None = None
    terminated: bool = False
    received: list[Signal] = field(default_factory=list)
    leftovers: tuple[str, ...] = ()


class Keeper:
    def __init__(
        self,
        node: str,
        signals: Iterable[int] = (),
        on_signal: Callable[[libc.ReceivedSignal], None] | None = None,
    ) -> None:
        """`signals` no longer act on this process; they are handed to `on_signal`."""
        self.node = node
        self._on_signal = on_signal
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], None]] = {}
        self._timers: dict[Callable[[], None], float] = {}
        self._launcher = Launcher()
        self._running: _Running | None = None
        watched = {signal.SIGCHLD, *signals}
        # Were SIGCHLD ignored, as some launchers leave it, the kernel would discard exit statuses.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
        self._signals = libc.SignalFile(watched)
        self.watch(self._signals.fileno(), self._read_signals)
        self._tracing = Tracing(self)
        libc.name_process(procfs.KEEPER_NAME)
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)

    def close(self) -> None:
        self._tracing.close()
        self._launcher.restore()
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 0)
        os.close(self._signals.fileno())
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)

    # The event loop, which also serves whoever drives the keeper.

    def watch(self, fd: int, on_readable: Callable[[], None], hang_up_only: bool = False) -> None:
        self._readers[fd] = on_readable
        self._poll.register(fd, select.POLLHUP if hang_up_only else select.POLLIN)

    def unwatch(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unregister(fd)

    def call_after(self, delay: float, callback: Callable[[], None]) -> None:
        """A callback has one timer at most; setting it again moves it."""
        self._timers[callback] = time.monotonic() + delay

    def cancel_call(self, callback: Callable[[], None]) -> None:
        self._timers.pop(callback, None)

    def wait(self, at_most: float = math.inf) -> None:
        """Handle what happens next."""
        delay = min(min(self._timers.values(), default=math.inf) - time.monotonic(), at_most)
        for fd, _ in self._poll.poll(
            None if delay == math.inf else min(max(delay, 0), 3600) * 1000
        ):
            if reader := self._readers.get(fd):
                reader()
        now = time.monotonic()
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            if self._timers.pop(callback, None) is not None:
                callback()

    # One step.

    def run(self, launch: Launch, streams: Streams) -> Step:
        """Returns once the step's processes have gone. The caller closes `streams`."""
        self._tracing.prepare(launch)
        meter = Meter(launch.memory_limit, time.monotonic())
        self._running = running = _Running(launch, time.time(), meter)
        if launch.time_limit:
            self.call_after(launch.time_limit, self._reach_time_limit)
        try:
            self._start(running, streams)
            self._timers[self._measure] = meter.due
            while not running.over:
                self.wait()
        except CannotLaunch as error:
            self._tracing.take()
            return error.step(self.node, running.started_at)
        finally:
            running.over = True
            for timer in (self._measure, self._reach_time_limit, self._end_leftovers, self._kill):
                self.cancel_call(timer)
            self._running = None
        self._tracing.settle()
        return self._describe(running, ended=True)

    def stop(self, reason: StopReason, detail: str | None = None, *, already: int = 0) -> None:
        """End the step. `already` is a signal that it has had, in place of our SIGTERM."""
        running = self._running
        self._reap()  # what ended by itself a moment ago keeps its own outcome
        if running is None or running.over:
            return
        if running.stop is None and (running.status is None or running.launch.wait_all):
            running.stop = Stop(reason, time.time(), detail)
        if reason == "memory-limit":
            self._kill()
        elif reason == "time-limit":
            self._tracing.sample(then=lambda: self._terminate(running))
        else:
            self._terminate(running, 0 if already else signal.SIGTERM)

    def pass_on(self, received: Signal, *, sample_first: bool) -> None:
        """Give the command a signal that was meant for it."""
        if (running := self._running) is None or running.pid is None:
            return
        running.received[8:] = [received]

        def deliver() -> None:
            if not running.over and running.pid is not None:
                everyone = running.status is not None
                tree.send(tree.descendants() if everyone else [running.pid], received.number)

        if sample_first:
            self._tracing.sample(then=deliver, rounds=1)
        else:
            deliver()

    def inspect(self, answer: Callable[[Step | None], None]) -> None:
        """Sample the running step's stacks and leave it running. None if it ends first."""
        running = self._running

        def report() -> None:
            if running is None or running.over:
                answer(None)
            else:
                running.meter.measure(time.monotonic())
                answer(self._describe(running, ended=False))

        self._tracing.sample(then=lambda: self._tracing.when_symbolised(report))

    def _start(self, running: _Running, streams: Streams) -> None:
        while running.stop is None:
            self._launcher.adopt(running.launch)
            try:
                fds = streams.open()
            except NotYet:
                self.wait(_RETRY_INTERVAL)
                continue
            try:
                running.pid = self._launcher.spawn(running.launch, fds)
            finally:
                streams.started()
            return
        running.over = True

    def _describe(self, running: _Running, *, ended: bool) -> Step:
        code = None if running.status is None else os.waitstatus_to_exitcode(running.status)
        return Step(
            self.node,
            running.started_at,
            (running.ended_at or time.time()) if ended else None,
            running.pid,
            exit_code=code if code is not None and code >= 0 else None,
            signal=-code if code is not None and code < 0 else None,
            stop=running.stop,
            received=tuple(running.received),
            leftovers=running.leftovers,
            refused_limits=self._launcher.refused_limits,
            memory_limit=running.launch.memory_limit,
            usage=running.meter.usage(ended=ended),
            trace=self._tracing.take() if ended else self._tracing.peek(),
        )

    def _read_signals(self) -> None:
        for received in self._signals.read():
            if received.number != signal.SIGCHLD and self._on_signal:
                self._on_signal(received)
        self._reap()

    def _reap(self) -> None:
        if (running := self._running) is None or running.pid is None or running.over:
            return
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                running.meter.reaped(child[2])
                if child[0] == running.pid and running.status is None:
                    running.status = child[1]
                    if not running.launch.wait_all:
                        running.ended_at = time.time()
                        self.call_after(LEFTOVER_DELAY, self._end_leftovers)
        except ChildProcessError:
            running.over = True

    def _measure(self) -> None:
        self._reap()
        if (running := self._running) and not running.over:
            over_limit = running.meter.measure(time.monotonic())
            self._timers[self._measure] = running.meter.due
            if over_limit:
                self.stop("memory-limit")

    def _reach_time_limit(self) -> None:
        self.stop("time-limit")

    def _end_leftovers(self) -> None:
        if (running := self._running) is None or running.stop:
            return
        # Names only: nothing has hidden the secrets in their arguments.
        names = (procfs.read(pid, "comm").decode(errors="replace") for pid in tree.descendants())
        running.leftovers = tuple(name.strip() for name in names if name)[:MAX_LEFTOVERS_NAMED]
        if running.launch.foreground and not running.received:
            running.over = True
        else:
            self._terminate(running)

    def _terminate(self, running: _Running, number: int = signal.SIGTERM) -> None:
        if not (running.over or running.terminated):
            running.terminated = True
            # A stopped process would not act on the first signal without the second.
            tree.send(tree.descendants(), number, signal.SIGCONT)
            self.call_after(KILL_DELAY, self._kill)

    def _kill(self) -> None:
        tree.send(tree.descendants(), signal.SIGKILL)
        self.call_after(_RETRY_INTERVAL, self._kill)  # one may have forked just before
