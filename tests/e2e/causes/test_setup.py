"""Real jobs that fail before their work begins, or that something else ends."""

import subprocess
import sys

import pytest
from support.machine import build, need

SCRIPTS = [
    ("no_such_solver", "command-not-found", "no_such_solver"),
    ("./no_such_solver", "command-not-found", "./no_such_solver"),
    ("env no_such_solver", "command-not-found", "no_such_solver"),
    ("touch tool; ./tool", "permission-denied", "chmod +x ./tool"),
    ("echo '#!/no/python' >tool; chmod +x tool; ./tool", None, "#!"),
    ("echo '#!/usr/bin/env python9' >tool; chmod +x tool; ./tool", "bad-interpreter", "python9"),
    (r"printf '#!/usr/bin/env sh\r\n' >tool; chmod +x tool; ./tool", "bad-interpreter", "Windows"),
    ("module load fftw; no_such_solver", "environment-setup", "#!/bin/bash -l"),
    ("set -e; conda activate ml; true", "environment-setup", "conda.sh"),
    ("cat mesh.dat", "missing-file", "mesh.dat"),
    ("cat < mesh.dat", "missing-file", "mesh.dat"),
    ("set -e; cd results; true", "missing-file", "results"),
    ("cp /bin/sh /dev/full", "disk-full", "/dev/full"),
    ("ulimit -n 8; paste" + " /dev/null" * 9, "resource-limit", "ulimit -n"),
    ("kill -TERM $$", "killed", "sent to itself"),
    ("timeout 0.1 sleep 100", "time-limit", "timeout"),
    ("echo diverged at step 7; exit 3", "numerical-instability", "diverged at step 7"),
    ("echo reached step 7; exit 3", "nonzero-exit", "reached step 7"),
]


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize(("script", "cause", "words"), SCRIPTS)
def test_a_script_that_fails(why, shell, script, cause, words):
    need(shell)
    told = why(shell, "-c", f"PATH=/usr/bin:/bin; {script}")
    # dash words a missing interpreter exactly as it does a missing command.
    assert told["cause"] == (
        cause or {"dash": "command-not-found", "bash": "bad-interpreter"}[shell]
    )
    assert words in told.text


@pytest.mark.filterwarnings("ignore:The command")
@pytest.mark.parametrize(
    ("content", "mode", "cause", "words"),
    [
        (None, 0, "command-not-found", "./tool"),
        (b"#!/bin/sh\n", 0o644, "permission-denied", "chmod +x"),
        (b"#!/no/python\n", 0o755, "bad-interpreter", "/no/python"),
        (b"#!/bin/sh\r\n", 0o755, "bad-interpreter", "Windows line ends"),
        (b"\x7fELF\0\0\0", 0o755, "bad-interpreter", "not a program"),
    ],
)
def test_a_command_that_cannot_start(why, tmp_path, content, mode, cause, words):
    if content:
        (tmp_path / "tool").write_bytes(content)
        (tmp_path / "tool").chmod(mode)
    told = why("./tool")
    assert (told["cause"], told["confidence"]) == (cause, "certain")
    assert words in told.text


def library(folder, source, *flags):
    need("cc")
    folder.mkdir()
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libmesh.so", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


@pytest.fixture
def linked(tmp_path):
    folder = library(tmp_path / "new", "int refine(void) { return 0; }")
    source = "int refine(void); int main(void) { return refine(); }"
    return build(tmp_path, "model.c", source, f"-L{folder}", "-lmesh")


def test_a_missing_library_is_named_with_where_the_shell_found_it(why, linked, monkeypatch):
    folder = linked.parent / "new"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    told = why(linked, clean_env=True)
    assert told["cause"] == "missing-library"
    assert f"Your shell found it at {folder}/libmesh.so" in told.text
    assert "jobwise bisect" in told.text


def test_a_missing_library_is_found_without_any_output(why, linked):
    told = why(linked, output="none")
    assert (told["cause"], told["place"]) == ("missing-library", "libmesh.so")
    assert "jobwise bisect" not in told.text


def test_an_older_library_is_a_mismatch(why, linked, tmp_path):
    old = library(tmp_path / "old", "int coarsen(void) { return 0; }")
    told = why(linked, env={"LD_LIBRARY_PATH": str(old)})
    assert told["cause"] == "library-mismatch"
    assert "refine" in told["summary"]


def test_a_library_that_python_loads_is_missing(why):
    told = why(sys.executable, "-c", "import ctypes; ctypes.CDLL('libmesh.so')")
    assert told["cause"] == "missing-library"
    assert "libmesh.so" in told["summary"]


def test_the_sender_of_a_signal_is_named(why):
    kill = "import os; os.kill(os.getppid(), 11)"
    told = why("sh", "-c", f'{sys.executable} -c "{kill}"; sleep 100')
    assert (told["cause"], told["signal"]) == ("killed", 11)
    assert "from python" in told["summary"]


def test_going_over_the_memory_limit_names_the_flag(why):
    grow = "import time; data = b'x' * (200 << 20); time.sleep(100)"
    told = why(sys.executable, "-c", grow, memory="64M")
    assert told["cause"] == "out-of-memory"
    assert "64 MiB" in told["summary"]
    assert "--memory" in told.text
