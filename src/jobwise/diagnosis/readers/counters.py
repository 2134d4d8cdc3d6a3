"""Finds the counters in a job's output, and tells from their pace how long it has left.

A counter that starts again belongs to an inner loop. It never speaks for the job, but gives the
length of a turn of the outer one while that has yet to move.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobwise.model.job.progress import Progress
from jobwise.model.units import clock_seconds

_MOST_COUNTERS, _MOST_POINTS = 32, 32
_TURNS = ("epoch", "fold")
_NUMBER = r"\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,12}"
_SCALES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS = (
    "epoch|(?:time ?)?step|iter(?:ation)?|it|batch|frame|cycle|sample|file|generation|trial|round"
    "|fold|episode|chunk|event|image|case|run|job|task|item|replicate|sweep|slice|subject|update|node"
)
_TQDM = re.compile(
    r"(?m)^(?P<label>.{0,80}?)[: ]{0,4}\d{1,3}%\|[^|\n]*\| *(?P<done>[\d.]+)(?P<a>[kMGT]?)/"
    r"(?P<total>[\d.]+)(?P<b>[kMGT]?) \[[\d:]+<(?P<left>[\d:]+|\?)"
)
_PAIR = re.compile(rf"({_NUMBER})\]? ?(?:/|of|out of) ?\[?\s{{0,9}}({_NUMBER})(?![\d/]|[-.:]\d)")
_UNIT_BEFORE = re.compile(rf"(?i)(?<![a-z])({_UNITS})s?[ \t:#=\[(]{{0,12}}$")
_UNIT_AFTER = re.compile(rf"(?i)[\])]? ({_UNITS})e?s\b(?: \(\d+%\))? (?:done|complete|finish|proc)")
_DONE_BEFORE = re.compile(r"(?i)\b(?:progress|process(?:ed|ing)|completed|finished|done)[ :\[(]+$")
_PERCENT = re.compile(r"(?i)(?<![\d.])(\d{1,3}(?:\.\d+)?) ?% (?:done|complete|finished)")
_PROGRESS = re.compile(r"(?i)\bprogress[ :=]+(\d{1,3}(?:\.\d+)?) ?%")
_IN_AN_EPOCH = re.compile(r"(?i)\b(?:epoch|fold)[ :\[]*\d")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class CounterPattern(NamedTuple):
    """A program's own counter. Those of one `unit` may give `done` and `total` between them."""

    unit: str
    text: str  # that the line holds
    pattern: str


_BUILT_IN = (
    CounterPattern("step", " steps, ", r"^(?P<total>\d+) steps, +[\d.]+ ps"),  # GROMACS
    CounterPattern("step", "step ", r"\bstep (?P<done>\d+), (?:will finish|remaining wall)"),
)


class Count(NamedTuple):
    unit: str
    done: float
    total: float
    is_inner: bool = False
    left: float | None = None  # seconds, by the program's own estimate


@dataclass(slots=True)
class _Counter:
    latest: Count
    is_inner: bool = False
    moves: int = 0
    points: list[tuple[float, float]] = field(default_factory=list)  # when it had reached what

    def note(self, count: Count, at: float) -> None:
        self.is_inner |= count.is_inner
        if count.done < self.latest.done - count.total / 3:
            self.is_inner, self.points = True, []
        elif self.points and count.done <= self.latest.done:  # another rank's, or drawn again
            return
        self.moves += count.done != self.latest.done
        self.latest = count
        while self.points and self.points[-1][0] >= at:  # the times of several files may cross
            self.points.pop()
        self.points.append((at, count.done))
        if len(self.points) > _MOST_POINTS:  # drop the one that says least
            gaps = [
                (b[0] - a[0], n)
                for n, (a, b) in enumerate(zip(self.points, self.points[2:], strict=False), 1)
            ]
            del self.points[min(gaps)[1]]

    @property
    def pace(self) -> float | None:
        """Seconds for each unit, without the first third, in which a job warms up."""
        if len(points := self.points) < 2:
            return None
        (began, _), (ended, done) = points[0], points[-1]
        since, before = [x for x in points[:-1] if x[0] <= began + (ended - began) / 3][-1]
        return (ended - since) / (done - before)

    def remaining(self, now: float) -> float | None:
        """None once it has stood still for much longer than it ever did."""
        if (pace := self.pace) is None:
            return self.latest.left
        waited = max(now - self.points[-1][0], 0)
        gap = max(b[0] - a[0] for a, b in zip(self.points, self.points[1:], strict=False))
        if waited > 3 * gap + 5:
            return None
        return max((self.latest.total - self.latest.done) * pace - min(waited, gap), 0)


class CounterReader:
    """The counters of one run. Give it the output as it comes, in whole lines."""

    def __init__(self, own: Sequence[CounterPattern] = ()) -> None:
        self._patterns = [(one, re.compile(one.pattern)) for one in (*own, *_BUILT_IN)]
        self._totals: dict[str, float] = {}
        self._seen: dict[tuple[str, float], _Counter] = {}

    def read(self, text: str, at: float) -> None:
        text = _COLOUR.sub("", text).replace("\r", "\n")
        for count in (*self._declared(text), *_bars(text), *_pairs(text), *_percentages(text)):
            self.note(count, at)

    def note(self, count: Count, at: float) -> None:
        if not 0 <= count.done <= count.total or count.total < 2:
            return
        key = re.sub(r"[-+.\d]*\d", "0", count.unit), count.total
        if key not in self._seen and len(self._seen) >= _MOST_COUNTERS:
            del self._seen[min(self._seen, key=lambda one: self._seen[one].moves)]
        self._seen.setdefault(key, _Counter(count)).note(count, at)

    def progress(self, now: float) -> Progress | None:
        """Of the counter that has longest to go."""
        going = [x for x in self._seen.values() if x.latest.done < x.latest.total]
        outer = [x for x in going if not x.is_inner]
        first_turns = [x for x in outer if not x.moves and x.latest.done <= 1]
        timed = going
        if any(x.latest.unit in _TURNS for x in first_turns):  # its inner loop may just have ended
            timed = [x for x in self._seen.values() if x.is_inner or x in going]
        within = [(x, left) for x in timed if x.pace and (left := x.remaining(now)) is not None]
        for waiting in first_turns:
            if within and (waiting.latest.unit in _TURNS or within[0][0].is_inner):
                inner, left = max(within, key=lambda pair: pair[1])
                turns = waiting.latest.total - 1
                return _progress(waiting, left + turns * inner.latest.total * (inner.pace or 0))
        moving = [(x, x.remaining(now)) for x in outer if x.moves]
        if not moving:
            return None
        # One that has stopped, as a search does that ends early, goes after any that moves.
        return _progress(*max(moving, key=lambda pair: (pair[1] or -1, -pair[0].moves)))

    def _declared(self, text: str) -> Iterator[Count]:
        present = [(one, pattern) for one, pattern in self._patterns if one.text in text]
        for line in text.split("\n") if present else ():
            for one, pattern in present:
                if one.text in line and (found := pattern.search(line[:1000])):
                    told = {k: _number(v) for k, v in found.groupdict().items() if v}
                    total = self._totals[one.unit] = told.get("total") or self._totals.get(
                        one.unit, 0
                    )
                    if "done" in told:
                        yield Count(one.unit, told["done"], total)


def _progress(counter: _Counter, left: float | None) -> Progress:
    count = counter.latest
    return Progress(count.done, count.total, count.unit, left and round(left, 1))


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return -1


def _bars(text: str) -> Iterator[Count]:
    for bar in _TQDM.finditer(text) if "%|" in text else ():
        done, total = (
            _number(bar[n]) * _SCALES[bar[s]] for n, s in (("done", "a"), ("total", "b"))
        )
        label = bar["label"].strip()
        is_inner = bool(_IN_AN_EPOCH.search(label)) and not re.search(rf"/ ?{total:.0f}\b", label)
        yield Count(label[:40], done, total, is_inner, clock_seconds(bar["left"]))


def _pairs(text: str) -> Iterator[Count]:
    for pair in _PAIR.finditer(text) if "/" in text or " of " in text else ():
        before = text[max(pair.start() - 60, 0) : pair.start()].rpartition("\n")[2]
        named = _UNIT_BEFORE.search(before) or _UNIT_AFTER.match(text, pair.end())
        is_bracketed = before.strip() == "[" and text.startswith("]", pair.end())
        if named or is_bracketed or _DONE_BEFORE.search(before):
            unit = named[1].lower() if named else ""
            is_inner = unit not in _TURNS and bool(_IN_AN_EPOCH.search(before))
            yield Count(unit, _number(pair[1]), _number(pair[2]), is_inner)


def _percentages(text: str) -> Iterator[Count]:
    for pattern in (_PERCENT, _PROGRESS) if "%" in text else ():
        yield from (Count("%", float(found[1]), 100) for found in pattern.finditer(text))
