"""The steps of a job on several nodes, as the one step that rules read.

The first step ran the command, so it gives the exit status. The others add their processes.
Process and thread numbers repeat between nodes: here each carries its step's index in its high
bits, and `real_pid` gives back the number to show.
"""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec.structs import replace

from jobwise.diagnosis.rules.words import SIGKILL, is_launcher
from jobwise.model.failure.evidence import Step, Usage, UsagePoint
from jobwise.model.failure.trace import Process, Signal, Snapshot, Trace

SKEW = 0.05  # seconds by which the clocks of two nodes may differ
_STAGGER = 5.0  # and by which one rank may start after another has already failed
_PID_BITS = 32


def real_pid(process: Process) -> int:
    return process.pid & ((1 << _PID_BITS) - 1)


def step_index(process: Process) -> int:
    return max(process.pid >> _PID_BITS, 0)


def limited_first(steps: Sequence[Step]) -> Step | None:
    """The step whose stop ended the job. Cleaning up after the command is no such stop."""
    end = steps[0].ended_at or float("inf")
    stops = [(steps[0].stop.at, 0)] if steps[0].stop else []
    stops += (
        (step.stop.at, index)
        for index, step in enumerate(steps)
        if index and step.stop and step.stop.reason in ("memory-limit", "time-limit")
        if step.stop.at <= end + SKEW and steps[0].exit_code != 0
    )
    return steps[min(stops)[1]] if stops else None


def merged(steps: Sequence[Step]) -> Step:
    first = steps[0]
    if len(steps) == 1:
        return first
    traces = [_Numbering(index, step).trace() for index, step in enumerate(_as_one_job(steps))]
    # Every node samples just before it is stopped, so the last rounds belong together.
    rounds = zip_longest(*(reversed(trace.samples) for trace in traces), fillvalue=())
    shortest = min((len(trace.samples) for trace in traces if trace.samples), default=0)
    stopped = limited_first(steps)
    return replace(
        first,
        stop=stopped.stop if stopped else None,
        usage=_usage(steps),
        progress=next((step.progress for step in steps if step.progress), None),
        output=tuple(output for step in steps for output in step.output),
        full_filesystems=tuple(dict.fromkeys(p for step in steps for p in step.full_filesystems)),
        trace=Trace(
            tuple(sorted((s for t in traces for s in t.snapshots), key=lambda s: s.at)),
            tuple(sorted((end for t in traces for end in t.ends), key=lambda end: end.at)),
            tuple(sum(parts, ()) for parts in rounds)[:shortest][::-1],
            tuple(dict.fromkeys(part for trace in traces for part in trace.untraced)),
        ),
    )


def _as_one_job(steps: Sequence[Step]) -> Sequence[Step]:
    """A rank with a recorder of its own takes its launcher's signal for one from outside.

    If another rank had failed by itself meanwhile, that was only the clean-up.
    """
    if steps[0].stop or _was_signalled(steps[0]):
        return steps
    steps = [_killed_alone(step) for step in steps]
    failures = [
        end.at
        for step in steps
        for end in step.trace.ends
        if end.process.rank is not None and end.exit_code != 0 and not _was_signalled(step)
        if end.process.pid == step.pid and end.signal != Signal(SIGKILL)
    ]
    return [
        _cleaned_up(step)
        if any((step.started_at or 0) - _STAGGER <= at <= (step.ended_at or 0) for at in failures)
        else step
        for step in steps
    ]


def _killed_alone(step: Step) -> Step:
    """A launcher's SIGKILL ends a rank's own recorder too, so one that it saw was another's."""
    if step.signal != SIGKILL or step.stop or _was_signalled(step):
        return step
    ends = tuple(
        replace(end, signal=Signal(SIGKILL, sent_from="outside"))
        if end.process.pid == step.pid and end.process.rank is not None
        else end
        for end in step.trace.ends
    )
    return replace(step, trace=replace(step.trace, ends=ends))


def _was_signalled(step: Step) -> bool:
    return bool(step.received) or any(s.reason == "signalled" for s in step.trace.snapshots)


def _cleaned_up(step: Step) -> Step:
    ends = tuple(
        replace(end, signal=replace(end.signal, sent_from="job"))
        if end.signal and is_launcher(end.signal.sender)
        else end
        for end in step.trace.ends
    )
    snapshots = tuple(shot for shot in step.trace.snapshots if shot.reason != "signalled")
    return replace(step, trace=replace(step.trace, snapshots=snapshots, ends=ends))


def _usage(steps: Sequence[Step]) -> Usage:
    cpu = [step.usage.cpu_seconds for step in steps if step.usage.cpu_seconds is not None]
    start = steps[0].started_at or 0
    measured = sorted(
        (point.elapsed + (step.started_at or start) - start, index, point.memory, point.cpu_seconds)
        for index, step in enumerate(steps)
        for point in step.usage.timeline
    )
    memory, seconds, timeline = [0] * len(steps), [0.0] * len(steps), []
    for elapsed, index, held, used in measured:
        memory[index], seconds[index] = held, used
        timeline.append(UsagePoint(elapsed, max(memory), sum(seconds)))
    peak = max(step.usage.peak_memory or 0 for step in steps)
    return Usage(sum(cpu) if cpu else None, peak or None, tuple(timeline))


class _Numbering:
    def __init__(self, index: int, step: Step) -> None:
        self._step, self._base = step, index << _PID_BITS
        cleaned_up = step.stop if index and step.stop and step.stop.reason == "cancelled" else None
        self._until = cleaned_up.at if cleaned_up else float("inf")

    def trace(self) -> Trace:
        trace = self._step.trace
        return Trace(
            tuple(self._snapshot(each) for each in trace.snapshots if each.at < self._until),
            tuple(
                replace(end, process=self._process(end.process), signal=self._signal(end.signal))
                for end in trace.ends
                if end.at < self._until
            ),
            tuple(
                tuple(map(self._snapshot, snapshots)) for snapshots in trace.samples if snapshots
            ),
            tuple(
                replace(u, process=u.process and self._process(u.process)) for u in trace.untraced
            ),
        )

    def _process(self, process: Process) -> Process:
        parent = process.parent and process.parent + self._base
        return replace(process, pid=process.pid + self._base, parent=parent, node=self._step.node)

    def _signal(self, signal: Signal | None) -> Signal | None:
        return signal and replace(signal, sender=signal.sender and self._process(signal.sender))

    def _snapshot(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            process=self._process(snapshot.process),
            signal=self._signal(snapshot.signal),
            stacks=tuple(replace(s, thread=s.thread + self._base) for s in snapshot.stacks),
        )
