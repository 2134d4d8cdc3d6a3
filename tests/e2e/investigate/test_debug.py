"""`jobwise debug` with the real gdb."""

import os
import signal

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


RANKS = """
#include <mpi.h>
static void gather(int *cell, int rank) { *cell = rank; }
static void scatter(int *cell, int rank) { *cell = -rank; }
int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Finalize();
    if (rank == 1) gather(0, rank);
    if (rank > 1) scatter(0, rank);
}
"""


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_each_rank_that_crashed_can_be_opened(shell, mpi):
    need("gdb")
    program = build(shell.folder, "ranks.c", RANKS, compiler=f"mpicc.{mpi}")
    shell.pool.start(4)
    # The launcher hears of no crash, so it stops no rank before that rank's own.
    shell("run", "--ranks", 4, "--", f"mpirun.{mpi}", "sh", "-c", f"{program}; true")
    opened = {n: shell("debug", 1, "--rank", n, "-batch", "-ex", "bt") for n in range(4)}
    assert "Rank 0 has no snapshot. Ranks that have: 1, 2, 3." in opened[0].stderr
    assert "gather (cell=0x0, rank=1)" in opened[1].stdout
    for asked, other in ((2, 3), (3, 2)):
        shared = f"the values that gdb shows are rank {other}'s" in opened[asked].stderr
        assert f"scatter (cell=0x0, rank={other if shared else asked})" in opened[asked].stdout


CRASHES_WHEN_STOPPED = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static void tidy_up(int number) { *(volatile int *)0 = number; }
int main(void) {
    signal(SIGTERM, tidy_up);
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    pause();
}
"""


@pytest.mark.parametrize("stopper", ["cancel", "a signal to record", "a signal to the program"])
def test_a_crash_that_only_followed_a_stop_is_not_opened(shell, stopper):
    program = build(shell.folder, "untidy.c", CRASHES_WHEN_STOPPED)
    if stopper == "cancel":
        job = shell.pool.submit("--", program)
        shell.pool.pid_from("pid")
        shell("cancel", job, status=0)
        shell("wait", job)
    else:
        job = shell.record
        record = shell.pool.spawn("record", "--dir", job, "--", program)
        pid = shell.pool.pid_from("pid")
        os.kill(record.pid if stopper == "a signal to record" else pid, signal.SIGTERM)
        record.communicate()
    said = shell("debug", job, "-batch", status=2).stderr
    assert "untidy crashed only after the job had been told to stop" in said
    assert os.path.isfile(said.partition(f"gdb {program} ")[2].strip())
