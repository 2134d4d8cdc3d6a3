"""The same jobs, through the real command, on real Slurm, Grid Engine and HTCondor."""

import json
import re

from support.machine import eventually, is_running, line_of
from support.pool import kill
from support.sites import CRASH

JOB_FILE = """#!/bin/bash
#SBATCH --job-name=heat
#SBATCH --array=0,5
#SBATCH --time=5
#SBATCH --mem=300M
#SBATCH --output=heat-%a.out
echo "task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT in $PWD with $MESH"
if [ "$SLURM_ARRAY_TASK_ID" = 5 ]; then srun ./crash; fi
"""
ODD = ["two words", "$(touch owned)", "a'b\"c", "line\n#SBATCH --hold\n#$ -h\nqueue 9", "%j \\", ""]
WAITS = "echo $$ > pid; while [ ! -e go ]; do sleep 0.1; done"


def test_one_job_file_runs_and_its_crash_comes_back_with_file_and_line(site):
    site.crasher()
    site.write("heat.sh", JOB_FILE)
    job = site.hand_over("heat.sh", env={"MESH": "fine"})
    assert site.ended(job)["counts"] == {"completed": 1, "failed": 1}
    assert site("logs", f"{job}.0").stdout == f"task 0 of 2 in {site.folder} with fine\n"
    told = site.why(f"{job}.5")
    assert told["cause"] == "null-dereference"
    top = told["frames"][0]
    assert (top["file"].rpartition("/")[2], top["line"]) == ("crash.c", line_of(CRASH, "here"))
    assert not [line for line in told["differences"] if "PATH" in line]


def test_a_job_needs_no_server_and_its_words_stay_text(site):
    show = f'{WAITS}; python3 -c "import json, sys; print(json.dumps(sys.argv[1:]))" "$@"; exit 99'
    job = site.hand_over("--name", "1 $(touch owned) 'x\" #;", "--", "sh", "-c", show, "sh", *ODD)
    kill(site.status()["pid"])
    script = site.pid_from("pid")
    site.write("go", "")
    eventually(lambda: not is_running(script) and not site.has_jobs_at_site())
    assert not site.status()["running"]
    shown = site.ended(job)
    assert (shown["state"], shown["exit_code"], shown["attempts"]) == ("failed", 99, 1)
    assert json.loads(site("logs", job).stdout) == ODD
    assert not list(site.root.rglob("owned"))


def test_cancelling_leaves_nothing_at_the_site(site):
    job = site.hand_over("--array", "1-3%1", "--", "sh", "-c", f"echo >> starts; {WAITS}")
    script = site.pid_from("pid")
    assert site.has_jobs_at_site()
    site("cancel", job, status=0)
    assert site.ended(job)["counts"] == {"cancelled": 3}
    eventually(lambda: not site.has_jobs_at_site() and not is_running(script))
    assert site.read("starts") == "\n"


def test_the_sites_time_limit_is_explained(site):
    slurm, sleeps = site.dialect == "slurm", "echo $$ > pid; exec sleep 600"
    start = ("1m", "--", "srun") if slurm else ("10s", "--")
    job = site.hand_over("--time", *start, "sh", "-c", sleeps)
    site.pid_from("pid")
    if slurm:  # whose shortest limit is a minute
        listing = site.native("squeue", "--noheader", "--format=%A %Z")
        number = re.search(rf"(\d+) {site.root}", listing)[1]
        site.native("scontrol", "update", f"JobId={number}", "EndTime=now+1")
    assert site.ended(job)["state"] == "failed"
    told = site.why(job)
    assert told["cause"] == "time-limit"
    words = {"slurm": "TIMEOUT", "gridengine": "enforced h_rt", "htcondor": "job duration"}
    assert any(words[site.dialect] in fact for fact in told["evidence"])
    assert "sleep" in told["stacks"][0]["where"]
    eventually(lambda: not site.has_jobs_at_site())


def test_the_sites_refusal_is_the_submits_error(site):
    flags = {"slurm": "-p nowhere", "gridengine": "-q nowhere", "htcondor": "request_disk=(nowhere"}
    site.start(0)
    words = ("--on", site.dialect, f"--site-flags={flags[site.dialect]}", "--", "true")
    assert "nowhere" in site("submit", *words, status=2).stderr
    assert not site.has_jobs_at_site()


def test_a_job_that_jobwise_never_ran_is_explained_by_its_id(site):
    site.write("job.sh", "#!/bin/sh\necho starting\npython3 -c 'import nosuchmodule'\n")
    if site.dialect == "slurm":
        job = site.native("sbatch", "--parsable", "job.sh").strip()
    elif site.dialect == "gridengine":
        job = site.native("qsub", "-terse", "-cwd", "job.sh").strip()
    else:
        site.write("job.sub", "executable = job.sh\noutput = out\nerror = err\nqueue\n")
        job = site.native("condor_submit", "-terse", "job.sub").split()[0]

    def answer():
        return site("why", f"{site.dialect}:{job}").stdout

    def explains(text):
        return "nosuchmodule" in text and f"job {job} (job.sh) failed" in text

    eventually(lambda: explains(answer()))
    text = answer()  # the first may have been begun while the queue still had the job's script
    assert explains(text)
    assert site.why(f"{site.dialect}:{job}")["cause"] == "missing-module"
    assert ("Could not read its script" in text) == (site.dialect == "gridengine")
    assert "job 999999" in site("why", f"{site.dialect}:999999", status=2).stderr
    assert not site.home.exists()


def test_check_asks_the_site_and_queues_nothing(site):
    site.start(0)
    for cpus, status in ((1, 0), (999, 1)):
        site.write("job.sh", f"#!/bin/sh\n#SBATCH -c {cpus}\ntrue\n")
        said = site("check", "--on", site.dialect, "job.sh", status=status).stdout
        assert (f"{site.dialect} would not run it" in said) == bool(status)
        print(said)
    assert not site.has_jobs_at_site()


def test_a_new_time_to_begin_reaches_the_site_or_is_refused(site):
    site.start(0)
    site.env["TZ"] = "WEST+5"  # unlike the server's
    late = site.hand_over("--hold", "--", "true")
    if site.dialect == "htcondor":
        assert "cannot be asked for" in site("update", late, "--begin", "+1h", status=2).stderr
        return
    early = site.hand_over("--hold", "--begin", "+1h", "--", "true")
    for job, begin in ((late, "+1h"), (early, "now")):
        site("update", job, "--begin", begin, status=0)
        site("release", job, status=0)
    eventually(lambda: site.show(early)["state"] == "completed")
    assert site.show(late)["state"] == "pending"
    site("cancel", late, status=0)
