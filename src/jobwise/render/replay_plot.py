"""A simulation as one SVG: the load and the queue over time, and the waits by a job's width."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import accumulate
from statistics import fmean

from jobwise.model.pool.workload import Replay
from jobwise.model.text import one_line

WIDTH, LEFT, RIGHT, TOP = 900, 70, 25, 85
PANEL, GAP = 140, 75
SPAN = WIDTH - LEFT - RIGHT
STEPS = 400
INK, GRID, BLUE, ORANGE = "#222", "#ddd", "#3572a5", "#c8661b"


def replay_svg(replay: Replay, title: str) -> str:
    first, last = replay.span
    outcomes = replay.outcomes
    busy = _over_time(
        ((one.started, one.ended, 100 * one.arrival.cpus / replay.cpus) for one in outcomes),
        first,
        last,
    )
    waiting = _over_time(((one.arrival.at, one.started, 1) for one in outcomes), first, last)
    summary = (
        f"{len(outcomes):,} jobs on {replay.cpus:,} CPUs; mean bounded slowdown "
        f"{replay.mean_bounded_slowdown:,.1f}; utilisation {replay.utilisation:.0%}"
    )
    height = TOP + 3 * (PANEL + GAP) - 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(LEFT, 26, title, size=16),
        _text(LEFT, 45, summary),
        *_series(0, "CPUs in use, %", busy, 100, last - first, BLUE),
        *_series(1, "Jobs waiting", waiting, _round_up(max(waiting)), last - first, ORANGE),
        *_waits_by_width(2, replay),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _over_time(
    spells: Iterable[tuple[float, float, float]], first: float, last: float
) -> list[float]:
    """The mean, in each step, of the sum of the spells' weights."""
    changes = [0.0] * (STEPS + 2)
    for start, end, weight in spells:
        for at, change in ((start, weight), (end, -weight)):
            step, part = divmod((at - first) / (last - first or 1) * STEPS, 1)
            changes[int(step)] += change * (1 - part)
            changes[int(step) + 1] += change * part
    return [max(level, 0) for level in accumulate(changes[:STEPS])]


def _series(
    place: int, title: str, values: Sequence[float], most: float, seconds: float, colour: str
) -> Iterator[str]:
    base = _base(place)
    yield from _frame(place, title, most)
    outline = "".join(
        f"V{base - PANEL * value / most:.1f}H{LEFT + SPAN * step / STEPS:.1f}"
        for step, value in enumerate(values, 1)
    )
    yield f'<path d="M{LEFT},{base}{outline}V{base}Z" fill="{colour}"/>'
    unit, name = _unit(seconds)
    length = seconds / unit or 1
    tick = _round_up(length / 8)
    for number in range(int(length / tick) + 1):
        yield _text(LEFT + SPAN * number * tick / length, base + 16, f"{number * tick:g}", "middle")
    yield _text(LEFT + SPAN / 2, base + 33, f"{name} since the first job", "middle")


def _waits_by_width(place: int, replay: Replay) -> Iterator[str]:
    waits: dict[int, list[float]] = {}
    for one in replay.outcomes:
        waits.setdefault((one.arrival.cpus - 1).bit_length(), []).append(one.wait)
    means = {power: fmean(own) for power, own in sorted(waits.items())}
    unit, name = _unit(max(means.values()))
    most, base, slot = _round_up(max(means.values()) / unit), _base(place), SPAN / len(means)
    yield from _frame(place, f"Mean wait, {name}", most)
    for number, (power, mean) in enumerate(means.items()):
        middle, tall = LEFT + slot * (number + 0.5), PANEL * mean / unit / most
        yield (
            f'<rect x="{middle - slot * 0.3:.1f}" y="{base - tall:.1f}" width="{slot * 0.6:.1f}" '
            f'height="{tall:.1f}" fill="{ORANGE}"/>'
        )
        yield _text(middle, base + 16, f"{'≤ ' if power > 1 else ''}{2**power:,}", "middle")
    yield _text(LEFT + SPAN / 2, base + 33, "CPUs of the job", "middle")


def _frame(place: int, title: str, most: float) -> Iterator[str]:
    base = _base(place)
    yield _text(LEFT, base - PANEL - 10, title, size=14)
    for part in (0, 0.5, 1):
        level = base - PANEL * part
        yield f'<path d="M{LEFT},{level}h{SPAN}" stroke="{GRID}"/>'
        yield _text(LEFT - 8, level + 4, f"{most * part:,g}", "end")


def _base(place: int) -> int:
    return TOP + PANEL + place * (PANEL + GAP)


def _unit(seconds: float) -> tuple[int, str]:
    units = (86400, "days"), (3600, "hours"), (60, "minutes")
    return next((one for one in units if seconds >= 3 * one[0]), (1, "seconds"))


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power >= value)


def _text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    where = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}"'
    return f"<text {where}>{escape(one_line(words))}</text>"
