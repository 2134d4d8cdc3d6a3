"""`jobwise update`."""

from typing import Any, Literal

import click

from jobwise.cli.jobs.choosing import chooses_jobs, report, resource_options, selection_from
from jobwise.cli.targets import open_pool
from jobwise.transport.requests import Revision


@click.command("update")
@chooses_jobs
@resource_options
@click.option(
    "--array-limit", type=click.IntRange(0), metavar="N", help="Tasks at once; 0 for no limit."
)
@click.option("--first", "place", flag_value="first", help="Ahead of your other waiting jobs.")
@click.option("--last", "place", flag_value="last", help="Behind them.")
def command(
    as_json: bool, array_limit: int | None, place: Literal["first", "last"] | None, **flags: Any
) -> None:
    """Change a job's time limit, resources or place among your own.

    A new time limit also holds for what is running. New resources are for tasks yet to start.

    \b
    Examples:
      jobwise update 12 --time +2h
      jobwise update --name sweep --memory 16G --array-limit 4
      jobwise update 15 --first
    """
    selection = selection_from("update", flags)
    if all(value is None for value in (array_limit, place, *flags.values())):
        raise click.UsageError("Say what to change, as in --time 2h.")
    pool = open_pool()
    changes = pool.revise("update", selection, flags, Revision(None, array_limit, place))
    report(pool, "update", selection, changes, as_json)
