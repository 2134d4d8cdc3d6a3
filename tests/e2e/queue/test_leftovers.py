"""What a command leaves working may finish. What it leaves idle is ended."""

import gzip
import subprocess
import sys

import pytest
from support.machine import is_running

LISTENS = f"{sys.executable} -c 'import os, select; os.setsid(); select.select([], [], [])'"


def script(pool, text):
    (pool.folder / "job.sh").write_text(f"#!/bin/bash\n{text}\n")
    return "--", "bash", "job.sh"


@pytest.mark.parametrize(
    "text",
    [
        "echo whole > >(sort | (sleep 2; gzip) > out.gz)",
        # Its input is held open by something that never ends.
        "exec > >(gzip > out.gz); echo whole; sleep 600 &",
        "setsid sh -c 'sleep 2; echo whole | gzip > out.gz' &",
        "(while :; do date >> log; sleep 0.2; done) & (sleep 2; echo whole | gzip > out.gz) &",
    ],
)
def test_work_that_is_left_finishes(pool, text):
    job = pool.finish(*script(pool, text))
    assert gzip.decompress((pool.folder / "out.gz").read_bytes()) == b"whole\n"
    assert pool.show(job)["state"] == "completed"


def test_daemons_and_monitors_are_ended(pool):
    text = f"""{LISTENS} & echo $! > 1
        sleep 600 & echo $! > 2
        while true; do date; sleep 0.1; done | cat > log & echo $! > 3
        tail -f log & echo $! > 4
        (sleep 3600; touch watchdog) & echo $! > 5"""
    job = pool.finish(*script(pool, text))
    assert (pool.show(job)["state"], pool.show(job)["cause"]) == ("completed", "ok")
    assert not any(is_running(pool.pid_from(name)) for name in "12345")
    assert not (pool.folder / "watchdog").exists()


def test_work_that_meets_the_time_limit_has_failed(pool):
    pool("run", "--time", "1s", *script(pool, "(sleep 100; touch late) &"), status=124)
    assert (pool.show(1)["state"], pool.show(1)["cause"]) == ("failed", "time-limit")


def test_a_failed_command_is_not_kept_waiting(pool):
    pool("run", *script(pool, "(sleep 250; touch late) & exit 3"), status=3)


IMPATIENT = """
import os
from jobwise.diagnosis.engine import diagnose
from jobwise.execution.watching import leftovers
from jobwise.execution.launch import Launch
from jobwise.execution.standalone import run_alone
from jobwise.execution.stdio.streams import FileStreams
from jobwise.model.failure.evidence import Evidence
from jobwise.model.pool.journal import Ended

leftovers.TRICKLE_PATIENCE = 0.5
argv = b"sh", b"-c", b"(sleep 200; touch late) &"
step = run_alone(Launch(argv, os.getcwdb(), dict(os.environb)), FileStreams())
print(Ended(0, step).state, diagnose(Evidence(steps=(step,))).summary)
"""


def test_work_that_we_give_up_on_is_not_completed(tmp_path):
    said = subprocess.check_output([sys.executable, "-c", IMPATIENT], cwd=tmp_path, text=True)
    assert said.startswith("failed The job failed")
    assert "unfinished: sleep" in said
