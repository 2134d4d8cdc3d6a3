"""A trace of jobs, and what became of them in a simulation."""

from dataclasses import dataclass
from typing import NamedTuple

from jobwise.model.pool.queue import Credentials

SLOWDOWN_BOUND = 10.0  # shorter jobs count as this long, or they would swamp the mean


class Arrival(NamedTuple):
    at: float
    length: float
    cpus: int
    time_limit: float | None = None
    owner: Credentials = Credentials()
    queue: str | None = None


class SimulatedJob(NamedTuple):
    arrival: Arrival
    started: float
    ended: float

    @property
    def wait(self) -> float:
        return self.started - self.arrival.at

    @property
    def bounded_slowdown(self) -> float:
        length = max(self.ended - self.started, SLOWDOWN_BOUND)
        return max((self.ended - self.arrival.at) / length, 1)


@dataclass(frozen=True)
class Replay:
    outcomes: list[SimulatedJob]
    cpus: int
    refused: int  # by the policy, or too large for the nodes

    @property
    def mean_wait(self) -> float:
        return sum(one.wait for one in self.outcomes) / len(self.outcomes)

    @property
    def max_wait(self) -> float:
        return max(one.wait for one in self.outcomes)

    @property
    def mean_bounded_slowdown(self) -> float:
        return sum(one.bounded_slowdown for one in self.outcomes) / len(self.outcomes)

    @property
    def span(self) -> tuple[float, float]:
        """The time from the first submission to the last end."""
        return min(one.arrival.at for one in self.outcomes), max(one.ended for one in self.outcomes)

    @property
    def utilisation(self) -> float:
        first, last = self.span
        used = sum((one.ended - one.started) * one.arrival.cpus for one in self.outcomes)
        return used / (self.cpus * (last - first)) if last > first else 0
