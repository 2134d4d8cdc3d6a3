"""A DAG: its nodes, and the order among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class DagScript(NamedTuple):
    argv: tuple[str, ...]
    defer: tuple[int, int] | None = None  # at this status it is run again, after so many seconds


@dataclass(eq=False, slots=True)
class DagNode:
    name: str  # empty for one that only joins many parents to many children
    file: str = ""
    folder: str = ""
    inline: str | None = None  # in place of the file's text
    is_dag: bool = False
    is_noop: bool = False
    is_done: bool = False
    variables: dict[str, str] = field(default_factory=dict)  # that its file may override
    fixed: dict[str, str] = field(default_factory=dict)  # that override its file
    pre: DagScript | None = None
    post: DagScript | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    abort: tuple[int, int] | None = None  # its status, and then the DAG's
    priority: int = 0
    category: str | None = None
    parents: int = 0
    children: list["DagNode"] = field(default_factory=list)


@dataclass
class Dag:
    nodes: list[DagNode] = field(default_factory=list)
    final: DagNode | None = None
    limits: dict[str, int] = field(default_factory=dict)  # of jobs at once, by category
    notes: dict[str, None] = field(default_factory=dict)

    @property
    def named(self) -> list[DagNode]:
        return [node for node in (*self.nodes, self.final) if node and node.name]

    def link(self, parents: Sequence[DagNode], children: Sequence[DagNode]) -> None:
        """A thousand parents of a thousand children make two thousand edges, not a million."""
        if min(len(parents), len(children)) > 2:
            self.nodes.append(join := DagNode("", is_noop=True))
            self.link(parents, [join])
            parents = [join]
        for parent in parents:
            parent.children += children
        for child in children:
            child.parents += len(parents)

    def in_order(self) -> Iterator[DagNode]:
        """Parents first. Nodes in a cycle, or below one, are left out."""
        waits, ready = (
            {node: node.parents for node in self.nodes},
            [x for x in self.nodes if not x.parents],
        )
        for node in ready:
            yield node
            for child in node.children:
                waits[child] -= 1
                ready += [] if waits[child] else [child]

    def cycle(self) -> list[str]:
        ordered = set(self.in_order())
        stuck = [node for node in self.nodes if node not in ordered]
        parent_of = {child: node for node in stuck for child in node.children}
        path: dict[DagNode, int] = {}
        node = next(iter(stuck), None)
        while node and node not in path:
            path[node], node = len(path), parent_of[node]
        names = [one.name for one in list(path)[path[node] :][::-1] if one.name] if node else []
        return [*names, *names[:1]]

    def as_dot(self) -> Iterator[str]:
        """The lines of a graph for Graphviz."""
        numbers = {node: n for n, node in enumerate(filter(None, (*self.nodes, self.final)))}
        yield "digraph dag {"
        for node, number in numbers.items():
            label = node.name.replace("\\", "\\\\").replace('"', '\\"')
            yield f'  n{number} [label="{label}"{"" if label else ", shape=point"}];'
            yield from (f"  n{number} -> n{numbers[child]};" for child in node.children)
        yield "}"


def below(nodes: Iterable[DagNode]) -> list[DagNode]:
    """Their descendants, the nearest first."""
    found = list(dict.fromkeys(child for node in nodes for child in node.children))
    seen = set(found)
    for node in found:
        new = [child for child in dict.fromkeys(node.children) if child not in seen]
        seen.update(new)
        found += new
    return [node for node in found if node.name]
