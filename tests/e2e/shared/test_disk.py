"""Whoever fills the pool's disk is refused, and nobody loses anything for it."""

import base64
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.machine import eventually
from support.users import ADA, BOB, SharedPool

from jobwise.model.units import MIB


@pytest.fixture
def lab():
    made = SharedPool(disk="128m")
    made.ada("run", "--", "sh", "-c", "echo mine; exit 3", status=3)
    yield made
    made.close()


def assert_ada_is_unharmed(lab):
    assert shutil.disk_usage(lab.home).free > 8 * MIB
    lab.ada("run", "--", "true", status=0)
    assert (lab.ada.show(1)["exit_code"], lab.ada("logs", 1).stdout) == (3, "mine\n")


def add_history(lab, job, size):
    lab("server", "stop", status=0)
    with closing(sqlite3.connect(lab.home / "pool.db")) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("INSERT INTO items VALUES (?, -1, zeroblob(?))", [job, size])
    lab("server", "start", "--shared", "--cpus", 2, status=0)


def test_output_that_is_kept_for_run(lab):
    chatty = ("run", "--array", "1-100", "--", "head", "-c", "3M", "/dev/zero")
    run = lab.bob.spawn(*chatty, stdout=subprocess.PIPE)
    with subprocess.Popen(["cat"], stdin=run.stdout, stdout=subprocess.DEVNULL):
        try:
            assert any("`jobwise clean` makes room" in line for line in run.stderr)
            eventually(lambda: "running" not in lab.bob.show(2)["counts"])
            assert_ada_is_unharmed(lab)
            assert len(lab.bob("logs", "2.1").stdout) == 3 * MIB
        finally:
            run.terminate()
    eventually(lambda: "jobwise clean" in lab.bob("submit", "--hold", "--", "true").stderr)
    assert "jobwise clean" in lab.bob("rerun", 2, status=2).stderr
    lab.bob("clean", 2, status=0)
    lab.bob("run", "--", "true", status=0)


def test_sweeps_that_are_held(lab):
    lines = "".join(f"{base64.b64encode(os.urandom(9000)).decode()}\n" for _ in range(1000))
    sweep = ("submit", "--hold", "--each-line", "-", "--", "echo", "{item}")
    answers = (lab.bob(*sweep, input=lines) for _ in range(14))
    refusal = next(answer for answer in answers if answer.returncode)
    assert "of the pool's disk" in refusal.stderr
    assert_ada_is_unharmed(lab)
    lab.bob("cancel", "--all", status=0)
    lab.bob("clean", "--all", status=0)
    lab.bob(*sweep, input=lines, status=0)


def start_dag_without_room(lab):
    dag = lab.bob.submit("--hold", "flow.dag")
    add_history(lab, dag, 30 * MIB)
    (lab.home / "ballast").write_bytes(bytes(shutil.disk_usage(lab.home).free - 20 * MIB))
    lab.bob("release", dag, status=0)
    eventually(lambda: "cannot be submitted yet" in lab.bob("logs", dag).stdout)
    return dag


def test_a_dag_waits_for_room(lab):
    (lab.bob.folder / "flow.dag").write_text("JOB A {\nexecutable = /bin/true\n}\n")
    dag = start_dag_without_room(lab)
    assert lab.bob.why(dag)["summary"].endswith(" left.")
    (lab.home / "ballast").unlink()
    lab.bob("wait", dag, status=0)
    assert "None" not in lab.bob("list").stdout  # he is not told how Ada's job ended


def test_a_dag_that_is_cancelled_with_no_room_runs_its_final_node_once_there_is(lab):
    text = "JOB A {\nexecutable = /bin/true\n}\nFINAL Z {\nshell = touch tidied\n}\n"
    (lab.bob.folder / "flow.dag").write_text(text)
    dag = start_dag_without_room(lab)
    lab.bob("cancel", dag, status=0)
    lab.bob("wait", dag)
    assert "runs the FINAL node" in lab.bob("logs", dag).stdout
    (lab.home / "ballast").unlink()
    eventually((lab.bob.folder / "tidied").exists)


def test_an_array_whose_history_alone_would_fill_the_disk_is_held(lab):
    lab.bob.submit("--hold", "--array", "1-10000000", "--output", "none", "--", "true")
    add_history(lab, 2, 100 * MIB)
    lab.bob("release", 2, status=0)
    assert " is held: " in lab.bob("wait", 2).stderr
    assert "`jobwise clean` makes room" in " ".join(lab.bob("why", 2).stdout.split())
    assert_ada_is_unharmed(lab)


def test_users_clean_only_their_own_and_root_follows_no_link(lab):
    lab.bob("run", "--", "echo", status=0)
    (lab.folder / "roots").write_text("precious")
    (lab.home / f"users/{BOB}/jobs/2/link").symlink_to(lab.folder)
    lab.bob("clean", 1, status=2)
    lab.bob("clean", "--user", ADA, status=2)
    assert "no job to clean" in lab("clean", "--all", status=0).stderr
    assert lab.json("clean", "--user", BOB) == [{"id": "2", "tasks": 1}]
    assert os.listdir(lab.home / f"users/{BOB}/jobs") == []
    assert (lab.folder / "roots").exists()
    assert_ada_is_unharmed(lab)
