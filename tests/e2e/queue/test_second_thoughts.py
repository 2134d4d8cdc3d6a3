"""`update`, `rerun` with other resources, and being told of a job's end."""

import pytest
from support.machine import eventually
from support.pool import kill

from jobwise import Client, InvalidRequest

GATE = "echo $$ > pid; until [ -e go ]; do sleep .05; done"


def test_a_running_jobs_time_limit_can_be_cut_raised_and_lifted(pool):
    pool.start(2)
    cut = pool.submit("--time", "1h", "--", "sh", "-c", "echo $$ > cut; exec sleep 100")
    spared = pool.submit("--time", "1h", "--", "sh", "-c", GATE)
    pool.pid_from("cut"), pool.pid_from("pid")
    pool("update", spared, "--time", "+30m", status=0)
    assert pool.show(spared)["time_limit_s"] == 5400
    pool("update", spared, "--time", "none", status=0)
    assert "only its time limit" in pool("update", spared, "--cpus", 2, status=2).stderr
    pool("update", cut, "--time", "1s", status=0)
    pool("wait", cut, status=1)
    assert pool.why(cut)["cause"] == "time-limit"
    assert pool.show(spared)["time_limit_s"] is None
    (pool.folder / "go").touch()
    pool("wait", spared, status=0)
    assert "has not ended" in pool("update", spared, "--time", "2h", status=2).stderr


def test_a_job_that_fits_nowhere_starts_once_it_is_made_smaller(pool):
    pool.start(2)
    job = pool.submit("--name", "wide", "--cpus", 64, "--", "sh", "-c", "echo $JOBWISE_CPUS")
    assert pool.json("update", "--name", "wide", "--cpus", 2) == [{"id": job, "tasks": 1}]
    pool("wait", job, status=0)
    assert pool("logs", job).stdout == "2\n"


def test_a_job_moves_among_its_owners_own(pool):
    pool.start(0)
    jobs = [pool.submit("--", "sh", "-c", "echo $JOBWISE_JOB_ID >> order") for _ in range(3)]
    pool("update", jobs[2], "--first", status=0)
    pool("update", jobs[0], "--last", status=0)
    pool.start(1)
    pool("wait", "--all", status=0)
    assert (pool.folder / "order").read_text().split() == jobs[::-1]


def test_an_arrays_limit_changes_while_it_runs(pool):
    pool.start(3)
    job = pool.submit("--array", "1-3%1", "--", "sh", "-c", GATE)
    eventually(lambda: pool.show(job)["counts"] == {"running": 1, "pending": 2})
    assert "change together" in pool("update", f"{job}.2", "--time", "1h", status=2).stderr
    pool("update", job, "--array-limit", 0, status=0)
    eventually(lambda: pool.show(job)["counts"] == {"running": 3})


def test_only_the_failed_tasks_run_again_and_with_the_new_resources(pool):
    pool.start(2)
    script = 'echo {index} >> ran; [ {index} != 2 ] || [ "$JOBWISE_CPUS" = 2 ]'
    job = pool.finish("--array", "1-3", "--", "sh", "-c", script)
    pool("rerun", job, "--failed", "--cpus", 2, status=0)
    pool("wait", job, status=0)
    assert sorted((pool.folder / "ran").read_text().split()) == ["1", "2", "2", "3"]


def test_the_api_updates_and_reruns(pool):
    pool.start(1)
    with Client(pool.home) as client:
        job = client.submit(["false"], cwd=pool.folder, hold=True, time="1m")
        assert job.update(time="+1m", memory="1G")
        assert (job.status().time_limit_s, job.status().memory_limit_bytes) == (120, 2**30)
        with pytest.raises(InvalidRequest, match="not an array"):
            job.update(array_limit=2)
        with pytest.raises(InvalidRequest, match="must be a number"):
            job.update(array_limit="2")
        job.release()
        job.wait()
        assert not job.update(time="1h")
        assert job.rerun(failed=True, time=30)
        assert (job.wait().attempts, job.status().time_limit_s) == (2, 30)


def test_the_owner_is_told_once_with_the_explanation(pool):
    name = "$(touch pwned) 'x'"
    tell = '{ echo "$JOBWISE_JOB_NAME|$JOBWISE_JOB_STATE"; cat; } >> told.$JOBWISE_JOB_ID'
    array = pool.finish("--name", name, "--on-end", tell, "--array", "1-3", "--", "false")
    told = (pool.folder / f"told.{array}").read_text()
    assert told.startswith(f"{name}|failed\n")
    assert told.count("3 of 3 failed") == 1
    assert not (pool.folder / "pwned").exists()

    held = pool.submit("--hold", "--on-end", tell, "--", "true")
    pool("cancel", held, status=0)
    assert "never started" in (pool.folder / f"told.{held}").read_text()
    pool("rerun", held, status=0)
    pool("wait", held, status=0)
    assert "true|completed" in (pool.folder / f"told.{held}").read_text()


def test_the_owner_is_told_by_the_server_that_replaces_a_killed_one(pool):
    job = pool.submit("--on-end", "cat > told; exit 9", "--", "sh", "-c", GATE)
    pool.pid_from("pid")
    kill(pool.status()["pid"])
    (pool.folder / "go").touch()
    pool("wait", job, status=0)
    assert "completed" in (pool.folder / "told").read_text()
    assert "exited with status 9" in (pool.home / "server.log").read_text()


def test_a_change_after_which_a_job_fits_nowhere_is_warned_of(pool):
    pool.start(1)
    job = pool.finish("--array", "1-2", "--", "false")
    assert "Job 1 can never start" in pool("rerun", job, "--cpus", 64, status=0).stderr
    assert "Job 1 can never start" in pool("update", job, "--cpus", 32, status=0).stderr
    assert pool("update", job, "--cpus", 1, status=0).stderr == ""


def test_a_job_that_cannot_be_given_more_time_does_not_hold_back_the_others(pool):
    pool.submit("--hold", "--", "true")
    limited = pool.submit("--hold", "--time", "1h", "--", "true")
    assert "Job 1 was left as it is" in pool("update", "--all", "--time", "+1h", status=2).stderr
    assert pool.show(limited)["time_limit_s"] == 7200
