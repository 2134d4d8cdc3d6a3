"""The same commands in the pool, under `--on slurm` and under `record` behave and end alike."""

import json

import pytest
from support.machine import line_of
from support.sites import CRASH

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(params=["pool", "slurm", "record"])
def run(request, at_slurm):
    """Runs a command one way, and gives its exit status, its output and its explanation."""
    login = at_slurm

    def run(*command, options=(), **settings):
        if request.param == "record":
            done = login("record", "--dir", "record", *options, "--", *command, **settings)
            has_record = (login.folder / "record").exists()
            return done.returncode, done.stdout, has_record and login.why("record")
        login.start(1)
        where = ["--on", "slurm"] if request.param == "slurm" else []
        job = login.submit(*where, *options, "--", *command, **settings)
        shown = login.ended(job)
        status = 128 + shown["signal"] if shown["signal"] else shown["exit_code"]
        return status, login("logs", job).stdout, login.why(job)

    run.login, run.is_job = login, request.param != "record"
    return run


def test_a_command_gets_its_words_directory_and_variables(run):
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    status, output, _ = run("python3", "-c", show, "two words", "$HOME", "", env={"MESH": "fine"})
    words, directory, variables = json.loads(output)
    assert (status, words, directory) == (0, ["two words", "$HOME", ""], str(run.login.folder))
    assert variables["MESH"] == "fine"
    of_a_job = {"MASTER_ADDR", "MASTER_PORT", "JOBWISE_JOB_ID", "JOBWISE_ATTEMPT"}
    assert of_a_job & variables.keys() == (of_a_job if run.is_job else set())


def test_a_crash_has_its_line(run):
    status, _, told = run(run.login.crasher())
    assert (status, told["cause"]) == (139, "null-dereference")
    assert told["frames"][0]["line"] == line_of(CRASH, "here")


def test_a_missing_library_is_named(run):
    script = run.login.write("fit.py", "import no_such_solver\n")
    status, _, told = run("python3", script)
    assert (status, told["cause"]) == (1, "missing-module")
    assert "no_such_solver" in told["summary"]


def test_a_scripts_failed_command_is_named_with_its_line(run):
    script = run.login.write("job.sh", "#!/bin/sh\nset -e\necho begun\ncat mesh.h5 2> read.err\n")
    status, output, told = run(script)
    assert (status, output, told["cause"]) == (1, "begun\n", "missing-file")
    assert "line 4 of job.sh" in json.dumps(told)


@pytest.mark.parametrize("run", ["pool", "slurm"], indirect=True)
def test_what_is_expected_is_checked(run):
    _, _, told = run("echo", "step 1", options=["--expect", "JOB DONE"])
    assert told["cause"] == "expectation-unmet"
    assert "JOB DONE" in told["summary"]
