import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Output, Step, Stop
from jobwise.model.job.arrays import parse_array
from jobwise.model.ranges import RangeSet, runs_of
from jobwise.model.secrets.hiding import Secrets
from jobwise.model.text import command_text, one_line
from jobwise.model.units import format_duration, format_size, parse_duration, parse_size

spans = st.builds(
    lambda start, size: range(start, start + size), st.integers(0, 30), st.integers(1, 8)
)


@given(st.lists(st.tuples(st.booleans(), st.lists(spans, min_size=1, max_size=4))), spans)
def test_a_range_set_behaves_as_a_set(edits, window):
    ranges, plain = RangeSet(), set()
    for adding, several in edits:
        touched = set().union(*several)
        (ranges.add if adding else ranges.remove)(*runs_of(sorted(touched)))
        plain = plain | touched if adding else plain - touched
    assert list(ranges) == sorted(plain) == [n for n in range(40) if n in ranges]
    assert len(ranges) == len(plain)
    assert ranges.bounds == sorted(set(ranges.bounds))
    assert [n for part in ranges.within(window) for n in part] == sorted(plain & set(window))
    assert all(ranges.within(window))


@pytest.mark.parametrize(
    ("text", "size"),
    [("4G", 4 << 30), ("512 MiB", 512 << 20), ("1.5gb", 3 << 29), (" 2k ", 2048), ("10B", 10)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("01:30:00", 5400),
        ("2-12:00:00", 216000),
        ("100:00:00", 360000),
        ("1.5H", 5400),
        ("10 min", 600),
        ("1h 5s", 3605),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parse", "text", "complaint"),
    [
        (parse_size, "4000", "no unit"),
        (parse_size, "1,5G", "not a size"),
        (parse_size, "-1G", "not a size"),
        (parse_size, "0G", "above zero"),
        (parse_size, "99999T", "at most"),
        (parse_duration, "90", "no unit"),
        (parse_duration, "1:30", "hours or minutes"),
        (parse_duration, "1h30", "not a time"),
        (parse_duration, "00:99:00", "not a time"),
        (parse_duration, "0s", "above zero"),
        (parse_array, "5-1", "upwards"),
        (parse_array, "1-9:0", "upwards"),
        (parse_array, "1-5,3", "inside"),
        (parse_array, "1-5%0", "1 or more"),
        (parse_array, "1-1000000000", "the limit is"),
        (parse_array, "a-z", "not an array"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(parse, text, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        parse(text)


@given(st.sampled_from([parse_size, parse_duration, parse_array]), st.text("0123456789-:%,. hmsGé"))
def test_any_text_is_a_value_or_a_clear_error(parse, text):
    try:
        value = parse(text)
    except InvalidRequest:
        return
    assert value


def test_indices_and_positions_correspond():
    array = parse_array("20-31:5, 3,7-8%2")
    indices = [array.index_at(position) for position in range(len(array))]
    assert (indices, array.limit) == ([3, 7, 8, 20, 25, 30], 2)
    assert [array.position_of(index) for index in (*indices, 21, 31)] == [*range(6), None, None]


def test_figures_read_naturally():
    assert [format_size(n) for n in (12, 1536, 300 << 20)] == ["12 bytes", "1.5 KiB", "300 MiB"]
    times = [format_duration(n) for n in (0.04, 3.24, 90, 7200, 90061)]
    assert times == ["40 ms", "3.2 s", "1 min 30 s", "2 h", "1 d 1 h"]


def test_terminal_escapes_are_spelled_out():
    assert one_line("a\x1b[2J\nb\x9b") == "a\\x1b[2J\\nb\\x9b"


def test_secrets_are_hidden_whole_cut_short_and_inside_addresses():
    secrets = Secrets(
        {
            b"HF_TOKEN": b"hf_abcdefghijklmnopqrstuvwxyz",
            b"DATABASE_URL": b"postgres://me:it's-secret@db/x",
            b"TOKENIZERS_PARALLELISM": b"sometimes",
            b"SSH_AUTH_SOCK": b"/tmp/ssh-x/agent.1",
        }
    )
    assert (
        secrets.hide("hf_abcdefghijklmnopqrstuvwxyz, hf_abcdefghijklm...")
        == "[hidden], [hidden]..."
    )
    assert secrets.hide("sometimes /tmp/ssh-x/agent.1") == "sometimes /tmp/ssh-x/agent.1"
    assert secrets.hide(command_text([b"psql", b"it's-secret"])) == "psql '[hidden]'"


def test_hiding_leaves_our_own_words_alone():
    step = Step("n1", stop=Stop("cancelled", 0), output=(Output("was cancelled"),))
    hidden = Secrets({b"PASSWORD": b"cancelled"}).hide_in(step)
    assert (hidden.stop.reason, hidden.output[0].tail) == ("cancelled", "was [hidden]")
