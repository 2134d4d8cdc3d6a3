"""`why SITE:ID`: another scheduler's job, from its accounts, its output and any record of it."""

import os

from msgspec.structs import replace

from jobwise.cli.targets import open_pool
from jobwise.diagnosis.readers.output import Knowledge
from jobwise.dialects.description import describe
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs import load_papers
from jobwise.investigate.records import read_record
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import Evidence, Ticket
from jobwise.model.jobfile import DIALECTS
from jobwise.model.settings import Home
from jobwise.model.spec import Dialect
from jobwise.sites.adapter import SITE_ENDINGS, Report
from jobwise.sites.outcomes import was_interrupted, with_verdict
from jobwise.sites.tickets import gather, is_owners


def load_ticket(site: str, job: str, knowledge: Knowledge | None = None) -> Evidence:
    dialect = _dialect_of(site)
    ticket, dossier = gather(dialect, job, os.environb)
    logs = load_papers(
        {task: (p.accounts, p.outputs) for task, p in dossier.tasks.items()}, knowledge
    )
    logs = replace(logs, name=dossier.facts.get("name"), ticket=ticket)
    task, *others = dossier.tasks
    folder = os.path.join(dossier.directory or "", f"jobwise-record-{dialect}-{task}")
    if others or ticket.running or not os.path.isdir(folder) or not is_owners(folder, dossier):
        return logs
    try:
        record = read_record(folder, compare=False)
    except (OSError, InvalidRequest) as error:
        reason = error.strerror if isinstance(error, OSError) else error.message.rstrip(".")
        return replace(logs, ticket=_noting(ticket, f"Could not read {folder}: {reason}."))
    return _joined(record, logs, ticket)


def _joined(record: Evidence, logs: Evidence, ticket: Ticket) -> Evidence:
    """`jobwise record` saw where it was, and the site knows why it was stopped."""
    told, steps = explanation(logs), record.steps
    if told.cause in SITE_ENDINGS:
        if not was_interrupted(steps):
            earlier = f"A command had failed before that: see `jobwise why {record.folder}`."
            return replace(logs, ticket=_noting(ticket, earlier))
        report = Report("over", next(iter(told.quotes), ""), cause=told.cause)
        steps = with_verdict(steps, report, ticket.scheduler, ticket.job)
    ticket = _noting(ticket, f"It was recorded, in {record.folder}.")
    return replace(record, name=logs.name, steps=steps, ticket=ticket)


def _noting(ticket: Ticket, sentence: str) -> Ticket:
    return replace(ticket, notes=(*ticket.notes, sentence))


def _dialect_of(site: str) -> Dialect:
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
