"""Who used how much, and when."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from jobwise.model.pool.queue import Charge
from jobwise.model.text import one_line
from jobwise.render.table import table

Grouping = Literal["user", "group", "account", "queue", "site"]
Period = Literal["day", "week", "month"]

_PERIOD_NAMES = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


class UsageRow(NamedTuple):
    period: str | None
    name: str | None
    attempts: int
    cpu_hours: float
    gpu_hours: float
    cpu_share: float  # of its period's, from 0 to 1


def summed(charges: Iterable[Charge], by: Grouping, per: Period | None) -> list[UsageRow]:
    """Usage by period, the earliest first, and within it by who used most."""
    groups: dict[tuple[str | None, str | None], list[Charge]] = {}
    totals: dict[str | None, float] = {}
    for charge in charges:
        period = per and datetime.fromtimestamp(charge.start).strftime(_PERIOD_NAMES[per])
        name = getattr(charge.owner if by in ("user", "group") else charge, by)
        groups.setdefault((period, name), []).append(charge)
        totals[period] = totals.get(period, 0) + charge.cpu_seconds
    rows = []
    for (period, name), own in groups.items():
        cpu, gpu = sum(one.cpu_seconds for one in own), sum(one.gpu_seconds for one in own)
        attempts = sum(one.attempts for one in own)
        rows.append(
            UsageRow(period, name, attempts, cpu / 3600, gpu / 3600, cpu / (totals[period] or 1))
        )
    return sorted(rows, key=lambda row: (row.period or "", -row.cpu_hours))


def usage_json(rows: Iterable[UsageRow], by: Grouping) -> list[dict[str, object]]:
    return [
        {by if key == "name" else key: value for key, value in row._asdict().items()}
        for row in rows
    ]


def usage_table(rows: Sequence[UsageRow], by: Grouping, per: Period | None) -> str:
    lines = [((per or "").upper(), by.upper(), "RUNS", "CPU HOURS", "SHARE", "GPU HOURS")]
    lines += [
        (
            row.period or "",
            one_line(row.name or "-"),
            f"{row.attempts:,}",
            f"{row.cpu_hours:,.2f}",
            f"{row.cpu_share:.0%}",
            f"{row.gpu_hours:,.2f}",
        )
        for row in rows
    ]
    return table([line[0 if per else 1 :] for line in lines])
