"""The database's layout, as the steps that build it. Its version is the number of steps applied.

A released step is never edited: a change is a new step at the end. Blobs are MessagePack of the
structs in `model/`, and need no step for a new field that has a default.
"""

import sqlite3
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from jobwise.model.errors import PoolUnavailable
from jobwise.model.secrets.hiding import Secrets
from jobwise.store.packing import pack, unpack

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE pool (
        id TEXT NOT NULL,
        last_job INTEGER NOT NULL,
        last_lease INTEGER NOT NULL,
        last_pilot INTEGER NOT NULL
    );
    INSERT INTO pool VALUES (lower(hex(randomblob(6))), 0, 0, 0);
    CREATE TABLE sites (
        owner INTEGER NOT NULL,
        name TEXT NOT NULL,
        entry BLOB NOT NULL,
        PRIMARY KEY (owner, name)
    );
    CREATE TABLE pilots (name TEXT PRIMARY KEY, pilot BLOB NOT NULL);
    CREATE TABLE usage (
        hour INTEGER NOT NULL,
        owner INTEGER NOT NULL,
        account TEXT NOT NULL,
        queue TEXT NOT NULL,
        site TEXT NOT NULL,
        user TEXT NOT NULL,
        user_group TEXT NOT NULL,
        cpu_seconds REAL NOT NULL,
        gpu_seconds REAL NOT NULL,
        memory_seconds REAL NOT NULL,
        attempts INTEGER NOT NULL,
        PRIMARY KEY (hour, owner, account, queue, site)
    ) WITHOUT ROWID;
    -- Jobs whose --on-end command has yet to run.
    CREATE TABLE announcements (job INTEGER PRIMARY KEY);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, offer BLOB NOT NULL);
    -- Events that are not yet in their jobs' event logs.
    CREATE TABLE notices (id INTEGER PRIMARY KEY, job INTEGER NOT NULL, notice BLOB NOT NULL);
    CREATE INDEX notices_by_job ON notices (job);

    -- What never changes about a job is apart from what does, so that a commit writes little.
    CREATE TABLE specs (
        job INTEGER PRIMARY KEY,
        token TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        command TEXT NOT NULL,
        origin BLOB NOT NULL,
        spec BLOB NOT NULL
    );
    CREATE INDEX specs_by_name ON specs (name);
    CREATE INDEX specs_by_user ON specs (user);
    CREATE TABLE items (
        job INTEGER NOT NULL,
        page INTEGER NOT NULL,
        items BLOB NOT NULL,
        PRIMARY KEY (job, page)
    );
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        state TEXT NOT NULL,
        task_states TEXT NOT NULL,
        troubled INTEGER NOT NULL,
        ended_at REAL,
        job BLOB NOT NULL
    );
    CREATE INDEX jobs_by_state ON jobs (state, id);
    CREATE INDEX troubled_jobs ON jobs (ended_at) WHERE troubled;
    CREATE TABLE changes (id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, answer BLOB NOT NULL);
    CREATE TABLE leases (id INTEGER PRIMARY KEY, lease BLOB NOT NULL);
    CREATE TABLE attempts (
        job INTEGER NOT NULL,
        position INTEGER NOT NULL,
        lease INTEGER NOT NULL,
        state TEXT NOT NULL,
        cause TEXT,
        place TEXT,
        started_at REAL,
        cpu_seconds REAL,
        peak_memory INTEGER,
        steps BLOB NOT NULL,
        PRIMARY KEY (job, position, lease)
    );
    """,
    """
    -- Removed jobs that still have files on that node or, with no node, files and rows here.
    CREATE TABLE removals (
        node TEXT NOT NULL,
        uid INTEGER NOT NULL,
        job INTEGER NOT NULL,
        PRIMARY KEY (node, uid, job)
    ) WITHOUT ROWID;

    -- What each user's jobs take. The constants stand for the small columns and the indexes.
    CREATE TABLE sizes (user TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
    INSERT INTO sizes SELECT user, sum(
        length(spec) + 1000
        + (SELECT coalesce(sum(length(items)), 0) FROM items WHERE job = specs.job)
        + (SELECT coalesce(sum(length(steps) + 80), 0) FROM attempts WHERE job = specs.job)
    ) FROM specs GROUP BY user;
    CREATE TRIGGER spec_added AFTER INSERT ON specs BEGIN
        INSERT INTO sizes VALUES (new.user, length(new.spec) + 1000)
        ON CONFLICT (user) DO UPDATE SET bytes = bytes + excluded.bytes;
    END;
    CREATE TRIGGER spec_changed AFTER UPDATE OF spec ON specs BEGIN
        UPDATE sizes SET bytes = bytes + length(new.spec) - length(old.spec) WHERE user = new.user;
    END;
    CREATE TRIGGER spec_removed BEFORE DELETE ON specs BEGIN
        DELETE FROM items WHERE job = old.job;
        DELETE FROM attempts WHERE job = old.job;
        UPDATE sizes SET bytes = bytes - length(old.spec) - 1000 WHERE user = old.user;
    END;
    CREATE TRIGGER items_added AFTER INSERT ON items BEGIN
        UPDATE sizes SET bytes = bytes + length(new.items)
        WHERE user = (SELECT user FROM specs WHERE job = new.job);
    END;
    CREATE TRIGGER items_removed AFTER DELETE ON items BEGIN
        UPDATE sizes SET bytes = bytes - length(old.items)
        WHERE user = (SELECT user FROM specs WHERE job = old.job);
    END;
    CREATE TRIGGER attempt_added AFTER INSERT ON attempts BEGIN
        UPDATE sizes SET bytes = bytes + length(new.steps) + 80
        WHERE user = (SELECT user FROM specs WHERE job = new.job);
    END;
    CREATE TRIGGER attempt_changed AFTER UPDATE OF steps ON attempts BEGIN
        UPDATE sizes SET bytes = bytes + length(new.steps) - length(old.steps)
        WHERE user = (SELECT user FROM specs WHERE job = new.job);
    END;
    CREATE TRIGGER attempt_removed AFTER DELETE ON attempts BEGIN
        UPDATE sizes SET bytes = bytes - length(old.steps) - 80
        WHERE user = (SELECT user FROM specs WHERE job = old.job);
    END;
    """,
    """
    UPDATE jobs SET job = job_in_parts(job);
    UPDATE specs SET command = without_secrets(command) WHERE command != without_secrets(command);
    """,
    """
    ALTER TABLE specs ADD COLUMN node_of INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX specs_by_dag ON specs (node_of);
    """,
    """
    CREATE TABLE drains (
        node TEXT NOT NULL,
        card TEXT NOT NULL, -- empty: the whole node
        reason TEXT,
        worker TEXT NOT NULL, -- the run of a worker that it holds for; empty: the server's own
        PRIMARY KEY (node, card)
    );
    """,
)
# For version 3: the part of `Job` that each field moved to and, if it changed, its name there.
_JOB_PARTS = {
    "waits": "after awaiting unpaired",
    "retry": "retries:limit retry_memory_factor:memory_factor requeue_at_limit failures excused"
    " continued raised_memory",
    "lost": "lost_in:leases cancelled_when_lost:cancelled lost_unstarted:unstarted",
    "condor": "has_requirements has_policy has_periodic_policy has_event_log notices untried"
    " tallies",
}


def _job_in_parts(blob: bytes) -> bytes:
    try:
        job = unpack(blob, dict[str, Any])
    except (msgspec.DecodeError, zlib.error, TypeError, AttributeError):
        return blob  # damaged, which is for `repair` to find
    for part, fields in _JOB_PARTS.items():
        for old, _, new in (name.partition(":") for name in fields.split()):
            if old in job:
                job.setdefault(part, {})[new or old] = job.pop(old)
    return pack(job)


def migrate(database: sqlite3.Connection, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Upgrades the database, one transaction a step, so that a cut leaves it whole."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise PoolUnavailable(
            f"The pool was written by a newer jobwise (format {version}; this one reads up to "
            f"{len(migrations)}).",
            "Upgrade jobwise, or set JOBWISE_HOME to another folder.",
        )
    database.create_function("job_in_parts", 1, _job_in_parts)
    database.create_function("without_secrets", 1, Secrets().hide)
    for number, script in enumerate(migrations[version:], version + 1):
        try:
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.Error:
            database.rollback()
            raise
