"""After a reboot only the tasks that were running are lost. The others run, once each."""

import json
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support.machine import eventually, need, need_root
from support.pool import kill, tracer_of

# From the hundredth on, when leases have grown, each task halts its keeper.
TASK = """echo $JOBWISE_INDEX >> ran
if [ $JOBWISE_INDEX -ge 100 ] && [ ! -e rebooted ]; then
    kill -STOP $PPID; echo $PPID $$ $JOBWISE_INDEX >> halted; exec sleep 600
fi"""


def cut_power(pool, cpus):
    """Returns the indices of the tasks that were running."""
    path = pool.folder / "halted"
    eventually(lambda: path.exists() and len(path.read_text().splitlines()) == cpus)
    halted = [[*map(int, line.split())] for line in path.read_text().splitlines()]
    status = pool.status()
    for pid in (status["pid"], status["worker_pid"]):
        kill(pid)
    for keeper, task, _ in halted:
        tracer = tracer_of(keeper)
        for pid in filter(None, (task, tracer, keeper)):
            if psutil.pid_exists(pid):
                kill(pid)
    (pool.folder / "rebooted").touch()
    return {index for _, _, index in halted}


def boot(pool):
    need_root()
    need("unshare")
    (pool.root / "boot_id").write_text(f"{uuid.uuid4()}\n")
    bind = f"mount --bind {pool.root}/boot_id /proc/sys/kernel/random/boot_id"
    argv = ["unshare", "--mount", *pool.argv("list", shell=bind)]
    subprocess.run(argv, env=pool.env, check=True, capture_output=True)


def journals(pool):
    runtime = json.loads((pool.home / "owner.json").read_text())["runtime"]
    return list(Path(runtime).glob("*/*.journal"))


def test_tasks_that_never_started_run_and_spend_no_retry(pool):
    pool.start(4)
    options = "--array", "1-600", "--output", "none", "--retries", 1
    job = pool.submit(*options, "--", "sh", "-c", TASK)
    running = cut_power(pool, 4)
    boot(pool)
    pool("wait", job, status=1)
    shown = pool.show(job)
    assert (shown["counts"], shown["attempts"]) == ({"completed": 596, "lost": 4}, 600)
    assert all(pool.show(f"{job}.{index}")["cause"] == "node-failure" for index in running)
    assert Counter((pool.folder / "ran").read_text().split()) == Counter(map(str, range(1, 601)))


@pytest.mark.parametrize("left", ["no journal", "an empty journal"])
def test_a_lease_that_never_reached_the_disk_runs(pool, left):
    pool.start(1)
    status = pool.status()
    psutil.Process(status["worker_pid"]).suspend()
    job = pool.submit("--", "true")
    for pid in (status["pid"], status["worker_pid"]):
        kill(pid)
    if left == "an empty journal":
        runtime = json.loads((pool.home / "owner.json").read_text())["runtime"]
        (next(Path(runtime).glob("*/epoch")).parent / "1.journal").write_bytes(bytes(100))
    boot(pool)
    pool("wait", job, status=0)
    assert pool.show(job)["attempts"] == 1


def test_a_start_that_only_the_server_kept_is_not_repeated(pool):
    pool.start(1)
    job = pool.submit("--array", "100", "--", "sh", "-c", TASK.replace("kill -STOP $PPID;", ""))
    eventually(lambda: pool.show(job)["state"] == "running")
    cut_power(pool, 1)
    (journal,) = journals(pool)
    opened = journal.read_bytes()
    journal.write_bytes(opened[: 4 + int.from_bytes(opened[:4])])
    boot(pool)
    pool("wait", job, status=1)
    assert pool.show(f"{job}.100")["cause"] == "node-failure"
    assert (pool.folder / "ran").read_text() == "100\n"


def test_a_node_that_was_given_up_gives_back_what_it_never_started(pool):
    pool("server", "start", "--cpus", 0, "--lost-after", "1s", status=0)
    start = "worker", "start", "--name", "n1", "--cpus", 1
    pool(*start, status=0)
    worker = next(node["pid"] for node in pool.json("nodes") if node["name"] == "n1")
    pool("run", "--", "true", status=0)
    (keeper,) = psutil.Process(worker).children()
    keeper.suspend()
    eventually(lambda: not journals(pool))
    job = pool.submit("--", "sh", "-c", "echo once >> ran")
    eventually(lambda: any(journal.stat().st_size for journal in journals(pool)))
    kill(worker)
    kill(keeper.pid)
    eventually(lambda: pool.show(job)["state"] == "lost")
    pool(*start, status=0)
    eventually(lambda: pool.show(job)["state"] == "completed")
    assert pool.show(job)["attempts"] == 1
    assert (pool.folder / "ran").read_text() == "once\n"
