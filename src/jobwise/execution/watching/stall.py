"""Notices that a rank has died and `mpirun` has not, as happens with MPICH and Intel MPI.

A rank may also end early and in good order, while the others go on with work of their own. So a
job counts as stalled only when every remaining rank is waiting inside MPI.
"""

import re
from collections.abc import Iterable, Sequence

from jobwise.execution.nodes.messages import Ranks
from jobwise.execution.watching import tree
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.frames import MPI_LAUNCHER
from jobwise.model.failure.trace import Snapshot, Trace
from jobwise.system import procfs

GRACE = 10.0
_LAUNCHER = re.compile(MPI_LAUNCHER)
_MPI_LIBRARY = re.compile(r"/libmpi(?:ch)?\.so")


def ranks_here(trace: Trace, *, count_alive: bool) -> Ranks:
    ends = [end for end in trace.ends if end.process.rank is not None and not end.is_descendant]
    ended = frozenset(end.process.rank or 0 for end in ends)
    alive = set()
    for env in map(procfs.environment, tree.descendants() if count_alive else ()):
        size = env.get(b"OMPI_COMM_WORLD_SIZE") or env.get(b"PMI_SIZE", b"")
        if (rank := procfs.rank_in(env)) is not None and size.isdigit():
            alive.add((rank, int(size)))
    return Ranks(ended, sum(end.exit_code != 0 for end in ends), frozenset(alive))


def launchers_here() -> frozenset[int]:
    """The MPI launchers that run here, known by their programs, as a script has any name."""
    return frozenset(pid for pid in tree.descendants() if _LAUNCHER.fullmatch(tree.program_of(pid)))


class StallWatch:
    def __init__(self) -> None:
        self._suspect: tuple[frozenset[int], frozenset[tuple[int, int]]] | None = None
        self._failures = 0
        self._witnesses: frozenset[int] = frozenset()  # launchers alive at the latest failure
        self._due = 0.0
        self._grace = GRACE

    def is_due(
        self, now: float, nodes: Sequence[Ranks], launchers: frozenset[int], *, refusals: int
    ) -> bool:
        """Whether the same launchers have been short of the same ranks for the grace period."""
        alive = frozenset(rank for node in nodes for rank in node.alive)
        ended = {rank for node in nodes for rank in node.ended}
        if (failures := refusals + sum(node.failures for node in nodes)) != self._failures:
            self._failures, self._witnesses = failures, launchers
        has_seen_failure = bool(launchers & self._witnesses)
        if alive:
            sizes = {size for _, size in alive}
            missing = {rank for size in sizes for rank in range(size) if (rank, size) not in alive}
            is_short = bool(missing & ended or (missing and refusals and has_seen_failure))
        else:
            is_short = has_seen_failure
        suspect = (launchers, alive) if is_short and launchers else None
        if suspect != self._suspect:
            self._suspect, self._grace, self._due = suspect, GRACE, now + GRACE
        if suspect is None or now < self._due:
            return False
        self._grace *= 2  # should they turn out to be working, look ever more rarely
        self._due = now + self._grace
        return True


def all_wait_in_mpi(steps: Iterable[Step], alive: Iterable[Ranks]) -> bool:
    """Whether every rank was in an MPI call in every sample. One with no sample was not."""
    waiting: set[int | None] = set()
    for step in steps:
        rounds = [
            {one.process.rank for one in each if _is_in_mpi(one)} for each in step.trace.samples
        ]
        waiting |= set.intersection(*rounds) if rounds else set()
    return all(rank in waiting for node in alive for rank, _ in node.alive)


def _is_in_mpi(sample: Snapshot) -> bool:
    frames = (frame for stack in sample.stacks[:1] for frame in stack.frames)
    return any(_MPI_LIBRARY.search(frame.module or "") for frame in frames)
