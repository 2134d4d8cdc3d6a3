"""Recording never changes what a job does."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from support.machine import build, eventually, is_running, need
from support.recording import Keeper

WHO = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    printf("%d %d %d [%s] %s\\n", geteuid(), getegid(), argc, argv[argc - 1], getenv("WORD"));
    return 4;
}
"""


def is_traced(pid):
    with open(f"/proc/{pid}/status") as status:
        return "TracerPid:\t0\n" not in status.read()


@pytest.mark.parametrize(
    ("mode", "flags", "ids"),
    [
        (0o4755, [], "0 65534"),
        (0o2755, ["-static"], "65534 0"),
        (0o4711, [], "0 65534"),
        (0o711, [], "65534 65534"),
    ],
)
def test_setuid_and_unreadable_programs_run_as_without_us(unprivileged, mode, flags, ids):
    program = build(unprivileged.folder, "who.c", WHO, *flags)
    program.chmod(mode)
    status, trace = unprivileged.run(program, "", "a b", WORD="kept")
    assert (status, unprivileged.output) == (4, f"{ids} 3 [a b] kept\n")
    assert "setuid" in trace.untraced[0].reason


def test_file_capabilities_are_kept_even_if_set_after_a_run(unprivileged):
    need("setcap")
    program = shutil.copy(shutil.which("grep"), unprivileged.folder)
    assert unprivileged.run(program, "CapEff", "/proc/self/status")[1].untraced == ()
    subprocess.run(["setcap", "cap_wake_alarm+ep", program], check=True)
    unprivileged.run(program, "CapEff", "/proc/self/status")
    assert int(unprivileged.output.split()[1], 16) == 1 << 35


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["gdb", "-nx", "-batch", "-ex", "run", "/bin/true"], "exited normally"),
        (["strace", "/bin/true"], "+++ exited with 0 +++"),
    ],
)
def test_debuggers_work_inside_a_job(keeper, command, expected):
    need(command[0])
    status, trace = keeper.run(*command)
    assert (status, trace.snapshots) == (0, ())
    assert expected in keeper.output
    assert trace.untraced[0].process.argv == tuple(command)


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_any_program_that_calls_ptrace_is_let_go(keeper, flags):
    source = "#include <sys/ptrace.h>\nint main(void) { return ptrace(PTRACE_TRACEME, 0, 0, 0); }"
    status, trace = keeper.run(build(keeper.folder, "traces.c", source, *flags))
    assert (status, len(trace.untraced)) == (0, 1)


@pytest.mark.parametrize(
    "flags", ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=address -static-libasan -s"]
)
def test_a_clean_sanitized_program_succeeds(keeper, flags):
    source = "#include <stdlib.h>\nint main(void) { free(malloc(1)); }"
    status, trace = keeper.run(build(keeper.folder, "clean.c", source, *flags.split()))
    assert (status, keeper.output) == (0, "")
    assert "sanitizer" in trace.untraced[0].reason


def test_a_sanitized_program_without_leak_checks_is_recorded(keeper):
    program = build(
        keeper.folder, "bad.c", "int main(void) { *(int *)8 = 1; }", "-fsanitize=address"
    )
    status, trace = keeper.run(program, ASAN_OPTIONS="detect_leaks=0")
    assert (status, trace.untraced, trace.snapshots[0].reason) == (1, (), "handled")


def test_a_nested_recorder_says_why_it_cannot_trace(keeper):
    status, _ = keeper.run(sys.executable, "-P", sys.modules[Keeper.__module__].__file__, "")
    assert status == 0
    assert "already tracing" in keeper.output


# A seccomp filter, as in a container: load the call's number; ptrace gets EPERM; all else passes.
DENY_PTRACE = """
import ctypes, struct
code = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(code), ctypes.addressof(rules))) == 0
"""
UNKNOWN_CPU = "from jobwise.symbols.machines import MACHINES; MACHINES.clear()"


@pytest.mark.parametrize(("setup", "reason"), [(DENY_PTRACE, "denied"), (UNKNOWN_CPU, "this CPU")])
def test_where_tracing_is_impossible_the_reason_is_given(tmp_path, setup, reason):
    with Keeper(tmp_path, setup=setup) as keeper:
        assert reason in keeper.refusal


def test_a_stopped_job_stays_stopped_through_a_sample_and_then_goes_on(keeper):
    pid = keeper.start("sh", "-c", "kill -STOP $$; echo continued")
    stopped = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    eventually(lambda: keeper.ask("is_stopped"))
    assert keeper.sample().samples[0][0].stacks[0].frames
    keeper.sample()
    assert psutil.Process(pid).status() in stopped
    assert keeper.output == ""
    os.kill(pid, signal.SIGCONT)
    assert (keeper.finish()[0], keeper.output) == (0, "continued\n")


def test_exec_from_a_thread(keeper):
    source = """
    #include <pthread.h>
    #include <unistd.h>
    void *replace(void *_) { execl("/bin/sh", "sh", "-c", "exit 6", (char *)0); return 0; }
    int main(void) { pthread_t t; pthread_create(&t, 0, replace, 0); pause(); }
    """
    status, trace = keeper.run(build(keeper.folder, "replace.c", source, "-pthread"))
    assert status == 6
    assert [(end.process.argv[0], end.exit_code) for end in trace.ends] == [("sh", 6)]


def test_samples_and_ignored_signals_do_not_interrupt_epoll(keeper):
    source = """
    #include <sys/epoll.h>
    #include <fcntl.h>
    int main(void) {
        int poll = epoll_create(1);
        struct epoll_event event = {EPOLLIN};
        epoll_ctl(poll, EPOLL_CTL_ADD, open("pipe", O_RDWR), &event);
        return epoll_wait(poll, &event, 1, -1) != 1;
    }
    """
    os.mkfifo(keeper.folder / "pipe")
    pid = keeper.start(build(keeper.folder, "waits.c", source))
    eventually(lambda: "epoll" in keeper.sample().samples[-1][0].stacks[0].frames[0].function)
    os.kill(pid, signal.SIGWINCH)
    keeper.sample()
    pipe = os.open(keeper.folder / "pipe", os.O_WRONLY | os.O_NONBLOCK)
    os.write(pipe, b"x")
    os.close(pipe)
    assert keeper.finish()[0] == 0


def test_a_killed_tracer_does_not_lose_a_signal_that_it_was_looking_at(tmp_path):
    setup = """
import os
from jobwise.recorder.tracing.tree import Tree
Tree.on_signal = lambda *_: os.kill(os.getpid(), 9)
"""
    with Keeper(tmp_path, setup=setup) as keeper:
        status, trace = keeper.run("sh", "-c", "kill -TERM $$; exit 0")
        assert status == -signal.SIGTERM
        assert "tracer was killed" in trace.untraced[0].reason
        assert keeper.run("sh", "-c", "exit 3")[0] == 3


def test_a_fault_in_the_tracer_still_delivers_the_signal(tmp_path):
    setup = "from jobwise.recorder.tracing.tree import Tree; Tree.on_signal = lambda *_: 1 / 0"
    with Keeper(tmp_path, setup=setup) as keeper:
        status, trace = keeper.run("sh", "-c", "kill -TERM $$; exit 0")
        assert (status, trace.ends[0].signal.number, trace.untraced) == (-15, 15, ())


def test_a_job_goes_on_while_its_keeper_reads_no_news(keeper):
    script = "kill -STOP $PPID; for n in $(seq 600); do /bin/false $0; done; kill -CONT $PPID"
    status, trace = keeper.run("sh", "-c", script, " ".join(["x" * 400] * 4))
    assert (status, len(trace.ends)) == (0, 160)
    assert keeper.run("true")[1].ends == ()


def test_the_job_dies_with_its_keeper(keeper):
    pid = keeper.start("sh", "-c", "setsid sleep 1000 & sleep 1000")
    eventually(lambda: len(psutil.Process(pid).children()) == 2)
    everybody = [keeper.tracer, pid, *(child.pid for child in psutil.Process(pid).children())]
    keeper.process.kill()
    eventually(lambda: not any(map(is_running, everybody)))


def test_closing_lets_everything_go(keeper):
    pid = keeper.start("sleep", 1000)
    assert is_traced(pid)
    keeper.ask("close")
    assert not is_traced(keeper.process.pid)
    eventually(lambda: not is_traced(pid) and not is_running(keeper.tracer))
    keeper.ask("kill", signal.SIGTERM)
    status, trace = keeper.finish()
    assert (status, trace.untraced) == (-signal.SIGTERM, ())


def test_a_command_that_could_not_start_is_left_to_the_keeper(keeper):
    assert keeper.ask("fail_to_start").get("ends") is None


STORM = """
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
__thread volatile int caught;
void count(int number) { caught++; }
void *work(void *_) {
    int status;
    for (int n = 0; n < 20; n++) raise(SIGUSR1);
    pid_t child = fork();
    if (child == 0) raise(SIGTERM), _exit(0);
    if (waitpid(child, &status, 0) != child || status != SIGTERM || caught != 20) exit(1);
    return 0;
}
int main(void) {
    pthread_t threads[4];
    signal(SIGUSR1, count);
    puts("ready"), fflush(stdout);
    while (access("enough", F_OK)) {
        for (int n = 0; n < 4; n++) pthread_create(threads + n, 0, work, 0);
        for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
    }
    return 7;
}
"""


def test_a_storm_of_threads_and_signals_survives_samples_and_the_tracers_death(keeper):
    keeper.start(build(keeper.folder, "storm.c", STORM, "-pthread"))
    eventually(lambda: keeper.output)
    for _ in range(2):
        assert keeper.sample().samples[-1]
    os.kill(keeper.tracer, signal.SIGKILL)
    eventually(lambda: not is_running(keeper.tracer))
    (keeper.folder / "enough").touch()
    assert keeper.finish()[0] == 7
