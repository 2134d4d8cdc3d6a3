"""`jobwise debug` with the real gdb."""

import os

import pytest
from support.machine import build, line_of, need

SOURCE = """
static void update(int *cell, int value) {
    *cell = value; /* here */
}
int main(void) { update(0, 4711); }
"""


@pytest.fixture
def crashed(shell):
    need("gdb")
    program = build(shell.folder, "heat.c", SOURCE)
    shell.recorded(program, shell="ulimit -c 0")
    return program


def test_gdb_opens_at_the_crash_and_its_status_is_ours(shell, crashed):
    os.utime(crashed)  # newer, but the same build
    commands = ("-ex", "bt", "-ex", "show environment DEBUGINFOD_URLS", "-ex", "quit 7")
    done = shell("debug", shell.record, "-batch", *commands, env={"DEBUGINFOD_URLS": "file:///x"})
    assert done.returncode == 7
    assert f"update (cell=0x0, value=4711) at heat.c:{line_of(SOURCE, 'here')}" in done.stdout
    assert "DEBUGINFOD_URLS = \n" in done.stdout
    assert "rebuilt" not in done.stderr


def test_it_warns_of_a_program_that_was_rebuilt_or_removed(shell, crashed):
    build(shell.folder, "heat.c", SOURCE.replace("4711", "1"))
    assert f"{crashed} was rebuilt" in shell("debug", shell.record, "-batch").stderr
    crashed.unlink()
    assert f"{crashed} is gone" in shell("debug", shell.record, "-batch").stderr


def refusal(shell, *arguments, **options):
    done = shell("debug", shell.record, *arguments, **options)
    assert done.returncode == 2
    return done.stderr


@pytest.mark.usefixtures("crashed")
def test_it_says_what_is_missing(shell):
    assert "gdb is not installed" in refusal(shell, env={"PATH": "/nowhere"})
    assert "Rank 3 has no snapshot" in refusal(shell, "--rank", "3")
    (core,) = (p for p in shell.record.rglob("*") if p.is_file() and p.read_bytes()[1:4] == b"ELF")
    core.unlink()
    assert "is gone or cannot be read" in refusal(shell)


def test_a_job_that_did_not_crash_has_no_snapshot(shell):
    shell.recorded("false")
    assert "only when a process crashes" in refusal(shell)
