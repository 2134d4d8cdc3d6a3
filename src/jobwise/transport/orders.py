"""What the server and a worker tell each other. Each message is safe to repeat.

Any of them may be lost. When a worker connects it says `Hello` and reports its whole journal, and
the server sends again whatever has not taken effect.
"""

from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Entry
from jobwise.model.pool.queue import Lease, Share
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.users import User
from jobwise.transport.calls import Answer, RoutedCall


class OrderMessage(Value, frozen=True, tag=True):
    pass


class Drain(OrderMessage, frozen=True):
    """With `draining` false, the node and all its cards go back to work."""

    draining: bool = True
    then_leave: bool = False
    reason: str | None = None
    card: str | None = None  # only this one is taken out of use


class Condition(OrderMessage, frozen=True):
    draining: bool = False
    leaving: bool = False  # so cancel the jobs that it still has
    foreign_cards: frozenset[str] = frozenset()
    reason: str | None = None  # for draining
    drained_cards: dict[str, str] = {}  # each with its reason
    lost_cards: dict[str, str] = {}  # likewise, by the driver's word

    def after(self, order: Drain) -> "Condition":
        if order.card is not None:
            reason = order.reason or "drained"
            return replace(self, drained_cards=self.drained_cards | {order.card: reason})
        return replace(self, draining=True, leaving=order.then_leave, reason=order.reason)


class Hello(OrderMessage, frozen=True):
    offer: NodeOffer
    epoch: str
    pid: int
    condition: Condition
    leases: dict[int, Share | None] = {}  # in its journal, each with its share while it runs
    is_own: bool = False  # the server started it
    is_remote: bool = False  # it joined over the network, and may not see the server's files
    uid: int = 0  # only root's can run other users' jobs
    run: str = ""  # new at each `worker start`, as a pid need not be; empty for the server's own


class Report(OrderMessage, frozen=True):
    node: str
    job: int
    lease: int
    entries: tuple[Entry, ...]
    final: bool = False  # with these, every task of the lease is accounted for


class Goodbye(OrderMessage, frozen=True):
    """The node leaves the pool."""


class Welcome(OrderMessage, frozen=True):
    pass


class Assign(OrderMessage, frozen=True):
    lease: Lease
    spec: JobSpec
    items: dict[int, bytes] = {}
    # For a lease on several nodes of a pool that listens: its own secret, and the server's address.
    seed: bytes | None = None
    listen_host: str | None = None
    lost_after: float = 0  # how long a peer may be silent
    user: User | None = None  # to run as, in a shared pool
    followers: tuple["Assign", ...] = ()  # the rest of its batch, abridged


class Amend(OrderMessage, frozen=True):
    """The lease has been recalled, and some of its tasks perhaps cancelled."""

    lease: Lease


class Settled(OrderMessage, frozen=True):
    """The final reports of these leases are committed."""

    leases: list[int]


class Rejoin(OrderMessage, frozen=True):
    """The server has lost track: say `Hello` again."""


class Leave(OrderMessage, frozen=True):
    """Exit now. Keepers go on, and the next worker finds them."""

    reason: str


FromWorker = Hello | Condition | Report | Goodbye | RoutedCall | Answer
FromServer = Welcome | Assign | Amend | Settled | Rejoin | Drain | Leave | RoutedCall | Answer
