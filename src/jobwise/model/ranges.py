"""Sets of task positions whose cost depends on their gaps, not on their size."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec


class RangeSet(msgspec.Struct, array_like=True):
    bounds: list[int] = []  # ascending: start, stop, start, stop, ...

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __len__(self) -> int:
        return sum(self.bounds[1::2]) - sum(self.bounds[::2])

    def __contains__(self, position: int) -> bool:
        return bisect_right(self.bounds, position) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        bounds = self.bounds
        return chain.from_iterable(range(*bounds[n : n + 2]) for n in range(0, len(bounds), 2))

    def within(self, span: range) -> list[range]:
        low, high = bisect_right(self.bounds, span.start), bisect_left(self.bounds, span.stop)
        edges = (
            ([span.start] if low % 2 else [])
            + self.bounds[low:high]
            + ([span.stop] if high % 2 else [])
        )
        return list(map(range, edges[::2], edges[1::2]))

    def each_in(self, span: range) -> Iterator[int]:
        return chain.from_iterable(self.parts_in(span))

    def parts_in(self, span: range) -> Iterator[range]:
        """As `within`, at a cost for only those that are taken."""
        bounds = self.bounds
        for n in range(bisect_right(bounds, span.start) // 2 * 2, len(bounds), 2):
            if bounds[n] >= span.stop:
                return
            yield range(max(bounds[n], span.start), min(bounds[n + 1], span.stop))

    def gaps(self, span: range) -> list[range]:
        """The parts of `span` that are not in the set."""
        edges = [edge for part in self.within(span) for edge in (part.start, part.stop)]
        edges = [span.start, *edges, span.stop]
        return list(filter(None, map(range, edges[::2], edges[1::2])))

    def add(self, *spans: range) -> None:
        """Several spans must ascend and lie apart, as those from `within` do."""
        self._paint(spans, inside=1)

    def remove(self, *spans: range) -> None:
        self._paint(spans, inside=0)

    def _paint(self, spans: Sequence[range], inside: int) -> None:
        bounds, edges = self.bounds, []
        first = done = bisect_left(bounds, spans[0].start)
        for span in spans:
            # An odd number of bounds before a point means that the point is in the set.
            low, high = bisect_left(bounds, span.start), bisect_right(bounds, span.stop)
            edges += bounds[done:low]
            edges += [span.start] if low % 2 != inside else []
            edges += [span.stop] if high % 2 != inside else []
            done = high
        bounds[first:done] = edges


def only(position: int) -> range:
    return range(position, position + 1)


def runs_of(positions: Iterable[int]) -> list[range]:
    """Ascending positions, as ranges."""
    runs: list[range] = []
    for position in positions:
        start = runs.pop().start if runs and runs[-1].stop == position else position
        runs.append(range(start, position + 1))
    return runs


def in_ranges(numbers: Iterable[int]) -> str:
    """Ascending numbers, as in `1-3,7`."""
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs_of(numbers))
