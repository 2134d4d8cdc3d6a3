"""Runs one step inside another scheduler's job, where the limits are the site's to enforce."""

import os
import resource
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import Launch
from jobwise.execution.runner import StepRunner
from jobwise.execution.standalone import outlast_upgrades
from jobwise.execution.stdio.streams import Streams
from jobwise.execution.watching.monitor import Monitoring
from jobwise.model.failure.evidence import Step, Warned
from jobwise.model.failure.trace import Signal
from jobwise.model.job.spec import WarningSignal
from jobwise.model.job.task import Task
from jobwise.sites.live import LiveQuestion, Responder
from jobwise.system import procfs
from jobwise.system.libc import ReceivedSignal
from jobwise.system.memory import MemoryScope

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGALRM, signal.SIGURG)
SAMPLE_LEAD = 10.0  # seconds before the time limit, or half of a shorter one


class Watch:
    """Runs a step at a site. Signals then stay blocked, to protect the record, until `leave`."""

    def __init__(self, node: str, launch: Launch, streams: Streams, *, alone_warned: bool) -> None:
        """`alone_warned`: a warning comes to this process only, and not to the command as well."""
        self._launch, self._streams, self._alone_warned = launch, streams, alone_warned
        self._is_sampled = False
        self._warned: Warned | None = None
        heeded = [n for n in (*_ENDING, *_WARNING) if signal.getsignal(n) != signal.SIG_IGN]
        signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
        self._keeper = Keeper(node, heeded, self._on_signal)
        self._responder: Responder | None = None
        outlast_upgrades(self._keeper)

    def answer_in(self, folder: str, rank: int | None = None) -> None:
        """Gives its stacks to whoever asks in that folder."""
        world = procfs.world_in(self._launch.env) or 1
        self._responder = Responder(self._keeper, folder, rank, world)

    def look_with_ranks(self, folder: str, then: Callable[[list[Step]], None]) -> None:
        """Samples this step and those that answer in the folder. Empty unless all of them do."""

        def with_own(own: Step | None) -> None:
            LiveQuestion(
                self._keeper,
                folder,
                lambda others, silent: then([own, *others] if own and not silent else []),
                rounds=1,
                without=self._responder.name if self._responder else "",
            )

        self._keeper.inspect(with_own, rounds=1)

    def sample_before(self, deadline: float, keep: Callable[[Step], None]) -> None:
        """Samples stacks ahead of the limit, since some sites end a job with SIGKILL."""

        def sampled(step: Step | None) -> None:
            if step:
                self._is_sampled = True
                step = replace(step, output=self._streams.tails(self._launch.env))
                keep(step)

        left = deadline - time.time()
        delay = max(left - SAMPLE_LEAD, left / 2)
        if left > 0:
            self._keeper.call_after(delay, lambda: self._keeper.inspect(sampled))

    def warn_before(self, deadline: float, warning: WarningSignal) -> None:
        def warn() -> None:
            sent = self._keeper.send_signal(
                signal.Signals[f"SIG{warning.name}"],
                script_only=warning.script_only,
                handlers_only=warning.handlers_only,
            )
            self._warned = Warned(warning.name, time.time(), sent)

        self._keeper.call_after(deadline - warning.lead - time.time(), warn)

    def run(
        self,
        on_failure: Callable[[], None] | None = None,
        shown: Launch | None = None,
        task: Task | None = None,
        monitoring: Monitoring | None = None,
        keep_crash: Callable[[Step], None] | None = None,
    ) -> Step:
        """Runs the step. `on_failure` is called at once, before the stacks have their symbols.

        `shown` is the launch without what only serves the recording, for the step's context.
        `keep_crash` gets a crash at once too: a peer that misses this rank may abort, and Slurm
        then kills us without delay.
        """

        def command_ended() -> None:
            trace = self._keeper.trace_so_far()
            pid, node = self._keeper.command_pid(), self._keeper.node
            last = next((end for end in trace.ends if end.process.pid == pid), None)
            has_crashed = any(shot.reason in ("fatal", "handled") for shot in trace.snapshots)
            if keep_crash and last and has_crashed:
                number = last.signal.number if last.signal else None
                keep_crash(
                    Step(node, last.began, last.at, pid, last.exit_code, number, trace=trace)
                )
            own = (end for end in trace.ends if end.process.parent == os.getpid())
            if on_failure and (trace.snapshots or any(end.exit_code != 0 for end in own)):
                on_failure()

        # The site may fail a job for a process that was killed, whatever the job's status.
        runner = StepRunner(self._keeper, MemoryScope(), owns_memory=True)
        try:
            step = runner.run(
                self._launch,
                self._streams,
                task,
                shown=shown,
                on_command_end=command_ended,
                monitoring=monitoring,
            )
            return replace(step, warned=self._warned)
        finally:
            if self._responder:
                self._responder.close()
            self._keeper.close()
            self._streams.close()

    def _on_signal(self, received: ReceivedSignal) -> None:
        if received.number in _ENDING or self._alone_warned:
            sender = procfs.describe(received.sender) if received.sender else None
            self._keeper.pass_on(
                Signal(received.number, received.code, sender=sender, sent_from="outside"),
                sample_first=received.number == signal.SIGTERM and not self._is_sampled,
            )


def leave(step: Step) -> NoReturn:
    """End as the command did, so that the site and the launcher see what they would have seen."""
    if step.signal:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if step.signal != signal.SIGKILL:
            signal.signal(step.signal, signal.SIG_DFL)
        signal.raise_signal(step.signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [step.signal])
    os._exit(1 if step.exit_code is None else step.exit_code)
