"""`jobwise shims`."""

import os
import shlex

import click

from jobwise.cli.terminal import say
from jobwise.dialects.description import describe
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect
from jobwise.model.text import as_text


@click.command("shims")
@click.argument("folder", metavar="DIR", type=click.Path())
@click.option(
    "--dialect",
    type=click.Choice(DIALECTS),
    required=True,
    help="Which scheduler's commands to write.",
)
def command(folder: str, dialect: Dialect) -> None:
    """Write a scheduler's commands, such as sbatch and squeue, into a folder.

    With that folder on PATH, your habits and your workflow tools use the jobwise pool.

    \b
    Example:
      jobwise shims ~/slurm-shims --dialect slurm
      export PATH=~/slurm-shims:$PATH
    """
    from jobwise.shims.install import install

    folder = os.path.abspath(folder)
    names = install(folder, dialect)
    shown = as_text(os.fsencode(folder))
    say(f"Wrote {describe(dialect).title}'s {', '.join(names)} into {shown}. To use them:")
    print(f'export PATH={shlex.quote(shown)}:"$PATH"')
