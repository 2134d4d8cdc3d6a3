"""`why --pid` and `record --pid`."""

import os
import signal
import subprocess

import pytest
from support.machine import build, eventually, is_running, line_of
from support.pool import tracer_of
from support.running import LOCKS

DAEMON = """#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static void serve(char job) {
    int *slot = job == 'x' ? 0 : malloc(sizeof *slot);
    *slot = job; /* dies */
}
int main(void) {
    char job;
    if (daemon(1, 0)) return 1;
    int jobs = open("jobs", O_RDWR);
    FILE *log = fopen("pid", "w");
    fprintf(log, "%d\\n", getpid()), fclose(log);
    while (read(jobs, &job, 1) == 1 && job != 'q')
        if (job != 'f') serve(job);
        else if (fork()) wait(0);
        else serve('x');
    return 0;
}
"""


@pytest.fixture
def daemon(anyones_pool):
    pool = anyones_pool
    os.mkfifo(pool.folder / "jobs")
    (pool.folder / "jobs").chmod(0o666)
    program = build(pool.folder, "sched.c", DAEMON)
    subprocess.run([*pool.prefix, program], cwd=pool.folder, check=True)
    yield (pid := pool.pid_from("pid"))
    if is_running(pid):
        os.kill(pid, signal.SIGKILL)


def attached(pool, pid):
    watcher = pool.spawn("record", "--pid", pid, "--dir", "rec")
    assert "Watching" in watcher.stderr.readline()
    return watcher


def test_a_daemon_that_forked_away_is_explained_with_its_line(anyones_pool, daemon):
    pool = anyones_pool
    assert pool.json("why", "--pid", daemon)["stacks"][0]["where"].startswith("in read at sched.c")
    watcher = attached(pool, daemon)
    (pool.folder / "jobs").write_text("abx")
    assert f"sched.c:{line_of(DAEMON, 'dies')}" in watcher.stderr.read()
    assert watcher.wait() == 128 + signal.SIGSEGV
    found = pool.why("rec")
    assert found["cause"] == "null-dereference"
    assert found["summary"].startswith(f"Process {daemon} (sched) failed")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_is_unharmed_when_the_watcher_ends(anyones_pool, daemon, number):
    attached(anyones_pool, daemon).send_signal(number)
    eventually(lambda: not tracer_of(daemon))
    watcher = attached(anyones_pool, daemon)
    (anyones_pool.folder / "jobs").write_text("aq")
    assert watcher.wait() == 0


def test_the_crash_of_a_child_is_told_at_once(anyones_pool, daemon):
    watcher = attached(anyones_pool, daemon)
    (anyones_pool.folder / "jobs").write_text("f")
    assert any("null pointer" in line for line in watcher.stderr)
    assert is_running(daemon)


def test_a_deadlock_among_a_processs_children_is_seen(pool):
    script = f"{build(pool.folder, 'locks.c', LOCKS)} & echo $! > pid; wait"
    with subprocess.Popen(["sh", "-c", script], cwd=pool.folder) as shell:
        child = pool.pid_from("pid")
        try:
            eventually(lambda: pool.json("why", "--pid", shell.pid)["cause"] == "hang")
        finally:
            os.kill(child, signal.SIGKILL)


def test_what_cannot_be_attached_to_is_named(pool):
    job = pool.submit("--", "sh", "-c", "echo $$ > pid; exec sleep 999")
    assert f"`jobwise why {job}`" in pool("why", "--pid", pool.pid_from("pid"), status=2).stderr
    assert "No process 4194305" in pool("record", "--pid", 4194305, status=125).stderr
