"""What a command's arguments refer to: the pool, jobs in it, or evidence on disk."""

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar, get_args

import click

from jobwise.cli.terminal import with_progress
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.failure.outcomes import Period
from jobwise.model.ids import JobId, is_job_id, parse_job_id
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect
from jobwise.model.pool.choice import Choice
from jobwise.model.pool.queue import State
from jobwise.model.pool.settings import Home
from jobwise.model.text import as_text
from jobwise.model.units import SECONDS, parse_moment

if TYPE_CHECKING:
    from jobwise.cli.failures.site_job import SiteJobs
    from jobwise.client.pool import Pool
    from jobwise.diagnosis.readers.output import Knowledge

_AT_A_SITE = re.compile(r"\s*([\w.-]+):\s*([^/\s]*)\s*")
F = TypeVar("F", bound=Callable[..., object])


def open_pool() -> "Pool":
    from jobwise.client.pool import Pool  # reading logs needs no pool, and no Linux

    pool = Pool(Home.locate())
    click.get_current_context().call_on_close(pool.close)
    return pool


def job_ids(words: tuple[str, ...]) -> tuple[JobId, ...]:
    """Parses job ids, also `1,2,3` and a list that a script passed as one word."""
    parts = (part for word in words for part in word.replace(",", " ").split() or [word])
    return tuple(dict.fromkeys(map(_job_id, parts)))


def _job_id(word: str) -> JobId:
    takes_names = "name" in click.get_current_context().params
    if takes_names and word[:1].isalpha():
        instead = "--all" if word == "all" else f"--name {word}"
        raise InvalidRequest(f"{word!r} is not a job id.", f"Did you mean {instead}?")
    return parse_job_id(word)


name_option = click.option(
    "--name",
    type=lambda name: as_text(os.fsencode(name)),
    metavar="NAME",
    help="Jobs of this name.",
)


def filter_options(command: F) -> F:
    state = click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice(get_args(State), case_sensitive=False),
        metavar="STATE",
        help=f"Jobs in this state: {', '.join(get_args(State))}. May be repeated.",
    )
    return name_option(state(command))


def period_options(command: F) -> F:
    since = click.option(
        "--since", metavar="WHEN", help="Jobs that ended since a date, `yesterday`, or 12h ago."
    )
    until = click.option("--until", metavar="WHEN", help="As --since; that day is left out.")
    return since(until(command))


def period_from(since: str | None, until: str | None) -> Period:
    period = Period(*(None if text is None else parse_moment(text) for text in (since, until)))
    if (period.since or 0) >= (period.until or time.time()):
        raise InvalidRequest(
            "--since must come before --until, and lie in the past.",
            "A date means the midnight at its start.",
        )
    return period


def load_evidence(
    targets: Sequence[str],
    choice: Choice | None = None,
    program: str | None = None,
    knowledge: "Knowledge | None" = None,
) -> Evidence | GroupedEvidence:
    """The evidence of jobs, files or folders; by default, of the latest failed job."""
    kinds = set(map(kind_of, targets))
    if len(kinds) > 1:
        raise click.UsageError("Name jobs of the pool, jobs of a site, or files, but no mix.")
    if kinds == {"site"}:
        return site_jobs(targets, choice or Choice(), knowledge).evidence()
    if kinds == {"file"} and not _is_a_jobs_name(targets):
        from jobwise.investigate.explain import load

        if choice and choice.name is not None:
            raise click.UsageError("--name chooses among jobs, and not among files.")
        period = choice.period if choice and choice.period != Period() else None
        return load(targets, program, knowledge, period, with_progress)
    if kinds == {"file"}:
        choice, targets = (choice or Choice())._replace(name=targets[0]), ()
    ids = job_ids(tuple(targets))
    if choice is None and len(ids) < 2:
        return open_pool().evidence(next(iter(ids), None))
    found = open_pool().triage((choice or Choice())._replace(ids=ids))
    if not found.counts:
        raise InvalidRequest("No job of yours matches.", "`jobwise list` shows the jobs.")
    return found


def kind_of(target: str) -> str:
    if is_job_id(target):
        return "pool"
    if os.path.exists(target):
        return "file"
    words = target.replace(",", " ").split()
    if words and all(map(is_job_id, words)):
        return "pool"
    return "site" if _AT_A_SITE.fullmatch(target) else "file"


def _is_a_jobs_name(targets: Sequence[str]) -> bool:
    name, *others = targets
    if others or name == "-" or "/" in name or os.path.lexists(name) or not _has_pool():
        return False
    from jobwise.transport.requests import Selection

    return bool(open_pool().find(Selection(name=as_text(os.fsencode(name)))))


def _has_pool() -> bool:
    return os.path.exists((home := Home.locate()).database) or home.is_shared


def site_jobs(
    targets: Sequence[str],
    choice: Choice,
    knowledge: "Knowledge | None" = None,
    *,
    of_everyone: bool = False,
) -> "SiteJobs":
    """Each target is SITE:ID or, for all the jobs that `choice` takes, just SITE:."""
    from jobwise.cli.failures.site_job import SiteJobs
    from jobwise.investigate.logs.loading import load_knowledge
    from jobwise.sites.adapter import own_name
    from jobwise.sites.job_info import gather, search

    named = [_AT_A_SITE.fullmatch(target) for target in dict.fromkeys(targets)]
    if not all(named):
        raise click.UsageError("Write a site with its colon, as in `slurm:`.")
    dialect, *others = {_dialect_of(one[1]) for one in named if one}
    if others:
        raise click.UsageError("Name the jobs of one site at a time.")
    jobs = [job for one in named if one for job in one[2].split(",")]
    if all(jobs):
        found = [gather(dialect, job, os.environb) for job in jobs]
    else:
        since = choice.period.since or (choice.period.until or time.time()) - SECONDS["day"]
        user = choice.user or (None if of_everyone else own_name())
        found = [
            search(dialect, Period(since, choice.period.until), choice.name, user, os.environb)
        ]
    return SiteJobs(dialect, found, knowledge or load_knowledge(), with_progress)


def _dialect_of(site: str) -> Dialect:
    from jobwise.dialects.description import describe

    known = {name: one for one in DIALECTS for name in (one, *describe(one).nicknames)}
    if site.lower() in known:
        return known[site.lower()]
    for added in open_pool().sites() if _has_pool() else ():
        if added.site.name == site:
            return added.site.dialect
    raise InvalidRequest(
        f"There is no such file, and {site!r} is no site.",
        f"Write one of {', '.join(DIALECTS)}, or a name from `jobwise site list`.",
    )
