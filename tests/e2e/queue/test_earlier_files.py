"""What was there before a job started: others' output, and the programs that it calls."""

import pytest
from support.pool import Pool


def test_another_pools_job_of_the_same_id_keeps_its_output(pool):
    pool.finish("--", "echo", "a week of results")
    other = Pool()
    try:
        other.finish("--cwd", pool.folder, "--", "echo", "new")
        assert other("logs", "1").stdout == "new\n"
    finally:
        other.close()
    assert (pool.folder / "jobwise-1.out").read_text() == "new\n"
    assert (pool.folder / "jobwise-1.out.~1~").read_text() == "a week of results\n"
    assert pool("logs", "1").stdout == "a week of results\n"


@pytest.mark.parametrize("words", [("--output", "out.%a", "--", "sh", "job"), ("job",)])
def test_a_second_array_keeps_the_files_of_the_first(pool, words):
    for run in "123":
        (pool.folder / "job").write_text(f"#!/bin/sh\n#SBATCH -o out.%a\necho run {run}\n")
        pool.finish("--array", "7", *words)
    assert [pool("logs", job).stdout for job in "123"] == ["run 1\n", "run 2\n", "run 3\n"]
    assert (pool.folder / "out.7").read_text() == "run 3\n"


def test_two_values_that_make_one_name_lose_nothing(pool):
    pool.finish("--each", "x=a/b,a_b", "--array", "%1", "--output", "o.{x}", "--", "echo", "{x}")
    assert sorted(path.read_text() for path in pool.folder.glob("o.*")) == ["a/b\n", "a_b\n"]


def test_a_name_that_was_typed_whole_starts_afresh(pool):
    for word in ("first", "second"):
        pool.finish("--output", "100%%.log", "--", "echo", word)
    assert [path.read_text() for path in pool.folder.glob("100*")] == ["second\n"]


def test_why_names_the_programs_that_changed_while_a_job_waited(pool):
    def write(name, text):
        (pool.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (pool.folder / name).chmod(0o755)

    for name in ("solver", "same"):
        write(name, "echo 1")
    write("job", "./same; time=1 ./solver > result")
    commands = ["--", "./solver"], ["--", "sh", "-c", "sh ./solver"], ["job"], ["--", "./same"]
    jobs = [pool.submit("--hold", *words) for words in commands]
    write("solver", "echo 22")
    write("job", "exit 3")
    pool("release", "--all", status=0)
    pool("wait", *jobs, status=0)
    notes = [[x for x in pool.why(job)["evidence"] if "changed" in x] for job in jobs]
    assert notes == [[f"{pool.folder}/solver changed after the job was submitted."]] * 3 + [[]]
