"""Which of a DAG's nodes may start next. It does no I/O, and costs the same for each node."""

from collections import Counter, defaultdict
from collections.abc import Container
from heapq import heappop, heappush

from jobwise.dialects.htcondor.dags import Dag, DagNode

Entry = tuple[int, int, DagNode]


class DagOrder:
    def __init__(self, dag: Dag, done: Container[str]) -> None:
        self._limits, self._running = dag.limits, Counter[str | None]()
        self._ready: list[Entry] = []
        self._held_back = defaultdict[str | None, list[Entry]](list)  # by their category's limit
        self._waits = {node: node.parents for node in dag.nodes}
        self._priority = {node: node.priority for node in dag.named}
        self._places = {node: n for n, node in enumerate(dag.named)}
        self.done = {node for node in dag.nodes if node.is_done or node.name in done}
        for node in self.done:
            for child in node.children:
                self._waits[child] -= 1
        for node in [x for x in dag.nodes if not self._waits[x] and x not in self.done]:
            self.offer(node)

    def offer(self, node: DagNode) -> None:
        if node.name:
            heappush(self._ready, (-self._priority[node], self._places[node], node))
        else:
            self.complete(node)

    def take(self) -> DagNode | None:
        while self._ready:
            entry = heappop(self._ready)
            category = entry[2].category
            if 0 < self._limits.get(category or "", 0) <= self._running[category]:
                heappush(self._held_back[category], entry)
            else:
                self._running[category] += 1
                return entry[2]
        return None

    def give_back(self, node: DagNode) -> None:
        """It no longer counts against its category."""
        self._running[node.category] -= 1
        if waiting := self._held_back[node.category]:
            heappush(self._ready, heappop(waiting))

    def complete(self, node: DagNode) -> None:
        self.done.add(node)
        for child in node.children:
            self._waits[child] -= 1
            if not self._waits[child] and child not in self.done:
                self.offer(child)
