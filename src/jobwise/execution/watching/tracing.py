"""The keeper's side of the recorder: has a tracer exactly when the next step wants one."""

import os

from jobwise.execution.launch import Launch
from jobwise.execution.loop import Callback, Loop
from jobwise.model.failure.trace import Trace, Untraced
from jobwise.recorder.gathering import SAMPLE_ROUNDS
from jobwise.recorder.recorder import Recorder, TracingUnavailable
from jobwise.system import libc

SAMPLE_SPACING = 0.15
# A tracer that is stuck must not keep a job from being stopped.
SAMPLE_PATIENCE = 10.0
# There the recorder cannot finish a call that tracing interrupts, so a program could notice it.
_TRACED_ON_REQUEST = os.uname().machine == "aarch64"
NOT_REQUESTED = "on AArch64 a job is traced only if it has JOBWISE_TRACE=1"


class Tracing:
    def __init__(self, loop: Loop, on_news: Callback) -> None:
        self._loop, self._on_news = loop, on_news
        self._recorder: Recorder | None = None
        self._fd = -1
        self._configured: tuple[str, tuple[int, ...]] | None = None
        self._unavailable: str | None = None
        self._without_recorder = Trace()
        self._rounds_left = 0
        self._awaiting_round = False
        self._after_samples: list[Callback] = []
        self._after_symbols: list[Callback] = []

    @property
    def is_on(self) -> bool:
        return self._recorder is not None

    def prepare(self, launch: Launch) -> None:
        is_allowed = not _TRACED_ON_REQUEST or launch.env.get(b"JOBWISE_TRACE") == b"1"
        if self._recorder:
            self._recorder.pump()
            if not (self._recorder.alive and is_allowed) or launch.snapshot_folder is None:
                self.close()
        if launch.snapshot_folder is None or not is_allowed:
            reason = "of --no-record" if launch.snapshot_folder is None else NOT_REQUESTED
            self._without_recorder = Trace(untraced=(Untraced(reason),))
            return
        if self._recorder is None and self._unavailable is None:
            self._start()
        if self._recorder is None:
            self._without_recorder = Trace(untraced=(Untraced(str(self._unavailable)),))
        elif (wanted := (launch.snapshot_folder, launch.cpus)) != self._configured:
            self._recorder.configure(*wanted)
            self._configured = wanted

    def adopt(self, pid: int) -> str | None:
        """Traces a process that is not this one's descendant. If it cannot, says why."""
        if self._recorder is None:
            return self._without_recorder.untraced[0].reason
        return self._recorder.adopt(pid)

    def close(self) -> None:
        if self._recorder:
            self._loop.unwatch(self._fd)
            self._recorder.close()
        self._recorder = self._configured = None

    def sample(self, then: Callback, rounds: int = SAMPLE_ROUNDS) -> None:
        """Call `then` once the stacks are captured, or cannot be."""
        if not (self._recorder and self._recorder.alive):
            then()
            return
        self._after_samples.append(then)
        if len(self._after_samples) == 1:
            self._rounds_left = rounds
            self._loop.call_after(SAMPLE_PATIENCE, self._end_sampling)
            self._next_round()

    def when_symbolised(self, then: Callback) -> None:
        self._after_symbols.append(then)
        self._advance()

    def settle(self) -> None:
        """The step is over: wait for the symbols of whatever was captured."""
        if self._after_samples:
            self._end_sampling()
        if recorder := self._recorder:
            self._pump()
            while recorder.alive and recorder.busy:
                self._loop.wait()

    def peek(self) -> Trace:
        # It may take in the very news that a sample waits for, and the file then stays quiet.
        self._loop.call_after(0, self._pump)
        return self.known()

    def known(self) -> Trace:
        return self._recorder.peek() if self._recorder else self._without_recorder

    def take(self) -> Trace:
        return self._recorder.take() if self._recorder else self._without_recorder

    def forget(self, before: float) -> None:
        if self._recorder:
            self._recorder.forget(before)

    def _start(self) -> None:
        # The tracer must be adopted by init and not by us, or it would count as part of the job.
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 0)
        try:
            self._recorder = Recorder.start()
        except TracingUnavailable as error:
            self._unavailable = error.reason
        else:
            self._fd = self._recorder.fileno()
            self._loop.watch(self._fd, self._pump)
        finally:
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)

    def _pump(self) -> None:
        if self._recorder:
            self._recorder.pump()
            if not self._recorder.alive:
                self._loop.unwatch(self._fd)
                self._end_sampling()
            self._advance()
            self._on_news()

    def _advance(self) -> None:
        recorder = self._recorder if self._recorder and self._recorder.alive else None
        if self._awaiting_round and not (recorder and recorder.sampling):
            self._awaiting_round = False
            if self._rounds_left:
                self._loop.call_after(SAMPLE_SPACING, self._next_round)
            else:
                self._end_sampling()
        while self._after_symbols and not (recorder and recorder.busy):
            self._after_symbols.pop(0)()

    def _next_round(self) -> None:
        if self._recorder:
            self._rounds_left -= 1
            self._awaiting_round = True
            self._recorder.request_sample()

    def _end_sampling(self) -> None:
        self._loop.cancel_call(self._next_round)
        self._loop.cancel_call(self._end_sampling)
        self._awaiting_round = False
        waiting, self._after_samples = self._after_samples, []
        for callback in waiting:
            self._loop.call(callback)
