"""Nothing is lost or done twice when a commit fails, or an order does not arrive."""

import contextlib
import re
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


def test_a_drain_outlives_the_worker_that_was_to_hear_of_it(pool):
    pool.start(1)
    psutil.Process(worker := pool.status()["worker_pid"]).suspend()
    pool("worker", "drain", socket.gethostname(), status=0)
    kill(worker)
    eventually(lambda: pool.status()["worker_pid"] not in (None, worker))
    assert [node["state"] for node in pool.json("nodes")] == ["drained"]
