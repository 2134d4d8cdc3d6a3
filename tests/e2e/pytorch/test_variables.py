"""What a job is given for PyTorch's sake, which takes no PyTorch to see."""

import re
import socket

from jobwise.execution.setup import frameworks

SHOWS = "sh", "-c", "echo $MASTER_PORT"


def test_the_users_own_port_wins(pool):
    assert pool("run", "--", *SHOWS, env={"MASTER_PORT": "1234"}).stdout == "1234\n"


def test_a_job_from_within_a_job_gets_its_own(pool):
    pool.start(4)
    script = 'echo $MASTER_PORT; jobwise run --cpus 2 -- "$@"'
    outer, inner = pool("run", "--", "sh", "-c", script, "sh", *SHOWS).stdout.split()
    assert inner != outer


def test_no_variable_of_ours_says_how_a_program_is_to_run(pool):
    """They name the job, its share of the node, or where its workers meet."""
    pool.start(2)
    given = pool("run", "--cpus", 2, "--", "env", "-0").stdout.split("\0")[:-1]
    added = {entry.partition("=")[0] for entry in given} - pool.env.keys()
    ours = r"JOBWISE_.*|TMPDIR|PWD|.*_VISIBLE_DEVICES|MASTER_.*|PET_.*|(OMPI|PRTE|I_MPI|HYDRA)_.*"
    assert [name for name in added if not re.fullmatch(ours, name)] == []


def test_a_port_is_neither_in_use_nor_another_jobs(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            free = spare.getsockname()[1]
        monkeypatch.setattr(frameworks, "PORTS", [busy.getsockname()[1], free])
        first, second = frameworks.Port(), frameworks.Port()
        assert (first.number, second.number) == (free, None)
        first.release()
        third = frameworks.Port()
        assert third.number == free
        third.release()
