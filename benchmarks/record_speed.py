"""Measures what `jobwise record` costs each rank: time to start, time in all, and memory."""

import os
import subprocess
import sys
import tempfile
import time

import psutil
from harness import JOBWISE, summary

ROUNDS = 15
RANKS = 8
MIB = 1 << 20


def as_rank(number: int) -> dict[str, str]:
    step = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_PROCID": str(number)}
    return os.environ | step


def delays(*prefix: object) -> tuple[float, float]:
    """Until the command runs, and until the rank has gone."""
    began = time.time()
    said = subprocess.check_output([*prefix, "date", "+%s.%N"], env=as_rank(0))
    return float(said) - began, time.time() - began


def memory() -> tuple[float, float]:
    """For each of several ranks on one node: its share of all pages, and those it has alone."""
    command = [JOBWISE, "record", "--", "sh", "-c", "grep TracerPid /proc/$$/status; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen(command, env=as_rank(n), **pipes) for n in range(RANKS)]
    tracers = [int(rank.stdout.readline().split()[1]) for rank in ranks]
    if not all(tracers):
        sys.exit("Tracing is not allowed here.")
    own = [psutil.Process(pid).memory_full_info() for pid in (*tracers, *(r.pid for r in ranks))]
    for rank in ranks:
        rank.communicate()
    return sum(one.pss for one in own) / RANKS / MIB, sum(one.uss for one in own) / RANKS / MIB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="jw-") as folder:
        os.chdir(folder)
        start, whole, ratios = [], [], []
        for _ in range(ROUNDS):
            bare, recorded = delays(), delays(JOBWISE, "record", "--")
            python = delays(sys.executable, "-c", "import os, sys; os.execvp('date', sys.argv[1:])")
            start.append(1000 * (recorded[0] - bare[0]))
            whole.append(1000 * (recorded[1] - bare[1]))
            ratios.append(recorded[0] / python[0])
        print(f"a rank starts later by, ms: {summary(start, '.0f')}")
        print(f"  over an empty Python's start: {summary(ratios, '.1f')}")
        print(f"a healthy rank takes longer by, ms: {summary(whole, '.0f')}")
        shares, private = zip(*(memory() for _ in range(3)), strict=True)
        print(f"keeper and tracer of each of {RANKS} ranks, PSS, MiB: {summary(shares, '.1f')}")
        print(f"  of which private, MiB: {summary(private, '.1f')}")
        os.chdir("/")
