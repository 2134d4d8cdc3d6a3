"""The queue when it is large: many jobs, a huge array, and many workers."""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime

import msgspec
import psutil
import zmq
from harness import JOBWISE, SLOTS, complete, pool, quietly, summary, timed

from jobwise import Client
from jobwise.client.options import build_spec
from jobwise.client.pool import Pool
from jobwise.model.failure.evidence import Step
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.transport import orders
from jobwise.transport.framing import Envelope, seal
from jobwise.transport.keys import keys_of, read_invitation
from jobwise.transport.link import tcp_endpoint

SMALL, BATCH, ROUNDS = 1000, 500, 7


def resize(cpus: int) -> None:
    quietly(JOBWISE, "server", "start", "--cpus", cpus)()


def status() -> dict:
    return json.loads(quietly(JOBWISE, "server", "status", "--json")().stdout)


def add_jobs(count: int) -> int:
    """Returns the id of the last."""
    spec, items = build_spec(["/bin/true"], {"output": "none"}, {b"PATH": b"/bin"})
    connection = Pool(Home.locate())
    ids = [connection.submit(spec, items).job for _ in range(count)]
    connection.close()
    return ids[-1]


def median_of(rounds: int, work: Callable[[], object]) -> float:
    return statistics.median(timed(work) for _ in range(rounds))


class Sample:
    """One of two pools that are measured in turn, so that the machine's drift cancels out."""

    def __init__(self, client: Client, jobs: int) -> None:
        self.client, self.jobs, self._env = client, jobs, dict(os.environ)
        self._queue_size = jobs
        add_jobs(jobs)

    def select(self) -> "Sample":
        os.environ.update(self._env)
        return self

    def drain(self) -> None:
        self._queue_size = 0
        resize(SLOTS)
        quietly(JOBWISE, "wait", "--all")()

    def ms_for_list(self) -> float:
        return 1000 * median_of(5, quietly(JOBWISE, "list"))

    def array_tasks_a_second(self) -> float:
        resize(SLOTS)
        return 2 * BATCH / timed(lambda: complete(self.client, 2 * BATCH))

    def jobs_a_second(self) -> float:
        """Of the next few hundred to end, by their own times. The queue is filled up first."""
        resize(0)
        waiting = status()["jobs"].get("pending", 0)
        added = BATCH + max(self._queue_size - waiting, 0)
        last, began = add_jobs(added), datetime.now(UTC)
        first = last - added - waiting + 1  # or about that: batches have left gaps
        resize(SLOTS)
        self.client.job(first + BATCH - 1).wait()
        resize(0)
        near = range(max(first - BATCH, 1), min(first + 3 * BATCH, last + 1))
        ends = (self.client.job(job).status().ended_at for job in near)
        ends = sorted(end for end in ends if end and end > began)[50 : BATCH - 50]
        return (len(ends) - 1) / (ends[-1] - ends[0]).total_seconds()


def compare(few: Sample, many: Sample, state: str, *measures: Callable[[Sample], float]) -> None:
    for measure in measures:
        small, large = zip(
            *((measure(few.select()), measure(many.select())) for _ in range(ROUNDS)), strict=True
        )
        print(
            f"{measure.__name__.replace('_', ' ')}, {state}:"
            f" {statistics.median(small):.0f} with {few.jobs:,} jobs,"
            f" {statistics.median(large):.0f} with {many.jobs:,}:"
            f" {summary([b / a for a, b in zip(small, large, strict=True)], '.2f')}"
        )


def many_jobs(count: int) -> None:
    with ExitStack() as pools:
        few, many = (Sample(pools.enter_context(pool(0)), jobs) for jobs in (SMALL, count))
        compare(few, many, "queued", Sample.ms_for_list, Sample.jobs_a_second)
        few.select().drain()
        many.select().drain()
        measures = Sample.ms_for_list, Sample.jobs_a_second, Sample.array_tasks_a_second
        compare(few, many, "finished", *measures)


def huge_array() -> None:
    with pool(0) as client:
        ten, million = (
            median_of(21, lambda n=n: client.submit(["/bin/true"], array=f"1-{n}", output="none"))
            for n in (10, 1_000_000)
        )
        resize(SLOTS)
        client.job("22.5000").wait()
        memory = psutil.Process(status()["pid"]).memory_info().rss / 1e6
        quietly(JOBWISE, "cancel", "--all")()
    print(
        f"Accepting an array of a million over one of ten: {million / ten:.2f} ({ten * 1e3:.1f} ms)"
    )
    print(f"The server with 21 of them, the first one running: {memory:.0f} MB")


def many_workers(count: int, tasks: int) -> None:
    """Each is a real encrypted connection, and says at once that its tasks have completed."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with pool(0, "--listen", "127.0.0.1") as client, zmq.Context() as context:
        invitation = read_invitation(status()["join_file"])
        keys, poller, names = keys_of(invitation), zmq.Poller(), {}
        context.set(zmq.MAX_SOCKETS, 2 * count)
        decoder, joined, worked = msgspec.msgpack.Decoder(orders.FromServer), set(), {}

        def send(link: zmq.Socket, message: object) -> None:
            link.send(msgspec.msgpack.encode(seal(message, invitation.pool)))

        def serve(until: Callable[[], bool]) -> None:
            while not until():
                for link, _ in poller.poll():
                    order = decoder.decode(msgspec.msgpack.decode(link.recv(), type=Envelope).body)
                    if isinstance(order, orders.Welcome):
                        joined.add(link)
                    elif isinstance(order, orders.Assign):
                        lease, step = (
                            order.lease,
                            Step(names[link], time.time(), time.time(), exit_code=0),
                        )
                        ends = tuple(Ended(task, step) for task in lease.tasks)
                        send(
                            link, orders.Report(names[link], lease.job, lease.id, ends, final=True)
                        )
                        worked[link] = worked.get(link, 0) + len(ends)

        began = time.perf_counter()
        for number in range(count):
            link = context.socket(zmq.DEALER)
            link.curve_serverkey, link.curve_publickey = keys.hub_public.encode(), keys.spoke_public
            link.curve_secretkey, link.linger = keys.spoke_secret.encode(), 0
            link.connect(tcp_endpoint(invitation.host, invitation.port))
            poller.register(link, zmq.POLLIN)
            names[link] = name = f"n{number}"
            send(
                link,
                orders.Hello(
                    NodeOffer(name, 1, 2**30), name, os.getpid(), orders.Condition(), is_remote=True
                ),
            )
        serve(lambda: len(joined) == count)
        print(f"{count:,} workers joined in {time.perf_counter() - began:.1f} s")

        began, job = (
            time.perf_counter(),
            client.submit(["/bin/true"], array=f"1-{tasks}", output="none"),
        )
        serve(lambda: sum(worked.values()) == tasks)
        state, seconds = job.wait().state, time.perf_counter() - began
        print(
            f"{len(worked):,} of them took work; {tasks:,} tasks {state},"
            f" {tasks / seconds:,.0f} a second"
        )
        for link in names:
            link.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["jobs", "array", "workers"])
    parser.add_argument("--jobs", type=int, default=100_000)
    arguments = parser.parse_args()
    if "jobs" in arguments.parts:
        many_jobs(arguments.jobs)
    if "array" in arguments.parts:
        huge_array()
    if "workers" in arguments.parts:
        many_workers(1000, 200_000)
