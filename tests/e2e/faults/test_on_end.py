"""An --on-end command runs once for each end of its job, whatever is killed meanwhile."""

import psutil
import pytest
from support.machine import eventually
from support.pool import kill

HOOK = "echo begin >> ran; until [ -e go ]; do sleep 0.05; done; echo end >> ran"


def clerk_of(server):
    children = psutil.Process(server).children
    return eventually(lambda: [one.pid for one in children() if one.name() == "jobwise-clerk"])[0]


@pytest.mark.parametrize("victims", ["server", "server clerk"])
def test_a_kill_while_it_runs_does_not_run_it_again(pool, victims):
    job, ran = pool.submit("--on-end", HOOK, "--", "true"), pool.folder / "ran"
    eventually(ran.exists)
    server = pool.status()["pid"]
    pids = {"server": server, "clerk": clerk_of(server)}
    for victim in victims.split():
        kill(pids[victim])
    waiter = pool.spawn("wait", job)
    clerk_of(eventually(lambda: pool.status()["pid"]))
    assert waiter.poll() is None
    (pool.folder / "go").touch()
    assert waiter.wait() == 0
    assert ran.read_text().split() == ["begin", "end"]
    eventually(lambda: not list((pool.home / "spool").iterdir()))


def test_a_clerk_that_is_killed_first_is_replaced(pool):
    pool.finish("--on-end", "true", "--", "true")
    clerk = clerk_of(pool.status()["pid"])
    psutil.Process(clerk).suspend()
    job = pool.submit("--on-end", "echo once >> ran", "--", "true")
    eventually(lambda: pool.show(job)["state"] == "completed")
    kill(clerk)
    pool("wait", job, status=0)
    assert (pool.folder / "ran").read_text() == "once\n"


def test_a_rerun_that_ends_while_it_runs_has_its_own(pool):
    job, ran = pool.submit("--on-end", HOOK, "--", "false"), pool.folder / "ran"
    eventually(ran.exists)
    pool("rerun", job, status=0)
    eventually(lambda: pool.show(job).items() >= {"state": "failed", "attempts": 2}.items())
    (pool.folder / "go").touch()
    pool("wait", job, status=1)
    assert ran.read_text().split() == ["begin", "end"] * 2
