"""`jobwise run` and `shell`."""

import os
import stat
from typing import Any

import click

from jobwise.cli.jobs import options
from jobwise.cli.outcome import interrupted, report
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import say, warn
from jobwise.client.attached import run_attached
from jobwise.model.ids import JobId
from jobwise.render.jobs import asked_text


@click.command("run", cls=options.TakesAJob, context_settings=options.TAKES_A_COMMAND)
@options.job_options
@click.option("--fit", is_flag=True, help="Shrink a cluster's job file to this pool, for a trial.")
def run(**flags: Any) -> int:
    """Run a command or job file through the queue; explain a failure.

    Its input and output are this shell's, so debuggers and Ctrl-C work. The exit status is the
    job's: 128+N for signal N, 124 at the time limit, 125 if jobwise could not run it.

    \b
    Examples:
      jobwise run -- ./heat mesh.h5
      jobwise run --memory 2G --time 10m -- python train.py
      jobwise run --fit relax.sbatch
    """
    (spec, items), warnings = options.spec_from(flags, attached=True)
    pool = open_pool()
    if spec.retries and stat.S_ISFIFO(os.fstat(0).st_mode):
        warnings.append("A retry gets only what earlier attempts have left of a pipe on stdin.")
    for warning in warnings:
        warn(warning)
    outcome = run_attached(pool, spec, items, say=say, explain=report)
    return interrupted(outcome.interrupted_by) if outcome.interrupted_by else outcome.status


@click.command("shell")
@options.shell_options
def shell(**flags: Any) -> int:
    """Open a shell in an allocation, and explain any crash in it.

    It is your $SHELL, on the first of the job's nodes, where `mpirun` reaches the others. The CPUs
    and GPUs are yours until you leave it.

    \b
    Examples:
      jobwise shell --gpus 1
      jobwise shell --nodes 2 --time 30m
    """
    spec, warnings = options.shell_spec_from(flags)
    for warning in warnings:
        warn(warning)

    def greet(job: JobId) -> None:
        if os.isatty(0):
            say(f"This shell is job {job}, with {asked_text(spec.resources)}. `exit` ends it.")

    outcome = run_attached(open_pool(), spec, say=say, explain=report, on_start=greet)
    return interrupted(outcome.interrupted_by) if outcome.interrupted_by else outcome.status
