"""Real workflow tools, unchanged. `.ci/install-clients` installs them."""

import json
import shlex
from pathlib import Path

import pytest
from support import CHECKOUT
from support.machine import build, line_of, need, need_root
from support.shims import CRASH, Shell

CLIENTS = Path("/opt/jobwise-clients/bin")
SCRIPTS = Path(__file__).parent / "clients"
ISOLATED = CHECKOUT / "tests/pools/isolated"


def use(pool, dialect, *words):
    """The pool starts in the client's namespace, which has only loopback, and so do its jobs."""
    need(CLIENTS / "snakemake", "unshare", "ip")
    need_root()
    shell = Shell(pool, dialect)
    line = f"jobwise server start --cpus 4 >&2 && {shlex.join(map(str, words))}"
    path = f"{shell.env['PATH']}:/usr/sbin:{CLIENTS}"
    return shell.run(f"{ISOLATED} sh -c {shlex.quote(line)}", status=None, env={"PATH": path})


def python(pool, dialect, script, *words):
    done = use(pool, dialect, CLIENTS / "python", SCRIPTS / script, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_crash_is_explained(pool, job):
    why = pool.why(job)
    assert why["cause"] == "null-dereference"
    assert (why["frames"][0]["function"], why["frames"][0]["line"]) == (
        "main",
        line_of(CRASH, "here"),
    )


@pytest.mark.parametrize(
    ("dialect", "kind"),
    [
        ("slurm", "SLURMCluster"),
        ("pbs", "PBSCluster"),
        ("gridengine", "SGECluster"),
        ("lsf", "LSFCluster"),
        ("htcondor", "HTCondorCluster"),
    ],
)
def test_dask_computes_and_a_crashed_worker_is_explained(pool, dialect, kind):
    assert python(pool, dialect, "use_dask.py", kind) == "285\nlost the worker\n"
    pool("wait", "--all")
    assert pool.why(1)["cause"] == "null-dereference"


def test_submitit_runs_a_function_an_array_and_failures(pool):
    results = json.loads(python(pool, "slurm", "use_submitit.py"))
    assert (results["single"], results["array"]) == (1024, [4, 9, 16])
    assert results["parallel"] == [[10, 2], [11, 2]]
    assert results["resumed"] == [1, False]
    assert "ValueError: no such mesh" in results["error"]
    assert results["states"] == ["COMPLETED", "COMPLETED", "FAILED", "FAILED"]
    assert pool.why(results["crashed"])["cause"] == "null-dereference"


@pytest.mark.parametrize(
    ("dialect", "executor", "cancelled"),
    [
        ("slurm", "slurm", "CANCELED"),
        ("pbs", "pbs", "CANCELED"),
        ("pbs", "pbs_classic", "CANCELED"),
        ("lsf", "lsf", "FAILED"),  # LSF has one state, EXIT, for both
    ],
)
def test_psij_runs_and_cancels(pool, dialect, executor, cancelled):
    build(pool.folder, "crash.c", CRASH)
    results = json.loads(python(pool, dialect, "use_psij.py", executor))
    assert results == ["COMPLETED", "FAILED", cancelled]
    assert (pool.folder / "out").read_text() == "hello\n" * (2 if dialect == "slurm" else 1)
    pool("wait", "--all")
    assert pool.show(3)["state"] == "cancelled"
    assert_crash_is_explained(pool, 2)


def test_snakemake_runs_three_rules_and_a_crashed_one_is_explained(pool):
    build(pool.folder, "crash.c", CRASH)
    done = use(
        pool,
        "slurm",
        *(CLIENTS / "python", SCRIPTS / "use_snakemake.py", "--snakefile", SCRIPTS / "Snakefile"),
        *("--executor", "slurm", "--jobs", 2),
        # A check that finds no job finished puts off the next by 10 s more.
        *("--slurm-init-seconds-before-status-checks", 8, "--seconds-between-status-checks", 8),
        *("--keep-going", "total.txt", "never.txt"),
    )
    assert "Error in rule crash" in done.stderr
    total, job = (pool.folder / "total.txt").read_text().split()
    assert (total, pool.show(job)["state"]) == ("2+4+6", "completed")
    (failed,) = pool.json("list", "--state", "failed")
    assert_crash_is_explained(pool, failed["id"])
