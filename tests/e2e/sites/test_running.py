"""Stacks, progress, stopping and efficiency for jobs that run on a real Slurm with two nodes."""

import sys

import pytest
from support.machine import build, eventually, line_of
from support.running import RANKS
from support.schedulers import real_scheduler
from support.sites import Login

pytestmark = pytest.mark.xdist_group("slurm-running")
STUCK = f"in MPI_Recv at ranks.c:{line_of(RANKS, 'stuck')}"
SRUN = "srun", "--mpi=pmi2"


@pytest.fixture(scope="module")
def login():
    with real_scheduler("slurm", nodes=2, slots=4, accounting=True) as scheduler:
        made = Login("slurm", scheduler)
        build(made.folder, "ranks.c", RANKS, compiler="mpicc.mpich")
        yield made
        made.close()


def stacks_of(login, job):
    return [(group["who"], group["where"]) for group in login.why(job)["stacks"]]


def hand_over(login, what, *options):
    return login.hand_over("--nodes", 2, "--ranks", 2, *options, "--", *SRUN, "./ranks", what)


def test_a_deadlock_is_seen_live_by_either_id(login):
    job = hand_over(login, "deadlock")
    eventually(lambda: stacks_of(login, job) == [("ranks 0-1", STUCK)])
    assert stacks_of(login, f"slurm:{login.show(job)['site_id']}") == [("ranks 0-1", STUCK)]
    login("cancel", job, status=0)


def test_so_is_one_in_a_script_that_only_has_record_and_it_leaves_nothing(login):
    script = f"cd /; {' '.join(SRUN)} jobwise record -- {login.folder}/ranks deadlock"
    job = login.native("sbatch", "--parsable", "-N2", "-n2", "--wrap", script).strip()
    eventually(lambda: stacks_of(login, f"slurm:{job}") == [("ranks 0-1", STUCK)])
    login.native("scancel", job)
    job = login.native("sbatch", "--parsable", "--wait", "--wrap", "jobwise record -- sleep 2")
    assert not (login.home / f"live/slurm-{job.strip()}").exists()


def test_a_deadlock_is_stopped_early_but_ranks_that_wait_for_work_are_not(login):
    options = "--time", "1h", "--stop-if-stuck", "6s"
    healthy, stuck = (hand_over(login, what, *options) for what in ("computes", "deadlock"))
    assert login.ended(stuck)["cause"] == "hang"
    assert stacks_of(login, stuck) == [("ranks 0-1", STUCK)]
    assert login.show(healthy)["state"] == "running"
    login("cancel", healthy, status=0)


def test_ranks_that_wait_for_one_that_has_left_are_stopped(login):
    job = hand_over(login, "leaves", "--stop-if-stuck", "6s")
    assert login.ended(job)["state"] == "failed"
    assert "ank 0" in str(login.why(job))


def test_progress_is_listed_and_a_job_goes_on_after_its_warning(login):
    script = (
        "[ -e saved ] && exit; trap 'touch saved; exit 1' USR1;"
        " for n in $(seq 999); do echo step $n/999; sleep .2; done"
    )
    options = "--time", "1m", "--signal", "USR1@45s", "--requeue-at-limit", 1
    job = login.hand_over(*options, "--", "sh", "-c", script)
    eventually(lambda: "will not make its time limit" in login("list", job).stdout)
    assert [one["cause"] for one in login.ended(job)["history"]] == ["time-limit", "ok"]


def test_efficiency_of_a_job_that_jobwise_never_ran(login):
    code = "import time\nx = b'x' * (200 << 20)\nwhile time.process_time() < 4: pass"
    script = login.write("busy.py", f"#!{sys.executable}\n{code}")
    job = login.native("sbatch", "--parsable", "--wait", "-c4", "--mem=2G", script).strip()
    eventually(lambda: "COMPLETED" in login.native("sacct", "-nj", f"{job}.batch", "-oState"))
    found = login.json("efficiency", f"slurm:{job}")
    assert (found["asked"]["cpus"], found["asked"]["memory_bytes"]) == (4, 2 << 30)
    assert found["request"]["cpus"] < 4
    assert "#SBATCH --mem=300M" in found["directives"]
    assert job in [one["job"] for one in login.json("efficiency", "slurm:")]
