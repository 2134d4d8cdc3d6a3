"""`jobwise cancel`, `hold`, `release` and `rerun`, which choose their jobs in the same way."""

import click

from jobwise.cli.targets import filter_options, job_ids, open_pool
from jobwise.cli.terminal import json_option, print_json, say
from jobwise.model.errors import InvalidRequest
from jobwise.model.queue import FINISHED, State
from jobwise.model.text import counted
from jobwise.transport.requests import Action, Selection

_DONE = {"cancel": "Cancelled", "hold": "Held", "release": "Released", "rerun": "Queued again"}
_UNFINISHED: tuple[State, ...] = ("pending", "held", "running")
# In these states, there is nothing left to do; in any other, doing nothing is a failure.
_ALREADY: dict[Action, tuple[State, ...]] = {
    "cancel": FINISHED,
    "hold": ("held",),
    "release": (*FINISHED, "pending", "running"),
    "rerun": (),
}
MAX_LINES = 20


def _make(action: Action, help_text: str) -> click.Command:
    @click.command(action, help=help_text)
    @click.argument("words", metavar="[ID]...", nargs=-1)
    @filter_options
    @click.option("--all", "everything", is_flag=True, help="Every job in the pool.")
    @json_option
    def command(
        words: tuple[str, ...],
        name: str | None,
        states: tuple[State, ...],
        everything: bool,
        as_json: bool,
    ) -> None:
        if bool(words) == bool(everything or name is not None or (states and not words)):
            raise click.UsageError("Choose the jobs either by id, or by --name, --state or --all.")
        states = states or (() if action == "rerun" or words else _UNFINISHED)
        pool = open_pool()
        changes = pool.change(
            action, Selection(job_ids(words), name, states), "with `jobwise cancel`"
        )
        changed = [(one, count) for one, count in changes if count]
        if as_json:
            print_json([{"id": str(one), "tasks": count} for one, count in changed])
        elif len(changed) > MAX_LINES:
            print(f"{_DONE[action]}: {counted(len(changed), 'job')}.")
        else:
            for one, count in changed:
                print(f"{_DONE[action]}: job {one}{f' ({count:,} tasks)' if count > 1 else ''}.")
        if (states or not words) and not changed:
            say(f"There was no job to {action}.")
        unchanged = [pool.show(one) for one, count in changes if words and not (count or states)]
        for job in sorted(unchanged, key=lambda job: job.state not in _ALREADY[action]):
            message = f"Nothing to {action}: job {job.id} is {job.state}."
            if job.state not in _ALREADY[action]:
                wanted = (
                    "a job that has ended"
                    if action == "rerun"
                    else "a job that waits, or its retries"
                )
                raise InvalidRequest(message, f"`{action}` is for {wanted}.")
            say(message)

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
rerun = _make(
    "rerun",
    """Queue jobs that have ended again, under the same id.

    The new attempt's output is added to the old.

    \b
    Examples:
      jobwise rerun 12
      jobwise rerun 12 --state failed     only the tasks of an array that failed
    """,
)
