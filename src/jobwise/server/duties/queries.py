"""Rations the queries to an outside scheduler, whose controller thousands of people share.

A user gets two in any stretch of twice the policy's `site_interval`, for jobs and pilots together.
"""

import math
import time

from jobwise.model.job.spec import Dialect
from jobwise.server.pool_state import PoolState

Asker = tuple[int, Dialect]  # a user, and the kind of scheduler


class QueryRation:
    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._ended: dict[Asker, list[float]] = {}  # infinite while a query is under way

    @property
    def interval(self) -> float:
        return self._pool.scheduler.policy.site_interval

    def take(self, asker: Asker) -> bool:
        """Reserves a query, if one is left. `settle` must follow."""
        since = time.monotonic() - 2 * self.interval
        recent = self._ended[asker] = [at for at in self._ended.get(asker, ()) if at > since]
        if len(recent) < 2:
            recent.append(math.inf)
            return True
        return False

    def settle(self, asker: Asker, *, was_used: bool) -> None:
        self._ended[asker].remove(math.inf)
        if was_used:
            self._ended[asker].append(time.monotonic())
