import pytest

from jobwise.diagnosis.readers.counters import CounterReader
from jobwise.diagnosis.readers.lammps import Tables, run_lengths


def after(lines, now=None):
    """One line a second."""
    reader = CounterReader()
    for second, line in enumerate(lines):
        reader.read(line + "\n", second)
    return reader.progress(len(lines) - 1 if now is None else now)


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {}/100",
        "Epoch [{}/100], loss 0.3",
        "\x1b[1mstep {} of 100\x1b[0m",
        "[ {}/100] aligned",
        "{} of 100 steps (3%) done",
        "Processed {}/100",
        "{}% complete",
        "Fit:  3%|##  | {}/100 [00:04<09:05, 9.9it/s]\r",
    ],
)
def test_a_counter_gives_the_time_left(form):
    found = after([form.format(n) for n in range(1, 21)])
    assert (found.done, found.total, found.remaining) == (20, 100, 80)


@pytest.mark.parametrize(
    "form",
    [
        "2026/{}/28 started",
        "accuracy {}/100",
        "mapped {} of 100 reads",
        "step {}",
        "Epoch 1:  3%|#  | {}/100 [00:04<09:05, 9.9it/s]",
        "using file 2 of 8, value {}",
        "GPU at {}% load",
        "ratio step {}/3.5",
    ],
)
def test_what_is_no_clear_counter_says_nothing(form):
    assert after([form.format(n) for n in range(1, 12)]) is None


def test_a_loop_that_starts_again_never_speaks_for_the_job():
    assert after([f"batch {n % 10}/10" for n in range(25)]) is None


@pytest.mark.parametrize("seconds", [5, 35])
def test_an_inner_loop_gives_the_length_of_the_first_epoch(seconds):
    found = after([f"Epoch {n // 10 + 1}/50 step {n % 10}/10" for n in range(seconds + 1)])
    assert (found.unit, found.remaining) == ("epoch", pytest.approx(500 - seconds, rel=0.03))


def test_the_first_epoch_keeps_its_estimate_when_its_inner_loop_has_just_ended():
    found = after([f"Epoch 1/50 step {n}/10" for n in range(11)])
    assert (found.unit, found.remaining) == ("epoch", 490)


def test_an_earlier_loop_that_has_ended_makes_no_turn_of_a_later_counter():
    lines = [f"file {n % 10 + 1}/10" for n in range(20)] + ["run 1/3", "step 1/99", "step 2/99"]
    assert after(lines).unit == "step"


def test_a_finished_phase_gives_way_and_a_counter_that_stands_has_no_time_left():
    lines = [f"file {n}/5" for n in range(1, 6)] + [f"step {n}/90" for n in range(50, 61)]
    assert (after(lines).unit, after(lines).remaining) == ("step", 30)
    assert after(lines, now=999).remaining is None


def test_gromacs_gives_its_total_once():
    lines = ["500 steps,      1.0 ps.", *(f"step {n}0, will finish Thu" for n in range(1, 11))]
    assert after(lines).remaining == 40


def test_lammps_counts_through_all_its_runs():
    script = "variable n index 5\nminimize 0 0 9 9\nrun 100 # warm\nrun &\n ${n}\n"
    lengths = run_lengths(script, ["lmp", "-var", "n", "900"])
    text = "Step E\n0 1\nLoop time of 1\nStep E\n7 1\nLoop time of 1\nStep E\n107 1\n157 -2e-3\n"
    assert [(x.done, x.total) for x in Tables(lengths).read(text)] == [(150, 1000)]
    assert run_lengths("run 5\njump SELF", []) == run_lengths("run 5 upto", []) == []


def test_a_count_that_is_dated_before_the_others_starts_the_timing_afresh():
    reader = CounterReader()
    for done, at in enumerate([50, 51, 52, 10], 1):
        reader.read(f"step {done}/10\n", at)
    assert reader.progress(10).remaining is None
    reader.read("step 5/10\n", 12)
    assert reader.progress(12).remaining == 10
