"""Every blocking call, with every reason for a stop, ends the same recorded and unrecorded."""

import contextlib
import fcntl
import os
import pathlib
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.machine import build, eventually, is_running
from support.recording import Keeper

from jobwise.recorder.snapshots.sleeps import Sleeps, sleeper
from jobwise.system import procfs
from jobwise.system.libc import libc

SOURCE = pathlib.Path(__file__).with_name("blocking.c").read_text()
CASES = re.findall(r"\bC\((\w+)\)(?!\s\{)", SOURCE)
TIME_OUT = 14
DISTURBED_AFTER = 7  # a time-out that began again would end no sooner than the sum
NEVER = 1000


class Run:
    """The program, once all its calls are blocked."""

    def __init__(self, program, folder, layout, seconds, keeper):
        self.folder, self.keeper = folder, keeper
        self._gate = (folder / "gate").open("w")
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        (folder / "callers").touch()
        argv = [str(program), layout, str(seconds)]
        if keeper:
            self.pid = keeper.start(*argv)
        else:
            with (folder / "output").open("w") as output:
                self._process = subprocess.Popen(argv, cwd=folder, stdout=output)
        eventually(lambda: len(self.callers) == len(CASES))
        self.settle()

    @property
    def callers(self):
        lines = (self.folder / "callers").read_text().splitlines()
        return [list(map(int, line.split())) for line in lines]

    def settle(self, states=b"SZ"):
        def is_quiet(tid):
            status = procfs.read(tid, "status")
            return not status or re.search(rb"State:\t[%b]" % states, status)

        for _, tid, *_ in self.callers:
            eventually(lambda tid=tid: is_quiet(tid))

    def signal_threads(self, number):
        for pid, tid, *_ in self.callers:
            libc.tgkill(pid, tid, number)
        self.settle()

    def signal_processes(self, number):
        for pid in {pid for pid, *_ in self.callers}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def signal_children(self, which, number):
        children = [others[which] for _, _, *others in self.callers]
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)
        if number == signal.SIGKILL:
            eventually(lambda: not any(map(is_running, children)))
        self.settle()

    def open_gate(self):
        fcntl.flock(self._gate, fcntl.LOCK_UN)

    def results(self):
        """By call: the seconds that it took, and all else."""
        self.open_gate()
        self._gate.close()
        assert (self.keeper.finish()[0] if self.keeper else self._process.wait()) == 0
        lines = (line.split(" ", 2) for line in (self.folder / "output").read_text().splitlines())
        return {name: (float(took), rest) for name, took, rest in lines}


def children_end(run):
    for which in range(3):
        run.signal_children(which, signal.SIGKILL)


def children_stop(run):
    run.signal_children(0, signal.SIGSTOP)
    run.signal_children(0, signal.SIGCONT)


def ignored_signals(run):
    for number in (signal.SIGWINCH, signal.SIGHUP, signal.SIGURG):
        run.signal_threads(number)
    run.signal_processes(signal.SIGCONT)
    run.settle()


def samples(run):
    if run.keeper:
        for which in range(3):  # they would only be more stacks to read
            run.signal_children(which, signal.SIGKILL)
        for _ in range(2):
            (sample,) = (s for s in run.keeper.sample().samples[-1] if s.process.pid == run.pid)
        stacks = {stack.thread: [f.function for f in stack.frames] for stack in sample.stacks}
        ended = {line.split()[0] for line in run.keeper.output.splitlines()}
        assert {name for frames in stacks.values() for name in frames} >= set(CASES) - ended


def a_handled_signal(run):
    run.signal_threads(signal.SIGWINCH)
    run.signal_threads(signal.SIGUSR1)


def job_control(run):
    run.signal_threads(signal.SIGWINCH)
    run.signal_processes(signal.SIGSTOP)
    run.settle(b"Tt")
    if run.keeper:
        eventually(lambda: run.keeper.ask("is_stopped"))
    run.signal_processes(signal.SIGCONT)
    run.settle()
    run.signal_threads(signal.SIGUSR1)  # ends the calls that the kernel has restarted


def the_tracer_dies(run):
    run.signal_threads(signal.SIGWINCH)
    if run.keeper:
        os.kill(run.keeper.tracer, signal.SIGKILL)
        eventually(lambda: not is_running(run.keeper.tracer))
        # A terminal's timer between bytes starts only at a byte, and nobody is left to stand in.
        run.open_gate()
        eventually(lambda: len(run.keeper.output.splitlines()) >= len(CASES) - 1)
        run.signal_threads(signal.SIGUSR1)


UNNOTICED = [
    (children_end, "threads"),
    (children_end, "processes"),
    (children_stop, "processes"),
    (ignored_signals, "threads"),
    (samples, "threads"),
]
NOTICED = [(a_handled_signal, "threads"), (job_control, "threads")]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """All at once, since they mostly wait."""
    program = build(tmp_path_factory.mktemp("blocking"), "blocking.c", SOURCE, "-w", "-pthread")

    def outcome(folder, disturb, layout, is_recorded):
        is_noticed = (disturb, layout) in NOTICED
        with Keeper(folder) if is_recorded else contextlib.nullcontext() as keeper:
            run = Run(program, folder, layout, NEVER if is_noticed else TIME_OUT, keeper)
            time.sleep(0 if is_noticed else DISTURBED_AFTER)
            disturb(run)
            return run.results()

    reasons = [*UNNOTICED, *NOTICED, (the_tracer_dies, "threads")]
    runs = [(*reason, is_recorded) for reason in reasons for is_recorded in (False, True)]
    with ThreadPoolExecutor(len(runs)) as pool:
        yield {run: pool.submit(outcome, tmp_path_factory.mktemp("run"), *run) for run in runs}


def compared(outcomes, disturb, layout):
    bare, recorded = (outcomes[disturb, layout, kind].result() for kind in (False, True))
    assert sorted(bare) == sorted(CASES)
    return ({name: rest for name, (_, rest) in one.items()} for one in (bare, recorded))


@pytest.mark.xdist_group("blocking")
@pytest.mark.parametrize(("disturb", "layout"), UNNOTICED)
def test_a_stop_of_ours_shows_in_no_result_and_no_time_out(outcomes, disturb, layout):
    bare, recorded = compared(outcomes, disturb, layout)
    assert bare["pipe_write"].startswith("524288 [arrived]")
    assert recorded == bare
    for name, (took, _) in outcomes[disturb, layout, True].result().items():
        if name.startswith("timed"):
            assert TIME_OUT - 0.02 <= took < TIME_OUT + DISTURBED_AFTER, name


@pytest.mark.xdist_group("blocking")
@pytest.mark.parametrize(("disturb", "layout"), NOTICED)
def test_what_interrupts_a_call_in_a_shell_still_does(outcomes, disturb, layout):
    bare, recorded = compared(outcomes, disturb, layout)
    assert bare["pipe_write"].startswith("1 [arrived]")
    assert recorded == bare


@pytest.mark.xdist_group("blocking")
def test_a_call_that_outlives_the_tracer_reports_truly_what_it_did(outcomes):
    bare, recorded = compared(outcomes, the_tracer_dies, "threads")
    for name in ("pipe_write", "tcp_send", "terminal_write", "local_waitall", "timed_epoll"):
        assert recorded[name] == bare[name]
    assert not [rest for rest in recorded.values() if "corrupt" in rest or "clobbered=1" in rest]


@pytest.mark.parametrize(("looks", "is_kept"), [(1, True), (2, False)])
def test_a_look_between_a_signal_and_its_stop_keeps_when_the_sleep_began(looks, is_kept):
    sleeps = Sleeps()
    with subprocess.Popen(["sleep", str(NEVER)]) as other:
        try:
            eventually(lambda: (one := sleeper(other.pid)) and "sleep" in one.call.name)
            sleeps.look([other.pid])
            seen_at = time.monotonic()
            other.send_signal(signal.SIGSTOP)
            os.waitpid(other.pid, os.WUNTRACED)
            eventually(lambda: sleeper(other.pid))  # it has left its CPU
            for _ in range(looks):
                sleeps.look([other.pid])
            assert (sleeps.start_of_last(other.pid, "clock_nanosleep") <= seen_at) == is_kept
        finally:
            other.kill()


def test_a_call_that_has_not_slept_does_not_begin_with_the_sleep_before_it(tmp_path):
    source = """#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
    char byte; long pid = getpid();
    if (read(0, &byte, 1) == 1) syscall(SYS_kill, pid, SIGSTOP);
}
"""
    sleeps = Sleeps()
    with subprocess.Popen([build(tmp_path, "two.c", source)], stdin=subprocess.PIPE) as other:
        try:
            eventually(lambda: (one := sleeper(other.pid)) and one.call[:1] == ("read",))
            sleeps.look([other.pid])
            seen_at = time.monotonic()
            os.write(other.stdin.fileno(), b"x")
            os.waitpid(other.pid, os.WUNTRACED)
            eventually(lambda: sleeper(other.pid))  # it has left its CPU
            assert sleeps.start_of_last(other.pid, "kill") > seen_at
        finally:
            other.kill()
