"""What a site says of a job whose wrapper was killed with it, and of which job it says so.

The killed jobs' rows, and the words on the kill, are as Slurm 24.11.5 printed them.
"""

import json
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.sites import tend
from support.stand_ins import StandIns, bjobs, qstat

from jobwise.client.options import build_spec
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dependency
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.sites import Site
from jobwise.sites import following
from jobwise.sites.adapter import adapter_of
from jobwise.sites.commands import SiteError
from jobwise.sites.direct import vet

KILLED = "3|N/A|FAILED|0:9|n1|1798553217|1798553219|UNLIMITED|RaisedSignal:9(Killed)|\n"
KILLED_IN_ARRAY = """\
3|1|FAILED|0:9|n1|1798553217|1798553217|UNLIMITED|RaisedSignal:9(Killed)|
3|2|FAILED|0:9|n1|1798553217|1798553220|UNLIMITED|RaisedSignal:9(Killed)|
"""
OVER_MEMORY = """\
slurmstepd-n1: error: StepId=3.batch exceeded memory limit (448196608 > 157286400), being killed
slurmstepd-n1: error: Exceeded job memory limit
slurmstepd-n1: error: *** JOB 3 ON n1 CANCELLED AT 2026-12-29T14:06:59 ***
"""
WAITING = "".join(f"3|{task}|PENDING|0:0||N/A|N/A|UNLIMITED|None|\n" for task in ("N/A", 1, 2))


@pytest.fixture
def site(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    monkeypatch.setattr(following, "LAG", 0)
    return StandIns(pool)


def for_slurm(site, answer="3", flags=(), after=(), **options):
    spec, _ = build_spec(["sh", "-c", "kill -9 $PPID"], options, site.env)
    site.says("sbatch", f"{answer}\n")
    site.says("squeue", WAITING)
    one = site.submission("slurm", spec, after=tuple((Dependency(9), job) for job in after))
    return replace(one, site=Site("slurm", "slurm", flags=flags))


def handed_over(one):
    return replace(one, receipt=tend([one])[1].receipt)


def slurm_prints(site, text, task=""):
    (flag,) = (word for word in site.heard("sbatch").split() if word.startswith("--output="))
    Path(flag.partition("=")[2].replace("%a", task)).write_text(text)


def endings(one):
    return [(e.state, e.cause) for e in tend([one])[1].entries if isinstance(e, Ended)]


def test_a_job_that_slurm_24_killed_for_its_memory_has_failed(site):
    one = handed_over(for_slurm(site, memory="150M"))
    site.start("sbatch", SLURM_JOB_ID="3")
    site.says("squeue", KILLED)
    assert endings(one) == [("failed", "killed")]
    slurm_prints(site, OVER_MEMORY)
    assert endings(one) == [("failed", "out-of-memory")]


def test_a_kill_for_memory_is_laid_to_the_one_task_of_an_array(site):
    one = handed_over(for_slurm(site, array="1-2", memory="150M"))
    for task in "12":
        site.start("sbatch", SLURM_ARRAY_JOB_ID="3", SLURM_ARRAY_TASK_ID=task)
    site.says("squeue", KILLED_IN_ARRAY)
    slurm_prints(site, OVER_MEMORY, "2")
    assert endings(one) == [("failed", "killed"), ("failed", "out-of-memory")]


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [
        *(("COMPLETED", status, (0, None)) for status in ("0:0", "0")),
        *(("FAILED", status, (3, None)) for status in ("3:0", "768")),
        *(("FAILED", status, (None, 9)) for status in ("0:9", "9")),
        *(("OUT_OF_MEMORY", status, (None, 9)) for status in ("0:125", "253")),
        *(("FAILED", status, (None, None)) for status in ("0:0", "0", "", "4294967294")),
        *(("COMPLETED", status, (None, None)) for status in ("", "N/A", "0/9")),
    ],
)
def test_slurms_statuses_before_and_since_23_02(site, state, status, expected):
    site.says("squeue", f"3|N/A|{state}|{status}|n1|1798553217|1798553219|UNLIMITED|None|\n")
    report = adapter_of("slurm")(site.env).look(["3"])["3"][None]
    assert (report.exit_code, report.signal) == expected


def test_accounting_that_knows_only_an_earlier_job_with_the_id_is_not_believed(site):
    one = handed_over(for_slurm(site))
    site.start("sbatch", SLURM_JOB_ID="3")
    site.says("squeue", "")
    for days, state in ((90, "lost"), (0, "completed")):
        end = int(time.time()) - days * 86400
        site.says("sacct", f"3|COMPLETED|0:0|n1|{end - 2}|{end}|UNLIMITED\n")
        assert endings(one)[0][0] == state


@pytest.mark.parametrize(
    ("variable", "flags"),
    [("SBATCH_CLUSTERS", ()), ("SLURM_CLUSTERS", ()), ("OTHER", ("-M", "east,west"))],
)
def test_every_question_goes_to_the_cluster_that_took_the_job(site, variable, flags):
    site.env[variable.encode()] = b"east,west"
    one = handed_over(for_slurm(site, "3;west", flags))
    assert one.receipt == "3@west"
    site.start("sbatch", SLURM_JOB_ID="3", SLURM_CLUSTER_NAME="west")
    site.says("squeue", "")
    tend([one])
    tend([replace(one, cancelled={0: None})])
    for command in ("squeue", "sacct", "scancel"):
        assert "--clusters=west" in site.heard(command).split()
    assert site.heard("scancel").endswith(" 3")

    (answer,) = Path(one.folder).glob("*.said")
    answer.write_text("")  # it is lost, and the job has left the queue
    assert handed_over(replace(one, receipt=None)).receipt == "3@west"


def test_a_job_whose_answer_was_lost_is_looked_for_on_every_cluster_offered(site):
    one = for_slurm(site, "3;west", ("--clusters=east,west",))
    tend([one])
    (answer,) = Path(one.folder).glob("*.said")
    answer.write_text("")
    row = f"3|west|PENDING||{one.folder}/site-{answer.stem}.out|"
    script = f'#!/bin/sh\ncase "$*" in *--clusters=east,west*) echo "{row}";; esac\n'
    (site.bin / "squeue").write_text(script)
    (site.bin / "sbatch").write_text("#!/bin/sh\necho 4\n")
    assert handed_over(one).receipt == "3@west"


def test_a_job_follows_the_one_that_it_waits_for_to_its_cluster(site):
    tend([for_slurm(site, "3;west", ("-Meast,west",), after=["2@west"])])
    assert "--dependency=afterok:2 " in site.heard("sbatch")
    assert site.heard("sbatch").endswith(" --clusters=west")


@pytest.mark.parametrize(
    ("flags", "after"),
    [((), ["2@west"]), (("-M", "east"), ["2"]), (("-M", "all"), ["1@east", "2@west"])],
)
def test_a_job_cannot_wait_for_one_on_another_cluster(site, flags, after):
    assert "another cluster" in tend([for_slurm(site, "3", flags, after)])[1].refusal


def test_a_job_for_another_htcondor_queue_is_refused(site):
    spec, _ = build_spec(["true"], {}, site.env)
    with pytest.raises(InvalidRequest, match="another queue"):
        vet(spec, Site("htcondor", "htcondor", flags=("-name", "ap2")))


def test_two_pbs_servers_may_both_have_a_job_7(site):
    site.says("qstat", qstat("7.east", "F", Exit_status=1) + qstat("7.west", "F", Exit_status=0))
    listing = adapter_of("pbs")(site.env).look(["7.east", "7.west"])
    assert {job: told[None].exit_code for job, told in listing.items()} == {
        "7.east": 1,
        "7.west": 0,
    }


def ad(**attributes):
    return json.dumps([{"ClusterId": 7, "ProcId": 0, "JobStatus": 4} | attributes])


def qacct(*lines):
    return "\n".join(["=" * 62, "taskid       undefined", *lines, ""])


def bhist(*events):
    start = "Job <7>, User <ada>, Command <echo Done successfully>\n"
    return start + "".join(f"Wed Jul 22 07:48:09: {event}\n" for event in events)


@pytest.mark.parametrize(
    ("dialect", "command", "answer", "code"),
    [
        ("pbs", "qstat", qstat("7.head", "F"), None),
        ("pbs", "qstat", qstat("7.head", "F", Exit_status="0:9"), None),
        ("pbs", "qstat", qstat("7.head", "C", exit_status=265), None),
        ("pbs", "qstat", qstat("7.head", "C", exit_status=0), 0),
        ("lsf", "bjobs", bjobs({"JOBID": "7", "STAT": "EXIT", "EXIT_CODE": "0"}), None),
        ("lsf", "bjobs", bjobs({"JOBID": "7", "STAT": "DONE"}), 0),
        ("lsf", "bhist", bhist("Exited with exit code 2."), 2),
        ("lsf", "bhist", bhist("Done successfully.", "Exited by signal 9."), None),
        ("gridengine", "qacct", qacct("failed 19  : before writing", "exit_status  0"), None),
        ("gridengine", "qacct", qacct("exit_status  0"), None),
        ("gridengine", "qacct", qacct("failed       0", "exit_status  0"), 0),
        ("htcondor", "condor_q", ad(ExitCode=0), None),
        ("htcondor", "condor_q", ad(ExitCode=0, ExitBySignal=True), None),
        ("htcondor", "condor_q", ad(ExitCode=0, ExitBySignal=False), 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_a_plain_word_of_success_is_success(site, dialect, command, answer, code):
    site.says(command, answer)
    adapter, receipt = adapter_of(dialect)(site.env), "7.head" if dialect == "pbs" else "7"
    ask = adapter.look_back if command in ("bhist", "qacct") else adapter.look
    (report,) = ask([receipt])[receipt].values()
    assert (report.phase, report.exit_code) == ("over", code)


@pytest.mark.parametrize(
    ("dialect", "command", "answer"),
    [
        ("slurm", "squeue", "7 main heat ada R 0:02 1 n1\n"),
        ("pbs", "qstat", "<Data><Job><Job_Id>7.head</Job_Id></Job></Data>\n"),
        ("lsf", "bjobs", "7 ada RUN normal\n"),
        ("gridengine", "qstat", "7 0.5 heat ada r\n"),
        ("htcondor", "condor_q", '{"error": 7}'),
        ("htcondor", "condor_q", '[{"JobStatus": 2}]'),
    ],
)
def test_a_listing_that_cannot_be_read_does_not_mean_that_the_job_has_gone(
    site, dialect, command, answer
):
    site.says(command, answer)
    with pytest.raises(SiteError, match=command):
        adapter_of(dialect)(site.env).look(["7.head" if dialect == "pbs" else "7"])
