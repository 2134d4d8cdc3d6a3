"""Nodes, what of them is spoken for, and where a request fits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import NamedTuple

from jobwise.model.queue import Share
from jobwise.model.settings import NodeOffer
from jobwise.model.spec import Resources

WHOLE_CARD = 1000  # a card is shared in thousandths, so that sums are exact

# The nodes that a job's requirements allow, each with its rank. None: all, equally.
Preferences = Mapping[str, float] | None


class Room(NamedTuple):
    """What is to be had on one node."""

    name: str
    cpus: int
    memory: int
    cards: dict[str, int]
    is_whole: bool  # nothing else is there

    def without(self, claim: "Claim") -> "Room":
        cards = {
            card: max(free - claim.card_part * (card in claim.cards), 0)
            for card, free in self.cards.items()
        }
        memory = max(self.memory - (claim.memory or 0), 0)
        return Room(self.name, max(self.cpus - claim.cpus, 0), memory, cards, is_whole=False)


class Claim(NamedTuple):
    node: str
    ranks: int
    cpus: int
    memory: int | None
    cards: tuple[str, ...]
    card_part: int


def plan(wanted: Resources, rooms: Iterable[Room], preferences: Preferences) -> list[Claim] | None:
    """All the nodes that the job needs, or none. It gets as few as will do."""
    ranks, rank_of = wanted.total_ranks, (preferences or {}).get
    allowed = [room for room in rooms if preferences is None or room.name in preferences]
    allowed.sort(key=lambda room: -rank_of(room.name, 0))
    able = [(room, most) for room in allowed if (most := _most_ranks(wanted, room))]
    count = wanted.nodes or _fewest_nodes([most for _, most in able], ranks)
    if not count or len(able) < count:
        return None
    chosen = [entry for entry in able if entry[1] >= math.ceil(ranks / count)][:count]
    if len(chosen) < count:
        chosen = sorted(able, key=lambda entry: -entry[1])[:count]
    spread = _spread([most for _, most in chosen], ranks)
    if spread is None:
        return None
    return [_claim(wanted, room, own) for (room, _), own in zip(chosen, spread, strict=True)]


def _most_ranks(wanted: Resources, room: Room) -> int:
    if (wanted.exclusive and not room.is_whole) or (wanted.memory or 0) > room.memory:
        return 0
    cpus = room.cpus
    if wanted.memory_per_cpu and not wanted.memory:
        cpus = min(cpus, room.memory // wanted.memory_per_cpu)
    most = min((cpus - wanted.spare_cpus) // wanted.cpus, wanted.ranks_per_node or cpus)
    usable = sum(free >= _card_part(wanted) for free in room.cards.values())
    if wanted.gpus > usable:
        return 0
    if wanted.gpus_per_rank and not wanted.gpus:
        most = min(most, usable // wanted.gpus_per_rank)
    return max(most, 0)


def _fewest_nodes(capacities: list[int], ranks: int) -> int | None:
    for count, most in enumerate(sorted(capacities, reverse=True), 1):
        if (ranks := ranks - most) <= 0:
            return count
    return None


def _spread(capacities: Sequence[int], ranks: int) -> list[int] | None:
    """As evenly as the nodes allow."""
    if sum(capacities) < ranks:
        return None
    spread = [min(most, ranks // len(capacities)) for most in capacities]
    left = ranks - sum(spread)
    for place in cycle(range(len(spread))):
        if not left:
            break
        if spread[place] < capacities[place]:
            spread[place] += 1
            left -= 1
    return spread


def _card_part(wanted: Resources) -> int:
    return max(int(wanted.gpus * WHOLE_CARD), 1) if 0 < wanted.gpus < 1 else WHOLE_CARD


def _claim(wanted: Resources, room: Room, ranks: int) -> Claim:
    cpus = ranks * wanted.cpus + wanted.spare_cpus
    memory = wanted.memory or (wanted.memory_per_cpu and wanted.memory_per_cpu * cpus)
    part = _card_part(wanted)
    # Fill a shared card before starting on another, which keeps whole ones free.
    usable = sorted(
        (card for card, free in room.cards.items() if free >= part), key=room.cards.__getitem__
    )
    cards = usable[: math.ceil(wanted.gpus) or wanted.gpus_per_rank * ranks]
    return Claim(
        room.name, ranks, room.cpus if wanted.exclusive else cpus, memory, tuple(cards), part
    )


@dataclass(slots=True)
class Node:
    offer: NodeOffer | None = None  # None: known only from the leases that it holds
    epoch: str | None = None  # None: its worker is not connected
    draining: bool = False
    foreign_cards: frozenset[str] = frozenset()  # in use from outside the pool
    # By lease. A stray is one given up as lost that turned out to be running still.
    shares: dict[int, Share] = field(default_factory=dict)
    strays: set[int] = field(default_factory=set)

    def room(self, *, when_empty: bool = False) -> Room:
        offer = self.offer or NodeOffer("", 0, 0)
        cards = {gpu.id: WHOLE_CARD * (gpu.id not in self.foreign_cards) for gpu in offer.gpus}
        cpus, memory = offer.cpus, offer.memory
        # After a node has shrunk, busy slots beyond its size still count against it.
        for share in () if when_empty else self.shares.values():
            cpus -= len(share.slots)
            memory -= share.memory or 0
            for card in cards.keys() & share.cards:
                cards[card] -= share.card_part
        return Room(offer.name, max(cpus, 0), max(memory, 0), cards, when_empty or not self.shares)


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._fits: dict[Resources, bool] = {}
        self.prospects: list[NodeOffer] = []

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = Node()
        return self.nodes[name]

    def set_offer(self, name: str, offer: NodeOffer | None) -> None:
        self.node(name).offer = offer
        self._fits.clear()

    def offers(self) -> list[NodeOffer]:
        return [node.offer for node in self.nodes.values() if node.offer and node.offer.cpus]

    def rooms(self, *, when_empty: bool = False) -> dict[str, Room]:
        """Of the nodes that take work now."""
        return {
            name: node.room(when_empty=when_empty)
            for name, node in self.nodes.items()
            if node.epoch and node.offer and not node.draining
        }

    def could_fit(self, wanted: Resources, preferences: Preferences = None) -> bool:
        """Were every known node up and empty. True while there is none, as one may yet join."""
        if preferences is None and wanted in self._fits:
            return self._fits[wanted]
        rooms = [Node(offer).room() for offer in self.offers()]
        rooms += [Node(one).room() for one in self.prospects] * min(wanted.total_ranks, 1000)
        fits = not rooms or plan(wanted, rooms, preferences) is not None
        if preferences is None and len(self._fits) < 10_000:
            self._fits[wanted] = fits
        return fits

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
