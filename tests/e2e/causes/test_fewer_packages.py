"""Without the packages that have no wheel for AArch64 or POWER."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECKOUT
from support.machine import build, line_of, need
from support.sites import CRASH

import jobwise

ABSENT = ("drgn", "_drgn", "hyperscan", "pystack", "htcondor", "classad")


@pytest.fixture
def bare(pool, monkeypatch):
    """The pool, with a Python that has only the other packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", pool.root / "venv"], check=True)
    (packages,) = pool.root.glob("venv/lib/*/site-packages")
    for package in Path(pytest.__file__).parents[1].iterdir():
        if not package.name.startswith(ABSENT) and package.name != "jobwise":
            (packages / package.name).symlink_to(package)
    (packages / "jobwise").symlink_to(Path(jobwise.__file__).parent)
    (program := pool.root / "venv/bin/jobwise").write_text(
        f'#!/bin/sh\nexec {pool.root}/venv/bin/python -P -m jobwise "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setattr("support.pool.JOBWISE", str(program))
    return pool


def test_gdb_gives_a_crash_its_line(bare):
    need("gdb")
    told = bare.why(bare.finish("--", build(bare.folder, "crash.c", CRASH)))
    top = told["frames"][0]
    assert told["cause"] == "null-dereference"
    assert [frame["function"] for frame in told["frames"]][:2] == ["store", "main"]
    assert (top["line"], top["source"], top["variables"]) == (
        line_of(CRASH, "here"),
        "*cell = 1; /* here */",
        {},
    )


def test_a_log_is_read(bare):
    assert bare.why(CHECKOUT / "examples/slurm-123.out")["cause"] == "numerical-instability"
