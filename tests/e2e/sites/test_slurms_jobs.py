"""`why slurm:ID` for jobs that jobwise never ran, on real Slurm with and without accounting."""

import pytest
from support.machine import eventually
from support.schedulers import real_scheduler
from support.sites import Login

pytestmark = pytest.mark.xdist_group("slurm-accounts")
NAMED = """#!/bin/sh
#SBATCH -o fit-%3a.log -e fit-%A.%a.err
[ $SLURM_ARRAY_TASK_ID != 3 ] || cat mesh.h5
"""


@pytest.fixture(scope="module", params=[False, True], ids=["no sacct", "sacct"])
def login(request):
    with real_scheduler("slurm", slots=8, accounting=request.param) as scheduler:
        made = Login("slurm", scheduler)
        made.has_accounting = request.param
        made.sbatch = lambda *words: made.native("sbatch", "--parsable", *words).strip()
        yield made
        made.close()


def why(login, job):
    return " ".join(login("why", f"slurm:{job}", status=0).stdout.split())


def await_end(login, job):
    eventually(lambda: job not in login.native("squeue", "-h", "-o", "%F").split())


def test_a_job_whose_dependency_failed_is_not_told_to_ask_for_less(login):
    await_end(login, first := login.sbatch("--wrap", "false"))
    job = login.sbatch("-d", f"afterok:{first}", "--wrap", "true")
    eventually(lambda: "NeverSatisfied" in login.native("squeue", "-j", job, "-o", "%r"))
    text = why(login, job)
    assert "cannot start: a job that it depends on did not end" in text
    assert f"afterok:{first}(failed)" in text
    assert "Ask for less" not in text


def test_the_waiting_tasks_of_an_array_are_counted(login):
    job = login.sbatch("-a", "1-6%1", "--wrap", "echo up > up; sleep 600")
    login.await_file("up")
    assert "None of 6 jobs failed: 1 running and 5 waiting" in why(login, job)
    login.native("scancel", job)


@pytest.mark.parametrize("task", ["", "_7"])
def test_an_array_that_is_held_says_so(login, task):
    job = login.sbatch("-H", "-a", "1-50", "--wrap", "true")
    assert "is waiting: Slurm says 'JobHeldUser'" in why(login, job + task)


def test_output_under_the_jobs_own_names_is_found_even_once_slurm_has_forgotten_it(login):
    plain = login.sbatch("-J", "a|b", "-o", "%x-%j.log", "--wrap", "cat mesh.h5")
    array = login.sbatch("-a", "1-4", login.write("fit.sh", NAMED))

    def check():
        assert f"job {plain} (a|b) failed: it could not find mesh.h5" in why(login, plain)
        assert f"a|b-{plain}.log:1: cat: mesh.h5" in why(login, plain)
        assert f"1 of 4 jobs failed: 1 missing file ({array}.3)" in why(login, array)
        assert f"fit-{array}.3.err:1: cat: mesh.h5" in why(login, f"{array}_3")

    await_end(login, plain)
    await_end(login, array)
    check()
    if login.has_accounting:
        ended = ("sacct", "-n", "-X", "-o", "State", "-j", f"{plain},{array}")
        eventually(
            lambda: sorted(login.native(*ended).split()) == ["COMPLETED"] * 3 + ["FAILED"] * 2
        )
    login.scheduler.forget_jobs()
    if login.has_accounting:
        check()
    else:  # but this Slurm keeps a file of completed jobs
        assert f"job {plain} (a|b) failed" in why(login, plain)
    assert "give that to `jobwise why`" in login("why", "slurm:9999", status=2).stderr


def test_doctor_tells_of_slurm_here_and_of_the_node_in_a_job(login):
    (line,) = (one for one in login.json("doctor") if one["text"].startswith("Slurm"))
    assert login.native("sbatch", "--version").split()[-1] in line["text"]
    assert (line["state"], bool(line["advice"])) == ("ok", not login.has_accounting)
    there = {one["name"]: one["state"] for one in login.json("doctor", "--on", "slurm")}
    assert (there["tracing"], there["symbols"]) == ("ok", "ok")
    assert login.show(1)["site"] == "slurm"
    assert not list(login.root.glob(".jobwise-doctor*"))
