"""Makes room for a waiting job by displacing preemptible ones: as few as will do, newest first."""

from collections.abc import Iterator

from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job, Lease
from jobwise.scheduler.placing.calendar import Calendar
from jobwise.scheduler.placing.placement import Claim, Room, most_ranks, plan
from jobwise.scheduler.policy.priority import Ranking
from jobwise.scheduler.state import State

MOST_CLAIMANTS = 256  # tasks for which room is made in one pass


def to_displace(state: State) -> Iterator[tuple[Lease, Job]]:
    """Each lease that must go, and for whom. Sets `state.clearing` to the nodes being cleared."""
    calendar = Calendar(state, state.now)
    movable: dict[str, list[Lease]] = {}
    for lease in sorted(state.spare.values(), key=lambda one: (not one.recalled, -one.id)):
        for share in lease.open_shares:
            movable.setdefault(share.node, []).append(lease)
    rooms = {name: node.room() for name, node in state.cluster.nodes.items() if node.takes_work}
    for job, wanted in _claimants(state):
        ask = calendar.ask(job, wanted)
        cleared = (
            _without(room, movable.get(name, []))
            for name, room in rooms.items()
            if name not in ask.avoided and calendar.may_use(ask, name, state.now)
        )
        # Where room is already on its way first, and then where most is free.
        order = sorted(cleared, key=lambda x: (x.name not in state.clearing, -rooms[x.name].cpus))
        for claim in plan(wanted, order, ask.preferences) or ():
            for lease in _enough(wanted, claim, rooms, movable):
                state.clearing.add(claim.node)
                if not lease.displaced_by:
                    yield lease, job
            rooms[claim.node] = rooms[claim.node].without(claim, job.owner.uid)


def _claimants(state: State) -> Iterator[tuple[Job, Resources]]:
    kinds = state.ready.foremost(state.policy.backfill.look_ahead)
    left = MOST_CLAIMANTS
    for rank in sorted(
        Ranking(state, state.now).of_all([x for x in kinds if not x.traits.is_spare])
    ):
        job, wanted = state.jobs[rank.job], rank.kind.traits.wanted
        if state.quotas.apply and state.quotas.breach(job, state.needs(job, wanted)):
            continue
        # A limit may let only one more of its tasks start.
        count = min(1 if state.quotas.apply else rank.kind.tasks, left)
        yield from [(job, wanted)] * count
        left -= count


def _without(room: Room, leases: list[Lease]) -> Room:
    for lease in leases:
        room = room.after(next(share for share in lease.shares if share.node == room.name))
    return room


def _enough(
    wanted: Resources, claim: Claim, rooms: dict[str, Room], movable: dict[str, list[Lease]]
) -> list[Lease]:
    """Takes them out of `movable`, and gives their room back on all their nodes."""
    going = list(movable.get(claim.node, []))
    for lease in going[::-1]:  # the oldest is spared if it can be
        rest = [one for one in going if one is not lease]
        if most_ranks(wanted, _without(rooms[claim.node], rest)) >= claim.ranks:
            going = rest
    for lease in going:
        for share in lease.open_shares:
            movable[share.node].remove(lease)
            if share.node in rooms:
                rooms[share.node] = rooms[share.node].after(share)
    return going
