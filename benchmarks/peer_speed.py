"""jobwise, with its recorder and its durability on, beside xargs, GNU parallel and HyperQueue.

HyperQueue listens on every interface, so run this through benchmarks/run.
"""

import argparse
import contextlib
import io
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import hyperqueue
from harness import JOBWISE, SLOTS, complete, pool, quietly, summary, timed
from hyperqueue.cluster import LocalCluster, WorkerConfig

from jobwise import Client

IDLE_PAUSE = 0.2
SLOW_ONES_PART = 10  # of the tasks


def in_hyperqueue(client: hyperqueue.Client, commands: list[list[str]]) -> Callable[[], None]:
    """The job is described beforehand, so that its Python side is not counted against it."""
    job = hyperqueue.Job()
    for command in commands:
        job.program(command, stdout=None, stderr=None)

    def run() -> None:
        with contextlib.redirect_stderr(io.StringIO()):
            client.wait_for_jobs([client.submit(job)])

    return run


def separately(client: Client, jobs: int) -> None:
    for job in [client.submit(["/bin/true", str(n)], output="none") for n in range(jobs)]:
        job.wait()


def from_the_queue(client: Client, jobs: int) -> float:
    """Seconds from when the CPUs come free until those jobs, all waiting, have ended."""
    blocker = client.submit(["sleep", "1000"], cpus=SLOTS, output="none")
    queued = [client.submit(["/bin/true", str(n)], output="none") for n in range(jobs)]
    began = time.time()
    blocker.cancel()
    ends = [job.wait() for job in reversed(queued)]
    if {end.state for end in ends} != {"completed"}:
        sys.exit("The jobs did not complete.")
    return max(end.ended_at for end in ends).timestamp() - began


def as_dag(nodes: int) -> None:
    """A tree in which each node has ten children."""
    Path("node.sub").write_text("executable = /bin/true\narguments = $(JOB)\nqueue\n")
    lines = [f"JOB N{n} node.sub\n" for n in range(nodes)]
    lines += [f"PARENT N{n // 10} CHILD N{n}\n" for n in range(1, nodes)]
    Path("tree.dag").write_text("".join(lines))
    quietly(JOBWISE, "run", "tree.dag")()


def throughput(ours: Client, theirs: hyperqueue.Client, tasks: int, rounds: int) -> None:
    lines = [f"{index}\n".encode() for index in range(tasks)]
    few, some = tasks // SLOW_ONES_PART, tasks // 2
    by_xargs = quietly("xargs", f"-P{SLOTS}", "-n1", "/bin/true", input=b"".join(lines[:some]))
    by_parallel = quietly("parallel", f"-j{SLOTS}", "/bin/true", input=b"".join(lines[:few]))
    by_hyperqueue = in_hyperqueue(theirs, [["/bin/true", str(n)] for n in range(tasks)])
    measures: dict[str, Callable[[], float]] = {
        "An array": lambda: tasks / timed(lambda: complete(ours, tasks)),
        "An array with --no-record": lambda: (
            tasks / timed(lambda: complete(ours, tasks, record=False))
        ),
        "An array with a file for each task": lambda: (
            tasks / timed(lambda: complete(ours, tasks, output=None))
        ),
        "Separate jobs, from the queue": lambda: some / from_the_queue(ours, some),
        "Separate jobs, with a submit and a wait for each": lambda: (
            few / timed(lambda: separately(ours, few))
        ),
        "The nodes of a DAG": lambda: tasks / timed(lambda: as_dag(tasks)),
        "HyperQueue": lambda: tasks / timed(by_hyperqueue),
        "GNU parallel": lambda: few / timed(by_parallel),
    }
    rates: dict[str, list[float]] = {name: [] for name in measures}
    ratios: dict[str, list[float]] = {name: [] for name in measures}
    baselines = [some / timed(by_xargs)]
    for _ in range(rounds):
        for name, measure in measures.items():
            rates[name].append(measure())
            baselines.append(some / timed(by_xargs))  # before and after, as the machine drifts
            ratios[name].append(rates[name][-1] / statistics.mean(baselines[-2:]))
    print(f"xargs, tasks a second: {summary(baselines, '.0f')}")
    for name in measures:
        print(f"{name}, tasks a second: {summary(rates[name], '.0f')}")
        print(f"  over xargs: {summary(ratios[name], '.2f')}")


def latency(ours: Client, theirs: hyperqueue.Client, rounds: int) -> None:
    """From the call to the moment at which the job writes to a pipe."""
    os.mkfifo(fifo := Path("started").absolute())
    reader = os.open(fifo, os.O_RDWR)
    command = ["/bin/sh", "-c", f"echo > {fifo}"]

    def to_hyperqueue() -> None:
        job = hyperqueue.Job()
        job.program(command, stdout=None, stderr=None)
        theirs.submit(job)

    submits = {"jobwise": lambda: ours.submit(command, output="none"), "HyperQueue": to_hyperqueue}
    delays: dict[str, list[float]] = {name: [] for name in submits}
    for _ in range(rounds):
        for name, submit in submits.items():
            time.sleep(IDLE_PAUSE)
            delays[name].append(1000 * timed(lambda submit=submit: (submit(), os.read(reader, 1))))
    for name, found in delays.items():
        print(f"{name}, ms from submit to start: {summary(found, '.1f')}")
    ratio = statistics.median(delays["jobwise"]) / statistics.median(delays["HyperQueue"])
    print(f"jobwise's over HyperQueue's: {ratio:.2f}")


def start_up(rounds: int) -> None:
    submit = quietly(JOBWISE, "submit", "--hold", "--", "/bin/true")
    baseline = quietly(sys.executable, "-c", "import click, msgspec, socket")
    submit()
    ratios = [timed(submit) / timed(baseline) for _ in range(rounds)]
    print(f"`jobwise submit` over importing click, msgspec and socket: {summary(ratios, '.2f')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with pool() as client, LocalCluster(os.path.abspath("hq"), WorkerConfig(SLOTS)) as cluster:
        peer = cluster.client()
        latency(client, peer, 10 * arguments.rounds)  # first: HyperQueue slows down with use
        throughput(client, peer, arguments.tasks, arguments.rounds)
        start_up(15 * arguments.rounds)
