"""`jobwise nodes`."""

import click
import msgspec

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, say
from jobwise.client import workers
from jobwise.render.jobs import node_table


@click.command("nodes")
@json_option
def command(as_json: bool) -> None:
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
