import os

import pytest
from support.gpus import Work
from support.machine import eventually

from jobwise.model.units import GIB

GPU_IS_LOST = 15
OURS, ALSO_OURS, NEIGHBOUR, ELSEWHERE = os.getpid(), os.getppid(), 1, 2**23


@pytest.fixture
def measure(nvml, player):
    ask = player(nvml.env)
    ask("(meter := GpuMeter(find_gpus('1')))")

    def sample(processes):
        nvml.cards[1].processes = processes
        nvml.save()
        return ask(f"meter.sample([{OURS}, {ALSO_OURS}]) or meter.usage()[0]")

    return sample


def test_only_the_jobs_own_processes_count(measure):
    neighbour = {NEIGHBOUR: Work(8 * GIB, 30)}
    first = measure(neighbour)
    del first["last_traffic"]
    assert first == {
        "id": "1",
        "name": "Stand-in 16GB",
        "memory": 16 * GIB,
        "peak_memory": 0,
        "mean_use": 0,
        "peak_use": 0,
    }
    working = neighbour | {OURS: Work(GIB, 40), ALSO_OURS: Work(2 * GIB, 20)}
    eventually(lambda: measure(working)["peak_use"] == 60)
    mean = measure(working)["mean_use"]
    assert 0 < mean <= 60
    eventually(lambda: measure(neighbour)["mean_use"] < mean)
    usage = measure(neighbour)
    assert (usage["peak_memory"], usage["peak_use"]) == (3 * GIB, 60)
    assert "whole_card" not in usage


@pytest.mark.parametrize(
    ("pid", "per_process"), [(ELSEWHERE, True), (OURS, False)], ids=["container", "no figures"]
)
def test_where_the_driver_cannot_tell_the_whole_card_counts(nvml, measure, pid, per_process):
    nvml.cards[1].per_process = per_process
    usage = measure({pid: Work(GIB, 40), NEIGHBOUR: Work(GIB, 10)})
    assert (usage["peak_memory"], usage["peak_use"], usage["whole_card"]) == (2 * GIB, 50, True)


def test_a_lost_card_has_no_figures(nvml, measure):
    nvml.cards[1].error = GPU_IS_LOST
    assert set(measure({OURS: Work(GIB, 40)})) == {"id", "name", "memory"}


def test_a_declared_card_has_no_figures(no_nvml, player):
    ask = player(no_nvml)
    assert ask("(m := GpuMeter(find_gpus('4'))).sample([1]) or m.usage()") == [{"id": "4"}]
