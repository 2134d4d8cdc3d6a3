"""What a job is given for PyTorch's sake, which takes no PyTorch to see."""

import socket
import sys

from support.machine import eventually

from jobwise.execution import frameworks

SHOWS = "sh", "-c", "echo $OMP_NUM_THREADS $MASTER_PORT"


def test_threads_follow_cpus_unless_the_user_set_them(pool):
    pool.start(4)
    assert pool("run", "--cpus", 3, "--", *SHOWS).stdout.split()[0] == "3"
    own = {"OMP_NUM_THREADS": "7", "MASTER_PORT": "1234"}
    assert pool("run", "--cpus", 3, "--", *SHOWS, env=own).stdout == "7 1234\n"


def test_a_job_from_within_a_job_gets_its_own(pool):
    pool.start(4)
    script = 'echo $MASTER_PORT; jobwise run --cpus 2 -- "$@"'
    outer, threads, inner = pool("run", "--", "sh", "-c", script, "sh", *SHOWS).stdout.split()
    assert threads == "2"
    assert inner != outer


def test_pythons_output_is_live(pool):
    job = pool.submit("--", sys.executable, "-c", "import signal; print('epoch 1'); signal.pause()")
    eventually(lambda: pool("logs", job).stdout == "epoch 1\n")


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
