"""How the commands that change jobs choose them, and say what they did."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from jobwise.cli.targets import filter_options, job_ids
from jobwise.cli.terminal import json_option, print_json, say, warn
from jobwise.client.pool import Pool
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.pool.queue import FINISHED, State
from jobwise.model.text import counted
from jobwise.transport.requests import Action, Changed, Selection

F = TypeVar("F", bound=Callable[..., object])

MAX_LINES = 20
_DONE = {
    "cancel": "Cancelled",
    "hold": "Held",
    "release": "Released",
    "rerun": "Queued again",
    "update": "Updated",
    "clean": "Deleted",
}
_UNFINISHED: tuple[State, ...] = ("pending", "held", "running")
# In these states, there is nothing left to do; in any other, doing nothing is a failure.
_ALREADY: dict[Action, tuple[State, ...]] = {
    "cancel": FINISHED,
    "hold": ("held",),
    "release": (*FINISHED, "pending", "running"),
}
_IS_FOR = {
    "hold": "a job that waits, or its retries",
    "rerun": "a job that has ended",
    "update": "a job that has not ended; `rerun` takes new resources too",
}


def chooses_jobs(command: F) -> F:
    everything = click.option("--all", "everything", is_flag=True, help="All of your jobs.")
    user = click.option("--user", metavar="NAME", help="As root in a shared pool: that user's.")
    words = click.argument("words", metavar="[ID]...", nargs=-1)
    return words(filter_options(everything(user(json_option(command)))))


def resource_options(command: F) -> F:
    for option in (
        click.option("--time", metavar="TIME", help="The limit, such as 2h, +30m or `none`."),
        click.option("--memory", metavar="SIZE", help="The limit on each node, such as 16G."),
        click.option("--gpus", type=float, metavar="N", help="GPUs on each node."),
        click.option("--nodes", type=int, metavar="N", help="Machines to spread the ranks over."),
        click.option("--ranks", type=int, metavar="N", help="Ranks for the job's `mpirun`."),
        click.option("--cpus", type=int, metavar="N", help="CPUs, for each rank."),
    ):
        command = option(command)
    return command


def selection_from(action: Action, flags: dict[str, Any]) -> Selection:
    """The jobs that the arguments choose. Removes the flags that it uses from `flags`."""
    words, name, states = flags.pop("words"), flags.pop("name"), flags.pop("states")
    everything, user = flags.pop("everything"), flags.pop("user")
    if bool(words) == bool(everything or user or name is not None or (states and not words)):
        raise click.UsageError("Choose the jobs either by id, or by --name, --state or --all.")
    if not (states or words or action == "rerun"):
        states = FINISHED if action == "clean" else _UNFINISHED
    return Selection(job_ids(words), name, states, user)


def report(
    pool: Pool, action: Action, selection: Selection, changes: Changed, as_json: bool
) -> None:
    changed = [(one, count) for one, count in changes.tasks if count]
    if as_json:
        print_json([{"id": str(one), "tasks": count} for one, count in changed])
    elif len(changed) > MAX_LINES:
        print(f"{_DONE[action]}: {counted(len(changed), 'job')}.")
    else:
        for one, count in changed:
            print(f"{_DONE[action]}: job {one}{f' ({count:,} tasks)' if count > 1 else ''}.")
    if action in ("update", "rerun"):
        _warn_of_misfits(pool, [one for one, _ in changed[:MAX_LINES]])
    if changes.refusals:
        raise InvalidRequest("\n".join(changes.refusals[:MAX_LINES]))
    if selection.states or not selection.ids:
        if not changed:
            say(f"There was no job to {action}.")
        return
    already = _ALREADY.get(action, ())
    unchanged = [pool.show(one) for one, count in changes.tasks if not count]
    for job in sorted(unchanged, key=lambda job: job.state not in already):
        message = f"Nothing to {action}: job {job.id} is {job.state}."
        if job.state not in already:
            raise InvalidRequest(message, f"`{action}` is for {_IS_FOR.get(action, 'another')}.")
        say(message)


def _warn_of_misfits(pool: Pool, jobs: list[JobId]) -> None:
    for one in jobs:
        waiting = pool.waiting(one)
        if waiting and waiting.reason == "unsatisfiable":
            warn(f"Job {one} can never start: {waiting.detail}.")
