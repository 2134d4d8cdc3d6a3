from datetime import UTC, datetime

import pytest
from support import CHECKOUT

from jobwise.model.errors import InvalidRequest
from jobwise.model.pool.policy import Policy, Terms
from jobwise.model.pool.policy_file import parse_policy, read_policy

EXAMPLE = CHECKOUT / "examples/pool.toml"


def test_no_file_and_an_empty_one_mean_the_default(tmp_path):
    assert read_policy(tmp_path / "pool.toml") == parse_policy("# nothing\n") == Policy()


def test_the_example_shows_the_real_defaults():
    example, default = read_policy(EXAMPLE), Policy()
    for section in ("priority", "backfill", "fair_share"):
        assert getattr(example, section) == getattr(default, section)
    assert example.users["ada"] == Terms(share=2, max_jobs=200, max_gpus=8)
    course = example.reservations["course"]
    assert course.end - course.start == 3 * 3600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_saved_elsewhere_reads_the_same(tmp_path, encoding, newline):
    path = tmp_path / "pool.toml"
    path.write_text(EXAMPLE.read_text(), encoding, newline=newline)
    assert read_policy(path) == read_policy(EXAMPLE)


@pytest.mark.parametrize("start", ["2030-01-02T03:00:00Z", '"2030-01-02 05:00+02:00"'])
def test_times_with_and_without_quotes(start):
    found = parse_policy(f"[reservations.r]\nstart = {start}\nduration = 01:30:00").reservations[
        "r"
    ]
    moment = datetime(2030, 1, 2, 3, tzinfo=UTC).timestamp()
    assert (found.start, found.end) == (moment, moment + 5400)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[users.a]\nmax_jobs = 1\n[users.b]\nmax_jobs = -1", 4, "users.b.max_jobs: It must be"),
        ("[users.a]\n# max_job\nmax_job = 1", 3, "Did you mean max_jobs?"),
        ("[users]\nmax_jobs = 1", 2, "must be a table"),
        ("[queue.a]\nmax_jobs = 1", 1, "Did you mean queues?"),
        ('[queues.a]\nusers = [\n"x",\n"y",\n]\nmax_time = 60', 6, "has no unit"),
        ('[queues.a]\n\nusers = [\n"x",\n3,\n]', 3, "Write a name"),
        ('[queues.a]\nusers = "x, y"', 2, "its own quotes"),
        ("[queues.a]\nmax_time = 1h", 2, 'max_time = "1h"'),
        ('[queues.a]\nmax_time = "1h"\ndefault_time = "2h"', 3, "longer than"),
        ("[queues.a]\nmax_cpus = true", 2, "whole number"),
        ("[queues.a]\n[queues.a]", 2, "twice"),
        ("priority.waiting = nan", 1, "between"),
        ('node_access = "SINGLEJOB"', 1, "Did you mean single-job?"),
        ("node_access = \u201cshared\u201d", 1, "straight quotes"),
        ('default_queue = "batch"', 1, "no [queues.batch]"),
        ("QUEUETIMEWEIGHT 1", 1, "maui.cfg"),
        ("[reservations.r]\nstart = 2030-01-02", 1, "either an end or a duration"),
        ("[reservations.r]\nstart = 2030-01-02\nend = 2030-01-01", 3, "after the start"),
        ('[reservations.r]\nstart = "monday"', 2, "a date and time"),
        ('[queues.a]\nusers = ["x"', 2, "Unclosed array"),
    ],
)
def test_an_error_names_its_line_and_its_cause(text, line, words):
    with pytest.raises(InvalidRequest) as caught:
        parse_policy(f"# one\n\n{text}\n")
    assert str(caught.value).startswith(f"pool.toml:{line + 2}: ")
    assert words in str(caught.value)
