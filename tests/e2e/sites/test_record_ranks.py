"""`jobwise record` around each rank of real Open MPI and MPICH."""

import subprocess

import pytest
from support.machine import build, line_of, need
from support.pool import JOBWISE

PROGRAM = r"""
#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, *cell = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == atoi(argv[1])) *cell = 1; /* here */
    if (rank == -atoi(argv[1])) exit(3);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_the_ranks_share_one_folder_and_one_explanation(pool, mpi):
    need(f"mpirun.{mpi}")
    build(pool.folder, "ring.c", PROGRAM, compiler=f"mpicc.{mpi}")

    def launch(faulty):
        crowd = ["--oversubscribe"] * (mpi == "openmpi")
        argv = [f"mpirun.{mpi}", *crowd, "-np", "3", JOBWISE, "record", "--", "./ring", faulty]
        options = {"cwd": pool.folder, "env": pool.env, "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, capture_output=True, text=True, **options)

    healthy = launch("9")
    assert (healthy.returncode, healthy.stderr) == (0, "")
    assert not list(pool.folder.glob("jobwise-*"))

    failed = launch("1")
    assert failed.returncode != 0
    assert failed.stderr.count("The job (ring) failed") == 1
    assert f"ring.c:{line_of(PROGRAM, 'here')}" in failed.stderr
    (folder,) = pool.folder.glob("jobwise-*")
    told = pool.why(folder)
    assert (told["cause"], told["rank"], told["also"]) == ("null-dereference", 1, [])

    assert launch("-2").stderr.count("The job (ring) failed") == 1
    (later,) = set(pool.folder.glob("jobwise-*")) - {folder}
    told = pool.why(later)
    assert (told["cause"], told["rank"]) == ("nonzero-exit", 2)
