"""`jobwise run`."""

import os
import stat
from typing import Any

import click

from jobwise.cli.jobs.options import TAKES_A_COMMAND, TakesAJob, job_options, spec_from
from jobwise.cli.outcome import interrupted, report
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import say, warn
from jobwise.client.attached import run_attached


@click.command("run", cls=TakesAJob, context_settings=TAKES_A_COMMAND)
@job_options
def command(**flags: Any) -> int:
    """Run a command or job file through the queue; explain a failure.

    Its input and output are this shell's, so debuggers and Ctrl-C work. The exit status is the
    job's: 128+N for signal N, 124 at the time limit, 125 if jobwise could not run it.

    \b
    Examples:
      jobwise run -- ./heat mesh.h5
      jobwise run --memory 2G --time 10m -- python train.py
    """
    (spec, items), warnings = spec_from(flags, attached=True)
    pool = open_pool()
    if spec.retries and stat.S_ISFIFO(os.fstat(0).st_mode):
        warnings.append("A retry gets only what earlier attempts have left of a pipe on stdin.")
    for warning in warnings:
        warn(warning)
    outcome = run_attached(pool, spec, items, say=say, explain=report)
    return interrupted(outcome.interrupted_by) if outcome.interrupted_by else outcome.status
