"""Measures MPI inside a job against the same `mpirun` outside, in the same run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import pool, summary

ROUNDS = 61  # in a virtual machine, single rounds differ by half
PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank, turns = argc > 1 ? 1000000 : 0;
    char byte = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    for (int turn = 0; turn < 2 * turns; turn++)
        if (turn % 2 == rank) MPI_Send(&byte, 1, MPI_CHAR, !rank, 0, MPI_COMM_WORLD);
        else MPI_Recv(&byte, 1, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (turns && !rank) printf("%g\n", (MPI_Wtime() - began) / turns / 2);
    MPI_Finalize();
}
"""
# It times mpirun from beside it, in the same way inside the job and outside.
TIMED = 'began=$(date +%s%N); "$@"; echo $(($(date +%s%N) - began))'


def outside(command: list[str]) -> float:
    return float(subprocess.check_output(command, stdin=subprocess.DEVNULL))


def compare(mpi: str) -> None:
    launcher = f"mpirun.{mpi}"
    crowd = ["--oversubscribe", "--bind-to", "none"] if mpi == "openmpi" else []
    start = ["sh", "-c", TIMED, "sh", launcher, *crowd, "-np", "4", "./pingpong"]
    latency = [launcher, "--bind-to", "core", "-np", "2", "./pingpong", "go"]
    for what, command, ranks in (
        ("mpirun of 4 ranks", start, 4),
        ("ping-pong latency", latency, 2),
    ):
        with pool(ranks) as client:
            Path("pingpong.c").write_text(PROGRAM)
            subprocess.run([f"mpicc.{mpi}", "-O2", "pingpong.c", "-o", "pingpong"], check=True)
            ratios = []
            for _ in range(ROUNDS):
                job = client.submit(command, ranks=ranks, error="none")
                job.wait()
                ratios.append(float(job.logs()) / outside(command))
        print(f"{mpi}, {what}, inside over outside: {summary(ratios, '.3f')}")


if __name__ == "__main__":
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(
        OMPI_MCA_btl="self,vader", OMPI_MCA_pml="ob1", OMPI_MCA_oob_tcp_if_include="lo"
    )
    os.environ.update(UCX_TLS="self,sm")
    installed = [mpi for mpi in ("openmpi", "mpich") if shutil.which(f"mpicc.{mpi}")]
    if not installed:
        sys.exit("This needs mpicc.openmpi or mpicc.mpich.")
    for each in installed:
        compare(each)
