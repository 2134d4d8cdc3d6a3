"""The grid of a sweep: one task for each combination of values, the last axis changing fastest.

A task's values follow from its position, so a grid costs no more to keep than its axes.
"""

import math
import re
from collections import Counter

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import MAX_TASKS
from jobwise.model.text import as_text

MAX_AXES, MAX_COLUMNS = 32, 256
NAME = "[A-Za-z_][A-Za-z0-9_]{0,63}"
VARIABLE_PREFIX = b"JOBWISE_EACH_"
_RESERVED = ("index", "item")


class Axis(Value, frozen=True):
    name: str
    values: tuple[bytes, ...]
    is_column: bool = False  # of a table; all of those together are one axis, and come first

    @property
    def variable(self) -> bytes:
        return VARIABLE_PREFIX + self.name.upper().encode()


Grid = tuple[Axis, ...]


def grid_size(grid: Grid) -> int:
    return math.prod(len(x.values) for n, x in enumerate(grid) if not (n and x.is_column))


def values_at(grid: Grid, position: int) -> list[bytes]:
    values = []
    for axis in reversed(grid):
        position, place = (position,) * 2 if axis.is_column else divmod(position, len(axis.values))
        values.append(axis.values[place])
    return values[::-1]


def parse_axis(text: str) -> tuple[str, list[str]]:
    r"""Read `lr=0.1,0.01`, where `\,` is a comma inside a value."""
    name, equals, rest = text.partition("=")
    if not equals:
        raise InvalidRequest(f"--each {text!r} has no values.", "Write it like lr=0.1,0.01.")
    values = [value.strip().replace("\\,", ",") for value in re.split(r"(?<!\\),", rest)]
    if not all(values):
        raise InvalidRequest(
            f"--each {text!r} has an empty value.", "Write it like lr=0.1,0.01, with no spaces."
        )
    return name.strip(), values


def check_grid(grid: Grid) -> None:
    columns = [axis for axis in grid if axis.is_column]
    if len(grid) - len(columns) > MAX_AXES or len(columns) > MAX_COLUMNS:
        raise InvalidRequest(
            f"A sweep has {MAX_AXES} parameters and {MAX_COLUMNS} columns at most."
        )
    if columns != list(grid[: len(columns)]) or len({len(x.values) for x in columns}) > 1:
        raise InvalidRequest("A table's columns come first, and are of one length.")
    seen = set()
    for axis in grid:
        if not re.fullmatch(NAME, axis.name):
            raise InvalidRequest(
                f"{axis.name!r} cannot be the name of a parameter.",
                "Use letters, digits and underscores, and start with a letter.",
            )
        if axis.name in _RESERVED:
            raise InvalidRequest(f"{{{axis.name}}} has a meaning already.", "Choose another name.")
        if axis.variable in seen:
            raise repeated(axis.name)
        seen.add(axis.variable)
        if not axis.values:
            raise InvalidRequest(f"The parameter {axis.name} has no values.")
        value, count = Counter(axis.values).most_common(1)[0]
        if count > 1 and not axis.is_column:
            raise InvalidRequest(
                f"The parameter {axis.name} has the value {as_text(value)!r} twice.",
                "To repeat a run, add a parameter such as --each run=1,2.",
            )
    if (size := grid_size(grid)) > MAX_TASKS:
        raise InvalidRequest(f"The sweep has {size:,} tasks; the limit is {MAX_TASKS:,}.")


def repeated(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"The parameter {name} is given twice.", "List all its values at once, with commas."
    )
