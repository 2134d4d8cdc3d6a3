"""Jobs that wait, run, are cancelled or are lost, and arrays: through the command itself."""

import os
import signal

from support.machine import build, eventually
from support.pool import keeper_of, kill

STUCK = """
#include <pthread.h>
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int main(void) { pthread_mutex_lock(&lock); pthread_mutex_lock(&lock); }
"""
SLEEPER = ("sh", "-c", "echo $$ > pid; exec sleep 100")


def test_a_job_that_waits_can_never_fit_or_is_cancelled(pool):
    pool.start(1)
    held = pool.submit("--hold", "--", "true")
    after = pool.submit("--after", held, "--", "true")
    huge = pool.submit("--cpus", 64, "--", "true")
    assert pool.why(held)["cause"] == "waiting"
    assert f"after job {held}" in pool.why(after)["summary"]
    assert pool.why(huge)["cause"] == "unsatisfiable-request"
    pool("cancel", held, status=0)
    assert pool.why(held)["cause"] == "cancelled"
    assert f"job {held}" in pool.why(after)["summary"]


def test_a_running_job_is_ok_until_it_is_killed_from_outside(pool):
    job = pool.submit("--", *SLEEPER)
    pid = pool.pid_from("pid")
    eventually(lambda: "sleeping" in pool.why(job)["summary"])
    assert pool.why(job)["cause"] == "ok"
    os.kill(pid, signal.SIGTERM)
    pool("wait", job)
    told = pool.why(job)
    assert told["cause"] == "killed"
    assert f"process {os.getpid()}, outside the job" in told["summary"]


def test_a_running_job_that_is_stuck_is_a_hang_and_goes_on(pool):
    job = pool.submit("--", build(pool.folder, "stuck.c", STUCK))
    eventually(lambda: pool.why(job)["cause"] == "hang")
    assert pool.show(job)["state"] == "running"


def test_a_job_whose_keeper_is_killed_has_lost_its_status(pool):
    job = pool.submit("--", *SLEEPER)
    kill(keeper_of(pool.pid_from("pid")))
    pool("wait", job)
    assert pool.why(job)["cause"] == "lost-exit-status"


def test_a_signal_to_record_is_explained_with_where_the_job_was(pool):
    record = pool.spawn("record", "--dir", "run", "--", *SLEEPER)
    pool.pid_from("pid")
    record.terminate()
    record.communicate()
    told = pool.why("run")
    assert (told["cause"], told["signal"]) == ("killed", 15)
    assert f"process {os.getpid()}" in told["summary"]
    assert told["stacks"]


def test_an_array_is_explained_by_cause(pool):
    script = "case {index} in 2|5) exit 3;; 4) no_such_solver;; esac"
    told = pool.why(pool.finish("--array", "1-6", "--", "sh", "-c", script))
    assert "3 of 6 failed: 2 non-zero exit (2, 5), 1 command not found (4)" in told["summary"]
    assert [group["tasks"]["indices"] for group in told["also"]] == [[2, 5], [4]]
