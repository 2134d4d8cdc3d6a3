"""Root's pool, with two real users."""

import json
import os

import psutil
from support.machine import build, eventually, is_running
from support.pool import keeper_of, kill
from support.users import ADA, BOB, LAB_GROUP

CRASH = "int main(void) { int *nowhere = 0; return *nowhere; }"
LINGER = "echo $$ > pid; exec sleep 100"
RAW = """
from jobwise.client.pool import Pool
from jobwise.model.pool.settings import Home
from jobwise.model.ids import JobId
from jobwise.transport import calls, requests
pool = Pool(Home.locate())
"""


def test_a_job_has_its_owners_user_groups_and_limits(lab):
    script = "id -u; id -g; id -G; ulimit -Hn; ulimit -Sn; touch made $TMPDIR/made"
    done = lab.ada(
        "run", "--", "sh", "-ec", script, shell="ulimit -n 900; ulimit -Sn 800", status=0
    )
    assert done.stdout.split("\n")[:5] == [f"{ADA}", f"{ADA}", f"{ADA} {LAB_GROUP}", "900", "800"]
    assert (lab.ada.folder / "made").stat().st_uid == ADA
    assert lab.bob("run", "--", "id", "-G", status=0).stdout == f"{BOB}\n"
    assert lab("run", "--", "id", "-u", status=0).stdout == "0\n"


def test_users_see_the_queue_and_nothing_of_each_others_jobs(lab):
    ada, bob = lab.ada, lab.bob
    crash = build(lab.folder, "crash.c", CRASH)
    failed = ada.finish("--env", "RECIPE=saffron", "--", crash, "saffron")
    assert ada.why(failed)["frames"][0]["function"] == "main"
    running = ada.submit("--name", "long", "--", "sh", "-c", LINGER)
    pid = ada.pid_from("pid")

    listed = bob.json("list")
    assert [(job["user"], job["state"]) for job in listed] == [
        (str(ADA), "failed"),
        (str(ADA), "running"),
    ]
    for words in (["list"], ["show", failed], ["top"]):
        seen = json.dumps(bob.json(*words))
        assert "saffron" not in seen
        assert str(ada.folder) not in seen
    for job in (failed, running):
        for command in ("why", "logs", "debug", "cancel", "hold", "rerun"):
            assert f"is {ADA}'s" in bob(command, job, status=2).stderr
        assert f"is {ADA}'s" in bob("update", job, "--time", "1s", status=2).stderr
    assert "Only root" in bob("cancel", "--user", ADA, status=2).stderr
    assert "No job of yours" in bob("why", status=2).stderr
    bob("cancel", "--all", status=0)
    bob("cancel", "--name", "long", status=0)
    bob("wait", "--all", status=0)
    for words in (["server", "stop"], ["server", "reload"], ["server", "start", "--cpus", 0]):
        assert "Only root" in bob(*words, status=2).stderr
    assert "Only root" in bob("worker", "drain", os.uname().nodename, status=2).stderr
    assert is_running(pid)

    files = [
        path for path in lab.root.rglob("*") if path.is_file() and lab.folder not in path.parents
    ]
    files = [path for path in files if "/code-" not in str(path)]  # jobwise itself
    assert any("core" in path.name for path in files)
    readable = bob.python(
        f"import os; print(*filter(lambda p: os.access(p, 4), {list(map(str, files))}))"
    )
    assert set(readable.stdout.split()) == {
        str(lab.home / name) for name in ("owner.json", f"users/{BOB}/waited.json")
    }

    lab("cancel", "--user", ADA, status=0)
    assert ada.show(running)["state"] == "cancelled"


def test_nobody_can_pose_as_another(lab):
    ada, bob = lab.ada, lab.bob
    job = ada.submit("--", "sh", "-c", LINGER)
    pid = ada.pid_from("pid")
    claims = {"USER": str(ADA), "LOGNAME": str(ADA), "SUDO_UID": str(ADA)}
    assert bob("run", "--", "id", "-u", env=claims, status=0).stdout == f"{BOB}\n"

    host = repr(os.uname().nodename)
    for request in (
        f"requests.SignalJob(JobId({job}), 9)",
        f"requests.Forward({host}, calls.Exchange(1, 0, 0))",
        f"requests.LocateAttempts({job})",
    ):
        assert f"is {ADA}'s" in bob.python(f"{RAW}pool.ask({request}, requests.Forwarded)").stderr
    for path in (ada.folder / "pid", lab.home / "pool.db"):
        request = f"requests.Forward({host}, calls.ReadFile({bytes(path)}))"
        answer = bob.python(f"{RAW}print(pool.ask({request}, requests.Forwarded))").stdout
        assert "Permission denied" in answer
    assert is_running(pid)


def test_no_path_of_a_users_is_opened_as_root(lab):
    ada, treasure = lab.ada, lab.root / "treasure"
    treasure.write_text("root's\n")
    treasure.chmod(0o600)
    (ada.folder / "t.sub").write_text(
        "executable = /bin/echo\narguments = mine\nlog = events\nshould_transfer_files = YES\n"
        "output = sent\nqueue\n"
    )
    plain = ada.submit("--hold", "--output", "out", "--on-end", "echo told > told", "--", "echo")
    condor = ada.submit("--hold", "t.sub")
    eventually((ada.folder / "events").exists)
    assert (ada.folder / "events").stat().st_uid == ADA
    for name in ("out", "told", "events", "sent"):
        (ada.folder / name).unlink(missing_ok=True)
        (ada.folder / name).symlink_to(treasure)
    ada("release", "--all", status=0)
    ada("wait", plain, condor, status=1)
    assert ada.why(plain)["cause"] == "permission-denied"
    assert "root's" not in ada("logs", plain).stdout + ada("why", plain, "-v").stdout
    assert treasure.read_text() == "root's\n"


def test_a_users_job_outlives_the_daemons_and_only_root_brings_them_back(lab):
    ada = lab.ada
    job = ada.submit("--", "sh", "-c", "echo $$ > pid; until [ -e go ]; do sleep .05; done; exit 3")
    keeper = keeper_of(ada.pid_from("pid"))
    assert psutil.Process(keeper).uids() == (ADA, ADA, ADA)
    status = lab.status()
    kill(status["worker_pid"])
    kill(status["pid"])
    waiter = ada.spawn("wait", job)
    assert lab.show(job)["state"] == "running"
    (ada.folder / "go").touch()
    waiter.wait()
    assert (ada.show(job)["state"], ada.show(job)["exit_code"]) == ("failed", 3)

    lab("server", "stop", status=0)
    assert "Ask root to start it" in ada("list", status=2).stderr


def test_a_forged_journal_makes_root_harm_nobody(lab):
    ada, bob = lab.ada, lab.bob
    bob.submit("--", "sh", "-c", LINGER)
    victim, precious = bob.pid_from("pid"), lab.root / "precious"
    precious.mkdir()
    job = ada.submit("--", "sh", "-c", LINGER)
    keeper = keeper_of(ada.pid_from("pid"))
    (journal,) = (path for path in lab.root.rglob("*.journal") if path.stat().st_uid == ADA)
    forged = ada.python(f"""
import os
from jobwise.model.pool.queue import Share
from jobwise.system import procfs
from jobwise.worker.journal import Opened, Spawned, append
fd = os.open({str(journal)!r}, os.O_WRONLY | os.O_APPEND)
append(fd, Opened(1, (0,), "", "", {bytes(precious)}, Share("", "", ()), 0))
append(fd, Spawned({victim}, int(procfs.stat_fields({victim})[19])))""")
    assert forged.returncode == 0, forged.stderr
    kill(keeper)
    ada("wait", job, status=1)
    assert ada.show(job)["state"] == "lost"
    assert is_running(victim)
    assert precious.exists()
    assert bob.show(1)["state"] == "running"


def test_usage_is_kept_for_each_user_across_a_restart(lab):
    lab.ada.finish("--cpus", 2, "--account", "fluids", "--", "sleep", 0.3)
    lab.bob.finish("--array", "1-3", "--", "true")
    lab("server", "stop", status=0)
    lab("server", "start", status=0)
    rows = {row["user"]: row for row in lab.bob.json("usage")}
    assert {user: row["attempts"] for user, row in rows.items()} == {str(ADA): 1, str(BOB): 3}
    assert rows[str(ADA)]["cpu_hours"] >= 0.6 / 3600
    assert {row["account"] for row in lab.json("usage", "--by", "account")} == {"fluids", None}
    assert lab.json("usage", "--since", "2020-01-01", "--until", "2020-02") == []


def test_sharing_is_refused_where_it_cannot_work(lab):
    assert (
        "Only root"
        in lab.ada(
            "server", "start", "--shared", env={"JOBWISE_HOME": str(lab.ada.folder / "p")}, status=2
        ).stderr
    )
    hidden = lab.root / "hidden"
    hidden.mkdir(0o700)
    for home, reason in ((lab.ada.folder, "other than root"), (hidden, "cannot pass through")):
        refused = lab(
            "server", "start", "--shared", env={"JOBWISE_HOME": str(home / "p")}, status=2
        )
        assert reason in refused.stderr


def test_a_group_that_is_not_the_primary_one_counts(lab):
    (lab.home / "pool.toml").write_text(
        f'groups.{LAB_GROUP}.max_cpus = 1\nqueues.lab.groups = ["{LAB_GROUP}"]'
    )
    lab("server", "reload", status=0)
    assert "not open to" in lab.bob("submit", "--queue=lab", "--", "true", status=2).stderr
    assert "max_cpus" in lab.ada("submit", "--cpus=2", "--", "true", status=2).stderr
    lab.ada.finish("--queue=lab", "--", "true")
    assert [row["group"] for row in lab.json("usage", "--by=group")] == [str(LAB_GROUP)]
