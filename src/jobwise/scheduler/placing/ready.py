"""The jobs that lack only resources, filed so that a pass need not look at them all.

Jobs of one owner that ask for the same are one *kind*. They start in order, so only the first of
each kind matters. When there are too many kinds even so, a pass sees each owner's oldest, shortest
and narrowest: the ones that are most overdue, and the ones most likely to fill a gap.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Policy
from jobwise.model.pool.queue import Credentials, Job
from jobwise.scheduler.placing.placement import wants_gpus
from jobwise.scheduler.policy.limits import Amounts


class Party(NamedTuple):
    """Who is charged for a job."""

    owner: Credentials
    account: str | None


@dataclass(slots=True)
class Backlog:
    tasks: int = 0
    cpus: int = 0
    gpus: float = 0
    memory: int = 0
    nodes: int = 0
    whole_nodes: int = 0
    cpu_seconds: float = 0  # of the tasks that have a time limit
    open_cpus: int = 0  # of those that have none

    def add(self, wanted: Resources, tasks: int) -> None:
        self.tasks += tasks
        each = Amounts.at_least(wanted)
        self.cpus += tasks * each.cpus
        self.gpus += tasks * each.gpus
        self.memory += tasks * each.memory
        self.nodes += tasks * each.nodes
        self.whole_nodes += tasks * each.nodes * wanted.exclusive
        if wanted.time_limit:
            self.cpu_seconds += tasks * wanted.total_cpus * wanted.time_limit
        else:
            self.open_cpus += tasks * wanted.total_cpus


class Traits(NamedTuple):
    party: Party
    queue: str
    wanted: Resources
    place: int
    alone: int  # the job's id, if its requirements or its failures make it a kind of its own
    is_spare: bool = False  # it is preemptible

    @property
    def line(self) -> tuple[Party, str, bool, bool]:
        return self.party, self.queue, wants_gpus(self.wanted), self.is_spare


@dataclass(slots=True, eq=False)
class Kind:
    traits: Traits
    jobs: list[tuple[float, int]] = field(default_factory=list)  # when queued, and id; in order
    tasks: int = 0

    def sort_keys(self) -> tuple[tuple[Any, ...], ...]:
        wanted, place, first = self.traits.wanted, self.traits.place, self.jobs[0]
        return (
            (place, *first, self),
            (wanted.time_limit or float("inf"), *first, self),
            (wanted.total_cpus, wanted.memory or 0, *first, self),
        )


class Ready:
    def __init__(self) -> None:
        self.kinds: dict[Traits, Kind] = {}
        self.backlogs: dict[Party, dict[str, Backlog]] = {}  # by queue
        self.version = 0  # rises at every change
        self._filed: dict[int, tuple[Kind, float, int]] = {}  # with when queued, and its tasks
        self._lines: dict[tuple[Party, str, bool, bool], tuple[list[tuple[Any, ...]], ...]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def __contains__(self, job: int) -> bool:
        return job in self._filed

    def __iter__(self) -> Iterator[int]:
        return iter(self._filed)

    def kind_of(self, job: int) -> Kind:
        return self._filed[job][0]

    @property
    def has_spare(self) -> bool:
        return any(is_spare for *_, is_spare in self._lines)

    def tasks_of(self, job: int) -> int:
        return self._filed[job][2]

    def put(self, job: Job, wanted: Resources, policy: Policy, tasks: int) -> None:
        party, queued_at = Party(job.owner, job.account), job.queued_at or job.submitted_at
        is_alone = job.condor.has_requirements or job.streaks or job.retry.failed_on
        traits = Traits(
            party,
            policy.queue_of(job),
            wanted,
            job.place,
            job.id if is_alone else 0,
            policy.is_preemptible(job),
        )
        filed = self._filed.get(job.id)
        if filed and (filed[0].traits, filed[1]) == (traits, queued_at):
            kind, more = filed[0], tasks - filed[2]
        else:
            self.discard(job.id)
            kind, more = self.kinds.setdefault(traits, Kind(traits)), tasks
            if kind.jobs and kind.jobs[0] < (queued_at, job.id):
                insort(kind.jobs, (queued_at, job.id))
            else:
                self._unlist(kind)
                kind.jobs.insert(0, (queued_at, job.id))
                self._list(kind)
        self._filed[job.id] = kind, queued_at, tasks
        self._count(kind, more)

    def discard(self, job: int) -> None:
        if filed := self._filed.pop(job, None):
            kind, queued_at, tasks = filed
            self._count(kind, -tasks)
            if place := bisect_left(kind.jobs, (queued_at, job)):
                del kind.jobs[place]
                return
            self._unlist(kind)
            del kind.jobs[0]
            if kind.jobs:
                self._list(kind)
            else:
                del self.kinds[kind.traits]

    def foremost(self, about: int) -> list[Kind]:
        if len(self.kinds) <= about:
            return list(self.kinds.values())
        each = max(about // (3 * len(self._lines)), 1)
        orders = (order for line in self._lines.values() for order in line)
        return list(dict.fromkeys(entry[-1] for order in orders for entry in order[:each]))

    def _count(self, kind: Kind, tasks: int) -> None:
        self.version += 1
        kind.tasks += tasks
        party, queue = kind.traits.party, kind.traits.queue
        backlogs = self.backlogs.setdefault(party, {})
        backlogs.setdefault(queue, Backlog()).add(kind.traits.wanted, tasks)
        if not backlogs[queue].tasks:
            del backlogs[queue]
        if not backlogs:
            del self.backlogs[party]

    def _list(self, kind: Kind) -> None:
        line = self._lines.setdefault(kind.traits.line, ([], [], []))
        for order, key in zip(line, kind.sort_keys(), strict=True):
            insort(order, key)

    def _unlist(self, kind: Kind) -> None:
        if kind.jobs:
            line = self._lines[kind.traits.line]
            for order, key in zip(line, kind.sort_keys(), strict=True):
                del order[bisect_left(order, key[:-1])]
            if not line[0]:
                del self._lines[kind.traits.line]
