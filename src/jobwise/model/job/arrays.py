"""Job arrays, kept as ranges whatever their size.

Users name a task by its *index*. Inside jobwise it has a *position*, 0 to size - 1, so that an
array with a step is as compact as any other.
"""

import re
from itertools import pairwise

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest

MAX_TASKS = 10_000_000
MAX_RANGES = 10_000
MAX_INDEX = 2**53


class Array(Value, frozen=True):
    ranges: tuple[tuple[int, int, int], ...]  # first, last (included), step; ascending, disjoint
    limit: int | None = None  # how many tasks may run at once

    def __len__(self) -> int:
        return sum((last - first) // step + 1 for first, last, step in self.ranges)

    def __bool__(self) -> bool:
        return bool(self.ranges)

    @property
    def bounds(self) -> tuple[int, int, int]:
        """The first index, the last, and the step of the first range."""
        return self.ranges[0][0], self.ranges[-1][1], self.ranges[0][2]

    def index_at(self, position: int) -> int:
        for first, last, step in self.ranges:
            size = (last - first) // step + 1
            if position < size:
                return first + position * step
            position -= size
        raise IndexError(position)

    def position_of(self, index: int) -> int | None:
        before = 0
        for first, last, step in self.ranges:
            indices = range(first, last + 1, step)
            if index in indices:
                return before + indices.index(index)
            before += len(indices)
        return None

    def check(self) -> None:
        if not 0 < len(self.ranges) <= MAX_RANGES:
            raise InvalidRequest(f"An array needs between 1 and {MAX_RANGES:,} ranges.")
        for first, last, step in self.ranges:
            if not 0 <= first <= last <= MAX_INDEX or step < 1:
                raise InvalidRequest(f"The array range {first}-{last}:{step} must count upwards.")
        for (first, last, _), (following, _, _) in pairwise(self.ranges):
            if following <= last:
                raise InvalidRequest(f"The array has {following} inside its range {first}-{last}.")
        if len(self) > MAX_TASKS:
            raise InvalidRequest(
                f"The array has {len(self):,} tasks; the limit is {MAX_TASKS:,}.",
                "Split it, or give each task more work.",
            )
        if self.limit is not None and self.limit < 1:
            raise InvalidRequest("An array's limit of running tasks must be 1 or more.")


def parse_array(text: str) -> Array:
    """Read `1-100`, `0-90:10`, `1,4,7-9` or any of them followed by `%LIMIT`."""
    wrong = InvalidRequest(f"{text!r} is not an array.", "Write it like 1-100, 0-90:10 or 1-100%4.")
    number = r"\s*([0-9]{1,15})\s*"
    body, percent, limit = text.partition("%")
    if percent and not re.fullmatch(number, limit):
        raise wrong
    ranges = []
    for part in body.split(","):
        match = re.fullmatch(f"{number}(?:-{number}(?::{number})?)?", part)
        if not match:
            raise wrong
        ranges.append((int(match[1]), int(match[2] or match[1]), int(match[3] or 1)))
    array = Array(tuple(sorted(set(ranges))), int(limit) if percent else None)
    array.check()
    return array
