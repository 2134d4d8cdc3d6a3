"""Drives the scheduler with events in any order, against nodes that lose, repeat and delay them."""

import copy
from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.gpu import Gpu
from jobwise.model.job.spec import Dependency, JobSpec, Resources, Until
from jobwise.model.pool.journal import Ended, Listening, Returned, Started
from jobwise.model.pool.queue import FINISHED, Job, Lease, Share
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.ranges import only
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.scheduler.scheduler import Scheduler

OFFERS = [NodeOffer("small", 2, 100), NodeOffer("large", 4, 60, (Gpu("0"), Gpu("1")))]
pick = st.integers(0, 1000)


@dataclass
class Run:
    """A lease as its node knows it."""

    lease: Lease
    share: Share
    waiting: list
    running: int | None = None
    cancelled: dict = field(default_factory=dict)
    journal: list = field(default_factory=list)

    @property
    def final(self):
        return not self.waiting and self.running is None


@dataclass
class Node:
    offer: NodeOffer
    epoch: int = 0
    connected: bool = False
    inbox: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)

    def first_in_line(self):
        open_runs = [run for run in self.runs.values() if not run.final]
        return list({run.lease.batch or run.lease.id: run for run in open_runs[::-1]}.values())


class Queue(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.scheduler = Scheduler()
        self.scheduler.own_node = OFFERS[0].name
        self.stored_jobs, self.stored_leases, self.last_lease = {}, {}, 0
        self.nodes = [Node(offer) for offer in OFFERS]
        self.now = 0.0
        self.starts = Counter()
        self.allowed_starts = Counter()
        self.outcomes = {}
        self.started_attempts = set()
        self.old_reports = []
        for node in self.nodes:
            self.join(node)

    # What the server does around each event.

    def job(self, job_id):
        if job_id not in self.scheduler.jobs:
            self.scheduler.restore([self.stored(job_id)])
        return self.scheduler.jobs[job_id]

    def stored(self, job_id):
        return msgspec.msgpack.decode(self.stored_jobs[job_id], type=Job)

    def commit(self):
        self.now += 0.001
        self.scheduler.schedule(self.now)
        effects = self.scheduler.take_effects()
        self.stored_jobs |= {n: msgspec.msgpack.encode(job) for n, job in effects.jobs.items()}
        self.stored_leases |= {n: msgspec.msgpack.encode(one) for n, one in effects.leases.items()}
        for lease in effects.released:
            del self.stored_leases[lease]
        self.last_lease = self.scheduler.leases.last
        for kind, leases in (("assign", effects.assign), ("amend", effects.amend)):
            for (_, name), lease in leases.items():
                node = next(n for n in self.nodes if n.offer.name == name)
                if node.connected:
                    node.inbox.append((kind, copy.deepcopy(lease)))

    def join(self, node):
        node.connected = True
        has = {number: None if run.final else run.share for number, run in node.runs.items()}
        self.scheduler.node_joined(node.offer, str(node.epoch), has, self.now)
        self.commit()
        for run in list(node.runs.values()):
            self.report(node, run)

    def report(self, node, run):
        told = run.lease.id, node.offer.name, list(run.journal), self.now, run.final
        self.old_reports.append((run.lease.job, told))
        self.scheduler.report(self.job(run.lease.job), *told)
        self.commit()
        if run.final:
            node.inbox.append(("settled", run.lease))

    # What owners do.

    @rule(
        size=st.sampled_from([None, 2, 5, 30]),
        limit=st.none() | st.integers(1, 2),
        cpus=st.sampled_from([1, 1, 2, 3, 5]),
        memory=st.none() | st.integers(10, 110),
        shape=st.sampled_from([{}, {}, {}, {"nodes": 2}, {"ranks": 3}, {"exclusive": True}]),
        gpus=st.sampled_from([0, 0, 0, 0.5, 1, 2]),
        retries=st.integers(0, 2),
        hold=st.booleans(),
        after=st.lists(st.tuples(pick, st.sampled_from(get_args(Until))), max_size=2),
    )
    def submit(self, size, limit, cpus, memory, shape, gpus, retries, hold, after):
        known = list(self.stored_jobs)
        spec = JobSpec(
            "job",
            (b"true",),
            b"/",
            {},
            Context(),
            Resources(cpus, memory=memory, gpus=gpus, **shape),
            array=Array(((1, size, 1),), limit) if size else None,
            after=tuple(Dependency(known[n % len(known)], until) for n, until in after if known),
            retries=retries,
            retry_memory_factor=2,
            hold=hold,
        )
        job = Job.submitted(len(known) + 1, spec, self.now)
        self.allowed_starts.update({(job.id, task): 1 + retries for task in job.everything})
        for dependency in spec.after:
            self.job(dependency.job)
        self.scheduler.submit(job, self.now)
        self.commit()

    @precondition(lambda self: len(self.stored_jobs) < 30)
    @rule()
    def submit_a_burst(self):
        """Like jobs have just proved short, so these are leased in batches."""
        spec = JobSpec("job", (b"true",), b"/", {}, Context())
        jobs = [Job.submitted(len(self.stored_jobs) + n, spec, self.now) for n in range(1, 19)]
        for job in jobs:
            self.allowed_starts[job.id, 0] += 1
            self.scheduler.paces.observe(job, 0, self.now)
            self.scheduler.submit(job, self.now)
        self.commit()

    @precondition(lambda self: self.stored_jobs)
    @rule(
        action=st.sampled_from(["cancel", "hold", "release", "release", "rerun"]),
        which=pick,
        task=st.none() | pick,
    )
    def change(self, action, which, task):
        job = self.job(which % len(self.stored_jobs) + 1)
        span = job.everything if task is None else only(task % len(job.everything))
        if action == "cancel":
            self.scheduler.cancel(job, span, Stop("cancelled", self.now))
            assert job.phases_in(span).isdisjoint(("pending", "held"))
        elif action == "rerun":
            again = [task for task in span if job.phase_of(task) in FINISHED]
            self.allowed_starts.update({(job.id, task): 1 + job.retry.limit for task in again})
            for dependency in job.waits.after:
                self.job(dependency.job)
            assert self.scheduler.rerun(job, span, self.now) == len(again)
        else:
            getattr(self.scheduler, action)(job, span, self.now)
        self.commit()

    # What nodes do.

    @rule(which=pick)
    def deliver(self, which):
        node = self.nodes[which % len(self.nodes)]
        while node.inbox:
            kind, lease = node.inbox.pop(0)
            if kind == "settled":
                node.runs.pop(lease.id, None)
                continue
            if kind == "assign" and lease.id not in node.runs:
                assert lease.tasks
                share = next(one for one in lease.shares if one.node == node.offer.name)
                node.runs[lease.id] = run = Run(lease, share, list(lease.tasks))
                if len(lease.shares) > 1 and share == lease.shares[0]:
                    run.journal.append(Listening("here"))
            if lease.recalled and (run := node.runs.get(lease.id)):
                run.journal.append(Returned(tuple(run.waiting)))
                run.waiting, run.cancelled = [], lease.cancelled

    @rule(which=pick, exit_code=st.sampled_from([0, 0, 0, 1]), tell=st.booleans())
    def work(self, which, exit_code, tell):
        self.deliver(which)
        runs = [(node, run) for node in self.nodes for run in node.runs.values()]
        if runs:
            node, run = runs[which % len(runs)]
            self.advance(node, run, exit_code)
            if tell and node.connected:
                self.report(node, run)

    @rule()
    def run_for_a_while(self):
        for _ in range(5):
            self.round()

    def round(self):
        for which, node in enumerate(self.nodes):
            self.deliver(which)
            for run in list(node.runs.values()):
                self.advance(node, run, 0)
                if node.connected:
                    self.report(node, run)

    def advance(self, node, run, exit_code):
        job = run.lease.job
        if run.share != run.lease.shares[0]:
            run.journal += [
                Ended(task, Step(node.offer.name), assisting=True) for task in run.waiting
            ]
            run.waiting = []
        elif run.running is not None:
            stop = run.cancelled.get(run.running)
            step = Step(node.offer.name, self.now, self.now, exit_code=exit_code, stop=stop)
            ended = Ended(run.running, step, "out-of-memory" if exit_code else "ok")
            self.outcomes[job, run.running, run.lease.id] = ended.state
            run.journal.append(ended)
            run.running = None
        elif run.waiting and run in node.first_in_line():
            run.running = run.waiting.pop(0)
            assert (run.lease.id, run.running) not in self.started_attempts
            self.started_attempts.add((run.lease.id, run.running))
            self.starts[job, run.running] += 1
            run.journal.append(Started(run.running, self.now))

    @rule(which=pick, fate=st.sampled_from(["drops", "drops", "reboots", "is given up"]))
    def lose_or_regain_node(self, which, fate):
        node = self.nodes[which % len(self.nodes)]
        if not node.connected:
            self.join(node)
            return
        node.connected, node.inbox = False, []
        self.scheduler.node_left(node.offer.name)
        if fate == "reboots":
            node.epoch, node.runs = node.epoch + 1, {}
        elif fate == "is given up":
            self.scheduler.node_gone(node.offer.name, "it was out of reach", self.now)
        self.commit()

    @precondition(lambda self: self.old_reports)
    @rule(which=pick)
    def repeat_an_old_report(self, which):
        job, told = self.old_reports[which % len(self.old_reports)]
        before = self.stored(job)
        self.scheduler.report(self.job(job), *told)
        assert self.scheduler.jobs[job] == before
        self.commit()

    @rule()
    def restart_server(self):
        self.scheduler = Scheduler(self.last_lease)
        self.scheduler.own_node = OFFERS[0].name
        jobs = [job for job in map(self.stored, self.stored_jobs) if not job.finished]
        leases = [msgspec.msgpack.decode(one, type=Lease) for one in self.stored_leases.values()]
        self.scheduler.restore(jobs, leases)
        for needed in (*leases, *(one for job in jobs for one in job.waits.awaiting)):
            self.job(needed.job)
        for node in self.nodes:
            node.connected, node.inbox = False, []
            self.scheduler.expect_node(node.offer.name, node.offer)

    # What must always hold.

    @invariant()
    def nothing_is_oversubscribed(self):
        for offer in OFFERS:
            leases = {x.batch or x.id: x for x in self.scheduler.leases.by_id.values()}.values()
            shares = [
                share for one in leases for share in one.open_shares if share.node == offer.name
            ]
            slots = [slot for share in shares for slot in share.slots]
            assert len(slots) == len(set(slots))
            assert set(slots) <= set(range(offer.cpus))
            assert sum(share.memory or 0 for share in shares) <= offer.memory
            for card in offer.gpus:
                assert sum(share.card_part for share in shares if card.id in share.cards) <= 1000
        for lease in self.scheduler.leases.by_id.values():
            job = self.scheduler.jobs[lease.job]
            wanted = job.resources
            assert sum(share.ranks for share in lease.shares) == wanted.total_ranks
            assert len(lease.shares) == (wanted.nodes or len(lease.shares))
            for share in lease.shares:
                whole = next(offer.cpus for offer in OFFERS if offer.name == share.node)
                assert len(share.slots) == (
                    whole if wanted.exclusive else share.ranks * wanted.cpus
                )
                assert len(share.cards) * share.card_part == wanted.gpus * 1000
            if job.array and job.array.limit:
                assert len(self.scheduler.leases.of(job.id)) <= job.array.limit

    @invariant()
    def no_node_runs_two_things_on_a_slot(self):
        for node in self.nodes:
            slots = [slot for run in node.first_in_line() for slot in run.share.slots]
            assert len(slots) == len(set(slots))

    @invariant()
    def every_task_is_in_one_place(self):
        leased = Counter(
            (one.job, task) for one in self.scheduler.leases.by_id.values() for task in one.tasks
        )
        for job in map(self.stored, self.stored_jobs):
            assert sorted(task for tasks in job.tasks.values() for task in tasks) == [
                *job.everything
            ]
            for task in job.everything:
                assert leased[job.id, task] == (job.phase_of(task) in ("leased", "running"))

    @invariant()
    def what_is_stored_is_what_is_in_memory(self):
        for job in map(self.stored, self.stored_jobs):
            assert self.scheduler.jobs.get(job.id, job) == job
            assert job.finished or job.id in self.scheduler.jobs
        assert self.scheduler.leases.by_id == {
            number: msgspec.msgpack.decode(data, type=Lease)
            for number, data in self.stored_leases.items()
        }

    @invariant()
    def nothing_runs_more_often_than_was_asked(self):
        assert self.starts <= self.allowed_starts

    @invariant()
    def no_outcome_is_made_up(self):
        really = {(job, task, state) for (job, task, _), state in self.outcomes.items()}
        for job in map(self.stored, self.stored_jobs):
            for state in ("completed", "failed"):
                assert all((job.id, task, state) in really for task in job.tasks.get(state, ()))

    @invariant()
    def a_job_waits_for_what_it_needs(self):
        for job in self.scheduler.jobs.values():
            if job.waits.awaiting and not job.reruns:
                assert job.attempts == 0
                assert not self.scheduler.leases.of(job.id)

    def teardown(self):
        """Left in peace, every job ends, or can say why it never will."""
        for node in self.nodes:
            if not node.connected:
                self.join(node)
        for _ in range(5000):
            if not (self.scheduler.leases.by_id or any(node.runs for node in self.nodes)):
                break
            self.round()
        assert not self.scheduler.leases.by_id
        assert not self.scheduler.ready
        assert not self.scheduler.ends.of
        assert self.scheduler.cluster.free_cpus == sum(offer.cpus for offer in OFFERS)
        for job in self.scheduler.jobs.values():
            assert job.finished or why_waiting(self.scheduler, job, job.everything).stuck
        self.nothing_runs_more_often_than_was_asked()
        self.no_outcome_is_made_up()


TestQueue = Queue.TestCase
TestQueue.settings = settings(max_examples=150, stateful_step_count=60)
