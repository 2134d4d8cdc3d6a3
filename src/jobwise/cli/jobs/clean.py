"""`jobwise clean`."""

import time
from typing import Any

import click
from msgspec.structs import replace

from jobwise.cli.jobs.choosing import chooses_jobs, report, selection_from
from jobwise.cli.targets import open_pool
from jobwise.model.units import parse_age
from jobwise.transport.requests import Revision, Wait, WaitProgress

PATIENCE = 60.0  # for the files to go; the server then goes on alone


@click.command("clean")
@chooses_jobs
@click.option("--older-than", metavar="TIME", help="Jobs that ended so long ago, such as 30d.")
def command(as_json: bool, older_than: str | None, **flags: Any) -> None:
    """Delete jobs that have ended from the history, for good.

    Their snapshots go too, and the output that was kept for `run`. Their own files stay, and so do
    the hours that `usage` shows.

    \b
    Examples:
      jobwise clean 12 13
      jobwise clean --older-than 30d
      jobwise clean --state completed
    """
    if older_than is not None and flags["words"]:
        raise click.UsageError("Choose the jobs either by id, or by --older-than.")
    flags["everything"] |= older_than is not None
    selection, pool = selection_from("clean", flags), open_pool()
    if older_than is not None:
        selection = replace(selection, ended_before=time.time() - parse_age(older_than))
    changes = pool.revise("clean", selection, {}, Revision())
    pool.ask(Wait((), PATIENCE, "removed"), WaitProgress)
    report(pool, "clean", selection, changes, as_json)
