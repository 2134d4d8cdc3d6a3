"""Finds the values of parameters that a sweep's failed tasks have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from jobwise.model.failure.evidence import SharedValue
from jobwise.model.job.grids import Grid, grid_size
from jobwise.model.ranges import RangeSet
from jobwise.model.text import as_text

MAX_INDICES_NAMED = 20


@dataclass(slots=True)
class Alike:
    """Tasks that failed in the same way."""

    count: int = 0
    first: list[int] = field(default_factory=list)  # positions
    common: dict[int, int] = field(default_factory=dict)  # by axis, the place of their one value

    @classmethod
    def without_values(cls, positions: RangeSet) -> "Alike":
        return cls(len(positions), list(islice(positions, MAX_INDICES_NAMED)))

    def add(self, position: int, grid: Grid) -> None:
        if not self.count:
            self.common = {axis: _place(grid, axis, position) for axis in range(len(grid))}
        for axis, place in list(self.common.items()):
            if _place(grid, axis, position) != place:
                del self.common[axis]
        if self.count < MAX_INDICES_NAMED:
            self.first.append(position)
        self.count += 1


def shared_values(
    grid: Grid, groups: Sequence[Alike], completed: Sequence[range], hide: Callable[[str], str]
) -> tuple[SharedValue, ...]:
    """The values that failed tasks share, where tasks with another value have completed."""
    if (failed := sum(group.count for group in groups)) < 2:
        return ()
    found, total = [], sum(map(len, completed))
    for number, place in groups[0].common.items():
        axis = grid[number]
        run, size = grid_size(grid[number + 1 :]), len(axis.values)
        if all(group.common.get(number) == place for group in groups):
            alike = sum(
                _count_below(span.stop, run, size, place)
                - _count_below(span.start, run, size, place)
                for span in completed
            )
            if alike < total:
                value = hide(as_text(axis.values[place]))
                found.append(SharedValue(axis.name, value, failed, alike))
    return tuple(found)


def _place(grid: Grid, axis: int, position: int) -> int:
    return position // grid_size(grid[axis + 1 :]) % len(grid[axis].values)


def _count_below(stop: int, run: int, size: int, place: int) -> int:
    """Each of an axis's `size` values lasts for `run` positions, and then they start over."""
    cycles, rest = divmod(stop, run * size)
    return cycles * run + min(max(rest - place * run, 0), run)
