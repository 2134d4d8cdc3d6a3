"""PyTorch's CPU build, on machines that are network namespaces of our own."""

import os

import pytest
from support.cluster import SERVER, Cluster
from support.machine import line_of

BIN = "/opt/jobwise-pytorch/bin"  # see .ci/install-pytorch
TRAIN = """\
import datetime, os, pathlib, sys, time
import torch, torch.distributed as dist

fault = sys.argv[1]
dist.init_process_group("gloo")
rank, weights = dist.get_rank(), torch.ones(3)
group = dist.new_group(timeout=datetime.timedelta(seconds=3)) if fault == "stuck" else None
if len(sys.argv) > 2:  # until the other job has got as far
    pathlib.Path(f"{fault}.met").touch()
    while not os.path.exists(f"{sys.argv[2]}.met"):
        time.sleep(0.02)
if rank == 1 and fault == "shapes":
    weights @ torch.ones(4)  # wrong
if rank == 1 and fault == "stuck":
    time.sleep(600)  # never arrives
dist.all_reduce(weights, group=group)
sys.stdout.write(f"rank {rank}: sum {weights[0]:g}, {torch.get_num_threads()} thread\\n")
dist.destroy_process_group()
"""
LOAD = """\
import os, sys, torch

class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if sys.argv[1] == "killed":
            os.kill(os.getpid(), 9)
        return torch.ones(4_000_000)

for batch in torch.utils.data.DataLoader(Images(), num_workers=1):
    pass
"""


@pytest.fixture
def cluster():
    if not os.path.exists(f"{BIN}/torchrun"):
        pytest.skip("needs PyTorch")
    made = Cluster()
    made.env["PATH"] += f":{BIN}"
    (made.folder / "train.py").write_text(TRAIN)
    (made.folder / "load.py").write_text(LOAD)
    yield made
    made.close()


def torchrun(*arguments):
    return "--cpus", 2, "--", "torchrun", "--nproc-per-node", 2, "train.py", *arguments


def results(cluster, job):
    return sorted(line for line in cluster("logs", job).stdout.splitlines() if line[:5] == "rank ")


def assert_blames_the_second_worker(why):
    assert (why["cause"], why["rank"], why["confidence"]) == ("uncaught-exception", 1, "certain")
    assert why["place"] == f"train.py:{line_of(TRAIN, '# wrong')}"
    assert "inconsistent tensor size" in why["evidence"][0]


def test_two_jobs_share_a_machine_and_the_failed_one_is_explained(cluster):
    cluster.start(4)
    good = cluster.submit(*torchrun("none", "shapes"))
    bad = cluster.submit(*torchrun("shapes", "none"))
    cluster("wait", good, bad, status=1)
    assert cluster.show(good)["cause"] == "ok"
    assert results(cluster, good) == ["rank 0: sum 2, 1 thread", "rank 1: sum 2, 1 thread"]
    assert "ChildFailedError" in cluster("logs", bad).stdout
    assert_blames_the_second_worker(cluster.why(bad))
    assert "MASTER" not in cluster("why", bad, "--verbose").stdout


def test_a_collective_that_times_out_shows_where_the_missing_rank_was(cluster):
    cluster.start(2)
    why = cluster.why(cluster.finish(*torchrun("stuck")))
    assert (why["cause"], why["rank"]) == ("hang", 0)
    (missing,) = why["stacks"]
    assert missing["who"] == "rank 1"
    assert f"train.py:{line_of(TRAIN, 'never arrives')}" in missing["where"]


def test_torchrun_spans_two_machines_with_no_options(cluster):
    cluster.listen()
    cluster.add("n1", "n2", cpus=1)
    why = cluster.why(cluster.finish("--nodes", 2, "--", "torchrun", "train.py", "shapes"))
    assert_blames_the_second_worker(why)
    assert why["node"] == "n2"


def test_a_data_loader_that_fills_shared_memory(cluster):
    cluster.shell(SERVER, "mount -t tmpfs -o size=8m none /dev/shm")
    why = cluster.why(cluster.finish("--", f"{BIN}/python", "load.py", "large"))
    assert why["cause"] == "disk-full"
    assert "/dev/shm is full" in why["summary"]


def test_a_killed_data_loader_is_not_blamed_on_memory_that_was_not_short(cluster):
    why = cluster.why(cluster.finish("--", f"{BIN}/python", "load.py", "killed"))
    assert (why["cause"], why["signal"]) == ("killed", 9)
    assert "a data loader of python was killed by SIGKILL" in why["summary"]
