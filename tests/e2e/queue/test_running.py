"""What a job is given, and what `run` and `record` pass on."""

import os
import pty
import signal
import subprocess

import pytest
from support.machine import build, eventually, is_running

both = pytest.mark.parametrize("verb", ["run", "record"])


@both
def test_streams_and_status_are_the_commands_own(pool, verb):
    data = os.urandom(3_000_000)
    done = pool(verb, "--", "sh", "-c", "cat; echo oops >&2; exit 7", input=data, text=False)
    assert (done.returncode, done.stdout == data) == (7, True)
    assert done.stderr.startswith(b"oops\n")
    assert b"status 7" in done.stderr


@both
def test_a_healthy_command_adds_nothing_and_leaves_nothing(pool, verb):
    done = pool(verb, "--", "sh", "-c", "yes | head -1; grep -q x /dev/null; true", status=0)
    assert (done.stdout, done.stderr) == ("y\n", "")
    assert not list(pool.folder.iterdir())


@both
def test_the_two_streams_stay_in_order_on_one_pipe(pool, verb):
    script = "for i in $(seq 200); do echo out$i; echo err$i >&2; done"
    process = pool.spawn(verb, "--", "sh", "-c", script, stderr=subprocess.STDOUT)
    assert process.stdout.read().split() == [
        f"{s}{n}" for n in range(1, 201) for s in ("out", "err")
    ]


@both
def test_a_reader_that_leaves_ends_the_job_quietly(pool, verb):
    process = pool.spawn(verb, "--", "yes")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")
    process.stdout = None


@both
def test_ctrl_c_cancels_the_whole_tree(pool, verb):
    process = pool.spawn(verb, "--", "sh", "-c", "setsid sleep 600 & echo $! > child; wait")
    child = pool.pid_from("child")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert not is_running(child)
    if verb == "run":
        assert (pool.show(1)["state"], pool.why(1)["cause"]) == ("cancelled", "cancelled")


@both
def test_a_real_terminal_gives_input_and_its_ctrl_c(pool, verb):
    terminal, line = pty.openpty()
    script = "read answer; test -t 1 && echo $$ > $answer; exec sleep 600"
    argv = ["setsid", "--ctty", "--wait", *pool.argv(verb, "--", "sh", "-c", script)]
    with subprocess.Popen(
        argv, stdin=line, stdout=line, stderr=line, env=pool.env, cwd=pool.folder
    ) as process:
        os.write(terminal, b"typed\n")
        job = pool.pid_from("typed")
        os.write(terminal, b"\x03")
        assert process.wait() == 130
    assert not is_running(job)
    os.close(terminal)
    os.close(line)


def test_a_job_goes_when_its_run_is_killed(pool):
    process = pool.spawn("run", "--", "sh", "-c", "echo $$ > pid; exec sleep 600")
    job = pool.pid_from("pid")
    process.kill()
    pool("wait", 1, status=1)
    assert not is_running(job)
    assert pool.show(1)["state"] == "cancelled"


def test_a_job_has_its_submitters_limits_umask_and_signals_not_the_pools(pool):
    pool("server", "start", status=0, shell="umask 077; ulimit -Sn 500; trap '' HUP INT")
    script = "umask; ulimit -n; ulimit -s; ulimit -v; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    for shell, expected in [
        ("umask 027; ulimit -Sn 900; ulimit -Ss 4096", ["0027", "900", "4096", "unlimited"]),
        (
            "umask 002; ulimit -Sn 50; ulimit -Ss 900; ulimit -Sv 3000000",
            ["0002", "50", "900", "3000000"],
        ),
        ("umask 022; ulimit -Sn 800; ulimit -Ss 8192", ["0022", "800", "8192", "unlimited"]),
    ]:
        words = pool("run", "--", "sh", "-c", script, shell=shell, status=0).stdout.split()
        assert words[:4] == expected
        assert [int(mask, 16) & 0x7FFFFFFF for mask in words[5::2]] == [0, 0]


def test_why_says_which_limit_the_node_could_not_grant(pool):
    job = pool.submit("--hold", "--", "sh", "-c", "ulimit -n; exit 1", shell="ulimit -Sn 900")
    pool("server", "stop", status=0)
    pool("server", "start", status=0, shell="ulimit -n 300")
    pool("release", job, status=0, shell="ulimit -n 300")
    pool("wait", job)
    assert pool("logs", job).stdout == "300\n"
    text = pool("why", job, "--verbose").stdout
    assert "900" in text
    assert "300" in text


def test_environment_and_directory_options(pool):
    (pool.folder / "sub").mkdir()
    script = 'echo "$PWD $A/$B/$C $JOBWISE_JOB_ID ${JOBWISE_NODE:+node}"'
    words = ["--cwd", "sub", "--env", "B=x=y", "--", "sh", "-c", script]
    assert pool("run", *words, env={"A": "1"}).stdout == f"{pool.folder}/sub 1/x=y/ 1 node\n"
    clean = pool("run", "--clean-env", "--env", "C", *words, env={"A": "1", "C": "3"})
    assert clean.stdout == f"{pool.folder}/sub /x=y/3 2 node\n"


@both
def test_a_job_gets_no_thread_count_or_buffering_that_its_submitter_did_not_set(pool, verb):
    names = {line.partition("=")[0] for line in pool(verb, "--", "env").stdout.splitlines()}
    assert "PATH" in names
    added = names - pool.env.keys()
    assert [name for name in added if "THREAD" in name or name.startswith("PYTHON")] == []


@both
def test_pythons_variables_reach_the_job_but_not_jobwise(pool, verb):
    for module in ("click", "msgspec", "socket", "zmq", "drgn"):
        (pool.folder / f"{module}.py").write_text("raise SystemExit('the wrong module')")
    env = {"PYTHONPATH": str(pool.folder), "LANG": "C"}
    script = 'echo "$PYTHONPATH ${LC_CTYPE-unset}"; kill -SEGV $$'
    done = pool(verb, "--", "sh", "-c", script, env=env, status=139)
    assert done.stdout == f"{pool.folder} unset\n"


def test_concurrent_jobs_get_different_cpus(pool):
    cpus = len(os.sched_getaffinity(0))
    pool.start(cpus)
    script = "grep Cpus_allowed_list /proc/self/status | cut -f2 > cpu$JOBWISE_INDEX; sleep 600"
    pool.submit("--array", f"1-{cpus}", "--", "sh", "-c", script)
    assert {pool.pid_from(f"cpu{n + 1}") for n in range(cpus)} == os.sched_getaffinity(0)
    pool("cancel", 1, status=0)
    assert pool("run", "--cpus", cpus, "--", "nproc").stdout == f"{cpus}\n"


def test_each_task_has_an_empty_private_tmpdir_that_is_removed(anyones_pool):
    pool = anyones_pool
    script = """echo $TMPDIR $(stat -c %a $TMPDIR) $(ls -A $TMPDIR | wc -l)
        if [ $((JOBWISE_INDEX % 7)) = 0 ]; then mkdir -p $TMPDIR/a/b; chmod 500 $TMPDIR/a; fi"""
    job = pool.finish("--array", "1-40", "--output", "all.out", "--", "sh", "-c", script)
    rows = [line.split() for line in pool("logs", job).stdout.splitlines()]
    assert len({row[0] for row in rows}) == 40
    assert {(row[1], row[2]) for row in rows} == {("700", "0")}
    assert not [row for row in rows if os.path.exists(os.path.dirname(row[0]))]


def test_nothing_outlives_a_job_but_a_last_writer_may_finish(pool):
    script = """(setsid sh -c 'trap "" TERM; echo $$ > daemon; while :; do sleep 1; done' &)
        until [ -s daemon ]; do :; done; echo data > >(cat > copy)"""
    job = pool.finish("--", "bash", "-c", script)
    assert pool.show(job)["state"] == "completed"
    assert not is_running(pool.pid_from("daemon"))
    assert (pool.folder / "copy").read_text() == "data\n"


def test_record_leaves_a_daemon_running_and_able_to_write(pool):
    os.mkfifo(pool.folder / "go")
    process = pool.spawn("record", "--", "sh", "-c", "(read x < go; echo alive >&2) &")
    assert process.wait() == 0
    (pool.folder / "go").write_text("\n")
    said = process.stderr.read()
    assert "--wait-all" in said
    assert said.endswith("alive\n")


def test_the_time_limit_stops_the_whole_tree_whatever_its_status(pool):
    script = "trap 'exit 0' TERM; setsid sleep 600 & echo $! > child; wait"
    pool("run", "--time", "1s", "--", "sh", "-c", script, status=124)
    assert not is_running(pool.pid_from("child"))
    assert (pool.show(1)["state"], pool.show(1)["cause"]) == ("failed", "time-limit")


EATER = r"""
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    size_t size = 60 << 20;
    char *memory = malloc(size);
    memset(memory, 1, size);
    for (int child = 0; child < 8; child++)
        if (fork() == 0) {
            if (argc > 1) { memset(memory, 2, size); pause(); }
            usleep(600000 + 60000 * child);
            return memory[child] - 1;
        }
    while (wait(NULL) > 0) {}
}
"""


def test_the_memory_limit_counts_the_whole_tree_and_shared_pages_once(anyones_pool):
    pool = anyones_pool
    eater = build(pool.folder, "eater.c", EATER)
    assert pool("run", "--memory", "150M", "--", eater, status=0).stderr == ""
    assert pool.why(1)["cause"] == "ok"
    assert 55 << 20 < pool.show(1)["peak_memory_bytes"] < 100 << 20
    pool("run", "--memory", "150M", "--", eater, "copy", status=137)
    assert (pool.show(2)["state"], pool.why(2)["cause"]) == ("failed", "out-of-memory")


def test_a_retry_after_running_out_of_memory_gets_more(pool):
    script = "import time; block = b'x' * (150 << 20); time.sleep(1.5)"
    options = "--memory", "100M", "--retries", 1, "--retry-memory", 3
    job = pool.show(pool.finish(*options, "--", "python", "-c", script))
    assert (job["state"], job["attempts"], job["memory_limit_bytes"]) == ("completed", 2, 300 << 20)


def test_a_fifo_with_no_reader_blocks_only_its_own_job(pool):
    pool.start(2)
    os.mkfifo(pool.folder / "fifo")
    blocked = pool.submit("--output", "fifo", "--", "echo", "through")
    eventually(lambda: pool.show(blocked)["state"] == "running")
    pool("run", "--", "true", status=0)
    assert (pool.folder / "fifo").read_text() == "through\n"
    pool("wait", blocked, status=0)
    pool("run", "--output", "fifo", "--time", "1s", "--", "true", status=124)


@both
def test_the_status_survives_a_closed_or_full_stream(pool, verb):
    pool(verb, "--", "sh", "-c", "exit 3", shell="exec 2>&-", status=3)
    pool(verb, "--", "sh", "-c", "exit 3", shell="exec 2>/dev/full", status=3)
    assert "space" in pool(verb, "--", "/bin/echo", "hi", shell="exec >/dev/full", status=1).stderr


@both
def test_a_broken_pipe_of_the_jobs_own_is_explained(pool, verb):
    assert "SIGPIPE" in pool(verb, "--", "sh", "-c", "kill -PIPE $$", status=141).stderr


def test_a_slow_reader_gets_everything_and_keeps_no_cpus(pool):
    process = pool.spawn("run", "--time", "1s", "--", "yes")
    assert process.wait() == 124
    assert set(process.stdout.read().split()) == {"y"}


def test_a_retry_reads_a_file_on_stdin_again(pool):
    (pool.folder / "in").write_text("a\nb\n")
    script = "wc -l; test -e once || { touch once; exit 1; }"
    assert (
        pool("run", "--retries", 1, "--", "sh", "-c", script, shell="exec <in", status=0).stdout
        == "2\n2\n"
    )


def test_a_job_is_as_nice_as_its_submitter(pool):
    pool.start(1)
    base = os.nice(0)
    assert int(pool("run", "--", "nice", shell="renice -n 5 $$ >/dev/null").stdout) > base
    assert int(pool("run", "--", "nice").stdout) == base


def test_ctrl_c_ends_a_shells_loop(pool):
    loop = "for i in 1 2; do jobwise run -- sh -c 'echo $$ > pid; exec sleep 600'; done"
    shell = subprocess.Popen(
        ["bash", "-c", loop], env=pool.env, cwd=pool.folder, start_new_session=True
    )
    pool.pid_from("pid")
    os.killpg(shell.pid, signal.SIGINT)
    assert shell.wait() == -signal.SIGINT
    assert len(pool.json("list")) == 1
