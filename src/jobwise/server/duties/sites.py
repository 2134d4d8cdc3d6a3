"""Hands jobs to their sites, and follows them there.

The lease is the committed intent. A site needs no server once it has the job, so an idle server
leaves, and the next one catches up before it answers a question about that job.
"""

import logging
import math
import time
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from jobwise.model.job.spec import Dependency, JobSpec
from jobwise.model.pool.journal import Entry, Reading, Returned, Started
from jobwise.model.pool.queue import Job, Lease
from jobwise.scheduler.effects import Effects
from jobwise.scheduler.placing import avoidance
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.duties.queries import Asker, QueryRation
from jobwise.server.pool_state import PoolState
from jobwise.transport import calls
from jobwise.transport.calls import SiteSubmission, SiteUpdate

# Between two looks at the jobs' files: short after a change, and longer while nothing happens.
MIN_INTERVAL, MAX_INTERVAL, GROWTH = 0.5, 10.0, 1.3
REST_PER_WORK = 10  # so that many jobs do not keep a file server busy
FRESH_FOR = 2.0

log = logging.getLogger(__name__)

Key = tuple[int, str]  # an owner and a site


@dataclass(slots=True)
class _Round:
    leases: set[int]
    due: float = 0
    interval: float = MIN_INTERVAL
    asked_at: float | None = None  # of the look that is under way
    heard_at: float = -math.inf  # when the last answered look began
    new: set[int] = field(default_factory=set)  # leases that are to be submitted at once
    queried_at: float = -math.inf  # when the scheduler itself was last asked
    unlisted_since: float | None = None  # a job was submitted then, and no query has followed
    is_awaited: bool = False  # by somebody's question


class SiteDuty(Duty):
    def __init__(self, pool: PoolState, router: CallRouter, ration: QueryRation) -> None:
        super().__init__()
        self._pool, self._router, self._ration = pool, router, ration
        self._rounds: dict[Key, _Round] = {}
        self._not_handed_over: set[int] = set()
        self.about_to_go: set[int] = set()  # with the next commit
        self.reset()

    @property
    def due(self) -> float:
        idle = (one for one in self._rounds.values() if one.asked_at is None and one.leases)
        return min([super().due, *(0 if one.new else one.due for one in idle)])

    @property
    def is_in_the_middle(self) -> bool:
        return bool(self.results) or any(one.asked_at for one in self._rounds.values())

    @property
    def needs_the_server(self) -> bool:
        """Whether something is yet to be done at a site, or waits here for a job there."""
        scheduler = self._pool.scheduler
        leases = [lease for key in self._rounds for lease in self._leases(key)]
        if any(not one.receipt or one.cancelled.keys() & one.tasks for one in leases):
            return True
        away = {lease.job for lease in leases}
        if any(_may_run_again(scheduler.jobs[job]) for job in away):
            return True
        return bool(away) and any(
            "pending" in job.tasks and any(one.job in away for one in job.waits.awaiting)
            for job in scheduler.jobs.values()
        )

    def is_stale(self, uid: int, asked_at: float) -> bool:
        """Whether that user's news of a site is too old for a question. If so, asks for more."""
        stale = [
            one
            for (owner, _), one in self._rounds.items()
            if owner == uid and one.leases and one.heard_at < asked_at - FRESH_FOR
        ]
        for one in stale:
            one.due, one.is_awaited = 0, True
        return bool(stale)

    def note(self, effects: Effects) -> None:
        changed = [job for job in effects.jobs.values() if job.site]
        for job in changed:
            if "pending" in job.tasks:
                self._not_handed_over.add(job.id)
            else:
                self._not_handed_over.discard(job.id)
                self.about_to_go.discard(job.id)
            for lease in self._pool.scheduler.leases.of(job.id):
                self._follow(job, lease)
        if self._not_handed_over and (effects.jobs or effects.leases):
            self._hand_over_those_ready()

    def reset(self) -> None:
        scheduler = self._pool.scheduler
        for one in self._rounds.values():
            one.leases.clear()
        self._not_handed_over.clear()
        self.about_to_go.clear()
        self.note(Effects(jobs=scheduler.jobs))

    def send(self) -> None:
        now = time.monotonic()
        for key, one in self._rounds.items():
            if one.asked_at is None and (one.new or one.due <= now):
                self._look(key, one, now)

    def _look(self, key: Key, one: _Round, now: float) -> None:
        is_whole, new, one.new = one.due <= now, one.new, set()
        leases = [lease for lease in self._leases(key) if is_whole or lease.id in new]
        if not leases or not (site := leases[0].site):
            return
        if new:
            one.unlisted_since = one.unlisted_since or now
        asker = key[0], site.dialect
        query = self._query(one, now) if is_whole and self._ration.take(asker) else "no"
        if is_whole:
            one.due, one.is_awaited = math.inf, False
        one.asked_at = now
        question = calls.Tend(tuple(map(self._submission, leases)), query)
        arrived = partial(self._arrived, key, asker, question, is_whole)
        self._router.call_clerk(self._pool.user_of(leases[0].job), question, arrived)

    def _query(self, one: _Round, now: float) -> calls.Query:
        """Routine takes half of the ration. The rest is for a question, or a job that has ended."""
        interval = self._ration.interval
        if one.unlisted_since and (one.is_awaited or one.queried_at < now - 2 * interval):
            # A scheduler needs a moment to decide why a new job waits.
            is_due = now - one.unlisted_since >= interval / 10
        else:
            is_due = now - one.queried_at >= (interval if one.is_awaited else 2 * interval)
        return "yes" if is_due else "if needed"

    def _follow(self, job: Job, lease: Lease) -> None:
        one = self._rounds.setdefault((job.owner.uid, job.site or ""), _Round(set()))
        has_orders = not (lease.held | lease.cancelled.keys()).isdisjoint(lease.tasks)
        if has_orders or (lease.id not in one.leases and lease.receipt):
            one.due = 0
        elif lease.id not in one.leases:
            one.new.add(lease.id)
            one.due = min(one.due, time.monotonic() + MIN_INTERVAL)
        one.leases.add(lease.id)
        one.interval = MIN_INTERVAL

    def _leases(self, key: Key) -> list[Lease]:
        by_id = self._pool.scheduler.leases.by_id
        self._rounds[key].leases &= by_id.keys()
        return [by_id[lease] for lease in sorted(self._rounds[key].leases, reverse=True)]

    def _hand_over_those_ready(self) -> None:
        jobs = self._pool.scheduler.jobs
        for job in sorted(self._not_handed_over):
            if self._is_ready(jobs[job]):
                self._not_handed_over.remove(job)
                self.about_to_go.add(job)
                self.results.append((job, partial(self._hand_over, job)))

    def _hand_over(self, job_id: int) -> None:
        self.about_to_go.discard(job_id)
        job, site = self._pool.scheduler.jobs.get(job_id), self._pool.store.origin(job_id).site
        if job and site and "pending" in job.tasks and self._is_ready(job):
            self._pool.scheduler.hand_over(job, site, time.time())

    def _is_ready(self, job: Job) -> bool:
        """What the site cannot wait for, because it is not there, is waited for here."""
        return all(self._receipt_of(job, dependency) for dependency in job.waits.awaiting)

    def _receipt_of(self, job: Job, dependency: Dependency) -> str | None:
        scheduler = self._pool.scheduler
        other, leases = scheduler.jobs[dependency.job], list(scheduler.leases.of(dependency.job))
        is_there = (other.site, other.owner) == (job.site, job.owner) and len(leases) == 1
        return leases[0].receipt if is_there and not self._comes_back(other) else None

    def _comes_back(self, first: Job) -> bool:
        """Some of it is not at the site, or will not be: it, or one that it waits for, is held.

        So may a job with retries be, whose first failure the site would take for its end.
        """
        scheduler, jobs, seen = self._pool.scheduler, [first], {first.id}
        for job in jobs:
            is_held = any(
                lease.held.intersection(lease.tasks) for lease in scheduler.leases.of(job.id)
            )
            if is_held or "held" in job.tasks or "pending" in job.tasks or _may_run_again(job):
                return True
            unseen = {one.job for one in job.waits.awaiting} - seen
            jobs += [scheduler.jobs[one] for one in unseen]
            seen |= unseen
        return False

    def _submission(self, lease: Lease) -> SiteSubmission:
        pool, jobs = self._pool, self._pool.scheduler.jobs
        job, is_new = jobs[lease.job], lease.receipt is None
        receipts = [(one, self._receipt_of(job, one)) for one in job.waits.awaiting]
        must_follow = any(self._comes_back(jobs[one.job]) for one in job.waits.awaiting)
        failed_on = (node for task in lease.tasks for node in job.retry.failed_on.get(task, ()))
        excluded = sorted({*failed_on, *avoidance.suspects(job, (), time.time())} if is_new else ())
        assert lease.site
        return SiteSubmission(
            job.id,
            lease.id,
            pool.folder_at_site(lease),
            lease.site,
            tuple(lease.tasks),
            lease.receipt,
            _with_memory(pool.store.spec(job.id), lease.memory) if is_new else None,
            pool.store.items(job.id, lease.tasks) if is_new else {},
            tuple((one, receipt) for one, receipt in receipts if receipt and is_new),
            lease.rerun,
            {task: lease.cancelled[task].detail for task in lease.tasks if task in lease.cancelled},
            tuple(task for task in lease.tasks if must_follow or task in lease.held),
            lease.retried if is_new else {},
            tuple(excluded),
            len(set(job.nodes).difference(excluded)) >= (job.resources.nodes or 1),
        )

    def _arrived(
        self, key: Key, asker: Asker, question: calls.Tend, is_whole: bool, result: calls.Result
    ) -> None:
        one, updates, trouble = self._rounds[key], {}, None
        if isinstance(result, calls.Tended):
            updates = result.updates
        elif isinstance(result, calls.Failed):
            log.warning("Cannot follow the jobs at %s: %s", key[1], trouble := result.reason)
        if question.query != "no":
            has_asked = not isinstance(result, calls.Tended) or result.has_asked
            self._ration.settle(asker, was_used=has_asked)
            if has_asked:
                one.queried_at, one.unlisted_since = time.monotonic(), None
        for each in question.submissions:
            update = updates.get(each.lease, SiteUpdate(remark=trouble))
            self.results.append((each.job, partial(self._take_in, each.lease, update)))
        self.results.append((None, partial(_end_round, one, is_whole)))

    def _take_in(self, lease_id: int, update: SiteUpdate) -> None:
        scheduler, now = self._pool.scheduler, time.time()
        if (lease := scheduler.leases.by_id.get(lease_id)) is None:
            return
        job, told = scheduler.jobs[lease.job], (update.remark, update.stuck)
        told = (lease.remark, lease.stuck) if update.is_from_files else told
        if (update.receipt and not lease.receipt) or told != (lease.remark, lease.stuck):
            lease.receipt = lease.receipt or update.receipt
            lease.remark, lease.stuck = told
            scheduler.leases.save(lease)
        entries = [entry for entry in update.entries if _is_news(job, lease, entry)]
        if update.refusal:
            scheduler.hold(job, job.everything, now)
            job.hold_reason = f"{job.site} refused it: {update.refusal}"
            entries.append(Returned(tuple(lease.tasks)))
        if entries:
            scheduler.report(job, lease.id, job.site or "", entries, now)


def _may_run_again(job: Job) -> bool:
    return bool(job.retry.limit or job.retry.requeue_at_limit) and not job.finished


def _with_memory(spec: JobSpec, memory: int | None) -> JobSpec:
    resources = replace(spec.resources, memory=memory, memory_per_cpu=None)
    return replace(spec, resources=resources) if memory else spec


def _end_round(one: _Round, was_whole: bool) -> None:
    now, began, one.asked_at = time.monotonic(), one.asked_at or 0, None
    if was_whole:
        # Never at once, even for new orders, which a site may take a while to carry out.
        rest = min(REST_PER_WORK * (now - began), 3 * MAX_INTERVAL)
        one.due = now + (max(one.interval, rest) if one.due else MIN_INTERVAL / 2)
        one.heard_at, one.interval = began, min(one.interval * GROWTH, MAX_INTERVAL)


def _is_news(job: Job, lease: Lease, entry: Entry) -> bool:
    """A site tells of a start again each time that it is asked."""
    if isinstance(entry, Reading):
        return entry.vitals != lease.vitals.get(entry.position)
    return not isinstance(entry, Started) or job.phase_of(entry.position) == "leased"
