"""A program's calls give the same results alone, watched as a rank, and attached to."""

import subprocess

import pytest
from support.machine import build

# It is mostly inside a call that a stop would cut short, and then in one that would give EINTR.
SOURCE = r"""#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
static char block[8 << 20];
int main(void) {
    int ends[2], cut = 0;
    struct epoll_event event;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    int is_reader = !fork(), got;
    close(ends[is_reader]);
    while (is_reader && (got = recv(ends[0], block, sizeof block, MSG_WAITALL)))
        cut += got != sizeof block;
    for (time_t until = time(0) + 6; !is_reader && time(0) < until;)
        cut += write(ends[1], block, sizeof block) != sizeof block;
    close(ends[!is_reader]);
    printf("%d cut short, then %d\n", cut, epoll_wait(epoll_create(1), &event, 1, 3000));
}
"""
RANK = {"PMI_RANK": "0", "PMI_SIZE": "1"}


@pytest.mark.parametrize("way", ["job", "attached"])
def test_glances_and_looks_show_in_no_result(pool, way):
    program = build(pool.folder, "calls.c", SOURCE)
    with subprocess.Popen([program], stdout=subprocess.PIPE, text=True, env=RANK) as alone:
        if way == "job":
            words = "--stop-if-stuck", "2s", "--", "sh", "-c", f"{program} | cat"
            watched = pool("run", *words, env=RANK, status=0).stdout
        else:
            with subprocess.Popen([program], stdout=subprocess.PIPE, text=True, env=RANK) as other:
                pool("why", "--pid", other.pid, status=0)
                pool("record", "--pid", other.pid)
                watched = other.stdout.read()
        assert watched == alone.stdout.read() == "0 cut short, then 0\n" * 2


# The worst timing: a look just before the tracer leaves, and threads that run on before it has.
LEAVE_AFTER_A_LOOK = """
from jobwise.execution.attachment import Attachment
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.tracer import Tracer

def obey(self, plain=Tracer._obey):
    was_closing = self._is_closing
    plain(self)
    if self._is_closing and not was_closing:
        ptrace.hold(list(self._tree.by_thread))

def run(self, plain=Tracer.run):
    plain(self)
    for tid, call in self._calls.unfinished.items():
        while not (call.is_inside or ptrace.has_news(tid)):
            pass

Tracer._obey, Tracer.run = obey, run
for _ in range(60):
    Attachment(PID, ".").close()
"""


def test_a_look_just_before_the_tracer_leaves_cuts_no_call_short(pool):
    source = SOURCE.replace("time(0) < until", 'access("over", F_OK)').replace("3000", "0")
    program = build(pool.folder, "calls.c", source)
    with subprocess.Popen([program], stdout=subprocess.PIPE, text=True, cwd=pool.folder) as other:
        try:
            done = pool.python(LEAVE_AFTER_A_LOOK.replace("PID", str(other.pid)))
        finally:
            (pool.folder / "over").touch()
        assert (done.stderr, other.stdout.read()) == ("", "0 cut short, then 0\n" * 2)


# Once its input ends, it waits in a call that an ignored signal interrupts without pause.
FLOODED = """#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>
int main(void) {
    struct epoll_event event;
    signal(SIGALRM, SIG_IGN);
    read(0, &event, 1);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1}, {0, 100000}}, 0);
    return epoll_wait(epoll_create(1), &event, 1, 600000);
}
"""
LEAVE_IN_A_FLOOD = """
import subprocess
import psutil
from jobwise.execution.attachment import Attachment
from jobwise.recorder.tracing import tracer
from jobwise.system.procfs import tracer_of

tracer.LEAVING_PATIENCE = 600
other = subprocess.Popen(["./flooded"], stdin=subprocess.PIPE)
try:
    attachment = Attachment(other.pid, ".")
    other.stdin.close()
    while psutil.Process(other.pid).num_ctx_switches().voluntary < 1000:
        attachment.wait(0.05)
    attachment.close()
    print(tracer_of(other.pid) or "left")
finally:
    other.kill()
"""


def test_the_tracer_does_not_wait_for_a_call_that_is_interrupted_without_pause(pool):
    build(pool.folder, "flooded.c", FLOODED)
    done = pool.python(LEAVE_IN_A_FLOOD)
    assert (done.stderr, done.stdout) == ("", "left\n")
