import gzip
from xml.etree import ElementTree

import pytest

from jobwise.investigate.swf import read_trace
from jobwise.model.errors import InvalidRequest

# Submitted, ran, CPUs, limit. The fourth overruns, and the fifth never ran.
JOBS = [(0, 100, 3, 100), (10, 100, 4, 200), (20, 5, 1, 50), (30, 500, 1, 200), (40, -1, 1, 9)]
TRACE = "; MaxProcs: 4\n" + "".join(
    f"{n} {at} 0 {ran} {cpus} -1 -1 {cpus} {limit} -1 1 {n} 1 -1 -1 -1 -1 -1\n"
    for n, (at, ran, cpus, limit) in enumerate(JOBS, 1)
)


@pytest.fixture
def trace(pool):
    path = pool.folder / "<a> & b.swf"
    path.write_text(TRACE)
    return path


@pytest.mark.parametrize(
    ("policy", "waits", "slowdowns"),
    [
        ("fcfs", [0, 90, 180, 170], [1, 1.9, 18.5, 1.85]),
        ("easy", [0, 90, 0, 170], [1, 1.9, 1, 1.85]),
    ],
)
def test_figures_are_those_worked_out_on_paper(pool, trace, policy, waits, slowdowns):
    assert pool.json("simulate", trace, "--policy", policy) == {
        "jobs": 4,
        "mean_wait_s": sum(waits) / 4,
        "max_wait_s": max(waits),
        "mean_bounded_slowdown": pytest.approx(sum(slowdowns) / 4),
        "utilisation": (300 + 400 + 5 + 200) / (4 * 400),
        "policy": policy,
        "cpus": 4,
    }
    assert not pool.home.exists()


def test_a_pool_file_nodes_and_a_plot(pool, trace):
    (pool.folder / "p.toml").write_text('node_access = "single-job"\nusers.2.max_cpus = 3')
    done = pool("simulate", trace, "--policy=p.toml", "--node-cpus=2", "--plot=a.svg", status=0)
    assert "Longest wait           1 min 20 s" in done.stdout
    assert "1 job that the machine or the policy rules out" in done.stderr
    assert (
        "<a> & b.swf under p.toml" in ElementTree.parse(pool.folder / "a.svg").getroot().itertext()
    )


def test_a_misspelt_policy_is_not_taken_for_the_default(pool, trace):
    assert "easy-sjbf" in pool("simulate", trace, "--policy", "eazy", status=2).stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").replace(" ", "\t").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: b"; caf\xe9\n" + "\n".join(text.splitlines()[::-1]).encode(),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "clean").write_text(TRACE)
    (tmp_path / "saved").write_bytes(save(TRACE))
    assert read_trace(tmp_path / "saved") == read_trace(tmp_path / "clean")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"; only a header\n", "no job that ran"),
        (TRACE.encode() + b"6 50 0", ":7: The line has only 3"),
        (TRACE.replace("500", "nan").encode(), ":5: Field 4 cannot be 'nan'"),
        (gzip.compress(TRACE.encode())[:-20], "Cannot read"),
        (b"\0" * 50_000, "characters long"),
    ],
    ids=["empty", "cut short", "nan", "cut gzip", "binary"],
)
def test_a_bad_trace_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(InvalidRequest, match=message):
        read_trace(tmp_path / "bad")


def test_a_trace_may_come_from_a_pipe(pool):
    assert "4 jobs on 4 CPUs" in pool("simulate", "-", input=TRACE, status=0).stdout


def test_a_preemptible_queue_gives_way_after_its_grace(pool):
    lines = (
        f"{n} {at} 0 100 1 -1 -1 1 100 -1 1 1 1 -1 {n} -1 -1 -1" for n, at in ((1, 0), (2, 10))
    )
    (pool.folder / "t.swf").write_text("\n".join(["; MaxProcs: 1", *lines, ""]))
    (pool.folder / "p.toml").write_text('preemption_grace = "5s"\n[queues.1]\npreemptible = true\n')
    found = pool.json("simulate", "t.swf", "--policy", "p.toml")
    assert (found["jobs"], found["max_wait_s"], found["mean_wait_s"]) == (2, 115, 60)
