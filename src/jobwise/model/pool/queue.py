"""The queue's state: what the scheduler changes and the store keeps.

These structs are stored, so their fields follow the rule in `Value`.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import field

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.arrays import Array
from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.job.likeness import likeness_of
from jobwise.model.job.progress import Vitals
from jobwise.model.job.spec import Dependency, JobSpec, Resources
from jobwise.model.pool.sites import Site
from jobwise.model.ranges import RangeSet, only

State = Literal["pending", "held", "running", "completed", "failed", "cancelled", "lost"]
# A leased task is promised to a node but has not started. Users see it as pending.
Phase = State | Literal["leased"]

UNFINISHED: tuple[Phase, ...] = ("running", "leased", "pending", "held")
# As HTCondor numbers them.
HELD_BY_OWNER, HELD_BY_POLICY, HELD_BY_FILE, HELD_FOR_MEMORY, HELD_FOR_TIME = 1, 3, 15, 34, 47
FINISHED: tuple[State, ...] = ("failed", "lost", "cancelled", "completed")


def shown_as(phase: Phase) -> State:
    return "pending" if phase == "leased" else phase


class Credentials(Value, frozen=True):
    """Whose a job is, as the kernel and the server's user database say."""

    uid: int = 0
    user: str = ""
    group: str = ""  # the primary one
    other_groups: tuple[str, ...] = ()

    def is_in(self, groups: Container[str]) -> bool:
        return any(name in groups for name in (self.group, *self.other_groups))


class Ending(Value, frozen=True):
    state: State
    exit_code: int | None = None
    signal: int | None = None
    cause: str = "ok"


RETRIES_LEFT = "It failed, and has retries left"


class Ruling(Value, frozen=True):
    """What the policy in an HTCondor file says is to become of a task."""

    action: Literal["requeue", "hold", "release", "remove"]
    reason: str = ""
    subcode: int = 0
    code: int | None = None  # of a hold for a limit
    memory: int | None = None  # for the next attempt


class Tally(msgspec.Struct, omit_defaults=True):
    """A task's past, kept only where such a policy may ask about it."""

    since: float = 0  # when it entered its state
    starts: int = 0
    completions: int = 0
    started_at: float | None = None
    run_time: float = 0
    memory: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    holds: int = 0
    hold_code: int | None = None
    hold_subcode: int = 0
    raised_memory: int | None = None  # only in a copy from `Job.past_of`

    def after(self, step: Step) -> "Tally":
        ended = step.ended_at or self.since
        return msgspec.structs.replace(
            self,
            since=ended,
            completions=self.completions + (step.stop is None),
            run_time=self.run_time + ended - (step.started_at or ended),
            memory=step.usage.peak_memory,
            exit_code=step.exit_code,
            signal=step.signal,
        )


NoticeKind = Literal["submitted", "started", "requeued", "ended", "aborted", "held", "released"]


class Notice(Value, frozen=True):
    """Something to write in a job's event log, for the positions from `start` up to `stop`."""

    job: int
    kind: NoticeKind
    start: int
    stop: int
    at: float
    text: str = ""  # the node for a start, else the reason
    ending: Ending | None = None
    cpu_seconds: float | None = None
    code: int = 0


class Waits(msgspec.Struct, omit_defaults=True):
    """A job's dependencies. `scheduler.dependencies` keeps them up to date."""

    after: tuple[Dependency, ...] = ()
    awaiting: tuple[Dependency, ...] = ()  # those of `after` that are not yet met
    unpaired: RangeSet = field(default_factory=RangeSet)  # tasks that wait for their partners


class Retries(msgspec.Struct, omit_defaults=True):
    """How often a job's tasks may run again, and by position how often they have."""

    limit: int = 0
    memory_factor: float | None = None
    requeue_at_limit: int = 0
    memory_steps: tuple[int, ...] = ()  # each for a new attempt after running out
    failures: dict[int, int] = {}  # attempts so far, of a task that is to run again
    excused: dict[int, int] = {}  # those of them that used up no retry
    continued: dict[int, int] = {}  # those of the excused that ended at the time limit
    raised_memory: dict[int, int] = {}
    failed_on: dict[int, tuple[str, ...]] = {}  # the nodes and cards, the latest last
    failed_at: float = 0  # when the latest of those was

    def forget(self, position: int) -> None:
        for counts in (self.failures, self.excused, self.continued, self.raised_memory):
            counts.pop(position, None)
        self.failed_on.pop(position, None)


class Streak(msgspec.Struct, omit_defaults=True):
    """A job's failures on one node or card, since the last that completed there."""

    failures: int = 0
    longest: float = 0  # of their run times
    kind: int = 0  # a checksum of the latest one's reason
    elsewhere: int = 0  # tasks that have completed on others since the latest one
    redeemed: int = 0  # tasks that failed here, and then completed elsewhere
    is_singled_out: bool = False  # tasks do complete elsewhere, or run on past `longest`
    until: float = 0  # when it is tried again, should the job have nothing running
    faults: dict[int, str] = {}  # of the hardware, by the task that reported each


class LostTasks(msgspec.Struct, omit_defaults=True):
    """By position, the lost tasks that a late report may still correct."""

    leases: dict[int, int] = {}
    cancelled: dict[int, Stop] = {}
    unstarted: dict[int, int] = {}  # as `leases`, where no start had been heard of

    def forget(self, position: int) -> None:
        for table in (self.leases, self.cancelled, self.unstarted):
            table.pop(position, None)


class CondorState(msgspec.Struct, omit_defaults=True):
    """What the expressions and the event log of an HTCondor job need."""

    has_requirements: bool = False
    has_policy: bool = False
    has_periodic_policy: bool = False
    has_event_log: bool = False
    notices: list[Notice] = []  # until the scheduler's effects are taken
    untried: Tally = field(default_factory=Tally)  # of the tasks that have never run
    tallies: dict[int, Tally] = {}  # of the others, by position

    def tally_of(self, position: int) -> Tally:
        return self.tallies.get(position, self.untried)


class Job(msgspec.Struct, omit_defaults=True):
    """A job in the queue: what the scheduler needs of its spec, and where its tasks stand."""

    id: int
    submitted_at: float
    tasks: dict[Phase, RangeSet]  # every position is in exactly one phase; no set is empty
    resources: Resources = Resources()
    array: Array | None = None
    owner: Credentials = Credentials()
    queue: str | None = None
    account: str | None = None
    site: str | None = None  # it runs there, and on none of the pool's nodes

    waits: Waits = field(default_factory=Waits)
    retry: Retries = field(default_factory=Retries)
    lost: LostTasks = field(default_factory=LostTasks)
    condor: CondorState = field(default_factory=CondorState)
    streaks: dict[str, Streak] = {}  # by node or card
    untold: tuple[str, ...] = ()  # events before its end, of which somebody is yet to be told
    begins_at: float | None = None
    preemptible: bool = False
    is_dag: bool = False
    tells_if_stuck: bool = False  # until it has done so once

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
    likeness: int = 0  # the same for jobs that may share a batch; 0: it may not
    queued_at: float | None = None  # of its latest rerun
    place: int = 0  # among its owner's jobs: the lowest goes first

    @classmethod
    def submitted(
        cls, job_id: int, spec: JobSpec, now: float, owner: Credentials | None = None
    ) -> "Job":
        everything = RangeSet([0, len(spec.array) if spec.array else 1])
        job = cls(
            job_id,
            now,
            {"held" if spec.hold else "pending": everything},
            spec.resources,
            spec.array,
            owner or Credentials(),
            spec.site.queue,
            spec.site.account,
            spec.site.on,
            Waits(spec.after, spec.after),
            Retries(spec.retries, spec.retry_memory_factor, spec.requeue_at_limit),
        )
        job.untold = ("start",) if any("start" in one.events for one in spec.notify) else ()
        job.likeness = likeness_of(spec) if job_id else 0  # one with no id is only being tried
        job.tells_if_stuck = any("stuck" in one.events for one in spec.notify)
        job.begins_at, job.preemptible, job.is_dag = (
            spec.begins_at,
            spec.preemptible,
            bool(spec.dag),
        )
        if condor := spec.condor:
            job.retry.memory_steps = condor.retry_memory
            job.condor = CondorState(
                has_requirements=bool(condor.requirements or condor.rank),
                has_policy=bool(condor.policy),
                has_periodic_policy=any(name.startswith("Periodic") for name in condor.policy),
                has_event_log=condor.event_log is not None,
            )
            if condor.policy:
                code = HELD_BY_FILE if condor.starts_held else HELD_BY_OWNER
                job.condor.untried = Tally(now, hold_code=code if spec.hold else None)
        job.notify("submitted", job.everything, now)
        return job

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

    @property
    def next_request(self) -> Resources:
        raised = self.retry.raised_memory and self.retry.raised_memory.get(
            next(self.startable(), -1)
        )
        return msgspec.structs.replace(self.resources, memory=raised) if raised else self.resources

    def past_of(self, position: int) -> Tally:
        """A copy of the task's tally, for its policy to be evaluated on."""
        raised = self.retry.raised_memory.get(position)
        return msgspec.structs.replace(self.condor.tally_of(position), raised_memory=raised)

    def startable(self, span: range | None = None) -> Iterator[int]:
        """The pending tasks that no dependency holds back."""
        pending = self.tasks.get("pending")
        if pending and all(dependency.paired for dependency in self.waits.awaiting):
            for part in pending.parts_in(span or self.everything):
                for run in self.waits.unpaired.gaps(part):
                    yield from run

    def follow_clock(self, step: float) -> None:
        """Moves its times with a clock that was set, so that its durations stay the same."""
        self.submitted_at += step
        self.queued_at = self.queued_at and self.queued_at + step
        self.started_at = self.started_at and self.started_at + step
        for tally in (self.condor.untried, *self.condor.tallies.values()):
            tally.since = tally.since and tally.since + step
            tally.started_at = tally.started_at and tally.started_at + step

    def notify(
        self,
        kind: NoticeKind,
        span: range,
        at: float,
        text: str = "",
        ending: Ending | None = None,
        cpu_seconds: float | None = None,
        code: int = 0,
    ) -> None:
        if self.condor.has_event_log:
            notice = Notice(
                self.id, kind, span.start, span.stop, at, text, ending, cpu_seconds, code
            )
            self.condor.notices.append(notice)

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
            self.tasks.setdefault(target, RangeSet()).add(*moved)
        return moved

    def set_cause(self, cause: str, *spans: range) -> None:
        for known in list(self.causes):
            self.causes[known].remove(*spans)
            if not self.causes[known]:
                del self.causes[known]
        if cause != "ok":
            self.causes.setdefault(cause, RangeSet()).add(*spans)


class Share(Value, frozen=True):
    """What a lease holds on one node."""

    node: str
    epoch: str  # of the node's journal; under another, the node cannot say what it has started
    slots: tuple[int, ...]
    memory: int | None = None
    ranks: int = 1
    cards: tuple[str, ...] = ()
    card_part: int = WHOLE_CARD  # of each

    def has_only_rebooted(self, epoch: str) -> bool:
        """Whether the node still has its journals. An epoch is `BOOT/FOLDER`, each an id."""
        folder = epoch.partition("/")[2]
        return bool(folder) and epoch != self.epoch and folder == self.epoch.partition("/")[2]


class Lease(msgspec.Struct, omit_defaults=True):
    """Resources, and tasks of one job to run on them one after another.

    A task is in a lease at most once, so a lease and a position name one attempt.
    """

    id: int
    job: int
    shares: tuple[Share, ...]  # the first is its head, where the command runs
    tasks: list[int]  # positions not yet ended or returned, in the order to run them
    retried: dict[int, int] = {}  # position to earlier failures
    rerun: bool = False
    reruns: int = 0  # what an evicted run has left is not for a rerun
    has_rivals: bool = False  # other nodes or cards, so its tasks go back if one fails here
    recalled: bool = False  # start no more tasks
    cancelled: dict[int, Stop] = {}
    held: set[int] = set()
    ran: int = 0
    seconds: float = 0.0
    evicted: dict[int, Ruling] = {}  # those of `cancelled` that are then to be held
    tallies: dict[int, Tally] = {}
    submitted_at: float = 0  # with `tallies`
    meeting: str | None = None  # where its head listens for the other nodes
    vacated: set[str] = set()
    granted_at: float = 0
    time_limit: float | None = None  # of each task, once `update` has changed the spec's
    displaced_by: int = 0
    vitals: dict[int, Vitals] = {}  # of its running tasks
    batch: int = 0  # the first of the leases that have this share in turn
    # A lease at a site has no shares.
    site: Site | None = None
    memory: int | None = None  # for retries that get more than the job asked for
    receipt: str | None = None  # the site's id for it
    remark: str | None = None  # the site's latest word on why it waits
    stuck: bool = False

    @classmethod
    def to_cancel(cls, lease: int, job: int, tasks: Iterable[int], stop: Stop) -> "Lease":
        """A lease with only enough in it to make its keeper stop."""
        cancelled = dict.fromkeys(tasks, stop)
        return cls(lease, job, (), list(cancelled), recalled=True, cancelled=cancelled)

    @property
    def open_shares(self) -> list[Share]:
        return [share for share in self.shares if share.node not in self.vacated]


class Charge(Value, frozen=True):
    """Attempts of one job that ended together, or the sum of several such charges."""

    owner: Credentials
    start: float
    end: float
    cpu_seconds: float  # set aside for them, whether used or not
    gpu_seconds: float = 0
    memory_seconds: float = 0  # bytes asked for, times seconds
    attempts: int = 1
    job: int = 0
    account: str | None = None
    queue: str | None = None
    site: str | None = None  # what ran at a site does not count towards fair share
