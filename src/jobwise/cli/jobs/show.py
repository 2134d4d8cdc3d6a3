"""`jobwise show`."""

import click

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json
from jobwise.model.ids import parse_job_id
from jobwise.render.jobs import job_details, job_json


@click.command("show")
@click.argument("word", metavar="ID")
@json_option
def command(word: str, as_json: bool) -> None:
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
