"""`jobwise list` and `show`."""

import os
import sys

import click
from msgspec.structs import replace

from jobwise.cli.targets import filter_options, job_ids, open_pool
from jobwise.cli.terminal import json_option, print_json, print_json_list, say, use_color
from jobwise.client.pool import Pool
from jobwise.model.ids import parse_job_id
from jobwise.model.pool.queue import State
from jobwise.model.text import as_text
from jobwise.render.jobs import job_details, job_json, job_table, parameter_names, write_csv
from jobwise.transport.requests import Listing, Selection

TERMINAL_LIMIT = 50
TABLE_LIMIT = 1000


@click.command("list")
@click.argument("words", metavar="[ID]...", nargs=-1)
@filter_options
@click.option("--user", metavar="NAME", help="In a shared pool, jobs of this user.")
@click.option("--all", "everything", is_flag=True, help="Do not stop at the latest jobs.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet or pandas.")
def list_jobs(
    words: tuple[str, ...],
    name: str | None,
    states: tuple[State, ...],
    user: str | None,
    everything: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List jobs, the tasks of an array, or the nodes of a DAG.

    Without --all, the table has 50 on a terminal and 1,000 elsewhere: running jobs, then the
    latest. With no filter, it has only those of a DAG's nodes that run or are in trouble. --json
    and --csv always have them all.

    \b
    Examples:
      jobwise list
      jobwise list 12 --state failed
      jobwise list 12 --csv > sweep.csv
    """
    if as_json and as_csv:
        raise click.UsageError("Choose either --json or --csv.")
    selection = Selection(job_ids(words), name, states, user and as_text(os.fsencode(user)))
    pool = open_pool()
    if as_json:
        print_json_list(map(job_json, pool.all_listed(selection)))
    elif as_csv:
        # The heading comes first, and the tasks of one job all have the same parameters.
        alone = (replace(selection, ids=(one,)) for one in selection.ids)
        firsts = [task for one in alone for task in pool.listing(one, 1).jobs]
        write_csv(pool.all_listed(selection), parameter_names(firsts), sys.stdout)
    else:
        _print_table(pool, selection, everything)


def _print_table(pool: Pool, selection: Selection, everything: bool) -> None:
    usual = TERMINAL_LIMIT if sys.stdout.isatty() else TABLE_LIMIT
    listing = (
        Listing(tuple(pool.all_listed(selection))) if everything else pool.listing(selection, usual)
    )
    if listing.jobs:
        print(job_table(listing.jobs, color=use_color(sys.stdout)), flush=True)
    elif selection == Selection():
        say("No jobs. `jobwise submit` adds one.")
    else:
        say("No jobs match.")
    if listing.more:
        say(f"Only {usual:,} are shown; add --all for the rest.")


@click.command("show")
@click.argument("word", metavar="ID")
@json_option
def show(word: str, as_json: bool) -> None:
    """Show a job's state and command, and what it asked for and used.

    \b
    Examples:
      jobwise show 12
      jobwise show 12.3 --json
    """
    job_id = parse_job_id(word)
    job = open_pool().show(job_id)
    if as_json:
        print_json(job_json(job))
    else:
        print(job_details(job))
