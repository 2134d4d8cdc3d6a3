import pytest

from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.gpu import Gpu
from jobwise.model.job.spec import Dependency, JobSpec, Resources
from jobwise.model.pool.journal import Ended, Listening, Returned, Started
from jobwise.model.pool.queue import CondorState, Job
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.ranges import RangeSet
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.scheduler.placing.paces import MAX_LEASE_SIZE
from jobwise.scheduler.scheduler import Scheduler

NODE = NodeOffer("n1", 2, 1000)


@pytest.fixture
def scheduler():
    made = Scheduler()
    made.node_joined(NODE, "boot-1", {}, 0)
    return made


def submit(scheduler, number, **options):
    job = Job.submitted(number, JobSpec("job", (b"x",), b"/", {}, Context(), **options), 0)
    scheduler.submit(job, 0)
    scheduler.schedule(0)
    return job


def lease_of(scheduler, job):
    return next(iter(scheduler.leases.of(job.id)))


def finish(scheduler, job, exit_code=0, seconds=1.0, cause="ok"):
    lease = lease_of(scheduler, job)
    step = Step("n1", 1, 1 + seconds, exit_code=exit_code)
    scheduler.report(job, lease.id, "n1", [Ended(task, step, cause) for task in lease.tasks], 2)
    scheduler.schedule()


def test_a_wide_job_is_not_overtaken_but_one_that_can_never_fit_is(scheduler):
    misfit = submit(scheduler, 1, resources=Resources(3))
    first = submit(scheduler, 2, resources=Resources(time_limit=60))
    wide = submit(scheduler, 3, resources=Resources(2))
    late = submit(scheduler, 4)
    reasons = [why_waiting(scheduler, job, job.everything, 0) for job in (misfit, wide, late)]
    assert [(one.reason, one.jobs) for one in reasons] == [
        ("unsatisfiable", ()),
        ("resources", (2,)),
        ("behind", (3,)),
    ]
    finish(scheduler, first)
    assert [lease.job for lease in scheduler.leases.by_id.values()] == [3]


@pytest.mark.parametrize(("seconds", "largest"), [(0.0005, MAX_LEASE_SIZE), (5, 1)])
def test_only_tasks_that_have_proved_short_are_leased_ahead(scheduler, seconds, largest):
    job = submit(scheduler, 1, array=Array(((1, 1_000_000, 1),)))
    assert [len(lease.tasks) for lease in scheduler.leases.by_id.values()] == [1, 1]
    for _ in range(10):
        finish(scheduler, job, seconds=seconds)
    assert max(len(lease.tasks) for lease in scheduler.leases.by_id.values()) == largest
    assert len(job.tasks["pending"].bounds) == 2


def test_a_lost_job_is_not_retried_and_starts_no_dependant_until_its_outcome_arrives(scheduler):
    job = submit(scheduler, 1, retries=5)
    needs_it = submit(scheduler, 2, after=(Dependency(1),))
    follows_it = submit(scheduler, 3, after=(Dependency(1, "ended"),))
    lease = lease_of(scheduler, job)
    scheduler.node_gone("n1", "it vanished", 1)
    scheduler.node_joined(NODE, "boot-1", {}, 2)
    scheduler.schedule()
    assert (job.state, needs_it.state, follows_it.state) == ("lost", "pending", "pending")
    assert not scheduler.leases.by_id
    assert why_waiting(scheduler, needs_it, needs_it.everything).detail == "job 1 is lost"

    scheduler.report(job, lease.id, "n1", [Ended(0, Step("n1", exit_code=0))], 3)
    scheduler.schedule()
    assert (job.state, job.cause_of(0)) == ("completed", "ok")
    assert [one.job for one in scheduler.leases.by_id.values()] == [2, 3]


def test_a_late_outcome_leaves_a_later_attempt_alone(scheduler):
    job = submit(scheduler, 1)
    old = lease_of(scheduler, job)
    scheduler.node_joined(NODE, "boot-2", {}, 1)
    scheduler.rerun(job, job.everything, 2)
    scheduler.schedule()
    scheduler.report(job, lease_of(scheduler, job).id, "n1", [Started(0, 2)], 2)
    scheduler.take_effects()
    late = Ended(0, Step("n1", exit_code=3))
    scheduler.report(job, old.id, "n1", [late], 3)
    assert job.state == "running"
    assert scheduler.take_effects().attempts == [(1, old.id, ("n1",), late)]


def test_a_cancellation_is_sent_again_until_it_takes_effect(scheduler):
    job = submit(scheduler, 1, retries=1)
    lease = lease_of(scheduler, job)
    scheduler.cancel(job, job.everything, Stop("cancelled", 1))
    scheduler.take_effects()
    scheduler.node_joined(NODE, "boot-1", {lease.id: lease.shares[0]}, 2)
    assert list(scheduler.take_effects().amend) == [(lease.id, "n1")]
    finish(scheduler, job, exit_code=1)  # it failed by itself just before the order came
    assert (job.state, job.attempts) == ("failed", 1)


def test_a_retry_after_running_out_gets_more_memory_up_to_the_largest_node(scheduler):
    job = submit(scheduler, 1, resources=Resources(memory=300), retries=3, retry_memory_factor=2)
    granted = []
    for cause in ("nonzero-exit", "out-of-memory", "out-of-memory", "out-of-memory"):
        granted.append(lease_of(scheduler, job).shares[0].memory)
        finish(scheduler, job, exit_code=1, cause=cause)
    assert granted == [300, 300, 600, 1000]
    assert job.state == "failed"


def test_a_job_that_no_keeper_can_start_is_held_with_the_reason(scheduler):
    job = submit(scheduler, 1)
    for _ in range(3):
        scheduler.report(
            job, lease_of(scheduler, job).id, "n1", [Returned((0,), "no more pids")], 1
        )
        scheduler.schedule()
    assert (job.state, job.hold_reason, job.attempts) == ("held", "no more pids", 0)


def test_a_failure_cancels_a_chain_of_dependants_of_any_length(scheduler):
    first = submit(scheduler, 1)
    chain = [submit(scheduler, n, after=(Dependency(n - 1),)) for n in range(2, 5000)]
    finish(scheduler, first, exit_code=1)
    assert {job.state for job in chain} == {"cancelled"}
    scheduler.take_effects()
    assert not scheduler.jobs


def test_a_job_that_waits_for_a_card_holds_up_neither_cpu_jobs_nor_is_starved_by_them():
    scheduler = Scheduler()
    scheduler.node_joined(NodeOffer("n1", 4, 1000, (Gpu("0"),)), "boot-1", {}, 0)
    first, *waiting = (submit(scheduler, n, resources=Resources(gpus=1)) for n in range(1, 8))
    plain = [submit(scheduler, n) for n in range(8, 12)]
    assert [bool(scheduler.leases.of(job.id)) for job in plain] == [True, True, True, False]
    assert "GPU" in why_waiting(scheduler, waiting[0], range(1)).detail
    finish(scheduler, first)
    assert lease_of(scheduler, waiting[0]).shares[0].cards == ("0",)


@pytest.mark.parametrize(
    ("wanted", "ranks"),
    [
        (Resources(ranks=3), {"b": 3}),
        (Resources(ranks=6), {"b": 3, "c": 3}),
        (Resources(ranks=9), {"b": 4, "c": 3, "a": 2}),
        (Resources(nodes=3), {"a": 1, "b": 1, "c": 1}),
        (Resources(2, nodes=2, ranks=3), {"b": 2, "a": 1}),
        (Resources(ranks=4, ranks_per_node=2), {"a": 2, "b": 2}),
        (Resources(ranks=4, memory_per_cpu=400), {"a": 2, "b": 2}),
        (Resources(ranks=10), None),
        (Resources(nodes=4), None),
    ],
)
def test_ranks_go_to_as_few_nodes_as_will_do_or_to_none(wanted, ranks):
    scheduler = Scheduler()
    for name, cpus in (("a", 2), ("b", 4), ("c", 3)):
        scheduler.node_joined(NodeOffer(name, cpus, 1000), "boot", {}, 0)
    job = submit(scheduler, 1, resources=wanted)
    found = [{one.node: one.ranks for one in lease.shares} for lease in scheduler.leases.of(1)]
    assert found == ([ranks] if ranks else [])
    assert ranks or why_waiting(scheduler, job, range(1)).reason == "unsatisfiable"


def test_paired_tasks_wait_each_for_its_own_partner(scheduler):
    array = Array(((1, 3, 1),))
    first = submit(scheduler, 1, array=array, hold=True)
    second = submit(scheduler, 2, array=array, after=(Dependency(1, paired=True),))
    for position, exit_code in ((2, 0), (0, 1)):
        scheduler.release(first, range(position, position + 1), 1)
        scheduler.schedule()
        finish(scheduler, first, exit_code)
    assert [second.phase_of(task) for task in range(3)] == ["cancelled", "pending", "leased"]


def test_a_node_whose_journal_of_a_running_job_has_gone_does_not_get_it_again(scheduler):
    job = submit(scheduler, 1)
    scheduler.report(job, lease_of(scheduler, job).id, "n1", [Started(0, 1)], 1)
    scheduler.take_effects()
    scheduler.node_joined(NODE, "boot-1", {}, 2)
    assert (job.state, scheduler.take_effects().assign) == ("lost", {})


def test_a_node_that_was_never_told_of_a_lease_is_not_waited_for(scheduler):
    scheduler.node_joined(NodeOffer("n2", 2, 1000), "boot", {}, 0)
    job = submit(scheduler, 1, resources=Resources(nodes=2))
    scheduler.take_effects()
    entries = [Listening("here"), Ended(0, Step("n1", exit_code=1))]
    scheduler.report(job, lease_of(scheduler, job).id, "n1", entries, 1, final=True)
    assert (scheduler.leases.by_id, scheduler.take_effects().assign) == ({}, {})


def test_requirements_are_matched_again_if_a_node_joins_while_they_are_out(scheduler):
    job = Job(1, 0, {"pending": RangeSet([0, 1])}, condor=CondorState(has_requirements=True))
    scheduler.submit(job, 0)
    scheduler.unmatched.remove(1)  # as the server does when it sends them to be evaluated
    scheduler.node_joined(NodeOffer("n2", 2, 1000), "boot", {}, 0)
    assert scheduler.unmatched == {1}
