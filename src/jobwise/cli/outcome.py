"""How `run` and `record` end: an explanation on stderr, and the job's own exit status."""

import contextlib
import signal
import sys

import click

from jobwise.cli.main import OWN_FAILURE
from jobwise.cli.terminal import use_color
from jobwise.model.diagnosis import Diagnosis
from jobwise.model.evidence import Evidence
from jobwise.render.explanation import explanation_text

TIME_LIMIT_STATUS = 124


def exit_status(task: Evidence) -> int:
    if not task.steps:
        return OWN_FAILURE  # cancelled before it started
    step = task.steps[0]
    own = 128 + step.signal if step.signal else step.exit_code
    if step.stop and step.stop.reason == "time-limit":
        return TIME_LIMIT_STATUS
    if step.stop:
        return own or 128 + signal.SIGTERM
    return OWN_FAILURE if own is None else own


def report(diagnosis: Diagnosis) -> None:
    # A reader that has had enough, as in `| head`, is nothing to explain.
    if diagnosis.cause != "ok" and diagnosis.signal != signal.SIGPIPE:
        with contextlib.suppress(OSError):  # a full or closed stderr must not change the status
            click.echo(f"\n{explanation_text(diagnosis, color=use_color(sys.stderr))}", err=True)
