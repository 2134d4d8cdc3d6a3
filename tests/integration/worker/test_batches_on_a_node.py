"""A batch on a real keeper. What has waited a second comes back, so a busy machine returns more."""

import os
import signal
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
import zmq
from msgspec.structs import replace
from support.machine import eventually, is_running

from jobwise.client.options import build_spec
from jobwise.model.failure.evidence import Stop
from jobwise.model.pool.journal import Ended, Returned
from jobwise.model.pool.queue import Lease, Share
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.transport.abridging import abridged
from jobwise.transport.orders import Amend, Assign
from jobwise.worker.journal import NodeFolder
from jobwise.worker.protocol import NodeSite
from jobwise.worker.slots import Slots

WAITS = "echo $$ $PPID > new; mv new pids; until [ -e go ]; do sleep 0.02; done"
MARKS = "echo $JOBWISE_JOB_ID >> marks"


class Node:
    """A worker's slots, with the test as their server. Job 10 N has lease N."""

    def __init__(self, root):
        self.root, self.last = root, 0
        self.start_worker()

    def start_worker(self):
        self.ends, self.poller = defaultdict(list), zmq.Poller()
        self.folder, home = NodeFolder(f"{self.root}/run/node"), Home(f"{self.root}/home")
        site = NodeSite("pool", home, home, self.folder.path)
        self.slots = Slots(NodeOffer("n", 1, 1 << 30), site, self.folder, self.poller, self._note)
        self.slots.recover()
        self.slots.report_everything()

    def stop_worker(self):
        for keeper in self.slots.keepers.values():
            keeper.channel.close()

    def _note(self, *reports):
        for report in reports:
            assert report.job == 10 * report.lease
            self.ends[report.lease] += (
                x for x in report.entries if isinstance(x, Ended | Returned)
            )

    def start(self, *scripts):
        share, first, batch = Share("n", self.slots.epoch, (0,)), self.last + 1, []
        for self.last, script in enumerate(scripts, first):
            options = {"cwd": self.root, "env": {"OWN": str(self.last)}}
            spec, _ = build_spec(["sh", "-c", script], options, os.environb)
            lease = Lease(self.last, 10 * self.last, (share,), [0], batch=first)
            batch.append(Assign(lease, spec))
        head, *followers = abridged(batch)
        self.slots.start(order := replace(head, followers=tuple(followers)))
        return order

    def run_whole(self, *scripts):
        """Starts batches until none of one comes back, and returns that one's leases."""
        while True:
            leases = range(self.start(*scripts).lease.id, self.last + 1)
            if "returned" not in self.outcomes(*leases):
                return leases

    def hear(self):
        for fd, _ in self.poller.poll(20):
            self.slots.hear(keeper := self.slots.keepers[fd])
            self.slots.pass_on(keeper)

    def outcomes(self, *leases):
        eventually(lambda: self.hear() or all(self.ends[lease] for lease in leases))
        found = [one for lease in leases for one in self.ends[lease]]
        return [one.state if isinstance(one, Ended) else "returned" for one in found]

    def words(self, name):
        path = self.root / name
        return path.read_text().split() if path.exists() else []

    def ran(self, *leases):
        """Those of the leases that were not returned, as their jobs would have marked."""
        outcomes = zip(leases, self.outcomes(*leases), strict=True)
        return [f"{lease}0" for lease, outcome in outcomes if outcome != "returned"]


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory(prefix="jw-") as root:  # short, for its sockets
        yield (made := Node(Path(root)))
        (made.root / "go").touch()
        made.outcomes(*range(1, made.last + 1))
        made.stop_worker()


def test_each_job_of_a_batch_has_its_own_variables_output_and_empty_tmpdir(node):
    script = 'echo $OWN $(ls -A "$TMPDIR") "$(ulimit -n)" "$TMPDIR"; touch "$TMPDIR/$OWN"'
    leases = node.run_whole(*[script] * 3)
    said = [node.words(f"jobwise-{lease}0.out") for lease in leases]
    assert [int(own) for own, _, _ in said] == [*leases]
    assert len({limit for _, limit, _ in said}) == 1
    assert len({tmpdir for _, _, tmpdir in said}) == 3
    assert not any(Path(tmpdir).parent.exists() for _, _, tmpdir in said)


def test_a_crash_is_kept_with_the_job_that_crashed(node):
    assert node.outcomes(*node.run_whole("true", "kill -SEGV $$")) == ["completed", "failed"]
    (core,) = (node.root / "home").rglob("*.core")
    assert core.parent.name == f"{node.last}0"


def test_jobs_behind_a_slow_one_come_back_unstarted(node):
    node.start(WAITS, MARKS, MARKS)
    assert node.outcomes(2, 3) == ["returned"] * 2
    (node.root / "go").touch()
    assert (node.outcomes(1), node.words("marks")) == (["completed"], [])


def test_a_recalled_job_does_not_run_and_a_cancelled_one_stops_alone(node):
    node.start(WAITS, MARKS, MARKS)
    eventually(lambda: node.words("pids"))
    for lease in (2, 1):
        order = Amend(Lease.to_cancel(lease, 10 * lease, [0], Stop("cancelled", 0)))
        node.slots.keeper_of(lease).send(order)
    assert node.outcomes(1, 2) == ["cancelled", "returned"]
    assert node.ran(3) == node.words("marks")


def test_a_dead_keeper_loses_only_the_job_that_was_running(node):
    while not (pids := node.words("pids")):
        node.start(MARKS, WAITS, MARKS)
        eventually(lambda: node.hear() or node.words("pids") or node.ends[node.last - 1])
    os.kill(int(pids[1]), signal.SIGKILL)
    leases = range(node.last - 2, node.last + 1)
    assert node.outcomes(*leases) == ["completed", "lost", "returned"]
    eventually(lambda: not is_running(int(pids[0])))


def test_a_new_worker_reports_the_batch_and_does_not_start_it_again(node):
    order = node.start(WAITS, MARKS, MARKS)
    eventually(lambda: node.words("pids"))
    node.stop_worker()
    node.start_worker()
    assert node.slots.shares().keys() == {1, 2, 3}
    (node.root / "go").touch()
    for again in (order, *order.followers):
        node.slots.start(again)
    assert (node.outcomes(1), node.ran(2, 3)) == (["completed"], node.words("marks"))
    for lease in (1, 2, 3):
        assert node.folder.leases() == [1]
        node.slots.settle(lease)
    assert node.folder.leases() == []
