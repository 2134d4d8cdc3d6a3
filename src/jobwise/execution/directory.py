"""Keeps a job file from running at home on a node that lacks the folder it means to work in."""

import os
import re

from jobwise.model.spec import JobSpec

_SUBMIT_DIRECTORY = re.compile(rb"(?:PBS|SGE)_O_WORKDIR|SLURM_SUBMIT_DIR|LS_SUBCWD")


def starting_directory(spec: JobSpec, cwd: bytes) -> bytes:
    """`cwd`, or else the missing folder, in which the job will then fail to start.

    A script whose `cd $PBS_O_WORKDIR` failed would go on wherever it had begun.
    """
    goes_there = spec.script and _SUBMIT_DIRECTORY.search(spec.script.text)
    return spec.submitter.cwd if goes_there and not os.path.isdir(spec.submitter.cwd) else cwd
