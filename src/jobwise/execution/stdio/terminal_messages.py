"""What passes between a job's terminal, on its node, and the user's.

The messages travel in `run`'s streams, a line of JSON each, so they go wherever those do.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from jobwise.model.base import Value
from jobwise.model.failure.diagnosis import Diagnosis

T = TypeVar("T")


class Typed(Value, frozen=True, tag=True):
    data: bytes


class Resized(Value, frozen=True, tag=True):
    rows: int
    columns: int


class TerminalOpened(Value, frozen=True, tag="Opened"):
    """The job's terminal is open: from now on, every key is the job's."""


class Shown(Value, frozen=True, tag=True):
    data: bytes


class CrashExplained(Value, frozen=True, tag="Explained"):
    diagnosis: Diagnosis


class Suspend(Value, frozen=True, tag=True):
    """Ctrl-Z has stopped the job's command, and its user wants their own prompt back."""


class Closed(Value, frozen=True, tag=True):
    pass


ToJob = Typed | Resized
ToUser = TerminalOpened | Shown | CrashExplained | Suspend | Closed


def encode(message: ToJob | ToUser) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class Reader(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._decoder = msgspec.json.Decoder(kind)
        self._partial = b""

    def feed(self, data: bytes) -> Iterator[T]:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(msgspec.DecodeError):  # an earlier attempt had its start
                yield self._decoder.decode(line)
