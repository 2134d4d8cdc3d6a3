"""The sites that each user has added, and the pilots that are out."""

import sqlite3

from jobwise.model.pool.sites import Pilot, SiteEntry
from jobwise.model.users import User
from jobwise.store.packing import pack, unpack

Added = tuple[SiteEntry, User | None]


class SiteTables:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def entries(self) -> dict[tuple[int, str], Added]:
        """Every site that was added, by owner and name."""
        rows = self._db.execute("SELECT owner, name, entry FROM sites ORDER BY name")
        return {
            (uid, name): unpack(data, tuple[SiteEntry, User | None]) for uid, name, data in rows
        }

    def add(self, uid: int, user: User | None, entry: SiteEntry) -> None:
        row = uid, entry.site.name, pack((entry, user))
        self._db.execute("INSERT OR REPLACE INTO sites VALUES (?, ?, ?)", row)

    def remove(self, uid: int, name: str) -> None:
        self._db.execute("DELETE FROM sites WHERE owner = ? AND name = ?", (uid, name))

    def pilots(self) -> dict[str, Pilot]:
        rows = self._db.execute("SELECT name, pilot FROM pilots ORDER BY rowid")
        return {name: unpack(data, Pilot) for name, data in rows}

    def next_pilot_number(self) -> int:
        self._db.execute("UPDATE pool SET last_pilot = last_pilot + 1")
        return int(self._db.execute("SELECT last_pilot FROM pool").fetchone()[0])

    def save_pilot(self, pilot: Pilot) -> None:
        self._db.execute("INSERT OR REPLACE INTO pilots VALUES (?, ?)", (pilot.name, pack(pilot)))

    def remove_pilot(self, name: str) -> None:
        self._db.execute("DELETE FROM pilots WHERE name = ?", (name,))
