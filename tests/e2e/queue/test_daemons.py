"""Daemons start and leave by themselves, and may be killed at any time."""

import json
import os
import random
import shutil
import socket
import sqlite3
import subprocess

import psutil
import pytest
from support.machine import eventually, is_running, need, need_root
from support.pool import keeper_of, kill, tracer_of

from jobwise.client.options import build_spec
from jobwise.client.pool import Pool
from jobwise.model.ids import JobId
from jobwise.model.pool.settings import Home
from jobwise.transport import requests
from jobwise.transport.discovery import connect
from jobwise.transport.framing import Envelope, frame, seal

MARK_THEN_WAIT = "echo $$ >> pid$JOBWISE_JOB_ID; until [ -e go ]; do sleep 0.05; done; "


def worker_pid(pool):
    return eventually(lambda: pool.status()["worker_pid"])


def test_twenty_first_commands_start_one_server(pool):
    assert pool.status().items() >= {"running": False, "pid": None}.items()
    first = [pool.spawn("submit", "--", "true") for _ in range(20)]
    assert sorted(int(process.communicate()[0]) for process in first) == [*range(1, 21)]
    pool("wait", "--all", status=0)
    assert (pool.home / "server.log").read_text().count("Serving") == 1


def test_an_idle_pool_leaves_and_comes_back(pool):
    script = "echo $PPID > keeper; grep TracerPid /proc/self/status | cut -f2 > tracer; "
    job = pool.submit("--", "sh", "-c", script + MARK_THEN_WAIT, env={"JOBWISE_IDLE_TIME": "1s"})
    pids = [
        pool.pid_from("keeper"),
        pool.pid_from("tracer"),
        worker_pid(pool),
        pool.status()["pid"],
    ]
    (pool.folder / "go").touch()
    eventually(lambda: not any(map(is_running, pids)))
    assert not (pool.home / "owner.json").exists()
    assert pool.show(job)["state"] == "completed"


@pytest.mark.parametrize("verb", ["run", "record"])
def test_no_server_is_started_from_inside_a_job(pool, verb):
    inner = "env", "-u", "JOBWISE_JOB_ID", f"JOBWISE_HOME={pool.root}/other", "jobwise", "list"
    assert "a job cannot start one" in pool(verb, "--", *inner, status=2).stderr
    assert not (pool.root / "other").exists()


def test_a_job_can_submit_to_its_own_pool(pool):
    inner = "sh", "-c", 'echo "${JOBWISE_INDEX-none}"; test -d $TMPDIR'
    pool.finish("--array", "5", "--", "jobwise", "submit", "--after", 1, "--", *inner)
    pool("wait", 2, status=0)
    assert pool("logs", 2).stdout == "none\n"


def test_stop_refuses_while_jobs_run_and_keeps_the_queue(pool):
    pool.start(1)
    running = pool.submit("--", "sh", "-c", MARK_THEN_WAIT)
    queued = pool.submit("--", "true")
    pids = [pool.pid_from("pid1"), worker_pid(pool), pool.status()["pid"]]
    assert "--cancel-jobs" in pool("server", "stop", status=2).stderr
    assert "1 job" in pool("server", "stop", "--cancel-jobs", status=0).stderr
    assert not pool.status()["running"]
    eventually(lambda: not any(map(is_running, pids)))
    pool("wait", queued, status=0)
    assert pool.show(running)["state"] == "cancelled"


def test_resizing_keeps_running_jobs_and_survives_a_kill(pool):
    pool.start(1)
    first = pool.submit("--", "sh", "-c", MARK_THEN_WAIT + "exit 5")
    pool.pid_from("pid1")
    pool.start(0)
    second = pool.submit("--cpus", 3, "--", "true")
    (pool.folder / "go").touch()
    pool("wait", first, status=1)
    assert (pool.show(first)["exit_code"], pool.why(second)["cause"]) == (5, "waiting")
    pool.start(3)
    kill(pool.status()["pid"])
    pool("wait", second, status=0)
    assert pool.status()["cpus"] == 3


@pytest.mark.parametrize("victims", ["server", "worker", "tracer", "server worker tracer"])
@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_killing_daemons_loses_no_job_and_no_status(pool, victims, ends_meanwhile):
    pool.start(2)
    endings = ["exit 7", "kill -SEGV $$", "exit 0", "exit 9"]
    jobs = [pool.submit("--", "sh", "-c", MARK_THEN_WAIT + ending) for ending in endings]
    running = [pool.pid_from("pid1"), pool.pid_from("pid2")]
    waiter = None if ends_meanwhile else pool.spawn("wait", *jobs)
    pids = {
        "server": [pool.status()["pid"]],
        "worker": [worker_pid(pool)],
        "tracer": [tracer_of(pid) for pid in running],
    }
    for victim in victims.split():
        for pid in pids[victim]:
            kill(pid)
    assert all(map(is_running, running))
    (pool.folder / "go").touch()
    eventually(lambda: not any(map(is_running, running)))
    assert (waiter or pool.spawn("wait", *jobs)).wait() == 1
    found = [(job["exit_code"], job["signal"], job["attempts"]) for job in pool.json("list")]
    assert found == [(7, None, 1), (None, 11, 1), (0, None, 1), (9, None, 1)]
    assert [len((pool.folder / f"pid{job}").read_text().split()) for job in jobs] == [1] * 4


def test_an_array_survives_a_hail_of_kills(pool):
    pool.start(2)
    script = "echo $JOBWISE_INDEX $$ >> marks; exit $((JOBWISE_INDEX % 100 == 0))"
    job = pool.submit("--array", "1-3000", "--output", "none", "--", "sh", "-c", script)
    marks, chance, keepers = pool.folder / "marks", random.Random(2), set()
    for progress in range(100, 2800, 300):
        pool.show(job)
        eventually(lambda n=progress: marks.exists() and marks.read_text().count("\n") > n)
        status = pool.status()
        victims = [status["pid"], status["worker_pid"]]
        if status["worker_pid"]:
            keepers |= {child.pid for child in psutil.Process(status["worker_pid"]).children()}
        victims += [tracer_of(keeper) for keeper in keepers if is_running(keeper)]
        for victim in chance.sample(victims, 2):
            if victim:
                kill(victim)
    pool("wait", job, status=1)
    assert sorted(int(line.split()[0]) for line in marks.read_text().splitlines()) == [
        *range(1, 3001)
    ]
    assert pool.show(job)["counts"] == {"completed": 2970, "failed": 30}


def test_limits_and_run_go_on_without_server_and_worker(pool):
    pool.start(2)
    attached = pool.spawn("run", "--", "sh", "-c", MARK_THEN_WAIT + "echo still here; exit 3")
    pool.pid_from("pid1")
    limited = pool.submit("--time", "3s", "--", "sh", "-c", "echo $$ > pid; exec sleep 600")
    sleeper = pool.pid_from("pid")
    worker = worker_pid(pool)
    kill(pool.status()["pid"])
    kill(worker)
    eventually(lambda: not is_running(sleeper))
    (pool.folder / "go").touch()
    assert (attached.stdout.read(), attached.wait()) == ("still here\n", 3)
    pool("wait", limited, status=1)
    assert pool.show(limited)["cause"] == "time-limit"


def test_a_cancellation_outlives_the_server_and_the_worker(pool):
    job = pool.submit("--", "sh", "-c", MARK_THEN_WAIT)
    pid, worker = pool.pid_from("pid1"), worker_pid(pool)
    psutil.Process(worker).suspend()
    client = Pool(Home.locate(pool.home))
    client.ask(requests.Change("t", "cancel", requests.Selection((JobId(1),))), requests.Changed)
    client.close()
    kill(pool.status()["pid"])
    kill(worker)
    assert is_running(pid)
    pool("wait", job, status=1)
    assert pool.show(job)["state"] == "cancelled"


def test_a_new_time_limit_outlives_the_worker(pool):
    job = pool.submit("--time", "1h", "--", "sh", "-c", MARK_THEN_WAIT)
    pool.pid_from("pid1")
    psutil.Process(worker := worker_pid(pool)).suspend()
    pool("update", job, "--time", "1s", status=0)
    kill(worker)
    eventually(lambda: pool.show(job)["cause"] == "time-limit")


@pytest.mark.parametrize("recording", [[], ["--no-record"]])
def test_a_killed_keeper_makes_its_job_lost_and_nothing_requeues(pool, recording):
    job = pool.submit(*recording, "--retries", 3, "--", "sh", "-c", MARK_THEN_WAIT)
    follower = pool.submit("--after-any", job, "--", "true")
    pid = pool.pid_from("pid1")
    kill(keeper_of(pid))
    pool("wait", job, follower, status=1)
    eventually(lambda: not is_running(pid))
    assert [(one["state"], one["attempts"]) for one in pool.json("list")] == [
        ("lost", 1),
        ("pending", 0),
    ]
    assert pool.why(job)["cause"] == pool.show(job)["cause"] == "lost-exit-status"
    (pool.folder / "go").touch()
    pool("rerun", job, status=0)
    pool("wait", job, follower, status=0)


def test_a_node_that_has_lost_its_journals_starts_nothing_again(pool):
    job = pool.submit("--", "sh", "-c", MARK_THEN_WAIT)
    pid = pool.pid_from("pid1")
    worker, keeper = worker_pid(pool), keeper_of(pid)
    for victim in (pool.status()["pid"], worker, keeper):
        kill(victim)
    shutil.rmtree(json.loads((pool.home / "owner.json").read_text())["runtime"])
    pool("wait", job, status=1)
    assert pool.show(job)["state"] == "lost"
    assert (pool.folder / "pid1").read_text().split() == [str(pid)]


def test_a_repeated_submission_is_one_job(pool):
    pool.start(0)
    spec, _ = build_spec(["true"], {"cwd": pool.folder}, {})
    client = Pool(Home.locate(pool.home))
    first = client.ask(requests.Submit("once", spec), requests.Submitted)
    client.close()
    kill(pool.status()["pid"])
    assert len(pool.json("list")) == 1
    assert client.ask(requests.Submit("once", spec), requests.Submitted) == first
    client.close()
    assert len(pool.json("list")) == 1


def test_a_job_that_breaks_the_server_is_held_and_the_rest_go_on(pool):
    broken, sound = (pool.submit("--hold", "--", "true") for _ in range(2))
    pool("server", "stop", status=0)
    with sqlite3.connect(pool.home / "pool.db") as database:
        database.execute("UPDATE specs SET spec = x'c1' WHERE job = ?", (broken,))
    database.close()
    pool.start(1)
    server = pool.status()["pid"]
    pool("release", broken, sound, status=0)
    pool("wait", sound, status=0)
    assert [job["state"] for job in pool.json("list")] == ["held", "completed"]
    assert "jobwise failed while handling it" in pool("why", broken, status=0).stdout
    assert pool.status()["pid"] == server


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"\xff\xff\xff\xff", b"over the limit"),
        (b"\0\0\0\1\xc1", b"malformed"),
        (frame(seal({"type": "Unheard"})), b"malformed"),
        (frame(Envelope(99, "", seal(0).body)), b"versions of jobwise"),
    ],
)
def test_a_bad_message_is_refused_and_harms_nobody(pool, data, complaint):
    pool.start(0)
    with connect(Home.locate(pool.home)) as silent, connect(Home.locate(pool.home)) as rude:
        silent.send(b"\0\0")
        rude.send(data)
        assert complaint in rude.recv(1000)
        assert pool.json("list") == []


def test_nothing_listens_on_the_network(pool):
    pool("run", "--", "true", status=0)
    daemons = [psutil.Process(pid) for pid in (pool.status()["pid"], worker_pid(pool))]
    daemons += daemons[1].children()
    assert [daemon.net_connections("inet") for daemon in daemons] == [[]] * 3


def test_another_host_names_the_owner_and_takes_over_only_once_it_is_gone(pool):
    need_root()
    need("unshare", "hostname")
    job = pool.submit("--", "sh", "-c", MARK_THEN_WAIT + "exit 4")
    pid = pool.pid_from("pid1")
    worker = worker_pid(pool)
    (pool.root / "b").mkdir()

    def on_other_host(*words):
        argv = ["unshare", "--uts", *pool.argv(*words, shell="hostname login2")]
        env = pool.env | {"JOBWISE_RUNTIME_DIR": str(pool.root / "b")}
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    refused = on_other_host("list")
    assert refused.returncode == 2
    assert socket.gethostname() in refused.stderr
    for alive in (pool.status()["pid"], worker):
        refused = on_other_host("server", "start", "--take-over")
        assert (refused.returncode, "still running on" in refused.stderr) == (2, True)
        kill(alive)
    assert on_other_host("server", "start", "--take-over").returncode == 0
    assert json.loads(on_other_host("show", job, "--json").stdout)["state"] == "lost"
    assert on_other_host("server", "stop").returncode == 0

    (pool.folder / "go").touch()  # it was running all along, and its late outcome still counts
    eventually(lambda: not is_running(pid))
    eventually(lambda: pool.show(job)["exit_code"] == 4)
    assert (pool.show(job)["state"], pool.show(job)["attempts"]) == ("failed", 1)


@pytest.fixture
def fill_disk(pool):
    need_root()
    pool.home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", pool.home]).returncode:
        pytest.skip("needs to mount a file system")
    yield lambda: subprocess.run(["cp", "/dev/zero", pool.home / "filler"], capture_output=True)
    pool("server", "stop", "--cancel-jobs")
    subprocess.run(["umount", "--lazy", pool.home], check=True)


def test_a_full_disk_refuses_new_jobs_and_loses_no_outcome(pool, fill_disk):
    job = pool.submit("--", "sh", "-c", MARK_THEN_WAIT + "exit 6")
    pid = pool.pid_from("pid1")
    fill_disk()
    assert "Make room" in pool("submit", "--", "true", status=2).stderr
    (pool.folder / "go").touch()
    eventually(lambda: not is_running(pid))
    assert len(pool.json("list")) == 1
    os.unlink(pool.home / "filler")
    pool("wait", job, status=1)
    assert pool.show(job)["exit_code"] == 6


def test_a_server_that_listens_starts_again_on_a_full_disk(pool, fill_disk):
    pool("server", "start", "--listen", "127.0.0.1", status=0)
    before = pool.status()
    fill_disk()
    psutil.Process(before["pid"]).kill()
    eventually(lambda: not is_running(before["pid"]))
    pool("list", status=0)
    assert pool.status()["address"] == before["address"]


def test_reports_that_could_not_be_stored_are_made_up_for_before_later_ones(pool):
    """Task 20 is in the middle of a lease, whose end is reported when there is room again."""
    pool.start(1)
    server = psutil.Process(pool.status()["pid"])
    limits = server.rlimit(psutil.RLIMIT_FSIZE)
    no_room = f"prlimit --pid {server.pid} --fsize=4000:"  # enough for its log
    task = f"[ $0 != 20 ] || {{ {no_room}; until [ -e go ]; do sleep .02; done; }}"
    job = pool.submit("--array", "1-40", "--output", "none", "--", "sh", "-c", task, "{index}")
    eventually(lambda: "Cannot write" in (pool.home / "server.log").read_text())
    server.rlimit(psutil.RLIMIT_FSIZE, limits)
    (pool.folder / "go").touch()
    pool("wait", job)
    assert (pool.show(job)["counts"], pool.show(job)["attempts"]) == ({"completed": 40}, 40)


def test_a_policy_is_enforced_on_a_job_submitted_just_after_the_disk_was_full(pool):
    pool.start(1)
    (pool.folder / "j.sub").write_text("shell = true\nhold = true\nperiodic_remove = true\nqueue\n")
    server = psutil.Process(pool.status()["pid"])
    limits = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    pool("submit", "j.sub", status=2)
    server.rlimit(psutil.RLIMIT_FSIZE, limits)
    job = pool.submit("j.sub")
    eventually(lambda: pool.show(job)["state"] == "cancelled")


def test_an_untraced_job_with_no_variables_goes_with_its_keeper(pool):
    pool.submit("--no-record", "--", "env", "-i", "/bin/sh", "-c", "echo $$ > pid; exec sleep 600")
    pid = pool.pid_from("pid")
    pool.why(1)  # the keeper has answered, so it is past the start
    kill(keeper_of(pid))
    eventually(lambda: not is_running(pid))


def test_a_waiting_run_does_not_undo_a_stop(pool):
    pool.start(1)
    attached = pool.spawn("run", "--hold", "--", "true")
    assert "held" in attached.stderr.readline()
    pool("server", "stop", status=0)
    assert attached.wait() == 125
    assert not pool.status()["running"]
