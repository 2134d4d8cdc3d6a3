"""Failures and wasted hours over a period: as text, as JSON and as a page."""

import time
from dataclasses import asdict
from itertools import islice

from jobwise.diagnosis.triage.waste import Waste, WasteReport
from jobwise.model.text import counted, one_line
from jobwise.render.table import table

MOST_ROWS = 12
_TABLES = ("cause", "user", "node")


def headline(report: WasteReport) -> str:
    total = report.total
    since, until = (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
        for at in (report.period.since, report.period.until)
    )
    opening = f"From {since} to {until}, {total.failed:,} of {counted(total.runs, 'run')} failed"
    if not total.failed:
        return f"{opening}."
    gpus = f", and {hours(total.wasted_gpu_hours)} GPU hours" if total.wasted_gpu_hours else ""
    cpus = f"{hours(total.wasted_cpu_hours)} of {hours(total.cpu_hours)} CPU hours"
    return f"{opening}. They took {cpus}{gpus}."


def hours(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.2f}"


def waste_json(report: WasteReport) -> dict[str, object]:
    tables = {
        f"by_{grouping}": [{grouping: name, **asdict(row)} for name, row in rows.items()]
        for grouping, rows in report.by.items()
    }
    return {**asdict(report.total), **tables, "bad_nodes": [one.device for one in report.suspects]}


def waste_text(report: WasteReport) -> str:
    blocks = [headline(report)]
    for grouping in _TABLES if report.total.failed else ():
        failing = {name: row for name, row in report.by[grouping].items() if row.failed}
        rows = [(grouping.upper(), "FAILED", "OF RUNS", "WASTED CPU HOURS", "GPU HOURS")]
        rows += [
            _row(grouping, name, row, report) for name, row in islice(failing.items(), MOST_ROWS)
        ]
        more = f"\nand {len(failing) - MOST_ROWS:,} more" if len(failing) > MOST_ROWS else ""
        blocks.append(
            table([row[: 5 if report.total.wasted_gpu_hours else 4] for row in rows]) + more
        )
    blocks.append("\n".join(one_line(one.evidence) for one in report.suspects))
    return "\n\n".join(filter(None, blocks))


def _row(
    grouping: str, name: str, row: Waste, report: WasteReport
) -> tuple[str, str, str, str, str]:
    share = row.failed / (report.total.runs if grouping == "cause" else row.runs)
    wasted = hours(row.wasted_cpu_hours), hours(row.wasted_gpu_hours)
    return one_line(name), f"{row.failed:,}", f"{share:.0%}", *wasted


def waste_page(report: WasteReport) -> str:
    from jobwise.render.html import page_from

    return page_from(
        "waste_page.jinja", report=report, headline=headline(report), hours=hours, tables=_TABLES
    )
