"""`jobwise record` inside what another scheduler puts around a job: a cgroup, and its signals."""

import contextlib
import os
import signal
import zipfile
from pathlib import Path

import psutil
import pytest
from support.machine import build, eventually, line_of, need_root
from support.pool import tracer_of

LIMIT = 256 << 20
HUNGRY = """
#include <stdlib.h>
#include <string.h>
int main(void) {
    for (int i = 0; i < 1024; i++) memset(malloc(1 << 20), 1, 1 << 20);
}
"""
SOLVER = r"""
#include <stdio.h>
#include <unistd.h>
static void solve(void) {
    for (;;) pause(); /* here */
}
int main(void) {
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    solve();
}
"""


@pytest.fixture
def cgroup():
    """A child of this process's own memory cgroup, with a limit and no swap."""
    need_root()
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers: path for _, controllers, path in lines}
    if "memory" in own:
        parent = f"/sys/fs/cgroup/memory{own['memory']}"
        settings = {"memory.limit_in_bytes": LIMIT, "memory.swappiness": 0}
    else:
        parent = f"/sys/fs/cgroup{own.get('', '')}"
        settings = {"memory.max": LIMIT, "memory.swap.max": 0}
    folder = Path(parent, f"jobwise-test-{os.getpid()}")
    with contextlib.ExitStack() as cleanup:
        try:
            folder.mkdir()
            cleanup.callback(eventually, lambda: removed(folder))
            for name, value in settings.items():
                (folder / name).write_text(str(value))
        except OSError as error:
            pytest.skip(f"needs a memory cgroup of its own ({error.strerror})")
        yield folder


def removed(folder):
    with contextlib.suppress(OSError):  # busy until its last process has gone
        folder.rmdir()
    return not folder.exists()


@pytest.mark.parametrize(("script", "status"), [("exec ./hungry", 137), ("./hungry; true", 0)])
def test_the_kernels_kill_names_the_cgroups_limit(pool, cgroup, script, status):
    build(pool.folder, "hungry.c", HUNGRY)
    inside = f"echo $$ > {cgroup}/cgroup.procs"
    done = pool("record", "--dir", "run", "--", "sh", "-c", script, shell=inside, status=status)
    told = pool.why("run")
    assert (told["cause"], told["confidence"]) == ("out-of-memory", "certain")
    assert "hungry at the 256 MiB memory limit" in told["summary"]
    assert "256 MiB" in done.stderr
    assert any(str(cgroup) in fact for fact in told["evidence"])


def test_an_earlier_kill_in_the_cgroup_is_not_blamed(pool, cgroup):
    build(pool.folder, "hungry.c", HUNGRY)
    inside = f"echo $$ > {cgroup}/cgroup.procs; ./hungry"
    pool("record", "--dir", "run", "--", "sh", "-c", "kill -9 $$", shell=inside, status=137)
    assert "oom_kill 1" in "".join(
        path.read_text()
        for name in ("memory.oom_control", "memory.events")
        for path in cgroup.glob(name)
    )
    assert pool.why("run")["cause"] == "killed"


@pytest.mark.parametrize("whom", ["record alone", "record first", "record last"])
@pytest.mark.parametrize("script", ["exec ./solver", "./solver; exit"])
def test_a_schedulers_sigterm_gives_the_stacks_and_the_sender(pool, whom, script):
    build(pool.folder, "solver.c", SOLVER)
    record = pool.spawn("record", "--dir", "run", "--", "sh", "-c", script)
    solver = psutil.Process(pool.pid_from("pid"))
    eventually(lambda: solver.status() == psutil.STATUS_SLEEPING)
    tracer = tracer_of(solver.pid)
    job = [process.pid for process in psutil.Process(record.pid).children(recursive=True)]
    targets = {
        "record alone": [record.pid],
        "record first": [record.pid, tracer, *job],
        "record last": [*reversed(job), tracer, record.pid],
    }
    if whom == "record last":  # or, on a busy machine, it could be done before its signal comes
        record.send_signal(signal.SIGSTOP)
    for pid in targets[whom]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    record.send_signal(signal.SIGCONT)
    record.communicate()
    assert record.returncode == 128 + signal.SIGTERM
    told = pool.why("run")
    assert (told["cause"], told["signal"]) == ("killed", signal.SIGTERM)
    assert f"process {os.getpid()}" in told["summary"]
    pool("why", "run", "--bundle", "run.zip", status=0)
    backtrace = zipfile.Path(pool.folder / "run.zip", "backtrace.txt").read_text()
    assert f"solver.c:{line_of(SOLVER, 'here')}" in backtrace
