"""Has notifications sent, and --on-end commands run. The clerk sees that each happens once."""

import logging
from collections import Counter
from functools import partial
from itertools import islice

from jobwise.model.ids import JobId
from jobwise.model.pool.queue import Job
from jobwise.scheduler.effects import Effects
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.pool_state import PoolState
from jobwise.transport import calls

MAX_AT_ONCE = 4
MAX_RETRIES = 3  # with a new clerk

log = logging.getLogger(__name__)


class OnEndDuty(Duty):
    def __init__(self, pool: PoolState, router: CallRouter) -> None:
        super().__init__()
        self._pool, self._router = pool, router
        self._asked: set[int] = set()
        self._retries = Counter[int]()
        self._spent: list[tuple[int, str]] = []  # jobs and spools, to discard after the commit
        self.reset()

    @property
    def is_in_the_middle(self) -> bool:
        return bool(self.owed or self.results)

    @property
    def needs_the_server(self) -> bool:
        """Whether a hook waits on a job at a site, which ends unseen unless somebody looks."""
        leases = self._pool.scheduler.leases
        return any(leases.of(job) for job in self._pool.to_announce)

    def note(self, effects: Effects) -> None:
        for job in self._pool.to_announce.intersection(effects.jobs):
            (self.owed.add if _event_of(effects.jobs[job]) else self.owed.discard)(job)
        for job, spool in self._spent:
            user = self._pool.user_of(job)
            self._router.call_clerk(user, calls.Discard(spool), lambda _: None)
        self._spent.clear()

    def reset(self) -> None:
        self._asked.clear()
        self._spent.clear()
        jobs = self._pool.scheduler.jobs
        self.owed = {
            job for job in self._pool.to_announce if job not in jobs or _event_of(jobs[job])
        }

    def send(self) -> None:
        pool = self._pool
        for job in islice(sorted(self.owed - self._asked), MAX_AT_ONCE - len(self._asked)):
            self._asked.add(job)
            ended, spool = pool.find(JobId(job))[0], self._spool_of(job)
            event, spec = _event_of(ended) or "end", pool.store.spec(job)
            facts = ended.state, pool.home.path, spool, event
            stuck = (
                str(JobId(job, ended.index_at(task)))
                for lease in pool.scheduler.leases.of(job)
                for task, vitals in lease.vitals.items()
                if vitals.stuck_since and event == "stuck"
            )
            question = calls.Announce(spec, job, *facts, bool(ended.causes), next(stuck, None))
            arrived = partial(self._arrived, job, spool, event)
            self._router.call_clerk(pool.user_of(job), question, arrived)

    def _spool_of(self, job: int) -> str:
        """Each rerun has an end of its own."""
        reruns = self._pool.find(JobId(job))[0].reruns
        return f"on-end-{self._pool.store.pool_id}-{job}-{reruns}"

    def _arrived(self, job: int, spool: str, event: str, result: calls.Result) -> None:
        def take_in() -> None:
            self._asked.discard(job)
            if isinstance(result, calls.Failed):
                if result.again and self._retries[job] < MAX_RETRIES:
                    self._retries[job] += 1
                    return
                log.warning("Job %d: %s", job, result.reason)
            del self._retries[job]
            if event != "end":
                self._pool.restore([job])
                self._pool.scheduler.told(self._pool.scheduler.jobs[job], event)
                return
            self._spent.append((job, spool))
            if job in self.owed and spool == self._spool_of(job):  # else it has been queued again
                self.owed.remove(job)
                self._pool.announced(job)

        self.results.append((None, take_in))


def _event_of(job: Job) -> str | None:
    """The next that is to be told of."""
    if job.untold and job.attempts:
        return job.untold[0]
    return "end" if job.finished else None
