"""How many short tasks, or short jobs, are leased at once to spread the cost of a commit."""

from typing import NamedTuple

from jobwise.model.pool.queue import Job, Lease

# A lease or a batch is sized to last about this long, which bounds the wait of other jobs.
LEASE_SECONDS = 0.25
MAX_LEASE_SIZE = 256
LEASE_GROWTH = 8
# A batch changes the order in which jobs start, so it takes this many short runs, each of no more
# than that part of its time, and the last of them a moment ago.
LEAST_SHORT_RUNS, FRESH_FOR = 8, 1.0
_RUNS_AVERAGED, _MOST_KEPT = 32, 1000


def next_lease_size(last: Lease) -> int:
    affordable = int(LEASE_SECONDS * last.ran / max(last.seconds, 1e-6))
    return max(min(affordable, last.ran * LEASE_GROWTH, MAX_LEASE_SIZE), 1)


class _Pace(NamedTuple):
    runs: int = 0  # in a row that were short
    seconds: float = 0  # for each, of late
    at: float = 0


class Paces:
    """The latest runs of each owner's like jobs."""

    def __init__(self) -> None:
        self._of: dict[tuple[int, int], _Pace] = {}

    def observe(self, job: Job, seconds: float, now: float) -> None:
        runs, mean, _ = self._recent(job, now)
        self.forget(job)
        if job.likeness and seconds < LEASE_SECONDS:
            mean += (seconds - mean) / min(runs + 1, _RUNS_AVERAGED)
            self._of[job.owner.uid, job.likeness] = _Pace(runs + 1, mean, now)
            if len(self._of) > _MOST_KEPT:
                del self._of[next(iter(self._of))]

    def forget(self, job: Job) -> None:
        self._of.pop((job.owner.uid, job.likeness), None)

    def batch_size(self, job: Job, now: float) -> int:
        runs, seconds, _ = self._recent(job, now)
        size = min(runs, int(LEASE_SECONDS / max(seconds, 1e-6)), MAX_LEASE_SIZE)
        return size if size >= LEAST_SHORT_RUNS else 1

    def _recent(self, job: Job, now: float) -> _Pace:
        pace = self._of.get((job.owner.uid, job.likeness))
        return pace if pace and now < pace.at + FRESH_FOR else _Pace()
