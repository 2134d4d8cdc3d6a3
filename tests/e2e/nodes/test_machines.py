"""Joining, leaving, being cut off, and doing without a shared file system."""

import json
import os
import signal
import subprocess
import time

import zmq
from support.machine import eventually, is_running
from support.pool import kill

MARK_THEN_WAIT = "echo $$ >> pid$JOBWISE_JOB_ID; until [ -e go ]; do sleep 0.1; done; "


def test_join_drain_and_stop(cluster):
    cluster.listen()
    cluster.add("n1", "n2", cpus=1)
    nodes = cluster.json("nodes")
    assert [(n["name"], n["state"], n["cpus"], n["gpus"]) for n in nodes] == [
        ("n1", "up", 1, 0),
        ("n2", "up", 1, 0),
    ]
    job = cluster.submit("--", "sh", "-c", MARK_THEN_WAIT)
    cluster.pid_from("pid1")
    assert "has no GPU 9" in cluster.on("n1", "worker", "drain", "--gpu", 9, status=2).stderr
    cluster.on("n1", "worker", "drain", status=0)
    cluster("worker", "drain", "n2", status=0)
    eventually(lambda: cluster.states() == {"n1": "draining", "n2": "drained"})
    waiting = cluster.submit("--", "hostname")
    assert "draining" in cluster.why(waiting)["summary"]
    assert "--cancel-jobs" in cluster.on("n1", "worker", "stop", status=2).stderr
    cluster.on("n2", "worker", "start", "--join", cluster.join_file, status=0)
    cluster("wait", waiting, status=0)
    assert cluster("logs", waiting).stdout == "n2\n"
    cluster.on("n1", "worker", "stop", "--cancel-jobs", status=0)
    cluster("worker", "stop", "n2", status=0)
    assert (cluster.show(job)["state"], cluster.states()) == ("cancelled", {})
    eventually(lambda: not cluster.processes("n1") + cluster.processes("n2"))


def test_a_wrong_key_version_or_name_is_refused(cluster):
    cluster.listen()
    cluster.add("n1")
    cluster.machine("n2")
    invitation = json.loads(cluster.join_file.read_text())
    public, secret = (key.decode() for key in zmq.curve_keypair())
    for change, options, complaint in [
        ({"key": secret}, [], "refused our key"),
        ({"server_key": public}, [], "refused our key"),
        ({"key": "short"}, [], "damaged"),
        ({"protocol": 99}, [], "protocol version 99"),
        ({}, ["--name", "n1"], "already has a node named n1"),
    ]:
        (cluster.root / "other").write_text(json.dumps(invitation | change))
        done = cluster.on(
            "n2", "worker", "start", "--join", cluster.root / "other", *options, status=2
        )
        assert complaint in done.stderr
    assert cluster.states() == {"n1": "up"}
    assert (cluster.home / "join.json").stat().st_mode & 0o077 == 0


def test_workers_on_the_servers_machine_need_no_network(pool):
    pool.start(0)
    for name in ("a", "b"):
        pool("worker", "start", "--name", name, "--cpus", 1, status=0)
    script = "$HYDRA_LAUNCHER_EXEC -x b 'echo $JOBWISE_NODE; cat; exit 3'"
    done = pool("run", "--nodes", 2, "--", "sh", "-c", script, input="x" * 500_000, status=3)
    assert done.stdout == "b\n" + "x" * 500_000
    assert pool.show(1)["nodes"] == ["a", "b"]


def test_a_partition_of_thirty_seconds_costs_nothing(cluster):
    cluster.listen()
    cluster.add("n1", "n2", cpus=2)
    alone = cluster.submit("--", "sh", "-c", MARK_THEN_WAIT + "exit 7")
    script = (
        "$HYDRA_LAUNCHER_EXEC n2 'echo $$ >> pid2; until [ -e go ]; do sleep 0.1; done; exit 5'"
    )
    both = cluster.submit("--nodes", 2, "--", "sh", "-c", script)
    pids = [cluster.pid_from("pid1"), cluster.pid_from("pid2")]
    cluster.cut("n1")
    cut_at = time.monotonic()
    eventually(lambda: cluster.states()["n1"] == "down")
    (cluster.folder / "go").touch()
    eventually(lambda: not any(map(is_running, pids)))
    eventually(lambda: time.monotonic() > cut_at + 30)  # the length of the cut is the point
    assert [job["state"] for job in cluster.json("list")] == ["running", "running"]
    cluster.mend("n1")
    cluster("wait", alone, both, status=1)
    assert [(job["exit_code"], job["attempts"]) for job in cluster.json("list")] == [(7, 1), (5, 1)]
    assert [len((cluster.folder / name).read_text().split()) for name in ("pid1", "pid2")] == [1, 1]


def test_a_node_gone_too_long_loses_its_job_until_the_true_outcome_comes(cluster):
    cluster.listen("--lost-after", "2s")
    cluster.add("n1", cpus=1)
    job = cluster.submit("--retries", 2, "--", "sh", "-c", MARK_THEN_WAIT)
    follower = cluster.submit("--after", job, "--", "true")
    cluster.pid_from("pid1")
    kill(cluster.json("nodes")[0]["pid"])
    cluster("wait", job, follower, status=1)
    assert (cluster.show(job)["state"], cluster.why(job)["cause"]) == ("lost", "node-failure")
    cluster.on("n1", "worker", "start", "--join", cluster.join_file, "--cpus", 1, status=0)
    assert cluster.json("nodes")[0]["free_cpus"] == 0
    (cluster.folder / "go").touch()
    eventually(lambda: cluster.show(follower)["state"] == "completed")
    assert (cluster.show(job)["state"], cluster.show(job)["attempts"]) == ("completed", 1)


def test_a_killed_node_loses_a_job_that_spans_it_and_the_rest_is_cleaned_up(cluster):
    cluster.listen("--lost-after", "5s")
    cluster.add("n1", "n2", "n3", cpus=2)
    script = """for node in "$@"; do
            $HYDRA_LAUNCHER_EXEC $node "echo 1 >> $node-$JOBWISE_JOB_ID; sleep 600" &
        done; wait; exit 1"""
    for others, victim in ((["n2", "n3"], "n3"), (["n2"], "n1")):
        size = len(others) + 1
        job = cluster.submit(
            "--retries", 1, "--nodes", size, "--", "sh", "-c", script, "sh", *others
        )
        for node in others:
            cluster.pid_from(f"{node}-{job}")
        if victim == "n3":
            cluster.cut(victim)  # as when the power goes: nobody is told
        cluster.kill_machine(victim)
        cluster("wait", job, status=1)
        found = cluster.show(job)
        assert (found["state"], found["cause"], found["attempts"]) == ("lost", "node-failure", 1)
        assert victim in cluster("why", job).stdout
        eventually(lambda: not cluster.leftovers("n2"))


def test_a_killed_server_listens_again_and_its_workers_come_back(cluster):
    cluster.listen()
    cluster.add("n1")
    job = cluster.submit("--", "sh", "-c", MARK_THEN_WAIT + "exit 4")
    cluster.pid_from("pid1")
    kill(cluster.status()["pid"])
    (cluster.folder / "go").touch()
    cluster("wait", job, status=1)
    assert cluster.show(job)["exit_code"] == 4


def test_run_and_logs_without_a_shared_file_system(cluster):
    cluster.listen()
    cluster.add("n1", shares_files=False)
    data = os.urandom(5_000_000)
    done = cluster("run", "--", "sh", "-c", "cat; hostname >&2; exit 3", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr[:3]) == (3, True, b"n1\n")

    job = cluster.finish("--", "sh", "-c", "head -c 3000000 /dev/zero | tr '\\0' x")
    assert not (cluster.folder / f"jobwise-{job}.out").exists()
    assert cluster("logs", job, status=0).stdout == "x" * 3_000_000

    process = cluster.spawn(
        "run", "--", "sh", "-c", "echo one; read x; echo $x; yes", stdin=subprocess.PIPE
    )
    assert process.stdout.readline() == "one\n"
    os.kill(cluster.status()["pid"], signal.SIGKILL)
    print("two", file=process.stdin, flush=True)
    assert process.stdout.readline() == "two\n"
    process.stdout.close()
    assert process.wait() == 141
    process.stdout = None


def test_a_job_does_not_start_on_a_node_that_lacks_its_directory(cluster):
    cluster.listen()
    cluster.add("n1", shares_files=False)
    here = cluster.folder / "only-here"
    here.mkdir()
    script = f"touch {cluster.root}/started"
    (here / "job.pbs").write_text(f"#!/bin/sh\n#PBS -N x\ncd $PBS_O_WORKDIR\n{script}\n")
    for words in (["--", "sh", "-c", script], ["job.pbs"]):
        told = cluster.why(cluster.finish(*words, shell="cd only-here"))
        assert told["cause"] == "missing-file"
        assert f"{here}, does not exist on n1" in told["summary"]
    assert not (cluster.root / "started").exists()


def test_no_rank_starts_on_a_node_that_lacks_the_jobs_directory(cluster):
    cluster.listen()
    cluster.add("n1", cpus=1)
    cluster.add("n2", cpus=1, shares_files=False)
    (cluster.folder / "only-here").mkdir()
    script = f'"$HYDRA_LAUNCHER_EXEC" n2 touch {cluster.root}/started'
    job = cluster.finish("--nodes", 2, "--", "sh", "-c", script, shell="cd only-here")
    assert "only-here, does not exist on n2" in cluster.why(job)["summary"]
    assert not (cluster.root / "started").exists()


def test_work_left_on_another_node_may_finish(cluster):
    cluster.listen()
    cluster.add("n1", "n2", cpus=1)
    work = "(sleep 2; hostname > late) >/dev/null 2>&1 &"
    job = cluster.finish("--nodes", 2, "--", "sh", "-c", f'"$HYDRA_LAUNCHER_EXEC" n2 "{work}"')
    assert cluster.show(job)["state"] == "completed"
    assert (cluster.folder / "late").read_text() == "n2\n"


def test_htcondor_transfers_files_without_a_shared_file_system(cluster):
    cluster.listen()
    cluster.add("n1", shares_files=False)
    folder, big = cluster.folder, os.urandom(2_500_000)
    (folder / "data/deep").mkdir(parents=True)
    (folder / "data/deep/big").write_bytes(big)
    (folder / "in.txt").write_text("typed\n")
    (folder / "job.sh").write_text(
        "#!/bin/sh\ncat; echo oops >&2; mkdir made; cp data/deep/big made; hostname > where\n"
    )
    (folder / "job.sub").write_text(
        "executable = job.sh\ninput = in.txt\noutput = out.txt\nerror = err.txt\nlog = job.log\n"
        "transfer_input_files = data\ntransfer_output_files = made, where\n"
        'transfer_output_remaps = "where = host.txt"\nqueue\n'
    )
    cluster("wait", cluster.submit("job.sub"), status=0)
    assert (folder / "made/big").read_bytes() == big
    texts = [(folder / name).read_text() for name in ("out.txt", "err.txt", "host.txt")]
    assert texts == ["typed\n", "oops\n", "n1\n"]
    assert cluster("logs", 1).stdout == "typed\n"
    assert "Job terminated" in (folder / "job.log").read_text()
    assert not list((cluster.home / "spool").iterdir())


def test_a_lost_job_that_still_runs_can_be_cancelled_before_or_after_its_node_is_back(cluster):
    cluster.listen("--lost-after", "1s")
    cluster.add("n1", cpus=2)
    early, late = (cluster.submit("--", "sh", "-c", MARK_THEN_WAIT) for _ in range(2))
    pids = [cluster.pid_from("pid1"), cluster.pid_from("pid2")]
    kill(cluster.json("nodes")[0]["pid"])
    cluster("wait", early, late, status=1)
    cluster("cancel", early, status=0)
    cluster.on("n1", "worker", "start", "--join", cluster.join_file, "--cpus", 2, status=0)
    eventually(lambda: cluster.show(early)["state"] == "cancelled")
    assert [is_running(pid) for pid in pids] == [False, True]
    cluster("cancel", late, status=0)
    eventually(lambda: cluster.show(late)["state"] == "cancelled")


def test_a_cancellation_that_reaches_another_node_first_is_still_a_cancellation(pool):
    pool.start(0)
    for name in ("a", "b"):
        pool("worker", "start", "--name", name, "--cpus", 1, status=0)
    job = pool.submit("--nodes", 2, "--", "sh", "-c", MARK_THEN_WAIT)
    pid, head = pool.pid_from("pid1"), pool.json("nodes")[0]["pid"]
    os.kill(head, signal.SIGSTOP)
    try:
        pool.spawn("cancel", job)
        eventually(lambda: not is_running(pid))
    finally:
        os.kill(head, signal.SIGCONT)
    pool("wait", job, status=1)
    assert pool.show(job)["state"] == "cancelled"
