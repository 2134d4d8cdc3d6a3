"""Made-up workloads, unlike one another in size, load, time scale and the quality of limits.

A few users do most of the work. They submit in sessions, mostly by day, and repeat themselves.
"""

import math
import random
from typing import NamedTuple

ROUND_LIMITS = [60 * m for m in (1, 5, 10, 15, 30, 60, 120, 240, 480, 720, 1080, 1440, 2880, 4320)]


class Recipe(NamedTuple):
    cpus: int
    load: float
    longest: float  # the site's limit, in seconds
    users: int
    serial: float  # the part of jobs that have one CPU
    limits: str = "round"  # or "exact", "longest", "none"
    burst: float = 4  # jobs in a session, on average


RECIPES = {
    "department": Recipe(128, 0.70, 48 * 3600, 60, 0.3),
    "crowded": Recipe(128, 0.85, 18 * 3600, 100, 0.3),
    "large": Recipe(1024, 0.75, 24 * 3600, 200, 0.1),
    "lab": Recipe(32, 0.60, 72 * 3600, 6, 0.5),
    "short-jobs": Recipe(64, 0.70, 1800, 20, 0.3),
    "sweeps": Recipe(256, 0.70, 12 * 3600, 30, 0.7, burst=20),
    "exact-limits": Recipe(100, 0.75, 24 * 3600, 50, 0.3, "exact"),
    "lazy-limits": Recipe(100, 0.70, 24 * 3600, 50, 0.3, "longest"),
    "no-limits": Recipe(100, 0.65, 24 * 3600, 50, 0.3, "none"),
}


def generate(recipe: Recipe, count: int, seed: int) -> list[tuple[int, int, int, int, int]]:
    """Submission time, run time, CPUs, time limit (-1 for none) and user, of each job."""
    chance = random.Random(seed)
    weights = [1 / rank for rank in range(1, recipe.users + 1)]
    sessions: list[list[tuple[float, int, int, int, int]]] = []
    while sum(map(len, sessions)) < count:
        user = chance.choices(range(1, recipe.users + 1), weights)[0]
        cpus = 1
        if chance.random() > recipe.serial:
            power = chance.triangular(1, math.log2(recipe.cpus), 2)
            cpus = min(int(2 ** (round(power) if chance.random() < 0.75 else power)), recipe.cpus)
        usual = math.exp(chance.triangular(math.log(5), *[math.log(recipe.longest)] * 2))
        padded = usual * chance.uniform(1.2, 5)
        limit = min(next((one for one in ROUND_LIMITS if one > padded), math.inf), recipe.longest)
        if recipe.limits in ("longest", "none"):
            limit = recipe.longest
        jobs, at = [], 0.0
        for _ in range(1 + int(chance.expovariate(1 / recipe.burst) * 2 / (1 + math.log2(cpus)))):
            fails = chance.random() < 0.12
            run = chance.uniform(1, 60) if fails else usual * chance.lognormvariate(0, 0.5)
            run = math.ceil(min(run, limit))
            stated = {"exact": run, "none": -1}.get(recipe.limits, int(limit))
            jobs.append((at, run, cpus, stated, user))
            at += chance.expovariate(1 / (usual if chance.random() < 0.3 else 20))
        sessions.append(jobs)
    work = sum(run * cpus for jobs in sessions for _, run, cpus, _, _ in jobs)
    span = work / recipe.cpus / recipe.load
    found = []
    for jobs in sessions:
        start = chance.uniform(0, span)
        while chance.random() > 0.65 + 0.35 * math.sin(2 * math.pi * start / 86400):
            start = chance.uniform(0, span)
        found += [(int(start + at), *rest) for at, *rest in jobs]
    return sorted(found)
