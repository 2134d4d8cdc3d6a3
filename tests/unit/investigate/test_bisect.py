import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwise.investigate.bisect.search import PASSED, TIMED_OUT, search


def searched(count, outcome, **options):
    runs = []

    def run(mix):
        runs.append(mix)
        return outcome(mix)

    return search(count, run, **options), len(runs)


def needing(*culprits):
    return lambda mix: "crash" if mix >= set(culprits) else PASSED


def test_any_one_culprit_among_200_takes_at_most_17_runs():
    for culprit in range(200):
        result, runs = searched(200, needing(culprit))
        assert (result.verdict, result.culprits) == ("found", (culprit,))
        assert runs <= 17


def test_any_pair_among_200_takes_at_most_25_runs():
    for pair in itertools.combinations([*range(0, 200, 3), 1, 199], 2):
        result, runs = searched(200, needing(*pair))
        assert result.culprits == tuple(sorted(pair))
        assert runs <= 25


@given(st.lists(st.frozensets(st.integers(0, 59), min_size=1, max_size=4), min_size=1, max_size=4))
def test_with_several_ways_to_fail_it_names_one_with_nothing_to_spare(ways):
    result, _ = searched(60, lambda mix: "crash" if any(way <= mix for way in ways) else PASSED)
    assert frozenset(result.culprits) in ways
    assert not any(way < frozenset(result.culprits) for way in ways)


@given(st.integers(1, 12), st.integers())
def test_whatever_the_program_does_the_answer_fails_and_each_part_is_needed(count, seed):
    def outcome(mix):
        if len(mix) in (0, count):
            return "crash" if mix else PASSED
        return random.Random(f"{seed} {sorted(mix)}").choice([PASSED, "crash", "other", TIMED_OUT])

    answer = frozenset(searched(count, outcome)[0].culprits)
    assert outcome(answer) == "crash"
    assert all(outcome(answer - {culprit}) != "crash" for culprit in answer)


def test_a_mix_that_breaks_in_another_way_is_not_blamed():
    def outcome(mix):
        if (3 in mix) != (90 in mix):
            return "command not found"
        return needing(40)(mix)

    assert set(searched(100, outcome)[0].culprits) == {40}


@pytest.mark.parametrize(
    ("shell", "job", "verdict"),
    [
        ("crash", "crash", "both"),
        ("other", "crash", "both"),
        (PASSED, PASSED, "neither"),
        ("crash", PASSED, "shell-only"),
        (TIMED_OUT, TIMED_OUT, "too-slow"),
        (TIMED_OUT, "crash", "found"),
        (PASSED, TIMED_OUT, "found"),
    ],
)
def test_verdicts(shell, job, verdict):
    assert searched(5, lambda mix: job if 2 in mix else shell)[0].verdict == verdict


@pytest.mark.parametrize(("outcome", "verdict"), [(PASSED, "neither"), ("crash", "both")])
def test_identical_contexts(outcome, verdict):
    assert searched(0, lambda _: outcome)[0].verdict == verdict


@pytest.mark.parametrize("pattern", ["FP", "PF", "FFP", "FPP", "F" + "P" * 99, "P" + "F" * 99])
@pytest.mark.parametrize("count", [0, 1, 7, 200])
def test_a_program_that_ignores_its_context_is_unrepeatable(pattern, count):
    outcomes = itertools.cycle("crash" if letter == "F" else PASSED for letter in pattern)
    assert searched(count, lambda _: next(outcomes))[0].verdict == "unrepeatable"


def test_a_failure_that_never_returns_is_given_up_on_soon():
    outcomes = itertools.chain(["crash"], itertools.repeat(PASSED))
    result, runs = searched(200, lambda _: next(outcomes))
    assert result.verdict == "unrepeatable"
    assert runs <= 25


def test_a_coin_toss_seldom_gets_a_culprit():
    toss = random.Random(1)
    verdicts = [searched(200, lambda _: toss.choice([PASSED, "x"]))[0].verdict for _ in range(1000)]
    assert verdicts.count("found") <= 10
    assert verdicts.count("unrepeatable") >= 950


def test_a_shell_in_the_wrong_directory_borrows_the_jobs():
    result, _ = searched(50, lambda mix: needing(9)(mix) if 0 in mix else "no input", rescue=0)
    assert (result.verdict, result.culprits, result.kept) == ("found", (9,), {0})
