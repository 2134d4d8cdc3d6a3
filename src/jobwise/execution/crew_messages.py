"""What the keepers of a job on several nodes tell each other. Node 0 is the head."""

from jobwise.model.base import Value
from jobwise.model.evidence import Step


class Message(Value, frozen=True, tag=True):
    pass


class Join(Message, frozen=True):
    node: int


class Ready(Message, frozen=True):
    """The member has its files."""


class Go(Message, frozen=True):
    scratch: bytes  # the head's


class Ping(Message, frozen=True):
    sent_at: float
    count_ranks: bool = False


class Ranks(Value, frozen=True):
    ended: frozenset[int] = frozenset()
    failures: int = 0
    alive: frozenset[tuple[int, int]] = frozenset()  # each with the size of its world


class Pong(Message, frozen=True):
    sent_at: float
    clock: float
    ranks: Ranks


class Sample(Message, frozen=True):
    pass


class Sampled(Message, frozen=True):
    step: Step | None


class CommandEnded(Message, frozen=True):
    """In HTCondor's parallel universe, where every node runs the command."""


class HostRefused(Message, frozen=True):
    host: str


class Finish(Message, frozen=True):
    succeeded: bool = False


class Finished(Message, frozen=True):
    step: Step


class Farewell(Message, frozen=True):
    """The head has the member's step."""


class SessionMessage(Message, frozen=True):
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
ToHead = Join | Ready | Pong | Sampled | CommandEnded | HostRefused | Finished | ForSession
ToMember = Go | Ping | Sample | Finish | Farewell | ForSession
