"""The runtime folder may be removed under a running pool, as a clean-up of /var/tmp does."""

import os
import shutil
import subprocess

import pytest
from support.machine import eventually, is_running
from support.pool import kill

WAIT = "echo $$ >> pid; until [ -e go ]; do sleep 0.05; done; "


def clean(pool, *, only_move=False):
    runtime = pool.root / f"jobwise-{os.geteuid()}"
    moved = pool.root / "removed"
    runtime.rename(moved)  # all at once, or the pool could put some back before the rest has gone
    if not only_move:
        shutil.rmtree(moved)
    return runtime


def test_the_queue_goes_on_with_the_same_settings(pool):
    pool.start(1)
    script = WAIT + "echo $JOBWISE_INDEX >> ran"
    job = pool.submit("--array", "1-20", "--output", "none", "--", "sh", "-c", script)
    pool.pid_from("pid")
    clean(pool)
    (pool.folder / "go").touch()
    pool("wait", job, status=0)
    assert (pool.folder / "ran").read_text().split() == [str(n) for n in range(1, 21)]
    assert (pool.show(job)["attempts"], pool.status()["cpus"]) == (20, 1)


@pytest.mark.parametrize("only_move", [False, True], ids=["removed", "moved"])
@pytest.mark.parametrize("daemons_die", ["before", "after"])
def test_the_next_worker_finds_running_jobs(pool, daemons_die, only_move):
    pool.start(2)
    ending = pool.submit("--", "sh", "-c", WAIT + "exit 7")
    pool.pid_from("pid")
    cancelled = pool.submit("--", "sh", "-c", "echo $$ > sleeper; exec sleep 600")
    sleeper = pool.pid_from("sleeper")

    def kill_daemons():
        status = pool.status()
        kill(status["pid"])
        kill(status["worker_pid"])

    if daemons_die == "before":
        kill_daemons()
    runtime = clean(pool, only_move=only_move)
    eventually(lambda: len(list(runtime.glob("*/*/*.journal"))) == 2)
    if daemons_die == "after":
        eventually(lambda: pool.status()["worker_pid"])
        kill_daemons()
    (pool.folder / "go").touch()
    eventually(lambda: not is_running(pool.pid_from("pid")))
    pool("wait", ending, status=1)
    assert (pool.show(ending)["exit_code"], pool.show(ending)["attempts"]) == (7, 1)
    assert is_running(sleeper)
    pool("cancel", cancelled, status=0)
    assert pool.show(cancelled)["state"] == "cancelled"


def test_a_waiting_run_and_a_named_worker_are_still_reached(pool):
    pool.start(0)
    pool("worker", "start", "--name", "n1", "--cpus", 1, status=0)
    attached = pool.spawn("run", "--hold", "--", "echo", "hello")
    assert "held" in attached.stderr.readline()
    runtime = clean(pool)
    eventually(lambda: list(runtime.glob("run-*")) and list(runtime.glob("*/*/control")))
    pool("release", 1, status=0)
    assert (attached.stdout.read(), attached.wait()) == ("hello\n", 0)
    pool("worker", "stop", "n1", status=0)


def test_a_removed_tmpdir_costs_later_tasks_nothing(pool):
    pool.start(4)
    script = 'test -d "$TMPDIR" && rm -r "${TMPDIR%/*}"'
    job = pool.finish("--array", "1-200", "--output", "none", "--", "sh", "-c", script)
    assert pool.show(job)["counts"] == {"completed": 200}


def test_folders_deeper_than_pythons_stack_cost_no_outcome(pool):
    (pool.folder / "j.sub").write_text(
        f"shell = mkdir -p {'d/' * 1100}\nshould_transfer_files = YES\n"
        "transfer_output_files = d\nqueue\n"
    )
    try:
        job = pool.submit("j.sub", env={"TMPDIR": str(pool.root)})
        eventually(lambda: pool.show(job)["cause"] == "transfer-failed")
        assert not list(pool.root.glob("jobwise-tmp-*"))
    finally:
        subprocess.run(["rm", "-rf", pool.folder / "d", *pool.root.glob("jobwise-tmp-*")])
