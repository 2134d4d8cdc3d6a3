"""Says why a job has not started, and whether waiting longer could change that."""

import math

from msgspec.structs import replace

from jobwise.model.evidence import Waiting
from jobwise.model.ids import JobId
from jobwise.model.queue import Job
from jobwise.model.settings import NodeOffer
from jobwise.model.spec import Resources
from jobwise.model.text import counted
from jobwise.model.units import format_size
from jobwise.scheduler import outside
from jobwise.scheduler.placement import plan
from jobwise.scheduler.scheduler import Scheduler

MAX_JOBS_NAMED = 8


def why_waiting(
    scheduler: Scheduler, job: Job, span: range, now: float | None = None
) -> Waiting | None:
    """None when none of these tasks waits."""
    phases = job.phases_in(span)
    if job.site and not phases.isdisjoint(("pending", "leased")):
        return outside.why_waiting(job, scheduler.leases.of(job.id))
    if "pending" not in phases:
        if "held" in phases:
            return Waiting("held", detail=job.hold_reason, stuck=True)
        return Waiting("starting") if "leased" in phases else None
    if job.id in scheduler.unmatched:
        return Waiting("starting")
    if misfit := why_unsatisfiable(scheduler, job):
        return misfit
    if next(job.startable(span), None) is None:
        obstacle = _obstacle(scheduler, job)
        awaited = tuple(dependency.job for dependency in job.awaiting)[:MAX_JOBS_NAMED]
        return Waiting("dependency", awaited, detail=obstacle, stuck=obstacle is not None)
    if job.array and job.array.limit and len(scheduler.leases.of(job.id)) >= job.array.limit:
        return Waiting("array-limit")
    if not scheduler.cluster.offers():
        return Waiting("no-nodes")
    return _why_no_room(scheduler, job)


def _why_no_room(scheduler: Scheduler, job: Job) -> Waiting:
    cluster, wanted, preferences = scheduler.cluster, job.next_request, scheduler.preferences(job)
    rooms = list(cluster.rooms().values())
    if plan(wanted, rooms, preferences):
        ahead = tuple(other for other in scheduler.ready[:MAX_JOBS_NAMED] if other < job.id)
        return Waiting("behind", ahead) if ahead else Waiting("starting")
    running = tuple(sorted({one.job for one in scheduler.leases.by_id.values()})[:MAX_JOBS_NAMED])
    if plan(replace(wanted, gpus=0, gpus_per_rank=0), rooms, preferences):
        foreign = [
            f"GPU {card} of {name}"
            for name, node in cluster.nodes.items()
            for card in sorted(node.foreign_cards)
        ]
        outside = f"; in use from outside this pool: {', '.join(foreign)}" if foreign else ""
        return Waiting("resources", running, detail=f"it waits for a GPU{outside}")
    if not plan(wanted, cluster.rooms(when_empty=True).values(), preferences):
        away = [offer.name for offer in cluster.offers() if offer.name not in cluster.rooms()]
        detail = f"it needs more than is left with {', '.join(away)} down or draining"
        return Waiting("resources", running, detail=detail if away else None)
    if (wanted.nodes or 1) > 1 or wanted.exclusive:
        return Waiting("resources", running)
    cpus, memory = max(room.cpus for room in rooms), max(room.memory for room in rooms)
    return Waiting("resources", running, cpus=cpus, memory=memory)


def why_unsatisfiable(scheduler: Scheduler, job: Job) -> Waiting | None:
    cluster, wanted = scheduler.cluster, job.next_request
    if job.site or cluster.could_fit(wanted, scheduler.preferences(job)):
        return None
    if cluster.could_fit(wanted):
        return Waiting("unsatisfiable", detail="no node meets its requirements", stuck=True)
    return Waiting("unsatisfiable", detail=_shortfall(wanted, cluster.offers()), stuck=True)


def _shortfall(wanted: Resources, offers: list[NodeOffer]) -> str:
    on_each = math.ceil(wanted.total_ranks / wanted.nodes) if wanted.nodes else 1
    cpus = wanted.cpus * on_each + wanted.spare_cpus
    memory = wanted.memory or (wanted.memory_per_cpu or 0) * cpus
    gpus = math.ceil(wanted.gpus) or wanted.gpus_per_rank * on_each
    most_cpus, all_cpus = max(one.cpus for one in offers), sum(one.cpus for one in offers)
    most_memory, most_gpus = max(one.memory for one in offers), max(len(one.gpus) for one in offers)
    if (wanted.nodes or 1) > len(offers):
        return f"it asks for {wanted.nodes} nodes, and the pool has {len(offers)}"
    if cpus > most_cpus:
        return f"it asks for {counted(cpus, 'CPU')} on one node, and the largest has {most_cpus}"
    if wanted.total_cpus > all_cpus:
        return f"it asks for {counted(wanted.total_cpus, 'CPU')}, and the pool has {all_cpus}"
    if memory > most_memory:
        sizes = format_size(memory), format_size(most_memory)
        return "it asks for {} of memory, and the largest node has {}".format(*sizes)
    if gpus > most_gpus:
        has = f"no node has more than {most_gpus}" if most_gpus else "the pool has none"
        return f"it asks for {counted(gpus, 'GPU')}, and {has}"
    return "too few nodes have all that it asks for"


def is_settled(scheduler: Scheduler, job: Job, span: range) -> bool:
    """These tasks have ended, or cannot go on until somebody acts."""
    if _is_on_a_node(job, span):
        return False
    waiting = why_waiting(scheduler, job, span)
    return waiting is None or waiting.stuck


def _is_on_a_node(job: Job, span: range) -> bool:
    return not job.phases_in(span).isdisjoint(("running",) if job.site else ("running", "leased"))


def _obstacle(scheduler: Scheduler, job: Job) -> str | None:
    """What blocks the job's dependencies for good, once none of them can make progress."""
    found = None
    to_visit, seen = list(job.awaiting), set(job.awaiting)
    for dependency in to_visit:
        other = scheduler.jobs[dependency.job]
        name = JobId(dependency.job, dependency.index)
        span = other.span_of(dependency.index) or other.everything
        phases = other.phases_in(span)
        if not phases.isdisjoint(("running", "leased")):
            return None
        if "pending" not in phases:
            found = f"job {name} is {'held' if 'held' in phases else 'lost'}"
        elif why_unsatisfiable(scheduler, other):
            found = f"job {name} fits no node"
        elif next(other.startable(span), None) is not None:
            return None
        else:
            to_visit += [further for further in other.awaiting if further not in seen]
            seen.update(other.awaiting)
    return found
