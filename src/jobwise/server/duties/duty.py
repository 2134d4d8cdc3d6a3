"""What the parts of the server have in common that get things done through a clerk."""

import math
from collections.abc import Callable

from jobwise.scheduler.effects import Effects

Result = tuple[int | None, Callable[[], None]]  # with the job to hold, should it raise


class Duty:
    """Base class for duties. They act on what is committed, and change state via `results`."""

    def __init__(self) -> None:
        self.results: list[Result] = []  # for the next commit

    @property
    def due(self) -> float:
        """When it next wants a turn, on the monotonic clock."""
        return 0 if self.results else math.inf

    @property
    def is_in_the_middle(self) -> bool:
        """Whether even a server that was told to stop must wait for it."""
        return bool(self.results)

    @property
    def needs_the_server(self) -> bool:
        """Whether an idle server must stay for it."""
        return False

    def note(self, effects: Effects) -> None:
        """Takes in effects that have been committed."""

    def reset(self) -> None:
        """Starts again from the last commit. Results that were taken may have been dropped."""

    def send(self) -> None:
        """Ask the clerks for whatever is due."""
