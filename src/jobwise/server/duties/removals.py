"""Removes jobs from the history: when their owner asks, or the pool's retention has passed.

A job is gone with the commit that forgets it. Its rows and its files follow, a few at a time.
"""

import logging
import math
import time
from functools import partial

from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.pool.queue import Job
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.nodes import Nodes
from jobwise.store.history import Place
from jobwise.store.search import Filter
from jobwise.transport import calls

JOBS_AT_ONCE = 200
RETRY_PAUSE = 10.0
ABSENT_PAUSE = 2.0  # between looks for a node that is out of reach
MIN_SEARCH_INTERVAL, MAX_SEARCH_INTERVAL = 1.0, 3600.0  # for jobs past the retention

log = logging.getLogger(__name__)


def forget(pool: PoolState, job: Job) -> None:
    if not job.finished:
        raise InvalidRequest("It has not ended.", "Cancel it first.")
    if job.id in pool.scheduler.jobs:
        raise InvalidRequest("Another job waits for it, or a node still holds it.")
    if job.id in pool.to_announce or pool.store.notices(job.id, 1):
        raise InvalidRequest("Its --on-end command or its event log is still being seen to.")
    nodes = set(job.nodes)
    if job.attempts > 1 and not job.array:  # it knows only the nodes of its last
        nodes |= {step.node for one in pool.store.attempts(job.id, 0) for step in one.steps}
    with_own_files = [node for node in nodes if pool.store.has_node(node)]
    places = [Place(node, job.owner.uid) for node in ("", *with_own_files)]
    pool.store.history.forget(job.id, places)
    pool.to_remove.update(places)


class RemovalDuty(Duty):
    def __init__(self, pool: PoolState, nodes: Nodes, router: CallRouter) -> None:
        super().__init__()
        self._pool, self._nodes, self._router = pool, nodes, router
        self._next_call: dict[Place, float] = {}  # infinite while one is under way
        self._searched_at = -math.inf

    @property
    def due(self) -> float:
        return min(super().due, self._search_at, *self._next_call.values())

    @property
    def is_in_the_middle(self) -> bool:
        return False  # the next server goes on from the same row

    @property
    def needs_the_server(self) -> bool:
        return bool(self.results) or any(not place.node for place in self._pool.to_remove)

    def reset(self) -> None:
        self._next_call.clear()
        self._searched_at = -math.inf

    def send(self) -> None:
        now = time.monotonic()
        self._next_call = {place: at for place, at in self._next_call.items() if at > now}
        for place in self._pool.to_remove - self._next_call.keys():
            self._remove_files(place)
        if self._search_at <= now:
            self._searched_at = math.inf
            self.results.append((None, partial(self._forget_old, 0)))

    @property
    def _search_at(self) -> float:
        if (kept_for := self._pool.policy.keep_history) is None:
            return math.inf
        return self._searched_at + min(max(kept_for / 10, MIN_SEARCH_INTERVAL), MAX_SEARCH_INTERVAL)

    def _forget_old(self, start: int) -> None:
        pool, next_job = self._pool, None
        if (kept_for := pool.policy.keep_history) is not None:
            old = Filter(ended_before=time.time() - kept_for)
            jobs, next_job = pool.store.search.jobs(old, start)
            if len(jobs) > JOBS_AT_ONCE:
                jobs, next_job = jobs[:JOBS_AT_ONCE], jobs[JOBS_AT_ONCE]
            for job in jobs:
                try:
                    forget(pool, pool.find(JobId(job))[0])
                except InvalidRequest:  # it is still needed; a later search finds it again
                    continue
        if next_job:
            self.results.append((None, partial(self._forget_old, next_job)))
        else:
            self._searched_at = time.monotonic()

    def _remove_files(self, place: Place) -> None:
        pool = self._pool
        if place.node and place.node not in self._nodes.joined:
            self._next_call[place] = time.monotonic() + ABSENT_PAUSE
            if pool.store.has_node(place.node):
                return
        self._next_call[place] = math.inf
        jobs = pool.store.history.left_in(place, JOBS_AT_ONCE)
        user = pool.user_for_files(place.uid)
        arrived = partial(self._arrived, place, jobs)
        if not place.node:
            # Root's include the jobs from before the pool was shared.
            homes = (pool.files_for(user), *([pool.home] if user and not user.uid else []))
            self._router.call_clerk(user, calls.RemoveFiles(tuple(jobs), homes), arrived)
        elif place.node in self._nodes.pilots or place.node not in self._nodes.joined:
            arrived(calls.Removed(is_all=True))
        else:
            self._router.call_node(place.node, calls.RemoveFiles(tuple(jobs)), arrived, user)

    def _arrived(self, place: Place, jobs: list[int], result: calls.Result) -> None:
        if result == calls.Removed(is_all=False):
            self._next_call[place] = 0
            return
        if isinstance(result, calls.Failed):
            log.warning("Cannot remove the files of job %d: %s", jobs[0], result.reason)
            if result.again:
                self._next_call[place] = time.monotonic() + RETRY_PAUSE
                return
        self.results.append((None, partial(self._remove_rows, place, jobs)))

    def _remove_rows(self, place: Place, jobs: list[int]) -> None:
        history = self._pool.store.history
        if not (place.node or history.remove_rows(jobs)):
            self.results.append((None, partial(self._remove_rows, place, jobs)))
            return
        history.removed_from(place, jobs)
        self._next_call.pop(place, None)
        if not history.left_in(place, 1):
            self._pool.to_remove.discard(place)
            self._pool.bounds.files.pop(place.uid, None)  # to be measured afresh
