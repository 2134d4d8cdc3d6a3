"""What the server and a worker tell each other. Each message is safe to repeat.

Any of them may be lost. When a worker connects it says `Hello` and reports its whole journal, and
the server sends again whatever has not taken effect.
"""

from jobwise.model.base import Value
from jobwise.model.evidence import Step
from jobwise.model.journal import Entry
from jobwise.model.queue import Lease
from jobwise.model.settings import NodeOffer
from jobwise.model.spec import JobSpec


class Message(Value, frozen=True, tag=True):
    pass


class Hello(Message, frozen=True):
    offer: NodeOffer
    epoch: str
    pid: int
    leases: tuple[int, ...] = ()


class Report(Message, frozen=True):
    job: int
    lease: int
    entries: tuple[Entry, ...]
    final: bool = False  # with these, every task of the lease is accounted for


class Inspected(Message, frozen=True):
    ticket: int
    step: Step | None  # None: that attempt is no longer running


class Assign(Message, frozen=True):
    lease: Lease
    spec: JobSpec
    items: dict[int, bytes] = {}


class Amend(Message, frozen=True):
    """The lease has been recalled, and some of its tasks perhaps cancelled."""

    lease: Lease


class Inspect(Message, frozen=True):
    ticket: int
    lease: int
    position: int


class Settled(Message, frozen=True):
    """The lease's final report is committed, so its journal may go."""

    lease: int


class Rejoin(Message, frozen=True):
    """The server has lost track: say `Hello` again."""


class Leave(Message, frozen=True):
    reason: str


FromWorker = Hello | Report | Inspected
FromServer = Assign | Amend | Inspect | Settled | Rejoin | Leave
