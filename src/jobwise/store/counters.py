"""The last ids that a pool has given out, kept beside its database in case that is damaged."""

import contextlib
import os
import sqlite3

import msgspec

from jobwise.model.base import Value

_SIZE = 512  # one sector, written in place: it needs no room on the disk, and is never torn


class Counters(Value, frozen=True):
    pool: str
    last_job: int
    last_lease: int
    last_pilot: int
    damage: str | None = None  # that a server has met; completes "The database ..."


def counters_in(database: sqlite3.Connection) -> Counters | None:
    row = database.execute("SELECT id, last_job, last_lease, last_pilot FROM pool").fetchone()
    return Counters(*row) if row else None


def read_counters(path: str) -> Counters | None:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=Counters)
    except (OSError, msgspec.MsgspecError):
        return None


class CountersFile:
    """Written after each commit, so it is never ahead of the database. Synced only at the end."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self.latest: Counters | None = None

    def write(self, counters: Counters | None) -> None:
        if counters and counters != self.latest:
            self.latest = counters
            with contextlib.suppress(OSError):
                os.pwrite(self._fd, msgspec.json.encode(counters).ljust(_SIZE), 0)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.fdatasync(self._fd)
        os.close(self._fd)
