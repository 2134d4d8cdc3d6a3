"""Alarming words are no failure, and no cause of a later one."""

import sys

import pytest
from support.machine import build

PYTHON = f"{sys.executable} -c"
ALARMS = [
    "echo 'Segmentation fault (core dumped)'",
    "echo 'ERROR: 0 errors, FATAL: 0, Out of memory: never'",
    "echo 'free(): double free detected in tcache 2'",
    'echo "a.out: a.c:3: main: Assertion \\`n\' failed."',
    "echo \"terminate called after throwing an instance of 'std::bad_alloc'\"",
    "echo '==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1'",
    "echo 'x: error while loading shared libraries: libz.so: cannot open shared object file: "
    "No such file or directory'",
    "echo 'warning: could not load libcuda.so.1: cannot open shared object file: No such file'",
    "echo 'CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT'",
    "echo 'MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD'",
    "no_such_command",
    "module load fftw",
    "cat no_such_file",
    "touch tool; ./tool",
    "cp /bin/sh /dev/full",
    "yes | head -1",
    "sleep 100 & kill $!; wait",
    "sleep 100 & kill -9 $!; wait",
    "sleep 100 & kill -SEGV $!; wait",
    "timeout 0.1 sleep 100",
    f"{PYTHON} 'import no_such_package'",
    f"{PYTHON} 'import logging\ntry: 1 / 0\nexcept Exception: logging.exception(\"lost\")'",
]
RECOVERS = """
#include <setjmp.h>
#include <signal.h>
sigjmp_buf back;
void recover(int number) { siglongjmp(back, 1); }
int main(void) { signal(SIGSEGV, recover); if (!sigsetjmp(back, 1)) *(volatile int *)0 = 1; }
"""


@pytest.mark.parametrize("alarm", ALARMS)
def test_a_job_that_exits_0_without_a_crash_is_ok(why, alarm):
    told = why("sh", "-c", f"{alarm}\ntrue")
    assert (told["cause"], told["confidence"], told["also"]) == ("ok", "certain", [])


@pytest.mark.parametrize("alarm", ALARMS)
def test_what_a_job_survived_is_not_the_cause_of_its_failure(why, alarm):
    told = why("sh", "-c", f"{alarm}\necho residual too large; exit 3")
    assert told["cause"] == "nonzero-exit"
    assert "residual too large" in told.text


@pytest.mark.parametrize("alarm", ["cat no_such_file", "no_such_command", f"{PYTHON} 1/0"])
def test_the_last_message_is_not_blamed_for_another_programs_silent_failure(why, alarm):
    assert why("sh", "-c", f"{alarm}; /bin/false; exit")["cause"] == "nonzero-exit"


def test_the_last_words_of_a_program_that_succeeded_are_not_blamed(why):
    told = why("sh", "-c", "/bin/echo tuning.cfg: No such file or directory; exit 3")
    assert told["cause"] == "nonzero-exit"


def test_a_program_that_handles_its_faults_is_ok(why, tmp_path):
    assert why(build(tmp_path, "probe.c", RECOVERS))["cause"] == "ok"
