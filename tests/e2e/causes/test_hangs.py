"""Real jobs at their time limit: stuck, or only slow."""

import sys

import pytest
from support.machine import build, line_of

DEADLOCK = """
#include <pthread.h>
pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
pthread_barrier_t both;
void *transfer(void *side) {
    pthread_mutex_lock(&locks[(long)side]);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&locks[1 - (long)side]); // here
    return 0;
}
int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&both, 0, 2);
    for (long side = 0; side < 2; side++) pthread_create(&threads[side], 0, transfer, (void *)side);
    pthread_join(threads[0], 0);
}
"""
WORKING = """
#include <pthread.h>
void *relax(void *unused) { for (volatile long sweep = 0;; sweep++); }
int main(void) { pthread_t t; pthread_create(&t, 0, relax, 0); pthread_join(t, 0); }
"""


def test_a_mutex_deadlock_is_a_hang_with_its_threads_grouped(why, tmp_path):
    told = why("sh", "-c", f"{build(tmp_path, 'bank.c', DEADLOCK)}; echo done", time="1s")
    assert told["cause"] == "hang"
    assert (
        f"2 threads of bank in pthread_mutex_lock at bank.c:{line_of(DEADLOCK, 'here')}"
        in told.text
    )


def test_a_python_deadlock_is_a_hang_at_its_python_line(why, tmp_path):
    (tmp_path / "fit.py").write_text(
        "import threading\nx = threading.Lock()\nx.acquire()\nx.acquire()"
    )
    told = why(sys.executable, "fit.py", time="2s")
    assert (told["cause"], told["place"]) == ("hang", "fit.py:4")


def test_waiting_on_a_pipe_that_nobody_writes_is_a_hang(why):
    told = why("sh", "-c", "mkfifo pipe; cat pipe", time="2s")
    assert told["cause"] == "hang"
    assert "cat in open" in told.text


def test_a_thread_that_waits_for_a_working_one_is_no_hang(why, tmp_path):
    told = why(build(tmp_path, "heat.c", WORKING), time="1s")
    assert told["cause"] == "time-limit"
    assert "still computing" in told["summary"]
    assert "in relax at heat.c:3" in told.text
    assert "--time 2s" in told.text


@pytest.mark.parametrize("script", ["sleep 100", "sleep 100 | cat", "while sleep 0.05; do :; done"])
def test_sleeping_is_no_hang(why, script):
    assert why("sh", "-c", script, time="1s")["cause"] == "time-limit"
