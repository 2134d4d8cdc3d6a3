"""What a worker and its keepers tell each other. Outcomes travel by the journal, not by this."""

from jobwise.model.base import Value
from jobwise.model.job.gpu import Gpu
from jobwise.model.pool.queue import Share
from jobwise.model.pool.settings import Home
from jobwise.transport.calls import Answer, RoutedCall
from jobwise.transport.orders import Amend, Assign


class NodeSite(Value, frozen=True):
    """What a keeper needs to know of its node."""

    pool: str
    home: Home  # the pool's folder, on the server's machine
    files: Home  # where this node keeps snapshots
    folder: str  # for sockets
    server_host: str | None = None  # None: the server is on this machine
    address: str | None = None  # ours, on the way to the server


class Run(Value, frozen=True, tag=True):
    assignment: Assign
    place: int  # of this node among the lease's
    site: NodeSite
    journal: str
    scratch: bytes
    cpus: tuple[int, ...]
    cards: tuple[Gpu, ...] = ()

    @property
    def share(self) -> Share:
        return self.assignment.lease.shares[self.place]


class Restored(Value, frozen=True, tag=True):
    """The node's files are back after a clean-up. A new listening socket may come with this."""


class Nudge(Value, frozen=True, tag=True):
    """The journal has news."""


class CardsTaken(Value, frozen=True, tag=True):
    """Somebody outside the pool got to the lease's cards first."""

    cards: frozenset[str]


ToKeeper = Run | Restored | Amend | RoutedCall | Answer
FromKeeper = Nudge | CardsTaken | RoutedCall | Answer

# In every process of a lease, so that they can be found should their keeper be killed.
MARK_VARIABLE = b"JOBWISE_LEASE"


def mark(pool: str, lease: int, place: int) -> bytes:
    """The mark of a lease's processes, with the node's place, as nodes can share a machine."""
    return f"{pool}-{lease}.{place}".encode()


def cgroup_name(mark: bytes) -> str:
    return f"jobwise-{mark.decode()}"
