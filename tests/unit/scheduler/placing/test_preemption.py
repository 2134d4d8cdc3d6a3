from support.scheduling import Bench, node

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
