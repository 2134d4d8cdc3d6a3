"""What needs a kernel of its own: cgroup v2, Yama and NFS. `run` boots one for these tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.machine import build, eventually, is_running, line_of
from support.pool import NOBODY, Pool, kill
from support.sites import CRASH
from support.users import SharedPool

from jobwise.recorder.snapshots.sleeps import sleeper
from jobwise.system.cgroups import own_cgroup

CGROUPS = Path("/sys/fs/cgroup")
MIB = 1 << 20
BURST = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(int argc, char **argv) {
    size_t size = atol(argv[1]) << 20;
    munmap(mmap(0, size, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), size);
    puts("survived");
}
"""
FORKS = """
#include <stdio.h>
#include <unistd.h>
int main(void) {
    for (int count = 1; count < 200; count++) {
        pid_t child = fork();
        if (child == 0) return pause();
        if (child < 0) { printf("%d\\n", count); return 1; }
    }
}
"""


def jobs_cgroups():
    return [path for path in CGROUPS.rglob("jobwise-*.*") if path.is_dir()]


def limited(name, memory="max"):
    """A cgroup as Slurm or systemd makes one, and the words that start a command in it."""
    (CGROUPS / "cgroup.subtree_control").write_text("+memory +pids")
    (cgroup := CGROUPS / name).mkdir(exist_ok=True)
    (cgroup / "memory.max").write_text(memory)
    return cgroup, ["sh", "-c", f'echo 0 > {cgroup}/cgroup.procs; exec "$@"', "sh"]


@pytest.fixture(scope="module")
def roots():
    made = Pool()
    made.start(2)
    made.burst = build(made.folder, "burst.c", BURST)
    yield made
    made.close()


def test_a_burst_is_stopped_at_the_limit_and_explained(roots):
    job = roots.finish("--memory", "100M", "--", "sh", "-c", f"{roots.burst} 400; echo went on")
    told = roots.why(job)
    assert (told["cause"], told["also"]) == ("out-of-memory", [])
    assert "went over its memory limit of 100 MiB" in told["summary"]
    assert told["usage"]["peak_memory_bytes"] == 100 * MIB
    assert roots("logs", job).stdout == ""
    assert jobs_cgroups() == []


def test_a_job_files_script_outlives_the_burst(roots):
    script = f"#!/bin/sh\n#SBATCH --mem 100M\n{roots.burst} 400\necho $?\n"
    (roots.folder / "burst.sbatch").write_text(script)
    job = roots.finish("burst.sbatch")
    told = roots.why(job)
    assert (told["cause"], told["also"]) == ("out-of-memory", [])
    assert roots("logs", job).stdout.endswith("137\n")


def test_files_in_memory_are_named_when_the_kernel_kills_a_job_for_them(roots):
    job = roots.finish("--memory", "30M", "--", "sh", "-c", "head -c 90M /dev/zero > /dev/shm/f")
    os.unlink("/dev/shm/f")
    assert "was files in /dev/shm" in " ".join(roots("why", job).stdout.split())


def test_a_brief_peak_is_counted_and_cached_files_are_not(roots):
    peak = roots.show(roots.finish("--", roots.burst, 200))["peak_memory_bytes"]
    assert 200 * MIB <= peak < 215 * MIB
    write = "head -c 150M /dev/zero > /disk/large; cat /disk/large > /dev/null"
    shown = roots.show(roots.finish("--memory", "50M", "--", "sh", "-c", write))
    assert (shown["state"], shown["peak_memory_bytes"] < 25 * MIB) == ("completed", True)


def test_a_job_is_held_to_its_count_of_processes_even_as_root(roots):
    forks = build(roots.folder, "forks.c", FORKS)
    job = roots.finish("--", forks, shell="prlimit --pid $$ --nproc=50:")
    assert roots("logs", job).stdout == "50\n"
    told = roots.why(job)
    assert told["cause"] == "resource-limit"
    assert "limit of 50 processes" in told["summary"]


def test_a_job_cannot_leave_its_cpus(roots):
    job = roots.finish("--", "sh", "-c", "taskset -c 0,1 nproc")
    assert roots("logs", job).stdout == "1\n"


def test_nothing_outlives_a_keeper_that_is_killed(roots):
    hidden = "setsid env -i sh -c 'echo $$ > hidden; exec sleep 600' & echo $PPID > keeper; wait"
    job = roots.submit("--no-record", "--", "sh", "-c", hidden)
    pid = roots.pid_from("hidden")
    kill(roots.pid_from("keeper"))
    roots("wait", job, status=1)
    eventually(lambda: not is_running(pid) and not jobs_cgroups())


def test_an_ordinary_user_gets_cgroups_where_they_are_delegated():
    pool, (scope, enter) = Pool(as_nobody=True), limited("delegated")
    for path in (scope, scope / "cgroup.procs", scope / "cgroup.subtree_control"):
        os.chown(path, NOBODY, NOBODY)
    try:
        subprocess.run([*enter, *pool.argv("server", "start")], env=pool.env, check=True)
        job = pool.finish("--", "cat", "/proc/self/cgroup")
        assert pool("logs", job).stdout.startswith("0::/delegated/jobwise-")
        assert "jobwise-daemons" not in pool("logs", job).stdout
    finally:
        pool.close()


def test_in_a_shared_pool_a_users_job_has_one_too():
    lab = SharedPool()
    try:
        job = lab.ada.finish("--", "cat", "/proc/self/cgroup")
        assert f"/jobwise-user-{lab.ada.uid}/jobwise-" in lab.ada("logs", job).stdout
        assert "jobwise-daemons" not in lab.ada("logs", job).stdout
    finally:
        lab.close()


def test_after_a_kill_by_an_outer_cgroup_the_peak_is_its_limit(pool, roots):
    _, enter = limited("slurm", "200M")
    record = pool.argv("record", "--dir", "record", "--", roots.burst, 400)
    subprocess.run([*enter, *record], env=pool.env, cwd=pool.folder)
    told = pool.why("record")
    assert "at the 200 MiB memory limit of its cgroup" in told["summary"]
    assert told["usage"]["peak_memory_bytes"] == 200 * MIB


@pytest.mark.parametrize("scope", [1, 2])
def test_under_yama_a_crash_has_its_line_or_the_reason_why_not(scope):
    setting, pool = Path("/proc/sys/kernel/yama/ptrace_scope"), Pool(as_nobody=True)
    setting.write_text(str(scope))
    try:
        done = pool("record", "--", build(pool.folder, "crash.c", CRASH), status=139)
        assert (f"crash.c:{line_of(CRASH, 'here')}" if scope == 1 else "untraced") in done.stderr
        advice = pool("doctor", env={"SLURM_CONF": os.devnull}).stdout
        assert ("ptrace_scope" in advice) == (scope == 2)
    finally:
        setting.write_text("0")
        pool.close()


def test_under_yama_attaching_says_what_to_do():
    setting, pool = Path("/proc/sys/kernel/yama/ptrace_scope"), Pool(as_nobody=True)
    setting.write_text("1")
    with subprocess.Popen(
        [*pool.prefix, "sh", "-c", "echo $$ > pid; exec sleep 999"], cwd=pool.folder
    ) as process:
        try:
            said = pool("why", "--pid", pool.pid_from("pid"), status=2).stderr
            assert "sudo sysctl kernel.yama.ptrace_scope=0" in said
        finally:
            setting.write_text("0")
            process.kill()
            pool.close()


def test_a_pool_and_its_jobs_may_be_on_nfs(pool):
    pool.env["JOBWISE_HOME"], pool.folder = "/nfs/pool", Path("/nfs")
    assert " nfs4 " in next(
        x for x in Path("/proc/mounts").read_text().splitlines() if " /nfs " in x
    )
    crash = pool.finish("--", build(pool.folder, "crash.c", CRASH))
    array = pool.finish("--array", "1-5", "--", "echo", "{index}")
    kill(pool.status()["pid"])
    assert pool.why(crash)["frames"][0]["line"] == line_of(CRASH, "here")
    assert pool.show(array)["counts"] == {"completed": 5}


LOOK_AND_LEAVE = """
from jobwise.execution.attachment import Attachment
from jobwise.recorder.tracing import tracer
from jobwise.system.procfs import tracer_of

tracer.LEAVING_PATIENCE = 600
attachment = Attachment(PID, ".")
attachment.look()
attachment.close()
print(tracer_of(PID) or "left")
"""


def test_the_tracer_does_not_wait_for_a_frozen_process(pool):
    (cgroup := own_cgroup()[0] / f"frozen-{os.getpid()}").mkdir()
    waits = "import select; select.epoll().poll(600)"
    with subprocess.Popen([sys.executable, "-c", waits]) as other:
        try:
            eventually(lambda: (one := sleeper(other.pid)) and one.call.name.startswith("epoll"))
            (cgroup / "cgroup.procs").write_text(str(other.pid))
            (cgroup / "cgroup.freeze").write_text("1")
            eventually(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text())
            done = pool.python(LOOK_AND_LEAVE.replace("PID", str(other.pid)))
        finally:
            other.kill()
            other.wait()
            cgroup.rmdir()
    assert (done.stderr, done.stdout) == ("", "left\n")
