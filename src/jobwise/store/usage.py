"""What jobs have held, summed by the hour. It outlasts the jobs' own records."""

import sqlite3
from collections.abc import Iterable, Iterator

from jobwise.model.pool.queue import Charge, Credentials

HOUR = 3600


class UsageTable:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, charges: Iterable[Charge]) -> None:
        self._db.executemany(
            """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               cpu_seconds = cpu_seconds + excluded.cpu_seconds,
               gpu_seconds = gpu_seconds + excluded.gpu_seconds,
               memory_seconds = memory_seconds + excluded.memory_seconds,
               attempts = attempts + excluded.attempts""",
            (row for charge in charges for row in _rows(charge)),
        )

    def between(self, since: float, until: float) -> list[Charge]:
        """The charges in a period: one for each hour, owner, account, queue and site."""
        rows = self._db.execute(
            "SELECT * FROM usage WHERE hour >= ? AND hour < ?", (since // HOUR, until / HOUR)
        )
        return [
            Charge(
                Credentials(uid, user, group),
                hour * HOUR,
                (hour + 1) * HOUR,
                cpu,
                gpu,
                memory,
                attempts,
                account=account or None,
                queue=queue or None,
                site=site or None,
            )
            for hour, uid, account, queue, site, user, group, cpu, gpu, memory, attempts in rows
        ]


def _rows(charge: Charge) -> Iterator[tuple[object, ...]]:
    owner, length = charge.owner, charge.end - charge.start
    whose = owner.uid, charge.account or "", charge.queue or "", charge.site or ""
    amounts = charge.cpu_seconds, charge.gpu_seconds, charge.memory_seconds
    last = int(charge.end // HOUR)
    for hour in range(min(int(charge.start // HOUR), last), last + 1):
        inside = min(charge.end, (hour + 1) * HOUR) - max(charge.start, hour * HOUR)
        parts = (amount * (inside / length if length > 0 else 1) for amount in amounts)
        yield hour, *whose, owner.user, owner.group, *parts, charge.attempts if hour == last else 0
