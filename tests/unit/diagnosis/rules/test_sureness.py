"""When a log is blamed, and how surely. The texts are model-written and model-labelled."""

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in
from jobwise.render.explanation import explanation_text

CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-03-01T10:00:00 ***\n"
EXITED = "srun: error: n1: task 0: Exited with exit code 1\n"
SEGFAULT = "go.sh: line 3: 71 Segmentation fault ./tide\n"
OPENING = "Tide model, coastal build\nGrid of 40 by 40 cells\n"
NO_MODULE = "ModuleNotFoundError: No module named 'h5py'"


def told(text, name="log"):
    return diagnose(read_logs([(name, Page.of(text))], built_in()))


def raised(exception, function="<module>", file="tide.py"):
    frame = f'  File "{file}", line 3, in {function}\n    step()\n'
    return f"Traceback (most recent call last):\n{frame}{exception}\n"


def work(lines):
    return "".join(f"hour {number}: level 2.{number}\n" for number in range(lines))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (raised("ValueError: three gauges, two columns"), "uncaught-exception"),
        (raised("KeyError: 'cannot open the sluice'"), "uncaught-exception"),
        (raised(NO_MODULE) + "done\n", "missing-module"),
        (raised(NO_MODULE) + EXITED, "missing-module"),
        (SEGFAULT + CANCELLED, "invalid-memory-access"),
        ("ERROR: no gauge at Dover\n" + CANCELLED, "cancelled"),
        ("python: can't open file 'a.py': [Errno 2] No such file or directory", "missing-file"),
        ("tide.py: error: the following arguments are required: --port", "bad-input"),
        ("cannot see the moon\n" + raised("KeyboardInterrupt"), "cancelled"),
        (raised("KeyError: 7") + "Exception ignored in: <function close>\n", "uncaught-exception"),
        (
            "--- Logging error ---\n"
            + raised("TypeError: too few arguments", "emit")
            + 'Call stack:\n  File "tide.py", line 3, in <module>\n    log(1)\nMessage: 1\n'
            + CANCELLED,
            "cancelled",
        ),
    ],
)
def test_a_stated_last_and_unrivalled_cause_is_sure(text, cause):
    found = told(text)
    assert found.cause == cause
    assert found.confidence != "possible"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        # Not stated by a known message.
        ("ERROR: the solver did not converge", "not-converged"),
        (raised("RuntimeError: the level is NaN"), "uncaught-exception"),
        (raised("ImportError: cannot import name 'ebb' from 'sea'"), "uncaught-exception"),
        (raised("subprocess.CalledProcessError: 'mesh' gave 3"), "uncaught-exception"),
        ("the moon is square\nMPI_ABORT was invoked on rank 0 in communicator", "mpi-abort"),
        ("go.sh: line 2: module: command not found\n" + raised(NO_MODULE), "environment-setup"),
        # Not at the end.
        (SEGFAULT + work(60), "invalid-memory-access"),
        (CANCELLED + work(150), "cancelled"),
        # Not alone.
        (raised("KeyError: 7") + CANCELLED, "uncaught-exception"),
        (raised("KeyError: 7", "report") + CANCELLED, "cancelled"),
        ("cp: cannot stat 'mesh': No such file or directory\n" + SEGFAULT, "invalid-memory-access"),
    ],
)
def test_any_other_cause_is_only_possible(text, cause):
    found = told(text)
    assert (found.cause, found.confidence) == (cause, "possible")


@pytest.mark.parametrize(
    ("before", "error", "after"),
    [
        ("", "ERROR: no gauge at Dover", work(6)),
        ("", "FATAL: no gauge at Dover", work(20)),
        ("", "ERROR: no gauge at Dover", "3 of 4 gauges read\nAll done\n"),
        (("ERROR: no gauge at Dover\n" + work(9)) * 3, "ERROR: no gauge at Dover", work(3)),
        (work(3), "rm: cannot remove 'scratch': No such file or directory", ""),
        (work(3), "slurmstepd: error: rmdir(/var/spool/job7): Read-only file system", ""),
        (work(3), "E tensorflow/core/sea.cc:12] layout failed", ""),
        ("", "Can't locate Sea/Tide.pm in @INC (@INC contains: /lib)", work(150)),
    ],
)
def test_an_error_that_did_not_end_the_run_is_shown_and_not_blamed(before, error, after):
    found = told(f"{before}{error}\n{after}")
    assert found.cause == "unknown"
    assert error in explanation_text(found)


def test_a_failed_status_lets_an_earlier_error_count():
    assert told("ERROR: invalid port\n" + work(6) + EXITED).cause == "bad-input"


def test_general_words_of_success_are_likely_only_as_the_last():
    assert told("Mesh saved\n").confidence == "likely"
    assert told("Mesh saved\n" + work(2)).confidence == "possible"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (raised(NO_MODULE) + raised("KeyError: 7"), "uncaught-exception"),
        (OPENING + SEGFAULT + OPENING + raised(NO_MODULE), "missing-module"),
        (OPENING + SEGFAULT + OPENING + "All done\n", "ok"),
        (SEGFAULT + "nohup: ignoring input\n" + raised(NO_MODULE), "missing-module"),
    ],
)
def test_appended_runs_are_judged_by_the_last(text, cause):
    found = told(text)
    assert (found.cause, found.confidence) == (cause, "possible")
    assert "several runs" in explanation_text(found)
    assert any(first in str(found.passages) for first in ("h5py", "Segmentation fault"))


def test_the_steps_and_ranks_of_one_job_are_not_runs():
    twice = raised(NO_MODULE) + raised("KeyError: 7")
    assert told(twice, "slurm-7.out").cause == "missing-module"
    assert told(twice + EXITED).cause == "missing-module"
    assert told(raised(NO_MODULE) + raised("KeyError: 7", file="plot.py")).cause == "missing-module"
    assert told(OPENING + raised(NO_MODULE) + OPENING).cause == "missing-module"


@pytest.mark.parametrize(
    ("message", "cause", "words"),
    [
        ("! Input columns must be unique.", "uncaught-exception", "must be unique"),
        (
            "\u2139 In argument: `x = ebb`.\nCaused by error:\n! object 'ebb' not found",
            "uncaught-exception",
            "'ebb' not found",
        ),
        ("! 'ports.csv' does not exist.", "missing-file", "ports.csv"),
    ],
)
def test_an_rlang_error_is_read_to_its_innermost_message(message, cause, words):
    stack = "".join(f" {n}. \u251c\u2500dplyr:::mutate_cols(.data, dots)\n" for n in range(1, 30))
    found = told(f"Error in `mutate()`:\n{message}\nBacktrace:\n{stack}Execution halted\n")
    assert found.cause == cause
    assert words in found.summary


def test_torchscripts_inner_exception_goes_before_its_wrapper():
    found = told(
        raised("RuntimeError: The following operation failed in the TorchScript interpreter.")
        + 'Traceback of TorchScript (most recent call last):\n  File "net.py", line 4, in forward\n'
        + "    return x @ w\nRuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n"
    )
    assert found.cause == "gpu-out-of-memory"
