"""How a running task is getting on: how far it has got, and whether it has stopped moving."""

from jobwise.model.base import Value
from jobwise.model.units import format_duration


class Progress(Value, frozen=True):
    """A counter in a job's output."""

    done: float
    total: float
    unit: str = ""  # what it counts, or the label of its bar
    remaining: float | None = None  # seconds; None: its pace is not known

    @property
    def text(self) -> str:
        """`epoch 43 of 100`, `45%` or `43 of 100 (Training)`."""
        if self.unit == "%":
            return f"{self.done:g}%"
        count = f"{self.done:,.0f} of {self.total:,.0f}"
        if self.unit.isalpha() and self.unit.islower():
            return f"{self.unit} {count}"
        return f"{count} ({self.unit})" if self.unit else count


class Vitals(Value, frozen=True):
    """What is known of a running task without asking its node."""

    at: float
    elapsed: float
    progress: Progress | None = None
    stuck_since: float | None = None

    def progress_at(self, now: float) -> Progress | None:
        if (seen := self.progress) is None or seen.remaining is None:
            return seen
        left = None if self.stuck_since else max(seen.remaining - max(now - self.at, 0), 0)
        return Progress(seen.done, seen.total, seen.unit, left)


def progress_json(progress: Progress) -> dict[str, object]:
    counts = {"done": progress.done, "total": progress.total}
    whole = {name: int(value) if value % 1 == 0 else value for name, value in counts.items()}
    return {**whole, "unit": progress.unit, "remaining_s": progress.remaining}


def time_left_text(seconds: float) -> str:
    """An estimate, with no more digits than it deserves."""
    step = 600 if seconds >= 36000 else 60 if seconds >= 600 else 1
    return format_duration(max(round(seconds / step) * step, 1))
