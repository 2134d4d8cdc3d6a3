"""--expect and --expect-file."""

import pytest


def test_a_job_without_the_text_fails_and_is_retried_and_starts_no_dependant(pool):
    script = '[ "$JOBWISE_ATTEMPT" = 2 ] && echo JOB DONE. >&2; echo out of steps'
    first = pool.submit("--expect", "JOB DONE.", "--", "sh", "-c", script)
    second = pool.submit("--after", first, "--", "true")
    retried = pool.submit("--expect", "JOB DONE.", "--retries", "3", "--", "sh", "-c", script)
    pool("wait", first, second, retried, status=1)
    shown = [pool.show(job) for job in (first, second, retried)]
    assert [job["state"] for job in shown] == ["failed", "cancelled", "completed"]
    assert (shown[0]["exit_code"], shown[0]["cause"]) == (0, "expectation-unmet")
    assert shown[2]["attempts"] == 2
    text = pool("why", first).stdout
    assert 'its output lacks "JOB DONE."' in text
    assert "out of steps" in text


def test_a_file_of_an_earlier_run_does_not_count(pool):
    options = "run", "--expect-file", "result.dat", "--"
    pool(*options, "touch", "result.dat", status=0)
    assert "it did not write result.dat" in pool(*options, "true", status=125).stderr
    pool(*options, "sh", "-c", "echo 1 > result.dat", status=0)


def test_each_task_has_its_own_values(pool):
    options = "--each", "n=1,2", "--expect-file", "{n}.dat", "--expect", "n is {n}"
    job = pool.finish(*options, "--", "sh", "-c", "echo n is {n}; touch 1.dat")
    assert [task["state"] for task in pool.json("list", job)] == ["completed", "failed"]


def test_a_text_is_found_in_piped_output_that_was_not_kept(pool):
    script = "echo converged; head -c 20000000 /dev/zero"
    pool("run", "--expect", "converged", "--", "sh", "-c", script, status=0)
    pool("run", "--expect", "diverged", "--", "sh", "-c", script, status=125)


def test_the_command_that_failed_is_the_reason(pool):
    (pool.folder / "job.sh").write_text("#!/bin/sh\ncp mesh.h5 result.dat\necho done\n")
    job = pool.finish("--expect-file", "result.dat", "job.sh")
    told = pool.why(job)
    assert [told["cause"], told["also"][0]["cause"]] == ["missing-file", "expectation-unmet"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--expect", ""], "needs 1 to"),
        (["--expect", "x", "--output", "none"], "discarded"),
        (["--expect", "x", "--array", "1-2", "--output", "all.out"], "%a"),
    ],
)
def test_what_could_never_be_checked_is_refused(pool, options, words):
    assert words in pool("submit", *options, "--", "true", status=2).stderr
