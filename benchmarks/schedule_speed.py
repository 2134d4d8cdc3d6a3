"""What a scheduling pass costs as the queue grows. Usage: schedule_speed.py [NODES]

The pool is full, and 50 users wait. Each event ends one job and submits another, and is followed
by a pass. Fails if, with 100,000 waiting jobs, that costs over 3 times what it does with 10,000.
In a last run, all jobs but those of the events are preemptible, so that each event displaces some.
"""

import gc
import random
import statistics
import sys
import time

from jobwise.model.failure.evidence import Step
from jobwise.model.job.gpu import Gpu
from jobwise.model.job.spec import Resources
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import Credentials, Job
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.ranges import RangeSet
from jobwise.model.units import GIB, MIB
from jobwise.scheduler.scheduler import Scheduler

EVENTS, USERS, NODE_CPUS = 300, 50, 16


def alike(chance):
    return Resources(chance.choice([1, 4]), time_limit=3600)


def all_different(chance):
    shape = chance.choices(
        [{}, {"cpus": 4}, {"cpus": 16}, {"ranks": 64}, {"gpus": 1}, {"nodes": 50, "cpus": 16}],
        [40, 30, 15, 5, 9, 1],
    )[0]
    limit = None if chance.random() < 0.2 else chance.randint(60, 86400)
    return Resources(memory=chance.randint(100, 16000) * MIB, time_limit=limit, **shape)


def measure(nodes, waiting, request, *, preempting=False):
    chance, scheduler, now, last = random.Random(1), Scheduler(), 0.0, 0

    def submit(*, preemptible=preempting):
        nonlocal last
        last, uid = last + 1, chance.randrange(USERS)
        tasks, owner = {"pending": RangeSet([0, 1])}, Credentials(uid, f"u{uid}")
        job = Job(last, now, tasks, request(chance), owner=owner, preemptible=preemptible)
        scheduler.submit(job, now)

    for number in range(nodes):
        cards = tuple(Gpu(str(card)) for card in range(4 * (number % 10 == 0)))
        scheduler.node_joined(NodeOffer(f"n{number}", NODE_CPUS, 64 * GIB, cards), "boot", {}, now)
    while len(scheduler.ready) < 1000:  # the same running jobs, whatever the queue's length
        for _ in range(500):
            submit()
        scheduler.schedule(now := now + 1)
    while len(scheduler.ready) < waiting:
        submit()
    scheduler.schedule(now := now + 1)
    scheduler.take_effects()
    gc.collect()
    costs, first_lease = [], scheduler.leases.last
    for _ in range(EVENTS):
        leases = list(scheduler.leases.by_id.values())
        lease = chance.choice([one for one in leases if one.displaced_by] or leases)
        head, now = lease.shares[0].node, now + 1
        ended = Ended(0, Step(head, lease.granted_at, now, exit_code=0))
        began = time.process_time()
        scheduler.report(scheduler.jobs[lease.job], lease.id, head, [ended], now, final=True)
        submit(preemptible=False)
        scheduler.schedule(now)
        scheduler.take_effects()
        costs.append(time.process_time() - began)
    mean = statistics.fmean(costs)
    print(
        f"{request.__name__:14}{waiting:8,} waiting {len(scheduler.leases.by_id):6,} running"
        f"{scheduler.leases.last - first_lease:5} started"
        f"  mean {mean * 1000:6.2f} ms  worst {max(costs) * 1000:6.1f} ms",
        flush=True,
    )
    return mean


def main() -> None:
    nodes = int(sys.argv[1]) if sys.argv[1:] else 1000
    ratios = []
    for request in (alike, all_different):
        small, large = (measure(nodes, waiting, request) for waiting in (10_000, 100_000))
        ratios.append(large / small)
        print(f"Ten times the queue costs {large / small:.2f} times as much")
    plain, displacing = (measure(nodes, 10_000, alike, preempting=x) for x in (False, True))
    print(f"Preemption costs {displacing / plain:.1f} times as much")
    if max(ratios) > 3:
        sys.exit("That is over the limit of 3.")


if __name__ == "__main__":
    main()
