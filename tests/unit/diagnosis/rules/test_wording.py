"""The cause that general words give a log. The texts are model-written and model-labelled."""

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.vocabulary import cause_in
from jobwise.diagnosis.signatures.library import built_in

WORK = "".join(f"hour {number}: level 2.{number}\n" for number in range(20))
TIMES = "Flow + 8.10 ( 90.0%) 2.70 ( 90.0%)\nMissing + 0.90 ( 10.0%) 0.30 ( 10.0%)\n"
NO_SCRATCH = "rm: cannot remove 'scratch': No such file or directory\n"
CONFLICT = "ERROR: Module cannot be loaded due to a conflict.\n"


def told(text):
    return diagnose(read_logs([("log", Page.of(text))], built_in()))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run stopped by the user", "cancelled"),
        ("received Ctrl-C", "cancelled"),
        ("press Ctrl-C to leave", "application-error"),
        ("segmentation violation in the mesher", "invalid-memory-access"),
        ("illegal instruction", "illegal-instruction"),
        ("division by zero in cell 4", "arithmetic-error"),
        ("wall time limit reached", "time-limit"),
        ("not enough scratch space", "disk-full"),
        ("no usable GPUs were detected", "gpu-unavailable"),
        ("could not find gpu.conf", "missing-file"),
        ("not enough device memory", "gpu-out-of-memory"),
        ("malloc failed", "out-of-memory"),
        ("the time step is too small", "not-converged"),
        ("error reading ports: Stale file handle", "network-failure"),
        ("error reading ports: Input/output error", "application-error"),
        ("no ports.toml was found", "missing-file"),
        ("unable to read or open the chart", "missing-file"),
        ("could not create the output folder", "missing-file"),
    ],
)
def test_general_words_name_a_cause(words, cause):
    assert cause_in(words) == cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        # What follows the reason, and is no work.
        ("ERROR: invalid port\n" + "".join(f"{x} run time: 4\n" for x in "ABCDE"), "bad-input"),
        ("Mesh converged\n" + TIMES, "ok"),
        ("Missing 0.25 0.50\n", "unknown"),
        (WORK + "The mesh did not converge\n" + TIMES, "not-converged"),
        (
            "FATAL: invalid port\n"
            + "".join(f"Packing [{'=' * n}{n}% ]\n" for n in range(99))
            + "Trace packed\n",
            "bad-input",
        ),
        (
            "FATAL: invalid port\n"
            + "at tide.c:3\n" * 30
            + "Process exited with code 2\n"
            + WORK[:90]
            + "\nTrace saved\n",
            "bad-input",
        ),
        # A closing count of errors.
        ("ERROR: invalid port\n" + WORK + "Leaving with 1 error, 0 notes\n", "bad-input"),
        ("ERROR: invalid port\n" + WORK + "Errors = 0; Notes = 3\n", "unknown"),
        ("ERROR: invalid port\n" + WORK + "Errors = 1; Notes = 3\nAll done\n", "ok"),
        # A script's last step does not speak for the others.
        ("FATAL: no gauge at Dover\n" + WORK + "Plot saved\n", "unknown"),
        ('Exception in thread "main" sea.Dry: cell 4\n' + WORK + "Done\n", "uncaught-exception"),
        # What the job went on after.
        (NO_SCRATCH + "MPI_ABORT was invoked on rank 0 in communicator\n", "mpi-abort"),
        (NO_SCRATCH + "srun: error: n1: task 0: Exited with exit code 1\n", "missing-file"),
        (CONFLICT + "srun: error: n1: task 0: Killed\n", "killed"),
        (CONFLICT, "environment-setup"),
        # Frames, links and stacks.
        (
            "------- TROUBLE START -------\nreceived Ctrl-C\nFatal exception in the tide loop\n"
            "------- TROUBLE END -------\n",
            "cancelled",
        ),
        (
            'Error using <a href="matlab:doc(1)">chart</a>\nUnable to find or open the chart.\n'
            "Error in ebb (line 2)\nx = chart(1);\nError in tide (line 9)\ny = ebb(x);\nDone\n",
            "missing-file",
        ),
        ("The moon is square.\nError in tide (line 9)\ny = ebb(x);\n", "uncaught-exception"),
        ("forrtl: error (200): program aborting due to control-BREAK event\n", "cancelled"),
    ],
)
def test_a_log_gets_its_cause(text, cause):
    assert told(text).cause == cause
