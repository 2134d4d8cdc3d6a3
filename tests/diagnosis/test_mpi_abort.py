import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.evidence import Evidence, Output, Step
from jobwise.model.trace import Process, ProcessEnd, Trace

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
