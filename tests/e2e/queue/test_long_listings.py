"""A listing for a program is whole, though the server gives it a page at a time."""

import csv
import subprocess

import pytest
from support.shims import Shell

from jobwise import Client
from jobwise.client.pool import IDS_AT_ONCE, Pool
from jobwise.model.ids import JobId
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.queue import Job
from jobwise.model.pool.settings import Home
from jobwise.model.pool.sites import Origin
from jobwise.server.paging import ROWS_PER_PAGE, TASKS_PER_STEP
from jobwise.store.search import JOBS_PER_STEP
from jobwise.store.store import Store
from jobwise.transport import requests

MANY_JOBS = JOBS_PER_STEP + 100


@pytest.fixture
def crowded(pool):
    """Held jobs, of which every thousandth is named `rare`."""
    pool.home.mkdir(0o700)
    store = Store(str(pool.home / "pool.db"))
    for number in range(1, MANY_JOBS + 1):
        name = "job" if number % 1000 else "rare"
        spec = JobSpec(name, (b"true",), b"/", {}, Context(), hold=True)
        store.add_submission(str(number), "", spec, "true", (), Origin())
        store.save_jobs([Job.submitted(number, spec, 0)])
    store.commit()
    store.close()
    pool.start(0)
    return pool


def test_csv_and_json_have_every_task_of_every_job_named(pool):
    pool.submit("--hold", "--array", "1-1500", "--", "true")
    pool.submit("--hold", "--each", "lr=1,2", "--", "true")
    ids = [f"1.{index}" for index in range(1, 1501)] + ["2.1", "2.2"]
    rows = list(csv.DictReader(pool("list", 1, 2, "--csv", status=0).stdout.splitlines()))
    assert [row["id"] for row in rows] == ids
    assert [row["param_lr"] for row in rows[-3:]] == ["", "1", "2"]
    assert [task["id"] for task in pool.json("list", 1, 2)] == ids
    assert pool.json("list", 1, "--state", "failed") == []
    table = pool("list", 1, status=0)
    assert len(table.stdout.splitlines()) == 1001
    assert "add --all" in table.stderr


def test_every_job_is_listed_and_changed(crowded):
    ids = [str(number) for number in range(1, MANY_JOBS + 1)]
    assert [job["id"] for job in crowded.json("list")] == ids
    assert [job["id"] for job in crowded.json("top")["waiting"]] == ids
    assert sorted(Shell(crowded, "slurm")("squeue -h -o %i").split(), key=int) == ids
    with Client(crowded.home) as client:
        assert [job.id for job in client.jobs(states=["held"])] == ids
        assert [job.id for job in client.jobs(name="rare")] == ["1000", "2000"]
    crowded("cancel", *ids[:IDS_AT_ONCE], 999999, status=2)
    assert len(crowded.json("update", "--all", "--time", "1h")) == MANY_JOBS
    assert [job["id"] for job in crowded.json("cancel", "--all")] == ids
    assert crowded.status()["jobs"] == {"cancelled": MANY_JOBS}


def test_tasks_that_have_run_are_all_accounted_for_and_their_output_is_found(pool):
    ran = ROWS_PER_PAGE + 20
    pool.start(2)
    pool.submit("--hold", "--array", f"1-{ran + 9}", "--", "echo", "{index}")
    shell = Shell(pool, "slurm")
    shell(f"scancel '1_[{ran + 1}-{ran + 9}]'")
    pool("release", 1, status=0)
    pool("wait", 1, status=1)
    rows = shell("sacct -nXP -j 1 -o jobid,state").split()
    assert [row for row in rows if "COMPLETED" in row] == [
        f"1_{index}|COMPLETED" for index in range(1, ran + 1)
    ]
    assert any(row.startswith(f"1_[{ran + 1}-{ran + 9}]|CANCELLED") for row in rows)
    assert pool("logs", 1, status=0).stdout.split() == [str(n) for n in range(1, ran + 1)]


def test_no_answer_is_longer_than_a_page_and_long_rows_count_as_several(pool):
    pool.submit("--hold", "--array", "1-10000000", "--", "true")
    pool.submit("--hold", "--array", "1-1000", "--", "echo", "x" * 100_000)
    session = Pool(Home(str(pool.home)))
    short, long = (
        session.ask(requests.ListJobs(requests.Selection((JobId(job),))), requests.Listing)
        for job in (1, 2)
    )
    session.close()
    assert 0 < len(long.jobs) < 20 < len(short.jobs) <= ROWS_PER_PAGE
    assert short.rest.position == len(short.jobs)


def test_failures_that_lie_steps_apart_are_explained_together(pool):
    pool.start(2)
    last = 2 * TASKS_PER_STEP + 2
    pool.submit("--hold", "--array", f"1-{last}", "--", "sh", "-c", "exit 3")
    Shell(pool, "slurm")(f"scancel '1_[2-{last - 1}]'")
    pool("release", 1, status=0)
    pool("wait", 1, status=1)
    session = Pool(Home(str(pool.home)))
    evidence = session.evidence(JobId(1))
    session.close()
    failed, cancelled = evidence.groups
    assert (failed.count, failed.indices, cancelled.count) == (2, (1, last), last - 2)
    tasks = [pool.show(f"1.{index}")["cpu_time_s"] for index in (1, last)]
    assert pool.show(1)["cpu_time_s"] == max(tasks)


def test_part_of_a_huge_array_is_cancelled_by_its_ranges(pool):
    pool.submit("--hold", "--array", "2-10000000:2", "--", "true")
    shell = Shell(pool, "slurm")
    shell("scancel '1_[5-9999990]'")
    shell("scancel '1_[9999990-10000000:4]'")
    assert shell("squeue -h -o %i -r").split() == [
        f"1_{index}" for index in (2, 4, 9999992, 9999996, 10000000)
    ]


def test_wait_all_reports_a_failure_once_and_to_every_script_that_may_own_it(pool):
    pool.finish("--", "false")
    assert "Job 1 " in pool("wait", "--all", status=1).stderr
    pool.submit("--", "true")
    pool("wait", "--all", status=0)
    pool("rerun", 1, status=0)
    pool("wait", "--all", status=1)

    script = "jobwise wait $(jobwise submit -- false); echo; read go; jobwise wait --all; exit $?"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], env=pool.env, cwd=pool.folder, **pipes) as other:
        other.stdout.readline()
        pool("wait", "--all", status=1)
        other.communicate(b"\n")
    assert other.returncode == 1
