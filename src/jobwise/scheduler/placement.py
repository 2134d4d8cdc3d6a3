"""Nodes, and which of their CPUs and memory are spoken for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from jobwise.model.queue import Job, Share
from jobwise.model.settings import NodeOffer


class Demand(NamedTuple):
    cpus: int
    memory: int | None

    @classmethod
    def of(cls, job: Job, position: int) -> "Demand":
        memory = job.raised_memory.get(position, job.resources.memory)
        return cls(job.resources.total_cpus, memory)


@dataclass(slots=True)
class Node:
    offer: NodeOffer | None = None  # None: known only from the leases that it holds
    epoch: str | None = None  # None: its worker is not connected
    busy_slots: set[int] = field(default_factory=set)
    busy_memory: int = 0

    @property
    def free_cpus(self) -> int:
        # After a node has shrunk, busy slots beyond its size still count against it.
        return max(self.offer.cpus - len(self.busy_slots), 0) if self.offer else 0

    @property
    def free_memory(self) -> int:
        return max(self.offer.memory - self.busy_memory, 0) if self.offer else 0


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}

    def node(self, name: str) -> Node:
        return self.nodes.setdefault(name, Node())

    def offers(self) -> list[NodeOffer]:
        return [node.offer for node in self.nodes.values() if node.offer and node.offer.cpus]

    def could_fit(self, demand: Demand) -> bool:
        """True also while there are no nodes, since the one that joins may be large enough."""
        offers = self.offers()
        return not offers or any(
            demand.cpus <= offer.cpus and (demand.memory or 0) <= offer.memory for offer in offers
        )

    def place(self, demand: Demand) -> tuple[Share, ...] | None:
        for name, node in self.nodes.items():
            has_room = demand.cpus <= node.free_cpus and (demand.memory or 0) <= node.free_memory
            if node.epoch and node.offer and has_room:
                free = (slot for slot in range(node.offer.cpus) if slot not in node.busy_slots)
                return (Share(name, node.epoch, tuple(islice(free, demand.cpus)), demand.memory),)
        return None

    def occupy(self, shares: Iterable[Share]) -> None:
        for share in shares:
            node = self.node(share.node)
            node.busy_slots.update(share.slots)
            node.busy_memory += share.memory or 0

    def vacate(self, shares: Iterable[Share]) -> None:
        for share in shares:
            node = self.nodes[share.node]
            node.busy_slots.difference_update(share.slots)
            node.busy_memory -= share.memory or 0
