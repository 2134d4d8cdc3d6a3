"""Files that pass from one run of a submit file's job to the next."""

import pytest
from support.cluster import Cluster
from support.machine import eventually

COUNT = "n=$(($(cat state 2>/dev/null || echo 0) + 1)); echo $n > state; echo start $n"


def write(folder, script, commands):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{COUNT}\n{script}\n")
    (folder / "job.sub").write_text(
        f"executable = job.sh\noutput = out\nshould_transfer_files = YES\n{commands}\nqueue\n"
    )


@pytest.fixture(params=["here", "a node without the folder"])
def anywhere(request):
    if request.param == "here":
        made = request.getfixturevalue("pool")
        made.start(1)
        yield made
        return
    made = Cluster()
    try:
        made.listen()
        made.add("n1", cpus=1, shares_files=False)
        yield made
    finally:
        made.close()


def test_a_displaced_job_gets_its_files_back_and_a_rerun_does_not(anywhere):
    pool = anywhere
    script = "[ $n = 2 ] || { trap 'touch saved; exit 1' TERM; sleep 600 & wait; }"
    write(pool.folder, script, "when_to_transfer_output = ON_EXIT_OR_EVICT")
    job = pool.submit("--preemptible", "job.sub")
    eventually(lambda: "sleep" in pool("why", job).stdout)
    pool("wait", pool.submit("--cwd", "/", "--output", "none", "--", "true"), status=0)
    pool("wait", job, status=0)
    assert (pool.folder / "out").read_text() == "start 1\nstart 2\n"
    assert (pool.folder / "state").read_text() == "2\n"
    assert not list(pool.folder.glob(".jobwise-kept-*"))
    pool("rerun", job, status=0)
    eventually(lambda: "sleep" in pool("why", job).stdout)


def test_a_job_starts_again_after_each_checkpoint(anywhere):
    pool = anywhere
    write(pool.folder, "[ $n = 3 ] || exit 85", "checkpoint_exit_code = 85")
    shown = pool.show(pool.finish("job.sub"))
    assert (shown["state"], shown["attempts"]) == ("completed", 1)
    assert (pool.folder / "out").read_text() == "start 1\nstart 2\nstart 3\n"
    assert not list(pool.folder.glob(".jobwise-kept-*"))


def test_the_time_limit_spans_the_checkpoints(pool):
    write(pool.folder, "sleep .1; exit 85", "checkpoint_exit_code = 85\n+MaxRuntime = 1")
    assert pool.why(pool.finish("job.sub"))["cause"] == "time-limit"
