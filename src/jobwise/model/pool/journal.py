"""What a node writes down about a lease, and then reports. Each entry is safe to repeat."""

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Step
from jobwise.model.job.progress import Vitals
from jobwise.model.pool.queue import Ending, Ruling, State


class Started(Value, frozen=True, tag=True):
    """A task is about to start. One without this entry has certainly not run."""

    position: int
    at: float
    outputs: tuple[bytes, ...] = ()  # as in `Step`
    nodes: tuple[str, ...] = ()  # at a site, which chooses them itself


class Ended(Value, frozen=True, tag=True):
    position: int
    step: Step
    cause: str = "ok"
    reason: str | None = None  # tells failures of one cause apart; the column `place` holds it
    others: tuple[Step, ...] = ()  # on the lease's other nodes
    ruling: Ruling | None = None
    assisting: bool = False  # written on one of those, where it is not the task's outcome
    node: str | None = None  # of several, the one where it first failed
    hardware: str | None = None  # the fault, if it is one that no program can cause

    @property
    def state(self) -> State:
        step = self.step
        if step.lost:
            return "lost"
        if step.stop and step.stop.reason == "cancelled":
            return "cancelled"
        is_whole = all(one.is_whole and not one.transfer_failure for one in (step, *self.others))
        if step.exit_code == 0 and is_whole and not step.stop:
            return "completed"
        return "lost" if any(other.lost for other in self.others) else "failed"

    @property
    def ending(self) -> Ending:
        return Ending(self.state, self.step.exit_code, self.step.signal, self.cause)

    @classmethod
    def lost(
        cls, position: int, node: str, reason: str, now: float, *, node_failed: bool
    ) -> "Ended":
        step = Step(node, ended_at=now, lost=reason, node_failed=node_failed)
        return cls(position, step, "node-failure" if node_failed else "lost-exit-status")


class Returned(Value, frozen=True, tag=True):
    """These tasks have not started, and never will under this lease."""

    positions: tuple[int, ...]
    fault: str | None = None


class Listening(Value, frozen=True, tag=True):
    """The head of a lease on several nodes waits here for the others."""

    endpoint: str


class Reading(Value, frozen=True, tag="Progress"):
    """News of a running task: how it is getting on, or its memory, for a periodic policy."""

    position: int
    memory: int | None = None
    vitals: Vitals | None = None


Entry = Started | Ended | Returned | Listening | Reading
