"""Short jobs that are alike are leased in batches, which share one slot in turn."""

import copy

import pytest
from support.scheduling import ADA, BOB, node

from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.pool.journal import Ended, Returned
from jobwise.model.pool.policy_file import parse_policy
from jobwise.model.pool.queue import Job
from jobwise.scheduler.placing.paces import LEAST_SHORT_RUNS, MAX_LEASE_SIZE
from jobwise.scheduler.scheduler import Scheduler


class Lab:
    def __init__(self, cpus=1, policy=""):
        self.scheduler, self.now, self.jobs, self.offer = Scheduler(), 0, {}, node(cpus=cpus)
        self.scheduler.own_node = "n1"
        self.scheduler.set_policy(parse_policy(policy), 0)
        self.scheduler.node_joined(self.offer, "boot", {}, 0)

    def submit(self, count, program=b"x", owner=ADA, shell=None, **options):
        spec = JobSpec("job", (program,), b"/", {}, shell or Context(), **options)
        for _ in range(count):
            job = Job.submitted(len(self.jobs) + 1, spec, self.now, owner)
            self.jobs[job.id] = job
            self.scheduler.submit(job, self.now)

    def grant(self):
        self.scheduler.schedule(self.now)
        return list(self.scheduler.take_effects().assign.values())

    def tell(self, lease, entry):
        self.scheduler.report(self.jobs[lease.job], lease.id, "n1", [entry], self.now, True)

    def run(self, leases, seconds=0.0005):
        for lease in leases:
            self.now += seconds
            self.tell(lease, Ended(0, Step("n1", self.now - seconds, self.now, exit_code=0)))

    def sizes(self, seconds=0.0005):
        found = []
        while leases := self.grant():
            found.append(len(leases))
            self.run(leases, seconds)
        return found

    def warm_up(self, **options):
        self.submit(20, **options)
        self.sizes()
        return self

    @property
    def free_cpus(self):
        return self.scheduler.cluster.free_cpus


def test_batches_grow_with_the_number_of_short_runs():
    (lab := Lab()).submit(1000)
    assert lab.sizes() == [*[1] * LEAST_SHORT_RUNS, 8, 16, 32, 64, 128, *[MAX_LEASE_SIZE] * 2, 232]
    assert {job.state for job in lab.jobs.values()} == {"completed"}


@pytest.mark.parametrize(("seconds", "largest"), [(0.024, 10), (0.04, 1), (100, 1)])
def test_a_batch_lasts_a_moment(seconds, largest):
    (lab := Lab()).submit(100)
    assert max(lab.sizes(seconds)) == largest


@pytest.mark.parametrize(
    "other",
    [
        {"program": b"y"},
        {"owner": BOB},
        {"shell": Context(inheritance="niced")},
        {"attach": "socket"},
        {"preemptible": True},
    ],
    ids=lambda other: next(iter(other)),
)
def test_short_runs_say_nothing_of_unlike_jobs(other):
    lab = Lab().warm_up()
    lab.submit(5, **other)
    assert lab.sizes() == [1] * 5


def test_a_job_too_large_for_a_message_of_many_goes_alone():
    lab = Lab().warm_up()
    lab.submit(5, on_end=bytes(200_000))
    assert lab.sizes() == [1] * 5


def test_short_runs_of_a_while_ago_say_nothing():
    lab = Lab().warm_up()
    lab.now += 5
    lab.submit(5)
    assert lab.sizes() == [1] * 5


def test_a_batch_does_not_pass_an_unlike_job():
    lab = Lab().warm_up()
    for program in (b"x", b"x", b"y", b"x"):
        lab.submit(1, program)
    assert [lease.job for lease in lab.grant()] == [21, 22]


def test_the_last_few_are_spread_over_the_slots():
    lab = Lab(cpus=4).warm_up()
    lab.submit(4)
    assert sorted(lease.shares[0].slots for lease in lab.grant()) == [(0,), (1,), (2,), (3,)]


def test_a_batch_holds_one_share_until_its_last_lease_has_ended():
    lab = Lab().warm_up()
    lab.submit(4)
    first, second, third, last = lab.grant()
    lab.tell(third, Returned((0,)))
    lab.run([first, second])
    assert (lab.free_cpus, lab.grant()) == (0, [])
    lab.run([last])
    assert [lease.job for lease in lab.grant()] == [third.job]


def test_jobs_that_come_back_go_one_by_one_and_in_their_order():
    lab = Lab(cpus=2).warm_up()
    lab.submit(12)
    leases = lab.grant()
    slow, *waiting = (one for one in leases if one.batch == leases[0].batch)
    lab.run(one for one in leases if one.batch != slow.batch)
    for lease in waiting:
        lab.tell(lease, Returned((0,)))
    assert [lease.job for lease in lab.grant()] == [waiting[0].job]


def test_a_job_that_waits_in_a_batch_is_cancelled_held_or_changed_alone():
    lab = Lab().warm_up()
    lab.submit(5)
    first, *changed, last = lab.grant()
    cancelled, held, resized = (lab.jobs[lease.job] for lease in changed)
    lab.scheduler.cancel(cancelled, range(1), Stop("cancelled", lab.now))
    lab.scheduler.hold(held, range(1), lab.now)
    lab.scheduler.update(resized, lab.now, resources=Resources(memory=5, time_limit=60))
    assert list(lab.scheduler.take_effects().amend.values()) == changed
    for lease in changed:
        lab.tell(lease, Returned((0,)))
    lab.run([first, last])
    assert [job.state for job in (cancelled, held, resized)] == ["cancelled", "held", "pending"]
    assert not lab.scheduler.ends.of


def test_a_batch_counts_as_one_job_against_a_limit():
    lab = Lab(cpus=4, policy="[users.ada]\nmax_jobs = 2").warm_up()
    lab.submit(200)
    for _ in range(3):
        leases = lab.grant()
        assert (len(leases) > 2, lab.free_cpus) == (True, 2)
        lab.run(leases)


def test_a_new_server_takes_a_batch_over():
    lab = Lab().warm_up()
    lab.submit(4)
    first, *rest = lab.grant()
    lab.run([first])
    lab.submit(1, b"y")
    lab.scheduler = Scheduler(rest[-1].id)
    lab.scheduler.restore([x for x in lab.jobs.values() if not x.finished], copy.deepcopy(rest))
    lab.scheduler.node_joined(lab.offer, "boot", {x.id: x.shares[0] for x in rest}, lab.now)
    for lease in rest:
        assert lab.grant() == []
        lab.run([lease])
    assert len(lab.grant()) == 1


def test_a_batch_that_never_arrived_is_sent_again_whole():
    lab = Lab().warm_up()
    lab.submit(4)
    leases = lab.grant()
    lab.scheduler.node_left("n1")
    lab.scheduler.node_joined(lab.offer, "boot", {}, lab.now)
    assert lab.grant() == leases


def test_another_machine_that_is_lost_takes_one_job_with_it():
    lab = Lab().warm_up()
    lab.scheduler.own_node = "server"
    lab.submit(50)
    lab.grant()
    lab.scheduler.node_gone("n1", "n1 stopped answering", lab.now)
    assert [job.phase_of(0) for job in lab.jobs.values()][20:] == ["lost"] + 49 * ["pending"]
