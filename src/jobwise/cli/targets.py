"""What a command's arguments refer to: the pool, jobs in it, or evidence on disk."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, get_args

import click

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import ArrayEvidence, Evidence
from jobwise.model.ids import JobId, is_job_id, parse_job_id
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect
from jobwise.model.pool.queue import State
from jobwise.model.pool.settings import Home
from jobwise.model.text import as_text

if TYPE_CHECKING:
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


def filter_options(command: F) -> F:
    name = click.option(
        "--name",
        type=lambda name: as_text(os.fsencode(name)),
        metavar="NAME",
        help="Jobs of this name.",
    )
    state = click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice(get_args(State), case_sensitive=False),
        metavar="STATE",
        help=f"Jobs in this state: {', '.join(get_args(State))}. May be repeated.",
    )
    return name(state(command))


def load_evidence(
    target: str | None, program: str | None = None, knowledge: "Knowledge | None" = None
) -> Evidence | ArrayEvidence:
    """The evidence of a job, a file or a folder; by default, of the latest failed job."""
    if target is None or is_job_id(target):
        return open_pool().evidence(None if target is None else parse_job_id(target))
    if (named := _AT_A_SITE.fullmatch(target)) and not os.path.exists(target):
        from jobwise.cli.failures.site_job import load_ticket

        return load_ticket(_dialect_of(named[1]), named[2], knowledge)
    from jobwise.investigate.explain import load

    return load(target, program, knowledge)


def _dialect_of(site: str) -> Dialect:
    from jobwise.dialects.description import describe

    known = {name: one for one in DIALECTS for name in (one, *describe(one).nicknames)}
    if site.lower() in known:
        return known[site.lower()]
    has_pool = os.path.exists(Home.locate().database)
    for added in open_pool().sites() if has_pool else ():
        if added.site.name == site:
            return added.site.dialect
    raise InvalidRequest(
        f"There is no such file, and {site!r} is no site.",
        f"Write one of {', '.join(DIALECTS)}, or a name from `jobwise site list`.",
    )
