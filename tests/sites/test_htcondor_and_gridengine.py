"""What is particular to real HTCondor and to real Grid Engine."""

import pytest
from support.machine import eventually, line_of
from support.sites import CRASH

SUBMIT_FILE = """
executable = job.sh
arguments = $(item)
transfer_input_files = $(item).txt, crash
output = $(item).out
error = $(item).err
queue item in (good, bad)
"""
SCRIPT = """#!/bin/sh
pwd; tr a-z A-Z < $1.txt > $1.result
[ $1 = good ] || ./crash
"""


@pytest.mark.xdist_group("htcondor")
def test_evidence_comes_back_by_file_transfer(at_htcondor):
    site = at_htcondor
    site.crasher()
    for name, text in {
        "job.sub": SUBMIT_FILE,
        "job.sh": SCRIPT,
        "good.txt": "a",
        "bad.txt": "b",
    }.items():
        site.write(name, text)
    before = {path.name for path in site.folder.iterdir()}
    job = site.hand_over("job.sub")
    assert site.ended(job)["counts"] == {"completed": 1, "failed": 1}
    made = {path.name for path in site.folder.iterdir()} - before
    assert made == {f"{item}.{end}" for item in ("good", "bad") for end in ("out", "err", "result")}
    assert site.read("good.result") == "A"
    assert "/execute/dir_" in site("logs", f"{job}.0").stdout
    assert site.why(f"{job}.1")["frames"][0]["line"] == line_of(CRASH, "here")
    assert list(site.home.rglob("*.core"))


@pytest.mark.xdist_group("htcondor")
def test_an_evicted_job_does_not_start_again(at_htcondor):
    site = at_htcondor
    job = site.hand_over("--", "sh", "-c", "echo $$ >> pid; sleep 600")
    site.pid_from("pid")
    site.native("condor_vacate_job", "-constraint", f'regexp("{site.root}", Cmd)')
    assert site.ended(job)["cause"] == "preempted"
    eventually(lambda: not site.has_jobs_at_site())
    assert len(site.read("pid").split()) == 1


@pytest.mark.xdist_group("gridengine")
def test_a_file_keeps_its_own_requests_and_may_follow_another_job(at_gridengine):
    site = at_gridengine
    site.write(
        "job.sh",
        "#!/bin/sh\n#$ -cwd -j y -pe smp 3 -r y -sync y\n#$ -t 2-6:4\n"
        'echo "$SGE_TASK_ID $PE $NSLOTS $(cat first) $JOB_ID"\n',
    )
    first = site.hand_over("--", "sh", "-c", "until [ -e go ]; do sleep .1; done; echo 1 > first")
    job = site.hand_over("--after-any", first, "job.sh")
    assert eventually(lambda: "hqw" in site.why(job)["summary"])
    site.write("go", "")
    assert site.ended(job)["state"] == "completed"
    *words, number = site("logs", f"{job}.6").stdout.split()
    assert words == ["6", "smp", "3", "1"]
    assert (site.folder / f"job.sh.o{number}.6").exists()


@pytest.mark.xdist_group("gridengine")
def test_a_job_in_the_error_state_says_why(at_gridengine):
    job = at_gridengine.hand_over("--site-flags=-wd /no/such/folder", "--", "true")
    at_gridengine("wait", job, status=1)
    assert "can't chdir to /no/such/folder" in at_gridengine.why(job)["summary"]
