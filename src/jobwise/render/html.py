"""An explanation as one page that needs no other file, no network and no script.

Every value goes through `printable` and Jinja's escaping. The page's own policy forbids scripts and
loads as well, so even a slip in the template could not make a job's output act.
"""

from importlib import resources

import jinja2
from markupsafe import Markup

from jobwise.investigate.bundle.privacy import tasks_of
from jobwise.investigate.bundle.text import job_facts, jobwise_version, machine_facts
from jobwise.investigate.scripts import secrets_of
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Output
from jobwise.model.text import printable
from jobwise.render import html_charts
from jobwise.render.explanation import usage_text
from jobwise.render.html_stacks import merged_tree, stack_rows

MAX_OUTPUT_LINES = 60

_TONES = {"ok": "good", "waiting": "neutral", "cancelled": "neutral"}


def explanation_page(diagnosis: Diagnosis, evidence: Evidence | GroupedEvidence) -> str:
    diagnosis, evidence = secrets_of(evidence).hide_in((diagnosis, evidence))
    if isinstance(evidence, Evidence):
        tasks = [(diagnosis, evidence)]
    else:
        examples = {group.jobs[:1]: group.example for group in evidence.groups}
        by_job = {task.job: task for task in tasks_of(evidence)}  # an old bundle lists no jobs
        found = ((x, examples.get(x.jobs[:1]) or by_job.get(x.job)) for x in diagnosis.groups)
        tasks = [(group, task) for group, task in found if task]

    return page_from(
        "html_page.jinja",
        charts=html_charts.charts,
        facts=_facts,
        last_lines=_last_lines,
        merged_tree=merged_tree,
        plot=html_charts,
        stack_rows=stack_rows,
        usage_text=usage_text,
        diagnosis=diagnosis,
        tone=_TONES.get(diagnosis.cause, "bad"),
        array=evidence if isinstance(evidence, GroupedEvidence) else None,
        tasks=tasks,
    )


def page_from(template: str, **values: object) -> str:
    def as_text(value: object) -> object:
        return value if isinstance(value, Markup) else printable(str(value))

    environment = jinja2.Environment(
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    files = resources.files(__package__)
    style = Markup(files.joinpath("html_page.css").read_text("utf-8"))
    page = environment.from_string(files.joinpath(template).read_text("utf-8"))
    return page.render(values, style=style, version=jobwise_version())


def _facts(task: Evidence) -> list[tuple[str, str]]:
    context = task.steps[0].context if task.steps else None
    machine = [fact for fact in machine_facts(context) if fact[0] != "Host"] if context else []
    facts = job_facts(task)
    return facts + [fact for fact in machine if fact not in facts]


def _last_lines(output: Output) -> str:
    lines = output.tail.replace("\r\n", "\n").rstrip("\n").split("\n")[-MAX_OUTPUT_LINES:]
    return "\n".join(lines)
