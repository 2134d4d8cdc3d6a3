"""What the parts of the server have in common that get things done through a clerk."""

import math
from collections.abc import Callable

from jobwise.scheduler.effects import Effects

Result = tuple[int | None, Callable[[], None]]  # with the job to hold, should it raise


class Duty:
    """It acts only on what is committed, and changes state only through `results`."""

    def __init__(self) -> None:
        self.results: list[Result] = []  # for the next commit

    @property
    def due(self) -> float:
        """When it next wants a turn, on the monotonic clock."""
        return 0 if self.results else math.inf

    @property
    def is_in_the_middle(self) -> bool:
        """Even a server that was told to stop waits for this."""
        return bool(self.results)

    @property
    def needs_the_server(self) -> bool:
        """An idle server stays for this."""
        return False

    def note(self, effects: Effects) -> None:
        """They have been committed."""

    def reset(self) -> None:
        """The results so far were not committed."""

    def send(self) -> None:
        """Ask the clerks for whatever is due."""
