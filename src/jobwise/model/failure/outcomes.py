"""How a task and its attempts ended, in so little that a million can be compared."""

from jobwise.model.base import Value
from jobwise.model.failure.causes import Cause
from jobwise.model.job.spec import Dialect

# A task that ended for one of these would have done so on any node.
_NOT_THE_NODES = (Cause.OK, Cause.CANCELLED, Cause.PREEMPTED, Cause.OUT_OF_MEMORY)


def may_be_the_nodes(state: str, cause: str | None) -> bool:
    return state == "failed" and cause not in _NOT_THE_NODES


def card_on(node: str, card: str) -> str:
    """A card's name. Where nodes and cards are counted together, each is called a device."""
    return f"GPU {card} of {node}"


def node_and_card(device: str) -> tuple[str, str | None]:
    card, is_card, node = device.removeprefix("GPU ").partition(" of ")
    return (node, card) if is_card and device.startswith("GPU ") else (device, None)


class AttemptSummary(Value, frozen=True):
    state: str
    cause: str | None = None
    nodes: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()  # as `card_on` names them
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None

    @property
    def seconds(self) -> float:
        return max(self.ended_at - self.started_at, 0) if self.started_at and self.ended_at else 0


class Outcome(Value, frozen=True):
    """A task or a job, of the pool, of a site or of a log."""

    id: str
    state: str  # a `State`, or "unknown" for a log that tells of no end
    cause: str | None = None
    reason: str = ""  # as `reason_of` gives it; it may hold secrets, and is never shown
    attempts: tuple[AttemptSummary, ...] = ()
    parameters: dict[str, str] = {}  # that somebody chose to vary
    circumstances: dict[str, str] = {}  # such as its name, its folder and the words of its command
    count: int = 1  # of the tasks that it stands for: millions may be cancelled at once
    user: str | None = None
    cpus: int = 1
    gpus: float = 0
    continues: bool = False  # from a checkpoint, after its time limit
    scheduler: Dialect | None = None  # None: the pool, or not known

    @property
    def has_failed(self) -> bool:
        """It has ended, and was cancelled, failed, or hid a failure."""
        return self.state in ("failed", "lost", "cancelled") or (
            self.state == "completed" and self.cause not in (None, Cause.OK)
        )

    @property
    def ended_at(self) -> float | None:
        return self.attempts[-1].ended_at if self.attempts else None


class Period(Value, frozen=True):
    since: float | None = None
    until: float | None = None

    def holds(self, at: float | None) -> bool:
        """What has not ended belongs to any period that reaches the present."""
        if at is None:
            return self.until is None
        return (self.since or 0) <= at and (self.until is None or at < self.until)
