"""Setting the clock changes no run time, usage, time limit or wait."""

import struct
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from support.machine import build, eventually, need, need_root

from jobwise.execution.watching.clocks import after_clock_was_set
from jobwise.model.failure.evidence import Step, Stop, Warned

DAY = 86400
WAIT = "touch up; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def set_clock(pool):
    """The pool's commands get a mount namespace in which every process has another wall clock."""
    need_root()
    need("unshare", "nsenter")
    source = Path(__file__).with_name("stepped_clock.c").read_text()
    library, root = build(pool.root, "clock.c", source, "-shared", "-fPIC"), pool.root
    (root / "step").write_bytes(bytes(8))
    script = f"""set -e; mkdir {root}/etc; mount -t tmpfs none {root}/etc; cd {root}/etc; mkdir u w
        mount -t overlay -o lowerdir=/etc,upperdir=u,workdir=w none /etc
        ln -s {root}/step /etc/clock-step; echo {library} > /etc/ld.so.preload
        echo ready; read _"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def set_to(seconds):
        with open(root / "step", "r+b") as file:
            file.write(struct.pack("l", seconds))

    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        pool.prefix = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={pool.folder}"]
        yield set_to
        pool.prefix = []


def seconds(job, start, end):
    return (datetime.fromisoformat(job[end]) - datetime.fromisoformat(job[start])).total_seconds()


def cpu_hours(pool):
    return sum(row["cpu_hours"] for row in pool.json("usage"))


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_times_and_usage_are_as_if_it_had_not_been_set(pool, set_clock, step):
    pool.start(1)
    running = pool.submit("--time", "10m", "--", "sh", "-c", WAIT)
    waiting = pool.submit("--", "true")
    eventually((pool.folder / "up").exists)
    waiter = pool.spawn("wait", running, waiting)
    set_clock(step)
    assert 0 < cpu_hours(pool) < 0.1
    (pool.folder / "go").touch()
    assert waiter.wait() == 0
    for job in (pool.show(running), *pool.json("list")):
        assert 0 < seconds(job, "started_at", "ended_at") < 360
        assert -1 < seconds(job, "submitted_at", "started_at") < 360
    assert 0 < cpu_hours(pool) < 0.1


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_job_that_counts_keeps_its_pace_and_its_status(pool, set_clock, step):
    def seen_beyond(done):
        seen = pool.show(job)["progress"]
        return seen and seen["remaining_s"] and seen["done"] > done and seen

    counts = "for n in $(seq 9000); do echo step $n/9000; [ ! -e go ] || exit 3; sleep .1; done"
    job = pool.submit("--", "sh", "-c", counts)
    eventually(lambda: seen_beyond(0))
    set_clock(step)
    so_far = len((pool.folder / f"jobwise-{job}.out").read_text().splitlines())
    assert eventually(lambda: seen_beyond(so_far))["remaining_s"] < DAY
    (pool.folder / "go").touch()
    pool("wait", job)
    assert (pool.show(job)["state"], pool.show(job)["exit_code"]) == ("failed", 3)
    assert "Traceback" not in (pool.home / "server.log").read_text()


@pytest.mark.parametrize("by", [DAY, 5, -5, -DAY])
def test_a_steps_moments_keep_their_order(by):
    start = 10.0 * DAY
    now = start + by + 100
    step = Step(
        "n1", start, now, warned=Warned("USR1", start + 2, 1), stop=Stop("time-limit", now - 1)
    )
    moved = after_clock_was_set(step, by, now)
    assert (moved.started_at, moved.stop.at, moved.ended_at) == (now - 100, now - 1, now)
    assert moved.started_at <= moved.warned.at <= moved.started_at + 7
