"""Limits, queues, node access, reservations and pilots."""

import pytest
from support.scheduling import ADA, BOB, CY, Bench, node

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.gpu import Gpu
from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Policy, Reservation

CARDS = tuple(map(Gpu, "0123"))


@pytest.mark.parametrize(
    ("limit", "asks"),
    [
        ("max_jobs = 2", {}),
        ("max_cpus = 5", {"cpus": 2}),
        ("max_gpus = 1", {"gpus": 0.5}),
        ('max_memory = "250b"', {"memory": 100}),
        ("max_nodes = 1", {"cpus": 4}),
    ],
)
@pytest.mark.parametrize("holder", ["users.default", "groups.students", "accounts.x", "queues.q"])
def test_a_limit_holds_back_only_those_under_it(holder, limit, asks):
    bench = Bench(*(node(name, 8, gpus=CARDS) for name in "abc"), policy=f"[{holder}]\n{limit}")
    jobs = [bench.submit(owner=BOB, queue="q", account="x", **asks) for _ in range(3)]
    other = bench.submit(**asks)
    why = bench.why(jobs[2])
    assert (why.reason, why.stuck) == ("limit", False)
    assert limit.split()[0] in why.detail
    assert (why.starts_at is None) == ("nodes" in limit)
    bench.run()
    assert bench.started(*jobs, other) == [0, 0, 100, 0]


def test_a_users_small_jobs_do_not_starve_her_large_one_at_her_limit():
    bench = Bench(node(cpus=16), policy="users.default.max_cpus = 4")
    for number in range(200):
        bench.run(number * 20)
        bench.submit(70)
        if number == 5:
            large = bench.submit(cpus=4)
    bench.run()
    assert bench.starts[large.id] < 500


@pytest.mark.parametrize(
    ("policy", "asks", "message"),
    [
        ('queues.q.max_time = "1h"', {"time_limit": 7200}, "2 h, and the limit for queue q is 1 h"),
        ("queues.q.max_cpus_per_job = 2", {"ranks": 3}, "3 CPUs.*max_cpus_per_job"),
        ('queues.q.groups = "students"', {}, "queue q is not open to ada"),
        ('accounts.x.users = "bob"', {"account": "x"}, "account x is not open to ada"),
        ("users.ada.max_gpus = 0", {"gpus": 0.5}, "0.5 GPUs, and the limit for user ada is 0"),
        ("users.ada.max_cpus = 3", {"exclusive": True}, "needs 4 CPUs"),
        ("users.ada.max_nodes = 1", {"ranks": 5}, "needs 2 nodes"),
    ],
)
def test_what_the_policy_could_never_allow_is_refused(policy, asks, message):
    bench = Bench(node("a"), node("b"), policy=policy)
    with pytest.raises(InvalidRequest, match=message):
        bench.submit(queue="q", **asks)


def test_an_unknown_queue_falls_to_the_default_one_and_gets_its_time():
    bench = Bench(
        node("a"),
        node("b"),
        policy="""default_queue = "batch"
        queues.batch = {default_time = "1h", max_time = "1d", nodes = "b*"}
        queues.short = {max_time = "10m"}""",
    )
    foreign, short = bench.submit(queue="gpu"), bench.submit(queue="short")
    assert (foreign.resources.time_limit, bench.nodes_of(foreign)) == (3600, ["b"])
    assert (short.resources.time_limit, bench.nodes_of(short)) == (600, ["a"])


def test_a_reload_loses_no_job_and_counts_those_that_run():
    bench = Bench()
    running, wide = bench.submit(cpus=2, time_limit=100), bench.submit(cpus=4)
    bench.set_policy("users.ada.max_cpus = 2")
    small = bench.submit()
    assert [(bench.why(job).reason, bench.why(job).stuck) for job in (wide, small)] == [
        ("limit", True),
        ("limit", False),
    ]
    bench.run(500)
    bench.set_policy("")
    bench.run()
    assert bench.started(running, small, wide) == [0, 100, 500]


@pytest.mark.parametrize(
    ("access", "starts"),
    [("shared", [0, 0, 0]), ("single-user", [0, 0, 100]), ("single-job", [0, 100, 200])],
)
@pytest.mark.parametrize("key", ["node_access", 'nodes."n*".access'])
def test_node_access(key, access, starts):
    bench = Bench(policy=f'{key} = "{access}"\npriority.fair_share = 0')
    jobs = [bench.submit(owner=owner, time_limit=100) for owner in (ADA, ADA, BOB)]
    assert access == "shared" or "node access" in bench.why(jobs[2]).detail
    bench.run()
    assert bench.started(*jobs) == starts


def test_one_user_cannot_keep_a_single_user_node_for_ever():
    bench = Bench(policy='node_access = "single-user"')
    for number in range(100):
        bench.run(number * 40)
        bench.submit(100)
        if number == 3:
            bobs = bench.submit(owner=BOB)
    assert bench.starts[bobs.id] <= 400


def test_a_reservation_keeps_its_nodes_for_its_people():
    course = Reservation(1000, 2000, ("n1",), groups=("students",))
    bench = Bench(node(cpus=8), policy=Policy(reservations={"course": course}))
    before, across = (bench.submit(n, time_limit=n) for n in (1000, 1001))
    unlimited, students = bench.submit(), bench.submit(5000, CY)
    assert "reservation course in 16 min 40 s, and it has no time" in bench.why(unlimited).detail
    assert bench.why(across).starts_at == 2000
    bench.run()
    assert bench.started(before, students, across, unlimited) == [0, 0, 2000, 2000]


def test_a_reservation_far_off_does_not_hold_up_jobs_with_no_limit():
    bench = Bench(policy=Policy(reservations={"cut": Reservation(10**7, 2 * 10**7)}))
    assert bench.started(bench.submit()) == [0]


def test_a_pilot_takes_its_owners_jobs_that_end_in_time():
    bench = Bench(node("pilot", 8, until=1000, owner=ADA.uid), node("own", 1))
    bench.submit(10**6, CY)
    fits, too_long = (bench.submit(time_limit=limit) for limit in (1000, 1001))
    bobs = bench.submit(owner=BOB)
    assert "allocation ends in 16 min 40 s" in bench.why(too_long).detail
    bench.run(939)
    just_in_time = bench.submit()
    bench.run(941)
    late = bench.submit()
    assert bench.started(fits, too_long, bobs, just_in_time, late) == [0, None, None, 939, None]


def test_a_job_that_a_site_could_serve_waits_and_is_counted():
    bench = Bench(node(cpus=1))
    scheduler = bench.scheduler
    wide = bench.submit(nodes=2, cpus=8)
    assert bench.why(wide).reason == "unsatisfiable"
    scheduler.set_pilot_kinds({"hpc": (node("hpc", 8), 3600)})
    assert (bench.why(wide).detail, bench.why(wide).stuck) == ("it waits for nodes from hpc", False)
    assert scheduler.demand("hpc", 10) == 2
    bench.submit(tasks=10, cpus=2, memory=500)
    too_long = bench.submit(cpus=2, time_limit=7200)
    assert "stay for 1 h" in bench.why(too_long).detail
    assert (scheduler.demand("hpc", 10), scheduler.demand("hpc", 3)) == (7, 3)
    bench.submit(tasks=10**6)
    assert scheduler.demand("hpc", 5000) == 5000
    scheduler.set_pilot_kinds({})
    assert bench.why(wide).reason == "unsatisfiable"


def test_no_more_nodes_are_wanted_than_limits_let_jobs_use():
    bench = Bench(node(cpus=0), policy="users.default.max_jobs = 9")
    bench.scheduler.set_pilot_kinds({"hpc": (node("hpc", 4), 3600)})
    job = bench.submit(tasks=1000)
    assert bench.scheduler.demand("hpc", 100) == 3
    bench.scheduler.update(job, 0, array_limit=4)
    assert bench.scheduler.demand("hpc", 100) == 1


def test_a_refused_update_changes_nothing():
    bench = Bench(policy='queues.default.max_time = "1h"')
    job = bench.submit(tasks=9)
    with pytest.raises(InvalidRequest, match="max_time"):
        bench.scheduler.update(job, 0, resources=Resources(time_limit=7200), array_limit=1)
    assert (job.resources.time_limit, job.array.limit) == (3600, None)


@pytest.mark.parametrize("obstacle", ["allocation", "reservation"])
def test_an_old_job_that_room_would_not_help_does_not_take_the_promise(obstacle):
    kept = {"r": Reservation(0, 10**6, ("big",))} if obstacle == "reservation" else {}
    big = node("big", 8, until=None if kept else 5000)
    bench = Bench(node(), big, policy=Policy(reservations=kept))
    bench.submit(cpus=8, time_limit=10**4)
    for number in range(100):
        bench.run(number * 30)
        bench.submit(100, time_limit=6000)
        if number == 5:
            wide = bench.submit(cpus=4, time_limit=6000)
    assert bench.starts[wide.id] < 600


def test_at_its_limit_of_nodes_an_owner_is_moved_to_the_node_that_its_oldest_job_needs():
    bench = Bench(node("a"), node("b", gpus=CARDS), policy="users.default.max_nodes = 1")
    for number in range(100):
        bench.run(number * 30)
        small = bench.submit(100)
        if number == 5:
            needs_a_card = bench.submit(gpus=1)
        if number == 6:
            assert f"job {needs_a_card.id} is next in line" in bench.why(small).detail
    assert bench.starts[needs_a_card.id] == 250
