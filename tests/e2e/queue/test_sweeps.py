import csv
import io
import json
import re
import sys

import pytest

from jobwise import Client

SAVES_ARGUMENTS = (
    "import json, os, sys; json.dump(sys.argv[1:], open(os.environ['JOBWISE_INDEX'], 'w'))"
)
AWKWARD = """it's a "b  c" $(touch hacked) `id` {index} \\n *;"""


def arguments(pool, index):
    return json.loads((pool.folder / str(index)).read_text())


def test_an_awkward_item_arrives_as_one_unchanged_argument(pool):
    command = "--", sys.executable, "-c", SAVES_ARGUMENTS, "{item}", "--in={item}"
    pool.finish("--each-line", "-", *command, input=f"plain\n{AWKWARD}\n")
    assert arguments(pool, 2) == [AWKWARD, f"--in={AWKWARD}"]
    assert not (pool.folder / "hacked").exists()
    assert pool.show("1.2")["parameters"] == {"item": AWKWARD}


def test_a_grid_runs_every_combination(pool):
    each = "--each", "lr=0.1, 0.01", "--each", f"text=a\\,b,{AWKWARD}"
    command = sys.executable, "-c", SAVES_ARGUMENTS, "{index}:{lr}", "{text}", "{other}${lr}"
    pool.finish(*each, "--array", "%2", "--", *command)
    assert [arguments(pool, index) for index in range(1, 5)] == [
        [place, text, "{other}${lr}"]
        for place, text in [
            ("1:0.1", "a,b"),
            ("2:0.1", AWKWARD),
            ("3:0.01", "a,b"),
            ("4:0.01", AWKWARD),
        ]
    ]
    assert pool.show(1)["sweep"] == {"lr": ["0.1", "0.01"], "text": ["a,b", AWKWARD]}
    assert "Parameters lr=0.01 text=a,b\n" in pool("show", "1.3").stdout
    header, _, _, third, _ = pool("list", 1).stdout.splitlines()
    assert header.split()[:5] == ["ID", "NAME", "STATE", "lr", "text"]
    assert third.split()[3:5] == ["0.01", "a,b"]


def test_values_name_the_output_and_reach_a_job_file_as_variables(pool):
    (pool.folder / "out").mkdir()
    pool.finish("--each", "x=a,../b", "--output", "out/{x}.log", "--", "echo", "{x}")
    written = {path.name: path.read_text() for path in (pool.folder / "out").iterdir()}
    assert written == {"a.log": "a\n", ".._b.log": "../b\n"}
    assert pool("logs", "1.2").stdout == "../b\n"
    (pool.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -t 1\necho $JOBWISE_EACH_LR\n")
    pool.finish("--each", "lr=1,2", "job.sh")
    assert pool("logs", "2.2").stdout == "2\n"


def test_why_says_what_the_failures_have_in_common(pool):
    each = "--each", "seed=1,2,3", "--each", "batch=128,512", "--each", "lr=0.1,0.01"
    pool.finish(*each, "--", "sh", "-c", "test {batch} = 128 # {seed} {lr}")
    assert "All 6 failures have batch=512, and no task with it completed." in pool("why", 1).stdout
    assert "This task has seed=1, batch=512 and lr=0.1." in pool.why("1.3")["evidence"]

    script = "case {batch}-{lr}-{seed} in 512-0.1-*) exit 1;; 128-0.01-3) exit 2;; esac"
    pool.finish(*each, "--", "sh", "-c", script)
    notes = [note for note in pool.why(2)["evidence"] if "=" in note]
    assert notes == [
        "All 3 failures have batch=512 and lr=0.1.",
        "Task 2.10 has seed=3, batch=128 and lr=0.01.",
    ]


def test_a_sweeps_exception_is_quoted(pool):
    pool.finish("--each", "x=0,1", "--", sys.executable, "-c", "assert {x}, 'x is zero'; 1 / 0")
    assert re.search(r"> \S+:\d+: ZeroDivisionError: division by zero", pool("why", 1).stdout)


def test_csv_has_the_parameters_and_no_formula(pool):
    values = ["-0.5", "=1+1", " @SUM(A1)", "a;+b", 'two\nlines, "quoted"', "hunter2-secret"]
    with Client(pool.home) as client:
        pool.start(2)
        options = {"cwd": pool.folder, "name": "=cmd|x", "env": {"MY_TOKEN": values[-1]}}
        client.submit(["true", "{x}"], each={"x": values}, **options).wait()
    rows = list(csv.DictReader(io.StringIO(pool("list", 1, "--csv", status=0).stdout)))
    assert [row["param_x"] for row in rows] == [
        *("-0.5", "'=1+1", "' @SUM(A1)", "a;'+b", 'two\\nlines, "quoted"', "[hidden]")
    ]
    wanted = {"job": "1", "index": "2", "name": "'=cmd|x", "state": "completed", "exit_code": "0"}
    assert rows[1].items() >= (wanted | {"command": "true =1+1"}).items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--each lr", "has no values"),
        ("--each lr=1,", "has an empty value"),
        ("--each lr=1,1", "has the value '1' twice"),
        ("--each lr=1 --each LR=2", "LR is given twice"),
        ("--each learning-rate=1", "cannot be the name of a parameter"),
        ("--each lr=1 --output runs/{lr}/log", "runs/1, or choose"),
        ("--output {item}.log", "cannot have {item}"),
        ("--each index=1", "has a meaning already"),
        ("--each lr=1 --array 1-3", "from --array or from --each, not both"),
        (" ".join(f"--each p{n}=1,2" for n in range(30)), "the limit is 10,000,000"),
    ],
)
def test_a_wrong_sweep_is_refused(pool, options, message):
    assert message in pool("submit", *options.split(), "--", "true", status=2).stderr


def test_a_misspelt_placeholder_is_pointed_out(pool):
    done = pool("submit", "--hold", "--each", "seed=1,2", "--", "echo", "{sed}", status=0)
    assert "The command has no {seed}" in done.stderr
    assert "has no --array" in pool("submit", "--hold", "--", "echo", "{index}").stderr
    done = pool("submit", "--hold", "--each-line", "-", "--", "echo", "{}", input="a\n")
    assert "Write {item}" in done.stderr
