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
# It stands in for the real one, as far as to run the words that follow the image.
APPTAINER = """#!/bin/sh
until [ "${1%.sif}" != "$1" ]; do shift; done
export IMAGE="$1"; shift; exec "$@"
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
def test_a_command_can_be_transferred_too_and_a_missing_output_is_explained(at_htcondor):
    site = at_htcondor
    flags = "--site-flags=should_transfer_files=YES"
    job = site.hand_over(flags, "--output", "a $(b), c", "--", "sh", "-c", "pwd; echo 1 > made")
    site.write("job.sub", "shell = true\ntransfer_output_files = absent\nqueue\n")
    lacking = site.hand_over("job.sub")
    assert site.ended(job)["state"] == "completed"
    assert "/execute/dir_" in site.read("a $(b), c")
    assert site.read("made") == "1\n"
    assert site.ended(lacking)["cause"] == "transfer-failed"
    eventually(lambda: not site.has_jobs_at_site())


@pytest.mark.xdist_group("htcondor")
def test_a_file_keeps_its_requests_and_is_not_started_again_after_eviction(at_htcondor):
    site = at_htcondor
    site.write(
        "job.sub", 'shell = echo 1 >> pid; sleep 600\nrequest_disk = 7M\n+Team = "ice"\nqueue'
    )
    job = site.hand_over("job.sub")
    site.pid_from("pid")
    assert "7168 ice" in site.native("condor_q", "-af", "RequestDisk", "Team")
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
def test_the_wrapper_gives_the_warning_and_starts_the_container(at_gridengine):
    site = at_gridengine
    site.write("image.sif", "")
    site.write("apptainer", APPTAINER)
    script = 'trap "echo saved in $IMAGE; exit" USR1; while :; do sleep 0.1; done'
    options = ("--time", "60s", "--signal", "USR1@57s", "--container", "image.sif")
    path = {"PATH": f"{site.folder}:{site.env['PATH']}"}
    job = site.hand_over(*options, "--", "sh", "-c", script, env=path)
    site.ended(job)
    assert site("logs", job).stdout == f"saved in {site.folder}/image.sif\n"


@pytest.mark.xdist_group("gridengine")
def test_a_job_in_the_error_state_says_why(at_gridengine):
    job = at_gridengine.hand_over("--site-flags=-wd /no/such/folder", "--", "true")
    at_gridengine("wait", job, status=1)
    assert "can't chdir to /no/such/folder" in at_gridengine.why(job)["summary"]


@pytest.mark.xdist_group("gridengine")
def test_a_ticket_says_why_grid_engine_has_not_started_a_job(at_gridengine):
    site = at_gridengine
    job = site.native("qsub", "-terse", "-pe", "smp", "999", "-b", "y", "true").strip()
    summary = site.why(f"gridengine:{job}")["summary"]
    site.native("qdel", job)
    assert 'cannot run in PE "smp"' in summary


@pytest.mark.xdist_group("htcondor")
def test_a_ticket_has_the_ending_of_a_job_that_printed_nothing(at_htcondor):
    site = at_htcondor
    site.write("job.sh", "#!/bin/sh\n[ $1 != 2 ] || kill -SEGV $$\nexit $1\n")
    site.write("job.sub", "executable = job.sh\narguments = $(Process)\nqueue 3\n")
    job = site.native("condor_submit", "-terse", "job.sub").partition(".")[0]
    eventually(lambda: not site.has_jobs_at_site())
    causes = [site.why(f"htcondor:{job}.{proc}")["cause"] for proc in range(3)]
    assert causes == ["ok", "nonzero-exit", "invalid-memory-access"]


@pytest.mark.xdist_group("gridengine")
def test_grid_engines_limit_on_address_space_is_traced_to_the_request(at_gridengine):
    site = at_gridengine
    job = site.hand_over("--memory", "500M", "--", "/usr/bin/python3", "-c", "bytearray(2**30)")
    site.ended(job)
    assert site.why(job)["cause"] == "out-of-memory"
    assert "ask for more with `--memory`" in " ".join(site("why", job).stdout.split())
