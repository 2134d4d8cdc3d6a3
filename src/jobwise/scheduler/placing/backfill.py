"""One pass over the queue: what starts now, and what is kept free for jobs that cannot.

1. The job that has waited longest is promised a start by the time its patience runs out. Once it
   has run out, that job goes first.
2. The others are tried by priority. Unless an overdue job is waiting, the first that does not fit
   is promised its earliest start.
3. The rest start only where they delay no promise.

Promises last for one pass, and are worked out only when some job could start in their way.

A job with no time limit fills a gap on a guess at its length. A promise puts up with that only
while it also waits for a job that came before it, so wrong guesses delay it by one run at most.
"""

import math
from collections import Counter
from heapq import heapify, heappop, heappush
from typing import Literal

from jobwise.model.pool.queue import Job
from jobwise.scheduler.effects import JobFault
from jobwise.scheduler.placing.calendar import MOMENT, Ask, Calendar, Promise
from jobwise.scheduler.placing.estimates import SHORTEST_GUESS, Doubt
from jobwise.scheduler.placing.placement import Claim, wants_gpus
from jobwise.scheduler.placing.ready import Kind
from jobwise.scheduler.policy.limits import Amounts, Breach, terms_for
from jobwise.scheduler.policy.priority import Precedence, Ranking
from jobwise.scheduler.state import PromisedStart, State

# Where owners compete, they are ranked again after this part of the free CPUs has been handed out.
RERANK_PART = 1 / 8
SHORTEST_PAUSE = 0.1  # between passes that no event calls for

Outcome = Literal["started", "waits", "barred"]  # barred: more room would not help it


def schedule(state: State, *, spare: bool = False) -> float:
    """Starts what can start, of the preemptible jobs or the others. Returns when to look again."""
    state.ends.revise(state.now)
    while state.ready and state.cluster.free_cpus:
        one = Pass(state, state.now, spare)
        if not one.run():
            return one.next_look if state.ready else math.inf
    return math.inf


def _contest(kind: Kind) -> tuple[str, bool]:
    """GPUs, and each queue's nodes, are fought over by different jobs. Each gets its promises."""
    return kind.traits.queue, wants_gpus(kind.traits.wanted)


class Pass:
    def __init__(self, state: State, now: float, spare: bool = False) -> None:
        self._state, self._now, self._rules = state, now, state.policy.backfill
        self.calendar, self.ranking = Calendar(state, now, spare), Ranking(state, now)
        kinds = state.ready.foremost(self._rules.look_ahead)
        self.ranks = self.ranking.of_all([one for one in kinds if one.traits.is_spare == spare])
        self.breaches: dict[int, Breach] = {}  # by job
        self._is_partial = len(kinds) < len(state.ready.kinds)
        self._owed: list[tuple[Job, Kind, float]] = []  # promises yet to be worked out
        self._claiming: set[int] = set()  # jobs whose promise no later one may replace
        self._depths: Counter[tuple[str, bool]] = Counter()
        self._jammed: dict[object, Breach] = {}  # limits at which a job ahead is waiting
        self._free_at_first = state.cluster.free_cpus
        self._overdue_at = math.inf
        self._is_trial = False

    @property
    def next_look(self) -> float:
        calendar = self.calendar
        times = [calendar.next_change, *(promise.start for promise in calendar.promises)]
        times += [edge for one in calendar.reservations.values() for edge in (one.start, one.end)]
        soonest = min((at for at in times if at > self._now + MOMENT), default=math.inf)
        if self._now < self._overdue_at:
            soonest = min(soonest, self._overdue_at)
        return max(soonest, self._now + SHORTEST_PAUSE)

    def run(self) -> bool:
        """Makes one pass. True if another might start more."""
        if self._state.claimants:
            self._serve_the_claimants()
        self._serve_the_overdue()
        if self._rules.order != "none" or self._overdue_at > self._now:
            self._serve_by_priority()
        return self._wants_another

    def rehearse(self, without: Kind | None) -> None:
        """Make the promises that a pass would, were those jobs not there, and start nothing."""
        self._is_trial = True
        self.ranks = [rank for rank in self.ranks if rank.kind is not without]
        self.run()
        self._make_promises()
        # One that could start at once has only been waiting behind those.
        for promise in [one for one in self.calendar.promises if one.start <= self._now]:
            self.calendar.unbook(promise)

    def limit_in_the_way(self, job: Job, needs: Amounts) -> Breach | None:
        """The limit that blocks a job. It is not overtaken there, or small jobs could starve it."""
        if breach := self._state.quotas.breach(job, needs):
            return breach
        holders = [holder for holder, _ in terms_for(self._state.policy, job)]
        jams = (one for one in self._jammed.values() if one.holder in holders)
        return next((one for one in jams if getattr(needs, one.what)), None)

    @property
    def _has_handed_out_enough(self) -> bool:
        free = self._state.cluster.free_cpus
        is_dated = self.ranking.is_contested and free <= self._free_at_first * (1 - RERANK_PART)
        if self._is_partial and self._rules.order == "none":  # the next may be one not yet seen
            is_dated = free < self._free_at_first
        return not self._is_trial and (is_dated or not free)

    @property
    def _wants_another(self) -> bool:
        has_started = self._state.cluster.free_cpus < self._free_at_first
        return has_started and (self._is_partial or self._has_handed_out_enough)

    def _serve_the_claimants(self) -> None:
        """Others' work is being thrown away for them, so a change of order must not undo that."""
        left, ranks, self.ranks = self._state.claimants.copy(), self.ranks, []
        for first in ranks:
            rank: Precedence | None = first
            while rank and left[rank.job]:
                outcome = self._try(rank, is_in_line=False)
                if outcome == "waits":  # its room comes free bit by bit
                    self._owed.append((self._state.jobs[rank.job], rank.kind, self._now))
                    self._claiming.add(rank.job)
                if outcome != "started":
                    break
                left[rank.job] -= 1
                rank = self._next_of(rank.kind)
            self.ranks += [rank] if rank else []

    def _serve_the_overdue(self) -> None:
        if self.ranking.patience == math.inf:
            return
        current = {rank.kind: rank for rank in self.ranks}
        heap = [(rank.seniority, rank) for rank in self.ranks]
        heapify(heap)
        while heap and not self._has_handed_out_enough:
            _, rank = heappop(heap)
            due = rank.since + self.ranking.patience
            outcome = self._try(rank, may_start=due <= self._now)
            if outcome == "started" and (following := self._next_of(rank.kind)):
                current[rank.kind] = following
                heappush(heap, (following.seniority, following))
            elif outcome == "started":
                del current[rank.kind]
            elif outcome == "waits":
                if rank.job not in self._claiming:
                    self._owed.append((self._state.jobs[rank.job], rank.kind, due))
                self._overdue_at = due
                self._depths[_contest(rank.kind)] += due <= self._now
                break
        self.ranks = list(current.values())

    def _serve_by_priority(self) -> None:
        def key(rank: Precedence) -> float:
            return rank.kind.traits.wanted.time_limit or math.inf if by_length else 0

        is_promised = self._rules.depth in self._depths.values()
        by_length = self._rules.order == "shortest" and is_promised
        heap = [(key(rank), rank) for rank in self.ranks]
        heapify(heap)
        while heap and not self._has_handed_out_enough:
            _, rank = heappop(heap)
            kind, job = rank.kind, self._state.jobs[rank.job]
            contest = _contest(kind)
            deserves_promise = self._depths[contest] < self._rules.depth
            outcome = self._try(rank, is_in_line=deserves_promise)
            if outcome == "started" and (following := self._next_of(kind)):
                heappush(heap, (key(following), following))
            elif outcome == "waits" and deserves_promise:
                self._depths[contest] += 1
                self._owed.append((job, kind, self._now))
                if self._rules.order == "none":
                    return
                if self._rules.order == "shortest" and self._depths[contest] == self._rules.depth:
                    by_length = True
                    heap = sorted((key(other), other) for _, other in heap)

    def _try(self, rank: Precedence, *, may_start: bool = True, is_in_line: bool = True) -> Outcome:
        """Only for one in line for a promise is it worth finding out whether it is barred."""
        state, job, wanted = self._state, self._state.jobs[rank.job], rank.kind.traits.wanted
        try:
            needs = state.needs(job, wanted) if state.is_limited(job) else None
            if needs and (breach := self.limit_in_the_way(job, needs)):
                return self._bar(job, breach, may_jam=may_start)
            might_fit = may_start and wanted.total_cpus <= self.calendar.free_cpus
            if might_fit and not self._is_trial and (claims := self._fit(job, rank.kind)):
                nodes = [claim.node for claim in claims]
                if needs and (breach := state.quotas.breach(job, Amounts.claimed(claims), nodes)):
                    return self._bar(job, breach, may_jam=True)
                self._withdraw(job)
                self._start(job, rank.kind, claims)
                return "started"
            if not is_in_line or self.calendar.lacks_only_room(self.calendar.ask(job, wanted)):
                return "waits"
            if confined := state.quotas.confinement(job):
                anywhere = self.calendar.ask(job, wanted)._replace(only_on=None)
                if self.calendar.lacks_only_room(anywhere):
                    return self._bar(job, confined[1], may_jam=may_start)
            return "barred"
        except JobFault:
            raise
        except Exception as error:
            raise JobFault(job.id) from error

    def _start(self, job: Job, kind: Kind, claims: list[Claim]) -> None:
        self._state.grant(job, claims)
        self.calendar.note_start(claims)

    def _next_of(self, kind: Kind) -> Precedence | None:
        return self.ranking.of(kind, kind.jobs[0]) if kind.jobs else None

    def _bar(self, job: Job, breach: Breach, *, may_jam: bool) -> Outcome:
        self.breaches[job.id] = breach
        if may_jam:
            first = breach._replace(first_in_line=job.id)
            self._jammed.setdefault((breach.holder, breach.what), first)
        return "barred"

    def _fit(self, job: Job, kind: Kind) -> list[Claim] | None:
        calendar = self.calendar
        ask = calendar.ask(job, kind.traits.wanted)
        claims = self._fit_despite_itself(ask)
        if claims and any(other is not job for other, _, _ in self._owed):
            self._make_promises()
            claims = self._fit_despite_itself(ask)
        return claims

    def _fit_despite_itself(self, ask: Ask) -> list[Claim] | None:
        own = [promise for promise in self.calendar.promises if promise.job is ask.job]
        for promise in own:
            self.calendar.unbook(promise)
        claims = self.calendar.fit_now(ask)
        for promise in own:
            self.calendar.book(promise)
        return claims

    def _withdraw(self, job: Job) -> None:
        self._owed = [owed for owed in self._owed if owed[0] is not job]
        for promise in [one for one in self.calendar.promises if one.job is job]:
            self.calendar.unbook(promise)

    def _make_promises(self) -> None:
        owed, self._owed = self._owed, []
        for job, kind, due in owed:
            try:
                earlier = [one for one in self.calendar.promises if one.job is job]
                for promise in earlier:
                    self.calendar.unbook(promise)
                made = self._promise(self.calendar.ask(job, kind.traits.wanted), due)
                for promise in [made] if made else earlier:
                    self.calendar.book(promise)
            except Exception as error:
                raise JobFault(job.id) from error

    def _promise(self, ask: Ask, due: float) -> Promise | None:
        state, calendar, now = self._state, self.calendar, self._now
        promise = state.promises.get(ask.job.id) or PromisedStart(now, state.leases.last)
        # Guesses shift. Were the choice of nodes to follow them, none might ever be emptied.
        is_settled = now < promise.settled_until and ask.only_on is None
        found = calendar.earliest(ask._replace(only_on=promise.nodes), due) if is_settled else None
        is_settled = found is not None
        found = found or calendar.earliest(ask, due)
        if not found:
            return None
        start, claims = found
        if start == due > now:
            return Promise(ask.job, start, start + ask.length, claims)
        awaited = calendar.awaited(claims, start)
        is_guess = any(lease in state.ends.guessed for lease in awaited)
        if not self._is_trial:
            state.promises[ask.job.id] = promise
            if is_guess and not is_settled:
                promise.nodes = frozenset(claim.node for claim in claims)
                promise.settled_until = max(start, now + (now - promise.began)) + SHORTEST_GUESS
        tolerates = Doubt.MUCH if is_guess else Doubt.SOME
        if awaited and min(awaited) > promise.last_lease:
            tolerates = Doubt.NONE
        return Promise(ask.job, start, start + ask.length, claims, tolerates)
