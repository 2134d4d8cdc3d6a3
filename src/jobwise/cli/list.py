"""`jobwise list`."""

import os
import sys

import click

from jobwise.cli.targets import filter_options, job_ids, open_pool
from jobwise.cli.terminal import json_option, print_json, say, use_color
from jobwise.model.queue import State
from jobwise.model.text import as_text
from jobwise.render.jobs import job_json, job_table
from jobwise.transport.requests import Selection

TABLE_LIMIT = 50
SCRIPT_LIMIT = 1000


@click.command("list")
@click.argument("words", metavar="[ID]...", nargs=-1)
@filter_options
@click.option("--user", metavar="NAME", help="In a shared pool, jobs of this user.")
@click.option("--all", "everything", is_flag=True, help="Do not stop at the latest jobs.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet or pandas.")
def command(
    words: tuple[str, ...],
    name: str | None,
    states: tuple[State, ...],
    user: str | None,
    everything: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List jobs, or the tasks of an array.

    Without --all it shows 50 on a terminal and 1,000 elsewhere: running jobs, then the latest.

    \b
    Examples:
      jobwise list
      jobwise list 12 --state failed
      jobwise list 12 --all --csv > sweep.csv
    """
    if as_json and as_csv:
        raise click.UsageError("Choose either --json or --csv.")
    usual = TABLE_LIMIT if sys.stdout.isatty() and not (as_json or as_csv) else SCRIPT_LIMIT
    selection = Selection(job_ids(words), name, states, user and as_text(os.fsencode(user)))
    listing = open_pool().listing(selection, None if everything else usual)
    if as_json:
        print_json([job_json(job) for job in listing.jobs])
    elif as_csv:
        from jobwise.render.jobs_csv import jobs_csv

        sys.stdout.write(jobs_csv(listing.jobs))
    elif listing.jobs:
        print(job_table(listing.jobs, color=use_color(sys.stdout)), flush=True)
    else:
        say(
            "No jobs match."
            if words or name or states or user
            else "No jobs. `jobwise submit` adds one."
        )
    if listing.more:
        say(f"Only {usual:,} are shown; add --all for the rest.")
