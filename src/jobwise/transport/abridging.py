"""Leaves out of a series of jobs each submitter that repeats the one before: most of a spec."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from jobwise.model.job.context import Context

if TYPE_CHECKING:
    from jobwise.transport.orders import Assign
    from jobwise.transport.requests import Submit

M = TypeVar("M", "Assign", "Submit")

_AS_BEFORE = Context()


def abridged(messages: Iterable[M]) -> Iterator[M]:
    before = None
    for message in messages:
        if (submitter := message.spec.submitter) == before:
            yield replace(message, spec=replace(message.spec, submitter=_AS_BEFORE))
        else:
            yield message
        before = submitter


def in_full(messages: Iterable[M]) -> Iterator[M]:
    before = _AS_BEFORE
    for message in messages:
        if message.spec.submitter == _AS_BEFORE:
            yield replace(message, spec=replace(message.spec, submitter=before))
        else:
            before = message.spec.submitter
            yield message
