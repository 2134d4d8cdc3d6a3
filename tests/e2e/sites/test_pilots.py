"""Pilots at real schedulers. The pool has no worker of its own."""

import json
import subprocess
import sys

import pytest
from support.machine import eventually, is_running, line_of
from support.pool import kill
from support.sites import CRASH
from support.users import ADA, Member, need_other_users

GATE = "echo $$ > pid; until [ -e go ]; do sleep .05; done"
with_slurm = pytest.mark.xdist_group("slurm")


def add_site(login, *options, name=None, most=1):
    login.start(0)
    words = name or login.dialect, "--dialect", login.dialect, "--pilots", most
    login("site", "add", *words, "--listen", "127.0.0.1", *options, status=0)


def pilots(login):
    counts = login.json("site", "list")[0]["pilots"]
    return counts["running"] + counts["waiting"]


def is_given_back(login):
    return not (pilots(login) or login.json("nodes") or login.has_jobs_at_site())


def test_waiting_jobs_get_an_allocation_which_is_then_given_back(site):
    add_site(site, "--cpus", 2, "--idle-time", "2s")
    assert not site.has_jobs_at_site()
    crash = site.submit("--", site.crasher())
    array = site.submit("--array", "1-200", "--output", "none", "--", "true")
    site("wait", array, status=0)
    assert site.show(array)["nodes"] == [f"{site.dialect}-pilot1"]
    eventually(lambda: is_given_back(site))
    assert site.why(crash)["frames"][0]["line"] == line_of(CRASH, "/* here */")
    assert not list((site.home / "pilots").iterdir())


@with_slurm
def test_there_are_never_more_than_the_maximum_and_they_outlive_a_server(at_slurm):
    site = at_slurm
    add_site(site, most=2)
    job = site.submit("--array", "1-4", "--", "sh", "-c", GATE)
    eventually(lambda: site.show(job)["counts"] == {"running": 2, "pending": 2})
    assert "already runs the 2 pilots" in site("why", f"{job}.4").stdout
    kill(site.status()["pid"])
    (site.folder / "go").touch()
    site("wait", job, status=0)
    assert site.show(job)["attempts"] == 4
    assert sorted(site.show(job)["nodes"]) == ["slurm-pilot1", "slurm-pilot2"]
    site("server", "stop", status=0)
    eventually(lambda: not site.has_jobs_at_site())


@with_slurm
def test_no_job_starts_in_an_allocation_too_short_for_it(at_slurm):
    site = at_slurm
    add_site(site, "--time", "10m")
    long = site.submit("--time", "1h", "--", "true")
    site("wait", site.submit("--time", "5m", "--", "true"), status=0)
    assert site.show(long)["state"] == "pending"
    assert site.why(long)["cause"] == "unsatisfiable-request"
    site("site", "remove", "slurm", status=0)
    eventually(lambda: not site.has_jobs_at_site())


@with_slurm
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--queue", "nonesuch"), "nonesuch"),
        (("--site-flags", "--export=ALL,JOBWISE_RUNTIME_DIR=/proc/nowhere"), "/proc/nowhere"),
    ],
)
def test_a_failing_allocation_backs_off_and_why_has_the_sites_words(at_slurm, options, words):
    site = at_slurm
    add_site(site, *options, most=3)
    job = site.submit("--", "true")
    eventually(lambda: words in (site.json("site", "list")[0]["message"] or ""))
    assert "A pilot at slurm failed" in (text := " ".join(site("why", job).stdout.split()))
    assert words in text
    add_site(site)
    site("wait", job, status=0)
    assert int(site.show(job)["nodes"][0].removeprefix("slurm-pilot")) < 6


@with_slurm
def test_a_pilot_that_waits_says_why_and_is_withdrawn_with_the_job(at_slurm):
    site = at_slurm
    add_site(site, "--site-flags", "--begin=now+1hour", "--idle-time", "1s")
    job = site.submit("--", "true")
    eventually(lambda: "BeginTime" in site("why", job).stdout)
    site("cancel", job, status=0)
    eventually(lambda: is_given_back(site))


@with_slurm
def test_a_pilot_that_waits_is_replaced_when_its_site_is_changed(at_slurm):
    site = at_slurm
    add_site(site, "--site-flags=--begin=now+1hour")
    job = site.submit("--", "true")
    eventually(lambda: "it may not start yet" in " ".join(site("why", job).stdout.split()))
    add_site(site)
    site("wait", job, status=0)


@with_slurm
def test_no_more_pilots_come_for_a_job_that_needs_more_memory_than_they_have(at_slurm):
    site = at_slurm
    add_site(site, "--idle-time", "1s")
    job = site.submit("--memory", "900T", "--", "true")
    site("wait", job, status=1)
    assert site.why(job)["cause"] == "unsatisfiable-request"
    eventually(lambda: is_given_back(site))


@with_slurm
def test_a_pilot_that_no_waiting_job_can_use_counts_as_failed(at_slurm):
    site = at_slurm
    add_site(site, "--idle-time", "1s")
    site.write("job.sub", 'shell = true\nrequirements = Machine == "elsewhere"\nqueue\n')
    job = site.submit("job.sub")
    eventually(lambda: "no waiting job could run" in " ".join(site("why", job).stdout.split()))


@pytest.mark.xdist_group("gridengine")
def test_a_pilot_that_the_site_keeps_in_an_error_state_is_removed(at_gridengine):
    site = at_gridengine
    add_site(site, "--site-flags", "-wd /no/such/folder")
    job = site.submit("--", "true")
    eventually(lambda: "A pilot at gridengine failed" in site("why", job).stdout)
    assert "/no/such/folder" in site.json("site", "list")[0]["message"]


@with_slurm
def test_nothing_outlives_an_allocation_that_the_site_ends(at_slurm):
    site = at_slurm
    add_site(site)
    job = site.submit("--", "sh", "-c", GATE)
    pid = site.pid_from("pid")
    listed = site.native("squeue", "--noheader", "--format=%i %Z").splitlines()
    site.native("scancel", *(line.split()[0] for line in listed if str(site.root) in line))
    site("wait", job, status=1)
    assert site.show(job)["attempts"] == 1
    assert not is_running(pid)
    eventually(lambda: is_given_back(site))


@with_slurm
def test_a_pilots_key_serves_only_its_owners_jobs(at_slurm):
    need_other_users()
    site = at_slurm
    site.root.chmod(0o755)
    site("server", "start", "--shared", "--cpus", 0, status=0)
    add_site(site, "--cpus", 2)
    ada = Member(site, ADA)
    hers, roots = ada.submit("--", "true"), site.submit("--", "sh", "-c", GATE)
    site.pid_from("pid")
    assert ada.json("site", "list") == []

    (ticket,) = site.home.rglob("ticket.json")
    join = site.folder / "join"
    join.write_text(json.dumps(json.loads(ticket.read_text())["invitation"]))
    refused = site("worker", "start", "--join", join, "--name", "other", status=2)
    assert "no such pilot" in refused.stderr
    twin = subprocess.run(
        [sys.executable, "-m", "jobwise.worker.pilot", ticket],
        env=site.env | {"JOBWISE_RUNTIME_DIR": str(site.folder)},
        capture_output=True,
        text=True,
    )
    assert "no such pilot" in twin.stderr
    (site.folder / "go").touch()
    site("wait", roots, status=0)
    assert (ada.show(hers)["state"], ada.show(hers)["attempts"]) == ("pending", 0)


@with_slurm
def test_a_named_site_gives_its_settings_to_direct_jobs(at_slurm):
    site = at_slurm
    site.start(0)
    # A Slurm with accounting replaces an account that it does not know.
    for words in (["account", "phys12"], ["user", "root", "account=phys12"]):
        site.native("sacctmgr", "-i", "add", *words, check=False)
    site("site", "add", "big", "--dialect", "slurm", "--account", "phys12", status=0)
    job = site.submit("--on", "big", "--", "sh", "-c", "echo $SLURM_JOB_ACCOUNT")
    site("wait", job, status=0)
    assert (site("logs", job).stdout, site.show(job)["site"]) == ("phys12\n", "big")
    assert site.status()["address"] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("add", "big"), "--dialect"),
        (("add", "a b", "--dialect", "lsf"), "cannot be a site's name"),
        (("add", "lsf"), "bsub"),
        (("add", "lsf", "--cpus", 4), "add --pilots"),
        (("add", "lsf", "--pilots", 1, "--time", "5s"), "a minute or more"),
        (("remove", "big"), "no site named big"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(pool, words, message):
    assert message in pool("site", *words, status=2).stderr
