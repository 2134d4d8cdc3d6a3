"""The text and JSON of an explanation, and that no evidence can break either."""

import json
import re

import msgspec.inspect as kinds
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CHECKOUT

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.signatures.library import built_in
from jobwise.diagnosis.triage.engine import diagnose_groups
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Step
from jobwise.model.failure.trace import (
    Frame,
    Process,
    ProcessEnd,
    Signal,
    Snapshot,
    Stack,
    Trace,
    Variable,
)
from jobwise.model.job.context import Context
from jobwise.render.explanation import explanation_json, explanation_text

KEYS = {"cause", "summary", "confidence", "signal", "rank", "node", "frames", "evidence", "advice"}
DOCUMENTED = set(
    re.findall("^### `(.+)`$", (CHECKOUT / "docs/reference/causes.md").read_text(), re.M)
)
ESCAPE = "\x1b]0;owned\x07\x1b[2J"


def crashed(frames, **evidence):
    ranks = [Process(20 + n, 10, "/work/heat", ("./heat",), n) for n in range(4)]
    snapshot = Snapshot(ranks[2], 2, "fatal", Signal(11, 1, 8), (Stack(22, frames),), core="core")
    ends = tuple(ProcessEnd(ranks[n], 3, signal=Signal(9)) for n in (0, 1, 3))
    step = Step("n3", 0, 3.2, exit_code=139, trace=Trace((snapshot,), ends), context=Context())
    return diagnose(Evidence(**{"job": "41", "name": "heat", "steps": (step,)} | evidence))


def test_the_answer_comes_first_and_the_next_step_last():
    variables = (Variable("n", "4"), Variable("cell", "NULL"))
    frames = (
        Frame("update_halo", "/w/halo.c", 88, source="  cell->edge[0] = 1;", variables=variables),
        Frame("step", "/w/solver.c", 140),
        Frame("main", "/w/main.c", 31),
        Frame("__libc_start_main", module="/lib/libc.so.6"),
    )
    told = crashed(frames, submitter=Context(env={b"MESH_DIR": b"/data"}))
    assert explanation_text(told).splitlines() == [
        "Job 41 (heat) failed after 3.2 s: rank 2 on n3 dereferenced a null pointer.",
        "",
        "  update_halo   halo.c:88    cell->edge[0] = 1;     cell = NULL",
        "  step          solver.c:140",
        "  main          main.c:31",
        "",
        "Ranks 0-1, 3 were stopped by mpirun afterwards.",
        "Set in your shell but not in the job: MESH_DIR",
        "",
        "Next: Find where `cell` should have been set or allocated, and check it there.",
        "      jobwise bisect 41    test whether that difference is the cause",
        "      jobwise debug 41     open the snapshot in gdb",
    ]
    assert "__libc_start_main" in explanation_text(told, verbose=True)


def test_a_narrow_terminal_gets_whole_words_and_values():
    variables = (Variable("cell", "NULL"), Variable("amount", "0.00152587890625"))
    frame = Frame("warm", "/w/heat.c", 13, source="cell->heat += amount;", variables=variables)
    assert explanation_text(crashed((frame,)), width=64).splitlines()[:5] == [
        "Job 41 (heat) failed after 3.2 s: rank 2 on n3 dereferenced a",
        "null pointer.",
        "",
        "  warm   heat.c:13    cell->heat += amount;",
        "                      cell = NULL, amount = 0.00152587890625",
    ]


def test_a_record_is_named_by_its_folder():
    assert "jobwise debug 'my runs/7'" in explanation_text(
        crashed((), job=None, folder="my runs/7")
    )


def test_recursion_is_folded_and_a_deep_stack_fits_one_screen():
    pair = (Frame("even", "a.c", 1), Frame("odd", "a.c", 2))
    distinct = tuple(Frame(f"f{n}", "a.c", 10 + n) for n in range(100))
    text = explanation_text(crashed(pair * 500 + distinct))
    assert "those 2 calls 500 times" in text
    assert len(text.splitlines()) <= 24


def test_colour_adds_nothing_but_colour():
    told = crashed((Frame(ESCAPE, ESCAPE, 1, source=ESCAPE),), name=ESCAPE)
    coloured = explanation_text(told, color=True)
    assert coloured != explanation_text(told) == re.sub("\x1b\\[[0-9;]+m", "", coloured)


WORDS = st.sampled_from(
    [
        *("", "\n", " ", ESCAPE, "`", "\0", "/", "sh", "mpirun", "timeout", "main", "stack", "as"),
        *("PMPI_Recv", "/lib/libmpi.so.40", "/lib/libc.so.6", "pthread_mutex_lock", "read"),
        *('  File "a", line 1, in <module>\n', "KeyError: 1\n", "sh: 1: x", "sh: line 1: x: "),
        *("==1==ERROR: AddressSanitizer: SEGV", "Fortran runtime error: "),
        *(each.text for each in built_in().signatures),
    ]
)


def anything(kind):
    """Any value of a type, with few enough numbers and words that the rules' cases come up."""
    match kind:
        case kinds.StructType():
            # A log is never stored: only the readers make one.
            fields = {f.name: anything(f.type) for f in kind.fields if f.name != "log"}
            required = {f.name: fields.pop(f.name) for f in kind.fields if f.required}
            given_fields = st.fixed_dictionaries(required, optional=fields)
            return given_fields.map(lambda values: kind.cls(**values))
        case kinds.UnionType():
            return st.one_of(*map(anything, kind.types))
        case kinds.VarTupleType():
            return st.lists(anything(kind.item_type), max_size=2).map(tuple)
        case kinds.TupleType():
            return st.tuples(*map(anything, kind.item_types))
        case kinds.DictType():
            return st.dictionaries(anything(kind.key_type), anything(kind.value_type), max_size=2)
        case kinds.LiteralType():
            return st.sampled_from(kind.values)
    text = st.lists(WORDS, max_size=3).map("".join)
    return {
        kinds.StrType: text,
        kinds.BytesType: text.map(str.encode) | st.binary(max_size=6),
        kinds.IntType: st.sampled_from([11, 0, 1, 2, 4, 6, 7, 9, 15, 24, 127, 139, -1, 2**31 - 1]),
        kinds.FloatType: st.sampled_from([0.0, 1.5, -1.0, 2e9]),
        kinds.BoolType: st.booleans(),
        kinds.NoneType: st.none(),
    }[type(kind)]


def check(diagnosis):
    data = json.loads(json.dumps(explanation_json(diagnosis)))
    for finding in (data, *data["also"]):
        assert finding.keys() >= KEYS | {"also"}
        assert finding["cause"] in DOCUMENTED
        for frame in finding["frames"]:
            assert frame.keys() >= {"function", "file", "line", "module", "offset"}
    for verbose in (False, True):
        assert not re.search("[\0-\t\v-\x1f]", explanation_text(diagnosis, verbose=verbose))


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(anything(kinds.type_info(Evidence)), anything(kinds.type_info(Step)))
def test_any_evidence_gets_a_documented_cause_in_plain_text(evidence, step):
    check(diagnose(evidence))
    check(diagnose(Evidence(steps=(step,))))


@settings(max_examples=50, suppress_health_check=list(HealthCheck))
@given(anything(kinds.type_info(GroupedEvidence)))
def test_any_array_gets_a_documented_cause_in_plain_text(evidence):
    check(diagnose_groups(evidence))


def test_the_docs_have_every_cause_and_no_other():
    assert set(Cause) == DOCUMENTED
