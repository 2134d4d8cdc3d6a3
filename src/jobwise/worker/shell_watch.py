"""Explains each crash in an interactive shell as it happens, and lets the session go on."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobwise.diagnosis.engine import diagnose
from jobwise.execution.keeper import Keeper
from jobwise.execution.stdio.terminal import TerminalStreams
from jobwise.execution.stdio.terminal_messages import CrashExplained
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence, Step, Usage
from jobwise.model.failure.trace import Snapshot, Trace
from jobwise.model.job.task import Task
from jobwise.model.secrets.hiding import hidden, sources_of
from jobwise.system.interpreter import log_fault

if TYPE_CHECKING:
    from jobwise.execution.nodes.links import Head

# The end of the command that was typed is the best moment. A script may go on for hours, though,
# and a launcher takes a while to stop the other ranks.
COMMAND_PATIENCE = 0.3
LAUNCHER_PATIENCE = 3.0


class ShellWatch:
    def __init__(
        self,
        keeper: Keeper,
        task: Task,
        streams: TerminalStreams,
        head: "Head | None",
    ) -> None:
        self._keeper, self._task, self._streams = keeper, task, streams
        self._head = head
        self._since = time.time()  # all that came before has been dealt with
        self._is_due = self._is_looking = False
        keeper.on_trace = self._on_trace

    def finish(self, step: Step) -> None:
        """Explains any crash that came just before the shell's own end."""
        self._keeper.on_trace = None
        self._keeper.cancel_call(self._look)
        self._explain((step,))

    def _on_trace(self, trace: Trace) -> None:
        if self._is_looking:
            return
        new = _after(trace, self._since)
        crashed = _crashes(new)
        shell = self._keeper.command_pid()
        has_failed = any(end.process.parent == shell for end in new.ends)
        # Of a crash on another node, we see only that the command has failed.
        if has_failed and (crashed or self._head):
            self._keeper.call_after(0, self._look)
        elif crashed and not self._is_due:
            is_rank = crashed[0].process.rank is not None
            self._keeper.call_after(LAUNCHER_PATIENCE if is_rank else COMMAND_PATIENCE, self._look)
            self._is_due = True

    def _look(self) -> None:
        def with_others(step: Step | None) -> None:
            if step and self._keeper.on_trace:
                self._explain((step, *(self._head.samples() if self._head else ())))
            self._is_due = self._is_looking = False

        self._is_looking = True
        self._keeper.inspect(with_others, sample_here=False)

    def _explain(self, steps: tuple[Step, ...]) -> None:
        since, self._since = self._since, max(self._since, *(_latest(s.trace) for s in steps))
        steps = tuple(replace(step, trace=_after(step.trace, since)) for step in steps)
        if not (terminal := self._streams.terminal):
            return
        if any(_crashes(step.trace) for step in steps):
            terminal.catch_up()
            self._keeper.forget_trace(before=since)  # `why` and `debug` then mean this crash
            try:
                diagnosis = self._diagnose(steps)
            except Exception:  # a fault in explaining must not end the session
                log_fault()
                return
            if diagnosis.frames or diagnosis.cause not in ("ok", "killed", "cancelled"):
                terminal.tell(CrashExplained(diagnosis))

    def _diagnose(self, steps: tuple[Step, ...]) -> Diagnosis:
        """As if the command that was typed had been a job of its own."""
        first, spec = steps[0], self._task.spec
        crash = min((one for step in steps for one in _crashes(step.trace)), key=lambda s: s.at)
        ends = [end for end in first.trace.ends if end.process.parent == first.pid]
        end = next((end for end in ends if end.at >= crash.at), None)
        number = crash.signal.number if crash.signal else 0
        command = replace(
            first,
            started_at=None,
            usage=Usage(),
            ended_at=end.at if end else crash.at,
            pid=end.process.pid if end else None,
            exit_code=end.exit_code if end else 128 + number,
            signal=end.signal.number if end and end.signal else None,
            stop=None,
            leftovers=(),
            output=(),
            context=None,
        )
        evidence = Evidence(
            job=self._task.id,
            resources=spec.resources,
            steps=(command, *(replace(step, stop=None, usage=Usage()) for step in steps[1:])),
        )
        found = hidden(diagnose(evidence), evidence, *sources_of(spec))
        # It is not the job that has failed.
        _, failed, clause = found.summary.partition(" failed: ")
        if clause.startswith(("it ", "its ", "the ", "a ", "rank ")):  # a name keeps its case
            clause = clause[:1].upper() + clause[1:]
        return replace(found, summary=clause if failed else found.summary, usage=None)


def _crashes(trace: Trace) -> list[Snapshot]:
    return [one for one in trace.snapshots if one.reason in ("fatal", "handled")]


def _latest(trace: Trace) -> float:
    return max([one.at for one in trace.snapshots] + [end.at for end in trace.ends], default=0)


def _after(trace: Trace, since: float) -> Trace:
    """Without the signals from outside, which in a shell are only its user's keys."""
    return Trace(
        tuple(one for one in _crashes(trace) if one.at > since),
        tuple(end for end in trace.ends if end.at > since),
    )
