"""`jobwise shell`, as typed in a real terminal."""

import pytest
from support.cluster import Cluster
from support.machine import build, line_of, need
from support.terminal import CTRL_C, CTRL_Z, Session

INNER = r"inner\$ "
CRASHES = """\
int main(int count, char **words) {
    int *cell = 0, zero = 0;
    if (count > 1)
        return count / zero;  // second
    *cell = 1;  // first
}
"""
RANK_CRASHES = """\
#include <mpi.h>
int main(int count, char **words) {
    int rank, *cell = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1)
        *cell = 1;  // here
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""


def test_each_crash_is_explained_on_the_spot_and_the_session_goes_on(pool, user):
    build(pool.folder, "crashes.c", CRASHES)
    user.enter("jobwise shell --time 10m")
    assert "This shell is job 1, with 1 CPU, for 10 min." in user.expect(INNER)
    user.enter("./crashes")
    shown = user.expect(r"jobwise debug 1[\s\S]*" + INNER)
    assert "crashes dereferenced a null pointer." in shown
    assert f"crashes.c:{line_of(CRASHES, 'first')}" in shown
    user.enter("false; sh -c './crashes again; true'")
    shown = user.expect(r"jobwise debug 1[\s\S]*" + INNER)
    assert "divided an integer by zero" in shown
    assert "null pointer" not in shown
    assert pool.why(1)["cause"] == "arithmetic-error"
    user.enter("exit 3")
    shown, status = user.finish()
    assert status == 3
    assert "Job 1" not in shown


def test_ctrl_c_and_ctrl_z_are_for_the_command_that_was_typed(pool, user):
    user.enter("jobwise shell")
    user.expect(INNER)
    user.enter("sh -c 'echo job $JOBWISE_JOB_ID; exec sleep 600'")
    user.expect("job 1")
    user.type(CTRL_Z)
    user.expect(r"Stopped[\s\S]*" + INNER)
    user.enter("kill %1; sh -c 'echo pid=$$; exec sleep 600'")
    user.await_asleep()
    user.type(CTRL_C)
    user.expect(INNER)
    user.enter("exit")
    assert user.finish()[1] == 130
    assert pool.show(1)["state"] == "failed"


def test_the_time_limit_ends_a_shell_and_says_so(pool, user):
    user.enter("jobwise shell --time 1s")
    shown, status = user.finish()
    assert status == 124
    assert "reached its time limit of 1 s" in shown
    assert pool.show(1)["signal"] == 1  # it did not have to be killed


def test_without_a_terminal_it_reads_commands(pool):
    done = pool("shell", input="echo job $JOBWISE_JOB_ID; exit 4", status=4)
    assert done.stdout == "job 1\n"


@pytest.fixture
def cluster():
    made = Cluster()
    yield made
    made.close()


def test_a_shell_on_two_other_machines_explains_a_crash_on_the_second(cluster):
    need("mpirun.openmpi")
    build(cluster.folder, "ranks.c", RANK_CRASHES, compiler="mpicc.openmpi")
    cluster.listen()
    cluster.add("n1", "n2", cpus=1)
    user = Session(cluster)
    try:
        user.enter("jobwise shell --nodes 2")
        user.expect(INNER)
        user.resize(40, 120)
        user.enter("until stty size | grep 120; do :; done; hostname")
        user.expect(r"40 120\s+n1\s")
        user.enter("mpirun.openmpi ./ranks")
        shown = user.expect(r"jobwise debug 1[\s\S]*" + INNER)
        assert "Rank 1 on n2 dereferenced a null pointer." in shown, shown
        assert f"ranks.c:{line_of(RANK_CRASHES, 'here')}" in shown
        user.enter("mpirun.openmpi hostname | sort; exit")
        shown, status = user.finish()
        assert "n1\nn2\n" in shown
        assert status == 0
    finally:
        user.close()
