from unittest.mock import Mock

from support.scheduling import BOB, Bench, node

from jobwise.scheduler.placing import calendar

SPARE = {"preemptible": True}


def displaced(bench):
    return {x.job: x.displaced_by for x in bench.scheduler.leases.by_id.values() if x.displaced_by}


def test_as_few_as_will_do_are_displaced_the_newest_first():
    bench = Bench(node(cpus=4))
    spare = [bench.submit(spec=SPARE) for _ in range(4)]
    wide = bench.submit(cpus=2)
    assert displaced(bench) == {spare[2].id: wide.id, spare[3].id: wide.id}


def test_nothing_is_displaced_in_vain_or_for_another_preemptible_job():
    bench = Bench(node(cpus=2))
    bench.submit()
    bench.submit(spec=SPARE)
    bench.submit(spec=SPARE)
    bench.submit(cpus=2)
    assert displaced(bench) == {}


def test_a_queue_can_be_preemptible():
    bench = Bench(node(cpus=1), policy="[queues.idle]\npreemptible = true")
    spare, other = bench.submit(queue="idle"), bench.submit()
    assert displaced(bench) == {spare.id: other.id}


def test_names_and_features_choose_the_node():
    bench = Bench(node("a"), node("b"), node("c"), policy='[nodes.c]\nfeatures = ["Big"]')
    asked = {"only_on": ("b",)}, {"never_on": ("a", "c")}, {"features": (("BIG", "x"),)}
    assert [bench.nodes_of(bench.submit(**one)) for one in asked] == [["b"], ["b"], ["c"]]


def test_a_job_gets_the_nodes_that_it_must_have_and_as_few_others_as_will_do():
    def nodes_for(**asked):
        bench = Bench(node("a", cpus=2), node("b", cpus=4), node("c", cpus=2))
        return bench.nodes_of(bench.submit(including=("c",), **asked))

    assert nodes_for(ranks=2) == ["c"]
    assert nodes_for(nodes=2) == nodes_for(ranks=6) == ["c", "b"]
    assert nodes_for(ranks=7) == ["c", "b", "a"]


def test_it_waits_for_such_a_node_or_has_it_cleared_and_is_told_of_one_that_is_missing():
    bench = Bench(*(node(name, cpus=1) for name in "abc"))
    bench.submit(only_on=("c",), time_limit=100)
    assert bench.why(bench.submit(including=("c",), nodes=2, time_limit=10)).starts_at == 100
    assert "must have d among" in bench.why(bench.submit(including=("d",), nodes=2)).detail
    bench = Bench(*(node(name, cpus=1) for name in "abc"))
    spare = bench.submit(only_on=("c",), spec=SPARE)
    assert displaced(bench) == {}
    wide = bench.submit(including=("c",), nodes=2)
    assert displaced(bench) == {spare.id: wide.id}


def test_a_job_that_waits_for_a_node_that_it_must_have_is_told_which():
    bench = Bench(*(node(name, cpus=2) for name in "abc"))
    bench.submit(only_on=("c",), cpus=2)
    for asked in ({"ranks": 2}, {"nodes": 2}):
        assert bench.why(bench.submit(including=("c",), **asked)).detail == "it needs room on c"


def test_no_placement_is_tried_for_the_times_before_such_a_node_is_free(monkeypatch):
    bench = Bench(*(node(f"n{n}", cpus=1) for n in range(50)))
    for n in range(50):
        bench.submit(only_on=(f"n{n}",), time_limit=1000 - n)
    job = bench.submit(including=("n0",), nodes=2, time_limit=10)
    monkeypatch.setattr(calendar, "plan", tried := Mock(wraps=calendar.plan))
    assert bench.why(job).starts_at == 1000
    assert tried.call_count < 10


def test_no_limit_holds_back_a_preemptible_job_or_is_blamed_for_its_wait():
    policy = "[users.default]\nmax_cpus = 1\nmax_nodes = 1"
    bench = Bench(node("a", cpus=1), node("b", cpus=1), policy=policy)
    bench.submit(time_limit=100)
    assert bench.nodes_of(bench.submit(spec=SPARE, time_limit=50)) == ["b"]
    assert bench.why(bench.submit(spec=SPARE)).reason == "resources"
    at_limit = bench.why(bench.submit())
    assert (at_limit.reason, at_limit.starts_at) == ("limit", 100)


def test_a_job_is_told_who_is_giving_way_to_it():
    bench = Bench(node(cpus=1))
    spare = bench.submit(spec=SPARE, time_limit=3600)
    bench.submit(spec=SPARE)
    waiting = bench.why(bench.submit(owner=BOB))
    assert waiting.starts_at == 30
    assert waiting.notes == (f"Job {spare.id} is giving way to it, within 30 s.",)


def test_no_preemptible_job_is_said_to_be_ahead():
    bench = Bench(node(cpus=1))
    bench.submit()
    bench.submit(spec=SPARE)
    assert not any("ahead" in note for note in bench.why(bench.submit(owner=BOB)).notes)


def test_the_newest_goes_whichever_node_it_is_on():
    bench = Bench(node("a", cpus=1), node("b", cpus=1))
    _, newer, other = bench.submit(spec=SPARE), bench.submit(spec=SPARE), bench.submit()
    assert displaced(bench) == {newer.id: other.id}


def test_room_is_made_at_once_for_as_many_as_the_limits_allow():
    bench = Bench(node(cpus=6), policy="[users.default]\nmax_jobs = 3")
    for _ in range(6):
        bench.submit(spec=SPARE)
    bench.submit(owner=BOB, tasks=5)
    assert len(displaced(bench)) == 3
    bench.submit(owner=BOB, time_limit=100)
    assert len(displaced(bench)) == 3


def test_nothing_is_displaced_for_a_job_that_would_delay_a_promise():
    bench = Bench(node(cpus=3))
    bench.submit(cpus=2, time_limit=1000, length=1000)
    spare = bench.submit(spec=SPARE, time_limit=900, length=900)
    bench.submit(cpus=3, time_limit=100)
    bench.run(500)
    bench.submit(time_limit=100_000)
    assert displaced(bench) == {}
    short = bench.submit(time_limit=100)
    assert displaced(bench) == {spare.id: short.id}


def test_no_promise_waits_for_a_preemptible_jobs_time_limit():
    bench = Bench(node(cpus=3))
    bench.submit(time_limit=100)
    bench.submit(time_limit=50)
    spare = bench.submit(spec=SPARE, time_limit=10**6, length=10**6)
    wide = bench.submit(cpus=3, time_limit=100)
    bench.submit(tasks=50, time_limit=5000, length=5000)
    assert bench.why(wide).starts_at == 100
    bench.run(100)
    assert displaced(bench) == {spare.id: wide.id}


def test_a_cleared_node_stays_clear_until_the_jobs_other_nodes_are():
    bench = Bench(node("a", cpus=1), node("b", cpus=1))
    bench.submit(spec=SPARE, tasks=2)
    wide = bench.submit(ranks=2)
    for lease in list(bench.scheduler.spare.values()):
        bench.end(lease, stop=lease.cancelled[lease.tasks[0]])
        bench.look()
    assert bench.nodes_of(wide) == ["a", "b"]


def test_a_node_for_one_user_at_a_time_is_cleared_for_another():
    bench = Bench(node(cpus=2), policy='node_access = "single-user"')
    spare, other = bench.submit(spec=SPARE), bench.submit(owner=BOB)
    assert displaced(bench) == {spare.id: other.id}


def test_a_job_that_keeps_off_a_node_being_cleared_is_not_said_to_have_failed_there():
    bench = Bench(node(cpus=2))
    bench.submit(spec=SPARE)
    bench.submit(cpus=2)
    assert "not preemptible" in bench.why(bench.submit(spec=SPARE)).detail


def test_the_job_for_which_room_was_made_gets_it_though_the_order_has_changed():
    bench = Bench(node(cpus=2), policy="[users.bob]\npriority = 1000")
    bench.submit(time_limit=1000, length=1000)
    bench.submit(spec=SPARE)
    claimant = bench.submit(time_limit=100_000)
    (lease,) = bench.scheduler.spare.values()
    bench.submit(cpus=2, owner=BOB)
    bench.end(lease, stop=lease.cancelled[lease.tasks[0]])
    bench.look()
    assert claimant.state == "running"


def test_room_that_comes_free_bit_by_bit_is_kept_for_the_job_for_which_it_is_made():
    bench = Bench(node(cpus=2))
    bench.submit(length=5000)
    bench.run(5000)  # so that patience is long
    for _ in range(2):
        bench.submit(spec=SPARE)
    claimant = bench.submit(cpus=2, time_limit=5000)
    newcomer = bench.submit(owner=BOB, time_limit=100)
    for lease in list(bench.scheduler.spare.values()):
        bench.end(lease, stop=lease.cancelled[lease.tasks[0]])
        bench.look()
    assert (claimant.state, newcomer.state) == ("running", "pending")
