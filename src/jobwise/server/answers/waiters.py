"""Clients that wait for jobs to end."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain

from jobwise.model.errors import UnknownJob
from jobwise.model.ids import JobId
from jobwise.model.pool.status import JobStatus
from jobwise.scheduler.pending.waiting import is_settled
from jobwise.server.connections import Connection
from jobwise.server.duties.sites import SiteDuty
from jobwise.server.pool_state import PoolState
from jobwise.transport.requests import Wait, WaitProgress


@dataclass(slots=True)
class _Waiter:
    connection: Connection
    ids: tuple[JobId, ...] | None
    deadline: float
    until: str
    newer_than: int | None = None
    cursor: int = 0  # the first id not yet seen settled, so that a look costs one job


class Waiters:
    def __init__(
        self, pool: PoolState, outside: SiteDuty, status: Callable[[Connection, int], JobStatus]
    ) -> None:
        self._status = status
        self._pool, self._outside = pool, outside
        self._waiters: list[_Waiter] = []

    @property
    def next_deadline(self) -> float:
        return min((waiter.deadline for waiter in self._waiters), default=math.inf)

    def add(self, connection: Connection, request: Wait) -> None:
        for job_id in request.ids or ():
            if job_id.index is not None or job_id.job not in self._pool.scheduler.jobs:
                self._pool.find(job_id)
        if request.ids is None:  # the client notes there what it has reported
            self._pool.files_for(connection.user)
        patience = math.inf if request.timeout is None else request.timeout
        self._waiters.append(
            _Waiter(
                connection,
                request.ids,
                time.monotonic() + patience,
                request.until,
                request.newer_than,
            )
        )

    def due(self, unsettled: Collection[int]) -> Iterator[tuple[Connection, WaitProgress]]:
        """The waits that are over. On a job in `unsettled`, the server itself has yet to act."""
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.connection.open:
                continue
            if waiter.until == "any":
                yield from self._any_ended(waiter)
                continue
            settled = self._is_settled(waiter, unsettled) and not self._is_untold(waiter, unsettled)
            if settled or waiter.deadline <= time.monotonic():
                last_job = self._pool.store.last_job()
                yield waiter.connection, WaitProgress(settled, self._counts(waiter), last_job)
            else:
                self._waiters.append(waiter)

    def _any_ended(self, waiter: _Waiter) -> Iterator[tuple[Connection, WaitProgress]]:
        jobs = self._pool.scheduler.jobs
        ended = [
            x.job
            for x in waiter.ids or ()
            if x.job not in jobs or (jobs[x.job].ended_at and jobs[x.job].finished)
        ]
        is_new = waiter.newer_than is not None and self._pool.store.last_job() > waiter.newer_than
        if ended or is_new or waiter.deadline <= time.monotonic():
            statuses = []
            for job in ended:
                with contextlib.suppress(UnknownJob):  # removed from the history while we waited
                    statuses.append(self._status(waiter.connection, job))
            yield waiter.connection, WaitProgress(bool(ended), {}, ended=tuple(statuses))
        else:
            self._waiters.append(waiter)

    def _is_settled(self, waiter: _Waiter, passing: Collection[int]) -> bool:
        scheduler, asker = self._pool.scheduler, waiter.connection
        if waiter.until == "removed":
            owners = (place.uid for place in self._pool.to_remove if not place.node)
            return not any(asker.is_master or uid == asker.uid for uid in owners)
        if waiter.ids is None:
            return not any(not asker.user or uid == asker.uid for uid in self._active_users())
        if waiter.until == "handed-over":
            return all(self._is_handed_over(one.job) for one in waiter.ids)
        if waiter.until == "recalled":
            return not any(
                scheduler.jobs[one.job].phase_of(task) == "leased"
                for one in waiter.ids
                for lease in scheduler.leases.of(one.job)
                for task in lease.held.intersection(lease.tasks)
            )
        # Twice round, since a job that was stuck may have been released in the meantime.
        for start in (waiter.cursor, 0):
            for place in range(start, len(waiter.ids)):
                waiter.cursor, job_id = place, waiter.ids[place]
                is_known = job_id.job in scheduler.jobs  # all the others have finished
                if is_known and not is_settled(scheduler, *self._pool.find(job_id), passing):
                    return False
        return True

    def _active_users(self) -> Iterator[int]:
        """The owners of the jobs that go on without anybody's help."""
        scheduler = self._pool.scheduler
        yield from (party.owner.uid for party in scheduler.ready.backlogs)
        leases = scheduler.leases.by_id.values()
        leased = (lease.job for lease in leases if lease.tasks and not lease.stuck)
        for job in chain(
            leased,
            scheduler.unmatched,
            scheduler.deferred,
            scheduler.managers,
            self._outside.about_to_go,
        ):
            yield scheduler.jobs[job].owner.uid

    def _is_untold(self, waiter: _Waiter, unsettled: Collection[int]) -> bool:
        if waiter.ids is not None:
            return any(one.job in unsettled for one in waiter.ids)
        user = waiter.connection.scope
        return any(user in (None, self._pool.store.user_name(job)) for job in unsettled)

    def _is_handed_over(self, job: int) -> bool:
        leases = self._pool.scheduler.leases.of(job)
        return job not in self._outside.about_to_go and all(
            lease.receipt or lease.remark for lease in leases
        )

    def _counts(self, waiter: _Waiter) -> dict[str, int]:
        counts, ids = Counter[str](), waiter.ids
        if ids is None:
            counts.update(self._pool.store.count_unfinished(waiter.connection.scope))
        for job_id in ids or ():
            with contextlib.suppress(UnknownJob):  # removed from the history while we waited
                job, span = self._pool.find(job_id)
                counts.update(job.counts() if job_id.index is None else [job.state_of(span.start)])
        return dict(counts)
