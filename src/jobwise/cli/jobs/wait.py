"""`jobwise wait`."""

import contextlib
import os
import sys
import time

import click
import msgspec

from jobwise.cli.targets import job_ids, open_pool
from jobwise.cli.terminal import say
from jobwise.client.pool import Pool
from jobwise.model.base import Value
from jobwise.model.ids import JobId
from jobwise.model.pool.queue import FINISHED
from jobwise.model.pool.settings import Home
from jobwise.model.pool.status import JobStatus
from jobwise.render.jobs import counts_text, result_text
from jobwise.system import procfs
from jobwise.system.files import write_private
from jobwise.transport.requests import ListFlawed, Listing, WaitProgress

REFRESH = 0.25
MAX_JOBS_NAMED = 10
MAX_JOBS_LOOKED_AT = 1000
_SAID_OF = {
    "pending": "cannot start",
    "held": "is held",
    "cancelled": "was cancelled",
    "lost": "was lost",
}


class Waited(Value, frozen=True):
    """How far `wait --all` has reported: the ended jobs up to `last_job`, to that process."""

    at: float = 0
    last_job: int = 0
    caller: tuple[int, int] = (0, 0)  # its id, and its start in ticks since the boot


def reported_so_far(home: Home) -> Waited:
    """What was reported before our caller began. Later reports may have been meant for it."""
    try:
        with open(_path(home), "rb") as file:
            waited = msgspec.json.decode(file.read(), type=Waited)
    except (OSError, msgspec.MsgspecError):
        return Waited()
    if waited.caller == (caller := _caller()):
        return waited
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - caller[1] / os.sysconf("SC_CLK_TCK")
    return Waited(min(waited.at, time.time() - age), waited.last_job)


def note_reported(home: Home, at: float, last_job: int) -> None:
    with contextlib.suppress(OSError):  # the next wait then reports them again
        write_private(_path(home), msgspec.json.encode(Waited(at, last_job, _caller())))


def _path(home: Home) -> str:
    return f"{(home.of_user(os.geteuid()) if home.is_shared else home).path}/waited.json"


def _caller() -> tuple[int, int]:
    fields = procfs.stat_fields(parent := os.getppid())
    return parent, int(fields[19]) if fields else 0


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


def _unreported(pool: Pool, progress: WaitProgress) -> list[JobStatus]:
    before, now = reported_so_far(pool.home), time.time()
    pages = pool.pages(ListFlawed(before.at, before.last_job), Listing)
    jobs = [job for page in pages for job in page.jobs if int(job.id) <= progress.last_job]
    note_reported(pool.home, now, progress.last_job)
    return jobs


def _wait_with_bar(pool: Pool, ids: tuple[JobId, ...] | None) -> WaitProgress:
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
