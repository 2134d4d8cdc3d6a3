"""`Diagnosis`: what the rules conclude from `Evidence`."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.trace import Frame

Confidence = Literal["certain", "likely", "possible"]


class Diagnosis(Value, frozen=True):
    cause: str
    summary: str
    confidence: Confidence = "certain"
    signal: int | None = None
    rank: int | None = None
    node: str | None = None
    frames: tuple[Frame, ...] = ()
    evidence: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    also: tuple["Diagnosis", ...] = ()
    place: str | None = None  # such as "halo.c:88"; with the cause, it groups an array's failures
