"""The policy's limits: on one job, and on all that a user, group, account or queue runs at once."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import DEFAULT, Account, Policy, Queue, Terms
from jobwise.model.pool.queue import Job, Share
from jobwise.model.text import counted
from jobwise.model.units import format_duration, format_size
from jobwise.scheduler.placing.placement import Claim

Holder = tuple[str, str]  # such as ("user", "ada")


class Amounts(NamedTuple):
    jobs: int
    cpus: int
    gpus: float
    memory: int
    nodes: int

    @classmethod
    def claimed(cls, claims: Sequence[Claim]) -> "Amounts":
        gpus = sum(len(claim.cards) * claim.card_part for claim in claims) / WHOLE_CARD
        memory = sum(claim.memory or 0 for claim in claims)
        return cls(1, sum(claim.cpus for claim in claims), gpus, memory, len(claims))

    @classmethod
    def held(cls, shares: Sequence[Share]) -> "Amounts":
        return cls.claimed([*map(Claim.of, shares)])

    @classmethod
    def at_least(cls, wanted: Resources) -> "Amounts":
        nodes = wanted.nodes or math.ceil(wanted.total_ranks / (wanted.ranks_per_node or math.inf))
        nodes = max(nodes, 1)
        gpus = wanted.gpus * nodes or wanted.gpus_per_rank * wanted.total_ranks
        memory = (wanted.memory or 0) * nodes or (wanted.memory_per_cpu or 0) * wanted.total_cpus
        return cls(1, wanted.total_cpus, gpus, memory, nodes)

    def times(self, count: int) -> "Amounts":
        return Amounts._make(amount * count for amount in self)


class Breach(NamedTuple):
    holder: Holder
    what: str  # a field of `Amounts`
    limit: float
    in_use: float
    first_in_line: int | None = None  # the job that waits for what is left

    def __str__(self) -> str:
        who, most = " ".join(self.holder), in_words(self.what, self.limit)
        in_use = in_words(self.what, self.in_use)
        rival = f"; job {self.first_in_line} is next in line" if self.first_in_line else ""
        return f"{who} may have {most} at once (max_{self.what}), and has {in_use}{rival}"


def in_words(what: str, amount: float) -> str:
    if what == "memory":
        return f"{format_size(amount)} of memory"
    noun = {"jobs": "running job", "cpus": "CPU", "gpus": "GPU", "nodes": "node"}[what]
    return counted(int(amount), noun) if amount == int(amount) else f"{amount:g} {noun}s"


def terms_for(policy: Policy, job: Job) -> Iterator[tuple[Holder, Terms]]:
    for kind, table, name in (
        ("user", policy.users, job.owner.user or str(job.owner.uid)),
        ("group", policy.groups, policy.group_of(job.owner)),
        ("account", policy.accounts, job.account if job.account in policy.accounts else DEFAULT),
    ):
        if table and (terms := table.get(name or DEFAULT) or table.get(DEFAULT)):
            yield (kind, name or DEFAULT), terms
    if queue := policy.queues.get(name := policy.queue_of(job)):
        yield ("queue", name), queue


def default_time(policy: Policy, job: Job) -> float | None:
    """The limit for a job that asks for none, or that would be a way around `max_time`."""
    queue = policy.queues.get(policy.queue_of(job), Queue())
    times = [queue.default_time, *(terms.max_time for _, terms in terms_for(policy, job))]
    return min(filter(None, times), default=None)


def objection(policy: Policy, job: Job, wanted: Resources, needs: Amounts) -> str | None:
    """Why the policy would never let it start."""
    for holder, terms in terms_for(policy, job):
        who = " ".join(holder)
        if isinstance(terms, Account) and not terms.admits(job):
            return f"{who} is not open to {job.owner.user or job.owner.uid}"
        if terms.max_time and (wanted.time_limit or 0) > terms.max_time:
            times = format_duration(wanted.time_limit or 0), format_duration(terms.max_time)
            return f"it asks for {times[0]}, and the limit for {who} is {times[1]} (max_time)"
        for what, amount in zip(Amounts._fields, needs, strict=True):
            for key in (f"max_{what}_per_job", f"max_{what}"):
                limit = getattr(terms, key, None)
                if limit is not None and amount > limit:
                    asked, most = in_words(what, amount), in_words(what, limit)
                    return f"it needs {asked}, and the limit for {who} is {most} ({key})"
    return None


@dataclass(slots=True)
class _InUse:
    amounts: list[float] = field(default_factory=lambda: [0] * len(Amounts._fields))
    nodes: Counter[str] = field(default_factory=Counter)


class Quotas:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._in_use: dict[Holder, _InUse] = {}
        self.apply = bool(policy.users or policy.groups or policy.accounts or policy.queues)

    def count(self, job: Job, claims: Sequence[Claim], sign: int) -> None:
        for holder, _ in terms_for(self._policy, job):
            in_use = self._in_use.setdefault(holder, _InUse())
            for claim in claims:
                in_use.nodes[claim.node] += sign
                if not in_use.nodes[claim.node]:
                    del in_use.nodes[claim.node]
            pairs = zip(in_use.amounts, Amounts.claimed(claims), strict=True)
            in_use.amounts = [round(old + sign * change, 3) for old, change in pairs]
            in_use.amounts[-1] = len(in_use.nodes)

    def breach(self, job: Job, needs: Amounts, nodes: Sequence[str] = ()) -> Breach | None:
        """The limit that it would pass. Without `nodes`, it is taken to share its owner's."""
        for holder, terms in terms_for(self._policy, job):
            in_use = self._in_use.get(holder) or _InUse()
            more = needs._replace(nodes=sum(node not in in_use.nodes for node in nodes))
            for what, has, wants in zip(Amounts._fields, in_use.amounts, more, strict=True):
                limit = getattr(terms, f"max_{what}")
                if wants and limit is not None and round(has + wants, 3) > limit:
                    return Breach(holder, what, limit, has)
        return None

    def confinement(self, job: Job) -> tuple[frozenset[str], Breach] | None:
        """The nodes that it must keep to, when it may have no more."""
        for holder, terms in terms_for(self._policy, job):
            nodes = self._in_use.get(holder, _InUse()).nodes
            if terms.max_nodes is not None and len(nodes) >= terms.max_nodes:
                return frozenset(nodes), Breach(holder, "nodes", terms.max_nodes, len(nodes))
        return None
