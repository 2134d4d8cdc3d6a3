"""The steps of several nodes make one explanation. Every node here uses the same pids."""

import errno

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import (
    Evidence,
    LaunchFailure,
    MemoryPressure,
    Output,
    Step,
    Stop,
    Usage,
)
from jobwise.model.failure.trace import Frame, Process, ProcessEnd, Signal, Snapshot, Stack, Trace
from jobwise.model.job.spec import Resources
from jobwise.model.units import GIB

DAEMON = Process(10, 1, "/usr/bin/orted", ("orted",))
MAIN = Frame("main", "/work/heat.c", 31, "/work/heat")
TERM = Signal(15, 0, sender=DAEMON, sent_from="job")
CLEANED_UP = Stop("cancelled", 105)
STALLED = {"exit_code": None, "signal": 15, "stop": Stop("stalled", 104)}


def rank(number):
    return Process(20, 10, "/work/heat", ("./heat",), number)


def ended(number, at, exit_code=None, signal=None, mpi="unfinalized"):
    return Trace(ends=(ProcessEnd(rank(number), at, exit_code, signal, mpi=mpi),))


def crashed(number, at, signal):
    snapshot = Snapshot(rank(number), at, "fatal", signal, (Stack(20, (MAIN,)),))
    return Trace((snapshot,), (ProcessEnd(rank(number), at + 0.01, signal=signal),))


def told(*nodes):
    usual = {"started_at": 100, "ended_at": 105, "pid": 10, "exit_code": 1}
    steps = tuple(Step(f"n{n}", **usual | node) for n, node in enumerate(nodes))
    return diagnose(Evidence("41", resources=Resources(memory=GIB), steps=steps))


def test_a_remote_crash_comes_first_whomever_mpirun_blames():
    blame = Output("prterun noticed that process rank 0 with PID 20 on node n0 exited on\n")
    found = told(
        {"exit_code": 14, "trace": ended(0, 102, signal=TERM), "output": (blame,)},
        {"trace": ended(1, 102, signal=TERM), "stop": CLEANED_UP},
        {"trace": crashed(2, 101, Signal(11, 1, 8))},
    )
    assert (found.cause, found.rank, found.node, found.also) == ("null-dereference", 2, "n2", ())
    assert "rank 2 on n2 dereferenced" in found.summary
    assert "Process 20 (heat)" in found.evidence[0]
    assert "Ranks 0-1 were stopped by mpirun afterwards." in found.notes


@pytest.mark.parametrize("follower", [ended(0, 100.97, 15), crashed(0, 100.97, Signal(6))])
def test_a_near_tie_between_clocks_goes_to_the_crash(follower):
    found = told({"trace": follower}, {"trace": crashed(1, 101, Signal(11, 1, 8))})
    assert (found.cause, found.rank, found.node) == ("null-dereference", 1, "n1")


SOCKET_CLOSED = """[n0:00000] *** An error occurred in Socket closed
[n0:00000] *** reported by process [3159031809,0]
[n0:00000] *** on a NULL communicator
[n0:00000] *** Unknown error
[n0:00000] *** MPI_ERRORS_ARE_FATAL (processes in this communicator will now abort,
[n0:00000] ***    and MPI will try to terminate your MPI job as well)
"""
PRTERUN = "prterun has exited due to process rank {} with PID 20 on node n0 {}\n"
LAUNCHER = ProcessEnd(Process(10, 1, "/usr/bin/prterun", ("prterun",)), 103, 14)


@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [
        (3, PRTERUN.format(0, 'calling "abort".'), "nonzero-exit"),
        (0, PRTERUN.format(1, "exiting improperly."), "mpi-no-finalize"),
        (0, PRTERUN.format(0, 'calling "abort".'), "mpi-no-finalize"),
        (7, "MPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD\n", "mpi-abort"),
    ],
)
def test_under_open_mpi_5_a_rank_whose_socket_closed_only_followed(status, said, cause):
    trace = Trace(ends=(*ended(0, 100.98, 14).ends, LAUNCHER))
    head = {"exit_code": 14, "trace": trace, "output": (Output(SOCKET_CLOSED + said),)}
    found = told(head, {"trace": ended(1, 101, status)})
    assert (found.cause, found.rank) == (cause, 1)


def test_a_closed_socket_with_every_peer_alive_is_the_networks_fault():
    trace = Trace(ends=(*ended(0, 101, 14).ends, LAUNCHER))
    output = Output(SOCKET_CLOSED + PRTERUN.format(0, 'calling "abort".'))
    found = told({"trace": trace, "output": (output,)}, {"trace": ended(1, 102, signal=TERM)})
    assert (found.cause, found.rank) == ("network-failure", 0)


def test_a_rank_that_exited_well_before_another_crashed_is_first():
    found = told({"trace": crashed(0, 102, Signal(11, 1, 8))}, {"trace": ended(1, 101, 3)})
    assert (found.cause, found.rank, found.node) == ("nonzero-exit", 1, "n1")


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (ended(1, 101, 3), "nonzero-exit"),
        (ended(1, 101, 0), "mpi-no-finalize"),
        (ended(1, 101, signal=Signal(9)), "killed"),
        (crashed(1, 101, Signal(11, 1, 8)), "null-dereference"),
    ],
)
def test_a_stalled_job_is_explained_by_the_rank_that_died(trace, cause):
    found = told(STALLED | {"trace": ended(0, 104.1, signal=Signal(15))}, {"trace": trace})
    assert (found.cause, found.rank, found.node) == (cause, 1, "n1")
    assert any("so jobwise ended the job" in note for note in found.notes)


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ({"stop": Stop("memory-limit", 101)}, "out-of-memory"),
        (
            {"memory_pressure": MemoryPressure(1), "trace": ended(1, 101, signal=Signal(9))},
            "out-of-memory",
        ),
        ({"lost": "it went away", "node_failed": True, "exit_code": None}, "node-failure"),
        ({"launch_failure": LaunchFailure("directory", errno.ENOENT, "/work")}, "missing-file"),
        ({"signal": 9, "trace": Trace(ends=(ProcessEnd(DAEMON, 101, None, Signal(9)),))}, "killed"),
    ],
)
def test_trouble_on_another_node_comes_before_what_the_first_made_of_it(remote, cause):
    found = told({"trace": ended(0, 102, 15)}, remote)
    assert (found.cause, found.node) == (cause, "n1")
    assert "n1" in found.summary


def test_cleaning_up_is_no_cause_and_usage_covers_every_node():
    late = crashed(1, 105.5, Signal(11, 1, 8))
    found = told(
        {"exit_code": 0, "usage": Usage(2, GIB)},
        {"stop": CLEANED_UP, "signal": 15, "trace": late, "usage": Usage(3, 2 * GIB)},
    )
    assert (found.cause, found.usage.cpu_seconds, found.usage.peak_memory) == ("ok", 5, 2 * GIB)


def test_the_stacks_of_a_hang_merge():
    def waiting(number, call, rounds=3):
        stack = Stack(20, (Frame(f"PMPI_{call}", module="/lib/libmpi.so.40"), MAIN))
        one = [
            Snapshot(rank(number), 103 + n / 6, "sample", stacks=(stack,)) for n in range(rounds)
        ]
        return {"trace": Trace(samples=tuple((s,) for s in one)), "stop": Stop("time-limit", 104)}

    found = told(waiting(0, "Barrier"), waiting(1, "Recv"), waiting(2, "Barrier", rounds=2))
    assert found.cause == "hang"
    assert [group.who for group in found.stacks] == ["ranks 0, 2", "rank 1"]
