import os
import sqlite3
from contextlib import closing

import pytest

from jobwise.model.errors import PoolUnavailable
from jobwise.model.failure.evidence import Step
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Ended, Started
from jobwise.model.pool.queue import Job
from jobwise.model.pool.sites import Origin
from jobwise.store.history import Place
from jobwise.store.packing import pack, unpack
from jobwise.store.repair import repair
from jobwise.store.schema import MIGRATIONS, migrate
from jobwise.store.store import Store


def add_job(store, token, state="completed", items=()):
    spec = JobSpec("job", (os.urandom(8000),), b"/", {}, Context())
    job = Job.submitted(store.add_submission(token, "ada", spec, "job", items, Origin()), spec, 0)
    job.move(job.everything, "pending", state)
    store.save_jobs([job])
    store.commit()
    return job.id


@pytest.fixture
def path(tmp_path):
    store = Store(str(tmp_path / "pool.db"))
    add_job(store, "first")
    store.close()
    return str(tmp_path / "pool.db")


def test_a_migration_keeps_the_data_and_is_applied_once(path):
    later = (*MIGRATIONS, "ALTER TABLE specs ADD COLUMN queue TEXT DEFAULT 'main'")
    database = sqlite3.connect(path)
    migrate(database, later)
    migrate(database, later)
    assert database.execute("SELECT token, queue FROM specs").fetchall() == [("first", "main")]


def test_a_migration_that_fails_changes_nothing(path):
    database = sqlite3.connect(path)
    with pytest.raises(sqlite3.OperationalError):
        migrate(database, (*MIGRATIONS, "DELETE FROM specs; SELECT * FROM no_such_table"))
    database.close()
    assert Store(path).job_with_token("first") == 1


def test_a_pool_from_a_newer_version_is_refused(path):
    database = sqlite3.connect(path)
    migrate(database, (*MIGRATIONS, "CREATE TABLE future (x)"))
    database.close()
    with pytest.raises(PoolUnavailable, match="newer jobwise"):
        Store(path)


def test_the_database_uses_no_shared_memory_and_is_private(path, tmp_path):
    store = Store(path)
    add_job(store, "second")
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {"pool.db": 0o600, "pool.db-wal": 0o600}


def test_items_are_found_across_pages(path):
    store = Store(path)
    job = add_job(store, "lines", items=[b"%d" % n for n in range(3000)])
    assert store.items(job, [0, 1023, 1024, 2999]) == {n: b"%d" % n for n in (0, 1023, 1024, 2999)}


def add_sweep(store, token, tasks):
    job = add_job(store, token, items=[os.urandom(500) for _ in range(tasks)])
    store.save_attempts((job, 1, ("node",), Started(task, 0)) for task in range(tasks))
    store.save_attempts(
        (job, 1, ("node",), Ended(task, Step("node", 0, 1, argv=(os.urandom(200),))))
        for task in range(tasks)
    )
    store.commit()
    return job


def test_a_users_size_follows_the_file_and_a_large_job_goes_in_steps(path):
    store = Store(path)
    before, file_before = store.history.size_of("ada"), os.path.getsize(path)
    job = add_sweep(store, "sweep", 5000)
    store.close()
    store = Store(path)
    grown = store.history.size_of("ada") - before
    assert grown == pytest.approx(os.path.getsize(path) - file_before, rel=0.1)
    assert store.history.size_of("bob") == 0
    store.history.forget(job, [Place("", 0)])
    assert store.find((), None, None) == [1]
    assert len(list(iter(lambda: store.history.remove_rows([job]), True))) == 2
    assert store.history.size_of("ada") == before
    assert add_job(store, "next") == job + 1


def test_the_history_of_the_first_format_is_counted_too(path):
    store = Store(path)
    add_sweep(store, "sweep", 100)
    size = store.history.size_of("ada")
    store.close()
    old = sqlite3.connect(f"{path}.old")
    migrate(old, MIGRATIONS[:1])
    old.execute("ATTACH ? AS new", (path,))
    for table in ("specs", "items", "attempts"):
        columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
        old.execute(f"INSERT INTO {table} SELECT {columns} FROM new.{table}")
    old.commit()
    old.close()
    assert Store(f"{path}.old").history.size_of("ada") == size


def test_a_repair_brings_back_no_job_that_was_being_removed(path):
    store = Store(path)
    before = store.history.size_of("ada")
    store.history.forget(add_sweep(store, "sweep", 10), [Place("", 0)])
    repair(store, store._db, is_behind=False)
    assert (store.find((), None, None), store.history.size_of("ada")) == ([1], before)


def test_version_3_moves_a_jobs_fields_into_its_parts():
    old = {"retries": 2, "failures": {0: 1}, "has_policy": True, "lost_in": {1: 7}, "name": "a"}
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        migrate(database, MIGRATIONS[:2])
        columns = [row[1] for row in database.execute("PRAGMA table_info(jobs)")]
        values = [pack(old) if name == "job" else 1 for name in columns]
        database.execute(f"INSERT INTO jobs VALUES ({','.join('?' * len(values))})", values)
        migrate(database, MIGRATIONS)
        (blob,) = database.execute("SELECT job FROM jobs").fetchone()
    assert unpack(blob, dict) == {
        "name": "a",
        "retry": {"limit": 2, "failures": {0: 1}},
        "condor": {"has_policy": True},
        "lost": {"leases": {1: 7}},
    }
