"""Which line of a script has a command, and whether the script checks it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwise.context.scripts.calls import best_calls
from jobwise.context.scripts.python import python_calls
from jobwise.context.scripts.shell import shell_calls


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "line", "is_checked"),
    [
        ("# lmp -in a || true\nlmp -in a", 2, False),
        ("echo 'lmp -in a || true'\nOMP_NUM_THREADS=1 time -p lmp -in a", 2, False),
        ("cat > a <<-'END'\nlmp -in a || true\n\tEND\nlmp -in a", 4, False),
        ("lmp -in b || true\n\nlmp -in a", 3, False),
        ("lmp -in a ||\n  echo next", 1, True),
        ("lmp -in a | tee log || true", 1, True),
        ("probe || lmp -in a", 1, False),
        ("if probe; then lmp -in a; fi", 1, False),
        ("if probe; then :; elif lmp -in a; then :; fi", 1, True),
        ("while lmp -in a; do next; done", 1, True),
        ("for x in 1 2; do\n  lmp -in a\ndone || true", 2, True),
        ("case $1 in\n  b) next;;\n  *) lmp -in a;;\nesac", 3, False),
        ("function f {\n  lmp -in $1\n}\nif f a; then :; fi", 2, True),
        ("lmp -in a\nrc=$?\necho $rc", 1, False),
        ("lmp -in a | tee log\ntest ${PIPESTATUS[0]} = 0", 1, True),
        ('$EDITOR notes\n"$BIN"/lmp -in "$(pwd | tr -d "(")"', 2, False),
    ],
)
def test_a_shell_command(text, line, is_checked, ending):
    calls = shell_calls(text.replace("\n", ending))
    (call,) = best_calls(calls, ["lmp", "-in", "a"], [])
    assert (call.line, call.is_checked) == (line, is_checked)


def test_a_command_that_is_only_an_argument_has_no_line():
    assert best_calls(shell_calls("refuses lmp -in a\necho lmp"), ["lmp", "-in", "a"], []) == []


def test_a_redirection_tells_two_lines_apart():
    calls = shell_calls("pw.x < a.in > scf.out\npw.x < b.in > out/bands.out")
    assert [call.line for call in best_calls(calls, ["pw.x"], ["/work/out/bands.out"])] == [2]


@given(st.lists(st.sampled_from([*"(){}'\"`$\\\n;&|<>#!= ", "if", "fi", "<<E", "case", "$?", "a"])))
def test_any_text_can_be_read(pieces):
    text = "".join(pieces)
    for call in shell_calls(text) + python_calls(text):
        assert call.words
        assert 1 <= call.line <= text.count("\n") + 1
