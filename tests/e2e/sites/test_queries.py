"""A site's scheduler is asked twice a minute at most, and jobs are followed by their files."""

import time

import pytest
from support.machine import eventually
from support.sites import count_calls

pytestmark = pytest.mark.xdist_group("slurm")


def test_many_jobs_and_commands_share_two_queries_a_minute(at_slurm):
    calls = count_calls(at_slurm, "squeue", "scontrol", "sacct", "scancel")
    at_slurm.start(0, site_interval=None)
    began = time.monotonic()
    later = ("--site-flags=--begin=now+1hour", "--", "true")
    waiting = [at_slurm.hand_over(*later) for _ in range(4)]
    good, crash = at_slurm.hand_over("--", "true"), at_slurm.hand_over("--", at_slurm.crasher())
    running = at_slurm.hand_over("--", "sh", "-c", "echo up > up; sleep 600")
    eventually(lambda: "BeginTime" in at_slurm("why", waiting[0]).stdout)
    for job in waiting:
        assert at_slurm.why(job)["cause"] == "waiting"
    assert at_slurm.ended(good)["state"] == "completed"
    assert at_slurm.ended(crash)["cause"] == "null-dereference"
    at_slurm.await_file("up")
    at_slurm("cancel", running, *waiting, status=0)
    assert {at_slurm.ended(job)["state"] for job in (running, *waiting)} == {"cancelled"}
    minutes = 1 + (time.monotonic() - began) // 60
    made = calls()
    assert 1 <= made["squeue"] <= 2 * minutes
    assert made["scancel"] <= 5 * 2 * minutes
    assert made.keys() <= {"squeue", "scancel"}
