"""What will be free on each node, and when: running leases, promised starts and reservations.

A calendar lives for one pass. It works a node out only when asked about it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from heapq import merge
from itertools import accumulate, groupby
from operator import itemgetter
from typing import NamedTuple

from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Reservation
from jobwise.model.pool.queue import Job
from jobwise.scheduler.placing import avoidance
from jobwise.scheduler.placing.estimates import Doubt
from jobwise.scheduler.placing.placement import (
    Claim,
    Preferences,
    Room,
    matches,
    most_ranks,
    named_nodes_needed,
    plan,
)
from jobwise.scheduler.state import State

MOMENT = 0.001  # a lease that should have ended by now is taken to end this soon
RESERVATION_NOTICE = 86400.0  # at least; a job with no time limit keeps off the nodes from then


class Ask(NamedTuple):
    job: Job
    wanted: Resources
    preferences: Preferences
    length: float
    doubt: Doubt
    only_on: frozenset[str] | None = None
    avoided: frozenset[str] = frozenset()  # nodes and cards


class Promise(NamedTuple):
    job: Job
    start: float
    end: float
    claims: list[Claim]
    tolerates: Doubt = Doubt.MUCH  # in the length of a job that is to be gone by its start

    def is_in_the_way(self, ask: Ask, start: float) -> bool:
        return start < self.end and (self.start < start + ask.length or ask.doubt > self.tolerates)


class _Leftovers(NamedTuple):
    """All that one request found, by which others like it are turned away at a glance."""

    rooms: list[Room]
    cpus: int
    best: Room

    def might_hold(self, wanted: Resources) -> bool:
        most = most_ranks(wanted, self.best)
        nodes = wanted.nodes or len(self.rooms)
        return wanted.total_cpus <= self.cpus and most * nodes >= wanted.total_ranks


class Calendar:
    def __init__(self, state: State, now: float, spare: bool = False) -> None:
        """`spare` is for preemptible jobs. For the others, those can be gone at any time."""
        self._yielding = {} if spare else state.spare
        self._supposed: list[Promise] = []
        self._state, self._cluster, self.now = state, state.cluster, now
        self._survey = state.cluster.survey
        self.promises: list[Promise] = []
        self.next_change = math.inf  # when a job stops avoiding a node
        self._promised: dict[str, list[tuple[Promise, Claim]]] = {}
        self._timelines: dict[str, tuple[list[float], list[Room]]] = {}
        self._leftovers: dict[object, _Leftovers] = {}
        self._empty: dict[object, _Leftovers] = {}
        self.reservations = {
            name: one for name, one in state.policy.reservations.items() if one.end > now
        }

    @property
    def free_cpus(self) -> int:
        return self._cluster.free_cpus

    def ask(self, job: Job, wanted: Resources) -> Ask:
        state = self._state
        confined = state.quotas.confinement(job) if state.is_limited(job) else None
        length, doubt = state.estimates.at_most(job, wanted)
        if (avoided := state.avoided(job, wanted, self.now)) and (
            change := avoidance.next_change(job, self.now)
        ):
            self.next_change = min(self.next_change, change)
        only_on = confined and confined[0]
        return Ask(job, wanted, state.preferences(job), length, doubt, only_on, avoided)

    def book(self, promise: Promise) -> None:
        self.promises.append(promise)
        self._set_aside(promise)

    def suppose(self, start: Promise) -> None:
        """Takes it that a job has started."""
        self._supposed.append(start)
        self._set_aside(start)

    def _set_aside(self, promise: Promise) -> None:
        for claim in promise.claims:
            self._promised.setdefault(claim.node, []).append((promise, claim))

    def unbook(self, promise: Promise) -> None:
        self.promises.remove(promise)
        for claim in promise.claims:
            self._promised[claim.node].remove((promise, claim))

    def note_start(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._timelines.pop(claim.node, None)

    def fit_now(self, ask: Ask) -> list[Claim] | None:
        if ask.wanted.total_cpus > self.free_cpus:
            return None
        outlook = self._outlook(ask)
        known = self._leftovers.get(outlook)
        if known and not known.might_hold(ask.wanted):
            return None
        found: list[Room] = []

        def rooms() -> Iterator[Room]:
            for candidate in known.rooms if known else self._open_rooms():
                room = self.room_for(ask, candidate.name, self.now)
                if room and room.cpus > 0:
                    found.append(room)
                    yield room

        claims = plan(ask.wanted, rooms(), ask.preferences)
        if claims is None:
            self._leftovers[outlook] = _leftovers(found)
        return claims

    def lacks_only_room(self, ask: Ask) -> bool:
        """Whether it could start now on empty nodes. If not, a promise would be wasted on it."""
        survey = self._survey
        if not survey.plan_when_empty(ask.job, ask.wanted, ask.preferences, as_it_is=True):
            return False
        if not (self.reservations or survey.allocation_ends or ask.only_on is not None):
            return True
        if (outlook := self._outlook(ask)) not in self._empty:
            nodes = (n for n in self._cluster.nodes.values() if self.may_use(ask, n.name, self.now))
            self._empty[outlook] = _leftovers([node.room(when_empty=True) for node in nodes])
        empty = self._empty[outlook]
        return empty.might_hold(ask.wanted) and bool(plan(ask.wanted, empty.rooms, ask.preferences))

    def earliest(self, ask: Ask, not_before: float = 0) -> tuple[float, list[Claim]] | None:
        """When and where it could start, were nothing else to start meanwhile."""
        wanted, able = ask.wanted, dict[str, tuple[Room, int]]()
        ranks, named, least = 0, set(wanted.including), named_nodes_needed(wanted)

        def look_at(name: str, at: float) -> bool:
            nonlocal ranks
            before = able.pop(name, (None, 0))
            room = self.room_for(ask, name, at)
            is_allowed = ask.preferences is None or name in ask.preferences
            most = most_ranks(wanted, room) if room and is_allowed else 0
            if room and most:
                able[name] = room, most
            ranks += most - before[1]
            return (room, most) == before

        for at, names in self._changes(ask):
            at = max(at, not_before)
            for name in names:
                look_at(name, at)
            if least and len(able.keys() & named) < least:  # a plan would go through every node
                continue
            while ranks >= wanted.total_ranks and len(able) >= (wanted.nodes or 1):
                # The last to come free first, which leaves the idle ones to other jobs.
                claims = plan(
                    wanted, (room for room, _ in reversed(able.values())), ask.preferences
                )
                if not claims:
                    break
                # They were seen at earlier times, and a promise may since have come into reach.
                if all([look_at(claim.node, at) for claim in claims]):  # noqa: C419 - each is due
                    return at, claims
        return None

    def room_for(self, ask: Ask, name: str, start: float) -> Room | None:
        """What the job could count on there for as long as it runs. None: it may not be there."""
        if not self.may_use(ask, name, start):
            return None
        uid = ask.job.owner.uid
        promised = [one for one in self._promised.get(name, ()) if one[0].is_in_the_way(ask, start)]
        room = self._room_at(name, start)
        # Room only shrinks when a promise begins.
        for at in {max(promise.start, start) for promise, _ in promised}:
            then = self._room_at(name, at)
            for promise, claim in promised:
                if promise.start <= at < promise.end:
                    then = then.without(claim, promise.job.owner.uid)
            room = room.and_also(then)
        if not room.is_open_to(uid):
            return None
        return room.less(ask.avoided) if ask.avoided else room

    def may_use(self, ask: Ask, name: str, start: float) -> bool:
        node = self._cluster.nodes[name]
        offer = node.offer
        if not (offer and node.takes_work and self._survey.allows(ask.job, offer)):
            return False
        if ask.only_on is not None and name not in ask.only_on:
            return False
        if offer.until and (
            start >= node.closes_at if ask.doubt else start + ask.length > offer.until
        ):
            return False
        return not self.reservations or not any(
            matches(name, one.nodes) for one in self.barring(ask, start).values()
        )

    def barring(self, ask: Ask, start: float) -> dict[str, Reservation]:
        """The reservations for others that it would run into."""
        length = ask.length
        if ask.doubt:
            length = max(length, RESERVATION_NOTICE, self._state.estimates.longest_run)
        return {
            name: one
            for name, one in self.reservations.items()
            if one.start < start + length and start < one.end and not one.admits(ask.job)
        }

    def awaited(self, claims: Iterable[Claim], start: float) -> set[int]:
        """The leases on those nodes that are expected to have ended by then."""
        nodes, ends = self._cluster.nodes, self._state.ends.of
        return {
            lease
            for claim in claims
            for lease in nodes[claim.node].shares
            if ends.get(lease, math.inf) <= start and lease not in self._yielding
        }

    def _outlook(self, ask: Ask) -> object:
        """Requests that agree in this are offered the same rooms."""
        survey, now = self._survey, self.now
        return (
            self._state.policy.queue_of(ask.job),
            survey.is_personal and ask.job.owner.uid,
            ask.only_on,
            ask.avoided,
            -1 if ask.doubt else bisect_left(survey.allocation_ends, now + ask.length),
            *(self.barring(ask, now) if self.reservations else ()),
            *((one.job.id, one.start) for one in self.promises if one.is_in_the_way(ask, now)),
        )

    def _open_rooms(self) -> Iterator[Room]:
        return self._cluster.open_rooms()

    def _room_now(self, name: str) -> Room:
        return self._cluster.room_on(name)

    def _without_spares(self, name: str) -> Room:
        shares = self._cluster.nodes[name].shares.items() if self._yielding else ()
        leaving = (share for lease, share in shares if lease in self._yielding)
        return reduce(Room.after, leaving, self._cluster.room_on(name))

    def _room_at(self, name: str, at: float) -> Room:
        if at <= self.now:
            return self._room_now(name)
        if name not in self._timelines:
            shares, ends = self._cluster.nodes[name].shares, self._state.ends.of
            order = sorted((ends[x], x) for x in shares if x in ends and x not in self._yielding)
            leaving = (shares[lease] for _, lease in order)
            rooms = accumulate(leaving, Room.after, initial=self._without_spares(name))
            self._timelines[name] = [end for end, _ in order], list(rooms)
        times, known = self._timelines[name]
        return known[bisect_right(times, at)]

    def _changes(self, ask: Ask) -> Iterator[tuple[float, Collection[str]]]:
        """Each time at which room may grow, with the nodes concerned."""
        leases, soon = self._state.leases.by_id, self.now + MOMENT
        yield self.now, [room.name for room in self._open_rooms()]
        if self._yielding:
            yield soon, {x.node: None for one in self._yielding.values() for x in one.open_shares}
        endings = (
            (max(end, soon), [share.node for share in leases[lease].open_shares])
            for end, lease in self._state.ends.in_order
        )
        booked = (*self.promises, *self._supposed)
        others = [(one.end, [claim.node for claim in one.claims]) for one in booked]
        others += [
            (one.end, [name for name in self._cluster.nodes if matches(name, one.nodes)])
            for one in self.reservations.values()
            if not one.admits(ask.job)
        ]
        first = itemgetter(0)
        for at, together in groupby(merge(endings, sorted(others), key=first), key=first):
            yield at, dict.fromkeys(name for _, names in together for name in names)


def _leftovers(rooms: list[Room]) -> _Leftovers:
    cards = [sorted(room.cards.values(), reverse=True) for room in rooms if room.cards]
    best = Room(
        "",
        max((room.cpus for room in rooms), default=0),
        max((room.memory for room in rooms), default=0),
        {
            str(place): max(free[place] for free in cards if place < len(free))
            for place in range(max(map(len, cards), default=0))
        },
        tenants=min((room.tenants for room in rooms), default=0),
    )
    return _Leftovers(rooms, sum(room.cpus for room in rooms), best)
