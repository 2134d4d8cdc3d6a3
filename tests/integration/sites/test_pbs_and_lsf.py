"""PBS and LSF have no packages, so their commands are stand-ins here.

Each prints what OpenPBS 23.06 does, or what LSF documents. The wrapper, and all else, is real.
"""

import pytest
from msgspec.structs import replace
from support.sites import tend
from support.stand_ins import ME, StandIns, bjobs, qstat

from jobwise.client.options import build_spec
from jobwise.dialects.read import read_text
from jobwise.model.job.spec import Dependency
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.sites import Site
from jobwise.sites.adapters.lsf import Lsf
from jobwise.sites.adapters.pbs import Pbs


@pytest.fixture
def site(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    return StandIns(pool)


RAN = "Job run at Wed Jul 22 at 07:48 on (node07:ncpus=64:mem=246415360kb:ngpus=0)"
OVER_TIME = {
    "exec_host": "node07/0*4+node08/0*4",
    "Resource_List__walltime": "01:00:00",
    "substate": 93,
    "comment": f"{RAN} and exceeded resource walltime",
    "Exit_status": -29,
}


def test_an_array_goes_through_pbs(site):
    script = (
        "#!/bin/sh\n#PBS -l select=2:ncpus=4:model=ivy -r y\n"
        '#PBS -J 2-6:2\n#PBS -o out.^array_index^\necho "$PBS_JOBID"'
    )
    submitter = build_spec(["true"], {}, site.env)[0].submitter
    spec = read_text(script.encode(), "heat", submitter).spec
    one = site.submission("pbs", spec, after=((Dependency(9), "40.head"),))
    site.says("qsub", "41[].head\n")
    reason = "Not Running: Insufficient amount of resource: ncpus (R: 8 A: 2 T: 128)"
    site.says("qstat", "".join(qstat(f"41[{i}].head", "Q", comment=reason) for i in ("", 2, 4, 6)))
    update = tend([one])[1]
    assert (update.receipt, update.remark, update.entries) == ("41[].head", reason, ())
    for words in (
        "-l select=2:ncpus=4:model=ivy ",
        "-J 2-6:2",
        "depend=afterok:40.head",
        "-q long",
    ):
        assert words in site.heard("qsub")

    assert site.start("qsub", PBS_JOBID="41[2].head", PBS_ARRAY_INDEX="2") == 0
    assert site.start("qsub", PBS_JOBID="41[2].head", PBS_ARRAY_INDEX="2") == 1  # PBS reran it
    assert (site.pool.folder / "out.2").read_text() == "41[2].head\n"
    listing = qstat("41[2].head", "X", Exit_status=0) + qstat("41[4].head", "Q")
    site.says("qstat", listing + qstat("41[6].head", "X", substate=91))
    update = tend([replace(one, receipt="41[].head", cancelled={2: None})])[1]
    assert [type(entry).__name__ for entry in update.entries] == ["Started", "Ended", "Returned"]
    assert site.heard("qdel") == "41[6].head"


def test_a_job_goes_through_lsf_and_its_verdict_comes_back(site):
    options = {"name": "heat [1]", "array": "0-1%1", "time": "90s", "memory": "1G"}
    spec, _ = build_spec(["sh", "-c", "echo {index}; kill -9 $PPID"], options, site.env)
    one = site.submission("lsf", spec, after=((Dependency(9), "40"),))
    site.says("bsub", "Job <41> is submitted to queue <long>.\n")
    pending = {"JOBID": "41", "STAT": "PEND", "PEND_REASON": "New job is waiting for scheduling;"}
    site.says("bjobs", bjobs(pending | {"JOBINDEX": "1"}, pending | {"JOBINDEX": "2"}))
    assert tend([one])[1].remark == "New job is waiting for scheduling"
    for words in ("-W 0:02", "rusage[mem=1024MB/host]", "-rn -J heat__1_[1-2]%1", "done(40) -ti"):
        assert words in site.heard("bsub")

    site.start("bsub", LSB_JOBID="41", LSB_JOBINDEX="1")
    reason = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit"
    killed = {"JOBID": "41", "JOBINDEX": "1", "STAT": "EXIT", "EXIT_CODE": "130"}
    site.says("bjobs", bjobs(killed | {"EXIT_REASON": reason}, pending | {"JOBINDEX": "2"}))
    (ended,) = (e for e in tend([replace(one, receipt="41")])[1].entries if isinstance(e, Ended))
    assert (ended.position, ended.state, ended.cause) == (0, "failed", "out-of-memory")
    assert (ended.step.verdict.job, ended.step.output[0].tail) == ("41[1]", "0\n")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (OVER_TIME, ("time-limit", None, None, ("node07", "node08"), 3600)),
        ({"Exit_status": -27}, ("out-of-memory", None, None, (), None)),
        ({"Exit_status": 271, "substate": 91}, ("cancelled", None, 15, (), None)),
        ({"Exit_status": 3, "comment": f"{RAN} and failed"}, (None, 3, None, (), None)),
    ],
)
def test_pbs_endings(site, values, expected):
    site.says("qstat", qstat("7.head.site", "F", **values), "qstat: Unknown Job Id 8.head\n")
    listing = Pbs(site.env).look(["7.head", "8.head"])
    assert list(listing) == ["7.head"]
    got = listing["7.head"][None]
    assert (got.cause, got.exit_code, got.signal, got.nodes, got.time_limit) == expected


@pytest.mark.parametrize(
    ("state", "reason", "phase", "cause"),
    [
        (
            "EXIT",
            "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
            "over",
            "time-limit",
        ),
        ("EXIT", "TERM_OWNER: job killed by owner", "over", "cancelled"),
        ("EXIT", "TERM_PREEMPT: job killed after preemption", "over", "preempted"),
        ("EXIT", "", "over", None),
        ("UNKWN", "", "running", None),
    ],
)
def test_lsf_endings(site, state, reason, phase, cause):
    record = {"JOBID": "7", "JOBINDEX": "0", "STAT": state, "EXIT_REASON": reason}
    unknown = {"JOBID": "8", "ERROR": "Job <8> is not found"}
    site.says("bjobs", bjobs(record | {"EXEC_HOST": "4*hostA:hostB"}, unknown), "not found\n")
    listing = Lsf(site.env).look(["7", "8"])
    assert list(listing) == ["7"]
    got = listing["7"][None]
    assert (got.phase, got.cause, got.nodes) == (phase, cause, ("hostA", "hostB"))


def test_lsf_endings_that_only_its_history_has(site):
    site.says(
        "bhist",
        "\nJob <7[2]>, Job Name <heat[2]>, User <ada>, Project <default>, Command <./heat>\n"
        "Wed Jul 22 07:48:02: Dispatched 2 Task(s) on Host(s) <hostA> <hostB>, Allocated\n"
        "Wed Jul 22 08:48:09: Exited with exit code 140. The CPU time used is 9 seconds;\n"
        "Wed Jul 22 08:48:09: Completed <exit>; TERM_RUNLIMIT: job killed after reaching\n"
        "                      LSF run time limit;\n\n"
        "Job <8>, User <ada>\nWed Jul 22 07:48:09: Done successfully.\n\n"
        "Job <9>, User <ada>\nWed Jul 22 07:48:02: Dispatched to <hostA>;\n",
    )
    listing = Lsf(site.env).look_back(["7", "8", "9"])
    assert list(listing) == ["7", "8"]
    got = listing["7"][2]
    assert (got.cause, got.exit_code, got.nodes) == ("time-limit", 140, ("hostA", "hostB"))
    assert got.words == "EXIT, TERM_RUNLIMIT: job killed after reaching LSF run time limit"
    assert listing["8"][None].exit_code == 0


@pytest.mark.parametrize(
    ("dialect", "commands", "receipt", "complaint"),
    [
        ("pbs", ("qsub", "qstat"), "41.head", "qstat: cannot connect to server head (errno=15010)"),
        ("lsf", ("bsub", "bjobs"), "Job <41> is submitted", "LSF is down. Please wait..."),
    ],
)
def test_a_server_that_is_down_changes_no_job(site, dialect, commands, receipt, complaint):
    site.says(commands[0], receipt)
    site.says(commands[1], err=complaint)
    update = tend([site.submission(dialect, build_spec(["true"], {}, site.env)[0])])[1]
    assert (update.entries, update.refusal) == ((), None)
    assert complaint.rstrip(".") in update.remark


def test_a_pbs_ticket(site):
    folder = site.pool.folder
    (folder / "heat.o7").write_text("step 9000\n")
    paths = {"Output_Path": f"login1:{folder}/heat.o7", "Error_Path": f"login1:{folder}/heat.e7"}
    variables = f"PBS_O_HOME=/home/x,API_TOKEN=hunter2hunter2,PBS_O_WORKDIR={folder}"
    site.says("qstat", qstat("7.head", "F", Variable_List=variables, **OVER_TIME, **paths))
    text = " ".join(site.pool("why", "pbs:7.head", "-v", status=0).stdout.split())
    assert text.startswith("PBS job 7.head (heat) failed: PBS ended it at its time limit.")
    assert f"{folder}/heat.e7 (no such file or directory)" in text
    assert "hunter2" not in text


def test_an_lsf_ticket_from_its_history(site):
    folder = site.pool.folder
    (folder / "7.err").write_text(
        "./heat: error while loading shared libraries: libhdf5.so.103: "
        "cannot open shared object file: No such file or directory\n"
    )
    site.says("bjobs", bjobs({"JOBID": "7", "ERROR": "Job <7> is not found"}), "not found\n")
    site.says(
        "bhist",
        f"\nJob <7>, Job Name <heat>, User <{ME}>, Project <default>, Command <./heat>\n"
        f"Wed Jul 22 07:48:01: Submitted from host <login1>, to Queue <q>, CWD <{folder.parent}\n"
        f"                     /{folder.name}>, Error File <%J.err>;\n"
        "Wed Jul 22 07:48:09: Exited with exit code 127. The CPU time used is 0.1 seconds;\n",
    )
    told = site.pool.why("lsf:7")
    assert told["cause"] == "missing-library"
    assert told["summary"].startswith("LSF job 7 (heat) failed")


def ended(site, job, **more):
    folder = site.pool.folder
    usual = {"exec_host": "node07/0", "Variable_List": f"PBS_O_WORKDIR={folder},PBS_O_HOST=login1"}
    usual |= {
        "Join_Path": "n",
        "Output_Path": f"login1:{folder}/",
        "Error_Path": f"login1:{folder}/",
    }
    return qstat(job, "F", **usual | more)


@pytest.mark.parametrize(
    "values",
    [
        {"substate": 91, "exec_host": ""},
        {"substate": 91, "comment": f"{RAN} and terminated by ada@login1", "Exit_status": 271},
    ],
    ids=["waiting", "running"],
)
def test_a_pbs_job_that_was_deleted_was_cancelled(site, values):
    site.says("qstat", ended(site, "7.head", **values))
    assert site.pool.why("pbs:7.head")["cause"] == "cancelled"


@pytest.mark.parametrize(
    ("typed", "asked", "job"),
    [
        ("7", "7 7[]", "7.head"),
        ("7.2", "7[2]", "7[2].head"),
        ("7.head", "7.head 7[].head", "7.head"),
    ],
)
def test_pbs_output_is_found_in_a_folder_however_the_id_is_typed(site, typed, asked, job):
    (site.pool.folder / f"{job}.ER").write_text("cat: mesh.h5: No such file or directory\n")
    site.says("qstat", ended(site, job, Exit_status=1, substate=93))
    assert site.pool.why(f"pbs:{typed}")["cause"] == "missing-file"
    assert site.heard("qstat") == f"-x -f -t {asked}"


@pytest.mark.parametrize(("arguments", "is_read"), [("-N heat", False), ("-N a heat", True)])
def test_a_pbs_job_from_stdin_has_no_script_among_its_arguments(site, arguments, is_read):
    (site.pool.folder / "heat").write_text("#!/bin/sh\ntrue\n")
    site.says("qstat", ended(site, "7.head", Exit_status=1, Submit_arguments=arguments))
    text = " ".join(site.pool("why", "pbs:7.head").stdout.split())
    assert ("Read: qstat, its script" in text) == is_read


def test_a_pbs_server_without_history_is_asked_once_and_says_so(site):
    site.keeps_no_history()
    site.says("qstat", qstat("7.head", "H"))
    assert Pbs(site.env).look(["7.head"])["7.head"][None].words == "held"
    assert site.pool.why("pbs:7.head")["cause"] == "waiting"
    site.says("qstat", "", "qstat: Unknown Job Id 7.head\n")
    assert "keeps no history" in site.pool("why", "pbs:7.head", status=2).stderr


@pytest.mark.parametrize(
    ("adapter", "command", "listing", "limit"),
    [
        (Pbs, "qstat", "Queue: short\n    resources_max.walltime = 01:00:00\n", "01:00:00"),
        (Lsf, "bqueues", "QUEUE: short\nMAXIMUM LIMITS:\n RUNLIMIT\n 60.0 min\n", "60 minutes"),
    ],
)
def test_a_request_is_held_against_its_queue(site, adapter, command, listing, limit):
    site.says(command, listing)

    def objections(queue, time):
        spec = build_spec(["true"], {"time": time}, site.env)[0]
        return " ".join(adapter(site.env).objections(spec, Site("hpc", adapter.dialect, queue)))

    assert objections("short", "1h") == ""
    assert limit in objections("short", "2h")
    assert objections("long", "2h") == "There is no queue long. It has short."
