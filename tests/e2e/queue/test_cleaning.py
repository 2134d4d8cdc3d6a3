"""History goes when its owner asks or the operator's retention has passed, and not otherwise."""

import sqlite3
from contextlib import closing

import pytest
from support.machine import eventually


def ids(pool):
    return [int(job["id"]) for job in pool.json("list", "--all")]


def with_files(pool):
    return sorted(int(folder.name) for folder in (pool.home / "jobs").iterdir())


def in_database(pool, statement):
    pool("server", "stop", status=0)
    with closing(sqlite3.connect(pool.home / "pool.db")) as database, database:
        return database.execute(statement).fetchall()


def make_older(pool, job, days):
    in_database(pool, f"UPDATE jobs SET ended_at = ended_at - {days} * 86400 WHERE id = {job}")


def test_nothing_goes_unasked_however_many_jobs_have_files(pool):
    pool("run", "--", "echo", "first", status=0)
    for job in range(10, 2200):
        (pool.home / f"jobs/{job}").mkdir()
    pool("server", "stop", status=0)
    pool("run", "--", "true", status=0)
    pool("run", "--", "true", status=0)
    assert pool("logs", 1, status=0).stdout == "first\n"
    assert (ids(pool), len(with_files(pool))) == ([1, 2, 3], 2193)


def test_clean_takes_rows_and_kept_files_and_leaves_own_files_and_usage(pool):
    pool("run", "--array", "1-150", "--", "echo", "kept", status=0)
    pool.finish("--", "echo", "own")
    pool("run", "--", "echo", "stays", status=0)
    used = pool.json("usage")[0]["attempts"]
    assert pool("clean", 1, 2, status=0).stdout == "Deleted: job 1 (150 tasks).\nDeleted: job 2.\n"
    assert (ids(pool), with_files(pool)) == ([3], [3])
    assert (pool.folder / "jobwise-2.out").read_text() == "own\n"
    assert "There is no job 1" in pool("why", 1, status=2).stderr
    assert pool.json("usage")[0]["attempts"] == used
    pool("clean", "--all", status=0)
    counts = (f"(SELECT count(*) FROM {table})" for table in ("specs", "attempts", "removals"))
    assert in_database(pool, f"SELECT {', '.join(counts)}, bytes FROM sizes") == [(0, 0, 0, 0)]
    assert pool.submit("--", "true") == "4"


def test_clean_takes_only_whole_jobs_that_have_ended(pool):
    pool.finish("--array", "0-1", "--", "test", "{index}", "=", 1)
    pool.finish("--", "true")
    pool.submit("--hold", "--after", 2, "--", "true")
    assert "It has not ended" in pool("clean", 3, status=2).stderr
    assert "name job 1" in pool("clean", "1.1", status=2).stderr
    pool("clean", 1, 99, status=2)
    pool("clean", status=2)
    pool("clean", "--state", "completed", status=0)
    assert ids(pool) == [1, 3]
    pool("clean", "--all", status=0)
    pool("release", 3, status=0)
    pool("wait", 3, status=0)
    pool("rerun", 3, status=0)
    pool("wait", 3, status=0)


def test_clean_by_age(pool):
    for _ in range(2):
        pool.finish("--", "true")
    make_older(pool, 2, 31)
    for doubtful in ("30", "6m", "0d", ""):
        pool("clean", "--older-than", doubtful, status=2)
    assert pool.json("clean", "--older-than", "30d") == [{"id": "2", "tasks": 1}]
    assert ids(pool) == [1]


def test_a_removal_that_was_cut_short_is_finished_by_the_next_server(pool):
    pool("run", "--", "echo", status=0)
    in_database(pool, "DELETE FROM jobs")
    in_database(pool, "INSERT INTO removals VALUES ('', 0, 1)")
    assert ids(pool) == []
    eventually(lambda: not with_files(pool))


def test_the_operators_retention(pool):
    for _ in range(2):
        pool("run", "--", "echo", status=0)
    pool.submit("--hold", "--", "true")
    make_older(pool, 1, 91)
    make_older(pool, 2, 89)
    assert ids(pool) == [1, 2, 3]
    (pool.home / "pool.toml").write_text('keep_history = "90d"\n')
    pool("server", "reload", status=0)
    eventually(lambda: with_files(pool) == [2])
    assert ids(pool) == [2, 3]


@pytest.mark.parametrize("value", ["90", '"6m"', "true"])
def test_a_retention_that_could_be_misread_is_refused(pool, value):
    pool.start(1)
    (pool.home / "pool.toml").write_text(f"keep_history = {value}\n")
    assert "pool.toml:1: keep_history" in pool("server", "reload", status=2).stderr
