"""Nothing is lost or done twice when a commit fails, or an order does not arrive."""

import contextlib
import os
import re
import shutil
import socket

import psutil
import pytest
from support.machine import eventually
from support.pool import kill


@contextlib.contextmanager
def failing_writes(pool):
    """Lasts until the server has gone back to its last commit."""
    server = psutil.Process(pool.status()["pid"])
    limits = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (4000, limits[1]))  # enough for its log
    try:
        yield
        eventually(lambda: "Cannot write" in (pool.home / "server.log").read_text())
    finally:
        server.rlimit(psutil.RLIMIT_FSIZE, limits)


def test_wait_still_waits_for_an_on_end_command(pool):
    pool.start(0)
    job = pool.submit("--on-end", "touch told", "--", "true")
    with failing_writes(pool):
        pool("cancel", job, status=2)
    pool("cancel", job, status=0)
    pool("wait", job, status=1)
    assert (pool.folder / "told").exists()


@pytest.mark.parametrize("server_dies", [False, True])
def test_an_event_is_logged_once(pool, server_dies):
    pool.start(0)
    (pool.folder / "j.sub").write_text("shell = true\nlog = events\nqueue\n")
    job, server = pool.finish("--hold", "j.sub"), psutil.Process(pool.status()["pid"])
    (clerk,) = (child for child in server.children() if child.name() == "jobwise-clerk")
    clerk.suspend()
    pool("release", job, status=0)
    with failing_writes(pool):
        clerk.resume()
    if server_dies:
        kill(server.pid)
    pool("cancel", job, status=0)
    pool("wait", job, status=1)
    codes = re.findall(r"(?m)^\d+", (pool.folder / "events").read_text())
    assert codes == ["000", "013", "009"]


def test_a_drain_outlives_both_daemons_and_the_runtime_folder(pool):
    pool.start(1)
    daemons = [pool.status()[key] for key in ("pid", "worker_pid")]
    psutil.Process(daemons[1]).suspend()
    pool("worker", "drain", socket.gethostname(), "--reason", "new fan", status=0)
    for pid in daemons:
        kill(pid)
    shutil.rmtree(pool.root / f"jobwise-{os.geteuid()}")
    job = pool.submit("--", "true")
    assert [(node["state"], node["reason"]) for node in pool.json("nodes")] == [
        ("drained", "new fan")
    ]
    assert pool.show(job)["state"] == "pending"
    pool("worker", "start", status=0)
    pool("wait", job, status=0)


def test_a_joined_workers_drain_outlives_the_server_and_ends_with_that_worker(pool):
    pool.start(0)
    pool("worker", "start", "--name", "other", "--cpus", 1, status=0)
    pool("worker", "drain", "other", status=0)
    kill(pool.status()["pid"])
    eventually(lambda: pool.json("nodes")[0]["state"] == "drained")
    pool("worker", "start", "--name", "other", "--cpus", 1, status=0)
    assert [node["state"] for node in pool.json("nodes")] == ["up"]


def test_a_drain_that_cannot_be_stored_is_refused(pool):
    pool.start(1)
    with failing_writes(pool):
        assert "Cannot write" in pool("worker", "drain", status=2).stderr
    assert [node["state"] for node in pool.json("nodes")] == ["up"]


def test_a_stop_that_cannot_be_stored_ends_no_job(pool):
    pool.start(0)
    pool("worker", "start", "--name", "other", "--cpus", 1, status=0)
    job = pool.submit("--", "sh", "-c", "echo $$ > pid; until [ -e go ]; do sleep 0.1; done")
    pool.pid_from("pid")
    with failing_writes(pool):
        pool("worker", "stop", "other", "--cancel-jobs", status=2)
    (pool.folder / "go").touch()
    pool("wait", job, status=0)


def test_stopping_a_drained_node_starts_no_job_there(pool):
    pool.start(1)
    pool("worker", "drain", status=0)
    job = pool.submit("--", "true")
    pool("worker", "stop", status=0)
    assert pool.show(job)["state"] == "pending"
    pool.start(1)
    pool("wait", job, status=0)
