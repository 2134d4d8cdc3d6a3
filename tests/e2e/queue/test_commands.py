"""Arrays, dependencies, retries, and the commands that look at and change jobs."""

import os
import subprocess
import sys
from datetime import datetime

import pytest
from support.machine import eventually

import jobwise
from jobwise import Client, InvalidRequest, UnknownJob, explain

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def test_a_job_from_submit_to_show(pool):
    assert pool("submit", "--name", "hello", "--", "sh", "-c", "echo a; echo b >&2").stdout == "1\n"
    pool("wait", 1, status=0)
    assert (pool.folder / "jobwise-1.out").read_text() == pool("logs", 1).stdout == "a\nb\n"
    job = pool.show(1)
    expected = {"id": "1", "name": "hello", "state": "completed", "exit_code": 0, "signal": None}
    assert job.items() >= (expected | {"cause": "ok", "attempts": 1}).items()
    assert job["nodes"] == [os.uname().nodename]
    times = [datetime.fromisoformat(job[f"{key}_at"]) for key in ("submitted", "started", "ended")]
    assert times == sorted(times)
    assert times[0].tzinfo
    assert pool.json("list")[0].items() >= expected.items()
    assert pool("list").stdout.splitlines()[1].split()[:3] == ["1", "hello", "completed"]


def test_output_patterns(pool):
    words = (
        "--output",
        "o-%j-%a-100%%",
        "--error",
        "e-%a",
        "--",
        "sh",
        "-c",
        "echo {index}; echo e >&2",
    )
    pool.finish("--array", "2-6:4", *words)
    pool.finish("--output", "none", "--", "echo", "gone")
    files = {path.name: path.read_text() for path in pool.folder.iterdir()}
    assert files == {"o-1-2-100%": "2\n", "o-1-6-100%": "6\n", "e-2": "e\n", "e-6": "e\n"}
    logs = pool("logs", "1.6")
    assert (logs.stdout, logs.stderr) == ("6\n", "e\n")


def test_logs_follow_a_job_to_its_end(pool):
    job = pool.submit("--", "sh", "-c", f"echo first; {UNTIL_GO}; echo last")
    follower = pool.spawn("logs", "-f", job)
    assert follower.stdout.readline() == "first\n"
    (pool.folder / "go").touch()
    assert (follower.stdout.read(), follower.wait()) == ("last\n", 0)


def test_an_array_runs_each_task_once_and_reports_each(pool):
    script = "echo $JOBWISE_INDEX >> marks; [ {index} != 77 ]"
    pool.finish("--array", "1-600", "--output", "none", "--", "sh", "-c", script)
    assert sorted(map(int, (pool.folder / "marks").read_text().split())) == [*range(1, 601)]
    job = pool.show(1)
    assert (job["state"], job["counts"]) == ("failed", {"completed": 599, "failed": 1})
    assert [task["id"] for task in pool.json("list", 1, "--state", "failed")] == ["1.77"]
    assert (pool.show("1.77")["exit_code"], pool.show("1.78")["exit_code"]) == (1, 0)
    pool("wait", "1.78", status=0)


def test_an_arrays_limit_holds(pool):
    pool.start(4)
    script = "mkdir lock && sleep 0.05 && rmdir lock"
    pool("wait", pool.submit("--array", "1-8%1", "--", "sh", "-c", script), status=0)


def test_a_huge_array_is_stored_as_ranges(pool):
    job = pool.submit("--hold", "--array", "1-9000000", "--", "true")
    pool("cancel", f"{job}.500", status=0)
    pool("release", f"{job}.8999999", status=0)
    pool("wait", job, status=1)
    assert pool.show(job)["counts"] == {"held": 8_999_998, "cancelled": 1, "completed": 1}
    assert sum(path.stat().st_size for path in pool.home.glob("pool.db*")) < 1_000_000


def test_tasks_leased_behind_a_slow_one_run_elsewhere(pool):
    pool.start(2)
    script = f"if [ $JOBWISE_INDEX = 150 ]; then {UNTIL_GO}; fi"
    job = pool.submit("--array", "1-400", "--output", "none", "--", "sh", "-c", script)
    eventually(lambda: pool.show(job)["counts"] == {"completed": 399, "running": 1})


@pytest.mark.parametrize(
    "text",
    [
        b"a b\n$(touch x) 'q' {index}\ncaf\xe9\n",
        b"\xef\xbb\xbfa b \r\n\r\n$(touch x) 'q' {index}\r\ncaf\xe9",
    ],
)
def test_each_line_arrives_as_one_unchanged_argument(pool, text):
    (pool.folder / "items").write_bytes(text)
    script = 'printf "%s|%s" "$1" "$JOBWISE_ITEM"'
    pool.finish("--each-line", "items", "--", "sh", "-c", script, "sh", "{item}")
    got = [(pool.folder / f"jobwise-1.{n}.out").read_bytes() for n in (1, 2, 3)]
    assert got == [item + b"|" + item for item in (b"a b", b"$(touch x) 'q' {index}", b"caf\xe9")]


def test_dependencies(pool):
    good = pool.submit("--hold", "--", "touch", "made")
    bad = pool.submit("--after", good, "--", "false")
    jobs = [
        pool.submit("--after", good, "--", "test", "-e", "made"),
        pool.submit("--after", f"{good},{bad}", "--", "true"),
        pool.submit("--after-any", bad, "--", "true"),
    ]
    assert "held" in pool("wait", "--all", status=1).stderr
    assert pool.why(jobs[0])["cause"] == "waiting"
    pool("release", good, status=0)
    pool("wait", "--all", status=1)
    assert [pool.show(job)["state"] for job in jobs] == ["completed", "cancelled", "completed"]
    assert f"job {bad}" in pool.why(jobs[1])["summary"]


def test_retries_and_rerun_keep_every_attempts_output(pool):
    script = "echo try; echo >> tries; [ $(wc -l < tries) -gt 3 ]"
    job = pool.finish("--retries", 2, "--", "sh", "-c", script)
    assert (pool.show(job)["state"], pool.show(job)["attempts"]) == ("failed", 3)
    pool("rerun", "--state", "failed", status=0)
    pool("wait", job, status=0)
    assert (pool.show(job)["cause"], pool.show(job)["attempts"]) == ("ok", 4)
    assert pool("logs", job).stdout == "try\n" * 4


def test_a_job_from_run_keeps_its_output_and_can_be_rerun(pool):
    pool("run", "--", "echo", "hello", status=0)
    assert pool("logs", 1).stdout == "hello\n"
    pool("rerun", 1, status=0)
    pool("wait", 1, status=0)
    assert (pool.folder / "jobwise-1.out").read_text() == "hello\n"


def test_hold_release_and_cancel(pool):
    pool.start(1)
    running = pool.submit("--", "sh", "-c", "echo $$ > pid; exec sleep 600")
    pool.pid_from("pid")
    waiting, doomed = (pool.submit("--name", name, "--", "touch", name) for name in ("w", "d"))
    assert f"job {running}" in str(pool.why(waiting)).lower()
    assert "is running" in pool("hold", running, status=2).stderr
    assert "is running" in pool("rerun", running, status=2).stderr
    pool("hold", waiting, status=0)
    pool("cancel", "--name", "d", status=0)
    pool("cancel", running, status=0)
    assert [job["state"] for job in pool.json("list")] == ["cancelled", "held", "cancelled"]
    assert [pool.why(job)["cause"] for job in (running, waiting, doomed)] == [
        "cancelled",
        "waiting",
        "cancelled",
    ]
    pool("release", "--all", status=0)
    pool("wait", waiting, status=0)
    assert (pool.folder / "w").exists()
    assert not (pool.folder / "d").exists()


@pytest.mark.parametrize("too_much", [("--cpus", 3), ("--ranks", 3), ("--memory", "900T")])
def test_a_job_that_can_never_fit(pool, too_much):
    pool.start(2)
    assert "can never start" in pool("submit", *too_much, "--", "true", status=0).stderr
    assert "can never start" in pool("run", *too_much, "--", "true", status=125).stderr
    pool("run", "--", "true", status=0)
    pool("wait", 1, status=1)
    assert (pool.show(1)["state"], pool.why(1)["cause"]) == ("pending", "unsatisfiable-request")
    assert len(pool.json("list")) == 2


def test_why_alone_explains_the_latest_failure(pool):
    assert "has failed" in pool("why", status=2).stderr
    for script in ("exit 3", "kill -KILL $$", "true"):
        pool.finish("--", "sh", "-c", script)
    assert (pool.json("why")["cause"], pool.json("why")["signal"]) == ("killed", 9)


def test_secrets_are_stored_privately_and_never_listed(pool):
    token = "s3cr3t-t0k3n-value"
    job = pool.finish("--", "sh", "-c", f"echo {token} >&2; exit 1", env={"API_TOKEN": token})
    for words in (["list"], ["show", job], ["why", job, "-v"]):
        for form in ([], ["--json"]):
            assert token not in pool(*words, *form, status=0).stdout
    assert not [path for path in pool.home.rglob("*") if path.stat().st_mode & 0o077]


def test_the_python_api(pool, monkeypatch):
    monkeypatch.setenv("JOBWISE_RUNTIME_DIR", pool.env["JOBWISE_RUNTIME_DIR"])
    monkeypatch.chdir(pool.folder)
    with Client(pool.home) as client:
        first = client.submit(["sh", "-c", "echo $X; kill -ABRT $$"], env={"X": "hi"}, hold=True)
        second = client.submit(["echo", "{item}"], items=["a", "b"], after_any=first, time=60)
        assert first.wait().state == "held"
        assert (first.release(), first.release()) == (True, False)
        assert second.wait().counts == {"completed": 2}
        assert (first.status().signal, first.why().signal, first.logs()) == (6, 6, "hi\n")
        assert client.job("2.2").logs() == "b\n"
        assert [job.id for job in client.jobs(states=["failed"])] == ["1"]

        sleeper = client.submit(["sleep", 600], memory="1G", cpus=1)
        with pytest.raises(TimeoutError):
            sleeper.wait(timeout=0.01)
        assert sleeper.cancel()
        assert sleeper.status().state == "cancelled"
        with pytest.raises(UnknownJob):
            client.job(99)
        with pytest.raises(InvalidRequest, match="list of words"):
            client.submit("ls -l")
        with pytest.raises(TypeError, match="cpu"):
            client.submit(["true"], cpu=2)
        with pytest.warns(UserWarning, match="never start"):
            client.submit(["true"], cpus=10_000)
    pool("record", "--dir", "kept", "--", "false", status=1)
    assert explain(pool.folder / "kept").cause == "nonzero-exit"
    assert all(getattr(jobwise, name) for name in jobwise.__all__)


def test_states_choose_among_an_arrays_tasks(pool):
    job = pool.finish("--array", "1-5", "--", "sh", "-c", "echo {index} >> marks; [ {index} != 3 ]")
    pool("rerun", "--state", "failed", status=0)
    pool("wait", job)
    assert sorted((pool.folder / "marks").read_text().split()) == ["1", "2", "3", "3", "4", "5"]


def test_a_rerun_chain_keeps_its_order(pool):
    first = pool.submit("--", "sh", "-c", "test -e go")
    second = pool.finish("--after", first, "--", "true")
    (pool.folder / "go").touch()
    pool("rerun", second, first, status=0)
    pool("wait", first, second, status=0)


def test_the_python_api_across_forks_and_with_wrong_types(pool, monkeypatch):
    monkeypatch.setenv("JOBWISE_RUNTIME_DIR", pool.env["JOBWISE_RUNTIME_DIR"])
    monkeypatch.chdir(pool.folder)
    program = """if True:
        import multiprocessing, jobwise
        client = jobwise.Client()
        client.jobs()
        def submit(n): return client.submit(["true"], name=f"j{n}", hold=True).status().name
        print(*multiprocessing.get_context("fork").Pool(4).map(submit, range(24), 1))"""
    names = subprocess.check_output(
        [sys.executable, "-c", program], env=pool.env, text=True
    ).split()
    assert names == [f"j{n}" for n in range(24)]
    with Client(pool.home) as client:
        for wrong in (
            {"array": 10},
            {"items": "abc"},
            {"cpus": 1.5},
            {"after": b"1"},
            {"time": [1]},
        ):
            with pytest.raises(InvalidRequest):
                client.submit(["true"], **wrong)
        racer = client.submit(["sleep", "600"], memory=4e8, cpus=1.0)
        assert racer.hold() == (racer.status().state == "held")
