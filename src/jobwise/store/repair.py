"""Makes the rows that were salvaged agree with each other, so that a server can go on from them."""

import sqlite3
import time
import zlib
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import msgspec

from jobwise.model.failure.evidence import Step
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import FINISHED, Credentials, Job, Lease, Notice
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.sites import Origin
from jobwise.model.ranges import RangeSet, only
from jobwise.store.packing import unpack
from jobwise.store.store import Store

LOST = "the pool's database was damaged"
MAY_HAVE_RUN = "the pool's database went back to an earlier state, so it may have run already"
MAX_LOST_ATTEMPTS = 1000  # written for one job, so that `why` can give the reason

T = TypeVar("T")


class Repaired(NamedTuple):
    jobs: int
    lost: int  # of those, with a task whose outcome has gone
    held: int


def repair(store: Store, database: sqlite3.Connection, *, is_behind: bool) -> Repaired:
    """Makes the rows agree. `is_behind`: tasks have started that they know nothing of."""
    _drop_unreadable(database)
    ids = [job for (job,) in database.execute("SELECT job FROM specs")]
    known, lost, held = set(ids), 0, 0
    leases: dict[int, list[Lease]] = {}
    for lease in store.leases():
        leases.setdefault(lease.job, []).append(lease)
    store.save_leases((), (one.id for job in leases.keys() - known for one in leases[job]), 0)
    for job_id in ids:
        if listed := store.listed(job_id):
            job = listed.job
        else:
            job = _from_attempts(store, database, job_id)
            store.save_leases((), (one.id for one in leases.pop(job_id, ())), 0)
        lost += _lose_unleased(store, job, leases.get(job_id, []))
        gone = [one.job for one in job.waits.awaiting if one.job not in known]
        job.waits.after = tuple(one for one in job.waits.after if one.job in known)
        job.waits.awaiting = tuple(one for one in job.waits.awaiting if one.job in known)
        if (gone or is_behind) and job.move(job.everything, "pending", "held"):
            waited = f"it waited for job {min(gone, default=0)}, which went when {LOST}"
            job.hold_reason = waited if gone else MAY_HAVE_RUN
            held += 1
        if job.finished:
            job.ended_at = job.ended_at or time.time()
        store.save_jobs([job])
    return Repaired(len(ids), lost, held)


def _drop_unreadable(database: sqlite3.Connection) -> None:
    blobs = (
        ("specs", "spec", JobSpec),
        ("specs", "origin", Origin),
        ("jobs", "job", Job),
        ("leases", "lease", Lease),
        ("attempts", "steps", tuple[Step, ...]),
        ("nodes", "offer", NodeOffer),
        ("notices", "notice", Notice),
    )
    for table, column, kind in blobs:
        rows = database.execute(f"SELECT rowid, {column} FROM {table}")
        bad = [(rowid,) for rowid, data in rows if not is_readable(data, kind)]
        database.executemany(f"DELETE FROM {table} WHERE rowid = ?", bad)
    database.execute("DELETE FROM specs WHERE job IN (SELECT job FROM removals)")
    database.execute("DELETE FROM sizes WHERE user NOT IN (SELECT user FROM specs)")
    database.execute("DELETE FROM jobs WHERE id NOT IN (SELECT job FROM specs)")
    for table in ("items", "attempts", "notices", "announcements"):
        database.execute(f"DELETE FROM {table} WHERE job NOT IN (SELECT job FROM specs)")


def is_readable(data: object, kind: type[T]) -> bool:
    try:
        return isinstance(data, bytes) and unpack(data, kind) is not None
    except (msgspec.MsgspecError, zlib.error, UnicodeDecodeError):
        return False


def _from_attempts(store: Store, database: sqlite3.Connection, job_id: int) -> Job:
    """Tasks that show no outcome are left running, with no lease."""
    token, user = database.execute(
        "SELECT token, user FROM specs WHERE job = ?", (job_id,)
    ).fetchone()
    uid = token.partition(" ")[0]
    owner = Credentials(int(uid) if uid.isdecimal() else 0, user)
    (first,) = database.execute(
        "SELECT min(started_at) FROM attempts WHERE job = ?", (job_id,)
    ).fetchone()
    job = Job.submitted(job_id, store.spec(job_id), first or time.time(), owner)
    job.started_at, job.waits.awaiting, job.condor.notices = first, (), []
    job.move(job.everything, job.phase_of(0), "running")
    latest = database.execute(
        "SELECT position, max(lease), count(*), state, cause FROM attempts"
        " WHERE job = ? GROUP BY position",
        (job_id,),
    )
    for position, _, count, state, cause in latest.fetchall():
        job.attempts += count
        if state in FINISHED and job.move(only(position), "running", state):
            job.set_cause(cause or "ok", only(position))
            if not job.array:
                step = store.attempts(job_id, position)[-1].steps[0]
                job.ending, job.ended_at = Ended(position, step, cause).ending, step.ended_at
    return job


def _lose_unleased(store: Store, job: Job, leases: list[Lease]) -> bool:
    """They may be running still. If so, their outcomes will correct this."""
    leased = RangeSet()
    for position in (position for lease in leases for position in lease.tasks):
        leased.add(only(position))
    lost = [
        part
        for gap in leased.gaps(job.everything)
        for part in job.move(gap, "running", "lost") + job.move(gap, "leased", "lost")
    ]
    for part in lost:
        job.set_cause("lost-exit-status", part)
    for position in islice(chain.from_iterable(lost), MAX_LOST_ATTEMPTS):
        ended = Ended.lost(position, "", LOST, time.time(), node_failed=False)
        attempts = store.attempts(job.id, position)
        job.lost.leases[position] = lease = attempts[-1].lease if attempts else 0
        job.ending = ended.ending
        store.save_attempts([(job.id, lease, ("",), ended)])
    return bool(lost)
