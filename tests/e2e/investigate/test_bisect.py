"""`jobwise bisect` on real programs."""

import os
import pty
import signal
import sys

import pytest
from support.machine import build, eventually, is_running, need

from jobwise.investigate.bisect import scratch
from jobwise.model.errors import InvalidRequest

NOISE = {f"SETTING_{number:03}": "1" for number in range(200)}
NEEDS_MESH = """
#include <stdlib.h>
int main(void) { return *getenv("MESH_DIR") == 0; }
"""


def lines_in(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize(
    ("fails_if", "culprits"),
    [
        ("$SETTING_137", ["SETTING_137"]),
        ("${SETTING_019:+$SETTING_188}", ["SETTING_019", "SETTING_188"]),
    ],
)
def test_among_200_variables_it_takes_at_most_25_runs(shell, fails_if, culprits):
    shell.recorded("sh", "-c", f'echo >> runs; test -z "{fails_if}"', env=NOISE)
    (shell.folder / "runs").unlink()
    result = shell.bisected()
    assert result["found"] == [("variable", name) for name in culprits]
    assert result["runs"] == len(lines_in(shell.folder / "runs")) <= 25
    assert list(shell.tmp.glob("jobwise-bisect-*")) == []


def test_a_crash_behind_exit_0_is_a_failure(shell):
    build(shell.folder, "heat.c", NEEDS_MESH)
    assert shell.recorded("sh", "-c", "./heat; echo done", env={"A": "1"}).returncode == 0
    done = shell("bisect", "--yes", shell.record, env={"MESH_DIR": "/m"})
    assert done.returncode == 0
    assert done.stdout == (
        "This difference makes it fail:\n\n  Set in your shell but not in the job: MESH_DIR\n"
    )
    assert "failed (null-dereference at heat.c:3)" in done.stderr


def test_a_task_of_a_queued_array_keeps_its_index_and_gets_a_tmpdir(shell):
    script = 'touch "$TMPDIR/x" || exit 9; test "$JOBWISE_INDEX$MESH_DIR" != 2 || exit {index}'
    job = shell.pool.finish("--array", "1-3", "--clean-env", "--", "sh", "-c", script)
    result = shell.bisected(job=job, env={"MESH_DIR": "/m"})
    assert (result["found"], result["notes"]) == ([("variable", "MESH_DIR")], [])


def test_the_memory_that_a_job_asked_for(shell):
    hungry = "import time; held = b'x' * (120 << 20); time.sleep(1)"
    job = shell.pool.finish("--memory", "40M", "--", sys.executable, "-c", hungry)
    assert shell.bisected(job=job)["found"] == [("limit", "memory")]


def test_a_job_that_has_not_ended_is_refused(shell):
    job = shell.pool.submit("--hold", "--", "false")
    assert "not ended yet" in shell("bisect", "--yes", job, status=2).stderr


def test_a_limit(shell):
    build(shell.folder, "big.c", "int main(void) { volatile char a[3 << 20]; return a[0] = 0; }")
    shell.recorded("./big", shell="ulimit -Ss 1024 && ulimit -Sn 300", env={"A": "1"})
    assert shell.bisected(shell="ulimit -Ss 8192")["found"] == [("limit", "stack")]


def test_the_directory(shell, tmp_path):
    (shell.folder / "input").touch()
    shell.recorded("cat", "input", cwd=tmp_path, env={"A": "1"})
    assert [kind for kind, _ in shell.bisected()["found"]] == ["directory"]


def test_the_number_of_cpus(shell):
    need("taskset")
    if len(cpus := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    shell.recorded("sh", "-c", "test $(nproc) -gt 1", shell=f"taskset -cp {max(cpus)} $$")
    assert shell.bisected()["found"] == [("affinity", "cpus")]


def test_called_from_elsewhere_it_goes_to_the_jobs_directory(shell, tmp_path):
    build(shell.folder, "heat.c", NEEDS_MESH)
    shell.recorded("./heat")
    result = shell.bisected(cwd=tmp_path, env={"MESH_DIR": "/m"})
    assert result["found"] == [("variable", "MESH_DIR")]
    assert str(shell.folder) in result["notes"][0]


@pytest.mark.parametrize(
    ("script", "verdict", "words"),
    [
        ("exit 3", "both", "both contexts"),
        ("test -e fixed || { touch fixed; exit 1; }", "neither", "neither context"),
        ("rm flag || { touch flag; exit 1; }", "unrepeatable", "not repeatable"),
        ("true", "neither", "not failed"),
    ],
)
def test_it_says_when_no_difference_is_to_blame(shell, script, verdict, words):
    shell.recorded("sh", "-c", script, env={"A": "1", "B": "1"})
    result = shell.bisected()
    assert (result["verdict"], result["differences"]) == (verdict, [])
    assert words in result["summary"]


def test_a_command_that_needs_its_input_is_told_that_it_got_none(shell):
    shell.recorded("sh", "-c", "read answer")
    result = shell.bisected(input="yes\n")
    assert result["verdict"] == "both"
    assert "no input" in result["notes"][-1]


def test_each_run_is_limited_and_leaves_no_process(shell):
    script = "test -e recorded || exit 1; setsid sleep 600 & echo $! >> pids; sleep 600"
    shell.recorded("sh", "-c", script, env={"A": "1"})
    (shell.folder / "recorded").touch()
    assert shell.bisected("--time", "1s")["verdict"] == "too-slow"
    pids = lines_in(shell.folder / "pids")
    assert pids
    assert not any(is_running(int(pid)) for pid in pids)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_the_search(shell, number):
    pids = shell.tmp / "pids"
    script = f"test -e recorded || exit 1; echo $$ >> {pids}; exec sleep 600"
    shell.recorded("sh", "-c", script, env={"A": "1"})
    (shell.folder / "recorded").touch()
    process = shell.pool.spawn("bisect", "--yes", "--scratch", "--time", "10m", shell.record)
    (pid,) = eventually(lambda: lines_in(pids))
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert lines_in(pids) == [pid]
    assert not is_running(int(pid))
    assert list(shell.tmp.glob("jobwise-bisect-*")) == []


OVERWRITES = 'echo "${BAD:-good}" > result; test -z "$BAD"'


def test_without_a_terminal_it_shows_the_plan_and_runs_nothing(shell):
    shell.recorded("sh", "-c", OVERWRITES, env={"BAD": "1"})
    (shell.folder / "result").write_text("precious")
    done = shell("bisect", shell.record)
    assert (done.returncode, done.stdout) == (2, "")
    for part in (OVERWRITES, str(shell.folder), os.uname().nodename, "10 s", "--yes"):
        assert part in done.stderr
    assert (shell.folder / "result").read_text() == "precious"


@pytest.mark.parametrize(
    ("answer", "status", "kept"), [("\n", 1, True), ("s\n", 0, True), ("y\n", 0, False)]
)
def test_on_a_terminal_it_asks(shell, answer, status, kept):
    shell.recorded("sh", "-c", OVERWRITES, env={"BAD": "1"})
    (shell.folder / "result").write_text("precious")
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as user, open(terminal):
        user.write(answer.encode())
        assert (
            shell.pool.spawn("bisect", shell.record, stdin=terminal, stderr=terminal).wait()
            == status
        )
        assert b"[s]cratch copy" in user.read(1 << 16)
    assert ((shell.folder / "result").read_text() == "precious") == kept


def test_every_run_gets_a_fresh_scratch_copy_however_it_names_the_directory(shell):
    (shell.folder / "link").symlink_to(shell.folder / "result")
    (shell.folder / "result").write_text("precious")
    script = 'grep -q precious link || exit 9; echo | tee link "$0" "$OUT"; test -z "$BAD"'
    env = {"OUT": str(shell.folder / "result")}
    shell.recorded("sh", "-c", script, shell.folder / "result", env=env | {"BAD": "1"})
    (shell.folder / "result").write_text("precious")
    assert shell.bisected("--scratch", env=env)["found"] == [("variable", "BAD")]
    assert (shell.folder / "result").read_text() == "precious"


def test_a_directory_too_large_to_copy_is_refused(tmp_path):
    with open(tmp_path / "mesh", "wb") as sparse:
        sparse.truncate(scratch.MAX_BYTES + 1)
    with pytest.raises(InvalidRequest, match="too large for a scratch copy"):
        scratch.check_size(os.fsencode(tmp_path))


def test_a_copy_made_inside_its_original_does_not_copy_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "input").touch()
    os.mkfifo(tmp_path / "pipe")
    with scratch.scratch_copy(os.fsencode(tmp_path)) as copy:
        assert os.listdir(copy) == [b"input"]


def test_only_whole_paths_are_led_into_the_copy():
    word = b"-o=/w/run:/w/run/x /w/run2 /other/w/run"
    assert scratch.redirected(word, b"/w/run", b"/c") == b"-o=/c:/c/x /w/run2 /other/w/run"
