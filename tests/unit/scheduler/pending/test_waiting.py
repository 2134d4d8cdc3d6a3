import pytest
from support.scheduling import BOB, Bench, node

from jobwise.diagnosis.rules.waiting import waiting
from jobwise.model.job.gpu import Gpu
from jobwise.model.units import GIB


def clause(bench, job):
    return waiting(bench.why(job), job.resources, str(job.id)).clause


@pytest.mark.parametrize(
    ("asks", "binding", "advice"),
    [
        ({"cpus": 6}, "it asks for 6 CPUs, with 5 CPUs free", "--cpus 5"),
        ({"ranks": 7}, "it asks for 7 CPUs, with 5 CPUs free", "--ranks 5"),
        ({"memory": 12 * GIB}, "it asks for 12 GiB of memory, with 6 GiB free", "--memory 6G"),
        ({"gpus": 2}, "it waits for a GPU", "--gpus 1"),
        ({"cpus": 6, "gpus": 2, "memory": GIB}, "it waits for a GPU", "--cpus 5 --gpus 1"),
    ],
)
def test_the_binding_constraint_the_start_and_the_request_that_would_start(asks, binding, advice):
    bench = Bench(node(cpus=8, memory=16 * GIB, gpus=(Gpu("0"), Gpu("1"))))
    bench.submit(cpus=3, memory=10 * GIB, gpus=1, time_limit=3600)
    job = bench.submit(time_limit=60, **asks)
    why = bench.why(job)
    assert binding in clause(bench, job)
    assert why.starts_at == 3600
    assert why.advice == (
        f"It would start now with {advice}.",
        f"Ask for that with `jobwise update 2 {advice}`.",
    )
    assert why.notes == ("Estimated start: in 1 h (going by time limits).",)


def test_a_job_with_room_is_told_whom_it_would_delay_and_what_limit_would_fit():
    bench = Bench()
    bench.submit(3600, cpus=3, time_limit=3600)
    bench.submit(600, BOB, cpus=4, time_limit=600)
    job = bench.submit(time_limit=7200)
    why = bench.why(job)
    assert (why.reason, why.jobs, why.starts_at) == ("behind", (2,), 4200)
    assert why.detail == "there is room, but it would delay job 2"
    assert why.notes[1].startswith("Job 2 (bob, 4 CPUs) is ahead: it has ")
    assert why.advice[0] == "It would start now with --time 57m."
    bench.run()
    assert bench.starts[job.id] == why.starts_at


def test_the_estimate_counts_every_task_ahead():
    bench = Bench()
    bench.submit(100, tasks=400, time_limit=100)
    job = bench.submit(100, time_limit=100)
    estimate = bench.why(job).starts_at
    bench.run()
    assert estimate == pytest.approx(bench.starts[job.id], rel=0.02)


def test_an_estimate_without_limits_is_called_a_guess():
    bench = Bench()
    bench.submit(cpus=4)
    assert "a guess" in bench.why(bench.submit()).notes[0]


def test_a_flood_is_told_of_fair_share():
    bench = Bench()
    flood = bench.submit(tasks=1000)
    bench.run(250)
    bench.submit(owner=BOB)
    assert bench.why(flood).notes[1:] == (
        "Job 2 (bob, 1 CPU) is ahead: it has an owner who has had less of a fair share.",
        "Other owners go first for now: among those waiting, ada has had 100% of recent use, "
        "and a fair share is 50%.",
    )


def test_a_job_that_is_too_wide_and_too_long_for_the_gap_is_told_both():
    bench = Bench()
    bench.submit(3600, cpus=2, time_limit=3600)
    bench.submit(600, BOB, cpus=4, time_limit=600)
    why = bench.why(bench.submit(cpus=3, time_limit=7200))
    assert why.advice[0] == "It would start now with --cpus 2 --time 57m."


def test_a_job_with_no_limit_is_not_told_of_a_gap_that_it_may_not_have():
    bench = Bench()
    bench.submit(3600, cpus=3, time_limit=3600)
    bench.submit(600, BOB, cpus=4, time_limit=600)
    job = bench.submit()
    estimate = bench.why(job).starts_at
    bench.run()
    assert estimate == bench.starts[job.id] == 4200


def test_the_estimate_counts_the_jobs_that_will_be_overdue_by_then():
    bench = Bench(node(cpus=1), policy='backfill.patience = "1h"')
    for _ in range(2):
        bench.submit(7200, time_limit=7200)
    bench.run(60)
    job = bench.submit(60, BOB, time_limit=60)
    estimate = bench.why(job).starts_at
    bench.run()
    assert estimate == bench.starts[job.id] == 14400
