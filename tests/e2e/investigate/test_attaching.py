"""Debuggers on a job's running processes, from inside the job and from outside."""

import pytest
from support.machine import build, eventually, line_of, need

SOURCE = """
#include <stdio.h>
#include <unistd.h>
static void await_order(int round) {
    FILE *note = fopen("pid", "w");
    fprintf(note, "%d\\n", getpid());
    fclose(note);
    while (access("go", F_OK)) usleep(10000);
}
int main(void) {
    await_order(4711);
    return *(volatile int *)0; /* here */
}
"""
CRASH = f"heat.c:{line_of(SOURCE, 'here')}"


@pytest.fixture
def heat(pool):
    need("gdb", "strace")
    return build(pool.folder, "heat.c", SOURCE)


def is_traced(pid):
    with open(f"/proc/{pid}/status") as status:
        return "TracerPid:\t0\n" not in status.read()


def test_debug_attaches_to_a_running_job_which_is_recorded_again_afterwards(pool, heat):
    job = pool.submit("--", "sh", "-c", f"{heat}; exit $?")
    pid = pool.pid_from("pid")
    done = pool("debug", job, "-batch", "-ex", "bt", status=0)
    assert "await_order (round=4711)" in done.stdout
    assert f"heat (pid {pid}) stops until you quit gdb" in done.stderr
    assert "Choose another with --pid or --rank: dash (pid" in done.stderr
    eventually(lambda: is_traced(pid))
    (pool.folder / "go").touch()
    pool("wait", job)
    assert CRASH in pool("why", job).stdout


def test_debug_attaches_only_to_the_jobs_own_processes(pool, heat):
    job = pool.submit("--", heat)
    pid = pool.pid_from("pid")
    refused = pool("debug", job, "--pid", 1, "-batch", status=2).stderr
    assert f"Job {job} has no process 1 on this machine" in refused
    assert f"heat (pid {pid})" in refused
    assert "has no rank 3" in pool("debug", job, "--rank", 3, "-batch", status=2).stderr
    pool("cancel", job, status=0)
    pool("wait", job)
    assert "--pid is for a job that runs" in pool("debug", job, "--pid", pid, status=2).stderr


@pytest.mark.parametrize(
    ("debugger", "seen"),
    [
        ("gdb -q -batch -p $! -ex bt", "await_order (round=4711)"),
        ("""echo "attach $!" > orders; gdb -q -batch -x orders -ex bt""", "await_order (round="),
        ("strace -e trace=access -p $! 2>&1 | head -n 2", 'access("go"'),
    ],
)
def test_a_job_attaches_a_debugger_to_its_own_process(pool, heat, debugger, seen):
    script = f"""
        {heat} &
        until [ -s pid ]; do sleep 0.01; done
        {debugger}
        until grep -q 'TracerPid:.[1-9]' /proc/$!/status; do sleep 0.01; done
        touch go
        wait $!
    """
    done = pool("run", "--", "sh", "-c", script)
    assert seen in done.stdout
    assert CRASH in done.stderr
