"""Reading a core file that nobody watched being made."""

import gzip
import os
import pathlib
import random
import shutil
import signal
import subprocess

import pytest
from support.machine import build, line_of, need
from support.recording import Keeper, own_frames, values

from jobwise.model.errors import InvalidRequest
from jobwise.model.secrets.hiding import hidden
from jobwise.symbols.corefile import CoreFile
from jobwise.symbols.cores import read_core
from jobwise.system.elf import BadElf

SOURCE = """
#include <assert.h>
#include <signal.h>
#include <stdlib.h>
void report(int number) { signal(number, SIG_DFL); raise(number); }
int main(int argc, char **argv) {
    char *token = getenv("MY_TOKEN");
    int *cell = 0;
    assert(argc < 3); /* CHECK */
    if (argc == 2) sigaction(SIGSEGV, &(struct sigaction){report, .sa_flags = SA_NODEFER}, 0);
    return *cell; /* HERE */
}
"""


@pytest.fixture
def program(tmp_path):
    return build(tmp_path, "crash.c", SOURCE)


def full_core(program, *arguments):
    """The kernel's, or gdb's where this machine hands cores to a service."""
    env = {"PATH": os.environ["PATH"], "MY_TOKEN": "qwzk-83hf92jd02kd7"}
    if not pathlib.Path("/proc/sys/kernel/core_pattern").read_text().startswith(("|", "@", "/")):
        dump = ["sh", "-c", 'ulimit -c unlimited; exec "$@"', "sh", program, *arguments]
        subprocess.run(dump, cwd=program.parent, env=env, capture_output=True)
    if not list(program.parent.glob("core*")):
        need("gdb")
        steps = ["run", *(["continue"] if len(arguments) == 1 else []), "gcore core"]
        gdb = ["gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), "--args"]
        subprocess.run(
            [*gdb, program, *arguments], cwd=program.parent, env=env, capture_output=True
        )
    return next(program.parent.glob("core*"))


def test_a_full_core(program):
    snapshot = read_core(str(full_core(program)))
    frame = snapshot.stacks[0].frames[0]
    assert (snapshot.signal.number, snapshot.signal.address) == (signal.SIGSEGV, 0)
    assert (snapshot.process.executable, snapshot.problem) == (str(program), None)
    assert (frame.line, snapshot.stack_region.path) == (line_of(SOURCE, "HERE"), "[stack]")
    assert values(frame)["cell"] == "NULL"
    assert values(hidden(snapshot).stacks[0].frames[0])["token"] == '"[hidden]"'


def test_a_handler_that_raised_the_signal_again_is_left_out(program):
    snapshot = read_core(str(full_core(program, "handle")))
    assert snapshot.stacks[0].frames[0].line == line_of(SOURCE, "HERE")


def test_our_own_core(program):
    with Keeper(program.parent) as keeper:
        (recorded,) = keeper.run(program, "a", "b")[1].snapshots
    snapshot = read_core(recorded.core)
    assert snapshot.stacks == recorded.stacks
    assert own_frames(snapshot.stacks[0], program)[0].line == line_of(SOURCE, "CHECK")
    assert "argc < 3" in snapshot.abort_message


def test_a_moved_or_rebuilt_program(program):
    core = str(full_core(program))
    moved = shutil.move(program, program.parent / "moved")
    assert "missing" in read_core(core).problem
    assert read_core(core, str(moved)).stacks[0].frames[0].line == line_of(SOURCE, "HERE")
    build(program.parent, "crash.c", "int main(void) { return 0; }")
    snapshot = read_core(core)
    assert "rebuilt" in snapshot.problem
    assert snapshot.stacks[0].frames[0].line is None


def test_files_that_are_not_cores(program, tmp_path):
    data = full_core(program).read_bytes()
    os.mkfifo(tmp_path / "pipe")
    for name, content in {"empty": b"", "stub": data[:300], "packed": gzip.compress(data)}.items():
        (tmp_path / name).write_bytes(content)
    for name, message in {
        "absent": "No such file",
        "pipe": "not a file",
        "empty": "is empty",
        "stub": "cut short",
        "packed": "gzip -d",
        "crash": "not a core",
        "crash.c": "not a 64-bit little-endian ELF",
    }.items():
        with pytest.raises(InvalidRequest, match=message):
            read_core(str(tmp_path / name))


def test_damaged_headers_raise_nothing_but_bad_elf(program, tmp_path):
    data, chance, refused = full_core(program).read_bytes()[:20000], random.Random(1), 0
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(20):
            damaged[chance.randrange(4000)] = chance.randrange(256)
        (tmp_path / "damaged").write_bytes(damaged)
        with open(tmp_path / "damaged", "rb") as file:
            try:
                CoreFile(file.fileno())
            except BadElf:
                refused += 1
    assert 0 < refused < 300
