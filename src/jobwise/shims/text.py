"""Times, signals and ranges, as several schedulers write them."""

import signal
import time
from collections.abc import Iterable

from jobwise.dialects.values import signal_name


def clock(seconds: float, *, days: str = "") -> str:
    """A duration as 02:03:04. `days` separates whole days, or else hours go past 24."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if days and hours >= 24:
        return f"{hours // 24}{days}{hours % 24:02}:{minute:02}:{second:02}"
    return f"{hours:02}:{minute:02}:{second:02}"


def date(at: float | None, layout: str = "%a %b %e %H:%M:%S %Y", unknown: str = "") -> str:
    return unknown if at is None else time.strftime(layout, time.localtime(at))


def signal_number(text: str) -> int:
    return signal.Signals[f"SIG{signal_name(text)}"].value


def joined(spans: Iterable[range]) -> list[range]:
    """The ranges, with neighbours that count in ones made into one."""
    runs: list[range] = []
    for span in spans:
        span = span if len(span) > 1 else range(span.start, span.start + 1)
        if runs and runs[-1].step == span.step == 1 and runs[-1].stop == span.start:
            span = range(runs.pop().start, span.stop)
        runs.append(span)
    return runs
