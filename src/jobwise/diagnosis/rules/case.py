"""What every rule is given, what it gives back, and how that becomes a `Diagnosis`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from jobwise.diagnosis.rules.parallel.merging import step_index
from jobwise.diagnosis.rules.words import SIGTERM
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import STATED, Clue, Role
from jobwise.model.failure.diagnosis import Confidence, Diagnosis, StackGroup
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.failure.trace import FileTail, Frame, Process
from jobwise.model.job.spec import Resources
from jobwise.model.units import format_duration

ONLY_THE_END = (
    *(Cause.UNKNOWN, Cause.NONZERO_EXIT, Cause.KILLED, Cause.ABORTED, Cause.MPI_ABORT),
    *(Cause.LOST_EXIT_STATUS, Cause.HANG),
)
_CAUSE_NAMES: dict[str, str] = {
    Cause.NONZERO_EXIT: "non-zero exit",
    Cause.NULL_DEREFERENCE: "null dereference",
    Cause.UNKNOWN: "of unknown cause",
}


@dataclass
class Finding:
    cause: Cause
    clause: str  # completes "Job 41 failed: ...", with no full stop
    confidence: Confidence = "certain"
    at: float | None = None
    signal: int | None = None
    rank: int | None = None
    node: str | None = None
    place: str | None = None
    message: str | None = None
    hardware: str | None = None
    frames: tuple[Frame, ...] = ()
    python_frames: tuple[Frame, ...] = ()
    stacks: tuple[StackGroup, ...] = ()
    has_core: bool = False
    is_a_syntax_error: bool = False  # as from an older Python than the job meant to load
    is_second_hand: bool = False  # an exception that may only pass another process's failure on
    quotes: list[str] = field(default_factory=list)
    passages: list[tuple[str, ...]] = field(default_factory=list)  # others that may matter
    signature: str | None = None
    evidence: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    also: list["Finding"] = field(default_factory=list)

    @property
    def is_explained(self) -> bool:
        """Whether more is known than how the job ended."""
        return self.cause not in ONLY_THE_END


@dataclass(frozen=True)
class Case:
    """A job's steps merged into one, with what the readers found in its output."""

    evidence: Evidence
    step: Step
    clues: tuple[Clue, ...] = ()  # by stream, then in the order of the text
    clues_in: Mapping[FileTail, tuple[Clue, ...]] = field(default_factory=dict)

    @property
    def resources(self) -> Resources:
        return self.evidence.resources or Resources()

    @property
    def latest_clues(self) -> list[Clue]:
        """The known messages, those nearest the end first."""
        known = (clue for clue in self.clues if clue.source != STATED and clue.role != Role.DETAIL)
        return sorted(known, key=lambda clue: clue.lines_after)

    @property
    def running(self) -> bool:
        step = self.step
        ended = (step.ended_at, step.exit_code, step.signal, step.lost, step.launch_failure)
        return all(fact is None for fact in ended)

    @property
    def elapsed(self) -> float | None:
        step = self.step
        sampled = [snapshot.at for snapshots in step.trace.samples[-1:] for snapshot in snapshots]
        end = step.ended_at if step.ended_at is not None else max(sampled, default=None)
        if step.started_at is not None and end is not None:
            return max(end - step.started_at, 0)
        return step.usage.timeline[-1].elapsed if step.usage.timeline else None

    @property
    def succeeded(self) -> bool:
        is_whole = all(step.is_whole for step in self.evidence.steps)
        return self.step.exit_code == 0 and self.step.stop is None and is_whole

    @property
    def stalled(self) -> bool:
        return self.step.stop is not None and self.step.stop.reason == "stalled"

    @property
    def is_stuck(self) -> bool:
        """Its keeper has seen it stand still, for longer than a few samples could show."""
        return self.step.stuck_for is not None

    @property
    def traced(self) -> bool:
        return all(part.process is not None for part in self.step.trace.untraced)

    @property
    def interrupted_at(self) -> float:
        return told_to_stop_at(self.step)

    @property
    def status_signal(self) -> int:
        """The signal that ended it, or that its status stands for. Not above 0: none."""
        return self.step.signal or (self.step.exit_code or 0) - 128

    @property
    def its_time_limit(self) -> str:
        limit = self.resources.time_limit
        return "its time limit" + (f" of {format_duration(limit)}" if limit else "")

    @cached_property
    def processes(self) -> dict[int, Process]:
        trace = self.step.trace
        known = [end.process for end in trace.ends] + [s.process for s in trace.snapshots]
        return {process.pid: process for process in known}

    def descends_from(self, process: Process, ancestor: Process) -> bool:
        parent = process.parent
        for _ in range(len(self.processes) + 1):  # pids are reused, so parents can form a loop
            if parent == ancestor.pid:
                return True
            if parent is None or parent not in self.processes:
                break
            parent = self.processes[parent].parent
        return False

    def on(self, step: Step) -> "Case":
        """The same job, with what belongs to a node taken from that step."""
        if len(self.evidence.steps) == 1:
            return self
        local = msgspec.structs.replace(
            self.step,
            node=step.node,
            context=step.context,
            usage=step.usage,
            memory_limit=step.memory_limit,
            memory_pressure=step.memory_pressure,
            full_filesystems=step.full_filesystems,
            refused_limits=step.refused_limits,
        )
        return replace(self, step=local)

    def step_of(self, process: Process) -> Step:
        steps = self.evidence.steps
        return steps[min(step_index(process), len(steps) - 1)]

    def where(self, process: Process | None) -> "Case":
        return self.on(self.step_of(process)) if process else self

    def named(self, node: str | None) -> "Case":
        return next((self.on(step) for step in self.evidence.steps if step.node == node), self)

    def node_of(self, rank: int) -> str:
        nodes = (p.node for p in self.processes.values() if p.rank == rank and p.node)
        return next(nodes, self.step.node if len(self.evidence.steps) == 1 else "")

    def limit(self, name: str) -> int | None:
        """The job's soft limit, where it is known and finite."""
        value = self.step.context.limits.get(name, -1) if self.step.context else -1
        return value if value >= 0 else None


def told_to_stop_at(step: Step) -> float:
    """When the job was told to stop. Whatever went wrong later only followed from that."""
    times = [s.at for s in step.trace.snapshots if s.reason == "signalled"]
    # A signal that `record` received has no time, but it samples just before passing it on.
    if any(signal.number == SIGTERM for signal in step.received):
        times += [s.at for snapshots in step.trace.samples[:1] for s in snapshots]
    return min([*times, step.stop.at] if step.stop else times, default=float("inf"))


def cause_name(cause: str) -> str:
    return _CAUSE_NAMES.get(cause, cause.replace("-", " "))


def as_diagnosis(finding: Finding, summary: str) -> Diagnosis:
    return Diagnosis(
        cause=finding.cause.value,
        summary=summary,
        confidence=finding.confidence,
        signal=finding.signal,
        rank=finding.rank,
        node=finding.node or None,
        frames=finding.frames,
        evidence=tuple(finding.evidence),
        advice=tuple(finding.advice),
        also=tuple(as_diagnosis(other, _sentence(other)) for other in finding.also),
        place=finding.place,
        message=finding.message,
        hardware=finding.hardware,
        python_frames=finding.python_frames,
        quotes=tuple(finding.quotes),
        passages=tuple(finding.passages),
        signature=finding.signature,
        notes=tuple(finding.notes),
        stacks=finding.stacks,
    )


def _sentence(finding: Finding) -> str:
    clause = finding.clause
    if finding.cause == Cause.CANCELLED:
        clause = f"it was cancelled {clause}".rstrip()
    # A program's name keeps its case.
    if clause.startswith(("it ", "its ", "the ", "a ", "rank", "there ")):
        clause = clause[0].upper() + clause[1:]
    return clause + "."
