"""Bounds on the work that one answer takes, so that the server soon turns to its other clients."""

from collections.abc import Generator, Iterator
from typing import TypeVar

from jobwise.model.job.spec import JobSpec
from jobwise.model.units import KIB

ROWS_PER_PAGE = 500
TEXT_PER_ROW = 2 * KIB  # a longer row counts as several
TASKS_PER_STEP = 5000  # where each takes little more than a row of the database

T = TypeVar("T")
# Work with a short result, which pauses at each `yield` for the server to take a turn.
Steps = Generator[None, None, T]


class PageBudget:
    """The room that is left in one part of a long listing. The client asks for the next."""

    def __init__(self) -> None:
        self.room = ROWS_PER_PAGE

    @property
    def is_full(self) -> bool:
        return self.room <= 0

    def add_row(self, text_size: int = 0) -> None:
        self.room -= 1 + text_size // TEXT_PER_ROW

    def add_spec(self, spec: JobSpec) -> None:
        self.add_row(sum(map(len, (*spec.argv, *spec.env.values(), *spec.submitter.env.values()))))


def in_steps(span: range) -> Iterator[range]:
    return (span[at : at + TASKS_PER_STEP] for at in range(0, len(span), TASKS_PER_STEP))
