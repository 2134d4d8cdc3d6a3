"""`jobwise doctor`."""

import contextlib
import os
import sys
import textwrap
from pathlib import Path

import click
import msgspec

from jobwise.cli.terminal import json_option, print_json, say
from jobwise.client.api import Client
from jobwise.client.doctor import Checked, check_everything
from jobwise.client.options import Options
from jobwise.model.text import one_line
from jobwise.system.interpreter import installed_command

_WIDTH, _INDENT = 100, " " * 17


@click.command("doctor")
@click.option("--on", "site", metavar="SITE", help="Ask from inside a job at that site.")
@click.option("--queue", metavar="NAME", help="With --on: the job's queue or partition.")
@click.option("--account", metavar="NAME", help="With --on: the account to charge.")
@json_option
def doctor(site: str | None, queue: str | None, account: str | None, as_json: bool) -> int:
    """Say what works on this machine, and what to do about the rest.

    It exits with 1 if something is broken, but not for what is only absent.

    \b
    Examples:
      jobwise doctor
      jobwise doctor --on slurm --queue short
    """
    if site:
        return _ask_at(site, queue, account, as_json)
    if queue or account:
        raise click.UsageError("--queue and --account go with --on.")
    results = check_everything()
    if as_json:
        print_json([msgspec.structs.asdict(result) for result in results])
    else:
        print("\n".join(map(_text, results)))
    return int(any(result.state == "broken" for result in results))


def _text(result: Checked) -> str:
    head = f"{result.state:7}{result.name:10}"
    parts = (head, result.text), (_INDENT, result.advice)
    return "\n".join(
        textwrap.fill(one_line(text), _WIDTH, initial_indent=first, subsequent_indent=_INDENT)
        for first, text in parts
        if text
    )


def _ask_at(site: str, queue: str | None, account: str | None, as_json: bool) -> int:
    """The job is not recorded, since a process can have only one tracer."""
    command = installed_command("jobwise", "doctor", *(["--json"] if as_json else []))
    # The nodes see the user's home, but perhaps not this directory.
    output = Path.home() / f".jobwise-doctor-{os.urandom(4).hex()}"
    options: Options = {"on": site, "queue": queue, "account": account, "cwd": output.parent}
    options |= {"name": "doctor", "time": "5m", "output": output.name, "record": False}
    with Client() as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(output.unlink, missing_ok=True)
        job = pool.submit(command, **options)
        cleanup.callback(job.cancel)  # it may never start, or we may be interrupted
        say(f"Waiting for job {job.id} at {site}.")
        status = job.wait()
        if status.exit_code in (0, 1) and (answer := job.logs()):
            sys.stdout.write(answer)
            return status.exit_code
        told = job.why()
        say("\n".join([told.summary, *told.evidence, *told.advice]))
        return 1
