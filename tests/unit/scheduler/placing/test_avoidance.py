from heapq import heapify

import pytest
from support.scheduling import Bench, node

from jobwise.model.failure.evidence import Step
from jobwise.model.pool.journal import Ended
from jobwise.scheduler.placing.avoidance import PATIENCE

HOUR = 3600


class Failing(Bench):
    """A task fails after a second where `fails` says so, and else takes its time."""

    def __init__(self, fails, *offers):
        self.fails, self.failed = fails, []
        super().__init__(*offers)

    def look(self):
        super().look()
        leases = self.scheduler.leases.by_id
        self._ends = [
            (at + 1 if self._is_doomed(leases[number]) else end, number, at, length)
            for end, number, at, length in self._ends
        ]
        heapify(self._ends)

    def _is_doomed(self, lease):
        return self.fails(lease.shares[0].node, lease.tasks[0])

    def end(self, lease, started=0, exit_code=0, stop=None):
        if not self._is_doomed(lease):
            super().end(lease, started)
            return
        job, head = self.scheduler.jobs[lease.job], lease.shares[0].node
        self.failed.append(head)
        ended = Ended(lease.tasks[0], Step(head, started, self.now, exit_code=1), "nonzero-exit")
        self.scheduler.report(job, lease.id, head, [ended], self.now, True)


def nodes(count, cpus=1):
    return [node(f"n{number}", cpus) for number in range(count)]


@pytest.mark.parametrize(("count", "sick", "cpus"), [(2, 1, 1), (3, 1, 8), (10, 2, 4), (6, 3, 1)])
def test_a_sweep_of_long_tasks_completes_with_one_retry_beside_sick_nodes(count, sick, cpus):
    bench = Failing(lambda name, _: int(name[1:]) < sick, *nodes(count, cpus))
    job = bench.submit(HOUR, tasks=200, spec={"retries": 1})
    bench.run()
    assert job.counts() == {"completed": 200}
    assert len(bench.failed) <= sick * (2 * cpus + 6)


def test_bad_parameters_that_all_met_one_node_do_not_cost_it_for_long():
    bench = Failing(lambda _, task: 1 <= task <= 3, *nodes(2))
    job = bench.submit(HOUR, tasks=103)
    bench.run()
    assert (bench.failed, job.counts()) == (["n1"] * 3, {"completed": 100, "failed": 3})
    assert bench.now < 56 * HOUR  # 50 with both nodes, and 100 with one


def test_a_job_that_fails_everywhere_is_not_held_up_by_a_busy_node():
    bench = Failing(lambda name, _: name == "n1", *nodes(2))
    bench.submit(100 * HOUR)
    job = bench.submit(HOUR, tasks=50)
    bench.run(until=60)
    assert job.counts() == {"failed": 50}


def test_a_retry_waits_a_little_for_another_node_and_says_so():
    bench = Failing(lambda name, _: name == "n1", *nodes(2))
    bench.submit(100 * HOUR)
    job = bench.submit(HOUR, spec={"retries": 1})
    bench.run(until=PATIENCE / 2)
    assert "keeps off n1" in bench.why(job).detail
    bench.run(until=PATIENCE + 5)
    assert bench.failed == ["n1", "n1"]


def test_a_waiting_retry_leaves_its_node_to_the_other_tasks():
    bench = Failing(lambda _, task: task == 1, *nodes(2))
    job = bench.submit(HOUR, tasks=3, spec={"retries": 1})
    bench.run(until=5)
    assert job.counts() == {"running": 2, "pending": 1}
