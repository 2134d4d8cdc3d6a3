"""Signatures in users' own files, through the command."""

import pytest

TIDE = """[[signature]]
id = "tide-dry-cell"
text = "ran dry"
pattern = 'cell (?P<cell>\\d+) ran dry'
cause = "numerical-instability"
advice = "Halve dt, or deepen cell {cell}."
example = "TW042 cell 17 ran dry at step 18"
counter_example = "note: 0 cells ran dry"
"""
DRY = "TW042 cell 5 ran dry at step 90"


@pytest.fixture
def tide(pool):
    (pool.folder / "own").mkdir()
    (pool.folder / "run.log").write_text(f"step 89\n{DRY}\n")
    (path := pool.folder / "own/tide.toml").write_text(TIDE)
    return path


def test_a_users_signature_gives_the_cause_the_advice_and_its_id(pool, tide):
    assert pool.json("why", "run.log")["cause"] == "unknown"
    told = pool.json("why", "run.log", env={"JOBWISE_SIGNATURES": str(tide.parent)})
    assert (told["cause"], told["signature"]) == ("numerical-instability", "tide-dry-cell")
    assert told["advice"] == ["Halve dt, or deepen cell 5."]


def test_the_pool_records_the_cause_by_the_jobs_own_signatures(pool, tide):
    env = {"JOBWISE_SIGNATURES": str(tide.parent)}
    job = pool.finish("--", "sh", "-c", "cat run.log; exit 3", env=env)
    assert pool.show(job)["cause"] == "numerical-instability"


def test_a_signature_can_be_tried_on_a_log(pool, tide):
    shown = pool("signatures", tide, "--on", "run.log", status=0).stdout
    assert f"tide-dry-cell: matches\n  > run.log:2: {DRY}\n" in shown
    assert "deepen cell 5" in shown
    (pool.folder / "run.log").write_text("note: 0 cells ran dry\n")
    assert "matches nothing" in pool("signatures", tide, "--on", "run.log", status=1).stdout


@pytest.mark.parametrize(
    ("right", "wrong", "line", "words"),
    [
        ('"numerical-instability"', '"unstable"', 5, "'unstable' is no cause"),
        ("advice =", "advise =", 6, "no key `advise`"),
        ("\\d+)", "\\d+", 4, "not a regular expression"),
        ("cell 17", "cell x", 7, "does not match its example"),
        ("0 cells", "cell 0", 8, "matches its counter-example"),
        ('"ran dry"', "ran dry", 3, "not TOML"),
        ('text = "ran dry"\n', "", 1, "needs `text`"),
    ],
)
def test_a_mistake_is_named_by_file_and_line_and_costs_no_explanation(
    pool, tide, right, wrong, line, words
):
    tide.write_text(TIDE.replace(right, wrong))
    refusal = pool("signatures", tide, status=2).stderr
    assert f"{tide}:{line}: " in refusal
    assert words in refusal
    done = pool("why", "run.log", env={"JOBWISE_SIGNATURES": str(tide.parent)})
    assert f"{tide}:{line}: " in done.stderr
    assert DRY in done.stdout
