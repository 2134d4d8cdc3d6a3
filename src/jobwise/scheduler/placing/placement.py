"""What is to be had on a node, and where a request fits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

from jobwise.model.failure.outcomes import card_on
from jobwise.model.job.gpu import WHOLE_CARD, Gpu, is_of_type
from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Access
from jobwise.model.pool.queue import Share

SEVERAL = -1  # in place of a uid

# The nodes that a job's requirements allow, each with its rank. None: all, equally.
Preferences = Mapping[str, float] | None


class Claim(NamedTuple):
    node: str
    ranks: int
    cpus: int
    memory: int | None
    cards: tuple[str, ...]
    card_part: int

    @classmethod
    def of(cls, share: Share) -> "Claim":
        cpus = len(share.slots)
        return cls(share.node, share.ranks, cpus, share.memory, share.cards, share.card_part)


class NodeTraits(NamedTuple):
    """What a job may ask of a node, apart from room."""

    name: str
    features: frozenset[str]
    cards: dict[str, Gpu]

    def suit(self, wanted: Resources) -> bool:
        if wanted.only_on and not matches(self.name, wanted.only_on):
            return False
        has_features = not any(
            self.features.isdisjoint(map(str.lower, term)) for term in wanted.features
        )
        return has_features and not matches(self.name, wanted.never_on)


@lru_cache(maxsize=100_000)
def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Room(NamedTuple):
    name: str
    cpus: int
    memory: int
    cards: dict[str, int]
    access: Access = "shared"
    tenants: int = 0  # leases that are there
    user: int = SEVERAL  # whose they are
    traits: NodeTraits | None = None  # None: it stands for the best of many nodes

    def is_open_to(self, uid: int) -> bool:
        return self.access != "single-user" or not self.tenants or self.user == uid

    def without(self, claim: Claim, uid: int) -> "Room":
        return Room(
            self.name,
            self.cpus - claim.cpus,
            self.memory - (claim.memory or 0),
            self._cards_with(claim.cards, -claim.card_part),
            self.access,
            self.tenants + 1,
            SEVERAL if self.tenants and self.user != uid else uid,
            self.traits,
        )

    def less(self, devices: frozenset[str]) -> "Room | None":
        """The room without these nodes and cards."""
        if self.name in devices:
            return None
        cards = self.cards.items()
        return self._replace(
            cards={x: 0 if card_on(self.name, x) in devices else n for x, n in cards}
        )

    def after(self, share: Share) -> "Room":
        """The room once that share has been given back."""
        return Room(
            self.name,
            self.cpus + len(share.slots),
            self.memory + (share.memory or 0),
            self._cards_with(share.cards, share.card_part),
            self.access,
            self.tenants - 1,
            self.user,
            self.traits,
        )

    def and_also(self, other: "Room") -> "Room":
        """What is to be had at both of two times."""
        users = {room.user for room in (self, other) if room.tenants}
        return Room(
            self.name,
            min(self.cpus, other.cpus),
            min(self.memory, other.memory),
            {card: min(free, other.cards[card]) for card, free in self.cards.items()},
            self.access,
            max(self.tenants, other.tenants),
            users.pop() if len(users) == 1 else SEVERAL,
            self.traits,
        )

    def _cards_with(self, cards: tuple[str, ...], part: int) -> dict[str, int]:
        if not cards:
            return self.cards
        return {card: free + part if card in cards else free for card, free in self.cards.items()}


def plan(wanted: Resources, rooms: Iterable[Room], preferences: Preferences) -> list[Claim] | None:
    """All the nodes that the job needs, or none. It gets as few as will do, and the first such."""
    if wanted.exclusive:  # it takes all of a node, so waste the least
        rooms = sorted(rooms, key=lambda room: room.cpus)
    if preferences is not None:
        allowed = (room for room in rooms if room.name in preferences)
        rooms = sorted(allowed, key=lambda room: -preferences[room.name])
    chosen = (_with_named if wanted.including else _first_that_do)(wanted, rooms)
    spread = _spread([most for _, most in chosen], wanted.total_ranks)
    if spread is None:
        return None
    return [claim_on(room, wanted, own) for (room, _), own in zip(chosen, spread, strict=True)]


def _first_that_do(wanted: Resources, rooms: Iterable[Room]) -> list[tuple[Room, int]]:
    """Each with the most ranks that it could take."""
    ranks, count = wanted.total_ranks, wanted.nodes or 1
    able, chosen = [], []
    for room in rooms:
        if most := most_ranks(wanted, room):
            able.append((room, most))
            if most * count >= ranks:
                chosen.append((room, most))
                if len(chosen) == count:
                    return chosen
    count = wanted.nodes or _fewest_nodes([most for _, most in able], ranks) or 0
    if not 0 < count <= len(able):
        return []
    chosen = [entry for entry in able if entry[1] * count >= ranks][:count]
    return chosen if len(chosen) == count else sorted(able, key=lambda entry: -entry[1])[:count]


def _with_named(wanted: Resources, rooms: Iterable[Room]) -> list[tuple[Room, int]]:
    """The nodes that it must have, and the largest of the others. With too few ranks, some."""
    names, ranks = set(wanted.including), wanted.total_ranks
    able = [(room, most) for room in rooms if (most := most_ranks(wanted, room))]
    named = [entry for entry in able if entry[0].name in names]
    others = sorted((x for x in able if x[0].name not in names), key=lambda entry: -entry[1])
    least = named_nodes_needed(wanted)
    if len(named) < least:
        return []
    chosen = sorted(named, key=lambda entry: -entry[1])[:least]
    if wanted.nodes:
        chosen += others[: wanted.nodes - least]
        return chosen if len(chosen) == wanted.nodes else []
    if (missing := ranks - sum(most for _, most in chosen)) > 0:
        chosen += others[: _fewest_nodes([most for _, most in others], missing) or 0]
    return chosen


def named_nodes_needed(wanted: Resources) -> int:
    return min(len(set(wanted.including)), wanted.nodes or wanted.total_ranks)


def wants_gpus(wanted: Resources) -> bool:
    return bool(wanted.gpus or wanted.gpus_per_rank)


def most_ranks(wanted: Resources, room: Room) -> int:
    needs_it_whole = wanted.exclusive or room.access == "single-job"
    if (needs_it_whole and room.tenants) or (wanted.memory or 0) > room.memory:
        return 0
    is_choosy = wanted.only_on or wanted.never_on or wanted.features
    if is_choosy and room.traits and not room.traits.suit(wanted):
        return 0
    cpus = room.cpus
    if wanted.memory_per_cpu and not wanted.memory:
        cpus = min(cpus, room.memory // wanted.memory_per_cpu)
    most = min((cpus - wanted.spare_cpus) // wanted.cpus, wanted.ranks_per_node or cpus)
    if not wants_gpus(wanted):
        return max(most, 0)
    usable = len(_usable_cards(wanted, room))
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


def _usable_cards(wanted: Resources, room: Room) -> dict[str, int]:
    """With the part that it would take of each. A declared card, being unknown, will do."""
    parts = dict.fromkeys(room.cards, _card_part(wanted))
    for name, card in (
        room.traits.cards.items() if room.traits and (wanted.gpu_type or wanted.gpu_memory) else ()
    ):
        if wanted.gpu_memory:
            share = wanted.gpu_memory / card.memory if card.memory else 1
            parts[name] = max(parts[name], math.ceil(share * WHOLE_CARD))
        if wanted.gpu_type and card.name and not is_of_type(card.name, wanted.gpu_type):
            del parts[name]
    return {name: part for name, part in parts.items() if part <= room.cards[name]}


def claim_on(room: Room, wanted: Resources, ranks: int) -> Claim:
    cpus = ranks * wanted.cpus + wanted.spare_cpus
    memory = wanted.memory or (wanted.memory_per_cpu and wanted.memory_per_cpu * cpus)
    parts = _usable_cards(wanted, room) if wants_gpus(wanted) else {}
    # Fill a shared card before starting on another, which keeps whole ones free.
    usable = sorted(parts, key=lambda card: (room.cards[card], -parts[card]))
    cards = usable[: math.ceil(wanted.gpus) or wanted.gpus_per_rank * ranks]
    part = parts[cards[0]] if cards else WHOLE_CARD
    return Claim(
        room.name, ranks, room.cpus if wanted.exclusive else cpus, memory, tuple(cards), part
    )
