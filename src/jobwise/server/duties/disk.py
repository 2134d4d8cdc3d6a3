"""Has owners' files measured, and holds the waiting jobs of one who is about to fill the disk.

While the disk has plenty of room, this costs a look at its free space.
"""

import math
import time
from functools import partial
from itertools import islice

from jobwise.model.pool.queue import Credentials
from jobwise.scheduler.effects import Effects
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.pool_state import PoolState
from jobwise.system.disk import reason_to_hold, scarce_room
from jobwise.transport import calls

LOOK_INTERVAL = 0.1
HELD_AT_ONCE = 200


class DiskDuty(Duty):
    def __init__(self, pool: PoolState, router: CallRouter) -> None:
        super().__init__()
        self._pool, self._router, self._bounds = pool, router, pool.bounds
        self._active: dict[int, Credentials] = {}  # by uid: owners whose jobs have changed
        self._asked: set[int] = set()
        self._look_at = 0.0

    @property
    def due(self) -> float:
        return min(super().due, self._look_at if self._active else math.inf)

    def note(self, effects: Effects) -> None:
        self._active.update((job.owner.uid, job.owner) for job in effects.jobs.values())

    def send(self) -> None:
        refused, self._bounds.refused = self._bounds.refused, set()
        for owner in refused:
            self._measure(owner)
        if not self._active or time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + LOOK_INTERVAL
        active, self._active = self._active, {}
        if (free := scarce_room(self._pool.home.path)) is None:
            return
        for uid, owner in active.items():
            if self._bounds.files[uid].is_due(free):
                self._measure(owner)
            else:
                self._review(owner, free)

    def _measure(self, owner: Credentials) -> None:
        if owner.uid not in self._asked:
            self._asked.add(owner.uid)
            user = self._pool.user_for_files(owner.uid)
            question = calls.MeasureFiles(self._pool.files_for(user))
            self._router.call_clerk(user, question, partial(self._arrived, owner))

    def _arrived(self, owner: Credentials, result: calls.Result) -> None:
        self._asked.remove(owner.uid)
        if (free := scarce_room(self._pool.home.path)) is not None:
            size = result.size if isinstance(result, calls.Measured) else 0
            self._bounds.files[owner.uid].note(size, free)
            self._review(owner, free)

    def _review(self, owner: Credentials, free: int) -> None:
        if reason := reason_to_hold(self._bounds.kept_by(owner), free, "the pool's disk"):
            self.results.append((None, partial(self._hold, owner.uid, reason)))

    def _hold(self, uid: int, reason: str) -> None:
        """Some of them. That is a change to the owner's jobs, which brings the next look."""
        kinds = self._pool.scheduler.ready.kinds.values()
        own = (job for kind in kinds if kind.traits.party.owner.uid == uid for _, job in kind.jobs)
        for job in list(islice(own, HELD_AT_ONCE)):
            self._pool.quarantine(job, reason)
