"""`jobwise wait`."""

import sys

import click

from jobwise.cli.targets import job_ids, open_pool
from jobwise.cli.terminal import say
from jobwise.client.pool import Pool
from jobwise.model.ids import JobId
from jobwise.model.queue import FINISHED
from jobwise.render.jobs import counts_text, result_text
from jobwise.transport.requests import Progress, Selection

REFRESH = 0.25
MAX_JOBS_NAMED = 10
MAX_JOBS_LOOKED_AT = 1000


@click.command("wait")
@click.argument("words", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Wait for every job in the pool.")
def command(words: tuple[str, ...], everything: bool) -> int:
    """Wait for jobs to end.

    Exits with 0 if all of them completed, else 1. It also gives up, with 1, when those that
    remain are held or can never start.

    \b
    Examples:
      jobwise wait 12 13 && echo done
      jobwise wait --all
    """
    if bool(words) == everything:
        raise click.UsageError("Name the jobs to wait for, or give --all, but not both.")
    ids, pool = job_ids(words) or None, open_pool()
    progress = _wait_with_bar(pool, ids) if sys.stderr.isatty() else pool.wait(ids)
    succeeded = progress.counts.keys() <= {"completed"}
    if ids is None:
        jobs = list(pool.listing(Selection(), MAX_JOBS_LOOKED_AT).jobs)
    else:
        jobs = [pool.show(one) for one in ids[-MAX_JOBS_LOOKED_AT:]]
    for job in [job for job in jobs if job.cause != "ok"][-MAX_JOBS_NAMED:]:
        stuck = {"pending": "cannot start", "held": "is held", "cancelled": "was cancelled"}
        result = result_text(job)
        say(
            f"Job {job.id} ({job.name}) {stuck.get(job.state, job.state)}"
            f"{': ' if result else ''}{result}. See `jobwise why {job.id}`."
        )
    return 0 if succeeded else 1


def _wait_with_bar(pool: Pool, ids: tuple[JobId, ...] | None) -> Progress:
    if (progress := pool.wait(ids, REFRESH)).settled:
        return progress
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("")
        while not progress.settled:
            counts = progress.counts
            done = sum(counts.get(state, 0) for state in FINISHED)
            bar.update(line, completed=done, total=sum(counts.values()))
            bar.update(line, description=counts_text(counts))
            progress = pool.wait(ids, REFRESH)
    return progress
