"""A sweep's value is data, also where its placeholder stands inside code."""

import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobwise.client.options import build_spec
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.task import Task

AWKWARD = [
    b"plain.txt",
    b"2",
    b"",
    b" my  data ",
    b"""it's "a" $(touch ran) `touch ran` $HOME; touch ran & * ~ #{item} \\""",
    b"x[$(touch ran)]",
    b"'\ntouch ran\n'''\"\"\"\\'",
    b"caf\xe9 \xc3\xa9\t!!",
]


def commands(argv, items=AWKWARD):
    spec, items = build_spec(argv, {"items": items}, os.environb)
    return [Task(spec, 1, position, item).argv for position, item in enumerate(items)]


def printed(argv, folder, items=AWKWARD):
    runs = [subprocess.run(one, cwd=folder, capture_output=True) for one in commands(argv, items)]
    assert not (folder / "ran").exists()
    return [run.stdout for run in runs]


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "code",
    [
        "printf '<%s>' {item}",
        "printf '<%s>' '{item}'",
        'printf "<%s>" "{item}"',
        r"printf %s \<{item}\>",
        'printf %s "<"\'{item}\'">" # it\'s {item}',
        "# it's\nprintf '<%s>' {item}",
        'x={item}; if true; then printf "<%s>" "$x"; fi',
        'printf %s "$(printf "<%s>" "{item}")"',
        "printf %s \"$( (printf '<%s>' {item}) | cat)\"",
        'printf "<%s>" "$unset{item}"',
        "printf '<%s>' {item}>out; cat out",
        'for f in {item}; do printf "<%s>" "$f"; done',
        ': ${HOME:-x} `true` $((1 + 2)) "it\'s"; printf "<%s>" {item}',
        'eval "$(echo true)"; printf "<%s>" {item}; cat <<END >/dev/null\n\'\nEND',
    ],
)
def test_a_shell_gets_the_value_as_one_word(shell, code, tmp_path):
    assert printed([shell, "-c", code], tmp_path) == [b"<%s>" % value for value in AWKWARD]


@pytest.mark.parametrize(
    "start", ["env A=b nice /bin/sh -ec", "bash --norc -o pipefail -c -u --", "timeout 60 dash -c"]
)
def test_a_shell_is_found_behind_wrappers_and_options(start, tmp_path):
    argv = [*start.split(), 'printf %s {item} "$1"', "sh", "{item}"]
    assert printed(argv, tmp_path) == [value * 2 for value in AWKWARD]


def test_python_gets_the_value_as_a_string(tmp_path):
    code = """import os  # it's\nos.write(1, os.fsencode('{item}' + f"{0:.0f}" + \"""{item}\"""))"""
    argv = [sys.executable, "-I", "-X", "utf8", "-Sc", code]
    assert printed(argv, tmp_path) == [value + b"0" + value for value in AWKWARD]


PIECES = [*"'\"\\` \n;#(){}", "$(", "${x:-", "$((", "$'", "<<E\n", "\nE\n", ": ", "x=", "{item}"]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.sampled_from(["sh", "bash"]))
def test_no_code_before_a_placeholder_makes_its_value_run(tmp_path_factory, pieces, shell):
    closing = {"$(": ")", "${x:-": "}", "$((": "))", "$'": "'", "(": ")"} | {q: q for q in "'\"`"}
    code = ": " + "".join(pieces) + "{item}" + "".join(closing.get(p, "") for p in pieces[::-1])
    values = [b"$(>ran)`>ran`", b"';>ran;'", b'";>ran;"', b"\n>ran\n", b");>ran;(", b"\\';>ran;#"]
    try:
        outcome = len(printed([shell, "-c", code], tmp_path_factory.mktemp("run"), values))
    except InvalidRequest as error:
        outcome = error.hint
    assert outcome == 6 or "$JOBWISE_ITEM" in outcome


@pytest.mark.parametrize(
    ("command", "spelling"),
    [
        ("sh -c '{item} > out'", 'eval "$JOBWISE_ITEM"'),
        ("sh -c 'eval wc \"{item}\"'", '"$JOBWISE_ITEM"'),
        ("sh -c 'echo wc {item} | sh'", '"$JOBWISE_ITEM"'),
        ("sh -c 'echo `wc {item}`'", '"$JOBWISE_ITEM"'),
        ("sh -c 'cat <<END\n{item}\nEND'", '"$JOBWISE_ITEM"'),
        ("sh -c 'echo $(( {item} + 1 ))'", '"$JOBWISE_ITEM"'),
        ("bash -c '[[ {item} -eq 1 ]]'", '"$JOBWISE_ITEM"'),
        ("sh -c 'cd in; bash -c \"wc {item}\"'", '"$JOBWISE_ITEM"'),
        ("sh -c 'ssh node wc $(echo {item})'", '"$JOBWISE_ITEM"'),
        ("sh -c 'trap \"rm {item}\" EXIT'", '"$JOBWISE_ITEM"'),
        ("python3 -c 'print({item})'", 'os.environ["JOBWISE_ITEM"]'),
        ("python3 -c 'open(r\"{item}\")'", 'os.environ["JOBWISE_ITEM"]'),
        ("python3 -c 'os.system(\"wc {item}\")'", 'os.environ["JOBWISE_ITEM"]'),
        ("ssh node wc {item}", '"${JOBWISE_ITEM@Q}"'),
        ("ssh node sh -c 'wc {item}'", "JOBWISE_ITEM"),
        ("tcsh -fc 'wc {item}'", "variable JOBWISE_ITEM"),
        ("Rscript -e 'read.csv(\"{item}\")'", "variable JOBWISE_ITEM"),
        ("perl -ne'print \"{item}\"'", "variable JOBWISE_ITEM"),
        ("matlab -nodisplay -batch \"fit('{item}')\"", "variable JOBWISE_ITEM"),
        ("time awk -F , '$1 == \"{item}\"' table", "variable JOBWISE_ITEM"),
        ("sed -n s/NAME/{item}/p input", "variable JOBWISE_ITEM"),
    ],
)
def test_where_no_quoting_holds_only_plain_values_pass(command, spelling):
    argv = shlex.split(command)
    assert commands(argv, ["-1.5e3"]) == [
        tuple(w.replace("{item}", "-1.5e3").encode() for w in argv)
    ]
    with pytest.raises(InvalidRequest, match="value number 2") as refusal:
        commands(argv, ["1", "a b"])
    assert spelling in refusal.value.hint


@pytest.mark.parametrize(
    "command",
    [
        "sh -c {item}",
        "python3 -c {item}",
        "python3 -u train.py -c conf/{item}",
        "python3 -m train -c conf/{item}",
        "bash run.sh -c in/{item}",
        "Rscript fit.R -e in/{item}",
        "awk -f sum.awk in/{item}",
        "sed -e p in/{item}",
        "./solve --mode parallel in/{item}",
    ],
)
def test_arguments_and_whole_commands_are_left_as_they_are(command):
    argv, value = shlex.split(command), "echo 'a  b' | wc"
    assert commands(argv, [value]) == [tuple(w.replace("{item}", value).encode() for w in argv)]
