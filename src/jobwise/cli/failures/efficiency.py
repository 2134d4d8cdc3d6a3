"""`jobwise efficiency`."""

import time
from collections.abc import Callable, Sequence

import click

from jobwise.cli import targets
from jobwise.cli.terminal import json_option, print_json
from jobwise.diagnosis.efficiency import LEAST_SECONDS, Efficiency, assess
from jobwise.diagnosis.engine import title_of
from jobwise.investigate.scripts import secrets_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence
from jobwise.model.failure.outcomes import AttemptSummary, Outcome, Period
from jobwise.model.ids import parse_job_id
from jobwise.model.pool.choice import Choice
from jobwise.model.units import SECONDS
from jobwise.render.efficiency import efficiency_json, efficiency_text, period_text

MOST_JOBS = 20


@click.command("efficiency")
@click.argument("target", metavar="[ID | RECORD | slurm:[ID]]", required=False)
@targets.name_option
@targets.period_options
@json_option
def command(
    target: str | None, name: str | None, since: str | None, until: str | None, as_json: bool
) -> None:
    """Show what a job used of what it asked for, why, and what to ask for next time.

    With no job, it lists those of the last 7 days that left most idle.

    \b
    Examples:
      jobwise efficiency 12
      jobwise efficiency slurm:1234
      jobwise efficiency --since 30d
    """
    period, is_one = targets.period_from(since, until), bool(target and not target.endswith(":"))
    if not (is_one or period.since):
        period = Period((period.until or time.time()) - 7 * SECONDS["day"], period.until)
    choice, kind = Choice((), name, period), targets.kind_of(target) if target else "pool"
    if target and kind == "file":
        found, left_out = [_assessed(_recorded(target))], 0
    elif target and kind == "site":
        site = targets.site_jobs([target], choice)
        found, left_out = _worst(site.outcomes, site.measured, is_one)
    else:
        pool = targets.open_pool()
        outcomes = pool.chosen(choice._replace(ids=targets.job_ids((target,) if target else ())))
        found, left_out = _worst(
            outcomes, lambda job: _one(pool.evidence(parse_job_id(job))), is_one
        )
    if not found:
        raise InvalidRequest("It has not run." if is_one else "No job of yours ran for long then.")
    if as_json:
        print_json(efficiency_json(found[0]) if is_one else list(map(efficiency_json, found)))
    else:
        print(efficiency_text(found[0]) if is_one else period_text(found, left_out))


def _recorded(path: str) -> Evidence:
    if not (evidence := _one(targets.load_evidence([path]))).steps:
        raise InvalidRequest(
            "A log does not say what its job used.", "Give a job's id, a record, or slurm:ID."
        )
    return evidence


def _one(evidence: object) -> Evidence:
    return evidence if isinstance(evidence, Evidence) else Evidence()


def _worst(
    outcomes: Sequence[Outcome], evidence_of: Callable[[str], Evidence], is_one: bool
) -> tuple[list[Efficiency], int]:
    """The jobs that left most CPU time idle, and how many more there are."""
    by_job: dict[str, list[Outcome]] = {}
    for one in outcomes:
        if one.attempts and (is_one or one.attempts[-1].seconds >= LEAST_SECONDS):
            by_job.setdefault(one.id.partition(".")[0], []).append(one)

    def idle(job: str) -> float:
        runs = ((one.cpus, run) for one in by_job[job] for run in one.attempts)
        return sum(cpus * run.seconds - (run.cpu_seconds or 0) for cpus, run in runs)

    found = []
    for job in sorted(by_job, key=idle, reverse=True)[:MOST_JOBS]:
        tasks = by_job[job]
        longest = max(tasks, key=lambda one: (one.state == "completed", one.attempts[-1].seconds))
        if (evidence := evidence_of(longest.id)).steps:
            runs = [one.attempts[-1] for one in tasks if one.attempts[-1].ended_at]
            found.append(_assessed(evidence, job, runs) if tasks[1:] else _assessed(evidence))
    return found, max(len(by_job) - MOST_JOBS, 0)


def _assessed(evidence: Evidence, job: str = "", runs: Sequence[AttemptSummary] = ()) -> Efficiency:
    job = job or evidence.job or (evidence.ticket.job if evidence.ticket else "")
    title = secrets_of(evidence).hide_in(title_of(job, evidence.name))
    found = assess(evidence, title, runs)
    return found._replace(job=job or found.job)
