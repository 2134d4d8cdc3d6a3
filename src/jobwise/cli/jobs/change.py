"""`jobwise cancel`, `hold`, `release`, `rerun`, `update` and `clean`."""

import time
from typing import Any, Literal

import click
from msgspec.structs import replace

from jobwise.cli.jobs.choosing import chooses_jobs, report, resource_options, selection_from
from jobwise.cli.targets import open_pool, period_from, period_options
from jobwise.client.placing import begin_option
from jobwise.client.pool import Pool
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.outcomes import Period
from jobwise.model.ids import JobId, parse_job_id
from jobwise.model.pool.choice import Choice
from jobwise.model.pool.queue import FINISHED
from jobwise.model.units import parse_age
from jobwise.transport.requests import Action, Changed, Revision, Selection, Wait, WaitProgress

PATIENCE = 60.0  # for the files to go; the server then goes on alone


def _make(action: Action, help_text: str) -> click.Command:
    @click.command(action, help=help_text)
    @chooses_jobs
    def command(as_json: bool, **flags: Any) -> None:
        selection, pool = selection_from(action, flags), open_pool()
        changes = Changed(pool.change(action, selection, "with `jobwise cancel`"))
        report(pool, action, selection, changes, as_json)

    return command


cancel = _make(
    "cancel",
    """Cancel jobs, whether they wait or run.

    A running job gets SIGTERM, and SIGKILL 5 seconds later.

    \b
    Examples:
      jobwise cancel 12 13.4
      jobwise cancel --state pending
    """,
)
hold = _make(
    "hold",
    """Keep waiting jobs from starting until they are released.

    \b
    Example:
      jobwise hold 12
    """,
)
release = _make(
    "release",
    """Let held jobs start.

    \b
    Example:
      jobwise release --all
    """,
)


@click.command("rerun")
@chooses_jobs
@click.option("--failed", is_flag=True, help="Only the jobs or tasks that failed.")
@click.option("--like", metavar="ID", help="Only those that failed for the same reason as this.")
@period_options
@resource_options
def rerun(
    as_json: bool,
    failed: bool,
    like: str | None,
    since: str | None,
    until: str | None,
    **flags: Any,
) -> None:
    """Queue jobs that have ended again, with other resources if need be.

    A job keeps its id, and the new attempt's output is added to the old.

    \b
    Examples:
      jobwise rerun 12
      jobwise rerun 12 --failed --memory 16G
      jobwise rerun 12 --like 12.7
    """
    flags["states"] += ("failed",) if failed else ()
    period = period_from(since, until)
    flags["everything"] |= bool(like or period != Period()) and not flags["words"]
    selection, pool = selection_from("rerun", flags), open_pool()
    if like or period != Period():
        selection = _narrowed(pool, selection, period, like)
    report(pool, "rerun", selection, pool.revise("rerun", selection, flags, Revision()), as_json)


def _narrowed(pool: Pool, selection: Selection, period: Period, like: str | None) -> Selection:
    from jobwise.diagnosis.triage.grouping import in_groups

    tasks = pool.chosen(Choice(selection.ids, selection.name, period, selection.user))
    if like is not None:
        example = str(parse_job_id(like))
        tasks = next((g for g in in_groups(tasks) if any(one.id == example for one in g)), [])
        if not tasks:
            raise InvalidRequest(f"Job {example} is not among the failures that were chosen.")
    if not (tasks := [one for one in tasks if one.state in FINISHED]):
        raise InvalidRequest("No job of yours ended in that time.")
    if any(one.count > 1 for one in tasks):  # too many to name, which only cancelled ones can be
        ids = tuple({JobId(parse_job_id(one.id).job): None for one in tasks})
        return Selection(ids, states=("cancelled",) if like else selection.states)
    return Selection(tuple(parse_job_id(one.id) for one in tasks), states=selection.states)


@click.command("update")
@chooses_jobs
@resource_options
@click.option(
    "--array-limit", type=click.IntRange(0), metavar="N", help="Tasks at once; 0 for no limit."
)
@click.option("--first", "place", flag_value="first", help="Ahead of your other waiting jobs.")
@click.option("--last", "place", flag_value="last", help="Behind your other waiting jobs.")
@click.option("--begin", metavar="TIME", help="Not before then, such as 18:00, +2h or now.")
def update(
    as_json: bool,
    array_limit: int | None,
    place: Literal["first", "last"] | None,
    begin: str | None,
    **flags: Any,
) -> None:
    """Change a job's time limit, resources, time to begin or place among your own.

    A new time limit also holds for what is running. New resources are for tasks yet to start.

    \b
    Examples:
      jobwise update 12 --time +2h
      jobwise update --name sweep --memory 16G --array-limit 4
      jobwise update 15 --first
    """
    selection = selection_from("update", flags)
    if all(value is None for value in (array_limit, place, begin, *flags.values())):
        raise click.UsageError("Say what to change, as in --time 2h.")
    revision = Revision(None, array_limit, place, None if begin is None else begin_option(begin))
    pool = open_pool()
    changes = pool.revise("update", selection, flags, revision)
    report(pool, "update", selection, changes, as_json)


@click.command("clean")
@chooses_jobs
@click.option("--older-than", metavar="TIME", help="Jobs that ended so long ago, such as 30d.")
def clean(as_json: bool, older_than: str | None, **flags: Any) -> None:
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
