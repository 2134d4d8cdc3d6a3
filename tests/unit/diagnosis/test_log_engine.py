"""Labelled reports, as they are and as mail, terminals and launchers would have changed them."""

import json
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CHECKOUT
from support.many_logs import explain_text

from jobwise import explain
from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in
from jobwise.render.explanation import explanation_json, explanation_text

CASES = {
    f"{labels.parent.name}/{label['file']}": (labels.parent / label["file"], label)
    for labels in (CHECKOUT / f"tests/cases/{x}/labels.jsonl" for x in ("founding", "reports"))
    for label in map(json.loads, labels.read_text().splitlines())
}


def told(text):
    evidence = read_logs([("log", Page.of(text))], built_in())
    return explain_text(text) if evidence.log.jobs[1:] else diagnose(evidence)


@pytest.mark.parametrize("name", CASES)
def test_a_labelled_case(name):
    path, label = CASES[name]
    found = explain(path)
    assert found.cause in label["accept"]
    assert found.rank == label["rank"]
    assert (
        next((frame.function for frame in found.frames if frame.function), None)
        == label["function"]
    )
    assert label["signal"] in (None, found.signal)


STATED = CHECKOUT / "tests/cases/stated-reasons"


@pytest.mark.parametrize(
    "label",
    [json.loads(line) for line in (STATED / "labels.jsonl").read_text().splitlines()],
    ids=lambda label: label["file"],
)
def test_a_stated_reason_is_classed_and_quoted_on_one_screen(label):
    found = explain(STATED / label["file"])
    screen = explanation_text(found)
    assert found.cause in label["accept"]
    assert (label["quote"] or "") in screen
    assert len(screen.splitlines()) <= 24


def rewrapped(lines, chance):
    width = chance.randint(60, 100)
    return [
        part
        for line in lines
        for part in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
    ]


def quoted(lines, chance):
    mark = chance.choice(["> ", ">> ", "> > ", ">"])
    return [mark + line for line in lines]


def prefixed(lines, chance):
    label = chance.choice(["3: ", "[3] ", "[1,3]<stderr>:", "[rank3]: ", "2024-05-01T10:00:00Z "])
    return [label + line for line in lines]


def coloured(lines, chance):
    return [f"\x1b[1;3{chance.randint(1, 7)}m{line}\x1b[0m" for line in lines]


def interleaved(lines, chance):
    """Another process writes whole lines, so never within one that a mail has wrapped."""
    other = [
        [f"step {n} residual 1.2e-{n % 9}"] * (chance.random() < 0.3) for n in range(len(lines))
    ]
    whole = [line[:1] in "[#" or not line.strip() for line in lines]
    return [x for n, line in enumerate(lines) for x in [*other[n] * whole[n], line]]


def run_together(lines, chance):
    return [" ".join(f"> {line}" for line in ["", *lines, ""])]


@pytest.mark.parametrize(
    "changes",
    [
        *(
            [change]
            for change in (rewrapped, quoted, prefixed, coloured, interleaved, run_together)
        ),
        [interleaved, prefixed, coloured, quoted],
        [rewrapped, quoted],
    ],
    ids=lambda changes: "-".join(change.__name__ for change in changes),
)
def test_the_cause_survives_what_happens_to_text(changes):
    wrong = []
    for name, (path, _) in CASES.items():
        cause = told(path.read_text()).cause
        for seed in range(4):
            lines, chance = path.read_text().splitlines(), random.Random(f"{name}{seed}")
            for change in changes:
                lines = change(lines, chance)
            if (found := told("\n".join(lines)).cause) != cause:
                wrong.append((name, seed, found))
    assert wrong == []


WORDS = sorted(
    {word for path, _ in CASES.values() for word in path.read_text().splitlines()}
    | {each.text for each in built_in().signatures}
)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WORDS) | st.text(max_size=8) | st.integers(0).map(str)),
    st.sampled_from(["", " ", "\n"]),
)
def test_any_text_gets_an_answer_that_is_safe_to_show(pieces, joint):
    found = told(joint.join(pieces))
    assert "\x1b" not in explanation_text(found, verbose=True)
    assert explanation_json(found)["summary"].endswith(".")
