"""Triage, retries and the epilog, on a real Slurm with two nodes and accounting."""

import sys
import tempfile
from pathlib import Path

import pytest
from support import CHECKOUT
from support.machine import eventually
from support.pool import JOBWISE
from support.schedulers import real_scheduler
from support.sites import Login

pytestmark = pytest.mark.xdist_group("slurm-accounts")
SWEEP = """#!/bin/sh
#SBATCH -o logs/%x-%A_%a.log
case $SLURM_ARRAY_TASK_ID in [235]) cat $1$SLURM_ARRAY_TASK_ID.h5;; 4) solver;; esac
"""
SICK = '[ "$SLURMD_NODENAME" != n1 ] || cat /scratch/data'


@pytest.fixture(scope="module")
def login():
    with tempfile.TemporaryDirectory() as folder:
        text = (CHECKOUT / "deploy/slurm-epilog").read_text()
        (epilog := Path(folder, "epilog")).write_text(
            text.replace("/usr/local/bin/jobwise", JOBWISE)
        )
        epilog.chmod(0o755)
        settings = {"nodes": 2, "slots": 8, "accounting": True, "extra": f"Epilog={epilog}"}
        with real_scheduler("slurm", **settings) as scheduler:
            made = Login("slurm", scheduler)
            yield made
            made.close()


def accounted(login, name, count):
    words = "sacct", "-n", "-X", "-o", "State", f"--name={name}"
    eventually(
        lambda: sum(x in ("COMPLETED", "FAILED") for x in login.native(*words).split()) == count
    )
    return login.json("why", "slurm:", "--since", "yesterday", "--name", name)


def test_a_clusters_failures_are_sorted_and_can_be_submitted_again(login):
    (login.folder / "logs").mkdir()
    login.write("fit.sh", SWEEP)
    job = login.native("sbatch", "--parsable", "-J", "fit", "-a", "1-6", "fit.sh", "mesh").strip()
    found = accounted(login, "fit", 6)
    assert [(group["cause"], group["jobs"]) for group in found["groups"]] == [
        ("missing-file", [f"{job}.{index}" for index in (2, 3, 5)]),
        ("command-not-found", [f"{job}.4"]),
    ]
    for index in (2, 3, 5):
        login.write(f"mesh{index}.h5", "")
    login.native("sh", "-c", found["groups"][0]["rerun"])
    assert accounted(login, "fit", 9)["summary"].startswith("4 of 9 jobs failed")
    report = login.json("report", "slurm:")
    assert {"missing-file", "command-not-found"} <= {row["cause"] for row in report["by_cause"]}


def test_a_sick_node_is_named_with_the_flag_that_keeps_off_it(login):
    for node in ("n1", "n2"):
        login.native("sbatch", "-J", "sick", "-a", "1-5", "-w", node, "--wrap", SICK)
    found = accounted(login, "sick", 10)
    assert found["bad_nodes"] == ["n1"]
    assert "`--exclude=n1`" in found["advice"][0]


def test_a_retry_keeps_off_the_node_where_it_failed_and_its_dependant_waits_for_it(login):
    script = '[ $JOBWISE_ATTEMPT = 2 ] && echo "$SLURMD_NODENAME"'
    job = login.hand_over("--retries", 1, "--", "sh", "-c", script)
    after = login.hand_over("--after", job, "--", "true")
    assert login.ended(after)["state"] == "completed"
    first, second = login.show(job)["history"]
    assert (first["state"], second["state"]) == ("failed", "completed")
    assert first["nodes"] != second["nodes"]


def test_a_retry_with_nowhere_else_to_go_runs_there_again(login):
    job = login.hand_over("--retries", 1, "--site-flags=--exclude=n2", "--", "false")
    assert [one["nodes"] for one in login.ended(job)["history"]] == [["n1"], ["n1"]]


def test_a_retry_gets_more_memory(login):
    code = "import os, time; x = b'x' * (300 << 20); time.sleep(4)"
    asks = "--memory", "150M", "--retries", 1, "--retry-memory", 4
    shown = login.ended(login.hand_over(*asks, "--", sys.executable, "-c", code))
    assert [one["cause"] for one in shown["history"]] == ["out-of-memory", "ok"]
    assert shown["memory_limit_bytes"] == 600 << 20


def test_the_epilog_leaves_an_explanation_of_a_failure(login):
    good, bad = (
        login.native("sbatch", "--parsable", "--wrap", x).strip() for x in ("true", "cat in.h5")
    )
    assert "could not find in.h5" in login.await_file(f"slurm-{bad}.why")
    assert not (login.folder / f"slurm-{good}.why").exists()
