"""`jobwise nodes` and `usage`."""

import time
from typing import get_args

import click
import msgspec

from jobwise.cli.targets import open_pool, period_from
from jobwise.cli.terminal import json_option, print_json, say
from jobwise.client import workers
from jobwise.render.jobs import node_table
from jobwise.render.usage import Grouping, Period, summed, usage_json, usage_table
from jobwise.transport.requests import AskUsage, UsageShown


@click.command("nodes")
@json_option
def nodes(as_json: bool) -> None:
    """List the pool's machines, and what is free on each.

    \b
    Example:
      jobwise nodes
    """
    nodes = workers.nodes(open_pool())
    if as_json:
        print_json([msgspec.structs.asdict(node) for node in nodes])
    elif nodes:
        print(node_table(nodes))
    else:
        say("The pool has no nodes. `jobwise worker start` adds one.")


@click.command("usage")
@click.option(
    "--since", metavar="WHEN", default="30d", help="A date, or how long ago. [default: 30d]"
)
@click.option("--until", metavar="WHEN", help="As --since; that day is left out. [default: now]")
@click.option("--by", type=click.Choice(get_args(Grouping)), default="user", help="[default: user]")
@click.option(
    "--per", type=click.Choice(get_args(Period)), help="Give each such period its own rows."
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@json_option
def usage(
    since: str, until: str | None, by: Grouping, per: Period | None, user: str | None, as_json: bool
) -> None:
    """Show the CPU and GPU hours that were set aside for each user's jobs.

    \b
    Examples:
      jobwise usage
      jobwise usage --since 2026-01 --until 2026-07 --per month
    """
    period = period_from(since, until)
    start, end = period.since or 0, period.until or time.time()
    charges = open_pool().ask(AskUsage(start, end), UsageShown).charges
    rows = summed((one for one in charges if user in (None, one.owner.user)), by, per)
    if as_json:
        print_json(usage_json(rows, by))
    elif rows:
        print(usage_table(rows, by, per))
    else:
        say(f"No job{f' of {user}' if user else ''} ran in that time.")
