"""The package's files may be removed and replaced under a running pool, as by `pip install -U`."""

import shutil
from pathlib import Path

import pytest
from support.machine import build, eventually, line_of

import jobwise

CRASH = """
#include <stdio.h>
#include <unistd.h>
int main(void) {
    fclose(fopen("up", "w"));
    while (access("go", F_OK)) usleep(20000);
    return *(volatile int *)0; /* here */
}
"""


@pytest.fixture
def package(pool):
    """An installation of the pool's own, found through PYTHONPATH as Spack's is."""
    installed = pool.root / "site" / "jobwise"
    shutil.copytree(Path(jobwise.__file__).parent, installed)
    pool.env["PYTHONPATH"] = str(installed.parent)
    yield installed
    del pool.env["PYTHONPATH"]


def upgrade(package):
    """To a version of which no module can be mixed with this one's."""
    old = package.rename(package.with_name("~obwise"))
    for module in old.rglob("*.py"):
        new = package / module.relative_to(old)
        new.parent.mkdir(parents=True, exist_ok=True)
        new.write_text("raise ImportError('a module of the new version')\n")
    shutil.rmtree(old)


def test_jobs_end_start_and_are_explained_by_the_old_version(pool, package):
    program = build(pool.folder, "crash.c", CRASH)
    pool.start(2)
    attached = pool.spawn("run", "--on-end", "cat > told", "--", program)
    eventually((pool.folder / "up").exists)
    array = pool.submit("--array", "1-4", "--after-any", 1, "--", "sh", "-c", "exit $JOBWISE_INDEX")
    upgrade(package)
    (pool.folder / "go").touch()
    place = f"crash.c:{line_of(CRASH, 'here')}"
    assert place in attached.stderr.read()
    assert attached.wait() == 139
    current = {"PYTHONPATH": ""}
    pool("wait", 1, array, status=1, env=current)
    assert place in (pool.folder / "told").read_text()
    tasks = pool.json("list", array, env=current)
    assert [(task["exit_code"], task["attempts"]) for task in tasks] == [
        (n, 1) for n in (1, 2, 3, 4)
    ]
    assert "unknown" not in pool.json("show", 1, env=current)["cause"]
    assert "new version" not in (pool.home / "server.log").read_text()


def test_a_recorded_command_is_explained_by_the_old_version(pool, package):
    recorded = pool.spawn("record", "--", build(pool.folder, "crash.c", CRASH))
    eventually(lambda: list(pool.root.glob("jobwise-*/code-*/jobwise/__init__.py")))
    eventually(lambda: not list(pool.root.glob("jobwise-*/code-*.*")))
    upgrade(package)
    (pool.folder / "go").touch()
    assert f"crash.c:{line_of(CRASH, 'here')}" in recorded.stderr.read()


def test_keepers_that_cannot_start_for_a_moment_hold_no_job(pool, package):
    pool.start(4)
    missing = package / "worker" / "keeper_process.py"
    missing.rename(pool.root / "away")
    job = pool.submit("--array", "1-8", "--", "true")
    eventually(lambda: (pool.home / "server.log").read_text().count("has died") > 8)
    (pool.root / "away").rename(missing)
    pool("wait", job, status=0)
