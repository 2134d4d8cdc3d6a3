"""`jobwise bisect`."""

import os
import sys
from collections import Counter

import click

from jobwise.cli.targets import load_evidence
from jobwise.cli.terminal import json_option, print_json, say
from jobwise.client.options import working_directory
from jobwise.context.capture import capture
from jobwise.diagnosis.engine import diagnose
from jobwise.investigate.bisect.plan import BisectPlan, make_plan
from jobwise.investigate.bisect.scratch import check_size, outermost
from jobwise.investigate.bisect.search import runs_for_one
from jobwise.investigate.bisect.trials import Bisection, Trial, bisect
from jobwise.investigate.bundle.privacy import tasks_of
from jobwise.investigate.scripts import secrets_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence
from jobwise.model.text import as_text, command_text, counted, one_line
from jobwise.model.units import format_duration, parse_duration
from jobwise.system import procfs

_SETTINGS = {"variable": "{}", "limit": "{} limit", "directory": "directory", "affinity": "CPUs"}


@click.command("bisect")
@click.argument("target", metavar="ID|DIR")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before running the command.")
@click.option("--scratch", is_flag=True, help="Run in a fresh copy of the directory each time.")
@click.option(
    "--time",
    "time_limit",
    metavar="TIME",
    help="Stop each run after this long. [default: 3 times as long as the job took to fail, "
    "from 10s to 10m]",
)
@json_option
def command(target: str, yes: bool, scratch: bool, time_limit: str | None, as_json: bool) -> int:
    """Find which difference from this shell makes a job fail.

    Runs the job's command here, again and again, with mixes of this shell's variables, limits,
    directory and CPUs and the job's. Call it from a shell in which the command works. Exits with
    0 if it finds the cause, else 1.

    \b
    Example:
      jobwise bisect 41 --scratch
    """
    seconds = parse_duration(time_limit) if time_limit is not None else None
    task = _failed_task(target)
    if task is None:
        result = Bisection("neither", "The job has not failed, so there is nothing to bisect.")
    else:
        shell = capture([], working_directory(), procfs.environment("self"))
        plan = make_plan(task, shell, seconds)
        if scratch:
            _check_scratch(plan)
        _announce(plan, scratch)
        if not yes:
            scratch = _ask(plan, scratch)
        result = bisect(plan, scratch=scratch, on_run=lambda run: _progress(plan, run))
        say("")
    if as_json:
        print_json(_json(result))
    else:
        print(_text(result))
    return 0 if result.verdict == "found" else 1


def _failed_task(target: str) -> Evidence | None:
    """For an array, a task of its commonest failure."""
    for task in tasks_of(load_evidence([target])):
        running = task.steps and task.steps[0].ended_at is None
        if running or diagnose(task).cause != "ok":
            return task
    return None


def _announce(plan: BisectPlan, scratch: bool) -> None:
    task = plan.evidence
    kinds = Counter(candidate.difference.kind for candidate in plan.candidates)
    varied = [counted(kinds[kind], kind) for kind in ("variable", "limit") if kinds[kind]]
    varied += (["the directory"] if kinds["directory"] else []) + (
        ["the number of CPUs"] if kinds["affinity"] else []
    )
    copy = "a fresh copy of " if scratch else ""
    places = " or ".join(copy + as_text(directory) for directory in plan.directories)
    lines = [
        f"This will run the command of {f'job {task.job}' if task.job else 'the record'} about "
        f"{runs_for_one(len(plan.candidates))} times, for up to "
        f"{format_duration(plan.time_limit)} each.",
        "",
        f"  Command   {command_text(task.argv)}",
        f"  Machine   {plan.shell.host} (this one, outside any queue)",
        f"  In        {places}",
        f"  Varying   {', '.join(varied) or 'nothing: this shell and the job are alike'}",
        "",
        *plan.notes,
        "Files outside the copy can still be overwritten."
        if scratch
        else "Each run can overwrite the files that the job writes.",
    ]
    for line in secrets_of(task).hide_in(lines):
        say(line)


def _check_scratch(plan: BisectPlan) -> None:
    for directory in outermost(plan.directories):
        check_size(directory)


def _ask(plan: BisectPlan, scratch: bool) -> bool:
    """Whether to use scratch copies. Exits unless the user agrees to one way or the other."""
    if not (os.isatty(0) and os.isatty(2)):
        raise InvalidRequest(
            "Nothing was run: bisect asks first, and there is no terminal to ask on.",
            "Pass --yes to agree, with --scratch to keep the directory untouched.",
        )
    offer = "" if scratch else ", in a [s]cratch copy of the directory"
    click.echo(f"Go ahead? [y]es{offer}, or [N]o: ", nl=False, err=True)
    answer = sys.stdin.readline().strip().lower()
    if answer in ("s", "scratch"):
        _check_scratch(plan)
        return True
    if answer in ("y", "yes"):
        return scratch
    say("Nothing was run.")
    raise click.exceptions.Exit(1)


def _progress(plan: BisectPlan, run: Trial) -> None:
    names = [plan.candidates[position].difference for position in sorted(run.mix)]
    if not names:
        what = "this shell's context"
    elif len(names) == len(plan.candidates):
        what = "the job's context"
    elif len(names) <= 2:
        words = (_SETTINGS[each.kind].format(each.name) for each in names)
        what = f"the job's {' and '.join(words)}"
    else:
        what = f"{len(names)} of the job's {len(plan.candidates)} differences"
    say(f"Run {run.number:>2}  {what:<34}  {run.described}, {format_duration(run.seconds)}")


def _text(result: Bisection) -> str:
    blocks = [[result.summary], [f"  {each.text}" for each in result.differences], result.notes]
    return "\n\n".join("\n".join(map(one_line, block)) for block in blocks if block)


def _json(result: Bisection) -> dict[str, object]:
    return {
        "verdict": result.verdict,
        "summary": result.summary,
        "differences": [
            {"kind": each.kind, "name": each.name, "text": each.text} for each in result.differences
        ],
        "notes": list(result.notes),
        "runs": result.runs,
    }
