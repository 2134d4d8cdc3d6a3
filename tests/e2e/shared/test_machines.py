"""A shared pool on several machines, started by the commands in its systemd units."""

import configparser
import shlex
import subprocess
from pathlib import Path

import pytest
from support import CHECKOUT
from support.cluster import SERVER, Cluster
from support.machine import build, eventually, is_running
from support.users import ADA, BOB, Member, need_other_users

UNITS = CHECKOUT / "deploy"
PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("%d\n", getuid());
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank) *(volatile int *)0 = 1;
    MPI_Finalize();
}
"""


@pytest.fixture
def cluster():
    need_other_users()
    made = Cluster()
    made.root.chmod(0o755)
    yield made
    made.close()


def start_unit(cluster, machine, unit, *more):
    """With the unit's paths moved into the test's folder."""
    parser = configparser.ConfigParser()
    parser.read(UNITS / unit)
    service = parser["Service"]
    _, *words = shlex.split(service["ExecStart"])
    assert service["PIDFile"] in words
    moved = [cluster.root / Path(word).name if word.startswith("/") else word for word in words]
    cluster.on(machine, *moved, *more, status=0)
    assert is_running(int((cluster.root / Path(service["PIDFile"]).name).read_text()))


def test_a_users_mpi_job_runs_as_that_user_on_every_node(cluster):
    start_unit(cluster, SERVER, "jobwise.service", "--cpus", 0, "--listen", cluster.address(SERVER))
    (cluster.root / "jobwise-join.json").write_bytes((cluster.home / "join.json").read_bytes())
    for name in ("n1", "n2"):
        cluster.machine(name)
        start_unit(cluster, name, "jobwise-worker.service", "--cpus", 1)
    ada, bob = Member(cluster, ADA), Member(cluster, BOB)
    solver = build(cluster.folder, "solver.c", PROGRAM, compiler="mpicc.openmpi")
    done = ada("run", "--nodes", 2, "--", "mpirun.openmpi", solver, shell=f"cd {ada.folder}")
    assert done.stdout.split() == [str(ADA)] * 2, done
    why = ada.why(1)
    assert (why["cause"], why["node"], why["frames"][0]["function"]) == (
        "null-dereference",
        "n2",
        "main",
    )
    assert ada("logs", 1, status=0).stdout.split()[:2] == [str(ADA)] * 2

    (bob.folder / "in").write_text("carried\n")
    (bob.folder / "t.sub").write_text(
        "executable = /bin/cp\narguments = in out\ntransfer_input_files = in\n"
        "should_transfer_files = YES\nqueue\n"
    )
    bob("run", "t.sub", shell=f"cd {bob.folder}", status=0)
    assert (bob.folder / "out").stat().st_uid == BOB

    def kept():
        find = ["find", cluster.local, "-path", "*/users/*/jobs/1"]
        return [name for name in ("n1", "n2") if printed([*cluster.enter(name), *find])]

    def printed(argv):
        return subprocess.run(argv, capture_output=True).stdout

    assert kept() == ["n1", "n2"]
    ada("clean", 1, status=0)
    eventually(lambda: not kept())
