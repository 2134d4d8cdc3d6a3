"""`why`, `rerun`, `show` and `report` over many jobs and attempts of the pool."""

import shlex
import sys

from support.many_logs import write_logs
from support.terminal import Session
from support.users import SharedPool

FIT = """import os, sys
if not os.path.exists("mended"):
    if sys.argv[2] == "5": raise ValueError(f"the loss of run {sys.argv[4]} is too large")
    if sys.argv[2] == "7": raise ValueError("the rate must be even")
"""


def fit(pool, lr, seed):
    if not (pool.folder / "fit.py").exists():  # an earlier job may be reading it
        (pool.folder / "fit.py").write_text(FIT)
    return ["--", sys.executable, "fit.py", "--lr", lr, "--seed", seed]


def test_a_sweeps_groups_have_their_parameter_and_a_command_that_reruns_just_them(pool):
    seeds = ",".join(map(str, range(10)))
    pool.finish("--each", "lr=1,5,7", "--each", f"seed={seeds}", *fit(pool, "{lr}", "{seed}"))
    first, second = pool.why(1)["groups"]
    assert first["jobs"] == [f"1.{n}" for n in range(11, 21)]
    assert second["shared"] == ["All 10 failures have lr=7, and no task with it completed."]
    assert second["rerun"] in pool("why", 1).stdout
    (pool.folder / "mended").touch()
    pool(*shlex.split(second["rerun"])[1:], status=0)
    pool("wait", 1)
    assert pool.show(1)["counts"] == {"completed": 20, "failed": 10}
    assert [group["jobs"] for group in pool.why(1)["groups"]] == [first["jobs"]]


def test_separate_jobs_are_chosen_by_id_name_failure_or_time(pool):
    for lr, seed in ((1, 1), (5, 2), (1, 3), (5, 4), (7, 5), (1, 6)):
        pool.submit("--name", "fit", *fit(pool, lr, seed))
    pool.submit("--", "false")
    pool("cancel", pool.submit("--hold", "--", "true"))
    pool("wait", "--all")

    def chosen(*words):
        return [group["jobs"] for group in pool.json("why", *words)["groups"]]

    assert chosen(1, 2, "4,5") == chosen("fit") == chosen("--name", "fit") == [["2", "4"], ["5"]]
    assert chosen("--failed") == [["2", "4"], ["5"], ["7"]]
    assert chosen("--since", "yesterday") == [["2", "4"], ["5"], ["7"], ["8"]]
    assert chosen(7) == [["7"]]
    text = pool("why", "fit").stdout
    assert "Both failures have lr=5, and no job with it completed." in text
    assert "Rerun: jobwise rerun 2 4" in text
    assert "matches" in pool("why", "--name", "fit", "--until", "yesterday", status=2).stderr
    assert "no mix" in pool("why", 1, "fit.py", status=2).stderr
    assert "not among" in pool("rerun", "--like", 1, status=2).stderr
    assert [one["id"] for one in pool.json("rerun", "--since", "1h", "--like", 4)] == ["2", "4"]


def test_every_attempt_counts(pool):
    script = """i=0; while [ $i -lt 99999 ]; do i=$((i + 1)); done
        case $JOBWISE_ATTEMPT in 1) cat mesh.h5;; 2) exit 3;; esac"""
    pool.finish("--retries", 2, "--", "sh", "-c", script)
    shown = pool.show(1)
    assert [one["cause"] for one in shown["history"]] == ["missing-file", "nonzero-exit", "ok"]
    assert shown["total_cpu_time_s"] == sum(one["cpu_time_s"] for one in shown["history"])
    assert "missing-file" in pool("show", 1).stdout
    assert "1: missing file" in pool("why", 1).stdout
    assert "mesh.h5" in pool.json("why", 1, "--attempt", 1)["summary"]
    assert "has had 3 attempts" in pool("why", 1, "--attempt", 4, status=2).stderr
    assert pool.json("usage")[0]["attempts"] == 3
    report = pool.json("report")
    assert (report["runs"], report["failed"]) == (3, 2)
    assert {row["cause"] for row in report["by_cause"]} == {"missing-file", "nonzero-exit"}


def test_in_a_shared_pool_only_root_reports_on_others():
    lab = SharedPool()
    try:
        for user in (lab.ada, lab.bob, lab.bob):
            user.finish("--", "false")
        assert sorted(row["failed"] for row in lab.json("report")["by_user"]) == [1, 2]
        assert lab.ada.json("report", "--all-users")["runs"] == 1
        assert lab.ada.json("why", "--failed")["groups"][0]["jobs"] == ["1"]
        assert lab.ada("why", 1, 2).returncode == 2
        assert lab.ada("report", "--user", lab.bob.show(2)["user"]).returncode == 2
    finally:
        lab.close()


def test_a_terminal_gets_a_bar_while_many_logs_are_read(pool):
    write_logs(pool.folder, 200)
    assert not pool("why", ".", status=0).stderr
    user = Session(pool)
    try:
        user.enter("jobwise why .")
        shown, _ = user.finish()
    finally:
        user.close()
    assert "200/200" in shown
    assert "200 of 200 jobs failed, for 8 reasons" in shown
