"""These use the machine's own driver and cards, and skip where there are none."""

import os
import subprocess

import pytest
from support.machine import build, eventually

from jobwise.context.capture import capture
from jobwise.context.cuda import loads_cuda
from jobwise.gpus.claims import busy_cards
from jobwise.gpus.inventory import find_gpus
from jobwise.gpus.meter import GpuMeter
from jobwise.gpus.visibility import gpu_variables
from jobwise.model.units import MIB

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("real cards")]

HOLDER = r"""
#include <stdio.h>
int main() {
    int count = 0;
    void *memory;
    cudaGetDeviceCount(&count);
    for (int i = 0; i < count; i++) {
        cudaDeviceProp card;
        cudaGetDeviceProperties(&card, i);
        for (char byte : card.uuid.bytes) printf("%02x", (unsigned char)byte);
        printf(" ");
    }
    cudaMalloc(&memory, 256 << 20);
    printf("\n");
    fflush(stdout);
    getchar();
}
"""


@pytest.fixture(scope="module")
def cards():
    return find_gpus(None) or pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def hold(cards, tmp_path_factory):
    program = build(tmp_path_factory.mktemp("holder"), "holder.cu", HOLDER, compiler="nvcc")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return lambda given: subprocess.Popen(program, env=os.environb | gpu_variables(given), **pipes)


def test_cuda_shows_a_job_exactly_its_cards(cards, hold):
    for given in [(), *((card,) for card in cards)]:
        with hold(given) as job:
            seen = job.stdout.readline().decode().split()
        assert seen == [card.uuid[4:].replace("-", "") for card in given]


def test_a_program_on_a_card_is_noticed_and_measured(cards, hold):
    meter = GpuMeter(cards[:1])
    with hold(cards[:1]) as job:
        job.stdout.readline()
        assert loads_cuda(job.pid)
        assert busy_cards(cards[:1], "pool") == {cards[0].id}
        eventually(lambda: meter.sample([job.pid]) or meter.usage()[0].peak_memory >= 256 * MIB)


def test_the_driver_is_in_the_context(cards):
    access = capture([b"true"], b"/", dict(os.environb)).gpu
    assert access.library
    assert set(access.devices) > set(access.denied)
