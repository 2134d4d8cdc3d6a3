import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwise.diagnosis.triage.devices import suspect_devices
from jobwise.diagnosis.triage.reasons import by_reason, reason_of
from jobwise.diagnosis.triage.sharing import Contrast, settings_in
from jobwise.diagnosis.triage.waste import waste_in
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.outcomes import AttemptSummary, Outcome, Period


def count_groups(*messages, **parameters):
    reasons = (reason_of(Diagnosis("application-error", "", message=one)) for one in messages)
    jobs = [
        Outcome(
            str(n),
            "failed",
            "application-error",
            reason,
            (),
            {k: v[n] for k, v in parameters.items()},
        )
        for n, reason in enumerate(reasons)
    ]
    return len(by_reason(jobs))


@pytest.mark.parametrize(
    "messages",
    [
        ("ERROR: step 12 diverged (dt=0.1)", "ERROR: step 90001 diverged (dt=2e-05)"),
        ("cannot read /data/a/x.h5: bad header", "cannot read mesh.h5: bad header"),
        ("KeyError: 'lr'", "KeyError: 'batch_size'"),
        ("needs 3 GiB for the grid", "needs 512.5 MiB for the grid"),
        ("shapes (3, 4) and (5,) differ", "shapes (3, 4, 7) and (2, 2) differ"),
        ("Error: sample liver has no reads", "Error: sample kidney has no reads"),
        ("Mon Jan 5 10:00:01 ERROR no licence", "Tue Feb 17 11:30:00 ERROR no licence"),
        tuple(f"Error: found no reads at all in {x}" for x in ("liver", "lung", "skin", "bone")),
    ],
)
def test_numbers_paths_and_names_do_not_part_a_group(messages):
    assert count_groups(*messages) == 1


@pytest.mark.parametrize(
    "messages",
    [
        ("Error: the matrix is singular", "Error: the matrix is empty", "Error: the matrix is odd"),
        ("Error: cannot open input", "Error: cannot open output"),
        ("ERROR: bad value (solver.cpp:12)", "ERROR: bad value (solver.cpp:90)"),
        ("job.sh: line 3: 1 Aborted ./a", "job.sh: line 9: 2 Aborted ./a"),
        ("Error: sample missing", "Error: sample empty"),
        tuple(f"Error: could not read the {x}" for x in ("mesh", "grid", "deck", "table")) * 9,
    ],
)
def test_other_places_or_messages_stay_apart(messages):
    assert count_groups(*messages) == len(set(messages))


def test_a_word_that_a_job_was_given_is_a_name():
    assert count_groups("no reads in liver", "no reads in lung", tissue=("liver", "lung")) == 1


def run(state, node="n1", at=0.0, **more):
    cause = "ok" if state == "completed" else "nonzero-exit"
    return AttemptSummary(state, cause, (node,), started_at=at - 1800, ended_at=at, **more)


def job(*attempts, **more):
    return Outcome(str(id(attempts)), attempts[-1].state, attempts[-1].cause, "", attempts, **more)


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.sampled_from("xyz")), max_size=9)
)
def test_shared_parameters_agree_with_counting_every_task(tasks):
    jobs = [
        job(run("failed" if bad else "completed"), parameters={"p": p, "q": q})
        for bad, p, q in tasks
    ]
    failed, good = ([x for x in jobs if x.has_failed == which] for which in (True, False))
    expected = []
    for name in "pq":
        values = {one.parameters[name] for one in failed}
        alike = sum(one.parameters[name] in values for one in good)
        if len(failed) > 1 and len(values) == 1 and alike < len(good):
            expected.append((name, values.pop(), alike))
    assert [(x.name, x.value, x.completed) for x in Contrast(jobs).values(failed)] == expected


def test_a_commands_settings_are_found_however_they_are_written():
    words = ["fit.py", "--lr", "0.1", "--data=a.csv", "+seed=3", "--fast"]
    assert settings_in(words) == {
        "argument 1": "fit.py",
        "lr": "0.1",
        "data": "a.csv",
        "seed": "3",
        "fast": "yes",
    }


def test_a_stretch_of_time_is_told_of_only_if_nothing_went_well_in_it():
    good = [job(run("completed", at=1e9 + 600 * n)) for n in (*range(10), *range(20, 30))]
    outage = [job(run("failed", at=1e9 + 600 * n)) for n in range(12, 17)]
    scattered = [job(run("failed", at=1e9 + 600 * n + 1)) for n in (1, 5, 22, 27)]
    contrast = Contrast([*good, *outage, *scattered])
    assert contrast.moment(outage).startswith("All ended between")
    assert contrast.moment(scattered) is None


def suspects(*jobs):
    return [one.device for one in suspect_devices(jobs)]


def test_a_node_is_suspected_only_of_what_others_do_well():
    good = [job(run("completed", "n2", n)) for n in range(6)]
    bad = [job(run("failed", "n1", 9 + n)) for n in range(4)]
    assert suspects(*good, *bad) == ["n1"]
    assert suspects(*good, *bad, job(run("completed", "n1", 1))) == ["n1"]  # before it broke
    assert suspects(*bad) == []
    assert suspects(*good, *bad[:1]) == []
    assert suspects(*good, *bad, *(job(run("failed", "n2", n)) for n in range(6))) == []
    assert suspects(*good, job(run("failed", "n1"), run("completed", "n2"))) == []


def test_a_card_is_suspected_without_its_node():
    good = [job(run("completed", at=n, cards=("GPU 0 of n1",))) for n in range(9)]
    bad = [job(run("failed", at=n, cards=("GPU 1 of n1",))) for n in range(4)]
    assert suspects(*good, *bad) == ["GPU 1 of n1"]


def test_waste_counts_every_attempt_in_the_period_but_no_checkpointed_one():
    limit = AttemptSummary("failed", "time-limit", ("n1",), (), 5000, 8600)
    jobs = [
        job(
            run("failed", at=3000),
            run("failed", at=9000),
            run("completed", "n2", 9500),
            cpus=4,
            gpus=1,
            user="ada",
        ),
        job(limit, run("completed", at=9900), continues=True, user="bob"),
    ]
    report = waste_in(jobs, Period(4000))
    assert (report.total.runs, report.total.failed, report.total.cpu_hours) == (4, 1, 5.5)
    assert (report.total.wasted_cpu_hours, report.total.wasted_gpu_hours) == (2, 0.5)
    assert {name: row.failed for name, row in report.by["user"].items()} == {"ada": 1, "bob": 0}
