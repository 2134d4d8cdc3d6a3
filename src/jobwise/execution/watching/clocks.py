"""Puts a step's moments on one clock, so that "which failed first" and "how long" have answers."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from jobwise.model.failure.evidence import Step

T = TypeVar("T")

_TIMES = frozenset({"at", "started_at", "ended_at"})


def on_our_clock(value: T, ahead: float) -> T:
    """A copy in which every moment is `ahead` seconds earlier."""
    shifted: T = _shift(value, lambda moment: moment - ahead)
    return shifted


def after_clock_was_set(step: Step, by: float, now: float) -> Step:
    """A copy in which what happened before the clock was put forward `by` seconds has moved too."""
    began = (step.started_at or now) + by

    def move(moment: float) -> float:
        was_before = moment == step.started_at or not began <= moment <= now
        return min(max(moment + by, began), now) if was_before else moment

    shifted: Step = _shift(step, move)
    return shifted


def _shift(value: Any, move: Callable[[float], float]) -> Any:
    if isinstance(value, tuple):
        return tuple(_shift(item, move) for item in value)
    if not isinstance(value, msgspec.Struct):
        return value
    fields = msgspec.structs.asdict(value).items()
    return type(value)(
        **{
            name: move(field) if name in _TIMES and field else _shift(field, move)
            for name, field in fields
        }
    )
