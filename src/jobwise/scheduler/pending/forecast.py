"""For one waiting job: who is ahead, when it may start, and what request would start now.

It asks the same calendar and ranking as a pass does, and starts nothing.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.model.failure.evidence import Waiting
from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job
from jobwise.model.text import counted, first_few
from jobwise.model.units import MIB, format_duration
from jobwise.scheduler.pending.shortage import MAX_JOBS_NAMED
from jobwise.scheduler.placing.backfill import Pass
from jobwise.scheduler.placing.calendar import Calendar, Promise
from jobwise.scheduler.placing.estimates import Doubt
from jobwise.scheduler.placing.ready import Kind
from jobwise.scheduler.policy.limits import Amounts, Breach, terms_for
from jobwise.scheduler.policy.priority import Precedence
from jobwise.scheduler.state import State

_A_YEAR = 365 * 86400
MAX_JOBS_COMPARED = 3
MAX_JOBS_COUNTED = 1000
MAX_KINDS_RANKED = 10_000
MAX_STARTS_PLAYED = 50  # beyond these, the work ahead is only added up
_EDGES = {
    "waiting": "has waited longer",
    "expansion": "has waited longer for its length",
    "size": "is of a size that the policy favours",
    "credentials": "has a higher priority for its user, group, account or queue",
    "fair share": "has an owner who has had less of a fair share",
}


class _Dial(NamedTuple):
    """One part of a request that could be made smaller."""

    amount: int
    fields: Callable[[int], dict[str, int]]
    flags: Callable[[int], str]


def smaller_requests(wanted: Resources, works: Callable[[Resources], bool]) -> list[str]:
    """Smaller requests, as flags: each single change that works, or else one set of several."""

    def works_with(settings: dict[_Dial, int]) -> bool:
        fields = (item for dial, n in settings.items() for item in dial.fields(n).items())
        return works(replace(wanted, **dict(fields)))

    def highest(dial: _Dial, others: dict[_Dial, int]) -> int:
        amounts = range(1, dial.amount)
        return bisect_left(amounts, True, key=lambda n: not works_with(others | {dial: n}))

    dials = [dial for dial in _dials(wanted) if dial.amount > 1]
    if singles := [dial.flags(highest(dial, {})) for dial in dials if works_with({dial: 1})]:
        return singles
    settings = dict.fromkeys(dials, 1)
    if not works_with(settings):
        return []
    for dial in dials:
        del settings[dial]
        if not works_with(settings):
            settings[dial] = highest(dial, settings)
    return [" ".join(dial.flags(n) for dial, n in settings.items())] if settings else []


def _dials(wanted: Resources) -> Iterator[_Dial]:
    yield _count("cpus", wanted.cpus)
    if wanted.ranks and wanted.nodes:
        each = math.ceil(wanted.ranks / wanted.nodes)
        yield _Dial(
            wanted.nodes,
            lambda n: {"nodes": n, "ranks": n * each},
            lambda n: f"--nodes {n} --ranks {n * each}",
        )
    else:
        yield _count("ranks", wanted.ranks)
        yield _count("nodes", wanted.nodes)
    yield _count("gpus", wanted.gpus)
    yield _Dial((wanted.memory or 0) // MIB, lambda n: {"memory": n * MIB}, _memory_flag)
    yield _Dial(math.ceil(wanted.time_limit or _A_YEAR), lambda n: {"time_limit": n}, _time_flag)


def _count(name: str, amount: float | None) -> _Dial:
    return _Dial(int(amount or 0), lambda n: {name: n}, lambda n: f"--{name} {n}")


def _memory_flag(mib: int) -> str:
    return f"--memory {mib // 1024}G" if mib >= 4096 or not mib % 1024 else f"--memory {mib}M"


def _time_flag(seconds: int) -> str:
    """Rounded down, since the gap shrinks while the advice is read."""
    seconds = max(int(seconds * 0.95), 1)
    unit, name = next(
        one for one in ((3600, "h"), (60, "m"), (1, "s")) if seconds >= 3 * one[0] - 2
    )
    return f"--time {seconds // unit}{name}"


class Forecast:
    def __init__(self, state: State, job: Job, now: float) -> None:
        self._state, self._job, self._now = state, job, now
        self._kind = kind = state.ready.kind_of(job.id)
        self._wanted = kind.traits.wanted
        self._pass = Pass(state, now)
        self._kinds = list(dict.fromkeys([kind, *state.ready.foremost(MAX_KINDS_RANKED)]))
        self._ranking = self._pass.ranking
        self._rank = self._ranking.of(kind, (job.queued_at or job.submitted_at, job.id))
        state.ends.revise(now)  # a full pool has had no pass to do so
        self._pass.rehearse(without=kind)
        # Jobs that are not overdue yet may well be by the time that there is room.
        alone = Calendar(state, now, kind.traits.is_spare)
        self._first_chance, _ = alone.earliest(alone.ask(job, self._wanted)) or (now, None)

    def explain(self, plain: Waiting) -> Waiting:
        """Adds the forecast to `plain`, which is what can be said without looking at the queue."""
        if making_room := self._making_room(plain):
            return making_room
        ahead = list(islice(self._ahead(), MAX_JOBS_COUNTED + 1))
        waiting = self._obstacle(plain, ahead)
        if waiting.reason == "starting":
            return waiting
        advice = tuple(self._what_would_start())
        if waiting.reason == "limit":
            start, is_guess = self._end_of_limit()
            notes = []
        else:
            start, is_guess = self._estimate(ahead)
            notes = [*self._who_is_ahead(ahead)]
        if start is not None:
            basis = "a guess, as not all have a time limit" if is_guess else "going by time limits"
            is_bound = waiting.reason == "limit" or len(ahead) > MAX_JOBS_COUNTED
            wait = format_duration(max(math.ceil(start - self._now), 1)) + (
                " or more" if is_bound else ""
            )
            notes.insert(0, f"Estimated start: in {wait} ({basis}).")
        return replace(waiting, starts_at=start, notes=tuple(notes), advice=advice)

    def _making_room(self, plain: Waiting) -> Waiting | None:
        """If others are being displaced for it, it waits for their grace, not their limits."""
        going = [one for one in self._state.spare.values() if one.displaced_by == self._job.id]
        stops = [stop for one in going for stop in one.cancelled.values()]
        if not stops or plain.reason != "resources":
            return None
        start = max(self._now, *(stop.at + (stop.grace or 0) for stop in stops))
        jobs = [str(job) for job in sorted({one.job for one in going})]
        who = f"Jobs {first_few(jobs)} are" if jobs[1:] else f"Job {jobs[0]} is"
        wait = format_duration(max(math.ceil(start - self._now), 1))
        return replace(plain, starts_at=start, notes=(f"{who} giving way to it, within {wait}.",))

    def _end_of_limit(self) -> tuple[float | None, bool]:
        """When enough of the jobs that count against that limit will have ended."""
        state, breach = self._state, self._breach(self._wanted)
        if not breach or breach.what == "nodes":
            return None, False
        needed = getattr(state.needs(self._job, self._wanted), breach.what)
        excess, is_guess = breach.in_use + needed - breach.limit, False
        for end, number in state.ends.in_order:
            lease = state.leases.by_id[number]
            holder = state.jobs[lease.job]
            if state.is_limited(holder) and breach.holder in dict(terms_for(state.policy, holder)):
                excess -= getattr(Amounts.held(lease.shares), breach.what)
                is_guess |= number in state.ends.guessed
                if excess <= 0:
                    return max(end, self._now), is_guess
        return None, False

    def _obstacle(self, plain: Waiting, ahead: list[Precedence]) -> Waiting:
        if plain.reason in ("limit", "resources"):
            return plain
        calendar, job = self._pass.calendar, self._job
        ask = calendar.ask(job, self._wanted)
        if breach := self._breach(self._wanted):
            return Waiting("limit", detail=str(breach))
        is_strict = self._state.policy.backfill.order == "none"
        if not (is_strict and ahead) and calendar.fit_now(ask):
            return Waiting("starting")
        rivals = [one.job.id for one in calendar.promises if one.is_in_the_way(ask, self._now)]
        named = dict.fromkeys([*rivals, *(rank.job for rank in ahead[:MAX_JOBS_COMPARED])])
        risk = "with no time limit it might" if ask.doubt else "it would"
        detail = f"there is room, but {risk} delay job {rivals[0]}" if rivals else None
        return Waiting("behind", tuple(named)[:MAX_JOBS_NAMED], detail=detail)

    def _order(self, rank: Precedence) -> tuple[float, ...]:
        is_overdue = rank.since + self._ranking.patience <= self._first_chance
        return (0, *rank.seniority) if is_overdue else (1, *rank[:4])

    def _ahead(self) -> Iterator[Precedence]:
        def ranks(kind: Kind) -> Iterator[Precedence]:
            return (self._ranking.of(kind, entry) for entry in kind.jobs)

        barred, own = self._pass.breaches, self._order(self._rank)
        kinds = (x for x in self._kinds if x.jobs[0][1] not in barred and not x.traits.is_spare)
        for rank in merge(*map(ranks, kinds), key=self._order):
            if self._order(rank) >= own:
                return
            yield rank

    def _who_is_ahead(self, ahead: list[Precedence]) -> Iterator[str]:
        if len(ahead) > MAX_JOBS_COMPARED:
            count = counted(min(len(ahead), MAX_JOBS_COUNTED), "waiting job")
            yield f"{'Over ' if len(ahead) > MAX_JOBS_COUNTED else ''}{count} are ahead of it."
        for rank in ahead[:MAX_JOBS_COMPARED]:
            other = self._state.jobs[rank.job]
            whose = "" if other.owner.uid == self._job.owner.uid else f"{other.owner.user}, "
            size = counted(other.resources.total_cpus, "CPU")
            yield f"Job {other.id} ({whose}{size}) is ahead: it {self._edge(other, rank)}."
        party = self._kind.traits.party
        if self._ranking.is_flooding(party):
            standing = self._ranking.standing(party)
            yield (
                f"Other owners go first for now: among those waiting, {party.owner.user} has had "
                f"{standing.used:.0%} of recent use, and a fair share is {standing.due:.0%}."
            )

    def _edge(self, other: Job, rank: Precedence) -> str:
        own, is_same_owner = self._rank, other.owner.uid == self._job.owner.uid
        if is_same_owner and rank.place != own.place:
            return "was put before this one with `jobwise update`"
        if rank.favour > own.favour:
            return _EDGES["credentials"]
        if not is_same_owner and self._ranking.is_flooding(self._kind.traits.party):
            return _EDGES["fair share"]
        if rank.kind is own.kind or rank.demerit == own.demerit or not self._order(rank)[0]:
            return _EDGES["waiting"]
        theirs = self._ranking.points(other, rank.kind, rank.since)
        ours = self._ranking.points(self._job, own.kind, own.since)
        edge = _EDGES[max(theirs, key=lambda part: theirs[part] - ours[part])]
        return f"{edge} (priority {-rank.demerit:,.0f} against {-own.demerit:,.0f})"

    def _estimate(self, ahead: list[Precedence]) -> tuple[float | None, bool]:
        """Book each job ahead at its earliest, and then this one. Later submissions are unknown."""
        state, calendar = self._state, Calendar(self._state, self._now, self._kind.traits.is_spare)
        is_guess, unplayed, last_start = False, 0.0, self._now
        tolerances = {one.job.id: one.tolerates for one in self._pass.calendar.promises}
        for rank in ahead:
            other, tasks = state.jobs[rank.job], state.ready.tasks_of(rank.job)
            ask = calendar.ask(other, rank.kind.traits.wanted)
            is_guess |= bool(ask.doubt)
            while tasks and len(calendar.promises) < MAX_STARTS_PLAYED:
                if not (found := calendar.earliest(ask)):
                    tasks = 0
                    break
                start, claims = found
                tolerates = tolerances.pop(other.id, Doubt.MUCH)
                calendar.book(Promise(other, start, start + ask.length, claims, tolerates))
                last_start, tasks = max(last_start, start), tasks - 1
            unplayed += tasks * ask.wanted.total_cpus * ask.length
        found = calendar.earliest(calendar.ask(self._job, self._wanted))
        if not found:
            return None, is_guess
        start, claims = found
        is_guess |= any(lease in state.ends.guessed for lease in calendar.awaited(claims, start))
        if unplayed:
            start = max(start, last_start + unplayed / state.cluster.survey.cpus)
        return start, is_guess

    def _breach(self, wanted: Resources) -> Breach | None:
        state, job, calendar = self._state, self._job, self._pass.calendar
        if not state.is_limited(job):
            return None
        breach = self._pass.limit_in_the_way(job, state.needs(job, wanted))
        if not breach and (claims := calendar.fit_now(calendar.ask(job, wanted))):
            nodes = [claim.node for claim in claims]
            return state.quotas.breach(job, Amounts.claimed(claims), nodes)
        return breach

    def _would_start(self, wanted: Resources) -> bool:
        calendar = self._pass.calendar
        return bool(calendar.fit_now(calendar.ask(self._job, wanted))) and not self._breach(wanted)

    def _what_would_start(self) -> Iterator[str]:
        if self._state.policy.backfill.order == "none" and self._pass.calendar.promises:
            return
        if options := smaller_requests(self._wanted, self._would_start):
            yield f"It would start now with {', or with '.join(options)}."
            yield f"Ask for that with `jobwise update {self._job.id} {options[0]}`."
