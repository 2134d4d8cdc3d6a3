"""The order in which waiting jobs deserve to start. docs/lab/policy.md gives the formula.

A flood is so many jobs that, served by age, they would keep everybody else out. They do not age
while their owner has more than a fair share, and otherwise do, so they are slowed but not starved.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job
from jobwise.model.units import GIB
from jobwise.scheduler.effects import JobFault
from jobwise.scheduler.placing.estimates import Habits
from jobwise.scheduler.placing.ready import Backlog, Kind, Party
from jobwise.scheduler.policy.fairness import Standing
from jobwise.scheduler.policy.limits import Amounts, terms_for
from jobwise.scheduler.state import State

SHORTEST_LENGTH = 60.0  # jobs shorter than this are equally urgent
# As a part of the longest recent run. A wide job may have to wait out a whole one under any policy.
PATIENCE = 0.5
MAX_FORESIGHT = 3600.0
FEWEST_TASKS = 5
LASTING = 5  # of the pool's longest runs
# A brief flood is many tasks, or fewer that would fill the pool several times. Its owner may keep
# half of the pool: it is soon over, and holding it back further only drags it out.
MANY_TASKS, FEWER_TASKS, SEVERAL_ROUNDS, BRIEF_PART = 100, 20, 5, 0.5


class Precedence(NamedTuple):
    """A job's place in the order of starting. It sorts with the foremost first."""

    demerit: float  # priority, negated
    place: int
    since: float  # from when its waiting counts
    job: int
    favour: float  # the part of its priority that its credentials give
    kind: Kind

    @property
    def seniority(self) -> tuple[float, float, int, int]:
        return -self.favour, self.since, self.place, self.job


class _Owner(NamedTuple):
    habits: Habits
    standing: Standing
    waits_since: float  # a flood does not age while its owner has more than a fair share


class Ranking:
    def __init__(self, state: State, now: float) -> None:
        self._state, self._now, self._weights = state, now, state.policy.priority
        longest = state.estimates.longest_run
        patience = state.policy.backfill.patience
        self.patience = math.inf if patience == "never" else PATIENCE * longest
        if not isinstance(patience, str):
            self.patience = patience
        # Looking a little ahead makes what has only just started count as well.
        self._soon = now + min(max(longest, 0.01), MAX_FORESIGHT)
        parties = state.ready.backlogs.keys() if self._weights.fair_share else ()
        self._standings = state.fairness.standings(parties, self._soon)
        self.is_contested = len(parties) > 1
        self._owners: dict[Party, _Owner] = {}
        self._bounds: dict[
            int, tuple[Precedence, Precedence]
        ] = {}  # by uid: the best, and the worst

    def of_all(self, kinds: Iterable[Kind]) -> list[Precedence]:
        """The precedence of the first job in each list."""
        ranks = [self._unmoved(kind, kind.jobs[0]) for kind in kinds]
        for uid in {rank.kind.traits.party.owner.uid for rank in ranks if rank.place}:
            own = [rank for rank in ranks if rank.kind.traits.party.owner.uid == uid]
            self._bounds[uid] = tuple(  # type: ignore[assignment]
                own[0]._replace(
                    demerit=pick(rank.demerit for rank in own),
                    since=pick(rank.since for rank in own),
                )
                for pick in (min, max)
            )
        return [self._moved(rank) for rank in ranks] if self._bounds else ranks

    def of(self, kind: Kind, entry: tuple[float, int]) -> Precedence:
        return self._moved(self._unmoved(kind, entry))

    def standing(self, party: Party) -> Standing:
        return self._standings.get(party) or Standing()

    def is_flooding(self, party: Party) -> bool:
        return self._owner(party).waits_since > -math.inf

    def points(self, job: Job, kind: Kind, since: float) -> dict[str, float]:
        """What makes up its priority."""
        weights, wanted = self._weights, kind.traits.wanted
        owner, waited = self._owner(kind.traits.party), max(self._now - since, 0)
        limit, habits = wanted.time_limit, owner.habits
        length = max(limit * habits.part_used if limit else habits.seconds, SHORTEST_LENGTH)
        has_terms = self._state.quotas.apply
        terms = terms_for(self._state.policy, job) if has_terms else ()
        return {
            "waiting": weights.waiting * waited / 3600,
            "expansion": weights.expansion * math.log2(1 + (waited + SHORTEST_LENGTH) / length),
            "size": self._size(wanted),
            "credentials": sum(one.priority for _, one in terms) if has_terms else 0,
            "fair share": weights.fair_share * owner.standing.owed,
        }

    def _size(self, wanted: Resources) -> float:
        weights = self._weights
        points = weights.width * math.log2(wanted.total_cpus)
        if weights.cpus or weights.gpus or weights.memory or weights.nodes:
            needs = Amounts.at_least(wanted)
            points += weights.cpus * needs.cpus + weights.gpus * needs.gpus
            points += weights.memory * needs.memory / GIB + weights.nodes * needs.nodes
        return points

    def _unmoved(self, kind: Kind, entry: tuple[float, int]) -> Precedence:
        queued_at, job = entry
        try:
            since = max(queued_at, self._owner(kind.traits.party).waits_since)
            points = self.points(self._state.jobs[job], kind, since)
        except Exception as error:
            raise JobFault(job) from error
        place = kind.traits.place
        return Precedence(-sum(points.values()), place, since, job, points["credentials"], kind)

    def _moved(self, rank: Precedence) -> Precedence:
        """A job put first borrows the best standing that its owner's jobs have, and no better."""
        bounds = self._bounds.get(rank.kind.traits.party.owner.uid)
        if not (bounds and rank.place):
            return rank
        bound = bounds[rank.place > 0]
        return rank._replace(demerit=bound.demerit, since=bound.since)

    def _owner(self, party: Party) -> _Owner:
        if (owner := self._owners.get(party)) is None:
            state = self._state
            habits, standing = state.estimates.habits(party.owner.uid), self.standing(party)
            since = -math.inf
            if is_held_back(state, party, standing, self._soon):
                # Behind even a job that was submitted this instant.
                served = state.fairness.last_served(party.owner.uid, self._now)
                since = math.nextafter(served, math.inf)
            owner = self._owners[party] = _Owner(habits, standing, since)
        return owner


def is_held_back(state: State, party: Party, standing: Standing, at: float) -> bool:
    if not standing.is_over:
        return False
    if state.fairness.has_set_shares:
        return True
    backlogs, habits = state.ready.backlogs.get(party, {}), state.estimates.habits(party.owner.uid)
    tasks = sum(backlog.tasks for backlog in backlogs.values())
    if tasks < FEWEST_TASKS:
        return False
    rounds = seconds = 0.0
    for queue, backlog in backlogs.items():
        own = _rounds(state, queue, backlog)
        work = backlog.cpu_seconds * habits.part_used + backlog.open_cpus * habits.seconds
        rounds, seconds = rounds + own, seconds + own * work / backlog.cpus
    had = state.fairness.part_had_lately(party.owner.uid, at)
    if seconds > LASTING * state.estimates.longest_run:
        return had > standing.due
    is_brief = tasks >= MANY_TASKS or (tasks >= FEWER_TASKS and rounds >= SEVERAL_ROUNDS)
    return is_brief and had > max(standing.due, BRIEF_PART)


def _rounds(state: State, queue: str, backlog: Backlog) -> float:
    """How many times it would fill the queue's nodes, by whatever runs out first."""
    has = state.cluster.survey.capacity(queue)
    whole_nodes = backlog.whole_nodes if has.is_shared else backlog.nodes
    pairs = (
        (backlog.cpus, has.cpus),
        (backlog.gpus, has.gpus),
        (backlog.memory, has.memory),
        (whole_nodes, has.nodes),
    )
    return max((asked / there for asked, there in pairs if there), default=0)
