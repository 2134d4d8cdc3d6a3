"""Replays a workload through the scheduler that the server runs, on a clock of its own."""

import math
from collections.abc import Callable, Sequence
from heapq import heappop, heappush

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.spec import Resources
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.policy import Policy
from jobwise.model.pool.queue import Job, Lease
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.workload import Arrival, Replay, SimulatedJob
from jobwise.model.ranges import RangeSet
from jobwise.scheduler.scheduler import Scheduler

PROGRESS_EVERY = 100  # jobs


def simulate(
    arrivals: Sequence[Arrival],
    nodes: Sequence[NodeOffer],
    policy: Policy,
    progress: Callable[[int], None] = lambda done: None,
) -> Replay:
    """Replays `arrivals`, in order of time, but for those that could never start."""
    scheduler, now = Scheduler(), arrivals[0].at if arrivals else 0
    scheduler.set_policy(policy, now)
    for offer in nodes:
        scheduler.node_joined(offer, "simulated", {}, now)
    running: list[tuple[float, int, float, Lease]] = []
    outcomes: list[SimulatedJob] = []
    ends: dict[int, float] = {}  # by lease, if it is left to run
    arrived = 0
    while True:
        now = min(
            arrivals[arrived].at if arrived < len(arrivals) else math.inf,
            running[0][0] if running else math.inf,
            scheduler.next_look,
        )
        if now == math.inf:
            return Replay(outcomes, sum(offer.cpus for offer in nodes), arrived - len(outcomes))
        while running and running[0][0] <= now:
            _, _, started, lease = heappop(running)
            if lease.id not in scheduler.leases.by_id:  # it was displaced
                continue
            stop = lease.cancelled.get(0) if now < ends[lease.id] else None
            _finish(scheduler, lease, started, now, stop)
            del ends[lease.id]
            if stop:
                continue
            outcomes.append(SimulatedJob(arrivals[lease.job - 1], started, now))
            if len(outcomes) % PROGRESS_EVERY == 0:
                progress(len(outcomes))
        while arrived < len(arrivals) and arrivals[arrived].at <= now:
            arrived += 1
            _submit(scheduler, arrived, arrivals[arrived - 1])
        scheduler.schedule(now)
        effects = scheduler.take_effects()
        for lease in {one.id: one for one in effects.amend.values() if one.displaced_by}.values():
            heappush(running, (now + policy.preemption_grace, -lease.id, lease.granted_at, lease))
        for lease in effects.assign.values():
            limit = scheduler.jobs[lease.job].resources.time_limit or math.inf
            length = min(arrivals[lease.job - 1].length, limit)
            ends[lease.id] = now + length
            heappush(running, (now + length, lease.id, now, lease))


def _submit(scheduler: Scheduler, number: int, arrival: Arrival) -> None:
    job = Job(
        number,
        arrival.at,
        {"pending": RangeSet([0, 1])},
        Resources(ranks=arrival.cpus, time_limit=arrival.time_limit),
        owner=arrival.owner,
        queue=arrival.queue,
    )
    try:
        scheduler.admit(job)
    except InvalidRequest:
        return
    scheduler.submit(job, arrival.at)


def _finish(
    scheduler: Scheduler, lease: Lease, started: float, now: float, stop: Stop | None
) -> None:
    head = lease.shares[0].node
    ended = Ended(0, Step(head, started, now, exit_code=0, stop=stop))
    scheduler.report(scheduler.jobs[lease.job], lease.id, head, [ended], now, final=True)
