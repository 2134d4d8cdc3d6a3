"""`jobwise cancel`, `hold`, `release` and `rerun`."""

from typing import Any

import click

from jobwise.cli.jobs.choosing import chooses_jobs, report, resource_options, selection_from
from jobwise.cli.targets import open_pool
from jobwise.transport.requests import Action, Changed, Revision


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
@resource_options
def rerun(as_json: bool, failed: bool, **flags: Any) -> None:
    """Queue jobs that have ended again, with other resources if need be.

    A job keeps its id, and the new attempt's output is added to the old.

    \b
    Examples:
      jobwise rerun 12
      jobwise rerun 12 --failed --memory 16G
    """
    flags["states"] += ("failed",) if failed else ()
    selection, pool = selection_from("rerun", flags), open_pool()
    report(pool, "rerun", selection, pool.revise("rerun", selection, flags, Revision()), as_json)
