"""Opens a pool's database, and replaces one that is damaged with what can be saved of it.

The damaged file is kept, no id is given out twice, and every command tells the user.
"""

import contextlib
import logging
import os
import sqlite3
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.errors import KILL_HINT, PoolUnavailable
from jobwise.model.pool.queue import Job, Lease
from jobwise.model.pool.settings import Home
from jobwise.model.text import counted, one_line
from jobwise.model.units import MIB
from jobwise.store.repair import Repaired, is_readable, repair
from jobwise.store.salvage import remove_database, salvage
from jobwise.store.schema import MIGRATIONS
from jobwise.store.store import Store
from jobwise.system.files import write_private

_SIZE = 512  # one sector, written in place: it needs no room on the disk, and is never torn
# A larger one would hold up the start. Its damage shows when the page is needed.
MAX_CHECKED_SIZE = 16 * MIB
# Ids that are passed over where only the counters' file tells, as a power cut leaves that behind.
SPARE_JOBS, SPARE_LEASES = 1000, 1_000_000

log = logging.getLogger(__name__)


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
    """The last ids given out. Written after each commit, so never ahead of the database."""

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


class DatabaseBusy(PoolUnavailable):
    """Another server has it open."""


def damage_in(error: BaseException | None) -> str | None:
    """The words that complete "The database ...", if the error comes from damage."""
    while error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return f"was damaged ({error})"
        error = error.__cause__
    return None


class PoolStore(Store):
    """A store that keeps its counters' file, and notices if its own file is taken away."""

    def __init__(self, home: Home) -> None:
        kept = read_counters(home.counters)
        try:
            if damage := _check(home, kept):
                _recover(home, damage, kept)
            super().__init__(home.database)
            self._counters = CountersFile(home.counters)
        except (OSError, sqlite3.DatabaseError) as error:
            message = f"Cannot open the pool's database {home.database}: {error}."
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise DatabaseBusy(message, f"Another server has it open. {KILL_HINT}") from error
            raise PoolUnavailable(message) from error
        self._home, self._file = home, os.stat(home.database)
        if kept and kept.pool != self.pool_id:  # another pool's database was put in its place
            self._db.execute("UPDATE pool SET last_job = max(last_job, ?)", (kept.last_job,))
        self._db.commit()
        self._counters.write(counters_in(self._db))

    def commit(self) -> None:
        if self._db.in_transaction:
            counters = counters_in(self._db)
            self._db.commit()
            self._counters.write(counters)

    @property
    def is_displaced(self) -> bool:
        try:
            now = os.stat(self._home.database)  # to open and close it would drop SQLite's lock
        except FileNotFoundError:
            return True
        return not (now.st_size and os.path.samestat(now, self._file))

    def close(self, damage: str | None = None) -> None:
        """Closes it. With `damage`, the next to open it recovers it."""
        path, rescued = self._home.database, None
        self._db.rollback()
        if self.is_displaced:
            damage = "was removed, emptied or replaced while the server was running"
            rescued = self._rescue(f"{path}.rescued")
        if damage and self._counters.latest:
            self._counters.write(replace(self._counters.latest, damage=one_line(damage)[:200]))
        self._counters.close()
        super().close()
        if rescued:
            _set_aside(path, rescued)

    def _rescue(self, path: str) -> str | None:
        """SQLite still has the old file open, or its pages in memory."""
        try:
            remove_database(path)
            os.close(os.open(path, os.O_CREAT, 0o600))
            with contextlib.closing(sqlite3.connect(path)) as copy:
                self._db.backup(copy)
        except (OSError, sqlite3.DatabaseError):
            log.exception("Cannot copy the open database")
            return None
        return path

    @staticmethod
    def repair_file(path: str, counters: Counters | None) -> tuple[Repaired, int]:
        """Repairs a salvaged database. Returns also the next job's id."""
        store = Store(path)
        with contextlib.closing(store):
            database = store._db
            found = counters_in(database)
            is_behind = bool(found and counters and found.last_lease < counters.last_lease)
            repaired = repair(store, database, is_behind=is_behind)
            if found and counters:
                database.execute(
                    "UPDATE pool SET last_job = max(last_job, ?), last_lease = max(last_lease, ?),"
                    " last_pilot = max(last_pilot, ?)",
                    (counters.last_job, counters.last_lease, counters.last_pilot),
                )
            store.commit()
            return repaired, database.execute("SELECT last_job + 1 FROM pool").fetchone()[0]


def _check(home: Home, kept: Counters | None) -> str | None:
    if kept and kept.damage:
        return kept.damage
    if not (size := _size_of(home.database)):
        was_used = kept or (_size_of(home.log) and b" Serving " in Path(home.log).read_bytes())
        return ("was empty" if os.path.exists(home.database) else "had gone") if was_used else None
    try:
        with contextlib.closing(sqlite3.connect(home.database, timeout=0)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            return _check_contents(database, kept, is_small=size <= MAX_CHECKED_SIZE)
    except sqlite3.DatabaseError as error:
        if damage := damage_in(error):
            return damage
        raise


def _check_contents(
    database: sqlite3.Connection, kept: Counters | None, *, is_small: bool
) -> str | None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not 0 < version <= len(MIGRATIONS):
        return "was empty" if kept and not version else None
    if is_small and database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        return "was damaged"
    leases = database.execute("SELECT lease FROM leases")
    jobs = database.execute(
        "SELECT job FROM jobs WHERE ? AND state IN ('pending', 'held', 'running')", (is_small,)
    )
    readable = (
        is_readable(data, kind) for rows, kind in ((leases, Lease), (jobs, Job)) for (data,) in rows
    )
    if not (all(readable) and (found := counters_in(database))):
        return "was damaged"
    if kept is None or kept.pool != found.pool:
        return None
    is_behind = found.last_job < kept.last_job or found.last_lease < kept.last_lease
    return "had gone back to an earlier state" if is_behind else None


def _recover(home: Home, damage: str, kept: Counters | None) -> None:
    path, draft = home.database, f"{home.database}.recovered"
    try:
        salvage(path, draft)
        _supply_counters(home, draft, kept)
        repaired, next_job = PoolStore.repair_file(draft, kept)
        aside = _name_aside(path)
        lines = [
            f"On {time.strftime('%b %d at %H:%M')} the pool's database {path} {damage}.",
            f"{counted(repaired.jobs, 'job')} could be recovered"
            + (f", {repaired.lost:,} with outcomes lost" if repaired.lost else "")
            + (f", {repaired.held:,} now held for you to check" if repaired.held else "")
            + f". New jobs are numbered from {next_job}.",
            *([f"The file is kept as {aside}."] if os.path.exists(path) else []),
            f"To end this message, remove {home.damage_note}.",
        ]
        write_private(home.damage_note, " ".join(lines).encode() + b"\n")
        os.chmod(home.damage_note, 0o644)  # for the users of a shared pool
        _set_aside(path, draft, aside)
    except (OSError, sqlite3.DatabaseError) as error:
        remove_database(draft)
        raise PoolUnavailable(
            f"The pool's database {path} {damage}, and cannot be recovered: {error}.",
            "It is as it was. Recovery needs room for two copies of it.",
        ) from error
    log.error("%s", " ".join(lines))


def _supply_counters(home: Home, path: str, kept: Counters | None) -> None:
    """If they went too. Under its old id, the pool still finds the jobs that are running."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        if counters_in(database):
            return
        (job,) = database.execute("SELECT coalesce(max(job), 0) FROM specs").fetchone()
        (lease,) = database.execute("SELECT coalesce(max(lease), 0) FROM attempts").fetchone()
        folders = (int(one.name) for one in Path(home.job_files).glob("*") if one.name.isdecimal())
        old = kept or Counters(os.urandom(6).hex(), max(folders, default=0), 0, 0)
        database.execute(
            "INSERT INTO pool (id, last_job, last_lease, last_pilot) VALUES (?, ?, ?, ?)",
            (
                old.pool,
                max(old.last_job, job) + SPARE_JOBS,
                max(old.last_lease, lease) + SPARE_LEASES,
                old.last_pilot + SPARE_JOBS,
            ),
        )


def _name_aside(path: str) -> str:
    return f"{path}.damaged-{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"


def _set_aside(path: str, replacement: str, aside: str | None = None) -> None:
    aside = aside or _name_aside(path)
    with contextlib.suppress(FileNotFoundError):
        os.link(path, aside)
    with contextlib.suppress(FileNotFoundError):
        os.rename(f"{path}-wal", f"{aside}-wal")
    os.replace(replacement, path)


def _size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
