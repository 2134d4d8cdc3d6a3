"""Runs the command that a job's owner gave for its end: at least once, and seldom twice."""

import logging
from functools import partial
from itertools import islice

from jobwise.model.ids import JobId
from jobwise.scheduler.effects import Effects
from jobwise.server.desk import Desk
from jobwise.server.ledger import Ledger
from jobwise.server.switchboard import Switchboard
from jobwise.transport import calls

MAX_AT_ONCE = 4

log = logging.getLogger(__name__)


class Announcements(Desk):
    def __init__(self, ledger: Ledger, switchboard: Switchboard) -> None:
        super().__init__()
        self._ledger, self._switchboard = ledger, switchboard
        self._asked: set[int] = set()
        self.reset()

    @property
    def is_in_the_middle(self) -> bool:
        return bool(self.owed or self.results)

    @property
    def needs_the_server(self) -> bool:
        """A job at a site ends unseen unless somebody looks."""
        leases = self._ledger.scheduler.leases
        return any(leases.of(job) for job in self._ledger.to_announce)

    def note(self, effects: Effects) -> None:
        for job in self._ledger.to_announce.intersection(effects.jobs):
            (self.owed.add if effects.jobs[job].finished else self.owed.discard)(job)

    def reset(self) -> None:
        self._asked.clear()
        jobs = self._ledger.scheduler.jobs
        self.owed = {
            job for job in self._ledger.to_announce if job not in jobs or jobs[job].finished
        }

    def send(self) -> None:
        ledger = self._ledger
        for job in islice(sorted(self.owed - self._asked), MAX_AT_ONCE - len(self._asked)):
            self._asked.add(job)
            state = ledger.find(JobId(job))[0].state
            question = calls.Announce(ledger.store.spec(job), job, state, ledger.home.path)
            self._switchboard.call_clerk(ledger.user_of(job), question, partial(self._arrived, job))

    def _arrived(self, job: int, result: calls.Result) -> None:
        def take_in() -> None:
            if isinstance(result, calls.Failed):
                log.warning("The --on-end command of job %d failed: %s", job, result.reason)
            self._asked.discard(job)
            if job in self.owed:  # else it has been queued again meanwhile
                self.owed.remove(job)
                self._ledger.announced(job)

        self.results.append((None, take_in))
