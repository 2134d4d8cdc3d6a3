"""Makes room for waiting jobs by displacing preemptible ones: as few as will do, newest first.

A pass over the pool as it would be without them shows who would start. So none is displaced for a
job that a limit or another's promise would then keep waiting.
"""

import math
from collections import Counter
from collections.abc import Iterator

from jobwise.model.job.spec import Resources
from jobwise.model.pool.queue import Job, Lease
from jobwise.scheduler.placing.backfill import Pass
from jobwise.scheduler.placing.calendar import Ask, Calendar, Promise
from jobwise.scheduler.placing.placement import Claim, Room, claim_on, most_ranks
from jobwise.scheduler.placing.ready import Kind
from jobwise.scheduler.policy.priority import Precedence
from jobwise.scheduler.state import State

MOST_CLAIMANTS = 256  # tasks for which room is made in one pass


class _Cleared(Calendar):
    """The pool without its preemptible jobs."""

    def __init__(self, state: State) -> None:
        super().__init__(state, state.now)
        self.movable: dict[str, list[Lease]] = {}
        for lease in sorted(state.spare.values(), key=lambda one: (not one.recalled, -one.id)):
            for share in lease.open_shares:
                self.movable.setdefault(share.node, []).append(lease)
        nodes = [name for name, node in state.cluster.nodes.items() if node.takes_work]
        self.rooms = {name: state.cluster.room_on(name) for name in nodes}
        self._cleared = {name: self._without_spares(name) for name in sorted(nodes, key=self._cost)}
        self.cpus_left = sum(max(room.cpus, 0) for room in self._cleared.values())

    def _cost(self, name: str) -> tuple[bool, int, int]:
        """Where room is already on its way first, then where most is free, then the newest."""
        first = next(iter(self.movable.get(name, ())), None)
        return not (first and first.recalled), -self.rooms[name].cpus, -first.id if first else 0

    @property
    def free_cpus(self) -> int:
        return self.cpus_left

    def _open_rooms(self) -> Iterator[Room]:
        return (room for room in self._cleared.values() if room.cpus > 0)

    def _room_now(self, name: str) -> Room:
        return self._cleared[name]

    def ask(self, job: Job, wanted: Resources) -> Ask:
        ask = super().ask(job, wanted)
        return ask._replace(length=ask.length + self._state.policy.preemption_grace)


class _Supposed(Pass):
    """A pass that notes who would start in a cleared pool."""

    calendar: _Cleared

    def __init__(self, state: State) -> None:
        super().__init__(state, state.now)
        self.calendar = _Cleared(state)
        self.starts: list[tuple[Job, Resources, list[Claim]]] = []
        self._lines: dict[Kind, Iterator[tuple[float, int]]] = {}

    @property
    def _has_handed_out_enough(self) -> bool:
        return len(self.starts) >= MOST_CLAIMANTS or self.calendar.free_cpus <= 0

    def _start(self, job: Job, kind: Kind, claims: list[Claim]) -> None:
        end = self._now + self.calendar.ask(job, kind.traits.wanted).length
        self.calendar.suppose(Promise(job, self._now, end, claims))
        self.calendar.cpus_left -= sum(claim.cpus for claim in claims)
        self._state.quotas.count(job, claims, 1)
        self.starts.append((job, kind.traits.wanted, claims))

    def _next_of(self, kind: Kind) -> Precedence | None:
        if kind not in self._lines:
            tasks_of = self._state.ready.tasks_of
            self._lines[kind] = (one for one in kind.jobs for _ in range(tasks_of(one[1])))
            next(self._lines[kind])  # the one that has just started
        entry = next(self._lines[kind], None)
        return entry and self.ranking.of(kind, entry)


def to_displace(state: State) -> tuple[list[tuple[Lease, Job]], float]:
    """Each lease that must go and for whom, and when to look again.

    Sets `state.clearing` and `state.claimants`.
    """
    if not state.spare or all(traits.is_spare for traits in state.ready.kinds):
        state.claimants.clear()
        return [], math.inf
    trial, going = _Supposed(state), list[tuple[Lease, Job]]()
    try:
        trial.run()
    finally:
        for job, _, claims in trial.starts:
            state.quotas.count(job, claims, -1)
    rooms, movable = trial.calendar.rooms, trial.calendar.movable
    for job, wanted, claims in trial.starts:
        for claim in claims:
            going += [(lease, job) for lease in _enough(job, wanted, claim, rooms, movable)]
            room = rooms[claim.node]  # whose free cards may be others than those supposed
            rooms[claim.node] = room.without(claim_on(room, wanted, claim.ranks), job.owner.uid)
    awaiting = {job.id for _, job in going}
    state.claimants = Counter(job.id for job, *_ in trial.starts if job.id in awaiting)
    if going:  # also the nodes that are clear already, or they would fill up in turn for ever
        state.clearing.update(claim.node for *_, claims in trial.starts for claim in claims)
    return [one for one in going if not one[0].displaced_by], trial.next_look


def _without(room: Room, leases: list[Lease]) -> Room:
    for lease in leases:
        room = room.after(next(share for share in lease.shares if share.node == room.name))
    return room


def _enough(
    job: Job,
    wanted: Resources,
    claim: Claim,
    rooms: dict[str, Room],
    movable: dict[str, list[Lease]],
) -> list[Lease]:
    """Takes them out of `movable`, and gives their room back on all their nodes."""
    going = list(movable.get(claim.node, []))
    room = _without(rooms[claim.node], going)
    if most_ranks(wanted, room) < claim.ranks:  # those before it have split the cards otherwise
        return []
    for lease in going[::-1]:  # the oldest is spared if it can be
        share = next(share for share in lease.shares if share.node == room.name)
        kept = room.without(Claim.of(share), rooms[claim.node].user)
        if kept.is_open_to(job.owner.uid) and most_ranks(wanted, kept) >= claim.ranks:
            room = kept
            going.remove(lease)
    for lease in going:
        for share in lease.open_shares:
            movable[share.node].remove(lease)
            if share.node in rooms:
                rooms[share.node] = rooms[share.node].after(share)
    return going
