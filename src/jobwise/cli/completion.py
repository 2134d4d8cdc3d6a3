"""Has the shell complete files and job ids. Left to itself, click would offer neither."""

import contextlib
import re

import click
from click.shell_completion import CompletionItem

from jobwise.model.errors import JobwiseError
from jobwise.model.pool.settings import Home
from jobwise.transport.requests import Listing, ListJobs, Selection

MAX_JOBS = 50


class _JobOrFile(click.types.StringParamType):
    def __init__(self, *, files: bool) -> None:
        self._files = files

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        is_id = incomplete.isdigit() or not self._files
        jobs = [job for job in _jobs() if job.value.startswith(incomplete)] if is_id else []
        return jobs or ([CompletionItem(incomplete, type="file")] if self._files else [])


def _jobs() -> list[CompletionItem]:
    """Pressing Tab must not start a server."""
    from jobwise.client.pool import Pool

    with contextlib.suppress(JobwiseError):
        if listing := Pool(Home.locate()).ask_if_running(ListJobs(Selection(), MAX_JOBS), Listing):
            return [CompletionItem(job.id, help=job.state) for job in listing.jobs]
    return []


def prepare(command: click.Command) -> None:
    """Sets up completion for each parameter, by its placeholder in the help."""
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        prepare(inner)
    for param in command.params:
        words = set(re.findall("[A-Z]+", param.metavar or (param.name or "").upper()))
        files = not words.isdisjoint(("FILE", "PATH", "DIR", "COMMAND", "TRACE", "IMAGE"))
        if "ID" in words:
            param.type = _JobOrFile(files=files)
        elif files:
            param.type = click.Path()
