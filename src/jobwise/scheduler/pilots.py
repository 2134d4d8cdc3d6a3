"""How many nodes of a kind that a site could supply the waiting jobs have a use for."""

from itertools import chain, islice

from jobwise.scheduler.placement import Room, plan
from jobwise.scheduler.state import State

MAX_PLACEMENTS = 2000


def demand(state: State, prospect: str, most: int) -> int:
    """Packs them onto such nodes, oldest first, as if all were to run at once."""
    survey, known = state.cluster.survey, state.cluster.prospects.get(prospect)
    if not known:
        return 0
    unused = list(survey.copies(prospect, most))[::-1]
    used: dict[str, Room] = {}  # those that still have a free CPU
    count = placements = 0
    kinds = state.ready.foremost(state.policy.backfill.look_ahead)
    for kind in sorted(kinds, key=lambda kind: kind.jobs[0]):
        job, wanted = state.jobs[kind.jobs[0][1]], kind.traits.wanted
        if not survey.suits(job, wanted, known):
            continue
        uid, needs, placed = job.owner.uid, state.needs(job, wanted), 0
        while placed < kind.tasks and unused:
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
                    max(count * (placements - placed + kind.tasks) // placements, count), most
                )
    return count
