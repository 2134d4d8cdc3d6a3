"""Finds what some failures have in common that the other jobs do not."""

import math
import re
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from posixpath import dirname

from jobwise.model.failure.evidence import SharedValue
from jobwise.model.failure.outcomes import Outcome

BY_CHANCE = 0.02  # a pattern that is likelier than this to be an accident is not told of
_MOST_CIRCUMSTANCES = 3
_SHORTEST_HISTORY = 60.0  # files that were copied together have times within seconds
_SETTING = re.compile(r"-{0,2}\+{0,2}([A-Za-z][\w.-]*)=(.+)", re.DOTALL)
_MOST_WORDS = 40


def settings_in(words: Sequence[str]) -> dict[str, str]:
    """What a command's arguments set: `--lr 0.1` and `lr=0.1`, its inputs, and the other words."""
    found: dict[str, str] = {}
    option = ""
    for number, word in enumerate(words[:_MOST_WORDS], 1):
        if setting := _SETTING.fullmatch(word):
            found[setting[1]], option = setting[2], ""
        elif re.match(r"--?[A-Za-z]", word):
            found[option := word.lstrip("-")] = "yes"
        else:
            found[option or f"argument {number}"], option = word, ""
    return found


def with_folders(values: Mapping[str, str]) -> dict[str, str]:
    """Each job has an input of its own, but the bad ones may have come from one place."""
    paths = ((name, dirname(value)) for name, value in values.items() if "/" in value)
    return {f"the folder of {name}": folder for name, folder in paths}


class Contrast:
    """The jobs that did not fail, to hold groups of failures against."""

    def __init__(self, everyone: Sequence[Outcome]) -> None:
        self._good = [
            one for one in everyone if one.state in ("completed", "unknown") and not one.has_failed
        ]
        self._counts: dict[tuple[str, bool], Counter[str | None]] = {}

    def values(self, failures: Sequence[Outcome]) -> tuple[SharedValue, ...]:
        """A parameter counts if a job with another value did well; the rest must be no accident."""
        if len(failures) < 2:
            return ()
        size, good = len(failures), len(self._good)
        found = [
            SharedValue(name, value, size, alike)
            for name, value in _common([one.parameters for one in failures])
            if (alike := self._count(name, is_parameter=True)[value]) < good
        ]
        more = [
            SharedValue(name, value, size, alike)
            for name, value in _common([one.circumstances for one in failures])
            if (alike := self._count(name, is_parameter=False)[value]) < min(size, good)
            and 1 / math.comb(size + good - alike, min(size, good - alike, 20)) < 10 * BY_CHANCE
        ]
        told = {one.value for one in found}
        more = sorted((one for one in more if one.value not in told), key=lambda one: one.completed)
        more = [one for one in more if not any(o.value.startswith(f"{one.value}/") for o in more)]
        return (*found, *more[:_MOST_CIRCUMSTANCES])

    def node(self, failures: Sequence[Outcome]) -> str | None:
        """A sentence, if they all ran on one node and few of the others did."""
        if len(failures) < 3 or not all(one.attempts for one in failures):
            return None
        shared = set.intersection(*(set(one.attempts[-1].nodes) for one in failures))
        for node in sorted(shared):
            alike, known = self._nodes[node], self._nodes.total()
            share = (alike + 0.5) / (known + 1)
            if not known and self._good:  # only a failure's log names its node
                return f"All ran on {node}."
            if share ** len(failures) < BY_CHANCE and share < 0.5:
                return f"All ran on {node}, as did {alike:,} of the {known:,} that did not fail."
        return None

    def moment(self, failures: Sequence[Outcome]) -> str | None:
        """A sentence, if they ended in a stretch of time in which next to nothing went well."""
        ends = sorted(filter(None, (one.ended_at for one in failures)))
        good = self._good_ends
        if len(ends) < max(len(failures), 3) or not good:
            return None
        first, last = ends[0], ends[-1]
        before, after = bisect_left(good, first), len(good) - bisect_right(good, last)
        outside = before + after
        chance = (outside + 1) / math.comb(outside + len(ends), min(outside, len(ends), 20))
        history = max(last, good[-1]) - min(first, good[0])
        if len(good) - outside > len(ends) // 20 or chance > BY_CHANCE:
            return None
        if history < _SHORTEST_HISTORY:
            return None
        if not after:
            return f"All ended from {_clock(first)} on, and the others did well until then."
        # What fails at once ends before all that works, whenever it is run.
        return f"All ended between {_clock(first)} and {_clock(last)}." if before else None

    def _count(self, name: str, *, is_parameter: bool) -> Counter[str | None]:
        if (key := (name, is_parameter)) not in self._counts:
            values = (one.parameters if is_parameter else one.circumstances for one in self._good)
            self._counts[key] = Counter(own.get(name) for own in values)
        return self._counts[key]

    @cached_property
    def _nodes(self) -> Counter[str]:
        return Counter(
            node for one in self._good for last in one.attempts[-1:] for node in last.nodes
        )

    @cached_property
    def _good_ends(self) -> list[float]:
        return sorted(filter(None, (one.ended_at for one in self._good)))


def _common(tables: Sequence[Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    return (pair for pair in tables[0].items() if all(pair in other.items() for other in tables))


def _clock(at: float) -> str:
    return time.strftime("%b %d %H:%M", time.localtime(at))
