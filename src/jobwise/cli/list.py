"""`jobwise list`."""

import sys

import click

from jobwise.cli.targets import filter_options, job_ids, open_pool
from jobwise.cli.terminal import json_option, print_json, say, use_color
from jobwise.model.queue import State
from jobwise.render.jobs import job_json, job_table
from jobwise.transport.requests import Selection

TABLE_LIMIT = 50
SCRIPT_LIMIT = 1000


@click.command("list")
@click.argument("words", metavar="[ID]...", nargs=-1)
@filter_options
@click.option("--all", "everything", is_flag=True, help="Do not stop at the latest jobs.")
@json_option
def command(
    words: tuple[str, ...],
    name: str | None,
    states: tuple[State, ...],
    everything: bool,
    as_json: bool,
) -> None:
    """List jobs, or the tasks of an array.

    Without --all it shows 50 on a terminal and 1,000 elsewhere: running jobs, then the latest.

    \b
    Examples:
      jobwise list
      jobwise list 12 --state failed
    """
    usual = TABLE_LIMIT if sys.stdout.isatty() and not as_json else SCRIPT_LIMIT
    selection = Selection(job_ids(words), name, states)
    listing = open_pool().listing(selection, None if everything else usual)
    if as_json:
        print_json([job_json(job) for job in listing.jobs])
    elif listing.jobs:
        print(job_table(listing.jobs, color=use_color(sys.stdout)), flush=True)
    else:
        say("No jobs match." if words or name or states else "No jobs. `jobwise submit` adds one.")
    if listing.more:
        say(f"Only {usual:,} are shown; add --all for the rest.")
