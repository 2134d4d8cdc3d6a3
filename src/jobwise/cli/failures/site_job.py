"""`why SITE:ID`: another scheduler's job, from its accounts, its output and any record of it."""

import os

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs.loading import load_site_job
from jobwise.investigate.records import read_record
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, Ticket
from jobwise.model.job.spec import Dialect
from jobwise.sites.adapter import SITE_ENDINGS, SiteReport
from jobwise.sites.job_info import gather, is_owners
from jobwise.sites.outcomes import was_interrupted, with_verdict


def load_ticket(dialect: Dialect, job: str, knowledge: Knowledge | None = None) -> Evidence:
    ticket, info = gather(dialect, job, os.environb)
    logs = load_site_job(
        {task: (p.accounts, p.outputs) for task, p in info.tasks.items()}, knowledge
    )
    logs = replace(logs, name=info.facts.get("name"), ticket=ticket)
    task, *others = info.tasks
    folder = os.path.join(info.directory or "", f"jobwise-record-{dialect}-{task}")
    if others or ticket.running or not os.path.isdir(folder) or not is_owners(folder, info):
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
        report = SiteReport("over", next(iter(told.quotes), ""), cause=told.cause)
        steps = with_verdict(steps, report, ticket.scheduler, ticket.job)
    ticket = _noting(ticket, f"It was recorded, in {record.folder}.")
    return replace(record, name=logs.name, steps=steps, ticket=ticket)


def _noting(ticket: Ticket, sentence: str) -> Ticket:
    return replace(ticket, notes=(*ticket.notes, sentence))
