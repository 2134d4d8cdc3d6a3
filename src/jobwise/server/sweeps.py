"""Finds the values of parameters that a sweep's failed tasks have in common."""

from collections.abc import Callable, Sequence

from jobwise.model.evidence import SharedValue
from jobwise.model.grids import Grid, grid_size
from jobwise.model.text import as_text


def shared_values(
    grid: Grid, failed: Sequence[int], completed: Sequence[range], hide: Callable[[str], str]
) -> tuple[SharedValue, ...]:
    """A value says something only if tasks with another have completed."""
    if len(failed) < 2:
        return ()
    found, total = [], sum(map(len, completed))
    for number, axis in enumerate(grid):
        run, size = grid_size(grid[number + 1 :]), len(axis.values)
        place = failed[0] // run % size
        if all(position // run % size == place for position in failed):
            alike = sum(
                _count_below(span.stop, run, size, place)
                - _count_below(span.start, run, size, place)
                for span in completed
            )
            if alike < total:
                value = hide(as_text(axis.values[place]))
                found.append(SharedValue(axis.name, value, len(failed), alike))
    return tuple(found)


def _count_below(stop: int, run: int, size: int, place: int) -> int:
    """Each of an axis's `size` values lasts for `run` positions, and then they start over."""
    cycles, rest = divmod(stop, run * size)
    return cycles * run + min(max(rest - place * run, 0), run)
