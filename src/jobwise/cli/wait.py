"""`jobwise wait`."""

import sys
import time

import click

from jobwise.cli.targets import job_ids, open_pool
from jobwise.cli.terminal import say
from jobwise.client.pool import Pool
from jobwise.client.waited import note_reported, reported_so_far
from jobwise.model.ids import JobId
from jobwise.model.queue import FINISHED
from jobwise.model.status import JobStatus
from jobwise.render.jobs import counts_text, result_text
from jobwise.transport.requests import ListFlawed, Listing, Progress

REFRESH = 0.25
MAX_JOBS_NAMED = 10
MAX_JOBS_LOOKED_AT = 1000
_SAID_OF = {
    "pending": "cannot start",
    "held": "is held",
    "cancelled": "was cancelled",
    "lost": "was lost",
}


@click.command("wait")
@click.argument("words", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Wait for all of your jobs.")
def command(words: tuple[str, ...], everything: bool) -> int:
    """Wait for jobs to end.

    Exits with 0 if all of them completed, else 1. It also gives up, with 1, when those that
    remain are held or can never start. --all counts the jobs that have already ended too, unless
    an earlier `wait --all` has reported them.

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
        troubled = _unreported(pool, progress)
        succeeded &= all(job.state == "completed" for job in troubled)
    else:
        jobs = (pool.show(one) for one in ids[-MAX_JOBS_LOOKED_AT:])
        troubled = [job for job in jobs if job.cause != "ok"]
    if len(troubled) > MAX_JOBS_NAMED:
        say(f"Only the latest {MAX_JOBS_NAMED} are named here; `jobwise list` shows the rest.")
    for job in troubled[-MAX_JOBS_NAMED:]:
        result = result_text(job)
        say(
            f"Job {job.id} ({job.name}) {_SAID_OF.get(job.state, job.state)}"
            f"{': ' if result else ''}{result}. See `jobwise why {job.id}`."
        )
    return 0 if succeeded else 1


def _unreported(pool: Pool, progress: Progress) -> list[JobStatus]:
    before, now = reported_so_far(pool.home), time.time()
    pages = pool.pages(ListFlawed(before.at, before.last_job), Listing)
    jobs = [job for page in pages for job in page.jobs if int(job.id) <= progress.last_job]
    note_reported(pool.home, now, progress.last_job)
    return jobs


def _wait_with_bar(pool: Pool, ids: tuple[JobId, ...] | None) -> Progress:
    if (progress := pool.wait(ids, REFRESH)).settled:
        return progress
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("")
        total = 0  # for all jobs, those that have ended are no longer counted
        while not progress.settled:
            counts = progress.counts
            total = max(total, sum(counts.values()))
            left = sum(count for state, count in counts.items() if state not in FINISHED)
            bar.update(line, completed=total - left, total=total, description=counts_text(counts))
            progress = pool.wait(ids, REFRESH)
    return progress
