"""Puts another node's step on this node's clock, so that "which failed first" has an answer."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_TIMES = frozenset({"at", "started_at", "ended_at"})


def on_our_clock(value: T, ahead: float) -> T:
    """A copy in which every moment is `ahead` seconds earlier."""
    shifted: T = _shift(value, ahead)
    return shifted


def _shift(value: Any, ahead: float) -> Any:
    if isinstance(value, tuple):
        return tuple(_shift(item, ahead) for item in value)
    if not isinstance(value, msgspec.Struct):
        return value
    fields = msgspec.structs.asdict(value).items()
    return type(value)(
        **{
            name: field - ahead if name in _TIMES and field else _shift(field, ahead)
            for name, field in fields
        }
    )
