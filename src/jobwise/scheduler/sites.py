"""The scheduler's part in sites: leases for jobs that go there, and the demand for pilots."""

from collections.abc import Collection
from itertools import chain, islice

from jobwise.model.failure.evidence import Waiting
from jobwise.model.pool.journal import Ended, Started
from jobwise.model.pool.queue import Job, Lease
from jobwise.scheduler.placing.placement import Room, plan
from jobwise.scheduler.state import State

MAX_PLACEMENTS = 2000


def demand(state: State, kind: str, most: int) -> int:
    """How many such nodes the waiting jobs would fill, packed oldest first and all at once."""
    survey, known = state.cluster.survey, state.cluster.pilot_kinds.get(kind)
    if not known:
        return 0
    unused = list(survey.copies(kind, most))[::-1]
    used: dict[str, Room] = {}  # those that still have a free CPU
    count = placements = 0
    kinds = state.ready.foremost(state.policy.backfill.look_ahead)
    for shape in sorted(kinds, key=lambda shape: shape.jobs[0]):
        job, wanted = state.jobs[shape.jobs[0][1]], shape.traits.wanted
        if not survey.suits(job, wanted, known):
            continue
        uid, needs, placed = job.owner.uid, state.needs(job, wanted), 0
        while placed < shape.tasks and unused:
            if state.quotas.breach(job, needs.times(placed + 1)):
                break
            shared = (room for room in used.values() if room.is_open_to(uid))
            fresh = islice(reversed(unused), wanted.total_ranks)
            claims = plan(wanted, chain(shared, fresh), None)
            if not claims:
                break
            for claim in claims:
                if claim.node not in used:
                    used[claim.node] = unused.pop()
                    count += 1
                used[claim.node] = room = used[claim.node].without(claim, uid)
                if not room.cpus:
                    del used[claim.node]
            placed += 1
            placements += 1
            if placements == MAX_PLACEMENTS:  # the rest are taken to pack as these did
                return min(
                    max(count * (placements - placed + shape.tasks) // placements, count), most
                )
    return count


def nodes_of(entry: Started | Ended) -> tuple[str, ...]:
    if isinstance(entry, Started):
        return entry.nodes or ("",)
    return tuple(dict.fromkeys(step.node for step in (entry.step, *entry.others)))


def why_waiting(job: Job, leases: Collection[Lease]) -> Waiting:
    lease = max(leases, key=lambda lease: lease.id, default=None)
    if lease is None or not (lease.receipt or lease.remark):
        return Waiting("starting")
    where = f"at {job.site}" + (f", as its job {lease.receipt}" if lease.receipt else "")
    detail = f"{where}: {lease.remark}" if lease.remark else where
    return Waiting("site", detail=detail, stuck=lease.stuck)
