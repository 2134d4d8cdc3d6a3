"""`top`, and pool.toml in a running pool."""

import os
import pty

from support.machine import eventually
from support.pool import kill


def test_top_shows_nodes_queue_and_failures_and_leaves_on_q(pool):
    pool("server", "start", "--cpus", 1, "--gpus", "0,1", status=0)
    pool.finish("--name", "broken", "--", "false")
    pool.submit("--name", "busy", "--gpus", 1, "--", "sh", "-c", "echo $$ > pid; exec sleep 100")
    pool.pid_from("pid")
    pool.submit("--name", "next", "--", "true")
    _, nodes, running, waiting, failed = pool("top", status=0).stdout.split("\n\n")
    assert "[############] 1 of 1  [######      ] 1 of 2" in nodes
    assert "running  1 CPU, 1 GPU" in running
    assert ("busy" in running, "next" in waiting, "broken" in failed) == (True, True, True)

    ours, theirs = pty.openpty()
    top = pool.spawn("top", stdin=theirs, stdout=theirs, env={"TERM": "xterm", "LINES": "40"})
    os.close(theirs)
    screen = b""
    while b"broken" not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"q")
    assert top.wait() == 0
    os.close(ours)


def test_the_policy_is_reloaded_without_losing_a_job_and_an_error_changes_nothing(pool):
    pool.start(2)
    policy, linger = pool.home / "pool.toml", ("--", "sleep", 100)
    first = pool.submit(*linger)
    policy.write_text("[users.default]\nmax_jobs = 1\n")
    pool("server", "reload", status=0)
    second = pool.submit(*linger)
    assert "max_jobs" in pool("why", second).stdout

    policy.write_text("[users.default]\n\nmax_jbos = 2\n")
    assert "pool.toml:3" in pool("server", "reload", status=2).stderr.replace(", line ", ":")
    assert pool.show(second)["state"] == "pending"
    kill(pool.status()["pid"])
    assert "max_jbos" in pool("list", status=2).stderr

    policy.write_text("[users.default]\nmax_jobs = 2\n")
    eventually(lambda: [pool.show(job)["state"] for job in (first, second)] == ["running"] * 2)
    assert pool.show(first)["attempts"] == 1
