"""Reads and writes the pool's state. Writes stay in one transaction until `commit` syncs them."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from jobwise.model.errors import KILL_HINT, PoolUnavailable
from jobwise.model.failure.evidence import Step, total_usage
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Ended, Entry, Started
from jobwise.model.pool.queue import Job, Lease, Notice, State, shown_as
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.sites import Origin
from jobwise.model.units import KIB, MIB
from jobwise.store.history import History
from jobwise.store.packing import compressed, pack, unpack
from jobwise.store.schema import migrate
from jobwise.store.search import Search
from jobwise.store.sites import SiteTables
from jobwise.store.usage import UsageTable

ITEMS_PER_PAGE = 1024
CHANGES_KEPT = 1000
SPECS_AT_HAND, LARGEST_AT_HAND = 1000, 16 * KIB
# For a query on `jobs`. Its parameter is a user's name, or None for everybody's.
_OF_USER = "(?1 IS NULL OR (SELECT user FROM specs WHERE specs.job = id) = ?1)"

T = TypeVar("T")
log = logging.getLogger(__name__)
StorageError = sqlite3.OperationalError


class Listed(NamedTuple):
    job: Job
    name: str
    command: str


class Attempt(NamedTuple):
    lease: int
    state: State
    cause: str | None
    steps: tuple[Step, ...]


def current_attempt(job: Job, position: int, attempts: Sequence[Attempt]) -> Attempt | None:
    """The attempt that the task's state comes from, if one does."""
    if not attempts or (last := attempts[-1]).state != job.phase_of(position):
        return None
    was_waiting_again = last.cause == "preempted" and job.cause_of(position) == "cancelled"
    return None if was_waiting_again else last


class Store:
    def __init__(self, path: str) -> None:
        try:
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._db = sqlite3.connect(path)
            # Exclusive locking first: the log then needs no shared memory, which network file
            # systems corrupt.
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                f"PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {8 * MIB};"
            )
            migrate(self._db)
        except (OSError, sqlite3.DatabaseError) as error:
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            hint = f"Another server has it open. {KILL_HINT}" if is_busy else None
            raise PoolUnavailable(
                f"Cannot open the pool's database {path}: {error}.", hint
            ) from error
        self.pool_id: str = self._db.execute("SELECT id FROM pool").fetchone()[0]
        self._just_added: dict[int, JobSpec] = {}  # most are soon to be leased
        self.sites, self.usage = SiteTables(self._db), UsageTable(self._db)
        self.search, self.history = Search(self._db), History(self._db)

    def commit(self) -> None:
        self._db.commit()

    def rollback(self) -> None:
        self._db.rollback()
        self._just_added.clear()

    def close(self) -> None:
        self._db.close()

    # Submissions.

    def add_submission(
        self,
        token: str,
        user: str,
        spec: JobSpec,
        command: str,
        items: Sequence[bytes],
        origin: Origin,
    ) -> int:
        self._db.execute("UPDATE pool SET last_job = last_job + 1")
        job, data = self.last_job(), msgspec.msgpack.encode(spec)
        if len(data) <= LARGEST_AT_HAND:
            self._just_added[job] = spec
        self._just_added.pop(job - SPECS_AT_HAND, None)
        self._db.execute(
            "INSERT INTO specs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (job, token, user, spec.name, command, pack(origin), compressed(data), spec.node_of),
        )
        self._db.executemany(
            "INSERT INTO items VALUES (?, ?, ?)",
            (
                (job, page, pack(items[start : start + ITEMS_PER_PAGE]))
                for page, start in enumerate(range(0, len(items), ITEMS_PER_PAGE))
            ),
        )
        return job

    def job_with_token(self, token: str) -> int | None:
        row = self._db.execute("SELECT job FROM specs WHERE token = ?", (token,)).fetchone()
        return row[0] if row else None

    def has_token_like(self, glob: str, dag: int) -> bool:
        """Whether that DAG's job has, or one of its nodes."""
        query = "SELECT 1 FROM specs WHERE (job = ?1 OR node_of = ?1) AND +token GLOB ?2"
        return bool(self._db.execute(query, (dag, glob)).fetchone())

    def spec(self, job: int) -> JobSpec:
        if spec := self._just_added.pop(job, None):
            return spec
        (data,) = self._db.execute("SELECT spec FROM specs WHERE job = ?", (job,)).fetchone()
        return unpack(data, JobSpec)

    def origin(self, job: int) -> Origin:
        """A job's origin. A node may still speak of a lost job that has been removed."""
        row = self._db.execute("SELECT origin FROM specs WHERE job = ?", (job,)).fetchone()
        return unpack(row[0], Origin) if row else Origin()

    def replace_origin(self, job: int, origin: Origin) -> None:
        self._db.execute("UPDATE specs SET origin = ? WHERE job = ?", (pack(origin), job))

    def user_name(self, job: int) -> str:
        return str(self._db.execute("SELECT user FROM specs WHERE job = ?", (job,)).fetchone()[0])

    def replace_spec(self, job: int, spec: JobSpec) -> None:
        self._just_added.pop(job, None)
        self._db.execute("UPDATE specs SET spec = ? WHERE job = ?", (pack(spec), job))

    def items(self, job: int, positions: Collection[int]) -> dict[int, bytes]:
        pages = {
            page: unpack(data, list[bytes])
            for page in {position // ITEMS_PER_PAGE for position in positions}
            for (data,) in self._db.execute(
                "SELECT items FROM items WHERE job = ? AND page = ?", (job, page)
            )
        }
        if not pages:
            return {}
        return {one: pages[one // ITEMS_PER_PAGE][one % ITEMS_PER_PAGE] for one in positions}

    # Changes, remembered so that a client that never got its answer may ask again.

    def add_change(self, token: str, answer: object) -> None:
        row = self._db.execute("INSERT INTO changes VALUES (NULL, ?, ?)", (token, pack(answer)))
        self._db.execute("DELETE FROM changes WHERE id <= ? - ?", (row.lastrowid, CHANGES_KEPT))

    def change_with_token(self, token: str, kind: type[T]) -> T | None:
        row = self._db.execute("SELECT answer FROM changes WHERE token = ?", (token,)).fetchone()
        return unpack(row[0], kind) if row else None

    # Jobs.

    def save_jobs(self, jobs: Iterable[Job]) -> None:
        self._db.executemany(
            "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
            (
                (
                    job.id,
                    job.state,
                    " ".join(map(shown_as, job.tasks)),
                    bool(job.causes.keys() - {"cancelled"}),
                    job.ended_at,
                    pack(job),
                )
                for job in jobs
            ),
        )

    def listed(self, job: int) -> Listed | None:
        if job.bit_length() > 63:  # too large for SQLite
            return None
        row = self._db.execute(
            "SELECT jobs.job, name, command FROM jobs JOIN specs ON specs.job = id WHERE id = ?",
            (job,),
        ).fetchone()
        return Listed(unpack(row[0], Job), row[1], row[2]) if row else None

    def unfinished_jobs(self) -> Iterator[Job]:
        rows = self._db.execute(
            "SELECT id, job FROM jobs WHERE state IN ('pending', 'held', 'running') ORDER BY id"
        )
        for job, data in rows:
            try:
                yield unpack(data, Job)
            except (msgspec.MsgspecError, zlib.error):
                log.exception("Job %d is damaged in the database, and is passed over", job)

    def find(
        self, states: Collection[str], name: str | None, limit: int | None, user: str | None = None
    ) -> list[int]:
        """The ids of matching jobs, newest first."""
        conditions = [f"state IN ({', '.join('?' * len(states))})"] if states else []
        wanted = {key: text for key, text in (("name", name), ("user", user)) if text is not None}
        conditions += [f"{key} = ?" for key in wanted]
        order = "specs.job" if wanted else "id"  # that of the index which is searched
        rows = self._db.execute(
            "SELECT id FROM jobs JOIN specs ON specs.job = id"
            f" WHERE {' AND '.join(conditions) or 1} ORDER BY {order} DESC LIMIT ?",
            (*states, *wanted.values(), -1 if limit is None else limit),
        )
        return [job for (job,) in rows]

    def named_like(self, glob: str, user: str, *, finished: bool) -> list[int]:
        """The jobs whose names match, newest first."""
        rows = self._db.execute(
            "SELECT id FROM jobs JOIN specs ON specs.job = id"
            " WHERE name GLOB ? AND +user = ? AND (ended_at IS NOT NULL) = ? ORDER BY id DESC",
            (glob, user, finished),
        )
        return [job for (job,) in rows]

    def count_states(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM jobs GROUP BY state"))

    def count_unfinished(self, user: str | None) -> dict[str, int]:
        query = (
            "SELECT state, count(*) FROM jobs"
            f" WHERE state IN ('pending', 'held', 'running') AND {_OF_USER} GROUP BY state"
        )
        return dict(self._db.execute(query, (user,)))

    def last_job(self) -> int:
        return int(self._db.execute("SELECT last_job FROM pool").fetchone()[0])

    def latest_troubled(self, user: str | None = None) -> int | None:
        """The latest job that failed. A running array that has had a failure counts as latest."""
        row = self._db.execute(
            f"SELECT id FROM jobs WHERE troubled AND {_OF_USER}"
            " ORDER BY ended_at IS NULL DESC, ended_at DESC, id DESC",
            (user,),
        ).fetchone()
        return row[0] if row else None

    # Leases.

    def last_lease(self) -> int:
        return int(self._db.execute("SELECT last_lease FROM pool").fetchone()[0])

    def leases(self) -> list[Lease]:
        return [unpack(data, Lease) for (data,) in self._db.execute("SELECT lease FROM leases")]

    def save_leases(self, leases: Iterable[Lease], released: Iterable[int], last: int) -> None:
        rows = [(lease.id, pack(lease)) for lease in leases]
        if rows:
            self._db.executemany("INSERT OR REPLACE INTO leases VALUES (?, ?)", rows)
            self._db.execute("UPDATE pool SET last_lease = ? WHERE last_lease < ?", (last, last))
        self._db.executemany("DELETE FROM leases WHERE id = ?", ((lease,) for lease in released))

    # Attempts.

    def save_attempts(
        self, events: Iterable[tuple[int, int, tuple[str, ...], Started | Ended]]
    ) -> None:
        """Takes job, lease, nodes and entry. An outcome, once known, is never overwritten."""
        latest = {(job, entry.position, lease): (node, entry) for job, lease, node, entry in events}
        self._db.executemany(
            """INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (job, position, lease) DO UPDATE SET
               state = excluded.state, cause = excluded.cause, place = excluded.place,
               started_at = coalesce(excluded.started_at, started_at), steps = excluded.steps,
               cpu_seconds = excluded.cpu_seconds, peak_memory = excluded.peak_memory
               WHERE state IN ('running', 'lost')""",
            (key + _attempt_columns(node, entry) for key, (node, entry) in latest.items()),
        )

    def remove_attempts(self, unstarted: Iterable[tuple[int, int, int]]) -> None:
        """Takes job, position and lease, of attempts that were given up but had never begun."""
        self._db.executemany(
            "DELETE FROM attempts WHERE job = ? AND position = ? AND lease = ?", unstarted
        )

    def attempts(self, job: int, position: int) -> list[Attempt]:
        rows = self._db.execute(
            "SELECT lease, state, cause, started_at, steps FROM attempts"
            " WHERE job = ? AND position = ? ORDER BY lease",
            (job, position),
        )
        attempts = []
        for lease, state, cause, started_at, data in rows:
            first, *others = unpack(data, tuple[Step, ...])
            first = msgspec.structs.replace(first, started_at=started_at)
            attempts.append(Attempt(lease, state, cause, (first, *others)))
        return attempts

    # Nodes, other than the server's own.

    def nodes(self) -> list[NodeOffer]:
        rows = self._db.execute("SELECT offer FROM nodes ORDER BY rowid")
        return [unpack(data, NodeOffer) for (data,) in rows]

    def has_node(self, name: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM nodes WHERE name = ?", (name,)).fetchone())

    def save_node(self, offer: NodeOffer) -> None:
        self._db.execute("INSERT OR REPLACE INTO nodes VALUES (?, ?)", (offer.name, pack(offer)))

    def remove_node(self, name: str) -> None:
        self._db.execute("DELETE FROM nodes WHERE name = ?", (name,))
        self.end_drains(name)

    # Drains, of any node.

    def drains(self, node: str) -> list[tuple[str | None, str | None]]:
        """Each one's card, or None for the whole node, and its reason."""
        query = "SELECT nullif(card, ''), reason FROM drains WHERE node = ? ORDER BY rowid"
        return self._db.execute(query, (node,)).fetchall()

    def add_drain(self, node: str, card: str | None, reason: str | None, worker: str) -> None:
        row = node, card or "", reason, worker
        self._db.execute("INSERT OR REPLACE INTO drains VALUES (?, ?, ?, ?)", row)

    def end_drains(self, node: str, *, except_of: str | None = None) -> None:
        self._db.execute("DELETE FROM drains WHERE node = ? AND worker IS NOT ?", (node, except_of))

    # Event logs.

    def add_notices(self, notices: Iterable[Notice]) -> None:
        rows = ((notice.job, pack(notice)) for notice in notices)
        self._db.executemany("INSERT INTO notices VALUES (NULL, ?, ?)", rows)

    def jobs_with_notices(self) -> set[int]:
        return {job for (job,) in self._db.execute("SELECT DISTINCT job FROM notices")}

    def notices(self, job: int, limit: int) -> dict[int, Notice]:
        rows = self._db.execute(
            "SELECT id, notice FROM notices WHERE job = ? ORDER BY id LIMIT ?", (job, limit)
        )
        return {number: unpack(data, Notice) for number, data in rows}

    def remove_notices(self, job: int, last: int) -> None:
        self._db.execute("DELETE FROM notices WHERE job = ? AND id <= ?", (job, last))

    # Commands to run at a job's end.

    def announcements(self) -> set[int]:
        return {job for (job,) in self._db.execute("SELECT job FROM announcements")}

    def add_announcement(self, job: int) -> None:
        self._db.execute("INSERT OR IGNORE INTO announcements VALUES (?)", (job,))

    def remove_announcement(self, job: int) -> None:
        self._db.execute("DELETE FROM announcements WHERE job = ?", (job,))


def check_storable(lease: int, entries: Iterable[Entry]) -> None:
    """Raises OverflowError if `save_attempts` would, for a number that no node can have meant."""
    for entry in entries:
        if isinstance(entry, Ended):
            memories = [step.usage.peak_memory or 0 for step in (entry.step, *entry.others)]
            if max(map(abs, (lease, entry.position, *memories))).bit_length() > 63:
                raise OverflowError("A node has reported a number that is too large to store.")


def _attempt_columns(nodes: tuple[str, ...], entry: Started | Ended) -> tuple[object, ...]:
    if isinstance(entry, Started):
        steps = [Step(nodes[0], outputs=entry.outputs), *map(Step, nodes[1:])]
        return "running", None, None, entry.at, None, None, pack(steps)
    steps = [entry.step, *entry.others]
    usage = total_usage(steps)
    figures = entry.step.started_at, usage.cpu_seconds, usage.peak_memory
    return entry.state, entry.cause, entry.reason, *figures, pack(steps)
