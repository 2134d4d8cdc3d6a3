"""What a test needs from the machine, and how it waits."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

COMPILERS = {".c": "cc", ".cpp": "c++", ".f90": "gfortran"}


def need(*programs):
    """Skip unless the programs are installed. In CI, conftest.py turns a skip into a failure."""
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def build(folder, filename, source, *flags, compiler=None):
    """Compile `source`, saved as `filename`, with -g -O0 and `flags`; return the program's path."""
    path = folder / filename
    compiler = compiler or COMPILERS[path.suffix]
    need(compiler)
    path.write_text(source)
    program = path.with_suffix("")
    subprocess.run([compiler, "-g", "-O0", filename, "-o", program, *flags], cwd=folder, check=True)
    return program


def line_of(source, marker):
    """The number of the one line of `source` that holds `marker`."""
    (number,) = (n for n, line in enumerate(source.splitlines(), 1) if marker in line)
    return number


def eventually(condition, timeout=60):
    """Wait until `condition()` is true, and return its value."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, f"still false after {timeout} s: {condition}"
        time.sleep(min(0.02 + waited / 10, 0.5))  # asking often takes the CPU from what is awaited
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
