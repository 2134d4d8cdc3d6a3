"""Says why a job has not started, and whether waiting longer could change that."""

from jobwise.model.evidence import Waiting
from jobwise.model.ids import JobId
from jobwise.model.queue import Job
from jobwise.scheduler.placement import Demand
from jobwise.scheduler.scheduler import Scheduler

MAX_JOBS_NAMED = 8


def why_waiting(scheduler: Scheduler, job: Job, span: range) -> Waiting | None:
    """None when none of these tasks waits."""
    phases = job.phases_in(span)
    if "pending" not in phases:
        if "held" in phases:
            return Waiting("held", detail=job.hold_reason, stuck=True)
        return Waiting("starting") if "leased" in phases else None

    if misfit := why_unsatisfiable(scheduler, job):
        return misfit
    if job.awaiting:
        obstacle = _obstacle(scheduler, job)
        awaited = tuple(dependency.job for dependency in job.awaiting)[:MAX_JOBS_NAMED]
        return Waiting("dependency", awaited, detail=obstacle, stuck=obstacle is not None)
    if job.array and job.array.limit and len(scheduler.leases_of(job.id)) >= job.array.limit:
        return Waiting("array-limit")
    cluster = scheduler.cluster
    if not cluster.offers():
        return Waiting("no-nodes")
    nodes = [node for node in cluster.nodes.values() if node.epoch]
    if not nodes:
        return Waiting("starting")
    if cluster.place(_next_demand(job)):
        ahead = tuple(other for other in scheduler.ready[:MAX_JOBS_NAMED] if other < job.id)
        return Waiting("behind", ahead) if ahead else Waiting("starting")
    running = sorted({lease.job for lease in scheduler.leases.values()})
    return Waiting(
        "resources",
        tuple(running[:MAX_JOBS_NAMED]),
        cpus=max(node.free_cpus for node in nodes),
        memory=max(node.free_memory for node in nodes),
    )


def why_unsatisfiable(scheduler: Scheduler, job: Job) -> Waiting | None:
    if scheduler.cluster.could_fit(_next_demand(job)):
        return None
    largest = max(scheduler.cluster.offers(), key=lambda offer: (offer.cpus, offer.memory))
    return Waiting("unsatisfiable", cpus=largest.cpus, memory=largest.memory, stuck=True)


def is_settled(scheduler: Scheduler, job: Job, span: range) -> bool:
    """These tasks have ended, or cannot go on until somebody acts."""
    if _is_on_a_node(job, span):
        return False
    waiting = why_waiting(scheduler, job, span)
    return waiting is None or waiting.stuck


def _is_on_a_node(job: Job, span: range) -> bool:
    return not job.phases_in(span).isdisjoint(("running", "leased"))


def _next_demand(job: Job) -> Demand:
    return Demand.of(job, next(iter(job.tasks.get("pending", ())), 0))


def _obstacle(scheduler: Scheduler, job: Job) -> str | None:
    """What blocks the job's dependencies for good, once none of them can make progress."""
    found = None
    to_visit, seen = list(job.awaiting), set(job.awaiting)
    for dependency in to_visit:
        other = scheduler.jobs[dependency.job]
        name = JobId(dependency.job, dependency.index)
        span = other.span_of(dependency.index) or other.everything
        phases = other.phases_in(span)
        if _is_on_a_node(other, span):
            return None
        if "pending" not in phases:
            found = f"job {name} is {'held' if 'held' in phases else 'lost'}"
        elif why_unsatisfiable(scheduler, other):
            found = f"job {name} fits no node"
        elif not other.awaiting:
            return None
        else:
            to_visit += [further for further in other.awaiting if further not in seen]
            seen.update(other.awaiting)
    return found
