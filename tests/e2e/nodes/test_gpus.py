"""Cards through the whole queue: declared ones, and ones found through a stand-in for NVML."""

import os
import subprocess

import pytest
from support.gpus import CARELESS_CUDA, StandIn, Work
from support.machine import build, eventually, line_of
from support.pool import Pool

TELL_AND_WAIT = """echo "[$CUDA_VISIBLE_DEVICES]" > cards$JOBWISE_JOB_ID
    echo "$XLA_PYTHON_CLIENT_PREALLOCATE" > preallocates$JOBWISE_JOB_ID
    echo $$ > pid$JOBWISE_JOB_ID; exec sleep 600"""


def start(pool, gpus):
    return pool.submit("--gpus", gpus, "--", "sh", "-c", TELL_AND_WAIT)


def cards_of(pool, job):
    pool.pid_from(f"pid{job}")
    return (pool.folder / f"cards{job}").read_text().strip()


def test_each_job_sees_only_its_own_cards_whole_or_shared(pool):
    pool("server", "start", "--cpus", 6, "--gpus", "0,1", status=0)
    pool.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    half, whole, other_half, waiting, none = (start(pool, n) for n in (0.5, 1, 0.5, 0.5, 0))
    assert [cards_of(pool, job) for job in (half, whole, other_half, none)] == [
        "[0]",
        "[1]",
        "[0]",
        "[]",
    ]
    told = [(pool.folder / f"preallocates{job}").read_text() for job in (half, whole, none)]
    assert told == ["false\n", "\n", "\n"]
    assert "GPU" in pool.why(waiting)["summary"]
    assert (pool.json("nodes")[0]["gpus"], pool.json("nodes")[0]["free_gpus"]) == (2, 0)
    pool("cancel", whole, status=0)
    assert cards_of(pool, waiting) == "[1]"
    assert "no node has more than 2" in pool("run", "--gpus", 3, "--", "true", status=125).stderr
    assert "whole GPUs" in pool("submit", "--gpus", 1.5, "--", "true", status=2).stderr


def test_a_card_busy_from_outside_is_not_handed_out_and_use_is_measured(pool):
    nvml = StandIn(pool.root / "nvml")
    pool.env |= nvml.env
    pool.start(2)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        nvml.cards[0].processes[outsider.pid] = Work(1 << 30, 90)
        nvml.save()
        first = start(pool, 1)
        assert cards_of(pool, first) == "[1]"
        second = start(pool, 1)
        assert "outside this pool: GPU 0" in pool.why(second)["summary"]
        nvml.cards[0].processes.clear()
        nvml.cards[1].processes[pool.pid_from(f"pid{first}")] = Work(3 << 30, 80)
        nvml.save()
    assert cards_of(pool, second) == "[0]"
    eventually(lambda: pool.why(first)["usage"]["gpu_peak_memory_bytes"])
    pool("cancel", first, status=0)
    assert pool.show(first)["gpu_peak_memory_bytes"] == 3 << 30
    assert 0 < pool.show(first)["gpu_use_percent"] <= 80
    assert pool.show(first)["attempts"] == 1


def test_two_peoples_pools_never_take_the_same_card(pool, tmp_path):
    theirs = Pool(as_nobody=os.geteuid() == 0)
    try:
        (pool.root / "claims").mkdir()
        pool.root.chmod(0o755)
        for each in (pool, theirs):
            each.env["JOBWISE_GPU_CLAIMS"] = str(pool.root / "claims")
            each("server", "start", "--cpus", 2, "--gpus", "0,1", status=0)
        assert cards_of(pool, start(pool, 1)) == "[0]"
        assert cards_of(theirs, start(theirs, 1)) == "[1]"
        waiting = start(theirs, 1)
        assert theirs.why(waiting)["cause"] == "waiting"
        pool("cancel", 1, status=0)
        assert cards_of(theirs, waiting) == "[0]"
    finally:
        theirs.close()


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_cuda_program_that_ignores_a_failed_allocation(pool, gpus):
    program = build(pool.folder, "stencil.cu", CARELESS_CUDA, compiler="nvcc")
    pool("server", "start", "--gpus", "63", status=0)  # declared, and a card that no machine has
    warned = pool("submit", "--gpus", gpus, "--", program, status=0).stderr
    assert ("--gpus 1" in warned) == (gpus == 0)
    pool("wait", 1, status=1)
    why = pool.why(1)
    assert (why["cause"], why["frames"][0]["line"]) == (
        "null-dereference",
        line_of(CARELESS_CUDA, "the crash"),
    )
    assert [other["cause"] for other in why["also"]] == ["gpu-unavailable"]


def test_a_job_goes_elsewhere_at_once_when_one_of_its_nodes_finds_its_card_taken(pool):
    theirs = Pool()
    try:
        theirs.env["JOBWISE_GPU_CLAIMS"] = pool.env["JOBWISE_GPU_CLAIMS"]
        theirs("server", "start", "--gpus", "1", status=0)
        pool("server", "start", "--cpus", 0, "--gpus", "none", status=0)
        for card, name in enumerate("abc"):
            pool("worker", "start", "--name", name, "--cpus", 1, "--gpus", card, status=0)
        cards_of(theirs, start(theirs, 1))
        pool("run", "--nodes", 2, "--gpus", 1, "--", "true", status=0)
        assert (pool.show(1)["nodes"], pool.show(1)["attempts"]) == (["a", "c"], 1)
    finally:
        theirs.close()
