"""`tend` itself, on real Slurm, where it is killed or where the site misbehaves."""

import os
import subprocess
import sys
import time

import msgspec
import pytest
from msgspec.structs import replace
from support.machine import eventually
from support.sites import tend

from jobwise.client.options import build_spec
from jobwise.model.pool.journal import Ended, Returned, Started
from jobwise.model.pool.sites import Site
from jobwise.sites import following
from jobwise.transport.calls import SiteSubmission

pytestmark = pytest.mark.xdist_group("slurm")

TEND = """
import sys, msgspec
from jobwise.model.pool.sites import SiteSubmission
from jobwise.sites.direct import tend
tend([msgspec.json.decode(sys.stdin.read(), type=SiteSubmission)])
"""
COUNTS = "echo >> starts"
WAITS = "echo $$ > pid; while [ ! -e go ]; do sleep 0.1; done"


@pytest.fixture
def site(at_slurm, monkeypatch):
    monkeypatch.chdir(at_slurm.folder)
    (at_slurm.folder / "bin").mkdir()
    return at_slurm


def submission(site, script, lease=1, flags=()):
    """Commands in the folder `bin` come before Slurm's."""
    env = site.env | {"PATH": f"{site.folder}/bin:{site.env['PATH']}"}
    spec, _ = build_spec(["sh", "-c", script], {}, {k.encode(): v.encode() for k, v in env.items()})
    folder = str(site.root / f"site-{lease}")
    return SiteSubmission(
        lease, lease, folder, Site("slurm", "slurm", flags=flags), (0,), spec=spec
    )


def told(one):
    return tend([one])[one.lease]


def handed_over(one):
    return replace(one, receipt=told(one).receipt, spec=None)


def entry(one, kind):
    return eventually(lambda: [e for e in told(one).entries if isinstance(e, kind)])[0]


def submissions(site):
    listing = site.native("squeue", "--noheader", "--states=all", "--format=%A %Z")
    return [line.split()[0] for line in listing.splitlines() if str(site.root) in line]


@pytest.mark.parametrize(
    "sbatch",
    [
        "cat > /dev/null; kill -9 $PPID",
        '/usr/bin/sbatch "$@" > /dev/null; kill -9 $PPID',
        'cat > script; kill -9 $PPID; sleep 1; /usr/bin/sbatch "$@" < script',
        '/usr/bin/sbatch "$@" > /dev/null; echo "Socket timed out on send/recv" >&2; exit 1',
    ],
    ids=["before it is taken", "with the answer lost", "while sbatch is at work", "false error"],
)
def test_a_hand_over_that_was_cut_short_is_made_exactly_once(site, sbatch):
    stand_in, one = site.write("bin/sbatch", f"#!/bin/sh\n{sbatch}\n"), submission(site, COUNTS)
    subprocess.run([sys.executable, "-c", TEND], input=msgspec.json.encode(one))
    stand_in.unlink()
    receipt = eventually(lambda: told(one).receipt)
    assert entry(one, Ended).state == "completed"
    assert submissions(site) == [receipt]
    assert site.read("starts") == "\n"


def test_a_second_start_runs_nothing(site):
    one = handed_over(submission(site, COUNTS))
    script = site.native("scontrol", "write", "batch_script", one.receipt, "-")
    assert "Requeue=0" in site.native("scontrol", "show", "job", one.receipt)
    entry(one, Ended)
    again = subprocess.run(["sh", "-c", script], env=site.env, capture_output=True, text=True)
    assert (again.returncode, site.read("starts")) == (1, "\n")
    assert "started before" in again.stderr


def test_one_query_covers_all_jobs_and_a_failed_one_changes_none(site):
    jobs = [handed_over(submission(site, "true", lease)) for lease in (1, 2, 3)]
    eventually(lambda: not site.has_jobs_at_site())
    counted = f"#!/bin/sh\necho >> {site.folder}/queries\n"
    site.write("bin/squeue", counted + "echo 'Unable to contact slurm controller' >&2; exit 1\n")
    for update in tend(jobs).values():
        assert (update.entries, update.refusal) == ((), None)
        assert "Unable to contact" in update.remark
    site.write("bin/squeue", counted + 'exec /usr/bin/squeue "$@"\n')
    assert [each.entries[-1].state for each in tend(jobs).values()] == ["completed"] * 3
    assert site.read("queries") == "\n\n"


def test_a_running_job_that_the_site_has_forgotten_is_lost_and_not_completed(site, monkeypatch):
    one = handed_over(submission(site, WAITS))
    entry(one, Started)
    site.write("bin/squeue", "#!/bin/sh\n")
    assert [type(each) for each in told(one).entries] == [Started]
    monkeypatch.setattr(following, "LAG", 0)
    assert entry(one, Ended).state == "lost"
    site.write("go", "")


def test_a_site_with_no_accounts_is_heard_in_what_it_printed(site):
    one = handed_over(submission(site, WAITS))
    site.pid_from("pid")
    site.native("scancel", one.receipt)
    eventually(lambda: not site.has_jobs_at_site())
    for command in ("squeue", "sacct"):
        site.write(f"bin/{command}", "#!/bin/sh\n")
    ended = told(one).entries[-1]
    assert (ended.state, ended.cause) == ("cancelled", "cancelled")
    assert f"JOB {one.receipt} ON n" in ended.step.verdict.words


def test_only_a_task_that_has_not_started_is_taken_back(site):
    running = handed_over(submission(site, WAITS))
    waiting = handed_over(submission(site, COUNTS, 2, ("--hold",)))
    assert (told(waiting).remark.split()[0], told(waiting).stuck) == ("JobHeldUser", True)
    told(replace(waiting, withdrawn=(0,)))  # and this answer is lost
    assert entry(waiting, Returned).positions == (0,)
    site.pid_from("pid")
    running = replace(running, withdrawn=(0,))
    entry(running, Started)
    site.write("go", "")
    assert entry(running, Ended).state == "completed"
    assert not (site.folder / "starts").exists()


def test_a_node_that_cannot_run_the_wrapper_is_explained(site, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/only/on/the/login/node/python")
    ended = entry(handed_over(submission(site, COUNTS)), Ended)
    assert (ended.state, ended.cause) == ("failed", "environment-setup")
    assert "/only/on/the/login/node/python" in ended.step.output[0].tail


def test_a_folder_of_shims_is_passed_over(site):
    site.write("bin/sbatch", "#!/bin/sh\nexit 1\n")
    site.write("bin/.jobwise-shims", "")
    assert entry(handed_over(submission(site, COUNTS)), Ended).state == "completed"


def test_a_job_gets_its_variables_whatever_python_needs(site, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/for/python")
    show = 'echo "${LD_LIBRARY_PATH-unset} $PYTHONHOME"'
    script = f"{show}; PYTHONHOME=/other LD_LIBRARY_PATH=/mine srun sh -c '{show}'"
    ended = entry(handed_over(submission(site, script)), Ended)
    assert site.read(os.fsdecode(ended.step.outputs[0])) == "unset \n/mine /other\n"


@pytest.mark.parametrize(
    ("state", "ending"),
    [
        ("OUT_OF_MEMORY|0:125", ("failed", "out-of-memory")),
        ("NODE_FAIL|0:0", ("lost", "node-failure")),
        ("PREEMPTED|0:15", ("failed", "preempted")),
        ("CANCELLED by 1000|0:15", ("cancelled", "cancelled")),
    ],
)
def test_accounting_tells_of_a_job_that_has_left_the_queue(site, state, ending):
    """This Slurm has neither accounting nor cgroups, so sacct's rows are given here."""
    one = handed_over(submission(site, "kill -9 $PPID"))
    eventually(lambda: not site.has_jobs_at_site())
    site.write("bin/squeue", "#!/bin/sh\n")
    row = f"{one.receipt}|{state}|n1|{time.time():.0f}|{time.time():.0f}|1-00:00:00"
    site.write("bin/sacct", f"#!/bin/sh\necho '{row}'\n")
    ended = entry(one, Ended)
    assert (ended.state, ended.cause, ended.step.time_limit) == (*ending, 86400)
    assert ended.step.exit_code is None
