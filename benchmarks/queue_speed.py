"""Measures the queue against baselines timed in the same run."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from jobwise import Client

JOBWISE = Path(sys.executable).with_name("jobwise")
SLOTS = 2
BUSY_PROGRAM = """
int main(void) {
    volatile double sum = 0;
    for (long i = 0; i < 1500000000; i++) sum += i;
}
"""


@contextmanager
def pool(cpus: int = SLOTS) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="jw-") as folder:
        os.environ.update(JOBWISE_HOME=f"{folder}/pool", JOBWISE_RUNTIME_DIR=folder)
        os.chdir(folder)
        subprocess.run(
            [JOBWISE, "server", "start", "--cpus", str(cpus)], check=True, capture_output=True
        )
        try:
            with Client() as client:
                yield client
        finally:
            subprocess.run(
                [JOBWISE, "server", "stop", "--cancel-jobs"], check=True, capture_output=True
            )
            os.chdir("/")


def pool_cpu_seconds() -> float:
    """Of the server, worker, keepers and tracers, to the nanosecond. Jobs are not counted."""
    log = os.environ["JOBWISE_HOME"] + "/server.log"
    ours = []
    for process in psutil.process_iter(["name"]):
        if process.info["name"].startswith("jobwise-"):
            ours += [process.pid] * (os.path.realpath(f"/proc/{process.pid}/fd/2") == log)
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in ours]
    ours += {int(status.partition("TracerPid:")[2].split()[0]) for status in statuses} - {0}
    counters = (path for pid in ours for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in counters) / 1e9


def summary(values: list[float], form: str) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:{form}} (median of {len(values)}, from {low:{form}} to {high:{form}})"


def throughput(tasks: int, rounds: int) -> None:
    lines = "".join(f"{index}\n" for index in range(tasks)).encode()
    ratios: dict[str, list[float]] = {"none": [], "files": []}
    baselines = []
    with pool() as client:
        for _ in range(rounds):
            for output, found in ratios.items():
                began = time.perf_counter()
                subprocess.run(["xargs", f"-P{SLOTS}", "-n1", "/bin/true"], input=lines, check=True)
                baselines.append(time.perf_counter() - began)
                began = time.perf_counter()
                # With an argument, as from xargs: `true` then loads its locale, and is slower.
                job = client.submit(
                    ["/bin/true", "{index}"],
                    array=f"1-{tasks}",
                    output="none" if output == "none" else None,
                )
                counts = job.wait().counts
                found.append(baselines[-1] / (time.perf_counter() - began))
                if counts != {"completed": tasks}:
                    sys.exit(f"The array did not complete: {counts}")
    print(f"xargs -P{SLOTS} -n1, tasks a second: {summary([tasks / t for t in baselines], '.0f')}")
    print(f"Rate over xargs's, --output none:  {summary(ratios['none'], '.2f')}")
    print(f"Rate over xargs's, a file a task:  {summary(ratios['files'], '.2f')}")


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    throughput(arguments.tasks, arguments.rounds)
    overhead(arguments.rounds)
