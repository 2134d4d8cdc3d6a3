"""The nodes, and what of them is spoken for. A change to one node costs nothing for the others."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Access, Policy
from jobwise.model.pool.queue import Job, Share
from jobwise.model.pool.settings import NodeOffer
from jobwise.scheduler.placing.placement import (
    SEVERAL,
    Claim,
    NodeTraits,
    Preferences,
    Room,
    matches,
    plan,
)

MAX_FITS_KEPT = 10_000
MAX_PILOT_NODES = 10_000  # that one job is taken to be able to get from a site
# A job with no time limit does not start in the last minute of an allocation, or the last tenth
# of one under ten minutes.
CLOSING_SECONDS, CLOSING_PART = 60.0, 0.1

PilotKind = tuple[NodeOffer, float]  # a kind of node that a site could supply, and for how long


def empty_room(offer: NodeOffer, access: Access, traits: NodeTraits) -> Room:
    cards = {gpu.id: WHOLE_CARD for gpu in offer.gpus}
    return Room(offer.name, offer.cpus, offer.memory, cards, access, traits=traits)


class Node:
    def __init__(self, name: str, number: int, changed: Callable[["Node", bool], None]) -> None:
        self.name, self.number, self._changed = name, number, changed
        self.offer: NodeOffer | None = None  # None: known only from the leases that it holds
        self.access: Access = "shared"
        self.traits = NodeTraits(name, frozenset(), {})
        self.epoch: str | None = None  # None: its worker is not connected
        self.closes_at = math.inf  # to jobs with no time limit
        self.stays_for = math.inf  # from when it joined
        # By lease. An orphan is one given up as lost that turned out to be running still.
        self.shares: dict[int, Share] = {}
        self.orphans: set[int] = set()
        self._users: dict[int, int] = {}
        self._draining = False
        self._foreign_cards: frozenset[str] = frozenset()
        self.drain_reason: str | None = None
        self.card_faults: Mapping[str, str] = {}  # of those foreign cards that are out of use

    @property
    def draining(self) -> bool:
        return self._draining

    @draining.setter
    def draining(self, draining: bool) -> None:
        self._draining = draining
        self._changed(self, True)

    @property
    def foreign_cards(self) -> frozenset[str]:
        """The cards that are in use from outside the pool, or out of use."""
        return self._foreign_cards

    @foreign_cards.setter
    def foreign_cards(self, cards: frozenset[str]) -> None:
        self._foreign_cards = cards
        self._changed(self, True)

    @property
    def takes_work(self) -> bool:
        return bool(self.epoch and self.offer and not self._draining)

    def connect(self, epoch: str, now: float) -> None:
        until = self.offer and self.offer.until
        self.closes_at = (
            until - min(CLOSING_SECONDS, (until - now) * CLOSING_PART) if until else math.inf
        )
        self.stays_for = max(until - now, 0) if until else math.inf
        self.epoch = epoch
        self._changed(self, True)

    def disconnect(self) -> None:
        self.epoch = None
        self._changed(self, True)

    def put(self, lease: int, share: Share, uid: int = SEVERAL) -> None:
        self.shares[lease], self._users[lease] = share, uid
        self._changed(self, False)

    def drop(self, lease: int) -> None:
        del self.shares[lease], self._users[lease]
        self.orphans.discard(lease)
        self._changed(self, False)

    def room(self, *, when_empty: bool = False) -> Room:
        offer = self.offer or NodeOffer("", 0, 0)
        cards = {gpu.id: 0 if gpu.id in self._foreign_cards else WHOLE_CARD for gpu in offer.gpus}
        cpus, memory = offer.cpus, offer.memory
        if when_empty:
            return Room(self.name, cpus, memory, cards, self.access, traits=self.traits)
        # After a node has shrunk, busy slots beyond its size still count against it.
        for share in self.shares.values():
            cpus -= len(share.slots)
            memory -= share.memory or 0
            for card in share.cards:
                if card in cards:
                    cards[card] -= share.card_part
        tenants = [lease for lease, share in self.shares.items() if share.slots]  # no DAG's
        users = {self._users[lease] for lease in tenants}
        user = users.pop() if len(users) == 1 else SEVERAL
        return Room(
            self.name,
            max(cpus, 0),
            max(memory, 0),
            cards,
            self.access,
            len(tenants),
            user,
            self.traits,
        )


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pilot_kinds: Mapping[str, PilotKind] = {}
        self.version = 0  # rises at every change
        self._policy = Policy()
        self._stale: set[Node] = set()
        self._rooms: dict[str, Room] = {}
        self._open: dict[str, Room] = {}
        self._open_order: list[tuple[bool, int, str]] = []
        self._free_cpus = 0
        self._survey: ClusterSurvey | None = None

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = node = Node(name, len(self.nodes), self._changed)
            node.access = self.access_of(name)
        return self.nodes[name]

    def set_offer(self, name: str, offer: NodeOffer | None) -> None:
        node = self.node(name)
        node.offer, node.traits = offer, self.traits_of(offer or NodeOffer(name, 0, 0))
        self._changed(node, True)

    def set_policy(self, policy: Policy) -> None:
        self._policy, self._survey = policy, None
        for node in self.nodes.values():
            node.access = self.access_of(node.name)
            node.traits = self.traits_of(node.offer or NodeOffer(node.name, 0, 0))
            self._changed(node, True)

    def set_pilot_kinds(self, pilot_kinds: Mapping[str, PilotKind]) -> None:
        self.pilot_kinds, self._survey = dict(pilot_kinds), None

    def access_of(self, name: str) -> Access:
        rules = (one for pattern, one in self._policy.nodes.items() if matches(name, (pattern,)))
        return next((one.access for one in rules if one.access), self._policy.node_access)

    def traits_of(self, offer: NodeOffer) -> NodeTraits:
        """A node has the features of every pattern that it matches."""
        rules = (one for name, one in self._policy.nodes.items() if matches(offer.name, (name,)))
        features = frozenset(feature.lower() for one in rules for feature in one.features)
        return NodeTraits(offer.name, features, {card.id: card for card in offer.gpus})

    @property
    def survey(self) -> "ClusterSurvey":
        self._survey = self._survey or ClusterSurvey(self, self._policy)
        return self._survey

    def offers(self) -> list[NodeOffer]:
        return self.survey.offers

    @property
    def free_cpus(self) -> int:
        self._refresh()
        return self._free_cpus

    def open_rooms(self) -> Iterator[Room]:
        """Where work could start now. Nodes with cards come last, to keep their CPUs for those."""
        self._refresh()
        return (self._open[name] for _, _, name in self._open_order)

    def room_on(self, name: str) -> Room:
        self._refresh()
        return self._rooms.get(name) or self.nodes[name].room()

    def share(self, claim: Claim) -> Share:
        node = self.nodes[claim.node]
        busy = {slot for share in node.shares.values() for slot in share.slots}
        free = (slot for slot in range(node.offer.cpus if node.offer else 0) if slot not in busy)
        slots = tuple(islice(free, claim.cpus))
        return Share(
            claim.node,
            node.epoch or "",
            slots,
            claim.memory,
            claim.ranks,
            claim.cards,
            claim.card_part,
        )

    def _changed(self, node: Node, is_more_than_load: bool) -> None:
        self._stale.add(node)
        self.version += 1
        if is_more_than_load:
            self._survey = None

    def _refresh(self) -> None:
        while self._stale:
            node = self._stale.pop()
            if before := self._open.pop(node.name, None):
                self._free_cpus -= before.cpus
                entry = bool(before.cards), node.number, node.name
                del self._open_order[bisect_left(self._open_order, entry)]
            self._rooms[node.name] = room = node.room()
            if node.takes_work and room.cpus and not (room.access == "single-job" and room.tenants):
                self._open[node.name] = room
                self._free_cpus += room.cpus
                insort(self._open_order, (bool(room.cards), node.number, node.name))


class Capacity(NamedTuple):
    cpus: int
    gpus: int
    memory: int
    nodes: int
    is_shared: bool  # some node takes several jobs at once


class ClusterSurvey:
    """Facts about the cluster that hold until a node comes, goes or changes."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self._policy = cluster, policy
        self._nodes = [node for node in cluster.nodes.values() if node.offer and node.offer.cpus]
        self.offers = [node.offer for node in self._nodes if node.offer]
        self.cpus = sum(offer.cpus for offer in self.offers)
        self.most_memory = max((offer.memory for offer in self.offers), default=0)
        self.allocation_ends = sorted(offer.until for offer in self.offers if offer.until)
        self._stays = sorted(node.stays_for for node in self._nodes)
        self.is_personal = any(node.access == "single-user" for node in self._nodes) or any(
            offer.owner is not None
            for offer in (*self.offers, *(one for one, _ in cluster.pilot_kinds.values()))
        )
        self._fits: dict[object, list[Claim] | None] = {}
        self._capacities: dict[str, Capacity] = {}

    def capacity(self, queue: str) -> Capacity:
        if queue not in self._capacities:
            offers = [offer for offer in self.offers if self._serves(queue, offer)]
            self._capacities[queue] = Capacity(
                sum(offer.cpus for offer in offers),
                sum(len(offer.gpus) for offer in offers),
                sum(offer.memory for offer in offers),
                len(offers),
                any(self._cluster.nodes[offer.name].access != "single-job" for offer in offers),
            )
        return self._capacities[queue]

    def _serves(self, name: str, offer: NodeOffer) -> bool:
        queue = self._policy.queues.get(name)
        return not (queue and queue.nodes) or matches(offer.name, queue.nodes)

    def allows(self, job: Job, offer: NodeOffer) -> bool:
        is_open = offer.owner in (None, job.owner.uid)
        return is_open and self._serves(self._policy.queue_of(job), offer)

    def suits(self, job: Job, wanted: Resources, kind: PilotKind) -> bool:
        offer, length = kind
        return self.allows(job, offer) and (wanted.time_limit or 0) < length

    def plan_when_empty(
        self, job: Job, wanted: Resources, preferences: Preferences, *, as_it_is: bool = False
    ) -> list[Claim] | None:
        """A placement on empty nodes, with those that sites could add unless `as_it_is`."""
        pilot_kinds = [
            name
            for name, kind in self._cluster.pilot_kinds.items()
            if not as_it_is and self.suits(job, wanted, kind)
        ]
        shape, queue = replace(wanted, time_limit=None), self._policy.queue_of(job)
        # Without a site to say how long its nodes stay, a longer allocation may yet join.
        length = (wanted.time_limit or 0) if self._cluster.pilot_kinds else 0
        too_brief = bisect_left(self._stays, length)
        key = shape, queue, self.is_personal and job.owner.uid, as_it_is, too_brief, *pilot_kinds
        if preferences is None and key in self._fits:
            return self._fits[key]
        claims = plan(wanted, self._empty_rooms(job, length, as_it_is), preferences)
        for name in pilot_kinds:
            # What a job's own requirements make of such a node is known only once it has joined.
            claims = claims or plan(wanted, self.copies(name, wanted.total_ranks), None)
        if preferences is None and len(self._fits) < MAX_FITS_KEPT:
            self._fits[key] = claims
        return claims

    def fits_without(
        self, job: Job, wanted: Resources, preferences: Preferences, devices: frozenset[str]
    ) -> bool:
        """Whether the nodes that take work could hold it without these, were they empty."""
        rooms = self._empty_rooms(job, wanted.time_limit or 0, True)
        return plan(wanted, filter(None, (x.less(devices) for x in rooms)), preferences) is not None

    def could_fit(self, job: Job, wanted: Resources, preferences: Preferences) -> bool:
        """Whether some nodes could ever hold it. True while none is known, as one may yet join."""
        is_unknown = not (self.offers or self._cluster.pilot_kinds)
        return is_unknown or self.plan_when_empty(job, wanted, preferences) is not None

    def copies(self, kind: str, count: int) -> Iterable[Room]:
        offer, _ = self._cluster.pilot_kinds[kind]
        room = empty_room(
            offer, self._cluster.access_of(offer.name), self._cluster.traits_of(offer)
        )
        return (room._replace(name=str(number)) for number in range(min(count, MAX_PILOT_NODES)))

    def _empty_rooms(self, job: Job, length: float, as_it_is: bool) -> Iterator[Room]:
        for node, offer in zip(self._nodes, self.offers, strict=True):
            is_open = self.allows(job, offer) and (node.takes_work or not as_it_is)
            if is_open and node.stays_for >= length:
                yield (
                    node.room(when_empty=True)
                    if as_it_is
                    else empty_room(offer, node.access, node.traits)
                )
