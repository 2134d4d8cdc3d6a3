"""NVML is loaded once in a process, and a claim belongs to one, so each test starts its own."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.gpus import CARELESS_CUDA, StandIn
from support.machine import build

_PLAYER = """
import os, sys, msgspec
from jobwise.gpus import nvml
from jobwise.gpus.claims import busy_cards, claim
from jobwise.gpus.inventory import find_gpus
from jobwise.gpus.meter import GpuMeter
from jobwise.gpus.visibility import gpu_variables
from jobwise.model.errors import JobwiseError

def variables(cards):
    return {name.decode(): value.decode() for name, value in gpu_variables(cards).items()}

for line in sys.stdin:
    try:
        answer = eval(line)
    except JobwiseError as error:
        answer = f"{type(error).__name__}: {error}"
    print(msgspec.json.encode(answer, enc_hook=lambda _: "done").decode(), flush=True)
"""


class Player(subprocess.Popen):
    def __call__(self, expression):
        """Its value as JSON has it, or the text of a JobwiseError."""
        print(expression, file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


@pytest.fixture
def player():
    started = []

    def start(env=None, prefix=()):
        command = [*prefix, sys.executable, "-P", "-c", _PLAYER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = {"PATH": "/usr/bin:/bin", **(env or {})}
        started.append(Player(command, env=env, cwd="/", text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def nvml():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield StandIn(Path(folder, "nvml"), cards=3)


@pytest.fixture
def no_nvml(nvml):
    """Variables under which no card is found, even on a machine that has some."""
    nvml.cards.clear()
    nvml.save()
    return nvml.env


@pytest.fixture(scope="session")
def careless(tmp_path_factory):
    return build(tmp_path_factory.mktemp("cuda"), "careless.cu", CARELESS_CUDA, compiler="nvcc")
