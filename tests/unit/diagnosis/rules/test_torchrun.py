"""Orders of events that real runs give only now and then, or that need a machine out of memory."""

import pytest

from jobwise import explain
from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, MemoryPressure, Output, Step
from jobwise.model.failure.trace import Process, ProcessEnd, Signal, Trace, Untraced

TORCHRUN = Process(10, argv=("torchrun",))
PEER_GONE = "RuntimeError: [../gloo/transport/tcp/pair.cc:553] Connection closed by peer [::1]:68"
TIMED_OUT = (
    "RuntimeError: [../gloo/unbound_buffer.cc:78] Timed out waiting 4000ms for recv operation"
)
GAVE_UP = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
LOADER = "RuntimeError: DataLoader worker (pid 30) is killed by signal: "


def traceback(last, rank=None, line=5):
    lines = ["Traceback (most recent call last):", f'  File "a.py", line {line}, in <module>', last]
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{text}\n" for text in lines)


def worker(rank, at, status):
    process = Process(20 + rank, 10, argv=("python",), rank=rank, is_worker=True)
    if status >= 0:
        return ProcessEnd(process, at, status)
    sender = TORCHRUN if status == -15 else None
    return ProcessEnd(
        process, at, signal=Signal(-status, sender=sender, sent_from=sender and "job")
    )


def judged(output, *ends, untraced=(), kills=0):
    pressure = MemoryPressure(kills, "cgroup", "job", 1 << 30)
    trace = Trace(ends=(*ends, ProcessEnd(TORCHRUN, 99, 1)), untraced=untraced)
    step = Step(
        "n1", 0, 100, 10, 1, trace=trace, output=(Output(output),), memory_pressure=pressure
    )
    return diagnose(Evidence("1", steps=(step,)))


@pytest.mark.parametrize(
    ("complaint", "ends"),
    [
        (PEER_GONE, [(1, 1, 1), (0, 2, 1)]),
        (PEER_GONE, [(0, 1, 1), (1, 2, -15)]),
        (TIMED_OUT, [(0, 1, 1), (1, 31, -9)]),
        (TIMED_OUT, [(0, 1, -6), (1, 2, -15)]),
        (PEER_GONE, []),
    ],
    ids=["in order", "the peer ends first", "stuck in its exit", "the peer aborts", "untraced"],
)
def test_the_exception_is_the_cause_whoever_ends_first(complaint, ends):
    output = traceback("KeyError: 'x'", 1, line=8) + traceback(complaint, 0) + traceback(GAVE_UP)
    untraced = () if ends else (Untraced("of --no-record"),)
    found = judged(output, *(worker(*end) for end in ends), untraced=untraced)
    assert (found.cause, found.rank, found.place) == ("uncaught-exception", 1, "a.py:8")


def test_what_a_worker_said_as_it_exited_is_quoted_from_before_torchruns_report():
    complaint = "train.py: error: unrecognized arguments: --epoch 3"
    output = (
        "[W1226 08:43:53.125791568 socket.cpp:207] [c10d] The hostname cannot be retrieved.\n"
        f"usage\n{complaint}\nusage\n{complaint}\n"
        "E1226 08:43:53.299000 22589 torch/distributed/elastic/multiprocessing/api.py:1002] "
        "failed (exitcode: 2) local_rank: 0 (pid: 20) of binary: python3\n"
    )
    found = judged(output + traceback(GAVE_UP), worker(0, 1, 2), worker(1, 2, 2))
    assert (found.cause, found.quotes) == ("nonzero-exit", ("usage", complaint))


@pytest.mark.parametrize(
    ("status", "cause", "words"),
    [
        (3, "nonzero-exit", "exited with status 3"),
        (0, "uncaught-exception", "finished while rank 0 still expected it"),
        (-9, "killed", "was killed by SIGKILL"),
        (-11, "invalid-memory-access", ""),
    ],
)
def test_a_worker_that_leaves_without_a_word_is_still_the_cause(status, cause, words):
    output = traceback(PEER_GONE, 0) + traceback(GAVE_UP)
    found = judged(output, worker(1, 1, status), worker(0, 1.1, 1))
    assert (found.cause, found.rank) == (cause, 1)
    assert f"rank 1 on n1 {words}" in found.summary
    assert "MPI" not in repr(found)


def test_a_data_loader_that_the_kernel_killed_is_traced_to_memory():
    loader = ProcessEnd(Process(30, 10, argv=("python",)), 5, signal=Signal(9), resident=1 << 29)
    found = judged(traceback(LOADER + "Killed."), loader, kills=1)
    assert (found.cause, found.confidence) == ("out-of-memory", "certain")
    assert "the kernel killed a data loader of python at the 1 GiB memory limit" in found.summary
    assert "num_workers" in found.advice[-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (traceback(LOADER + "Killed."), "out-of-memory"),
        (
            traceback(LOADER + "Bus error. It is possible that dataloader's workers are"),
            "disk-full",
        ),
        (
            traceback("RuntimeError: Caught RuntimeError in DataLoader worker process 0.")
            + traceback(
                "RuntimeError: unable to write to file </torch_1>: No space left on device"
            ),
            "disk-full",
        ),
    ],
)
def test_a_data_loaders_death_in_a_log(tmp_path, text, cause):
    (tmp_path / "job.log").write_text(text)
    found = explain(tmp_path / "job.log")
    assert found.cause == cause
    assert "num_workers" in found.advice[0]
