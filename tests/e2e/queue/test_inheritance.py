"""A job has what its submitter would hand down, whichever command started the pool."""

import grp
import os
import pwd
import subprocess
import sys

import psutil
import pytest
from support.machine import eventually, need, need_root
from support.pool import NOBODY, Pool, kill

from jobwise.system.groups import in_group

SHOWS = "--", "sh", "-c", "id -g; id -G; nice; ionice; cat /proc/self/oom_score_adj; ulimit -n"
DAEMON = grp.getgrnam("daemon").gr_gid


def as_nobody(gid, groups="--clear-groups"):
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={gid}", groups]


@pytest.fixture
def nobodys():
    need_root()
    need("setpriv", "ionice", "choom", "sg")
    pool = Pool(as_nobody=True)
    yield pool
    pool.close()


def in_the_shell(pool):
    return subprocess.check_output([*pool.prefix, *SHOWS[1:]], text=True)


def spawners(pool):
    everyone = psutil.process_iter(["name", "environ"])
    ours = (one for one in everyone if (one.info["environ"] or {}).get("HOME") == str(pool.root))
    return [one.pid for one in ours if one.info["name"] == "jobwise-spawner" and one.is_running()]


def test_groups_priorities_and_limits_are_the_submitters(nobodys):
    pool, modest = nobodys, ["nice", "-n19", "ionice", "-c3", "choom", "-n900", "--"]
    first = [*as_nobody(NOBODY), *modest, "prlimit", "--nofile=300"]
    for pool.prefix in (first, as_nobody(DAEMON), as_nobody(NOBODY, "--groups=4,5"), first):
        assert pool("run", *SHOWS, status=0).stdout == in_the_shell(pool)
    assert len(spawners(pool)) == 2
    pool("server", "stop", status=0)
    eventually(lambda: not spawners(pool))


def test_a_job_never_runs_in_another_group_when_its_own_is_out_of_reach(nobodys):
    pool = nobodys
    pool.start(1)
    pool.prefix = as_nobody(DAEMON)
    job = pool.submit("--hold", "--", "touch", "made")
    kill(*spawners(pool))
    pool("release", job, status=0)
    pool("wait", job, status=1)
    assert "in the group daemon" in pool.why(job)["summary"]
    assert not (pool.folder / "made").exists()


def test_a_member_gets_its_group_even_after_a_reboot(nobodys):
    pool = nobodys
    pool.prefix = as_nobody(DAEMON)
    pool.start(1)
    pool.prefix = as_nobody(pwd.getpwuid(NOBODY).pw_gid)
    job = pool.submit("--hold", "--", "id", "-g")
    kill(*spawners(pool))
    pool("release", job, status=0)
    pool("wait", job, status=0)
    assert pool("logs", job).stdout == f"{pwd.getpwuid(NOBODY).pw_gid}\n"


def test_a_command_in_a_group_keeps_its_words_and_library_path(nobodys):
    env = {b"LD_LIBRARY_PATH": b"/a b"}
    command = in_group("daemon", ["sh", "-c", 'echo "$(id -g) $LD_LIBRARY_PATH $0"', "$x;'"], env)
    assert subprocess.check_output(command, env=env, text=True) == f"{DAEMON} /a b $x;'\n"


def test_cpus_are_the_submitters(pool):
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two CPUs")

    def given(mask, count):
        pool.prefix = ["taskset", "-c", ",".join(map(str, mask))]
        program = "import os; print(sorted(os.sched_getaffinity(0)))"
        return pool("run", "--cpus", count, "--", sys.executable, "-c", program).stdout.strip()

    assert given(cpus[:1], 1) == str(cpus[:1])
    assert given(cpus[:2], 2) == str(cpus[:2])
    assert given(cpus[1:2], 1) == str(cpus[1:2])
