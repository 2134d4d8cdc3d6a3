"""Copies whatever rows can still be read out of a damaged database."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from typing import Any

from jobwise.store.schema import MIGRATIONS, migrate

BATCH = 500
_LAST_ROWID = 2**63 - 1
_PAGE_COUNT = slice(28, 32)  # in the header; with zero, SQLite goes by the file's size

Row = tuple[Any, ...]


def salvage(damaged: str, target: str) -> None:
    """Copies the readable rows of `damaged` to `target`, a new database of the same version."""
    copy = f"{target}.source"
    try:
        source = _open_copy(damaged, copy, None) or _open_copy(damaged, copy, _first_page(copy))
        remove_database(target)
        os.close(os.open(target, os.O_CREAT, 0o600))
        with contextlib.closing(sqlite3.connect(target)) as fresh:
            (version,) = source.execute("PRAGMA user_version").fetchone() if source else (1,)
            migrate(fresh, MIGRATIONS[:version])
            if source:
                with contextlib.closing(source):
                    _copy_tables(source, fresh)
    finally:
        remove_database(copy)


def remove_database(path: str) -> None:
    for suffix in ("", "-wal", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _first_page(scratch: str) -> bytes:
    """It says where each table starts, which for the first version's is the same in every pool."""
    remove_database(scratch)
    with contextlib.closing(sqlite3.connect(scratch)) as database:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        migrate(database, MIGRATIONS[:1])
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with open(scratch, "rb") as file:
        page = bytearray(file.read(size))
    page[_PAGE_COUNT] = bytes(4)
    return bytes(page)


def _open_copy(damaged: str, copy: str, first_page: bytes | None) -> sqlite3.Connection | None:
    """None if it has no list of tables."""
    remove_database(copy)
    os.close(os.open(copy, os.O_CREAT, 0o600))
    for suffix in ("", "-wal"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(damaged + suffix, copy + suffix)
    if first_page:
        with open(copy, "rb+") as file:
            file.write(first_page)
    source = sqlite3.connect(copy)
    source.text_factory = lambda data: data.decode(errors="replace")
    with contextlib.suppress(sqlite3.DatabaseError):
        # With the second, SQLite also reads a file that is shorter than its header says.
        source.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON")
        if _tables(source) and source.execute("PRAGMA user_version").fetchone()[0] > 0:
            return source
    source.close()
    return None


def _tables(database: sqlite3.Connection) -> dict[str, str]:
    return dict(database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))


def _copy_tables(source: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    fresh.execute("DELETE FROM pool")
    for table, sql in _tables(fresh).items():
        columns = [row[1] for row in fresh.execute(f"PRAGMA table_info({table})")]
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        rows = _from_both_ends if "WITHOUT ROWID" in sql else _by_rowid
        for row in rows(source, table, names):
            with contextlib.suppress(sqlite3.IntegrityError):
                fresh.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", row)
    fresh.commit()


def _from_both_ends(source: sqlite3.Connection, table: str, names: str) -> Iterator[Row]:
    for order in ("ASC", "DESC"):
        with contextlib.suppress(sqlite3.DatabaseError):
            yield from source.execute(f"SELECT {names} FROM {table} ORDER BY 1 {order}")


def _by_rowid(source: sqlite3.Connection, table: str, names: str) -> Iterator[Row]:
    """At a damaged page it takes ever longer steps, then reads back from where it has landed."""

    def read(low: int, high: int, order: str, limit: int) -> list[Row] | None:
        query = f"SELECT rowid, {names} FROM {table} WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
        try:
            return source.execute(f"{query} {order} LIMIT ?", (low, high, limit)).fetchall()
        except sqlite3.DatabaseError:
            return None

    start, step, limit = 0, 0, BATCH
    while start + step <= _LAST_ROWID:
        rows = read(start + step, _LAST_ROWID, "ASC", limit)
        if rows is None:
            step, limit = step if limit > 1 else max(2 * step, 1), 1
            continue
        back = start + step - 1
        while step and (before := read(start, back, "DESC", 1)):
            yield before[0][1:]
            back = min(back, before[0][0]) - 1
        if not rows:
            return
        yield from (row[1:] for row in rows)
        start = max(start + step, rows[-1][0]) + 1
        step, limit = 0, BATCH if step else limit
