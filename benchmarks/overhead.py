"""What the pool adds to a busy job and to one that forks much, and what it uses when idle."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import pool, summary

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.running import BAR, RANKS, TORCH_PYTHON

BUSY_PROGRAM = """
int main(void) {
    volatile double sum = 0;
    for (long i = 0; i < 1500000000; i++) sum += i;
}
"""
WATCHED_FOR = 100
FOR_OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
FORKING = {"succeed": "grep -q n loop.sh", "fail": "grep -q '^absent' loop.sh"}


def pool_cpu_seconds(*, with_symbols: bool = False) -> float:
    """Of the server, worker, keepers and tracers, to the nanosecond. Jobs are not counted."""
    log = os.environ["JOBWISE_HOME"] + "/server.log"
    ours = []
    for process in psutil.process_iter(["name"]):
        if process.info["name"].startswith("jobwise-"):
            ours += [process.pid] * (os.path.realpath(f"/proc/{process.pid}/fd/2") == log)
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in ours]
    ours += {int(status.partition("TracerPid:")[2].split()[0]) for status in statuses} - {0}
    counters = (path for pid in ours for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    tracers = (one for one in map(psutil.Process, ours) if one.name() == "jobwise-tracer")
    symbols = sum(sum(tracer.cpu_times()[2:4]) for tracer in tracers) if with_symbols else 0
    return symbols + sum(int(path.read_text().split()[0]) for path in counters) / 1e9


def overhead(rounds: int) -> None:
    ratios, shares = [], []
    with pool() as client:
        Path("busy.c").write_text(BUSY_PROGRAM)
        subprocess.run(["cc", "-O1", "busy.c", "-o", "busy"], check=True)
        client.submit(["/bin/true"]).wait()
        for _ in range(rounds):
            usage = os.wait4(os.posix_spawn("./busy", ["./busy"], {}), 0)[2]
            before = pool_cpu_seconds()
            own = client.submit(["./busy"], memory="1G", time="1h").wait().cpu_time_s or 0
            added = pool_cpu_seconds() - before
            ratios.append((own + added) / (usage.ru_utime + usage.ru_stime))
            shares.append(added / own)
        print(f"CPU of a busy job and the pool, over the job alone: {summary(ratios, '.3f')}")
        print(f"The pool's own share of that: {summary(shares, '.2%')}")
        seconds, before = 10, pool_cpu_seconds()
        time.sleep(seconds)
        print(f"CPU of an idle pool in {seconds} s: {(pool_cpu_seconds() - before) * 1000:.2f} ms")


def watching() -> None:
    """Long enough for the stacks of ranks that say nothing to be read."""
    with pool() as client:
        Path("ranks.c").write_text(RANKS)
        subprocess.run(["mpicc.openmpi", "-g", "ranks.c", "-o", "ranks"], check=True)
        Path("bar.py").write_text(BAR)
        jobs = {
            "a progress bar": ([TORCH_PYTHON, "bar.py", str(10**9)], {}),
            "two silent ranks": (["mpirun.openmpi", "./ranks", "computes"], {"ranks": 2}),
        }
        for name, (command, options) in jobs.items():
            job = client.submit(command, stop_if_stuck="20m", env=FOR_OPEN_MPI, **options)
            time.sleep(2)
            before = pool_cpu_seconds(with_symbols=True)
            time.sleep(WATCHED_FOR)
            added = pool_cpu_seconds(with_symbols=True) - before
            job.cancel()
            print(f"The pool's share of {name}: {added / job.wait().cpu_time_s:.2%}")


def forking(rounds: int) -> None:
    with pool() as client:
        for name, command in FORKING.items():
            Path("loop.sh").write_text(f"for n in $(seq 3000); do {command}; done; echo done\n")
            ratios = []
            for _ in range(rounds):
                began = time.monotonic()
                subprocess.run(["bash", "loop.sh"], stdout=subprocess.DEVNULL)
                alone = time.monotonic() - began
                job = client.submit(["bash", "loop.sh"], cpus=2).wait()
                ratios.append((job.ended_at - job.started_at).total_seconds() / alone)
            print(f"3,000 commands that {name}, over the script alone: {summary(ratios, '.2f')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    overhead(arguments.rounds)
    forking(arguments.rounds)
    watching()
