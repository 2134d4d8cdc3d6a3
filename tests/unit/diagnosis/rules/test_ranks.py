import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, Output, Step, Stop
from jobwise.model.failure.trace import Frame, Process, ProcessEnd, Signal, Snapshot, Stack, Trace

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


SHMAT = "[17.99] [n1:21   :0]  mm_sysv.c:57   UCX  ERROR shmat(shmid=5) failed: Invalid argument\n"
IN_INIT = """\
[17.98] [n1:21:0] mm_posix.c:219 UCX ERROR open(file_name=/proc/20/fd/9 flags=0x0) failed: \
No such file or directory
[17.99] [n1:21:0] mm_ep.c:171 UCX ERROR mm ep failed to connect to remote FIFO id 0x1: \
Shared memory error
Abort(876203535) on node 1 (rank 1 in comm 0): Fatal error in internal_Init: Other MPI error
initial_address_exchange(145).:  ucx function returned with failed status(Shared memory error)
"""
READ = "[n1:00021] Read -1, expected 400000, errno = 3\n"
NO_GRID = "ERROR: cannot open grid.dat: No such file or directory\n"
KILL = Signal(9)


def rank(number):
    return Process(20 + number, 10, argv=("solver",), rank=number, launcher="hydra")


def end(number, at, how, began=0.5, **facts):
    ending = {"signal": how} if isinstance(how, Signal) else {"exit_code": how}
    return ProcessEnd(rank(number), at, began=began, **ending, **facts)


def told(output, *ends, status=15):
    launcher = [ProcessEnd(Process(10, argv=("mpirun",)), 9, status, began=0.5)] if status else []
    trace = Trace(ends=(*ends, *launcher))
    step = Step("n1", 0, 9, 10, status, trace=trace, output=(Output(output),))
    return diagnose(Evidence("1", steps=(step,)))


@pytest.mark.parametrize(
    ("how", "cause"), [(0, "mpi-no-finalize"), (3, "nonzero-exit"), (KILL, "killed")]
)
@pytest.mark.parametrize("output", [SHMAT, IN_INIT, READ], ids=["shmat", "init", "read"])
@pytest.mark.parametrize(
    "others",
    [[end(1, 1.1, 15)], [end(1, 1.1, KILL), end(2, 1.1, KILL)], [end(1, 8, 15)], []],
    ids=["exits", "killed", "later", "unrecorded"],
)
def test_a_transports_error_follows_from_the_end_of_its_peer(how, cause, output, others):
    found = told(output, end(0, 1, how, mpi="unfinalized"), *others)
    assert (found.cause, found.rank) == (cause, 0)
    assert found.also[-1].summary.endswith("then failed to reach rank 0.")


@pytest.mark.parametrize(
    ("output", "ends", "status", "blamed"),
    [
        (NO_GRID, [end(0, 1, 0), end(1, 2, 2)], 2, ("missing-file", 1)),
        (NO_GRID, [end(0, 1, 0), end(1, 2, 2)], 0, ("missing-file", 1)),
        (SHMAT + NO_GRID, [end(0, 1, 2), end(1, 2, 15)], 2, ("missing-file", 0)),
        (SHMAT, [end(0, 0.2, 0, began=0), end(1, 2, 15)], 15, ("network-failure", 1)),
    ],
    ids=["alone", "mpirun-exits-0", "first", "after-a-good-launch"],
)
def test_a_rank_that_failed_by_itself_is_still_blamed(output, ends, status, blamed):
    found = told(output, *ends, status=status)
    assert (found.cause, found.rank) == blamed


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        ([end(0, 1, 0)], "mpi-no-finalize"),
        ([end(0, 1, 3)], "nonzero-exit"),
        ([end(1, 1, 0), end(0, 1.1, 0)], "hang"),  # those of an earlier launch
        ([end(0, 1, 0, mpi="finalized")], "hang"),
        ([end(0, 1, 0, is_descendant=True)], "hang"),
    ],
)
def test_ranks_that_wait_for_one_that_has_ended_are_no_deadlock(ends, cause):
    frames = (Frame("PMPI_Init", module="/usr/lib/libmpich.so.12"), Frame("main", "solver.c", 3))
    samples = tuple((Snapshot(rank(1), at, "sample", None, (Stack(21, frames),)),) for at in (7, 8))
    trace = Trace(ends=tuple(ends), samples=samples)
    step = Step("n1", 0, 9, 10, None, 15, stop=Stop("time-limit", 8.5), trace=trace)
    assert diagnose(Evidence("1", steps=(step,))).cause == cause


FIFO = "[17.99] [n1:21:0] mm_ep.c:171 UCX ERROR mm ep failed to connect to remote FIFO id 0x1\n"
TIMED_OUT = """\
Abort(745607951) on node 1 (rank 1 in comm 0): Fatal error in internal_Send: Other MPI error
MPIDI_UCX_send(83): returned failed request in UCX netmod(ucx_send.h 83 \
MPIDI_UCX_send Endpoint timeout)
"""


@pytest.mark.parametrize("mpi", ["finalized", "unused"])
@pytest.mark.parametrize(
    ("output", "how", "status", "blamed"),
    [("", KILL, 9, ("killed", 1)), (FIFO, 1, 1, ("nonzero-exit", 1)), (FIFO, 0, 0, ("ok", None))],
    ids=["killed", "cut-off", "healthy"],
)
def test_a_rank_that_finished_properly_is_never_blamed(mpi, output, how, status, blamed):
    found = told(output, end(0, 1, 0, mpi=mpi), end(1, 2, how, mpi=mpi), status=status)
    assert (found.cause, found.rank) == blamed


@pytest.mark.parametrize(
    "ends",
    [
        [end(0, 1, KILL), end(1, 1.01, KILL)],
        [end(1, 1, 15), end(0, 1.01, 0, mpi="unfinalized")],
        [end(0, 1, 0, mpi="unfinalized", was_interrupted=True), end(1, 1.01, KILL)],
    ],
    ids=["killed-with-it", "ended-after-it", "asked-to-end"],
)
def test_a_lost_network_is_not_blamed_on_a_rank_that_only_followed(ends):
    assert told(TIMED_OUT, *ends).cause == "network-failure"


@pytest.mark.parametrize(
    ("how", "mpi", "confidence", "also"),
    [
        (0, "unfinalized", "possible", [("mpi-no-finalize", 0)]),
        (KILL, "unfinalized", "possible", [("killed", 0)]),
        (0, "finalized", "certain", []),
        (0, "unused", "certain", []),
    ],
)
def test_a_silent_failure_after_a_rank_has_gone_is_in_doubt(how, mpi, confidence, also):
    found = told("", end(0, 1, how, mpi=mpi), end(1, 1.2, 1), status=1)
    assert (found.cause, found.rank, found.confidence) == ("nonzero-exit", 1, confidence)
    assert [(other.cause, other.rank) for other in found.also] == also


@pytest.mark.parametrize(
    ("output", "how", "cause", "sequel"),
    [
        ("", KILL, "killed", "SIGKILL then ended rank 1"),
        (SHMAT, 15, "mpi-no-finalize", "another rank then failed to reach it"),
        (TIMED_OUT, 15, "mpi-no-finalize", "another rank then failed to reach it"),
    ],
    ids=["killed", "peer-gone", "call-failed"],
)
def test_no_rank_is_blamed_if_the_first_to_end_may_have_finalized(output, how, cause, sequel):
    found = told(output, end(0, 1, 0), end(1, 2, how), status=9 if how == KILL else how)
    assert (found.cause, found.rank, found.confidence) == (cause, None, "possible")
    assert found.summary.endswith(f"rank 0 on n1 exited with status 0, and {sequel}.")


@pytest.mark.parametrize(
    ("output", "how", "status"),
    [(IN_INIT, 15, 15), ("", KILL, 0), ("", Signal(15, sender=Process(10, argv=("mpirun",))), 1)],
    ids=["in-init", "mpirun-exits-0", "stopped-by-mpirun"],
)
def test_what_follows_can_show_that_a_rank_had_not_finalized(output, how, status):
    found = told(output, end(0, 1, 0), end(1, 1.1, how), status=status)
    assert (found.cause, found.rank, found.confidence) == ("mpi-no-finalize", 0, "likely")


@pytest.mark.parametrize(
    ("call", "mpi", "blamed"),
    [("Recv", None, None), ("Recv", "unfinalized", 0), ("Init", None, 0)],
)
def test_a_wait_is_blamed_only_on_a_rank_that_is_known_to_have_left_early(call, mpi, blamed):
    frames = (Frame(f"PMPI_{call}", module="/work/solver"), Frame("main", "solver.c", 3))
    samples = tuple((Snapshot(rank(1), at, "sample", None, (Stack(21, frames),)),) for at in (7, 8))
    trace = Trace(ends=(end(0, 1, 0, mpi=mpi),), samples=samples)
    step = Step("n1", 0, 9, 10, None, 15, stop=Stop("hang", 8.5), trace=trace, stuck_for=7)
    found = diagnose(Evidence("1", steps=(step,)))
    assert (found.cause, found.rank) == ("mpi-no-finalize", blamed)
    assert found.summary.count("waiting") == 1
