import math

import pytest
from support.scheduling import ADA, BOB, CY, Bench, node

from jobwise.model.job.gpu import Gpu
from jobwise.model.pool.policy import NAMED_POLICIES

CARDS = Gpu("0"), Gpu("1")
# Nodes; what runs; a job that needs all; one that fits beside the first.
GAPS = {
    "cpus": ([node()], {"cpus": 3}, {"cpus": 4}, {}),
    "memory": ([node(cpus=8)], {"memory": 700}, {"memory": 1000}, {"memory": 300}),
    "gpus": ([node(cpus=8, gpus=CARDS)], {"gpus": 1}, {"gpus": 2}, {"gpus": 0.5}),
    "nodes": ([node("a"), node("b")], {"cpus": 4}, {"nodes": 2, "cpus": 4}, {}),
    "whole node": ([node()], {}, {"exclusive": True}, {}),
}


@pytest.mark.parametrize("gap", GAPS)
def test_a_gap_is_filled_only_by_what_ends_in_time(gap):
    nodes, running, wide, small = GAPS[gap]
    bench = Bench(*nodes)
    bench.submit(100, time_limit=100, **running)
    wide = bench.submit(50, time_limit=50, **wide)
    bench.run(10)
    too_long = bench.submit(91, time_limit=91, **small)
    unknown = bench.submit(500, BOB, **small)
    in_time = bench.submit(90, time_limit=90, **small)
    bench.run()
    assert bench.started(in_time, wide) == [10, 100]
    assert min(bench.started(too_long, unknown)) >= 100


def test_a_long_job_may_have_what_the_promise_leaves_over():
    bench = Bench(node(cpus=8))
    bench.submit(100, time_limit=100, cpus=5)
    wide = bench.submit(cpus=6, time_limit=100)
    long = [bench.submit(9000, time_limit=9000) for _ in range(3)]
    bench.run()
    assert bench.started(wide, *long) == [100, 0, 0, 200]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("limit", [None, 45])
def test_a_stream_of_small_jobs_fills_the_gap_and_never_starves_the_wide_one(gap, limit):
    nodes, running, wide, small = GAPS[gap]
    bench = Bench(*nodes)
    bench.submit(1000, **running)
    wide = bench.submit(**wide)
    stream = []
    for at in range(0, 3000, 10):
        bench.run(at)
        stream.append(bench.submit(37, BOB, time_limit=limit, **small))
    bench.run()
    assert sum(start < 1000 for start in bench.started(*stream)) > 20
    assert 1000 <= bench.starts[wide.id] <= 1000 + 37


def test_wrong_guesses_delay_a_wide_job_by_one_run_at_most():
    bench = Bench()
    bench.submit(50)
    wide = bench.submit(cpus=4)
    for number in range(1, 60):  # each lasts longer than any before
        bench.submit(100 + 7 * number, BOB)
    bench.run()
    assert bench.starts[wide.id] == 121


def test_nodes_are_emptied_for_a_wide_job_though_no_job_has_a_limit():
    bench = Bench(*(node(f"n{n}") for n in range(6)))
    for number in range(600):
        bench.submit(10 * 2 ** (number * 5 % 7), BOB)
        if number == 30:
            wide = bench.submit(nodes=3, cpus=4)
    bench.run()
    assert bench.starts[wide.id] <= 2 * 640
    assert bench.now > 3000


@pytest.mark.parametrize(
    ("name", "starts"),
    [("fcfs", [100, 200, 200]), ("easy", [100, 10, 200]), ("easy-sjbf", [100, 200, 10])],
)
def test_the_classic_policies(name, starts):
    bench = Bench(policy=NAMED_POLICIES[name])
    bench.submit(100, cpus=3, time_limit=100)
    bench.submit(10, time_limit=10)
    jobs = [bench.submit(n, cpus=cpus, time_limit=n) for cpus, n in ((4, 100), (1, 80), (1, 30))]
    bench.run()
    assert bench.started(*jobs) == starts


def test_short_jobs_go_first_until_patience_runs_out():
    bench = Bench(node(cpus=1), policy='backfill.patience = "1000s"')
    bench.submit(100, time_limit=100)
    long = bench.submit(10**5, time_limit=10**5)
    short = [bench.submit(100, time_limit=100) for _ in range(20)]
    bench.run()
    assert bench.started(short[0], long) == [100, 1000]


@pytest.mark.parametrize(
    ("policy", "second"),
    [
        ("users.bob.priority = 1000", {"owner": BOB}),
        ("groups.students.priority = 1000", {"owner": CY}),
        ("accounts.grant.priority = 1000", {"account": "grant"}),
        ("queues.urgent.priority = 1000", {"queue": "urgent"}),
        ("priority.cpus = 1000", {"cpus": 4}),
        ("priority.memory = 1e9", {"memory": 999}),
        ("priority.expansion = 100", {"time_limit": 100}),
    ],
)
def test_priority_overrules_the_order_of_arrival_however_long_both_have_waited(policy, second):
    bench = Bench(policy=policy)
    bench.submit(10**4, cpus=4, time_limit=10**4)
    first = bench.submit(cpus=3, time_limit=10**5)
    bench.run(5)
    second = bench.submit(**{"cpus": 3, "time_limit": 10**5} | second)
    bench.run()
    assert bench.starts[second.id] < bench.starts[first.id]


def test_a_queue_of_gpu_jobs_longer_than_a_pass_looks_hides_no_other_job():
    bench = Bench(node(gpus=CARDS), policy="backfill.look_ahead = 6")
    for number in range(50):
        bench.submit(gpus=1, time_limit=200 + number)
    plain = [bench.submit(time_limit=900 + number) for number in range(2)]
    assert bench.started(*plain) == [0, 0]


def test_all_of_an_empty_pool_is_filled_from_more_kinds_than_a_pass_looks_at():
    bench = Bench(node(cpus=1), policy="backfill.look_ahead = 3")
    for number in range(60):
        bench.submit(time_limit=200 + number)
    bench.scheduler.node_joined(node("big", 50), "boot", {}, 0)
    bench.look()
    assert len(bench.starts) == 51


def test_cpu_jobs_leave_the_nodes_with_cards_until_last():
    bench = Bench(node("cards", gpus=CARDS), node("plain"))
    assert bench.nodes_of(bench.submit(cpus=4)) == ["plain"]


def test_no_timer_runs_while_nothing_waits():
    bench = Bench(policy='[reservations.x]\nstart = 2100-01-01\nduration = "1h"')
    bench.submit(owner=ADA)
    assert bench.scheduler.next_look == math.inf


def test_first_come_first_served_is_exact_however_few_jobs_a_pass_sees():
    bench = Bench(node(cpus=8), policy=NAMED_POLICIES["fcfs"])
    bench.submit(cpus=8)
    jobs = [
        bench.submit(owner=BOB if n % 5 == 4 else ADA, cpus=1 + n % 3, time_limit=900 - n)
        for n in range(30)
    ]
    bench.run()
    assert [job for _, job, _ in bench.leases[1:]] == jobs
