"""Lays out memory and CPU over time as coordinates, which the page's template draws."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.job.spec import Resources
from jobwise.model.text import counted
from jobwise.model.units import format_size

WIDTH, HEIGHT = 460, 220
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 24, 22, HEIGHT - 26
MAX_POINTS = 400
# The kernel counts CPU time in hundredths of a second, so a shorter span would be mostly noise.
MIN_CPU_SPAN = 0.2

_TIME_STEPS = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)
_TIME_STEPS_LONG = (10800, 21600, 43200, *(86400 * 2**n for n in range(12)))
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))

Point = tuple[float, float]


class Mark(Value, frozen=True):
    at: float
    label: str


class Chart(Value, frozen=True):
    title: str
    caption: str
    line: str  # the points of an SVG polyline
    area: str
    times: tuple[Mark, ...]
    levels: tuple[Mark, ...]
    limit: Mark | None
    deadline: float | None


def charts(task: Evidence) -> list[Chart]:
    asked = task.resources or Resources()
    # Outside a pool nobody asked for CPUs: the figure is only a default.
    cpus = asked.total_cpus if task.job and task.resources else None
    found = []
    for step in task.steps:
        node = f" on {step.node}" if len(task.steps) > 1 else ""
        if len(step.usage.timeline) >= 2:
            found.append(_memory(step, f"Memory{node}", asked))
            found += _cpu(step, f"CPUs busy{node}", cpus, asked)
    return found


def _memory(step: Step, title: str, asked: Resources) -> Chart:
    points = [(point.elapsed, float(point.memory)) for point in step.usage.timeline]
    peak = max(step.usage.peak_memory or 0, *(memory for _, memory in points))
    limit = None
    if asked.memory:
        limit = Mark(asked.memory, f"asked for {format_size(asked.memory)}")
    elif step.memory_pressure and (enclosing := step.memory_pressure.limit):
        limit = Mark(enclosing, f"cgroup limit {format_size(enclosing)}")
        limit = limit if enclosing <= 4 * peak else None
    return _chart(title, f"peak {format_size(peak)}", points, limit, _size, asked)


def _cpu(step: Step, title: str, cpus: int | None, asked: Resources) -> list[Chart]:
    spaced = [(0.0, 0.0)]
    for point in step.usage.timeline:
        if point.elapsed - spaced[-1][0] >= MIN_CPU_SPAN:
            spaced.append((point.elapsed, point.cpu_seconds))
    if len(spaced) < 2:
        return []
    points = []
    for (start, before), (end, after) in pairwise(spaced):
        busy = max(after - before, 0) / (end - start)
        points += [(start, busy), (end, busy)]
    limit = Mark(cpus, f"asked for {counted(cpus, 'CPU')}") if cpus else None
    caption = f"{spaced[-1][1] / spaced[-1][0]:.1f} on average"
    return [_chart(title, caption, points, limit, lambda value: f"{value:g}", asked)]


def _chart(
    title: str,
    caption: str,
    points: Sequence[Point],
    limit: Mark | None,
    label: Callable[[float], str],
    asked: Resources,
) -> Chart:
    end = max(*(time for time, _ in points), 0.01)
    deadline = asked.time_limit if asked.time_limit and asked.time_limit <= 2 * end else None
    end = max(end, deadline or 0)
    highest = max(*(value for _, value in points), limit.at if limit else 0, 1)
    level = 2.0 ** math.ceil(math.log2(highest / 4.5))
    top = highest * 1.08
    tick = next((step for step in (*_TIME_STEPS, *_TIME_STEPS_LONG) if end / step < 5), end)

    def x(time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * time / end, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)

    line = " ".join(f"{x(time)},{y(value)}" for time, value in _thinned(points))
    return Chart(
        title,
        caption,
        line,
        f"{x(points[0][0])},{BOTTOM} {line} {x(points[-1][0])},{BOTTOM}",
        tuple(Mark(x(time), _time(time, tick)) for time in _up_to(end, tick)),
        tuple(Mark(y(value), label(value)) for value in _up_to(top, level)),
        Mark(y(limit.at), limit.label) if limit else None,
        x(deadline) if deadline else None,
    )


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Keeps the highest of each few, as a spike is what people look for."""
    size = math.ceil(len(points) / MAX_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [max(group, key=lambda point: point[1]) for group in groups]


def _up_to(end: float, step: float) -> list[float]:
    return [number * step for number in range(int(end / step + 1e-9) + 1)]


def _time(seconds: float, tick: float) -> str:
    """One unit for the whole axis."""
    size, unit = next((each for each in _TIME_UNITS if tick >= each[0]), _TIME_UNITS[-1])
    return f"{seconds / size:g} {unit}" if seconds else "0"


def _size(value: float) -> str:
    return format_size(value) if value else "0"
