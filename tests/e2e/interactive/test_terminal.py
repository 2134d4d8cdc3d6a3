"""`run` and `record`, as typed in a real terminal."""

import sys

import psutil
import pytest
from support.machine import build, eventually, need
from support.terminal import CTRL_C, CTRL_D, CTRL_Z

both = pytest.mark.parametrize("command", ["run", "record"])

SPINS = """\
#include <stdio.h>
int main(void) {
    volatile long turns = 0;
    puts("spinning");
    for (;;) turns++;
}
"""
WATCHES_ITS_SIZE = """\
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("size", *os.get_terminal_size())
signal.sigwait([signal.SIGWINCH])
print("size", *os.get_terminal_size())
"""


def python(pool, source):
    (pool.folder / "program.py").write_text(source)
    return f"{sys.executable} program.py"


@both
def test_breakpoint_takes_commands_and_survives_ctrl_c(pool, user, command):
    program = python(pool, "import os\nanswer = 6\nbreakpoint()\nprint('result', answer)\n")
    user.enter(f"jobwise {command} -- {program}")
    user.expect(r"\(Pdb\) ")
    user.enter("print(f'pid={os.getpid()}')")
    user.await_asleep()
    user.type(CTRL_C)
    user.expect(r"KeyboardInterrupt[^(]*\(Pdb\) ")
    user.enter("answer *= 8\x7f7")  # a typing error, rubbed out
    user.expect(r"\(Pdb\) ")
    user.enter("continue")
    shown, status = user.finish()
    assert "result 42\n" in shown
    assert status == 0


@both
def test_ctrl_c_in_gdb_stops_only_its_program(pool, user, command):
    need("gdb")
    build(pool.folder, "spins.c", SPINS)
    user.enter(f"jobwise {command} -- gdb -q -nx -ex run ./spins")
    user.expect("spinning")
    user.type(CTRL_C)
    user.expect(r"received signal SIGINT[\s\S]*\(gdb\) ")
    user.enter("bt")
    user.expect(r"main \(\) at spins.c:\d[\s\S]*\(gdb\) ")
    user.enter("signal SIGKILL")
    user.expect(r"\(gdb\) ")
    user.enter("quit")
    assert user.finish()[1] == 0


@both
def test_the_job_follows_the_size_of_the_window(pool, user, command):
    user.enter(f"jobwise {command} -- {python(pool, WATCHES_ITS_SIZE)}")
    user.expect("size 80 24")
    user.resize(50, 132)
    user.expect("size 132 50")
    assert user.finish()[1] == 0


@both
def test_ctrl_c_cancels_the_job_and_the_script_that_runs_it(pool, user, command):
    job = f'jobwise {command} -- sh -c "echo pid=\\$\\$; exec sleep 600"'
    user.enter(f"bash -c 'for i in 1 2; do {job}; touch went-on; done'")
    user.await_asleep()
    user.type(CTRL_C)
    assert user.finish()[1] == 130
    assert not (pool.folder / "went-on").exists()
    if command == "run":
        assert [(job["state"], job["cause"]) for job in pool.json("list")] == [("cancelled",) * 2]


@both
def test_ctrl_z_gives_the_prompt_back_until_fg(pool, user, command):
    source = "import os; open('pid', 'w').write(str(os.getpid())); print(int(input(6 * 7)) + 1)"
    user.enter(f"jobwise {command} -- {python(pool, source)}")
    user.expect("42$")
    user.type(CTRL_Z)
    if command == "record":  # as under `time`, it may read the terminal until it too has stopped
        program = psutil.Process(pool.pid_from("pid"))
        eventually(lambda: program.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
    assert "Stopped" in user.finish()[0]
    user.enter("fg")
    user.expect("program.py\r")
    user.enter("99")
    shown, status = user.finish()
    assert "100\n" in shown
    assert status == 0


def test_a_password_is_neither_shown_nor_kept(pool, user):
    program = python(pool, "import getpass; print(len(getpass.getpass('Word? ')), 'letters')")
    user.enter(f"jobwise run -- {program} >out")
    user.expect(r"Word\? ")
    user.enter("swordfish")
    assert "swordfish" not in user.finish()[0]
    assert (pool.folder / "out").read_text() == "9 letters\n"
    assert "swordfish" not in pool("logs", 1, status=0).stdout


def test_a_failure_is_explained_from_what_the_terminal_showed(pool, user):
    user.enter("before=$(stty -g)")
    user.finish()
    user.enter(f"jobwise run -- {python(pool, 'import no_such_module')}")
    shown, status = user.finish()
    assert status == 1
    assert "Job 1 (python" in shown.partition("ModuleNotFoundError")[2]
    assert pool.show(1)["cause"] == "missing-module"
    user.enter('test "$before" = "$(stty -g)"')
    assert user.finish()[1] == 0


def test_nothing_is_lost_of_much_output_or_a_long_paste(pool, user):
    user.enter("jobwise run -- sh -c 'stty -echo; seq 30000; wc -l'")
    shown = user.expect("\n30000\r")
    assert shown.split()[-30000:] == [str(number) for number in range(1, 30001)]
    user.type("a pasted line\r" * 5000 + CTRL_D)
    assert "5000\n" in user.finish()[0]


def test_what_the_command_leaves_writing_is_not_hung_up_on(pool, user):
    script = "exec > >(while kill -0 $$ 2>&-; do :; done; tee log); echo $((6 * 7))"
    user.enter(f"jobwise run -- bash -c '{script}'")
    assert "42\n" in user.finish()[0]
    assert (pool.folder / "log").read_text() == "42\n"


def test_each_attempt_gets_the_terminal(pool, user):
    user.enter("jobwise run -- no-such-command")
    assert user.finish()[1] == 127
    user.enter("jobwise run --retries 1 -- sh -c 'echo try $JOBWISE_ATTEMPT; read n; exit $n'")
    for attempt, answer in ((1, 3), (2, 0)):
        user.expect(f"try {attempt}")
        user.enter(answer)
    assert user.finish()[1] == 0


def test_in_a_pipeline_the_terminal_is_left_to_the_others(pool, user):
    user.enter("jobwise run -- sh -c 'test -t 0 || test -t 1 || echo plain' | tr a-z A-Z")
    assert "PLAIN\n" in user.finish()[0]


def test_closing_the_window_cancels_the_job(pool, user):
    user.enter("jobwise run -- sleep 600")
    user.await_raw()
    user.hang_up()
    eventually(lambda: pool.show(1)["state"] == "cancelled")


def test_one_ctrl_d_ends_what_is_pasted(user):
    for command, text, answer in [
        ("why -", "Segmentation fault (core dumped)", "Next: "),
        ("run --each-line - -- echo [{item}]", "a b", r"\[a b\]"),
    ]:
        user.enter(f"jobwise {command}")
        user.expect("then press Ctrl-D")
        user.type(f"{text}\r{CTRL_D}")
        user.expect(answer)
        assert user.finish()[1] == 0


def test_a_job_that_had_a_terminal_runs_again_without_one(pool, user):
    user.enter("jobwise run -- echo again")
    assert user.finish()[1] == 0
    pool("rerun", 1, status=0)
    pool("wait", 1, status=0)
    assert pool("logs", 1).stdout == "again\n"
