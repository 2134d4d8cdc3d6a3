"""`jobwise shell`."""

import os
from typing import Any

import click

from jobwise.cli.jobs.options import shell_options, shell_spec_from
from jobwise.cli.outcome import interrupted, report
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import say, warn
from jobwise.client.attached import run_attached
from jobwise.model.ids import JobId
from jobwise.render.jobs import asked_text


@click.command("shell")
@shell_options
def command(**flags: Any) -> int:
    """Open a shell in an allocation, and explain any crash in it.

    It is your $SHELL, on the first of the job's nodes, where `mpirun` reaches the others. The CPUs
    and GPUs are yours until you leave it.

    \b
    Examples:
      jobwise shell --gpus 1
      jobwise shell --nodes 2 --time 30m
    """
    spec, warnings = shell_spec_from(flags)
    for warning in warnings:
        warn(warning)

    def greet(job: JobId) -> None:
        if os.isatty(0):
            say(f"This shell is job {job}, with {asked_text(spec.resources)}. `exit` ends it.")

    outcome = run_attached(open_pool(), spec, say=say, explain=report, on_start=greet)
    return interrupted(outcome.interrupted_by) if outcome.interrupted_by else outcome.status
