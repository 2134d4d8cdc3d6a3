"""Every node-access policy with every shape of job, absent fields included."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.scheduling import ADA, BOB, CY, Bench, node

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.gpu import Gpu
from jobwise.model.pool.policy import (
    NAMED_POLICIES,
    Backfill,
    Policy,
    Queue,
    Reservation,
    Terms,
)
from jobwise.model.pool.queue import Credentials

NODES = [node("a", 2, 100), node("b", 4, 60, gpus=(Gpu("0"), Gpu("1"))), node("c", 4, 100)]
TIMES = st.sampled_from([1, 10, 60, 300])
shapes = st.fixed_dictionaries(
    {},
    optional={
        "cpus": st.sampled_from([1, 1, 2, 3]),
        "ranks": st.integers(3, 6),
        "nodes": st.integers(1, 3),
        "ranks_per_node": st.integers(1, 4),
        "spare_cpus": st.integers(0, 1),
        "memory": st.integers(10, 70),
        "memory_per_cpu": st.integers(5, 40),
        "gpus": st.sampled_from([0, 0.5, 1, 2]),
        "gpus_per_rank": st.integers(0, 1),
        "exclusive": st.booleans(),
        "time_limit": TIMES,
        "tasks": st.integers(2, 4),
        "owner": st.sampled_from([ADA, BOB, CY, Credentials()]),
        "queue": st.sampled_from(["q", "from elsewhere"]),
        "account": st.just("grant"),
    },
)
workloads = st.lists(
    st.tuples(st.sampled_from([0, 0, 5, 50]), TIMES, shapes), min_size=4, max_size=14
)
some = st.none() | st.integers(2, 6)
policies = st.builds(
    Policy,
    backfill=st.builds(
        Backfill,
        st.sampled_from(["priority", "shortest", "none"]),
        st.integers(1, 3),
        st.sampled_from(["auto", "never", 20.0]),
        st.sampled_from([1, 500]),
    ),
    users=st.fixed_dictionaries(
        {}, optional={"default": st.builds(Terms, max_jobs=some, max_cpus=some, max_nodes=some)}
    ),
    groups=st.sampled_from([{}, {"students": Terms(share=2, max_nodes=1)}]),
    queues=st.sampled_from([{}, {"q": Queue(priority=500, nodes=("[ab]",), max_time=60)}]),
    reservations=st.sampled_from([{}, {"r": Reservation(100, 200, ("[bc]",), users=("bob",))}]),
)


def check(bench, policy):
    scheduler = bench.scheduler
    held = [(scheduler.jobs[one.job], one) for one in scheduler.leases.by_id.values()]
    for offer in NODES:
        here = [(job, s) for job, lease in held for s in lease.shares if s.node == offer.name]
        slots = [slot for _, share in here for slot in share.slots]
        assert len(set(slots)) == len(slots) <= offer.cpus
        assert sum(share.memory or 0 for _, share in here) <= offer.memory
        for card in "01":
            assert sum(share.card_part for _, share in here if card in share.cards) <= 1000
        if policy.node_access == "single-job" or any(job.resources.exclusive for job, _ in here):
            assert len(here) <= 1
        if policy.node_access == "single-user":
            assert len({job.owner for job, _ in here}) <= 1
        if policy.reservations and offer.name != "a" and 100 <= bench.now < 200:
            assert all(job.owner == BOB for job, _ in here)
        if policy.queues and offer.name == "c":
            assert all(job.queue != "q" for job, _ in here)
    terms = policy.users.get("default", Terms())
    for owner, count in Counter(job.owner for job, _ in held).items():
        shares = [share for job, lease in held if job.owner == owner for share in lease.shares]
        assert count <= (terms.max_jobs or 99)
        assert sum(len(share.slots) for share in shares) <= (terms.max_cpus or 99)
        assert len({share.node for share in shares}) <= (terms.max_nodes or 99)
    if policy.groups:
        theirs = (lease for job, lease in held if job.owner.group == "students")
        assert len({share.node for lease in theirs for share in lease.shares}) <= 1


@pytest.mark.parametrize("access", ["shared", "single-user", "single-job"])
@settings(max_examples=200)
@given(policies, workloads)
def test_every_rule_holds_and_every_job_ends_or_says_why_it_never_will(access, policy, workload):
    policy = replace(policy, node_access=access)
    bench, jobs = Bench(*NODES, policy=policy), []
    for pause, length, shape in workload:
        bench.run(bench.now + pause, lambda: check(bench, policy))
        try:
            jobs.append(bench.submit(length, **shape))
        except InvalidRequest:
            continue
        check(bench, policy)
        why = bench.why(jobs[-1])
        assert (why is None) == ("pending" not in jobs[-1].tasks)
        assert not (why and why.starts_at is not None and why.starts_at < bench.now)
    bench.run(10**6, lambda: check(bench, policy))
    for job in jobs:
        assert job.finished or bench.why(job).stuck
        assert "held" not in job.tasks
    assert not bench.scheduler.ready


@pytest.mark.parametrize("access", ["shared", "single-user", "single-job"])
@settings(max_examples=100)
@given(workloads)
def test_under_easy_the_head_of_the_queue_starts_no_later_than_it_was_told(access, workload):
    bench = Bench(*NODES, policy=replace(NAMED_POLICIES["easy"], node_access=access))
    told = {}

    def ask_the_head():
        if head := min(bench.scheduler.ready, default=None):
            told.setdefault(head, bench.why(bench.scheduler.jobs[head]).starts_at)

    for pause, length, shape in workload:
        bench.run(bench.now + pause, ask_the_head)
        bench.submit(length, **{"time_limit": 100} | shape | {"tasks": None})
        ask_the_head()
    bench.run(after_each=ask_the_head)
    assert all(bench.starts[job] <= start for job, start in told.items())
