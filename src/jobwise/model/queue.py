"""The queue's state: what the scheduler changes and the store keeps.

These structs are stored, so their fields follow the rule in `Value`.
"""

from typing import Literal

import msgspec

from jobwise.model.arrays import Array
from jobwise.model.base import Value
from jobwise.model.evidence import Stop
from jobwise.model.ranges import RangeSet, only
from jobwise.model.spec import Dependency, JobSpec, Resources

State = Literal["pending", "held", "running", "completed", "failed", "cancelled", "lost"]
# A leased task is promised to a node but has not started. Users see it as pending.
Phase = State | Literal["leased"]

UNFINISHED: tuple[Phase, ...] = ("running", "leased", "pending", "held")
FINISHED: tuple[State, ...] = ("failed", "lost", "cancelled", "completed")


def shown_as(phase: Phase) -> State:
    return "pending" if phase == "leased" else phase


class Ending(Value, frozen=True):
    state: State
    exit_code: int | None = None
    signal: int | None = None
    cause: str = "ok"


class Job(msgspec.Struct, omit_defaults=True):
    id: int
    submitted_at: float
    tasks: dict[Phase, RangeSet]  # every position is in exactly one phase; no set is empty
    resources: Resources = Resources()
    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    retries: int = 0
    retry_memory_factor: float | None = None

    awaiting: tuple[Dependency, ...] = ()  # those of `after` that are not yet met
    started_at: float | None = None
    ended_at: float | None = None
    attempts: int = 0
    reruns: int = 0
    nodes: tuple[str, ...] = ()
    ending: Ending | None = None  # of the latest attempt to end
    causes: dict[str, RangeSet] = {}  # finished tasks whose cause is not `ok`
    cancellation: Stop | None = None
    hold_reason: str | None = None  # set when jobwise, not the owner, held it
    faults: int = 0  # leases in a row that a node could not start
    lease_size: int = 1

    # By position, and only for the few tasks concerned.
    failures: dict[int, int] = {}  # retries used
    raised_memory: dict[int, int] = {}
    lost_in: dict[int, int] = {}  # the lease whose late outcome may still correct it

    @classmethod
    def submitted(cls, job_id: int, spec: JobSpec, now: float) -> "Job":
        everything = RangeSet([0, len(spec.array) if spec.array else 1])
        return cls(
            job_id,
            now,
            {"held" if spec.hold else "pending": everything},
            spec.resources,
            spec.array,
            spec.after,
            spec.retries,
            spec.retry_memory_factor,
            awaiting=spec.after,
        )

    @property
    def everything(self) -> range:
        return range(len(self.array) if self.array else 1)

    @property
    def finished(self) -> bool:
        return self.tasks.keys().isdisjoint(UNFINISHED)

    @property
    def state(self) -> State:
        phase = next(phase for phase in UNFINISHED + FINISHED if phase in self.tasks)
        if phase == "leased":  # an array does not flicker between its tasks
            return "running" if self.array and self.started_at else "pending"
        return phase

    def phase_of(self, position: int) -> Phase:
        return next(phase for phase, tasks in self.tasks.items() if position in tasks)

    def phases_in(self, span: range) -> set[Phase]:
        return {phase for phase, tasks in self.tasks.items() if tasks.within(span)}

    def state_of(self, position: int) -> State:
        return shown_as(self.phase_of(position))

    def cause_of(self, position: int) -> str | None:
        causes = (cause for cause, tasks in self.causes.items() if position in tasks)
        return next(causes, "ok" if self.phase_of(position) in FINISHED else None)

    def counts(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for phase, tasks in self.tasks.items():
            state = shown_as(phase)
            counts[state] = counts.get(state, 0) + len(tasks)
        return counts

    def index_at(self, position: int) -> int | None:
        return self.array.index_at(position) if self.array else None

    def span_of(self, index: int | None) -> range | None:
        """The positions that an id with this index names; None if there is no such task."""
        if index is None:
            return self.everything
        position = self.array.position_of(index) if self.array else None
        return None if position is None else only(position)

    def move(self, span: range, source: Phase, target: Phase) -> list[range]:
        """Move the tasks of `span` that are in `source`, and return them."""
        tasks = self.tasks.get(source)
        moved = tasks.within(span) if tasks else []
        if tasks and moved:
            tasks.remove(span)
            if not tasks:
                del self.tasks[source]
            destination = self.tasks.setdefault(target, RangeSet())
            for part in moved:
                destination.add(part)
        return moved

    def set_cause(self, span: range, cause: str) -> None:
        for known in list(self.causes):
            self.causes[known].remove(span)
            if not self.causes[known]:
                del self.causes[known]
        if cause != "ok":
            self.causes.setdefault(cause, RangeSet()).add(span)


class Share(Value, frozen=True):
    """What a lease holds on one node."""

    node: str
    epoch: str  # of the node's journal; under another, the node cannot say what it has started
    slots: tuple[int, ...]
    memory: int | None = None


class Lease(msgspec.Struct, omit_defaults=True):
    """Resources, and tasks of one job to run on them one after another.

    A task is in a lease at most once, so a lease and a position name one attempt.
    """

    id: int
    job: int
    shares: tuple[Share, ...]  # the command runs on the first
    tasks: list[int]  # positions not yet ended or returned, in the order to run them
    retried: dict[int, int] = {}  # position to earlier failures
    rerun: bool = False
    recalled: bool = False  # start no more tasks
    cancelled: dict[int, Stop] = {}
    held: set[int] = set()
    ran: int = 0
    seconds: float = 0.0
