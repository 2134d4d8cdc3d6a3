"""How well the policies serve a workload. Usage: trace_quality.py [TRACE.swf]... [--seed N]

With no trace it replays the made-up workloads. Fails if `default` has a longest wait over 1.3 times
EASY's, or if its slowdown, in geometric mean over the workloads, is no lower.

The Parallel Workloads Archive's KTH-SP2 log (2006 conversion) is recognised by its number of jobs,
and is also held to the figures of independent simulators.
"""

import argparse
import statistics
import sys
import time

from workloads import RECIPES, generate

from jobwise.investigate.swf import read_trace
from jobwise.model.pool.policy import NAMED_POLICIES
from jobwise.model.pool.queue import Credentials
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.workload import Arrival
from jobwise.scheduler.simulation import simulate

JOBS = 4000
KTH_JOBS, KTH_SLOWDOWNS, KTH_TARGET = 28_481, {"easy": 92.7, "easy-sjbf": 69.4}, 48


def made_up(seed):
    for name, recipe in RECIPES.items():
        arrivals = [
            Arrival(at, run, cpus, limit if limit > 0 else None, Credentials(user, str(user)))
            for at, run, cpus, limit, user in generate(recipe, JOBS, seed)
        ]
        yield name, arrivals, recipe.cpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    traces = [(path.rpartition("/")[2], *read_trace(path)[:2]) for path in options.traces]
    faults, ratios = [], []
    print(f"{'':14}{'policy':10} slowdown  mean wait  longest wait  against EASY")
    for name, arrivals, cpus in traces or made_up(options.seed):
        replays = {}
        for policy in ("easy", "easy-sjbf", "default"):
            began = time.process_time()
            replay = simulate(arrivals, [NodeOffer("all", cpus, 0)], NAMED_POLICIES[policy])
            replays[policy], easy = replay, replays.get("easy", replay)
            slowdown = replay.mean_bounded_slowdown
            ratio, longest = slowdown / easy.mean_bounded_slowdown, replay.max_wait / easy.max_wait
            print(
                f"{name:14}{policy:10}{slowdown:9.1f}{replay.mean_wait:9.0f} s"
                f"{replay.max_wait:12.0f} s{ratio:8.2f}{longest:6.2f}"
                f"   ({time.process_time() - began:.0f} s of CPU)",
                flush=True,
            )
            if len(arrivals) == KTH_JOBS:
                known = KTH_SLOWDOWNS.get(policy)
                if abs(slowdown / known - 1) > 0.01 if known else slowdown > KTH_TARGET:
                    faults.append(f"{name}: {policy} misses {known or KTH_TARGET}")
        ratios.append(ratio)
        if longest > 1.3:
            faults.append(f"{name}: the longest wait is {longest:.2f} times EASY's")
    mean = statistics.geometric_mean(ratios)
    print(f"Slowdown of default against EASY, geometric mean: {mean:.2f}")
    if mean >= 1:
        faults.append("default is no better than EASY")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
