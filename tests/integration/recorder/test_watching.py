"""Samples of a running job, and who sent the signal that ended it."""

import os
import signal
import sys

from support.machine import build, eventually, line_of
from support.recording import own_frames

WAITS = """
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
void tidy(int number) { signal(number, SIG_DFL); raise(number); }
int main(int argc, char **argv) {
    struct timespec now;
    signal(SIGTERM, tidy);
    puts("ready"), fflush(stdout);
    while (argc > 1) clock_gettime(CLOCK_MONOTONIC, &now); /* SPINS */
    pause(); /* WAITS */
}
"""


def start_waiting(keeper, *arguments):
    program = build(keeper.folder, "waits.c", WAITS)
    pid = keeper.start(program, *arguments)
    eventually(lambda: keeper.output)
    return program, pid


def test_samples_unwind_a_busy_process_and_only_the_last_are_kept(keeper):
    program, _ = start_waiting(keeper, "spin")

    def innermost_line():
        return own_frames(keeper.sample().samples[-1][0].stacks[0], program)[0].line

    eventually(lambda: innermost_line() == line_of(WAITS, "SPINS"))
    for _ in range(4):
        trace = keeper.sample()
    assert len(trace.samples) == 3
    for (sample,) in trace.samples:
        assert (sample.reason, sample.core, sample.problem) == ("sample", None, None)
        assert "main" in [frame.function for frame in sample.stacks[0].frames]
    assert trace.samples[0][0].cpu_seconds < trace.samples[2][0].cpu_seconds


def test_a_sample_covers_the_tree_and_has_python_frames(keeper):
    (keeper.folder / "idle.py").write_text(
        "import threading, time\n"
        "def nap(): print('ready', flush=True); time.sleep(1000)\n"
        "threading.Thread(target=nap).start()\n"
    )
    keeper.start("sh", "-c", '"$0" idle.py; true', sys.executable)
    eventually(lambda: keeper.output)
    (processes,) = keeper.sample().samples
    (python,) = (sample for sample in processes if sample.process.argv[1] == "idle.py")
    assert len(processes) == 2
    assert python.stacks[1].python_frames[0].function == "nap"


def test_a_signal_from_outside_gets_stacks_and_its_sender(keeper):
    program, pid = start_waiting(keeper)
    eventually(lambda: "pause" in keeper.sample().samples[-1][0].stacks[0].frames[0].function)
    os.kill(pid, signal.SIGTERM)
    status, trace = keeper.finish()
    (snapshot,), (end,) = trace.snapshots, trace.ends
    assert (status, snapshot.reason, snapshot.core) == (-signal.SIGTERM, "signalled", None)
    assert own_frames(snapshot.stacks[0], program)[0].line == line_of(WAITS, "WAITS")
    assert (end.signal.sent_from, end.signal.sender.pid) == ("outside", os.getpid())


def test_signals_from_the_keeper_and_from_the_job_are_told_apart(keeper):
    start_waiting(keeper)
    keeper.ask("kill", signal.SIGTERM)
    _, trace = keeper.finish()
    assert (trace.snapshots, trace.ends[0].signal.sent_from) == ((), "jobwise")
    _, trace = keeper.run("sh", "-c", 'sleep 1000 & sh -c "kill $!"; wait')
    assert (trace.snapshots, trace.ends[0].signal.sent_from) == ((), "job")


def test_sigkill_leaves_the_size_of_the_process(keeper):
    program, pid = start_waiting(keeper)
    os.kill(pid, signal.SIGKILL)
    (end,) = keeper.finish()[1].ends
    assert (end.signal.number, end.process.executable) == (signal.SIGKILL, str(program))
    assert end.resident > 0
