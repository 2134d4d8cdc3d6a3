"""A damaged pool.db is named, kept and recovered, and no job id is given out twice."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.machine import eventually
from support.pool import kill

from jobwise.model.failure.evidence import Step
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Dependency, JobSpec
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import Job
from jobwise.model.pool.settings import Home
from jobwise.model.pool.sites import Origin
from jobwise.store.recovery import MAX_CHECKED_SIZE, PoolStore

PAGE = 4096
JOBS = 300
WAIT = "echo $$ > pid; until [ -e go ]; do sleep 0.05; done; "


def add_job(store, state, after=()):
    spec = JobSpec("job", (os.urandom(200),), b"/", {}, Context(), after=after)
    number = store.add_submission(f"7 {os.urandom(6).hex()}", "ada", spec, "job", (), Origin())
    job = Job.submitted(number, spec, 1.0)
    job.move(job.everything, "pending", state)
    store.save_jobs([job])
    if state == "completed":
        ended = Ended(0, Step("n1", 1.0, 2.0, exit_code=0))
        store.save_attempts([(number, number, ("n1",), ended)])
        store.save_leases((), (), number)
    return number


@pytest.fixture
def home(tmp_path):
    """Completed jobs, and last of all one that waits for job 150."""
    home = Home(str(tmp_path))
    with closing(PoolStore(home)) as store:
        for _ in range(JOBS - 1):
            add_job(store, "completed")
        add_job(store, "pending", (Dependency(150),))
        store.commit()
    return home


def overwrite(path, offset, data=bytes(PAGE)):
    with open(path, "rb+") as file:
        file.seek(offset)
        file.write(data)


def root_of(path, table):
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        return (database.execute(query, (table,)).fetchone()[0] - 1) * PAGE


def recovered(home):
    """Each job's state, and the next id. The damaged file must have been kept as it was."""
    folder = Path(home.path)
    damaged = (folder / "pool.db").read_bytes()
    with closing(PoolStore(home)) as store:
        states = {job: store.listed(job).job.state for job in store.find((), None, None)}
        next_id = add_job(store, "held")
        store.commit()
    (kept,) = folder.glob("pool.db.damaged-*")
    assert kept.read_bytes() == damaged
    assert kept.name in (folder / "damage.txt").read_text()
    PoolStore(home).close()
    assert [*folder.glob("pool.db.*")] == [kept]
    return states, next_id


def test_a_sound_database_is_left_alone(home):
    before = os.stat(home.database)
    PoolStore(home).close()
    assert os.path.samestat(before, os.stat(home.database))
    assert not os.path.exists(home.damage_note)


@pytest.mark.parametrize("part", ["header", "attempts", "jobs_by_state"])
def test_no_job_goes_with_a_page_that_others_make_up_for(home, part):
    overwrite(home.database, 0 if part == "header" else root_of(home.database, part))
    states = dict.fromkeys(range(1, JOBS), "completed") | {JOBS: "pending"}
    assert recovered(home) == (states, JOBS + 1)


def test_states_are_rebuilt_from_attempts_and_the_rest_is_lost_and_not_run(home):
    overwrite(home.database, root_of(home.database, "jobs"))
    states = dict.fromkeys(range(1, JOBS), "completed") | {JOBS: "lost"}
    assert recovered(home) == (states, JOBS + 1)


def test_a_page_of_specs_costs_only_its_own_jobs_and_holds_their_dependants(home):
    with closing(sqlite3.connect(home.database)) as database:
        tokens = dict(database.execute("SELECT job, token || user FROM specs"))
    data = Path(home.database).read_bytes()
    offset = data.index(tokens[150].encode()) // PAGE * PAGE
    gone = {job for job, token in tokens.items() if token.encode() in data[offset : offset + PAGE]}
    overwrite(home.database, offset)
    states = dict.fromkeys(set(range(1, JOBS)) - gone, "completed") | {JOBS: "held"}
    assert recovered(home) == (states, JOBS + 1)


@pytest.mark.parametrize("part", [0, 0.001, 0.1, 0.6])
def test_a_file_that_is_cut_short_gives_no_id_twice(home, part):
    os.truncate(home.database, int(os.path.getsize(home.database) * part))
    states, next_id = recovered(home)
    assert next_id > JOBS
    assert "pending" not in states.values()
    assert (len(states) > JOBS // 4) == (part > 0.5)


def test_any_one_page_may_be_noise(home, tmp_path_factory):
    for offset in range(0, os.path.getsize(home.database), 7 * PAGE):
        copy = Home(str(shutil.copytree(home.path, tmp_path_factory.mktemp("pool") / "copy")))
        overwrite(copy.database, offset, bytes(range(256)) * 16)
        assert recovered(copy)[1] > JOBS


def test_an_older_copy_does_not_run_its_jobs_again(pool):
    pool.start(0)
    job = pool.submit("--", "sh", "-c", "echo once >> ran")
    pool("server", "stop", status=0)
    shutil.copy(pool.home / "pool.db", pool.root / "backup")
    pool("wait", job, pool.submit("--", "true"), status=0)
    pool("server", "stop", status=0)
    shutil.copy(pool.root / "backup", pool.home / "pool.db")
    assert "may have run already" in pool("why", job, status=0).stdout
    assert pool.submit("--", "true") == "3"
    assert (pool.folder / "ran").read_text() == "once\n"


@pytest.mark.parametrize("has_counters", [True, False])
def test_an_emptied_database_is_named_and_overwrites_no_output(pool, has_counters):
    pool.finish("--", "echo", "old")
    pool("server", "stop", status=0)
    os.truncate(pool.home / "pool.db", 0)
    if not has_counters:  # as an earlier release leaves it
        (pool.home / "last-ids.json").unlink()
    submitted = pool("submit", "--", "echo", "new", status=0)
    assert "pool.db was empty" in submitted.stderr
    assert int(submitted.stdout) > 1
    assert "pool.db was empty" in pool("wait", "--all", status=0).stderr
    assert (pool.folder / "jobwise-1.out").read_text() == "old\n"
    (pool.home / "damage.txt").unlink()
    assert not pool("list", status=0).stderr


@pytest.mark.parametrize("how", ["removed", "emptied", "emptied after a kill"])
def test_a_running_job_outlasts_its_database(pool, how):
    pool.start(1)
    job, queued = pool.submit("--", "sh", "-c", WAIT + "exit 7"), pool.submit("--", "true")
    pool.pid_from("pid")
    if "kill" in how:
        kill(pool.status()["pid"])
    (os.unlink if how == "removed" else lambda path: os.truncate(path, 0))(pool.home / "pool.db")
    eventually(lambda: "2 jobs could be recovered" in pool("list", status=0).stderr)
    (pool.folder / "go").touch()
    pool("wait", job, queued, status=1)
    assert [one["exit_code"] for one in pool.json("list")] == [7, 0]


def test_damage_in_a_large_database_is_repaired_when_it_is_met(pool):
    job = pool.finish("--", "false")
    pool("server", "stop", status=0)
    path = pool.home / "pool.db"
    overwrite(path, root_of(path, "attempts"))
    os.truncate(path, MAX_CHECKED_SIZE + PAGE)
    assert not pool("list", status=0).stderr
    assert "was damaged" in pool("why", job, status=0).stderr
    assert pool.show(job)["state"] == "failed"
    assert pool("run", "--", "echo", "hello", status=0).stdout == "hello\n"
