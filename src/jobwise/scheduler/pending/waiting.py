"""Says why a job has not started, and whether waiting longer could change that."""

import math
from collections.abc import Container

from msgspec.structs import replace

from jobwise.model.failure.evidence import Waiting
from jobwise.model.ids import JobId
from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.text import counted, first_few
from jobwise.model.units import format_duration, format_size
from jobwise.scheduler import sites
from jobwise.scheduler.pending.forecast import Forecast
from jobwise.scheduler.pending.shortage import MAX_JOBS_NAMED, shortage
from jobwise.scheduler.scheduler import Scheduler

NO_FEATURES = "This pool gives its nodes no features, so the file's have no effect."


def why_waiting(
    scheduler: Scheduler, job: Job, span: range, now: float | None = None
) -> Waiting | None:
    """Why these tasks wait, or None. With `now` it adds a forecast, which costs a pass."""
    if waiting := _why_not_ready(scheduler, job, span):
        return waiting
    if "pending" not in job.phases_in(span):
        return None
    if not (scheduler.cluster.offers() or scheduler.cluster.pilot_kinds):
        return Waiting("no-nodes")
    plain = shortage(scheduler, job, scheduler.now if now is None else now) or Waiting("behind")
    return plain if now is None else Forecast(scheduler, job, now).explain(plain)


def _why_not_ready(scheduler: Scheduler, job: Job, span: range) -> Waiting | None:
    phases = job.phases_in(span)
    if job.site and ("leased" in phases or next(job.startable(span), None) is not None):
        return sites.why_waiting(job, scheduler.leases.of(job.id))
    if "pending" not in phases:
        if "held" in phases:
            return Waiting("held", detail=job.hold_reason, stuck=True)
        return Waiting("starting") if "leased" in phases else None
    if job.id in scheduler.deferred:
        return Waiting("begin", starts_at=job.begins_at)
    if job.id in scheduler.unmatched:
        return Waiting("starting")
    if misfit := why_unsatisfiable(scheduler, job):
        return misfit
    if next(job.startable(span), None) is None:
        obstacle = _obstacle(scheduler, job)
        awaited = tuple(dependency.job for dependency in job.waits.awaiting)[:MAX_JOBS_NAMED]
        return Waiting("dependency", awaited, detail=obstacle, stuck=obstacle is not None)
    if job.array and job.array.limit and len(scheduler.leases.of(job.id)) >= job.array.limit:
        return Waiting("array-limit")
    return None if job.id in scheduler.ready else Waiting("starting")


def why_unsatisfiable(scheduler: Scheduler, job: Job) -> Waiting | None:
    cluster, wanted = scheduler.cluster, job.next_request
    survey = cluster.survey
    if job.site or job.is_dag:
        return None
    if objection := scheduler.objection(job, wanted):
        return Waiting("limit", detail=objection, stuck=True)
    if survey.could_fit(job, wanted, scheduler.preferences(job)):
        return None
    offers = [offer for offer in survey.offers if survey.allows(job, offer)]
    lengths = [
        length for offer, length in cluster.pilot_kinds.values() if survey.allows(job, offer)
    ]
    if survey.could_fit(job, wanted, None):
        detail = "no node meets its requirements"
    elif unmet := _unmet(scheduler, job, wanted):
        detail = unmet
    elif lengths and survey.could_fit(job, replace(wanted, time_limit=None), None):
        asked, longest = format_duration(wanted.time_limit or 0), format_duration(max(lengths))
        detail = f"it asks for {asked}, and the nodes that sites supply stay for {longest}"
    elif lengths:
        detail = "neither the pool nor its sites have nodes with all that it asks for"
    elif not offers:
        detail = "no node is open to its owner and its queue"
    else:
        is_limited = len(offers) < len(survey.offers)
        detail = _shortfall(wanted, offers) + (
            ", counting the nodes open to it" if is_limited else ""
        )
    return Waiting("unsatisfiable", detail=detail, stuck=True)


def _unmet(scheduler: Scheduler, job: Job, wanted: Resources) -> str | None:
    """The wish for certain nodes or cards, without which it would fit."""
    survey, rules = scheduler.cluster.survey, scheduler.policy.nodes.values()
    known = ", ".join(sorted({feature for one in rules for feature in one.features})) or "none"
    cards = ", ".join(sorted({x.name for one in survey.offers for x in one.gpus if x.name}))
    features = " and ".join(" or ".join(term) for term in wanted.features)
    size = format_size(wanted.gpu_memory or 0)
    wishes: dict[str, tuple[object, str]] = {
        "only_on": ((), f"it fits on none of {first_few(wanted.only_on, 4)}"),
        "including": ((), f"it must have {first_few(wanted.including, 4)} among its nodes"),
        "never_on": ((), "it excludes the nodes that it would fit on"),
        "features": ((), f"too few nodes have the feature {features} (the pool has {known})"),
        "gpu_type": (
            None,
            f"too few cards are of the type {wanted.gpu_type}: the pool has {cards}",
        ),
        "gpu_memory": (None, f"too few cards have {size} of memory"),
    }
    for name, (nothing, text) in wishes.items():
        if getattr(wanted, name):
            wanted = replace(wanted, **{name: nothing})
            if survey.could_fit(job, wanted, None):
                return text
    return None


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


def is_settled(scheduler: Scheduler, job: Job, span: range, passing: Container[int] = ()) -> bool:
    """Whether these tasks have ended, or cannot go on until somebody acts.

    The holds of the jobs in `passing` may end by themselves.
    """
    if _is_on_a_node(job, span):
        return False
    waiting = _why_not_ready(scheduler, job, span)
    if passing and waiting and waiting.stuck and waiting.reason == "dependency":
        return _obstacle(scheduler, job, passing) is not None
    return waiting.stuck if waiting else "pending" not in job.phases_in(span)


def _is_on_a_node(job: Job, span: range) -> bool:
    return not job.phases_in(span).isdisjoint(("running",) if job.site else ("running", "leased"))


def _obstacle(scheduler: Scheduler, job: Job, passing: Container[int] = ()) -> str | None:
    """What blocks the job's dependencies for good, once none of them can make progress."""
    found = None
    to_visit, seen = list(job.waits.awaiting), set(job.waits.awaiting)
    for dependency in to_visit:
        other = scheduler.jobs[dependency.job]
        name = JobId(dependency.job, dependency.index)
        span = other.span_of(dependency.index) or other.everything
        phases = other.phases_in(span)
        if other.id in passing or not phases.isdisjoint(("running", "leased")):
            return None
        if "pending" not in phases:
            found = f"job {name} is {'held' if 'held' in phases else 'lost'}"
        elif misfit := why_unsatisfiable(scheduler, other):
            found = (
                f"job {name} {'is over a limit' if misfit.reason == 'limit' else 'fits no node'}"
            )
        elif next(other.startable(span), None) is not None:
            return None
        else:
            to_visit += [further for further in other.waits.awaiting if further not in seen]
            seen.update(other.waits.awaiting)
    return found
