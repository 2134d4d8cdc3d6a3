"""DAGMan files in the pool. `sites/test_dagman.py` holds the same cases against DAGMan."""

import os
import random
import signal

import psutil
import pytest
from support.dags import BEHAVIOURS, CHAIN, PAIR, ran, write_dag
from support.machine import eventually
from support.shims import Shell


def test_dags_do_what_they_do_under_dagman(pool):
    jobs = {}
    for name, (text, _, _) in BEHAVIOURS.items():
        write_dag(pool.folder / name, text)
        jobs[name] = pool.submit("flow.dag", cwd=pool.folder / name)
    pool("wait", *jobs.values())
    found = {x: (pool.show(job)["exit_code"], ran(pool.folder / x)) for x, job in jobs.items()}
    assert found == {name: (status, lines) for name, (_, status, lines) in BEHAVIOURS.items()}


def test_why_names_the_node_and_a_second_submit_runs_only_what_is_left(pool):
    write_dag(pool.folder, CHAIN + 'VARS B status="3,0"\n')
    said = pool("why", pool.finish("flow.dag")).stdout
    assert "node B failed, which blocked C" in " ".join(said.split())
    assert pool.show(pool.finish("flow.dag"))["state"] == "completed"
    assert ran(pool.folder) == ["A", "B", "B", "C"]
    pool.finish("flow.dag")  # after a success it starts afresh
    assert ran(pool.folder)[4] == "A"


def test_cancelling_a_dag_cancels_its_nodes(pool):
    write_dag(pool.folder, PAIR)
    (pool.folder / "step").write_text("#!/bin/sh\necho $$ > pid; exec sleep 600\n")
    job = pool.submit("flow.dag")
    pid = pool.pid_from("pid")
    pool("cancel", job, status=0)
    pool("wait", job)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    assert [one["state"] for one in pool.json("list", "--all")] == ["cancelled"] * 2


def test_a_dag_that_is_cancelled_while_it_submits_leaves_no_job(pool):
    write_dag(pool.folder, "".join(f"JOB N{n} n.sub\n" for n in range(500)))
    (pool.folder / "step").write_text("#!/bin/sh\necho $$ > pid; exec sleep 600\n")
    job = pool.submit("flow.dag")
    pool.pid_from("pid")
    pool("cancel", job, status=0)
    eventually(lambda: {one["state"] for one in pool.json("list", "--all")} == {"cancelled"})


def test_no_node_is_lost_or_doubled_when_the_server_and_the_manager_are_killed(pool):
    names, dice = [f"N{n}" for n in range(120)], random.Random(1)
    edges = [(dice.choice(names[:n]), names[n]) for n in range(1, len(names))]
    lines = [f"JOB {x} n.sub" for x in names] + [f"PARENT {a} CHILD {b}" for a, b in edges]
    write_dag(pool.folder, "\n".join([*lines, "CATEGORY ALL_NODES c", "MAXJOBS c 2"]))
    (pool.folder / "step").write_text(
        '#!/bin/sh\nwhile [ "$(cat ran | wc -l)" -ge "$(cat allowed)" ]; do sleep .02; done\n'
        "echo $1 >> ran\n"
    )
    (pool.folder / "ran").touch()

    def allow(count):
        (pool.folder / "draft").write_text(str(count))
        (pool.folder / "draft").replace(pool.folder / "allowed")

    allow(0)
    job = pool.submit("flow.dag")
    for count in range(20, 101, 20):
        allow(count)
        eventually(lambda count=count: len(ran(pool.folder)) >= count - 10)
        if count == 60:
            os.kill(manager_in(pool.folder), signal.SIGKILL)
            pool("wait", job)
            job = pool.submit("flow.dag")
        else:
            pool("list")
            os.kill(pool.status()["pid"], signal.SIGKILL)  # and no command starts another
    allow(1000)
    eventually(lambda: len(ran(pool.folder)) == len(names))
    pool("wait", job, status=0)
    order = ran(pool.folder)
    assert sorted(order) == sorted(names)
    assert all(order.index(a) < order.index(b) for a, b in edges)


def manager_in(folder):
    for one in psutil.process_iter(["cmdline", "cwd"]):
        if one.info["cwd"] == str(folder) and "dags.manager" in " ".join(one.info["cmdline"] or ()):
            return one.pid
    pytest.fail("the DAG's manager is not running")


def test_check_finds_a_cycle_and_draws_the_graph(pool):
    write_dag(pool.folder, CHAIN)
    assert "n0 -> n1;" in pool("check", "--graph", "flow.dag", status=0).stdout
    write_dag(pool.folder, CHAIN + "PARENT C CHILD B\n")
    assert "cycle: C -> B -> C" in pool("check", "flow.dag", status=1).stdout
    assert "cycle" in pool("submit", "flow.dag", status=2).stderr


def test_condor_submit_dag(pool):
    write_dag(pool.folder, PAIR)
    assert "submitted to cluster 1." in Shell(pool, "htcondor")("condor_submit_dag flow.dag")
    pool("wait", 1, status=0)
    assert ran(pool.folder) == ["A", "B"]


def test_a_cancelled_dag_still_runs_its_final_node(pool):
    write_dag(pool.folder, "JOB A long.sub\nFINAL F last.sub\nSCRIPT POST F post $RETURN")
    (pool.folder / "long.sub").write_text("shell = echo $$ > pid; exec sleep 600\nqueue\n")
    (pool.folder / "last.sub").write_text("shell = echo $(DAG_STATUS) > last; exit 7\nqueue\n")
    (pool.folder / "post").write_text("#!/bin/sh\necho $1 > told\n")
    (pool.folder / "post").chmod(0o755)
    job = pool.submit("flow.dag")
    pool.pid_from("pid")
    (pool.folder / "flow.dag").write_text("JOB A long.sub\n")
    pool("cancel", job, status=0)
    pool("wait", "--all")
    assert (pool.pid_from("last"), pool.pid_from("told")) == (4, 7)
    assert [one["state"] for one in pool.json("list", job)] == [
        *("cancelled", "cancelled", "completed", "failed")
    ]
    assert [path.name for path in pool.folder.glob("flow.dag.*")] == ["flow.dag.rescue001"]


def test_a_dag_stands_for_its_nodes_in_the_list_and_its_id_lists_them(pool):
    def names(*words):
        return [line.split()[1] for line in pool("list", *words, status=0).stdout.splitlines()[1:]]

    many = [f"N{n}" for n in range(520)]  # more than a page
    (pool.folder / "flow.dag").write_text("".join(f"JOB {x} n.sub\n" for x in many))
    (pool.folder / "n.sub").write_text(
        "executable = /bin/test\narguments = $(JOB) != N510\nqueue\n"
    )
    job = pool.finish("flow.dag")
    pool.finish("--", "true")
    assert names() == ["flow.dag", "N510", "true"]
    assert names(job) == names("--all")[:-1] == ["flow.dag", *many]
    assert names(job, "--state", "failed") == ["flow.dag", "N510"]
    pool("clean", job, status=0)
    assert names() == [*many, "true"]


def test_a_held_dag_leaves_its_nodes_running_and_why_says_what_it_waits_for(pool):
    write_dag(pool.folder, "JOB A long.sub\nFINAL F n.sub\n")
    (pool.folder / "long.sub").write_text(
        "shell = echo A >> ran; until [ -e go ]; do sleep .05; done\nqueue\n"
    )
    job, shell = pool.submit("flow.dag"), Shell(pool, "htcondor")
    eventually(lambda: "0 of 2 nodes done, waiting for A (job 2)" in pool.why(job)["summary"])
    assert "running already" in pool("submit", "flow.dag", status=2).stderr
    shell(f"condor_hold {job}")
    eventually(lambda: pool.show(job)["state"] == "held")
    shell(f"condor_release {job}")
    (pool.folder / "go").touch()
    pool("wait", job, status=0)
    assert ran(pool.folder) == ["A", "F"]


def test_a_node_that_was_cancelled_after_its_dag_was_killed_runs_again(pool):
    write_dag(pool.folder, "JOB A n.sub\n")
    (pool.folder / "step").write_text("#!/bin/sh\n[ -e pid ] || { echo $$ > pid; sleep 600; }\n")
    job = pool.submit("flow.dag")
    pool.pid_from("pid")
    os.kill(manager_in(pool.folder), signal.SIGKILL)
    pool("wait", job)
    assert "Submit the DAG again" in pool("why", job).stdout
    pool("cancel", 2, status=0)
    assert pool.show(pool.finish("flow.dag"))["state"] == "completed"


def test_why_names_a_failure_that_a_final_node_hid(pool):
    write_dag(pool.folder, CHAIN + 'VARS B status="3"\nFINAL F n.sub\n')
    summary = pool.why(pool.finish("flow.dag"))["summary"]
    assert "completed in" in summary
    assert "node B failed, which blocked C" in summary


def test_check_reads_the_files_of_nodes_and_inner_dags(pool):
    write_dag(pool.folder, 'JOB A bad.sub\nVARS A a="1"\nSUBDAG EXTERNAL S inner.dag\n')
    (pool.folder / "bad.sub").write_text("executable = step\nrequest_memory = lots\nqueue\n")
    (pool.folder / "inner.dag").write_text("JOB X n.sub\nPARENT X CHILD X\n")
    said = pool("check", "flow.dag").stdout
    assert "Node A: bad.sub, line 2: request_memory" in said
    assert "Node S: " in said
