"""Debian's LAMMPS, Quantum ESPRESSO, GROMACS and mpi4py, in the scripts of tests/cases."""

import shutil

import pytest
from support import CHECKOUT
from support.machine import build, eventually, need

CASES = CHECKOUT / "tests/cases/applications"
PROGRAMS = {"cxx": "g++", "gmx": "gmx", "lmp": "lmp", "omp": "gfortran", "qe": "pw.x"}


@pytest.fixture
def submit(pool):
    def start(name):
        need("mpirun", PROGRAMS.get(name.partition("-")[0], "mpirun"))
        shutil.copytree(CASES / name, pool.folder, dirs_exist_ok=True)
        pool.start(2)
        return pool.submit("job.sh")

    return start


@pytest.mark.parametrize(
    ("name", "state", "cause", "words"),
    [
        ("cxx", "failed", "invalid-memory-access", ["t.cpp:14", "never `<=`"]),
        (
            "gmx-blowup",
            "failed",
            "invalid-memory-access",
            ["check the input", "version 20", "-nt 1"],
        ),
        ("gmx-dd2", "failed", "bad-input", ["prime factor 17", "line 7 of job.sh"]),
        ("gmx-topol", "failed", "bad-input", ["does not match topology", "line 5 of job.sh"]),
        ("lmp-echo-done", "completed", "numerical-instability", ["ERROR: Lost atoms"]),
        ("lmp-lost-screen-none", "failed", "numerical-instability", ["log.lammps:", "Lost atoms"]),
        ("lmp-nan-exit0", "completed", "ok", ["turned to NaN or infinity"]),
        ("omp-stack", "failed", "stack-overflow", ["omp.f90:", "OMP_STACKSIZE"]),
        ("qe-nopseudo", "failed", "missing-file", ["si.out:", "kjpaw.UPF not found"]),
        ("qe-pools", "failed", "bad-input", ["invalid number of pools"]),
        ("qe-scf-stdout", "failed", "not-converged", ["convergence NOT achieved"]),
    ],
)
def test_a_packaged_program_is_explained_in_its_own_words(pool, submit, name, state, cause, words):
    pool("wait", job := submit(name))
    text = " ".join(pool("why", job).stdout.split())
    assert (pool.show(job)["state"], pool.why(job)["cause"]) == (state, cause), text
    assert [each for each in words if each not in text] == [], text
    assert "string literal" not in text
    assert name == "cxx" or "fsanitize" not in text


def test_a_rank_that_raised_is_the_cause_while_the_others_wait(pool, submit):
    job = submit("mpi4py-exc")
    told = eventually(lambda: (now := pool.why(job))["rank"] == 1 and now["place"] and now)
    assert (told["cause"], told["place"]) == ("uncaught-exception", "a.py:5")
    pool("update", job, "--time", "1s", status=0)
    pool("wait", job, status=1)
    text = " ".join(pool("why", job).stdout.split())
    assert "did not catch the exception LinAlgError, and the rest of the job was left" in text
    assert "Give it longer" not in text


def test_threads_that_overflow_their_stacks_together_leave_a_stack_every_time(pool):
    source = (CASES / "omp-stack/omp.f90").read_text()
    program = build(pool.folder, "omp.f90", source, "-O1", "-fopenmp")
    options = "--array", "1-20", "--env", "OMP_NUM_THREADS=4"
    job = pool.finish(*options, "--", program, shell="ulimit -s unlimited")
    (group,) = pool.why(job)["also"]
    assert (group["cause"], group["tasks"]["count"]) == ("stack-overflow", 20)
    assert group["place"].startswith("omp.f90:")
