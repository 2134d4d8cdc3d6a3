"""What the keepers of a job on several nodes tell each other. Node 0 is the head."""

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Step


class LinkMessage(Value, frozen=True, tag=True):
    pass


class Join(LinkMessage, frozen=True):
    node: int


class MemberReady(LinkMessage, frozen=True, tag="Ready"):
    """A member has its files, and can start."""


class Go(LinkMessage, frozen=True):
    scratch: bytes  # the head's


class Ping(LinkMessage, frozen=True):
    sent_at: float
    count_ranks: bool = False


class Ranks(Value, frozen=True):
    ended: frozenset[int] = frozenset()
    failures: int = 0
    alive: frozenset[tuple[int, int]] = frozenset()  # each with the size of its world


class Pong(LinkMessage, frozen=True):
    sent_at: float
    clock: float
    ranks: Ranks


class SampleNode(LinkMessage, frozen=True, tag="Sample"):
    rounds: int = 3


class NodeSampled(LinkMessage, frozen=True, tag="Sampled"):
    step: Step | None


class CommandEnded(LinkMessage, frozen=True):
    """A node's command has ended, in HTCondor's parallel universe."""


class HostRefused(LinkMessage, frozen=True):
    host: str


class Finish(LinkMessage, frozen=True):
    succeeded: bool = False


class Finished(LinkMessage, frozen=True):
    step: Step


class Farewell(LinkMessage, frozen=True):
    """The head has the member's step, so the member may leave."""


class SessionMessage(LinkMessage, frozen=True):
    """About one command that an agent asked for. The head passes it on to node `to`."""

    to: int
    session: tuple[int, int]  # the asking node, and its own count


class Spawn(SessionMessage, frozen=True):
    command: bytes
    cwd: bytes
    env: dict[bytes, bytes]


class Piece(SessionMessage, frozen=True):
    stream: int
    data: bytes  # empty at the stream's end


class Taken(SessionMessage, frozen=True):
    """The last piece is written, so the next may come; or nobody reads the stream any more."""

    stream: int
    wants_more: bool


class Exited(SessionMessage, frozen=True):
    status: int


class HangUp(SessionMessage, frozen=True):
    pass


ForSession = Spawn | Piece | Taken | Exited | HangUp
ToHead = (
    Join | MemberReady | Pong | NodeSampled | CommandEnded | HostRefused | Finished | ForSession
)
ToMember = Go | Ping | SampleNode | Finish | Farewell | ForSession
