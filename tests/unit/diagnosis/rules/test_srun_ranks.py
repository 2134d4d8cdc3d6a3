"""Under Slurm each rank has a recorder of its own, and some of those are killed."""

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, Output, Step
from jobwise.model.failure.trace import Process, ProcessEnd, Signal, Snapshot, Trace
from jobwise.sites.gathering import condensed

ABORT = "Abort(5) on node 0 (rank 0 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 5)\n"
FAILED = "Abort(15) on node 0 (rank 0 in comm 0): Fatal error in internal_Send: {}\n"
CUT_OFF, MISUSED = FAILED.format("Other MPI error"), FAILED.format("Invalid rank")
NO_GRID = "ERROR: cannot open grid.dat: No such file or directory\n"
KILL = Signal(9)
TERM = Signal(15, 0, sender=Process(5, argv=("slurmstepd",)), sent_from="outside")


def rank(number, at, how, mpi="unfinalized", world=3):
    process = Process(20 + number, 10, argv=("solver",), rank=number, world=world)
    code, signal = (None, how) if isinstance(how, Signal) else (how, None)
    ends = (ProcessEnd(process, at, code, signal, began=at - 1, mpi=mpi),)
    received = (TERM,) if how == TERM else ()
    trace = Trace(tuple(Snapshot(process, at, "signalled", x) for x in received), ends)
    killer = signal and signal.number
    return Step("n1", at - 1, at, process.pid, code, killer, received=received, trace=trace)


def told(output, *ranks, status=137):
    srun = ProcessEnd(Process(10, argv=("srun",)), 19, status, began=10)
    head = Step("n1", 0, 19, 10, status, trace=Trace(ends=(srun,)), output=(Output(output),))
    return diagnose(Evidence("1", steps=(head, *condensed(ranks))))


EARLIER_STEP = [rank(number, 5, 0, "finalized") for number in range(3)]


@pytest.mark.parametrize("earlier", [[], EARLIER_STEP], ids=["first-step", "later-step"])
@pytest.mark.parametrize("status", [137, 5], ids=["mpich", "openmpi"])
@pytest.mark.parametrize("output", [ABORT, CUT_OFF], ids=["abort", "cut-off"])
@pytest.mark.parametrize(
    ("said", "how", "cause"),
    [("", 3, "nonzero-exit"), (NO_GRID, 2, "missing-file"), ("", KILL, "killed")],
    ids=["exit", "reason", "kill"],
)
def test_a_failure_on_record_came_before_the_abort(said, how, cause, output, status, earlier):
    found = told(said + output, *earlier, rank(2, 12, how), status=status)
    assert (found.cause, found.rank) == (cause, 2)
    assert [other.summary[:11] for other in found.also] == ["Rank 0 then"]


@pytest.mark.parametrize(
    ("output", "ranks", "missing"),
    [
        (ABORT, [], "any rank"),
        (ABORT, EARLIER_STEP, "any rank"),
        (CUT_OFF, [], "any rank"),
        (ABORT, [rank(1, 12, 0, "finalized")], "rank 2"),
        ("", [rank(0, 12, 1)], "ranks 1-2"),
    ],
    ids=["abort", "later-step", "cut-off", "one-finished", "exit"],
)
def test_a_rank_that_gave_up_is_in_doubt_if_another_left_no_record(output, ranks, missing):
    found = told(output, *ranks)
    assert (found.rank, found.confidence) == (0, "possible")
    assert any(note.startswith(f"There is no record of {missing}:") for note in found.notes)


@pytest.mark.parametrize(
    ("output", "ranks", "cause"),
    [
        (MISUSED, [], "mpi-error"),
        (NO_GRID, [rank(0, 12, 2)], "missing-file"),
        ("", [rank(0, 12, 3, "unused")], "nonzero-exit"),
        ("", [rank(0, 12, 3), rank(1, 12.5, TERM), rank(2, 12.5, TERM)], "nonzero-exit"),
    ],
    ids=["misuse", "reason", "no-mpi", "all-recorded"],
)
def test_a_rank_that_failed_by_itself_is_not(output, ranks, cause):
    found = told(output, *ranks)
    assert (found.cause, found.rank) == (cause, 0)
    assert found.confidence != "possible"


def test_an_abort_after_a_rank_has_left_is_in_doubt():
    found = told(ABORT, rank(1, 12, 0, world=2))
    assert (found.cause, found.rank, found.confidence) == ("mpi-abort", 0, "possible")
    assert [(other.cause, other.rank) for other in found.also] == [("mpi-no-finalize", 1)]


@pytest.mark.parametrize("how", [1, TERM])
def test_a_kill_that_spared_the_recorder_was_not_sruns(how):
    found = told("", rank(2, 12, KILL), rank(0, 12.01, how), rank(1, 12.2, TERM), status=143)
    assert (found.cause, found.rank, found.signal) == ("killed", 2, 9)


def test_the_ends_of_many_good_steps_do_not_crowd_out_the_ranks_that_were_stopped():
    stopped = (rank(number, 12.5, TERM, world=40) for number in range(1, 40))
    found = told("", *EARLIER_STEP * 100, rank(0, 12, 3, world=40), *stopped, status=143)
    assert (found.rank, found.confidence) == (0, "certain")
