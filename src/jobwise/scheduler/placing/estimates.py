"""How long jobs will run: by their time limits, and by what their owners' last jobs did."""

from bisect import bisect_left, insort
from collections import deque
from enum import IntEnum
from typing import NamedTuple

from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job, Lease

RUNS_KEPT = 3
SHORTEST_GUESS = 1.0
MEMORY = 90 * 86400  # of the longest run


class Doubt(IntEnum):
    NONE = 0  # a time limit enforces it
    SOME = 1  # the job's other tasks, or its owner's last jobs, took no longer
    MUCH = 2  # nothing is known of this owner


class Habits(NamedTuple):
    part_used: float = 1  # of their time limits
    seconds: float = SHORTEST_GUESS


class Estimates:
    def __init__(self) -> None:
        self._runs_of_job: dict[int, deque[float]] = {}
        self._runs_of_user: dict[int, deque[float]] = {}
        self._runs: deque[float] = deque(maxlen=RUNS_KEPT)
        self._parts_used: dict[int, deque[float]] = {}
        self._records: deque[tuple[float, float]] = deque()  # length and end; the longest first

    def observe(self, job: Job, seconds: float, now: float) -> None:
        uid = job.owner.uid
        self._runs.append(seconds)
        self._runs_of_user.setdefault(uid, deque(maxlen=RUNS_KEPT)).append(seconds)
        self._runs_of_job.setdefault(job.id, deque(maxlen=RUNS_KEPT)).append(seconds)
        if limit := job.resources.time_limit:
            self._parts_used.setdefault(uid, deque(maxlen=RUNS_KEPT)).append(
                min(seconds / limit, 1)
            )
        while self._records and self._records[-1][0] <= seconds:
            self._records.pop()
        self._records.append((seconds, now))
        while self._records[0][1] < now - MEMORY:
            self._records.popleft()

    def forget(self, job: int) -> None:
        self._runs_of_job.pop(job, None)

    @property
    def longest_run(self) -> float:
        """The longest recent run: the pool's own scale of time, be that seconds or days."""
        return self._records[0][0] if self._records else 0

    def habits(self, uid: int) -> Habits:
        parts, runs = self._parts_used.get(uid), self._runs_of_user.get(uid) or self._runs
        return Habits(
            sum(parts) / len(parts) if parts else 1,
            sum(runs) / len(runs) if runs else SHORTEST_GUESS,
        )

    def at_most(self, job: Job, wanted: Resources) -> tuple[float, Doubt]:
        if wanted.time_limit:
            return wanted.time_limit, Doubt.NONE
        own = self._runs_of_job.get(job.id) or self._runs_of_user.get(job.owner.uid)
        return max((*(own or self._runs), SHORTEST_GUESS)), Doubt.SOME if own else Doubt.MUCH


class Ends:
    """When each open lease is expected to end."""

    def __init__(self) -> None:
        self.in_order: list[tuple[float, int]] = []
        self.of: dict[int, float] = {}
        self.guessed: dict[int, float] = {}  # when those with no time limit began

    def expect(self, lease: Lease, began: float, length: float, doubt: Doubt) -> None:
        self.discard(lease.id)
        self._put(lease.id, began + length)
        if doubt:
            self.guessed[lease.id] = began

    def discard(self, lease: int) -> None:
        if lease in self.of:
            del self.in_order[bisect_left(self.in_order, (self.of.pop(lease), lease))]
            self.guessed.pop(lease, None)

    def revise(self, now: float) -> None:
        """Gives each lease that has outlived its estimate as long again."""
        for _, lease in self.in_order[: bisect_left(self.in_order, (now, float("inf")))]:
            if (began := self.guessed.get(lease)) is not None:
                self.discard(lease)
                self._put(lease, now + max(now - began, SHORTEST_GUESS))
                self.guessed[lease] = began

    def _put(self, lease: int, end: float) -> None:
        self.of[lease] = end
        insort(self.in_order, (end, lease))
