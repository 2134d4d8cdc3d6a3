import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, Output, Step
from jobwise.model.failure.trace import Process, ProcessEnd, Signal, Trace

ABORT = "MPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD\nwith errorcode 4.\n"
NO_CONNECTION = "WARNING: Open MPI failed to TCP connect to a peer MPI process.  This\n"


@pytest.mark.parametrize(
    ("output", "cause"),
    [(ABORT + NO_CONNECTION, "mpi-abort"), (NO_CONNECTION + ABORT, "network-failure")],
)
def test_of_an_abort_and_a_lost_connection_the_earlier_is_the_cause(output, cause):
    ends = (
        ProcessEnd(Process(21, 10, argv=("solver",), rank=1), 1, 4),
        ProcessEnd(Process(10, argv=("mpirun",)), 2, 4),
    )
    step = Step("n1", 0, 2, 10, 4, trace=Trace(ends=ends), output=(Output(output),))
    assert diagnose(Evidence("1", steps=(step,))).cause == cause


@pytest.mark.parametrize(
    ("reason", "cause"), [("Other MPI error", "mpi-no-finalize"), ("Invalid rank", "mpi-error")]
)
@pytest.mark.parametrize("how", [{"exit_code": 15}, {"signal": Signal(9)}])
def test_a_call_that_fails_after_a_rank_has_left_only_follows_from_that(reason, cause, how):
    output = (
        "[17.99] [n1:21:0] mm_sysv.c:57 UCX ERROR shmat(shmid=5) failed: Invalid argument\n"
        f"Abort(15) on node 1 (rank 1 in comm 0): Fatal error in PMPI_Send: {reason}\n"
    )
    ends = (
        ProcessEnd(Process(22, 10, argv=("solver",), rank=2), 1, 0),
        ProcessEnd(Process(21, 10, argv=("solver",), rank=1), 1.1, **how),
        ProcessEnd(Process(10, argv=("mpirun",)), 1.2, 15),
    )
    step = Step("n1", 0, 2, 10, 15, trace=Trace(ends=ends), output=(Output(output),))
    assert diagnose(Evidence("1", steps=(step,))).cause == cause
