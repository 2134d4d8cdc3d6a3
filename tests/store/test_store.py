import os
import sqlite3

import pytest

from jobwise.execution.job_files import trim_files
from jobwise.model.context import Context
from jobwise.model.errors import PoolUnavailable
from jobwise.model.queue import Job
from jobwise.model.settings import Home
from jobwise.model.spec import JobSpec
from jobwise.model.users import Origin
from jobwise.server.history import trim_records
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


def test_history_drops_the_oldest_finished_jobs_and_never_reuses_an_id(path):
    store = Store(path)
    waiting = add_job(store, "waiting", "held")
    jobs = [add_job(store, f"job{n}") for n in range(100)]
    trim_records(store, in_use={jobs[0]}, limit=500_000)
    kept = store.find((), None, None)
    assert store.used_bytes() <= 500_000
    assert {waiting, jobs[0], jobs[-1]} <= set(kept)
    assert jobs[1] not in kept
    assert add_job(store, "next") == jobs[-1] + 1


def test_history_goes_on_dropping_until_it_is_under_its_limit_or_nothing_can_go(path, monkeypatch):
    monkeypatch.setattr("jobwise.server.history.BATCH", 10)
    store = Store(path)
    jobs = [add_job(store, f"job{n}") for n in range(100)]
    assert not trim_records(store, in_use=range(jobs[-1] + 1), limit=500_000)
    batches = list(iter(lambda: trim_records(store, in_use=(), limit=500_000), False))
    assert len(batches) > 1
    assert store.used_bytes() <= 500_000


def test_history_drops_the_oldest_files(tmp_path):
    home = Home(str(tmp_path))
    for job in range(1, 11):
        os.makedirs(home.files_of(job))
        (tmp_path / f"jobs/{job}/a.core").write_bytes(os.urandom(40960))
    trim_files(home, in_use={2}, limit=130_000)
    assert sorted(map(int, os.listdir(home.job_files))) == [2, 8, 9, 10]
