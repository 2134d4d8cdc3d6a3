"""The DAGs of `queue/test_dags.py` under the real DAGMan, and DAGs and calls on Slurm."""

import re

import pytest
from support.dags import BEHAVIOURS, CHAIN, ran, write_dag
from support.machine import eventually
from support.schedulers import real_scheduler
from support.sites import Login

BRISK = "DAGMAN_USER_LOG_SCAN_INTERVAL = 1\nDAGMAN_USE_STRICT = 0\nSCHEDD_MIN_INTERVAL = 1"


def test_htcondors_dagman_does_what_the_cases_say():
    with real_scheduler("htcondor", slots=8, extra=BRISK) as scheduler:
        login = Login("htcondor", scheduler)
        try:
            folders = {name: login.folder / name.replace(" ", "-") for name in BEHAVIOURS}
            for name, folder in folders.items():
                write_dag(folder, BEHAVIOURS[name][0])
                scheduler.run("condor_submit_dag", "flow.dag", cwd=folder)
            found = {name: (status_in(folder), ran(folder)) for name, folder in folders.items()}
        finally:
            login.close()
    assert found == {name: (status, lines) for name, (_, status, lines) in BEHAVIOURS.items()}


def status_in(folder):
    log = folder / "flow.dag.dagman.out"
    ended = eventually(
        lambda: log.exists() and re.search(r"EXITING WITH STATUS (\d+)", log.read_text())
    )
    return int(ended[1])


@pytest.mark.xdist_group("slurm")
def test_the_nodes_of_a_dag_run_at_a_site(at_slurm):
    write_dag(at_slurm.folder, CHAIN + 'VARS B status="3,0"\nRETRY B 1\n')
    at_slurm("wait", at_slurm.hand_over("flow.dag"), status=0)
    assert ran(at_slurm.folder) == ["A", "B", "B", "C"]
    assert [bool(at_slurm.show(job)["site"]) for job in range(1, 6)] == [False] + [True] * 4


@pytest.mark.xdist_group("slurm")
def test_slurm_is_told_where_and_when(at_slurm):
    for node in ("n1", "n2"):
        other = {"n1": "n2", "n2": "n1"}[node]
        for flag in (f"--nodelist={node}", f"--exclude={other}"):
            job = at_slurm.hand_over(flag, "--", "sh", "-c", "echo $SLURMD_NODENAME > where")
            at_slurm("wait", job, status=0)
            assert at_slurm.read("where").strip() == node
    job = at_slurm.hand_over("--begin", "+2h", "--", "true")
    site_id = eventually(lambda: at_slurm.show(job)["site_id"])
    eventually(lambda: "BeginTime" in at_slurm.native("squeue", "-j", site_id))
    at_slurm("cancel", job, status=0)


@pytest.mark.xdist_group("slurm")
def test_an_executors_calls_run_at_a_site(at_slurm):
    at_slurm.start(0)
    script = (
        "import os, jobwise\nwith jobwise.Executor(on='slurm') as pool:\n"
        "    print(pool.submit(lambda: os.environ['SLURM_JOB_NAME']).result())\n"
        "    print(repr(pool.submit(lambda: 1 / 0).exception()))"
    )
    done = at_slurm.python(script)
    assert done.stdout == "lambda\nZeroDivisionError('division by zero')\n", done.stderr
