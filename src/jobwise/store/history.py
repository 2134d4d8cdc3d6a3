"""Removes jobs from the database in steps, and tells how much of it each user has."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

ROWS_PER_STEP = 2000
_WEIGHTS = {"attempts": 1, "items": 50, "specs": 10}  # of a row, as so many of those


class Place(NamedTuple):
    """Where one user's removed jobs still have something."""

    node: str  # empty: in the pool's own folder and database
    uid: int


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def size_of(self, user: str) -> int:
        row = self._db.execute("SELECT bytes FROM sizes WHERE user = ?", (user,)).fetchone()
        return row[0] if row else 0

    def forget(self, job: int, places: Iterable[Place]) -> None:
        """Removes a job at once. What it leaves in those places is removed afterwards."""
        self._db.execute("DELETE FROM jobs WHERE id = ?", (job,))
        rows = ((*place, job) for place in places)
        self._db.executemany("INSERT OR IGNORE INTO removals VALUES (?, ?, ?)", rows)

    def places(self) -> set[Place]:
        return {Place(*row) for row in self._db.execute("SELECT DISTINCT node, uid FROM removals")}

    def left_in(self, place: Place, limit: int) -> list[int]:
        query = "SELECT job FROM removals WHERE node = ? AND uid = ? ORDER BY job LIMIT ?"
        return [job for (job,) in self._db.execute(query, (*place, limit))]

    def remove_rows(self, jobs: Iterable[int]) -> bool:
        """Removes some rows that forgotten jobs have left. True once there are no more."""
        room = ROWS_PER_STEP
        for job in jobs:
            for table, weight in _WEIGHTS.items():
                removed = self._db.execute(
                    f"DELETE FROM {table} WHERE rowid IN"
                    f" (SELECT rowid FROM {table} WHERE job = ? LIMIT ?)",
                    (job, room // weight + 1),
                )
                if (room := room - weight * removed.rowcount) < 0:
                    return False
        return True

    def removed_from(self, place: Place, jobs: Iterable[int]) -> None:
        rows = ((*place, job) for job in jobs)
        self._db.executemany("DELETE FROM removals WHERE node = ? AND uid = ? AND job = ?", rows)
