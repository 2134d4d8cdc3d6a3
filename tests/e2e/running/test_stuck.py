"""Jobs that are stuck are marked and stopped. Those that only look so are left alone."""

import sys

import pytest
from support.gpus import StandIn, Work
from support.inboxes import inbox
from support.machine import build, eventually, line_of, need
from support.running import LOCKS, RANKS, TORCH_PYTHON, reading_from_a_silent_server

STOP = "--stop-if-stuck", "4s"
PYTHON = sys.executable, "-c"
PAIR = "import socket, subprocess, sys, threading, time\nours, theirs = socket.socketpair()\n"
HEALTHY = {
    "asleep": [
        ("sleep", "9999"),
        ("sh", "-c", "until [ -e never ]; do sleep 1; done"),
        ("tail", "-f", "/dev/null"),
        ("sh", "-c", "sleep 9999 | cat"),
        ("perl", "-e", "select undef, undef, undef, 9999"),
    ],
    "in Python": [
        (*PYTHON, "import os, time\nwhile not os.path.exists('never'): time.sleep(0.5)"),
        (*PYTHON, "import threading; threading.Event().wait(9999)"),
        (*PYTHON, "import asyncio; asyncio.run(asyncio.sleep(9999))"),
        (*PYTHON, "import queue; queue.Queue().get(timeout=9999)"),
    ],
    "waiting for others": [
        (*PYTHON, "import socket; socket.create_server(('127.0.0.1', 0)).accept()"),
        (*PYTHON, "import signal; signal.pause()"),
        (*PYTHON, PAIR + "threading.Timer(9999, print).start(); ours.recv(1)"),
        (*PYTHON, "import multiprocessing as m, time; m.Pool(1).map(time.sleep, [9999])"),
        (
            "sh",
            "-c",
            "flock lock sleep 9999 & until ! flock -n lock true; do :; done; flock lock true",
        ),
    ],
    "computing": [
        ("sh", "-c", "while :; do :; done"),
        ("sh", "-c", "gzip < /dev/zero | cat > /dev/null"),
        (*PYTHON, "import threading; threading.Thread(target=sum, args=[range(10**15)]).start()"),
    ],
}
NCCL = """void cuStreamSynchronize(void) { for (;;); } void cuEvents(void) { for (;;) sleep(1); }
void ncclProxyProgress(void) { for (;;); }
"""
TRAINER = """#include <pthread.h>
#include <unistd.h>
void cuStreamSynchronize(void), cuEvents(void), ncclProxyProgress(void);
int main(int argc, char **argv) {
    pthread_t thread;
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_create(&thread, 0, (void *)cuEvents, 0);
    while (*argv[1] == 'l') pthread_mutex_lock(&lock);
    if (nice(10) > 0 && *argv[1] == 'n') pthread_create(&thread, 0, (void *)ncclProxyProgress, 0);
    cuStreamSynchronize();
}
"""


def outlast_a_deadlock(pool, jobs):
    """They have been looked at for twice as long as it takes to stop one that is stuck.

    The looks take all the CPU that there is, so few commands run while they go on.
    """

    def listed():
        found = {str(x["id"]): x for x in pool.json("list")}
        return [found[job] for job in jobs]

    program = build(pool.folder, "locks.c", LOCKS)
    stuck = pool.submit(*STOP, "--hold", "--retries", 1, "--", program)
    pool("release", *jobs)
    eventually(lambda: all(x["state"] != "pending" for x in listed()))
    pool("release", stuck, status=0)
    pool("wait", stuck)
    shown = listed()
    assert [x["command"] for x in shown if x["state"] != "running" or x["stuck_for_s"]] == []
    pool("cancel", *jobs, status=0)
    assert [one["cause"] for one in pool.show(stuck)["history"]] == ["hang", "hang"]


@pytest.mark.parametrize("kinds", [("asleep", "in Python", "waiting for others"), ("computing",)])
def test_healthy_jobs_that_are_quiet_are_never_stopped(pool, kinds):
    pool.start(16)
    commands = [words for kind in kinds for words in HEALTHY[kind]]
    outlast_a_deadlock(pool, [pool.submit(*STOP, "--hold", "--", *words) for words in commands])


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.parametrize("what", ["trade", "barriers", "sleeps", "computes"])
def test_ranks_that_are_always_caught_in_mpi_but_get_on_are_never_stopped(pool, mpi, what):
    pool.start(3)
    program = build(pool.folder, "ranks.c", RANKS, "-O2", "-g0", compiler=f"mpicc.{mpi}")
    outlast_a_deadlock(
        pool, [pool.submit(*STOP, "--hold", "--ranks", 2, "--", f"mpirun.{mpi}", program, what)]
    )


def test_a_job_that_is_fed_now_and_then_is_not_stuck(pool):
    pool.start(3)
    start = "import os, socket, time; s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)\n"
    feed = (
        "open('ready', 'w')\nwhile not os.path.exists('in'): time.sleep(.05)\n"
        "while s.sendto(b'x', 'in'): time.sleep(1.3)"
    )
    pool.submit("--", *PYTHON, start + feed)  # first, or the reader would be stuck until it starts
    eventually((pool.folder / "ready").exists)
    reader = pool.submit(*STOP, "--", *PYTHON, start + "s.bind('in')\nwhile s.recv(1): pass")
    outlast_a_deadlock(pool, [reader])


def test_a_deadlock_is_marked_and_told_of_while_it_runs(pool):
    with inbox("http") as hook:
        words = "--stop-if-stuck", "16s", "--notify", hook.url
        job = pool.submit(*words, "--", build(pool.folder, "locks.c", LOCKS))
        eventually(lambda: "seems stuck" in pool("list").stdout)
        assert "seems stuck" in pool("top").stdout
        pool("wait", job)
    stuck, ended = (post["text"] for post in hook.got)
    assert "(locks) seems stuck" in stuck
    assert f"locks.c:{line_of(LOCKS, 'stuck')}" in stuck
    assert "stuck for 16 s" in " ".join(ended.split())


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_ranks_that_spin_in_mpi_are_stopped_with_their_line(pool, mpi):
    pool.start(2)
    program = build(pool.folder, "ranks.c", RANKS, compiler=f"mpicc.{mpi}")
    found = pool.why(pool.finish(*STOP, "--ranks", 2, "--", f"mpirun.{mpi}", program, "deadlock"))
    assert (found["cause"], found["confidence"]) == ("hang", "likely")
    assert found["stacks"][0]["where"] == f"in MPI_Recv at ranks.c:{line_of(RANKS, 'stuck')}"


def test_a_wait_for_a_dead_peer_is_stopped(pool):
    """tqdm's own thread wakes every 10 s, which is no work."""
    need(TORCH_PYTHON)
    code = PAIR + "import tqdm\nfor _ in tqdm.trange(9): ours.recv(1)"
    found = pool.why(job := pool.finish(*STOP, "--", TORCH_PYTHON, "-c", code))
    assert [one["kind"] for one in pool.json("efficiency", job)["reasons"]] == ["stuck"]
    assert found["cause"] == "hang"
    assert "waiting for input" in found["summary"]


def test_a_wait_for_a_file_server_is_stopped(pool):
    found = pool.why(pool.finish(*STOP, "--", *reading_from_a_silent_server(pool)))
    assert found["cause"] == "hang"
    assert "a disk or a file server" in found["summary"]


def test_a_cuda_job_is_stuck_only_on_an_idle_card_or_in_nccl(pool):
    """With stand-ins for NVIDIA's libraries."""
    nvml = StandIn(pool.root / "nvml", cards=4)
    pool.env |= nvml.env
    pool.start(4)
    for name, line in zip(("libcuda.so.1", "libnccl.so.2"), NCCL.splitlines(), strict=True):
        source = f"#include <unistd.h>\n{line}"
        build(pool.folder, "lib.c", source, "-shared", "-fPIC", "-g0").rename(pool.folder / name)
    links = f"-L{pool.folder}", "-l:libcuda.so.1", "-l:libnccl.so.2", f"-Wl,-rpath,{pool.folder}"
    program = build(pool.folder, "trainer.c", TRAINER, *links)
    words = *STOP, "--gpus", 1, "--env", "RANK=0", "--env", "LOCAL_RANK=0", "--env", "WORLD_SIZE=1"
    script = 'echo $$ > pid; until [ -e go ]; do sleep 0.1; done; exec "$0" lock'
    awaits_callback = pool.submit(*words, "--", "sh", "-c", script, program)
    nvml.cards[0].processes[pool.pid_from("pid")] = Work(use=100)
    nvml.save()
    (pool.folder / "go").touch()
    long_kernel, deadlock = (pool.submit(*words, "--", program, x) for x in ("kernel", "lock"))
    assert "in NCCL" in pool.why(pool.finish(*words, "--", program, "nccl"))["summary"]
    outlast_a_deadlock(pool, [long_kernel, awaits_callback])
    assert pool.why(deadlock)["cause"] == "hang"


def test_a_stuck_job_goes_on_from_its_checkpoint(pool):
    program = build(pool.folder, "locks.c", LOCKS)
    script = f"[ -e saved ] || {{ touch saved; exec {program}; }}"
    job = pool.finish(*STOP, "--time", "1h", "--requeue-at-limit", 1, "--", "sh", "-c", script)
    assert [one["cause"] for one in pool.show(job)["history"]] == ["hang", "ok"]


def test_record_stops_one_too(pool):
    done = pool("record", *STOP, "--", build(pool.folder, "locks.c", LOCKS), status=124)
    assert "it hung with every thread waiting" in done.stderr
