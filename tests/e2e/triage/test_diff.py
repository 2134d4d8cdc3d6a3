"""`jobwise diff`."""

import os
import subprocess
import sys

import pytest
from support.machine import build

MAIN = """#include <stdio.h>
int cells(void);
int main(void) { puts("reading the mesh"); return cells() ? !puts("converged") : 3; }
"""


def differences(pool, *words):
    return [(one["kind"], one["name"]) for one in pool.json("diff", *words)["differences"]]


def library(pool, cells):
    made = build(
        pool.folder, "mesh.c", f"int cells(void) {{ return {cells}; }}", "-shared", "-fPIC"
    )
    made.rename(pool.folder / "libmesh.so")


@pytest.fixture(params=["jobs", "records"])
def run(pool, request):
    def run(name, *words, **options):
        if request.param == "jobs":
            return pool.finish("--", *words, **options)
        pool("record", "--dir", name, "--", *words, **options)
        return name

    return run


def test_a_variable_a_library_and_an_input_are_each_found(pool, run):
    library(pool, 1)
    build(
        pool.folder,
        "heat.c",
        MAIN,
        "-Wl,--no-as-needed",
        f"-L{pool.folder}",
        "-lmesh",
        "-Wl,-rpath,$ORIGIN",
    )
    (mesh := pool.folder / "mesh.dat").write_text("1 2 3\n")
    words = "sh", "-c", "./heat --mesh=mesh.dat && date > out.txt"
    first = run("a", *words, env={"SOLVER": "cg"})
    mesh.touch()
    assert differences(pool, first, run("b", *words, env={"SOLVER": "cg"})) == []
    assert differences(pool, first, run("c", *words, env={"SOLVER": "lu"})) == [
        ("variable", "SOLVER")
    ]
    mesh.write_text("1 2 4\n")
    assert differences(pool, first, run("d", *words, env={"SOLVER": "cg"})) == [
        ("input", "mesh.dat")
    ]
    mesh.write_text("1 2 3\n")
    library(pool, 0)
    last = run("e", *words, env={"SOLVER": "cg"})
    assert differences(pool, first, last) == [("library", "libmesh.so")]
    # `record` leaves a pipe as it is.
    assert ("line 2: converged" if last.isdecimal() else "Neither has output") in pool(
        "diff", first, last
    ).stdout


def test_what_a_script_sets_up_for_itself_is_compared_and_the_culprit_comes_first(pool):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", pool.folder / "env"], check=True)
    (packages,) = pool.folder.glob("env/lib/*/site-packages")
    for name in ("abc-1.0.dist-info", "tidal-1.0.dist-info", "tidal"):
        (packages / name).mkdir()
    (packages / "tidal/__init__.py").write_text("def fit(): pass")
    (pool.folder / "fit.py").write_text("import helpers, tidal\ntidal.fit()")
    (pool.folder / "helpers.py").write_text("")
    (pool.folder / "modules.sh").write_text("export LOADEDMODULES=gcc/12:fftw/3")
    (pool.folder / "job.sh").write_text(
        "#!/bin/sh\n. ./modules.sh\n. env/bin/activate\npython fit.py\n"
    )
    pool.finish("job.sh")
    for name in ("abc", "tidal"):
        (packages / f"{name}-1.0.dist-info").rename(packages / f"{name}-2.0.dist-info")
    (packages / "tidal/__init__.py").write_text("")
    (pool.folder / "helpers.py").write_text("x = 1")
    (pool.folder / "modules.sh").write_text("export LOADEDMODULES=gcc/13:fftw/3")
    pool.finish("--memory", "1G", "job.sh")
    assert "jobwise diff 1 2" in pool("why", 2).stdout
    assert differences(pool, 2) == [
        ("package", "tidal"),
        ("program", "helpers.py"),
        ("input", "modules.sh"),
        ("module", "gcc"),
        ("package", "abc"),
        ("limit", "memory limit"),
    ]


def test_tasks_and_attempts_are_compared_and_secrets_stay_hidden(pool):
    (pool.folder / "in.txt").write_text("a\n")
    pool.finish(
        "--array", "1-30", "--", "grep", "-c", "a", "in.txt", env={"API_TOKEN": "hunter2-one"}
    )
    assert pool.json("diff", "1.1", "1.30")["notes"] == []
    assert "is an array" in pool("diff", 1, 1, status=2).stderr
    (pool.folder / "in.txt").unlink()
    pool("rerun", "1.7", status=0)
    pool("wait", 1)
    assert "jobwise diff 1.7" in pool("why", "1.7").stdout
    assert "in.txt was there for attempt 1, and not for job 1.7" in pool("diff", "1.7").stdout
    pool.finish("--", "true", "--password", "hunter2-two", env={"DB_PASSWORD": "hunter2-three"})
    text = pool("diff", "1.1", 2, "--verbose", status=0).stdout
    assert "API_TOKEN" in text
    assert "hunter2" not in text


def test_an_input_that_only_a_python_script_names_is_compared(pool, run):
    (pool.folder / "fit.py").write_text('import json\njson.load(open("cfg.json"))["out"]\n')
    runs = []
    for name, text in (("good", '{"out": 1}'), ("bad", '{"ot": 1}')):
        (pool.folder / "cfg.json").write_text(text)
        os.utime(pool.folder / "cfg.json", (1, 1))
        runs.append(run(name, sys.executable, "fit.py"))
    assert [kind for kind, name in differences(pool, *runs) if "cfg.json" in name] == ["input"]
