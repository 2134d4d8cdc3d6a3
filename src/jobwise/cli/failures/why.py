"""`jobwise why`."""

import gc
import os
import sys
import tempfile
from contextlib import closing

import click

from jobwise.cli.targets import load_evidence, name_option, open_pool, period_from, period_options
from jobwise.cli.terminal import json_option, print_json, say, use_color, width_of, write_page
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs.loading import load_knowledge
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.ids import is_job_id, parse_job_id
from jobwise.model.pool.choice import Choice
from jobwise.render.explanation import explanation_json, explanation_text


@click.command("why")
@click.argument("targets", metavar="[ID... | NAME | SITE:[ID] | PATH... | -]", nargs=-1)
@click.option("--failed", is_flag=True, help="All of your jobs that failed, by reason.")
@name_option
@period_options
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="That attempt of a task.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="A running process of yours.")
@click.option("--verbose", "-v", is_flag=True, help="Show all the evidence and every frame.")
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    metavar="LOG",
    help="The log of a run that worked: what it printed too is not blamed. May be repeated.",
)
@click.option("--program", metavar="PATH", help="For a core file: the program, if it has moved.")
@click.option("--html", "page", metavar="FILE", help="Also write it as one self-contained page.")
@click.option("--bundle", metavar="FILE.zip", help="Also write what a support list would ask for.")
@click.option(
    "--notify",
    "recipients",
    multiple=True,
    metavar="TO",
    help="Also mail it, or post it to a webhook.",
)
@json_option
def command(
    targets: tuple[str, ...],
    failed: bool,
    name: str | None,
    since: str | None,
    until: str | None,
    attempt: int | None,
    pid: int | None,
    verbose: bool,
    baselines: tuple[str, ...],
    program: str | None,
    page: str | None,
    bundle: str | None,
    recipients: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say why a job failed, is waiting, or what it is doing now.

    Takes jobs' ids or a name; a record folder, a core file or a bundle; another scheduler's job,
    as in slurm:1234; or the logs of any jobs or workflow, as files, folders, or - for pasted text.
    Many failures are sorted by reason. With no argument, it explains the latest job that failed.

    \b
    Examples:
      jobwise why
      jobwise why 12.3 --verbose
      jobwise why --failed --since yesterday
      jobwise why slurm:1234
      jobwise why slurm: --since yesterday
      jobwise why --pid 4711
      jobwise why logs/
      jobwise why bad.log --baseline good.log
      jobwise why 12 --bundle job12.zip
    """
    gc.set_threshold(100_000)  # many logs make many small objects, and next to no cycles
    if "-" in targets and os.isatty(0):
        _take_pasted_text()
    knowledge = load_knowledge(baselines)
    for problem in knowledge.library.problems:
        say(f"Left out a file of signatures: {problem}")
    choice = Choice((), name, period_from(since, until), without_cancelled=failed)
    evidence = (
        _particular(targets, attempt, pid)
        if attempt or pid
        else load_evidence(targets, None if choice == Choice() else choice, program, knowledge)
    )
    tasks = [evidence] if isinstance(evidence, Evidence) else [x.example for x in evidence.groups]
    if bundle is not None and any(task.log for task in tasks):
        raise InvalidRequest("A bundle is made from a record.", "Send the logs themselves.")
    diagnosis = explanation(evidence, knowledge)
    if as_json:
        print_json(explanation_json(diagnosis))
    else:
        color, width = use_color(sys.stdout), width_of(sys.stdout)
        print(explanation_text(diagnosis, verbose=verbose, color=color, width=width))
    sys.stdout.flush()
    if page is not None:
        from jobwise.render.html import explanation_page

        write_page(page, explanation_page(diagnosis, evidence))
    if recipients:
        from jobwise.notify.sending import send

        for recipient in recipients:
            send(recipient, explanation_text(diagnosis), os.environ)
    if bundle is not None:
        from jobwise.investigate.bundle.archive import write_bundle

        write_bundle(evidence, bundle, explanation=explanation_text(diagnosis, verbose=True))
        say(f"Wrote {bundle}. Secret-looking values are removed; read it before you send it.")


def _particular(
    targets: tuple[str, ...], attempt: int | None, pid: int | None
) -> Evidence | GroupedEvidence:
    if not pid and len(targets) == 1 and is_job_id(targets[0]):
        return open_pool().evidence(parse_job_id(targets[0]), attempt=attempt)
    if not pid:
        raise click.UsageError("--attempt is for one job of the pool, named by its id.")
    if targets or attempt:
        raise click.UsageError("Name either a process or a job.")
    from jobwise.execution.attachment import Attachment

    with tempfile.TemporaryDirectory() as cores, closing(Attachment(pid, cores)) as attached:
        return attached.look()


def _take_pasted_text() -> None:
    """Makes a file of it, since each further read of a terminal would want another Ctrl-D."""
    say("Paste the log, then press Ctrl-D.")
    with tempfile.TemporaryFile() as file:
        file.write(sys.stdin.buffer.read())
        file.seek(0)
        os.dup2(file.fileno(), 0)
