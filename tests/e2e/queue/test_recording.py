"""Crashes and healthy programs, through the whole product."""

import os
import shutil
import signal

import psutil
import pytest
from support.machine import build, eventually, line_of, need, need_root
from support.pool import NOBODY, Pool

CRASHER = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
struct cell { int edge; };
static void *update(void *argument) {
    struct cell *cell = argument;
    cell->edge = 1; /* here */
    return NULL;
}
int main(int argc, char **argv) {
    pthread_t thread;
    if (argc == 1) update(NULL);
    if (!strcmp(argv[1], "thread")) {
        pthread_create(&thread, NULL, update, NULL);
        pthread_join(thread, NULL);
    }
    if (daemon(1, 0) == 0) {
        sleep(1); /* longer than a job waits for what it leaves behind */
        if (fork() == 0) update(NULL);
        wait(NULL);
    }
}
"""

MPI_CRASHER = r"""
#include <mpi.h>
#include <stdio.h>
#include <string.h>
static int update(MPI_Comm comm, int key, void *value, void *extra) {
    *(int *)value = 1; /* here */
    return MPI_SUCCESS;
}
int main(int argc, char **argv) {
    int rank, size, key;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) { printf("%d ranks\n", size); fflush(stdout); }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2 && !strcmp(argv[1], "work")) update(MPI_COMM_SELF, 0, NULL, NULL);
    if (rank == 2 && !strcmp(argv[1], "finalize")) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, update, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""

each_mpi = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])


def assert_explained(why, source):
    top = why["frames"][0]
    assert (why["cause"], why["signal"], why["confidence"]) == ("null-dereference", 11, "certain")
    assert (top["function"], os.path.basename(top["file"]), top["line"]) == (
        "update",
        "crash.c",
        line_of(source, "/* here */"),
    )


def test_a_null_dereference_has_its_file_and_line(anyones_pool):
    pool = anyones_pool
    crash = build(pool.folder, "crash.c", CRASHER, "-pthread")
    runs = [
        ([crash], None, 139),
        ([crash], "ulimit -c 0", 139),
        ([crash, "thread"], None, 139),
        (["sh", "-c", f"{crash}; echo done"], None, 0),
    ]
    for number, (command, shell, status) in enumerate(runs, 1):
        for words, target in ((["run"], number), (["record", "--dir", f"r{number}"], f"r{number}")):
            said = pool(*words, "--", *command, shell=shell, status=status).stderr
            assert f"crash.c:{line_of(CRASHER, '/* here */')}" in said
            assert "cell->edge = 1;" in said
            assert "cell = NULL" in said
            assert_explained(pool.why(target), CRASHER)
    assert (pool.show(4)["state"], pool.show(4)["cause"]) == ("completed", "null-dereference")
    assert "hid a crash" in pool("list").stdout.splitlines()[-1]


def test_a_crash_in_a_daemons_child(anyones_pool):
    crash = build(anyones_pool.folder, "crash.c", CRASHER, "-pthread")
    anyones_pool("record", "--wait-all", "--", crash, "daemon", status=0)
    (folder,) = anyones_pool.folder.glob("jobwise-record-*")
    assert folder.stat().st_mode & 0o077 == 0
    assert_explained(anyones_pool.why(shutil.move(folder, folder.with_name("moved"))), CRASHER)


@each_mpi
def test_the_rank_that_failed_first_is_named(anyones_pool, mpi):
    pool = anyones_pool
    crash = build(pool.folder, "crash.c", MPI_CRASHER, compiler=f"mpicc.{mpi}")
    pool.start(4)
    for number, where in enumerate(("work", "finalize", "nowhere"), 1):
        done = pool("run", "--ranks", 4, "--", f"mpirun.{mpi}", crash, where)
        assert done.stdout.startswith("4 ranks\n")
        why = pool.why(number)
        if where == "nowhere":
            assert (done.returncode, why["cause"]) == (0, "ok")
            continue
        assert_explained(why, MPI_CRASHER)
        assert why["rank"] == 2
        assert ("MPI_Finalize" in done.stderr.rpartition(f"Job {number}")[2]) == (
            where == "finalize"
        )


@each_mpi
def test_a_crash_of_the_launcher_is_not_blamed_on_the_program(pool, mpi):
    need(f"mpirun.{mpi}")
    pool.start(2)
    # A real fault inside mpirun, set off by a signal that it does not forward. It has a thread to
    # itself: on top of an interrupted fork or malloc, Open MPI's own crash handler deadlocks.
    trap = """
        #include <pthread.h>
        #include <semaphore.h>
        #include <signal.h>
        static sem_t signalled;
        static void wake(int number) { sem_post(&signalled); }
        static void *fault(void *null) { while (sem_wait(&signalled)); return *(void **)null; }
        __attribute__((constructor)) static void arm(void) {
            pthread_t thread;
            sem_init(&signalled, 0, 0);
            signal(40, wake);
            pthread_create(&thread, 0, fault, 0);
        }
    """
    library = build(pool.folder, "trap.c", trap, "-shared", "-fPIC", "-pthread")
    rank = "sh -c 'kill -40 $LAUNCHER; sleep 600'"
    script = f"export LAUNCHER=$$; LD_PRELOAD={library} exec mpirun.{mpi} {rank}"
    pool("run", "--ranks", 2, "--", "sh", "-c", script, status=139)
    why = pool.why(1)
    assert (why["cause"], why["rank"]) == ("null-dereference", None)
    assert "launcher" in why["summary"]


def test_many_crashes_at_one_place_share_their_cores(pool):
    crash = build(pool.folder, "crash.c", CRASHER, "-pthread")
    job = pool.finish("--array", "1-200", "--output", "none", "--", crash)
    assert pool.show(job)["counts"] == {"failed": 200}
    assert 1 <= len(list(pool.home.rglob("*.core"))) <= 4
    assert_explained(pool.why(f"{job}.200"), CRASHER)


def test_no_record_runs_untraced_and_says_so(pool):
    pool.start(1)
    script = "grep TracerPid /proc/self/status | cut -f2; kill -SEGV $$"
    for options, traced in (([], True), (["--no-record"], False), ([], True)):
        done = pool("run", *options, "--", "sh", "-c", script, status=139)
        assert (done.stdout != "0\n", "--no-record" not in done.stderr) == (traced, traced)


SURVIVOR = r"""
#include <setjmp.h>
#include <signal.h>
static sigjmp_buf back;
static void recover(int number) { siglongjmp(back, number); }
int main(void) {
    signal(SIGSEGV, recover);
    for (volatile int i = 0; i < 20; i++)
        if (!sigsetjmp(back, 1)) *(volatile int *)0 = 1;
}
"""


def test_healthy_programs_are_unharmed_and_called_ok(anyones_pool):
    need("gdb")
    pool = anyones_pool
    survivor = build(pool.folder, "survivor.c", SURVIVOR)
    sanitized = build(pool.folder, "clean.c", "int main(void) {}", "-fsanitize=address")
    gdb = "gdb", "-nx", "-batch", "-ex", "break main", "-ex", "run", "-ex", "kill", survivor
    commands = [
        ([survivor], ""),
        ([sanitized], ""),
        (gdb, "Breakpoint 1, main"),
        (["jobwise", "record", "--", "echo", "nested"], "nested"),
        (["bash", "-c", "yes | head -1"], "y"),
    ]
    for number, (command, expected) in enumerate(commands, 1):
        assert expected in pool("run", "--", *command, status=0).stdout
        assert pool.why(number)["cause"] == pool.show(number)["cause"] == "ok"


def test_a_setuid_program_keeps_its_privilege():
    need_root()
    need("setpriv")
    pool = Pool(as_nobody=True)
    try:
        shutil.copy("/usr/bin/id", pool.folder)
        (pool.folder / "id").chmod(0o4755)
        assert pool("run", "--", "sh", "-c", "id -u; ./id -u", status=0).stdout == f"{NOBODY}\n0\n"
        assert pool.why(1)["cause"] == "ok"
    finally:
        pool.close()


def test_a_stopped_job_stays_stopped_until_it_is_continued(pool):
    job = pool.submit("--", "sh", "-c", "echo $$ > pid; kill -STOP $$; touch after")
    process = psutil.Process(pool.pid_from("pid"))
    eventually(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
    eventually(lambda: pool.show(job)["state"] == "running")
    pool.why(job)
    assert not (pool.folder / "after").exists()
    process.send_signal(signal.SIGCONT)
    pool("wait", job, status=0)
    assert pool.why(job)["cause"] == "ok"


NO_PTRACE = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(argv[1], argv + 1);
}
"""


@pytest.mark.parametrize("obstacle", ["ptrace is denied", "this CPU"])
@pytest.mark.parametrize("verb", ["run", "record"])
def test_where_tracing_is_impossible_the_job_still_runs(pool, verb, obstacle):
    if obstacle == "this CPU":
        need("setarch")
        pool.prefix = ["setarch", "linux32"]  # the kernel then names a CPU that we cannot unwind
    else:
        pool.prefix = [str(build(pool.folder, "confine.c", NO_PTRACE))]
    assert pool(verb, "--", "echo", "fine", status=0).stdout == "fine\n"
    said = pool(verb, "--", "sh", "-c", "kill -SEGV $$", status=139).stderr
    assert obstacle in " ".join(said.split())
