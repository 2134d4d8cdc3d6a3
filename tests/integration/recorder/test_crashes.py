"""What the recorder keeps of a process that crashes."""

import errno
import os
import signal
import stat
import subprocess
import sys

import msgspec
import pytest
from support.machine import build, line_of, need, need_root
from support.recording import Keeper, own_frames, values

from jobwise.model.secrets.hiding import hidden

NULL = """
#include <stdlib.h>
struct node { int value; struct node *next; };
int scale = 7;
int second(struct node *list, const char *label) {
    return list->next->value * scale; /* HERE */
}
int main(int argc, char **argv) {
    struct node *list = calloc(1, sizeof *list);
    return second(list, argc > 1 ? argv[1] : "none"); /* CALL */
}
"""


def only_crash(trace):
    (snapshot,) = trace.snapshots
    assert snapshot.problem is None
    return snapshot


def test_a_clean_job_leaves_nothing(keeper):
    status, trace = keeper.run("sh", "-c", "true | cat; (true)")
    assert (status, msgspec.to_builtins(trace)) == (0, {})
    assert not (keeper.folder / "cores").exists()


@pytest.mark.parametrize("who", ["keeper", "unprivileged"])
def test_a_null_dereference_has_its_line_and_variables(request, who):
    keeper = request.getfixturevalue(who)
    program = build(keeper.folder, "null.c", NULL)
    status, trace = keeper.run("sh", "-c", "./null hello; echo done")
    crash = only_crash(trace)
    inner, outer = crash.stacks[0].frames[:2]
    assert status == 0
    assert (crash.reason, crash.signal.number, crash.signal.address) == ("fatal", 11, 0)
    assert (crash.process.executable, crash.process.argv) == (str(program), ("./null", "hello"))
    assert (inner.function, inner.file) == ("second", f"{program}.c")
    assert (inner.line, outer.line) == (line_of(NULL, "HERE"), line_of(NULL, "CALL"))
    assert inner.source == "return list->next->value * scale; /* HERE */"
    assert list(values(inner).items())[1:] == [
        ("list->next", "NULL"),
        ("scale", "7"),
        ("label", '"hello"'),
    ]
    assert crash.limits["core"] == 0
    assert crash.stack_region.path == "[stack]"
    assert [end.signal.number for end in trace.ends] == [signal.SIGSEGV]
    assert stat.S_IMODE(os.stat(crash.core).st_mode) == 0o600
    assert stat.S_IMODE(os.stat(keeper.folder / "cores").st_mode) == 0o700


def test_gdb_opens_the_small_core_of_a_large_process(keeper):
    need("gdb")
    source = """
    #include <stdlib.h>
    #include <string.h>
    int main(void) { int answer = 42; memset(malloc(1 << 27), 1, 1 << 27); abort(); }
    """
    program = build(keeper.folder, "large.c", source, "-fno-builtin")
    crash = only_crash(keeper.run(program)[1])
    assert crash.resident > 1 << 27
    assert os.path.getsize(crash.core) < 1 << 20
    gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-ex", "bt full"]
    shown = subprocess.run([*gdb, program, crash.core], capture_output=True, text=True).stdout
    assert "SIGABRT" in shown
    assert "in main () at large.c:4" in shown
    assert "answer = 42" in shown


def test_the_faulting_thread_comes_first(keeper):
    source = """
    #include <pthread.h>
    #include <unistd.h>
    void *idle(void *_) { pause(); return 0; }
    volatile int is_created; /* nothing can unwind a thread that is inside clone() */
    void *work(void *p) { while (!is_created); return *(void **)p; } /* HERE */
    int main(void) {
        pthread_t a, b;
        pthread_create(&a, 0, idle, 0);
        pthread_create(&b, 0, work, 0);
        is_created = 1;
        pthread_join(b, 0);
    }
    """
    program = build(keeper.folder, "threads.c", source, "-pthread")
    crash = only_crash(keeper.run(program)[1])
    assert len(crash.stacks) == 3
    assert crash.stacks[0].frames[0].line == line_of(source, "HERE")
    assert crash.stacks[1].thread == crash.process.pid
    assert own_frames(crash.stacks[1], program)[0].function == "main"


def test_a_stack_overflow_is_cut_short(keeper):
    source = "int down(int n) { return down(n + 1) + 1; }\nint main(void) { return down(0); }"
    crash = only_crash(keeper.run(build(keeper.folder, "deep.c", source))[1])
    assert crash.stacks[0].truncated
    assert {frame.function for frame in crash.stacks[0].frames} == {"down"}
    assert crash.stack_region.path == "[stack]"
    assert 0 < crash.stack_region.start - crash.signal.address <= 4096
    assert os.path.getsize(crash.core) < 2 << 20


def test_callers_beyond_a_large_local_array_are_found(keeper):
    source = """
    int inner(int *p) { volatile char big[3 << 20]; big[0] = 1; return *p; }
    int outer(void) { volatile char big[2 << 20]; big[0] = 1; return inner(0); }
    int main(void) { return outer(); }
    """
    crash = only_crash(keeper.run(build(keeper.folder, "arrays.c", source))[1])
    assert [f.function for f in crash.stacks[0].frames[:3]] == ["inner", "outer", "main"]


def test_a_failed_allocation_shows_in_errno_and_limits(keeper):
    source = "#include <stdlib.h>\nint main(void) { char *p = malloc(1 << 30); *p = 1; }"
    build(keeper.folder, "greedy.c", source)
    crash = only_crash(keeper.run("sh", "-c", "ulimit -v 100000; exec ./greedy")[1])
    assert (crash.errno, crash.limits["as"]) == (errno.ENOMEM, 100000 * 1024)
    assert 0 < crash.virtual_peak < crash.limits["as"]


def test_an_illegal_instruction_is_quoted(keeper):
    program = build(keeper.folder, "trap.c", "int main(void) { __builtin_trap(); }")
    crash = only_crash(keeper.run(program)[1])
    assert (crash.signal.number, crash.instruction[:2]) == (signal.SIGILL, b"\x0f\x0b")


HANDLED = """
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
sigjmp_buf back;
char spare[1 << 16];
void leave(void) { volatile char untouched[8192]; _exit(3); }
void handler(int number) { %s; }
int main(void) {
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = %s}, 0);
    if (!sigsetjmp(back, 1))
        *(volatile int *)24 = 1; /* HERE */
    %s;
}
"""


@pytest.mark.parametrize("flags", ["0", "SA_ONSTACK | SA_NODEFER"])
@pytest.mark.parametrize(
    ("handler", "status", "reason"),
    [
        ("signal(number, SIG_DFL); raise(number)", -11, "fatal"),
        ("signal(number, SIG_DFL)", -11, "fatal"),
        ("abort()", -6, "fatal"),
        ("_exit(5)", 5, "handled"),
    ],
)
def test_the_fault_behind_a_handler_is_reported(keeper, handler, status, reason, flags):
    program = build(keeper.folder, "handled.c", HANDLED % (handler, flags, ""))
    actual, trace = keeper.run(program)
    crash = only_crash(trace)
    assert (actual, crash.reason) == (status, reason)
    assert (crash.signal.number, crash.signal.address) == (signal.SIGSEGV, 24)
    assert crash.stacks[0].frames[0].line == line_of(HANDLED, "HERE")
    assert trace.ends[0].at == crash.at


@pytest.mark.parametrize(("ending", "code"), [("return 0", 0), ("return 3", 3), ("leave()", 3)])
def test_a_fault_that_the_program_survived_is_not_reported(keeper, ending, code):
    program = build(keeper.folder, "survivor.c", HANDLED % ("siglongjmp(back, 1)", 0, ending))
    status, trace = keeper.run(program)
    assert (status, trace.snapshots) == (code, ())


def test_a_later_abort_is_not_blamed_on_a_survived_fault(keeper):
    program = build(keeper.folder, "later.c", HANDLED % ("siglongjmp(back, 1)", 0, "abort()"))
    crash = only_crash(keeper.run(program)[1])
    assert (crash.signal.number, crash.signal.sent_from) == (signal.SIGABRT, "itself")


def test_a_program_deleted_at_once_still_has_symbols(keeper):
    build(keeper.folder, "null.c", NULL)
    crash = only_crash(keeper.run("sh", "-c", "./null; rm null; cp /bin/true null")[1])
    assert crash.stacks[0].frames[0].line == line_of(NULL, "HERE")


def test_crashes_at_one_place_share_a_core_but_not_values(keeper):
    program = build(keeper.folder, "null.c", NULL)
    crashes = [only_crash(keeper.run(program, "x" * n)[1]) for n in range(30)]
    assert len({crash.core for crash in crashes}) <= 4
    assert {crash.stacks[0].frames[0].line for crash in crashes} == {line_of(NULL, "HERE")}
    assert sum(crash.shared for crash in crashes) >= 26
    for crash in crashes:
        assert crash.stacks[0].thread == crash.process.pid
        assert bool(crash.stacks[0].frames[0].variables) != crash.shared


def test_each_assertion_is_its_own_place_and_cores_are_capped(keeper):
    checks = "".join(f"assert(n != {n});\n" for n in range(18))
    source = "#include <assert.h>\nint main(int n, char **_) { n--;\n" + checks + "}"
    program = build(keeper.folder, "checks.c", source)
    for n in range(18):
        crash = only_crash(keeper.run(program, *["x"] * n)[1])
        assert own_frames(crash.stacks[0], program)[0].line == n + 3
        assert crash.abort_message.endswith(f"Assertion `n != {n}' failed.")
        assert (crash.core is not None) == (n < 16)


def test_a_flood_of_crashes_keeps_the_first_and_the_last(keeper):
    build(keeper.folder, "null.c", NULL)
    _, trace = keeper.run("sh", "-c", "for n in $(seq 300); do ./null $n; done")
    assert len(trace.snapshots) == 16
    assert len(trace.ends) < 300
    assert [trace.snapshots[n].process.argv[1] for n in (0, -1)] == ["1", "300"]
    assert all(snapshot.stacks for snapshot in trace.snapshots)


def test_an_unusable_folder_loses_only_the_core(keeper):
    program = build(keeper.folder, "null.c", NULL)
    keeper.ask("configure", f"{program}/cores")
    status, trace = keeper.run(program)
    assert (status, only_crash(trace).core) == (-signal.SIGSEGV, None)
    assert trace.snapshots[0].stacks[0].frames[0].function == "second"


def test_secrets_are_hidden_even_where_a_value_is_cut(keeper):
    program = build(keeper.folder, "null.c", NULL)
    _, trace = keeper.run(program, "x" * 68 + "qwzk-83hf92jd02kd7", API_TOKEN="qwzk-83hf92jd02kd7")
    trace = hidden(trace)
    assert "[hidden" in values(only_crash(trace).stacks[0].frames[0])["label"]
    assert b"qwzk" not in msgspec.json.encode(trace)


def test_a_process_that_is_not_dumpable_keeps_its_signal(unprivileged):
    source = "#include <sys/prctl.h>\nint main(void) { prctl(PR_SET_DUMPABLE, 0); *(int *)8 = 1; }"
    status, trace = unprivileged.run(build(unprivileged.folder, "private.c", source))
    assert (status, trace.snapshots[0].signal.address) == (-signal.SIGSEGV, 8)
    assert "not dumpable" in trace.snapshots[0].problem


def test_a_32_bit_program_keeps_its_signal(keeper):
    source = "void _start(void) { *(volatile int *)8 = 1; }"
    program = build(keeper.folder, "old.c", source, "-m32", "-nostdlib", "-static")
    status, trace = keeper.run(program)
    assert (status, trace.snapshots[0].signal.address) == (-signal.SIGSEGV, 8)
    assert "32-bit" in trace.snapshots[0].problem


def test_the_first_process_of_a_container_dies_and_has_its_line(keeper):
    need_root()
    need("unshare")
    (keeper.folder / "null.c").write_text(NULL)
    (keeper.folder / "box").mkdir()
    script = "mount -t tmpfs none box; mv null.c box; cc -g box/null.c -o box/null; exec box/null"
    status, trace = keeper.run("unshare", "--mount", "--pid", "--fork", "sh", "-c", script)
    assert status == -signal.SIGSEGV
    crash, *echoes = trace.snapshots  # unshare passes the signal on by sending it to itself
    assert "HERE" in crash.stacks[0].frames[0].source
    assert all(echo.signal.sent_from == "itself" for echo in echoes)


PYTHON = """
import ctypes, sys
def first(): ctypes.string_at(0)
def second(): ctypes.string_at(0)
globals()[sys.argv[1]]()
"""
# What Yama does to the reader, on a kernel that may not have it.
LIVE_READING_FAILS = """
from jobwise.recorder.snapshots import capture
real = capture.ReadPython
capture.ReadPython = lambda pid, *copy: real(pid, *copy) if copy else real(1 << 30)
"""


@pytest.mark.parametrize("setup", ["", LIVE_READING_FAILS], ids=["live", "from a copy"])
def test_python_frames_are_each_tasks_own(tmp_path, setup):
    (tmp_path / "task.py").write_text(PYTHON)
    with Keeper(tmp_path, setup=setup) as keeper:
        for name in ("first", "second"):
            crash = only_crash(keeper.run(sys.executable, "-Xfaulthandler", "task.py", name)[1])
            frames = crash.stacks[0].python_frames
            assert [frame.function for frame in frames] == ["string_at", name, "<module>"]
            assert frames[1].file == str(tmp_path / "task.py")
            assert frames[1].source == f"def {name}(): ctypes.string_at(0)"
            assert crash.signal.address == 0


RANKS = """
#include <mpi.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2 && argc > 1) *(volatile int *)0 = 1; /* HERE */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""


@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_the_rank_that_failed_first_is_first(keeper, family):
    need(f"mpirun.{family}")
    program = build(keeper.folder, "ranks.c", RANKS, compiler=f"mpicc.{family}")
    options = ["--oversubscribe", "--allow-run-as-root"] if family == "openmpi" else []
    launch = [f"mpirun.{family}", *options, "-np", 4, program]
    status, trace = keeper.run(*launch)
    assert (status, trace.snapshots, trace.untraced) == (0, (), ())
    assert {(e.process.rank, e.exit_code) for e in trace.ends} >= {(n, 0) for n in range(4)}

    _, trace = keeper.run(*launch, "crash")
    crash = trace.snapshots[0]
    assert (crash.process.rank, crash.signal.address) == (2, 0)
    assert crash.stacks[0].frames[0].line == line_of(RANKS, "HERE")
    assert next(end for end in trace.ends if end.process.rank is not None).process.rank == 2
