"""Nodes and cards on which tasks fail."""

import pytest
from support.gpus import StandIn
from support.machine import eventually

ECC = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered' >&2; exit 1"
GPU_IS_LOST = 15


@pytest.fixture
def three(pool):
    pool.start(0)
    for name in ("sick", "n1", "n2"):
        pool("worker", "start", "--name", name, "--cpus", 1, status=0)
    return pool


def on_sick(words):
    return "--", "sh", "-c", f'if [ "$JOBWISE_NODE" = sick ]; then {words}; fi; sleep 0.2'


def states(pool):
    return {node["name"]: node["state"] for node in pool.json("nodes")}


def test_a_sweep_completes_beside_a_sick_node_and_names_it(three):
    job = three.finish("--array", "1-40", "--retries", 1, *on_sick("cat /scratch/data; exit"))
    shown, found = three.show(job), three.why(job)
    assert shown["counts"] == {"completed": 40}
    assert shown["attempts"] < 50
    assert found["bad_nodes"] == ["sick"]
    assert "`jobwise worker drain sick`" in found["advice"][0]
    assert "Suspect sick" in three("why", f"{job}.1").stdout
    assert set(states(three).values()) == {"up"}  # nothing says that it is the hardware


def test_with_no_retries_it_gets_only_a_few_tasks(three):
    job = three.finish("--array", "1-40", *on_sick("exit 1"))
    assert three.show(job)["counts"]["failed"] < 10
    assert three.why(job)["bad_nodes"] == ["sick"]
    three("rerun", job, "--failed", status=0)
    three("wait", job, status=0)


def test_a_hardware_fault_drains_its_node_and_says_why(three):
    three.finish("--array", "1-6", "--retries", 1, *on_sick(ECC))
    assert states(three) == {"sick": "drained", "n1": "up", "n2": "up"}
    assert "sick is drained: job 1 met a hardware fault" in three("nodes").stdout
    three("worker", "start", "--name", "sick", "--cpus", 1, status=0)
    three("worker", "drain", "n1", "--reason", "new disk", status=0)
    assert {one["name"]: one["reason"] for one in three.json("nodes") if one["reason"]} == {
        "n1": "new disk"
    }


@pytest.mark.parametrize("script", [ECC, f"[ {{index}} -gt 6 ] || {{ {ECC}; }}"])
def test_a_jobs_own_failures_drain_and_accuse_nothing(three, script):
    job = three.finish("--array", "1-12", "--retries", 2, "--", "sh", "-c", script)
    assert three.why(job)["bad_nodes"] == []
    assert set(states(three).values()) == {"up"}


def test_a_faulty_card_is_taken_out_of_use_alone_also_after_a_restart(pool):
    pool("server", "start", "--cpus", 2, "--gpus", "0,1", status=0)
    script = f'if [ "$CUDA_VISIBLE_DEVICES" = 0 ]; then {ECC}; fi'
    job = pool.finish("--array", "1-8", "--gpus", 1, "--retries", 1, "--", "sh", "-c", script)
    assert pool.show(job)["counts"] == {"completed": 8}
    for _ in range(2):
        (node,) = pool.json("nodes")
        assert (node["state"], list(node["drained_gpus"]), node["free_gpus"]) == ("up", ["0"], 1)
        pool("server", "stop", status=0)
        pool("server", "start", "--cpus", 2, "--gpus", "0,1", status=0)
    assert "has no GPU 7" in pool("worker", "drain", node["name"], "--gpu", 7, status=2).stderr
    pool("worker", "start", "--cpus", 2, "--gpus", "0,1", status=0)
    assert pool.json("nodes")[0]["free_gpus"] == 2


def test_a_card_that_has_fallen_off_the_bus_is_not_handed_out(pool):
    nvml = StandIn(pool.root / "nvml")
    pool.env |= nvml.env
    pool.start(2)
    nvml.cards[0].error = GPU_IS_LOST
    nvml.save()
    tell = "--gpus", 1, "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"
    assert pool("run", *tell, status=0).stdout == "1\n"
    assert pool.json("nodes")[0]["drained_gpus"] == {"0": "it has fallen off the bus"}
    assert "out of use" in pool.why(pool.submit("--gpus", 2, "--", "true"))["summary"]
    nvml.cards[0].error = 0
    nvml.save()
    eventually(lambda: pool.show(2)["state"] == "completed")
