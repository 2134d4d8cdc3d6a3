"""Asking `why` about a running job changes nothing for the job."""

from support.machine import build, eventually, line_of

WORKER = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static volatile int done;
static volatile double sum;
static void *compute(void *unused) {
    while (!done) sum += 1; /* here */
    return unused;
}
int main(void) {
    pthread_t thread;
    char word[8] = "";
    pthread_create(&thread, NULL, compute, NULL);
    int fifo = open("fifo", O_RDWR), count = read(fifo, word, 7);
    done = 1;
    pthread_join(thread, NULL);
    printf("read %d: %s\n", count, word);
}
"""


def test_a_sampled_job_goes_on_and_its_blocked_call_is_not_interrupted(anyones_pool):
    pool = anyones_pool
    program = build(pool.folder, "worker.c", WORKER, "-pthread")
    job = pool.submit("--output", "out", "--", "sh", "-c", f"mkfifo fifo; exec {program}")
    eventually(lambda: f"worker.c:{line_of(WORKER, 'here')}" in pool("why", job).stdout)
    assert (pool.why(job)["cause"], pool.show(job)["state"]) == ("ok", "running")
    with open(pool.folder / "fifo", "r+b", buffering=0) as fifo:
        fifo.write(b"go")
        pool("wait", job, status=0)
    assert (pool.folder / "out").read_text() == "read 2: go\n"
    assert pool.why(job)["cause"] == "ok"
