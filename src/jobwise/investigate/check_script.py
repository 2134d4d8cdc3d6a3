"""Faults that the text of a script shows by itself."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence

from jobwise.model.job.spec import JobSpec

MAX_LINES = 2000

# What starts several processes, reads the list of nodes, or is known to do so by itself.
_SPREADS = re.compile(
    rb"(?im)^[^#\n]*(?:\b(?:[ajs]?s?run|aprun|ibrun|mpirun|mpiexec|mpprun|mpi4py|charmrun|blaunch"
    rb"|pbsdsh|ssh|parallel|xargs|torchrun|deepspeed|accelerate|horovodrun|dask|ray|launcher|orca"
    rb"|fluent|abaqus|starccm|comsol|ansys\w*|rungms|runall|runparallel|Rmpi)\b|mpi_?(?:run|exec)"
    rb"|NODELIST|NODEFILE|HOSTFILE|(?<![&<>|])&(?![&>])|^[ \t]*\$)"
)

_OWN_FOLDER = re.compile(
    rb"(?:dirname|realpath|readlink)\b.{0,40}(?:\$\{?0|BASH_SOURCE|__file__)"
    rb"|\$\{(?:0|BASH_SOURCE(?:\[0\])?)%/|__file__\)[\w.()]{0,20}\.parent"
)


def syntax_error(script: bytes, interpreter: Sequence[bytes]) -> tuple[int, str] | None:
    """The line and the message, from this machine's own shell. A file cannot name another."""
    names = set(map(os.path.basename, interpreter))
    argv = ["/bin/bash" if b"bash" in names else "/bin/sh"]
    argv += ["-O", "extglob"] if b"bash" in names and b"extglob" in script else []
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if names & {b"bash", b"sh"}:
            done = subprocess.run(
                [*argv, "-n"], input=script, capture_output=True, env={}, timeout=5
            )
            pattern = r"(?i)(\d+): ((?:syntax error|unexpected EOF).{0,100})"
            if done.returncode and (found := re.search(pattern, os.fsdecode(done.stderr))):
                return min(int(found[1]), script.count(b"\n") or 1), found[2]
    return None


def line_seeking_own_folder(script: bytes) -> int | None:
    lines = enumerate(script.split(b"\n")[:MAX_LINES], 1)
    code = ((number, line) for number, line in lines if not line.lstrip().startswith(b"#"))
    return next((number for number, line in code if _OWN_FOLDER.search(line)), None)


def unused_ranks(spec: JobSpec, code: bytes) -> str | None:
    """`code` is the script, and the scripts that it calls."""
    wanted = spec.resources
    # Only Slurm has another word for the CPUs of one process.
    counts_tasks = spec.dialect == "slurm" and wanted.total_ranks > 1
    if not ((wanted.nodes or 1) > 1 or counts_tasks) or _SPREADS.search(code):
        return None
    if (wanted.nodes or 1) > 1:
        return f"The job asks for {wanted.nodes} nodes, but nothing in it leaves the first."
    return (
        f"The job asks for {wanted.ranks} tasks, but nothing in it launches them."
        f" For threads, write --cpus-per-task={wanted.total_cpus} instead."
    )
