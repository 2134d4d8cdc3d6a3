"""Real MPI jobs, under both families of launcher: which rank failed, and which only followed."""

import os
import subprocess

import pytest
from support.machine import build, line_of, need

PROGRAM = """
#include <mpi.h>
#include <stdlib.h>
int crash(MPI_Comm c, int key, void *value, void *state) { return *(int *)value; } // callback
int main(int argc, char **argv) {
    int rank, key, *cell = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2) { %s } // here
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""
EXCHANGE = """
#include <mpi.h>
int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long step = 0;; step++) {
        if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
}
"""
LEAVES = """
#include <fcntl.h>
#include <mpi.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank, pids[2], pid = getpid(), cells[500] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Allgather(&pid, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
    struct pollfd other = {syscall(SYS_pidfd_open, pids[!rank], 0), POLLIN};
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        // cat holds this rank's socket open, so that MPICH's mpirun lets the other get to its send.
        char *cat[] = {"cat", "held", NULL};
        if (!vfork()) execvp("cat", cat);
        _exit(0);
    }
    open("held", O_WRONLY);
    poll(&other, 1, -1);
    while (!MPI_Send(cells, 500, MPI_INT, 0, 0, MPI_COMM_WORLD));
    return 1;
}
"""
OUTLIVES = """
#include <mpi.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
void outlive(int pid) {
    struct pollfd other = {syscall(SYS_pidfd_open, pid, 0), POLLIN};
    if (other.fd >= 0) poll(&other, 1, -1);
}
int main(int argc, char **argv) {
    int rank, orphan, first = getpid();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    if (rank == 0) return 0;
    outlive(first);
    FILE *shell = popen("(while kill -0 $$; do :; done; exec true) 2>&- & echo $!", "r");
    fscanf(shell, "%d", &orphan);
    pclose(shell);
    outlive(orphan);
    raise(SIGKILL);
}
"""
HERE = f"halo.c:{line_of(PROGRAM, '// here')}"
SILENT_ABORT = [("mpi-abort", None), ("nonzero-exit", 2)]  # the rank may exit before it is killed


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, why, tmp_path):
    launcher = f"mpirun.{request.param}"
    need(launcher)
    options = ["--allow-run-as-root", "--oversubscribe"] if request.param == "openmpi" else []

    def run(source, ranks=4, **limits):
        program = build(tmp_path, "halo.c", source, compiler=f"mpicc.{request.param}")
        return why(launcher, *options, "-n", str(ranks), program, **limits)

    return run


def test_the_rank_that_crashed_is_named_and_the_others_followed(mpi):
    told = mpi(PROGRAM % "*cell = 1;")
    assert (told["cause"], told["rank"], told["place"]) == ("null-dereference", 2, HERE)
    assert "Ranks 0-1, 3 were stopped by mpirun afterwards." in told.text
    assert told["also"] == []


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("exit(3);", "nonzero-exit"),
        ("MPI_Abort(MPI_COMM_WORLD, 7);", "mpi-abort"),
        ("MPI_Send(&key, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);", "mpi-error"),
        ("exit(0);", "mpi-no-finalize"),
    ],
)
def test_the_rank_that_gave_up_is_named(mpi, tmp_path, statement, cause):
    told = mpi(PROGRAM % statement)
    (output,) = tmp_path.glob("*.out")
    said, right = output.read_text(), [(cause, 2)]
    if "show_help.c" in said:  # Open MPI 4 sometimes loses its own message
        right.append(("nonzero-exit", 2))
    elif not said and cause in ("mpi-abort", "mpi-error"):  # and so does MPICH
        right = SILENT_ABORT
    assert (told["cause"], told["rank"]) in right


@pytest.mark.parametrize(
    ("statement", "right"),
    [("MPI_Abort(MPI_COMM_WORLD, 7);", SILENT_ABORT), ("raise(9);", [("killed", 2)])],
)
def test_an_abort_whose_message_is_lost_is_told_from_a_kill(why, tmp_path, statement, right):
    need("mpirun.mpich")
    source = "#include <signal.h>" + PROGRAM % statement
    program = build(tmp_path, "halo.c", source, compiler="mpicc.mpich")
    told = why("sh", "-c", 'exec mpirun.mpich -n 3 "$0" >/dev/null 2>&1', program)
    assert (told["cause"], told["rank"]) in right


def test_a_rank_that_leaves_before_the_first_message_is_blamed_for_its_failure(why, tmp_path):
    need("mpirun.mpich")
    os.mkfifo(tmp_path / "held")
    program = build(tmp_path, "halo.c", LEAVES, compiler="mpicc.mpich")
    told = why("mpirun.mpich", "-n", "2", program)
    assert (told["cause"], told["rank"]) == ("mpi-no-finalize", 0)
    assert "Rank 1 then failed to reach rank 0." in told.text


def test_a_kill_is_blamed_on_neither_a_finished_rank_nor_an_orphan(mpi):
    told = mpi(OUTLIVES, ranks=2)
    assert (told["cause"], told["rank"]) == ("killed", 1)


def test_nor_on_a_finished_rank_of_a_static_mpi(why, tmp_path):
    need("mpirun.mpich")
    static = "-l:libmpich.a", "-lucp", "-lucs", "-lhwloc", "-lm", "-Wl,--as-needed"
    program = build(tmp_path, "halo.c", OUTLIVES, *static, compiler="mpicc.mpich")
    assert b"libmpich.so" not in program.read_bytes()
    subprocess.run(["strip", "-o", "stripped", program], cwd=tmp_path, check=True)
    for each in (program, "./stripped"):
        told = why("mpirun.mpich", "-n", "2", each)
        assert (told["cause"], told["rank"], told["confidence"]) == ("killed", 1, "certain")


def test_a_crash_inside_finalize_says_that_the_work_was_done(mpi):
    hook = "MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, crash, &key, 0);"
    told = mpi(PROGRAM % f"{hook} MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);")
    assert (told["cause"], told["rank"]) == ("null-dereference", 2)
    assert "own work had reached its end" in told.text


def test_a_bad_buffer_crashes_inside_the_library(mpi):
    told = mpi(PROGRAM % "MPI_Allreduce((int *)8, &key, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);")
    assert (told["cause"], told["place"]) == ("null-dereference", HERE)
    assert "inside the MPI library" in told.text


def test_a_crash_of_the_launcher_is_not_blamed_on_the_program(why, tmp_path):
    need("mpirun.mpich")
    source = "__attribute__((constructor)) void fail(void) { *(volatile int *)8 = 1; }"
    faulty = build(tmp_path, "faulty.c", source, "-shared", "-fPIC")
    told = why("env", f"LD_PRELOAD={faulty}", "mpirun.mpich", "-n", "1", "true")
    assert told["cause"] == "null-dereference"
    assert "in the launcher itself" in told.text


def test_a_deadlock_groups_the_ranks(mpi):
    receive = "MPI_Recv(&key, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);"
    told = mpi(PROGRAM % receive, time="5s")
    assert told["cause"] == "hang"
    assert "ranks 0-1, 3 in MPI_Barrier" in told.text
    assert f"rank 2 in MPI_Recv at {HERE}" in told.text


def test_ranks_that_wait_for_a_working_one_are_no_hang(mpi):
    assert mpi(PROGRAM % "for (;;);", ranks=3, time="3s")["cause"] == "time-limit"


def test_ranks_that_only_trade_messages_are_never_called_a_likely_hang(mpi):
    told = mpi(EXCHANGE, ranks=2, time="2s")
    assert (told["cause"], told["confidence"]) in [("time-limit", "certain"), ("hang", "possible")]
