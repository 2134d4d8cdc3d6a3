from support.scheduling import BOB, Bench, node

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
