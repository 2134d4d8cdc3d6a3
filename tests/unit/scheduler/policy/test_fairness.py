from collections import Counter

import pytest
from support.scheduling import ADA, BOB, CY, Bench, node

from jobwise.model.job.gpu import Gpu
from jobwise.model.pool.queue import Charge, Credentials


def parts(bench, since):
    used = Counter()
    for charge in bench.charges:
        used[charge.owner.user] += charge.cpu_seconds * (charge.start >= since)
    return {user: seconds / used.total() for user, seconds in used.items()}


@pytest.mark.parametrize(
    ("policy", "due"),
    [("", 0.5), ("users.bob.share = 3", 0.75), ("users.ada.share = 4\nusers.bob.share = 1", 0.2)],
)
@pytest.mark.parametrize("flood", ["array", "jobs", "wide"])
def test_under_a_flood_anothers_share_converges_on_its_target(policy, due, flood):
    bench = Bench(node(cpus=8), policy=policy + '\nfair_share.half_life = "2h"')
    if flood == "jobs":
        for number in range(1000):
            bench.submit(600, time_limit=600 + number % 20)
    else:
        bench.submit(600, tasks=10**6, cpus=8 if flood == "wide" else 1)
    bench.run(2 * 3600)
    bobs = []
    while bench.now < 20 * 3600:  # he never has many waiting, and hers are always older
        if sum(len(job.tasks.get("pending", ())) for job in bobs) < 10:
            bobs.append(bench.submit(600, BOB, tasks=10))
        bench.run(bench.now + 300)
    assert parts(bench, since=8 * 3600)["bob"] == pytest.approx(due, abs=0.05)


@pytest.mark.parametrize("tasks", [10**5, 150])
def test_a_newcomer_gets_the_next_free_cpu_however_old_the_flood(tasks):
    bench = Bench()
    bench.scheduler.estimates.observe(bench.submit(0), 40 * 3600, 0)
    bench.submit(3600, tasks=tasks)
    bench.run(30 * 3600 + 5)
    newcomer = bench.submit(owner=BOB, time_limit=86400)
    bench.run(32 * 3600)
    assert bench.starts[newcomer.id] == 31 * 3600


@pytest.mark.parametrize(
    ("policy", "asks"),
    [
        ("", {"gpus": 1}),
        ("", {"memory": 500}),
        ("", {"exclusive": True}),
        ('node_access = "single-job"', {}),
        ('queues.default.nodes = ["a"]', {"cpus": 16}),
    ],
)
def test_a_flood_is_measured_by_whatever_runs_out_first(policy, asks):
    cards = Gpu("0"), Gpu("1")
    bench = Bench(node("a", 64, gpus=cards), node("b", 64, gpus=cards), policy=policy)
    bench.submit(3600, CY)
    bench.run()
    bench.submit(3600, tasks=30, **asks)
    bench.run(4000)
    newcomer = bench.submit(3600, BOB, **asks)
    bench.run()
    assert bench.starts[newcomer.id] == 7200


def test_with_a_share_in_the_file_even_a_few_jobs_give_way():
    bench = Bench(node(cpus=1), policy="users.default.share = 1")
    bench.submit(3600, tasks=4)
    bench.run(4000)
    newcomer = bench.submit(3600, BOB)
    bench.run()
    assert bench.starts[newcomer.id] == 7200


def test_a_flood_still_gets_its_share_while_others_keep_the_pool_busy():
    bench = Bench(node(cpus=8))
    bench.submit(600, tasks=10**5, cpus=4, time_limit=600)
    bench.run(86400)
    bobs = []
    while bench.now < 86400 + 6 * 3600:
        if sum("pending" in job.tasks for job in bobs) < 4:
            bobs += [bench.submit(600, BOB, cpus=4, time_limit=600) for _ in range(2)]
        bench.run(bench.now + 300)
    assert parts(bench, since=86400)["ada"] == pytest.approx(0.5, abs=0.1)


def test_two_floods_split_an_empty_pool_from_the_start():
    bench = Bench(node(cpus=0))
    jobs = [bench.submit(owner=owner, tasks=500) for owner in (ADA, BOB)]
    bench.scheduler.node_joined(node("n2", 64), "boot", {}, 0)
    bench.look()
    assert [len(bench.nodes_of(job)) for job in jobs] == pytest.approx([32, 32], abs=2)


def test_a_groups_share_is_divided_among_its_members():
    bench = Bench(node(cpus=8), policy="groups.staff.share = 1\nusers.cy.share = 3")
    for owner in (ADA, BOB, CY):
        bench.submit(600, owner, tasks=10**5)
    bench.run(86400)
    assert parts(bench, 0) == pytest.approx({"ada": 0.5, "bob": 0.125, "cy": 0.375}, abs=0.02)


def test_a_share_is_of_the_first_named_group_that_its_user_is_in():
    bench = Bench(node(cpus=8), policy="groups.lab.share = 3\ngroups.staff.share = 1")
    for owner in (ADA, Credentials(4, "di", "di", ("sudo", "staff", "lab"))):
        bench.submit(600, owner, tasks=10**5)
    bench.run(86400)
    assert parts(bench, 0)["di"] == pytest.approx(0.75, abs=0.02)


def test_making_up_accounts_earns_no_more():
    bench = Bench(node(cpus=8), policy="accounts.grant.share = 1")
    bench.submit(600, BOB, tasks=10**5, account="grant")
    for name in "abc":
        bench.submit(600, tasks=10**5, account=name)
    bench.run(86400)
    assert parts(bench, 0)["bob"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("adas", "first"),
    [
        (Charge(ADA, -7200, -3600, 5000), "bob"),
        (Charge(ADA, -7200, -3600, 500, gpu_seconds=500), "bob"),
        (Charge(ADA, -7200 - 30 * 86400, -30 * 86400, 5000), "ada"),  # it has faded
        (Charge(ADA, -7200, -3600, 5000, site="slurm"), "ada"),
    ],
)
def test_use_from_before_a_restart_counts(adas, first):
    bench = Bench(node(cpus=0), policy='backfill.patience = "never"')
    bench.scheduler.restore_usage([Charge(BOB, -3600, 0, 1000), adas])
    for owner in (ADA, BOB):
        bench.submit(owner=owner, tasks=200)
    bench.scheduler.node_joined(node("n2", 1), "boot", {}, 0)
    bench.look()
    assert [job.owner.user for _, job, _ in bench.leases] == [first]


def test_a_charge_is_for_what_was_set_aside():
    bench = Bench(node("a", gpus=(Gpu("0"),)), node("b", gpus=(Gpu("0"),)))
    bench.submit(10, BOB, account="grant", queue="other", nodes=2, cpus=3, gpus=0.5, memory=100)
    bench.run()
    assert bench.charges == [Charge(BOB, 0, 10, 60, 10, 2000, 1, 1, "grant", "default")]


def test_a_job_lost_with_its_node_is_charged_until_then():
    bench = Bench()
    bench.submit(cpus=2)
    bench.scheduler.node_gone("n1", "it vanished", 30)
    bench.look()
    assert [charge.cpu_seconds for charge in bench.charges] == [60]
