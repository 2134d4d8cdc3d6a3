"""Messages of tools that are not installed everywhere, in the words of their own sources."""

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, Output, Step

LOADING = "./a: error while loading shared libraries: libfftw3.so.3: "
TRACEBACK = 'Traceback (most recent call last):\n  File "fit.py", line 2, in <module>\n    go()\n'
NO_TORCH = TRACEBACK + "ModuleNotFoundError: No module named 'torch'"


def told(output, status):
    return diagnose(Evidence(steps=(Step("n3", exit_code=status, output=(Output(output),)),)))


@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\n\n\n"])
@pytest.mark.parametrize(
    ("output", "status", "cause", "words"),
    [
        (LOADING + "wrong ELF class: ELFCLASS32", 127, "library-mismatch", "ELFCLASS32"),
        (LOADING + "failed to map segment from shared object", 127, "out-of-memory", "allocate"),
        (
            "./a: /lib64/libc.so.6: version `GLIBC_2.34' not found (required by ./a)",
            1,
            "library-mismatch",
            "GLIBC_2.34",
        ),
        ("./a: CPU ISA level is lower than required", 127, "illegal-instruction", "newer CPU"),
        ("zsh:1: command not found: gmx", 127, "command-not-found", "gmx"),
        ("gmx: Command not found.", 1, "command-not-found", "gmx"),
        ("j.sh: line 2: $'\\r': command not found", 127, "bad-interpreter", "Windows"),
        (
            "j.sh: ./a: /bin/bash^M: bad interpreter: No such file or directory",
            126,
            "bad-interpreter",
            "Windows",
        ),
        ("j.sh: 3: source: not found\n" + NO_TORCH, 1, "environment-setup", "`source`"),
        (
            "CondaError: Run 'conda init' before 'conda activate'\n" + NO_TORCH,
            1,
            "environment-setup",
            "torch",
        ),
        (
            "j.sh: line 4: venv/bin/activate: No such file or directory\n" + NO_TORCH,
            1,
            "environment-setup",
            "venv/bin/activate",
        ),
        (
            "EnvironmentNameNotFound: Could not find conda environment: ml\n"
            "You can list all discoverable environments with `conda info --envs`.",
            1,
            "environment-setup",
            "ml",
        ),
        (
            'Lmod has detected the following error: The following module(s) are unknown: "fftw"\n\n'
            'Please check the spelling or version number. Also try "module spider ..."',
            1,
            "environment-setup",
            "fftw",
        ),
        ("ERROR: Unable to locate a modulefile for 'gcc/9'", 1, "environment-setup", "gcc/9"),
        (
            "ERROR: Unable to locate a modulefile for 'x'\n" + TRACEBACK + "KeyError: 1",
            1,
            "uncaught-exception",
            "KeyError",
        ),
        (
            TRACEBACK + "ImportError: /env/_C.so: undefined symbol: _ZN2at",
            1,
            "library-mismatch",
            "_ZN2at",
        ),
        (TRACEBACK + "OSError: [Errno 122] Disk quota exceeded", 1, "disk-full", "quota"),
        (TRACEBACK + "\x1b[1;35mKeyError\x1b[0m: 1", 1, "uncaught-exception", "KeyError"),
        (
            '  File "fit.py", line 1\n    x =\n       ^\nSyntaxError: invalid syntax',
            1,
            "uncaught-exception",
            "SyntaxError",
        ),
        (
            "Error in library(sf) : there is no package called \u2018sf\u2019\nExecution halted",
            1,
            "missing-module",
            "sf",
        ),
        (
            "Can't locate Bio/SeqIO.pm in @INC\nBEGIN failed--compilation aborted",
            2,
            "missing-module",
            "Bio::SeqIO",
        ),
        ("j.sh: fork: Resource temporarily unavailable", 254, "resource-limit", "ulimit -u"),
        ("mesh.dat: Permission denied\nExiting.", 2, "permission-denied", "mesh.dat"),
        ("Warning: tuning.cfg: No such file or directory", 1, "nonzero-exit", "status 1"),
        ("tuning.cfg: No such file or directory, using defaults", 1, "nonzero-exit", "status 1"),
        (TRACEBACK + "KeyError: 1\nretrying", 1, "nonzero-exit", "status 1"),
        (TRACEBACK + "KeyError: 1", 3, "nonzero-exit", "status 3"),
    ],
)
def test_a_message_and_its_status(output, status, cause, words, ending):
    output = output.replace("\n", "\r\n") if ending == "\r\n" else output
    diagnosis = told(output + ending, status)
    assert diagnosis.cause == cause
    assert words in diagnosis.summary


def test_a_message_that_is_not_the_last_word_is_only_perhaps_related():
    diagnosis = told("mesh.dat: No such file or directory\nstep 1\n", 1)
    assert diagnosis.cause == "nonzero-exit"
    assert [(other.cause, other.confidence) for other in diagnosis.also] == [
        ("missing-file", "possible")
    ]


@pytest.mark.parametrize("filler", ["a", "a: ", "'", "/", " ", "\r50%", "-" * 74 + "\n"])
def test_the_end_of_a_huge_output_is_still_read(filler):
    assert told(filler * 200_000 + "\n" + NO_TORCH, 1).cause == "missing-module"
    assert told(filler * 200_000 + " x: No space left on device", 1).cause == "disk-full"
