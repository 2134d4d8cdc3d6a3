"""An `Efficiency` as text, with a chart of each resource over time, and as JSON."""

from bisect import bisect_left
from collections.abc import Sequence
from textwrap import fill

from msgspec.structs import replace

from jobwise.diagnosis.efficiency import Efficiency
from jobwise.diagnosis.rules.words import size_option, time_option
from jobwise.model.failure.evidence import UsagePoint
from jobwise.model.job.spec import Resources
from jobwise.model.text import counted, one_line
from jobwise.model.units import format_duration, format_size
from jobwise.render.table import table

CHART_WIDTH = 30
_LEVELS = " ▁▂▃▄▅▆▇█"


def request_flags(one: Efficiency) -> str | None:
    if (wanted := one.request) is None:
        return None
    flags = [
        wanted.nodes and wanted.nodes > 1 and f"--nodes {wanted.nodes}",
        wanted.ranks and f"--ranks {wanted.ranks}",
        f"--cpus {wanted.cpus}",
        (wanted.gpus or (one.asked and one.asked.gpus)) and f"--gpus {wanted.gpus:g}",
        wanted.memory and f"--memory {size_option(wanted.memory)}",
        wanted.time_limit and f"--time {time_option(wanted.time_limit)}",
    ]
    return " ".join(str(flag) for flag in flags if flag)


def request_directives(one: Efficiency) -> list[str]:
    """The lines of a job file that the request decides."""
    if not (one.dialect and one.request):
        return []
    from jobwise.dialects.write import write
    from jobwise.model.job.context import Context
    from jobwise.model.job.spec import JobSpec

    spec = JobSpec("job", (b"true",), b"/", {}, Context(cwd=b"/"), one.request)
    own, plain = (
        write(each, one.dialect).text.decode().split("\n")
        for each in (spec, replace(spec, resources=Resources()))
    )
    return [line for line in own if line not in plain]


def efficiency_json(one: Efficiency) -> dict[str, object]:
    asked = one.asked
    return {
        "job": one.job,
        "runs": one.runs,
        "elapsed_s": one.elapsed,
        "cpus_used": one.cpus_used,
        "cpu_efficiency": _share(one),
        "idle_cpu_hours": one.idle_cpu_hours,
        "peak_memory_bytes": one.peak_memory,
        "gpu_use_percent": one.usage.gpu_use,
        "gpu_peak_memory_bytes": one.usage.gpu_peak_memory,
        "asked": asked and _resources_json(asked),
        "reasons": [{"kind": x.kind, "text": x.text, "advice": x.advice} for x in one.reasons],
        "request": one.request and _resources_json(one.request),
        "flags": request_flags(one),
        "directives": request_directives(one),
        "notes": list(one.notes),
        "timeline": [
            {
                "elapsed_s": x.elapsed,
                "memory_bytes": x.memory,
                "cpu_s": x.cpu_seconds,
                "gpu_use_percent": x.gpu_use,
            }
            for x in one.usage.timeline
        ],
    }


def _resources_json(one: Resources) -> dict[str, object]:
    sizes = {"cpus": one.cpus, "ranks": one.ranks, "nodes": one.nodes, "gpus": one.gpus}
    return sizes | {"memory_bytes": one.memory, "time_s": one.time_limit}


def _share(one: Efficiency) -> float | None:
    return one.cpus_used / one.asked.total_cpus if one.asked and one.cpus_used is not None else None


def efficiency_text(one: Efficiency) -> str:
    runs = (
        f": {one.runs:,} runs, with the chart and the reasons of the longest"
        if one.runs > 1
        else ""
    )
    blocks = [
        one_line(f"{one.title}{runs}"),
        "\n".join(f"  {x}" for x in _figures(one).split("\n")),
    ]
    said = [" ".join(filter(None, [x.text, x.advice])) for x in one.reasons]
    if one.request and one.asked and not said:
        said.append("Nothing that it asked for was wasted.")
    blocks.append(
        "\n".join(fill(one_line(x), 100, break_on_hyphens=False) for x in (*said, *one.notes))
    )
    if flags := request_flags(one):
        lines = [f"Next time: {flags}"]
        if directives := request_directives(one):
            lines += [
                "In its file, in place of the requests that it has:",
                *(f"  {x}" for x in directives),
            ]
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks))


def _figures(one: Efficiency) -> str:
    asked, points = one.asked or Resources(), _evenly(one.usage.timeline)
    pairs = list(zip([UsagePoint(0, 0, 0), *points], points, strict=False))
    rates = [(b.cpu_seconds - a.cpu_seconds) / (b.elapsed - a.elapsed) for a, b in pairs]
    rows = []
    if one.cpus_used is not None:
        of = f" of {asked.total_cpus} ({_share(one):.0%})" if one.asked else ""
        rows.append(("CPUs", f"{one.cpus_used:.1f}{of}", _chart(rates, asked.total_cpus)))
    if peak := one.peak_memory:
        of = f" of {format_size(asked.memory)} ({peak / asked.memory:.0%})" if asked.memory else ""
        chart = _chart([point.memory for point in points], asked.memory or peak)
        rows.append(("Memory", format_size(peak) + of, chart))
    if (use := one.usage.gpu_use) is not None:
        held = f", {format_size(size)}" if (size := one.usage.gpu_peak_memory) else ""
        chart = _chart([point.gpu_use or 0 for point in points], 100)
        rows.append(("GPU", f"busy {use:.0f}%{held}", chart))
    of = f" of {format_duration(asked.time_limit)}" if asked.time_limit else ""
    return table([*rows, ("Time", format_duration(one.elapsed) + of, "")])


def _evenly(points: Sequence[UsagePoint]) -> list[UsagePoint]:
    """At equal steps of time, each with the most memory since the one before."""
    if len(points) < 3 or not points[-1].elapsed:
        return []
    points, found, last = [UsagePoint(0, 0, 0), *points], [], 1
    times = [point.elapsed for point in points]
    for column in range(1, CHART_WIDTH + 1):
        at = times[-1] * column / CHART_WIDTH
        after = min(bisect_left(times, at), len(points) - 1)
        a, b = points[after - 1], points[after]
        cpu = a.cpu_seconds + (b.cpu_seconds - a.cpu_seconds) * (at - a.elapsed) / (
            b.elapsed - a.elapsed or 1
        )
        found.append(
            UsagePoint(at, max(x.memory for x in points[last : after + 1]), cpu, b.gpu_use)
        )
        last = after
    return found


def _chart(values: Sequence[float], full: float) -> str:
    top = max([full, *values])
    levels = (max(round(8 * value / top), int(value > top / 100)) for value in values)
    return f"|{''.join(_LEVELS[max(level, 0)] for level in levels)}|" if values else ""


def period_text(jobs: Sequence[Efficiency], left_out: int) -> str:
    rows = [("JOB", "RUNS", "CPUS USED", "MEMORY USED", "IDLE CPU HOURS", "WHY", "NEXT TIME")]
    for one in jobs:
        asked = one.asked or Resources()
        memory = format_size(one.peak_memory) if one.peak_memory else ""
        rows.append(
            (
                one_line(one.title.partition("ob ")[2])[:36],
                f"{one.runs:,}",
                f"{one.cpus_used or 0:.1f} of {asked.total_cpus}",
                memory + (f" of {format_size(asked.memory)}" if memory and asked.memory else ""),
                f"{one.idle_cpu_hours:,.2f}",
                ", ".join(reason.kind for reason in one.reasons),
                request_flags(one) or "",
            )
        )
    return table(rows) + (f"\n{counted(left_out, 'other job')} left less idle." if left_out else "")
