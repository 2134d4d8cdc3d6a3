"""`jobwise why` on the core file of a crash that nobody watched."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support.machine import build, line_of, need

REPORTER = """
#include <signal.h>
#include <stdlib.h>
static void report(int number) { signal(number, SIG_DFL); raise(number); }
int main(int argc, char **argv) {
    char *token = getenv("LAB_TOKEN");
    long *cell = (long *)strtoul(argv[1], 0, 0);
    if (argc > 2) sigaction(SIGSEGV, &(struct sigaction){report, .sa_flags = atoi(argv[2])}, 0);
    if (argc > 3) raise(SIGSEGV);
    return *cell; /* here */
}
"""
TOKEN = "qwzk-83hf92jd02kd7"
SA_NODEFER = 0x40000000

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 signal frames")


def core_of(pool, *command, signals=1):
    """The kernel's, or gdb's at the last of `signals` where cores are handed to a service."""
    command = list(map(str, command))
    where = {"cwd": pool.folder, "env": pool.env | {"LAB_TOKEN": TOKEN}, "capture_output": True}
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith(("|", "@", "/")):
        subprocess.run(["sh", "-c", 'ulimit -c unlimited && exec "$@"', "sh", *command], **where)
    if not list(pool.folder.glob("core*")):
        need("gdb")
        steps = ["run", *["continue"] * (signals - 1), "gcore core"]
        gdb = ["gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), "--args"]
        subprocess.run([*gdb, *command], **where)
    return next(pool.folder.glob("core*"))


def test_a_core_gives_the_cause_and_the_line_even_after_the_program_moved(pool):
    program = build(pool.folder, "probe.c", REPORTER)
    core, place = core_of(pool, program, 0), f"probe.c:{line_of(REPORTER, 'here')}"
    said = pool("why", core, "--verbose", status=0).stdout
    assert "dereferenced a null pointer" in said
    assert place in said
    assert "cell = NULL" in said
    assert TOKEN not in said
    moved = program.rename(pool.folder / "moved")
    assert f"{program} is missing" in pool("why", core, status=0).stdout
    assert pool.json("why", core, "--program", moved)["place"] == place


@x86_only
@pytest.mark.parametrize("flags", [0, SA_NODEFER], ids=["handler returned", "inside handler"])
@pytest.mark.parametrize(
    ("address", "words"),
    [(8, "null pointer"), (0x7654321, "at 0x7654321"), (1 << 62, "pointer that is garbage")],
)
def test_a_fault_that_a_handler_raised_again_is_still_the_cause(pool, flags, address, words):
    program = build(pool.folder, "probe.c", REPORTER)
    told = pool.why(core_of(pool, program, address, flags, signals=2))
    assert words in told["summary"]
    assert told["frames"][0]["line"] == line_of(REPORTER, "here")


def test_a_signal_that_was_only_ever_raised_gets_no_fault(pool):
    program = build(pool.folder, "probe.c", REPORTER)
    told = pool.why(core_of(pool, program, 0, 0, "raise", signals=2))
    assert told["cause"] != "null-dereference"
    assert told["confidence"] == "possible"


@x86_only
def test_gfortrans_handler_does_not_hide_the_cause(pool):
    program = build(pool.folder, "grid.f90", "integer, pointer :: p => null()\np = 1\nend\n")
    told = pool.why(core_of(pool, program, signals=2))
    assert (told["cause"], told["place"]) == ("null-dereference", "grid.f90:2")


@x86_only
def test_nor_does_a_handler_with_a_stack_of_its_own(pool):
    crash = [sys.executable, "-X", "faulthandler", "-c", "import ctypes; ctypes.string_at(8)"]
    assert pool.why(core_of(pool, *crash, signals=2))["cause"] == "null-dereference"
