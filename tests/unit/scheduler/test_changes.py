"""`update`, `requeue`, going on after the time limit, and a job whose handling raises."""

import pytest
from support.scheduling import BOB, Bench, node

from jobwise.model.failure.evidence import Stop
from jobwise.model.job.spec import Resources
from jobwise.scheduler.effects import JobFault
from jobwise.scheduler.placing import cluster
from jobwise.scheduler.placing.calendar import Calendar
from jobwise.scheduler.policy.priority import Ranking


def test_a_new_time_limit_reaches_a_running_task_and_moves_the_promise():
    bench = Bench()
    running = bench.submit(cpus=3, time_limit=100)
    bench.submit(cpus=4)
    small = bench.submit(time_limit=500)
    bench.scheduler.update(running, 0, resources=Resources(2, time_limit=1000))
    bench.look()
    (lease,) = bench.effects.amend.values()
    assert (lease.time_limit, lease.recalled, len(lease.shares[0].slots)) == (1000, False, 3)
    assert bench.started(small) == [0]


def test_new_resources_recall_what_is_leased_and_start_what_now_fits():
    bench = Bench()
    job = bench.submit(cpus=9)
    bench.scheduler.update(job, 0, resources=Resources(2))
    bench.scheduler.schedule(0)
    (lease,) = bench.scheduler.leases.of(job.id)
    bench.scheduler.update(job, 0, resources=Resources(3))
    assert lease.recalled


@pytest.mark.parametrize(("which", "place"), [(2, "first"), (0, "last")])
def test_a_job_moves_among_its_owners_jobs_and_past_nobody_elses(which, place):
    bench = Bench(node(cpus=1), policy="priority = {waiting = 1, fair_share = 0}")
    bench.submit()
    bobs = bench.submit(owner=BOB)
    jobs = []
    for at in (10, 20, 30):
        bench.run(at)
        jobs.append(bench.submit())
    bench.scheduler.update(jobs[which], 30, place=place)
    bench.run()
    assert bench.started(bobs, jobs[which]) == [100, 200 if place == "first" else 400]


def test_a_task_goes_on_after_its_limit_without_using_up_its_retries():
    bench = Bench()
    job = bench.submit(500, time_limit=100, spec={"requeue_at_limit": 2, "retries": 1})
    bench.run()
    assert [lease.retried for _, _, lease in bench.leases] == [{}, {0: 1}, {0: 2}, {0: 3}]
    assert (job.state, job.retry.excused, job.retry.continued) == ("failed", {}, {})


def test_an_ordinary_failure_is_not_continued():
    bench = Bench()
    job = bench.submit(time_limit=500, spec={"requeue_at_limit": 2})
    bench.end(bench.leases[0][2], exit_code=1)
    assert job.state == "failed"


def test_a_requeued_task_runs_again_unless_it_is_cancelled_meanwhile():
    bench = Bench()
    job = bench.submit(tasks=2)
    assert bench.scheduler.requeue(job, job.everything, 0) == 2
    bench.scheduler.cancel(job, range(1), Stop("cancelled", 0))
    for _, _, lease in bench.leases:
        bench.end(lease, stop=lease.cancelled[lease.tasks[0]])
    assert [job.state_of(task) for task in (0, 1)] == ["cancelled", "pending"]


def test_a_job_that_cannot_be_placed_without_an_error_is_held_and_the_rest_go_on(monkeypatch):
    bench = Bench(node(cpus=1))
    jobs = [bench.submit(memory=memory) for memory in (1, 13, 2)]
    plan = cluster.plan
    monkeypatch.setattr(cluster, "plan", lambda w, *rest: 1 / (w.memory - 13) and plan(w, *rest))
    bench.set_policy("")
    bench.run()
    assert [job.state for job in jobs] == ["completed", "held", "completed"]
    assert "ZeroDivisionError" in jobs[1].hold_reason


@pytest.mark.parametrize("step", [(Calendar, "ask"), (Ranking, "points")])
def test_an_error_in_a_pass_names_its_job_for_the_server_to_hold(monkeypatch, step):
    bench = Bench(node(cpus=2))
    bench.submit(cpus=2)
    _, broken, _ = (bench.submit(memory=memory) for memory in (1, 13, 2))
    real = getattr(*step)
    monkeypatch.setattr(
        *step, lambda self, job, *rest: 1 / (job is not broken) and real(self, job, *rest)
    )
    with pytest.raises(JobFault) as caught:
        bench.run()
    assert caught.value.job == broken.id
