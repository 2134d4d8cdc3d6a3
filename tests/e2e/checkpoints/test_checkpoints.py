import sys

import pytest
from support.cluster import Cluster
from support.machine import build, need

# Its first attempt works until it is told to stop. The second needs what that one saved.
CHECKPOINTS = """\
import os, pathlib, signal, sys
saved = pathlib.Path("checkpoint")
if saved.exists():
    print("attempt", os.environ["JOBWISE_ATTEMPT"], "goes on from", saved.read_text())
    sys.exit()

def save(*_):
    saved.write_text("step 7")
    print("saved")
    if len(sys.argv) > 1:
        sys.exit(int(sys.argv[1]))

signal.signal(signal.SIGUSR1, save)
while True:
    signal.pause()
"""
COUNTS_WARNINGS = """\
#include <signal.h>
#include <unistd.h>
static void note(int number) { write(1, "warned\\n", 7); }
int main(void) {
    signal(SIGUSR1, note);
    for (;;) sleep(1);
}
"""
WARNED = "--time", "3s", "--signal", "USR1@1s"


@pytest.fixture
def program(pool):
    (pool.folder / "program.py").write_text(CHECKPOINTS)
    return f"{sys.executable} -IS -u program.py"


@pytest.mark.parametrize("then", ["", "85"], ids=["goes on until stopped", "exits"])
def test_it_checkpoints_on_the_warning_and_finishes_on_its_second_attempt(pool, program, then):
    # The shell around it has no handler, and must not die of the warning.
    job = pool.finish(
        *WARNED, "--requeue-at-limit", 3, "--", "sh", "-c", f"{program} {then} || exit"
    )
    assert pool("logs", job).stdout == "saved\nattempt 2 goes on from step 7\n"
    status = pool.show(job)
    assert (status["state"], status["attempts"]) == ("completed", 2)


def test_it_gets_no_new_attempt_unless_asked(pool, program):
    done = pool("run", *WARNED, "--", *program.split(), status=124)
    assert "SIGUSR1 warned it of its time limit" in done.stderr
    assert pool.show(1)["attempts"] == 1


def test_the_attempts_run_out_and_an_unheeded_warning_is_pointed_out(pool):
    options = "--time", "0.4s", "--signal", "USR2@0.1s", "--requeue-at-limit", 1
    done = pool("run", *options, "--", "sleep", 600, status=124)
    assert "This was attempt 2." in done.stderr
    assert "none of its processes handled SIGUSR2" in done.stderr


def test_every_rank_on_every_node_is_warned_once():
    need("mpirun.openmpi")
    cluster = Cluster()
    try:
        program = build(cluster.folder, "counts.c", COUNTS_WARNINGS)
        cluster.listen()
        cluster.add("n1", "n2", cpus=1)
        options = "--nodes", 2, "--time", "4s", "--signal", "USR1@1s"
        job = cluster.finish(*options, "--", "mpirun.openmpi", program)
        assert cluster("logs", job).stdout.count("warned") == 2
        assert cluster.show(job)["cause"] == "time-limit"
    finally:
        cluster.close()


def test_a_script_that_dies_of_its_schedulers_warning_is_told_so(pool):
    (pool.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --signal=B:USR1@1\nsleep 600\n")
    why = pool.why(pool.finish("--time", "2s", "job.sh"))
    assert why["cause"] == "time-limit"
    assert "it died of SIGUSR1, the warning before its time limit of 2 s" in why["summary"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--signal USR1@60s", "--signal needs a time limit"),
        ("--requeue-at-limit 2", "--requeue-at-limit needs a time limit"),
        ("--time 30s --signal USR1", "would come before the job has started"),
        ("--time 1h --signal KILL@5s", "No program can catch SIGKILL"),
        ("--time 1h --signal USR3@5s", "'USR3' is not a signal"),
        ("--time 1h --signal USR1@60", "has no unit"),
    ],
)
def test_a_warning_that_cannot_work_is_refused(pool, options, message):
    assert message in pool("submit", *options.split(), "--", "true", status=2).stderr
