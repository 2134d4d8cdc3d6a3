"""The page as a browser sees it."""

import html
import json
import os
import re
import subprocess

import pytest
from support.machine import need

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.triage.engine import diagnose_groups
from jobwise.diagnosis.triage.waste import waste_in
from jobwise.model.failure.evidence import (
    Evidence,
    FailureGroup,
    GroupedEvidence,
    Output,
    Step,
    Stop,
    Usage,
    UsagePoint,
    Waiting,
)
from jobwise.model.failure.outcomes import AttemptSummary, Outcome, Period
from jobwise.model.failure.trace import Frame, Process, Signal, Snapshot, Stack, Trace, Variable
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Resources
from jobwise.model.units import GIB, MIB
from jobwise.render.html import explanation_page
from jobwise.render.html_charts import BOTTOM, MAX_POINTS, charts
from jobwise.render.html_stacks import merged_tree
from jobwise.render.waste import waste_page

HOSTILE = (
    "</title></style></pre>\"'><img src=x onerror=alert(1)><script>x</script>{{7*7}}\x1b[2J\u202e"
)
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--dump-dom",
]
# The page allows no script, so one in a surrounding page looks at it.
PROBE = """
function probe(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(details => details.open = true);
  const style = frame.contentWindow.getComputedStyle(page.body);
  const box = element => element.getBBox();
  document.querySelector("output").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: all("*").map(element => element.localName),
    attributes: all("*").flatMap(element => element.getAttributeNames()),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.color, style.backgroundColor],
    lead: all(".lead").map(element => element.innerText),
    lines: all("polyline").map(line => [box(line).width, box(line).height]),
    clipped: all("svg text").filter(text => box(text).x < 0 || box(text).y < 0
      || box(text).x + box(text).width > text.ownerSVGElement.viewBox.baseVal.width).length,
  });
}
"""


@pytest.fixture
def browse(tmp_path):
    need("chromium")

    def browse(page, width=1100, dark=False):
        probe = tmp_path / "probe.html"
        probe.write_text(
            f'<!DOCTYPE html><meta charset="utf-8"><script>{PROBE}</script><output></output>'
            f'<iframe width={width} onload="probe(this)" srcdoc="{html.escape(page)}"></iframe>'
        )
        flags = [*BROWSER_FLAGS, f"--user-data-dir={tmp_path}/profile"]
        flags += [f"--blink-settings=preferredColorScheme={0 if dark else 1}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        dom = subprocess.run(["chromium", *flags, probe.as_uri()], capture_output=True, text=True)
        return json.loads(html.unescape(re.search("<output>(.*?)</output>", dom.stdout)[1]))

    return browse


def own(function, line, **fields):
    return Frame(function, "/w/halo.c", line, "/w/heat", **fields)


def mpi(function):
    return Frame(function, module="/usr/lib/libmpi.so.40", offset=16)


def crashed(word="heat", frames=None, job="41"):
    variables = (Variable("cell", "NULL"), Variable(word, word))
    frames = frames or (
        own("update_halo", 88, source=f"cell->edge = {word};", variables=variables),
        Frame(word, word, 3, word),
        own("main", 31),
    )
    snapshot = Snapshot(
        Process(7, executable=f"/w/{word}", argv=(word,)),
        at=160,
        reason="fatal",
        signal=Signal(11, 1, 16),
        stacks=(Stack(7, frames), Stack(8, (own(word, 5),))),
    )
    timeline = tuple(UsagePoint(t, t * 50 * MIB, t * 1.5) for t in range(1, 61))
    step = Step(
        word,
        started_at=100,
        ended_at=160,
        pid=7,
        signal=11,
        usage=Usage(90, 3000 * MIB, timeline),
        trace=Trace((snapshot,)),
        output=(Output(f"{word}\n", word),),
        context=Context(cwd=word.encode(), env={b"MODE": word.encode()}, os_release=word),
    )
    return Evidence(
        job,
        name=word,
        command=word,
        resources=Resources(cpus=2, memory=4 * GIB, time_limit=90),
        submitter=Context(env={b"MESH_DIR": b"/m", b"MODE": b"fast"}),
        steps=(step,),
    )


def page_of(evidence):
    return explanation_page(diagnose(evidence), evidence)


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    return sum(c**2.2 * weight for c, weight in zip(channels, (0.21, 0.72, 0.07), strict=True))


@pytest.mark.parametrize("dark", [False, True])
def test_a_crash_is_shown_in_full(browse, dark):
    evidence = crashed()
    seen = browse(page_of(evidence), dark=dark)
    assert seen["title"] == diagnose(evidence).summary
    assert all(part in seen["lead"][0] for part in ("update_halo", "halo.c:88", "cell = NULL"))
    for part in ("MESH_DIR", "crashed here", "asked for 4 GiB", "asked for 2 CPUs", "time limit"):
        assert part in seen["text"]
    (memory_width, memory_height), (cpu_width, cpu_height) = seen["lines"]
    assert min(memory_width, cpu_width, memory_height) > 100
    assert cpu_height == 0  # it kept 1.5 CPUs busy throughout
    assert seen["clipped"] == seen["overflow"] == 0
    ink, paper = map(luminance, seen["colours"])
    assert (paper < ink) == dark
    assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) > 7


def test_markup_and_escapes_stay_text_even_on_a_phone(browse):
    page = page_of(crashed(HOSTILE + "x" * 300))
    seen = browse(page, width=360)
    assert not {"img", "script", "link", "a", "iframe"} & set(seen["tags"])
    assert not {"src", "href", "onerror"} & set(seen["attributes"])
    assert "<script>x</script>{{7*7}}\\x1b[2J\\u202e" in seen["text"]
    assert not re.search("[\x1b\u202e]|url\\(|@import", page)
    assert seen["overflow"] == 0


def test_an_array_shows_each_kind_of_failure(browse):
    exited = Evidence("41.88", steps=(Step("n1", 1, 2, exit_code=3),))
    groups = (FailureGroup(20, (17, 403), crashed(job="41.17")), FailureGroup(1, (88,), exited))
    evidence = GroupedEvidence("41", "heat", {"completed": 979, "failed": 21}, groups)
    text = browse(explanation_page(diagnose_groups(evidence), evidence))["text"]
    for part in ("21 of 1,000 failed", "null-dereference at halo.c:88", "17, 403, …", "task 88"):
        assert part in text


@pytest.mark.parametrize(
    "evidence",
    [
        Evidence(),
        Evidence("1", waiting=Waiting("held")),
        Evidence("1", steps=(Step("n1", 1, 2, exit_code=0, usage=Usage(0.0)),)),
        Evidence("1", steps=(Step("n1", usage=Usage(timeline=(UsagePoint(0, 0, 0),) * 2)),)),
    ],
)
def test_a_job_with_little_to_show_has_a_page(evidence):
    page = html.unescape(page_of(evidence))
    assert f"<h1>{diagnose(evidence).summary}</h1>" in page
    assert "None" not in page


def test_ranks_in_one_call_share_a_branch_and_the_odd_one_comes_first():
    def sample(rank, *frames):
        stacks = (Stack(10 + rank, (*frames, own("main", 31))), Stack(20 + rank, (mpi("poll"),)))
        return Snapshot(Process(10 + rank, rank=rank), 5, "sample", stacks=stacks)

    waiting = [sample(n, mpi(f"inner{n}"), mpi("PMPI_Barrier"), own("step", 60)) for n in (0, 2, 3)]
    odd = sample(1, mpi("PMPI_Recv"), own("step", 52))
    late = Snapshot(Process(9), 7, "fatal", Signal(11), (Stack(9, (own("cleanup", 1),)),))
    trace = Trace((late,), samples=((*waiting, odd),))
    (root,) = merged_tree(Evidence(steps=(Step("n1", stop=Stop("time-limit", 6), trace=trace),)))
    assert (root.who, [row.name for row in root.rows]) == ("ranks 0-3", ["main"])
    assert [(branch.who, [row.name for row in branch.rows]) for branch in root.branches] == [
        ("rank 1", ["step", "MPI_Recv"]),
        ("ranks 0, 2-3", ["step", "MPI_Barrier"]),
    ]


@pytest.mark.parametrize(("period", "shown"), [(1, "5,000 times"), (2, "4,975 more frames")])
def test_a_deep_recursion_makes_a_small_page(period, shown):
    page = page_of(crashed(frames=tuple(own("walk", 1 + n % period) for n in range(5000))))
    assert shown in page
    assert len(page) < 50_000


def test_a_chart_is_to_scale_and_keeps_a_brief_spike():
    timeline = [UsagePoint(t, GIB, t) for t in range(1, 5001)]
    timeline[1234] = UsagePoint(1235, 4 * GIB, 1235)
    step = Step("n1", usage=Usage(timeline=tuple(timeline)))
    memory, _ = charts(Evidence("1", resources=Resources(memory=4 * GIB), steps=(step,)))
    heights = [BOTTOM - float(point.split(",")[1]) for point in memory.line.split()]
    assert len(heights) <= MAX_POINTS
    assert max(heights) == pytest.approx(BOTTOM - memory.limit.at)
    assert max(heights) == pytest.approx(4 * min(heights), abs=0.5)
    assert {level.label: level.at for level in memory.levels}["4 GiB"] == memory.limit.at


@pytest.mark.parametrize("width", [1100, 400])
def test_the_report_has_its_charts_and_names_stay_text(browse, width):
    def job(day, cause):
        end = 1.7e9 + day * 86400
        attempt = AttemptSummary("failed", cause, (HOSTILE,), (), end - 3600, end)
        return Outcome(str(day), "failed", cause, attempts=(attempt,), user=HOSTILE, cpus=4)

    jobs = [job(day, "hang" if day % 3 else "ok") for day in range(30)]
    seen = browse(waste_page(waste_in(jobs, Period(1.6e9, 1.8e9))), width)
    assert "20 of 30 runs failed. They took 80.00 of 120 CPU hours." in seen["text"]
    assert seen["text"].count("<script>x</script>{{7*7}}") == 2
    assert not {"script", "img"} & set(seen["tags"])
    assert (seen["tags"].count("rect"), seen["overflow"], seen["clipped"]) == (120, 0, 0)
