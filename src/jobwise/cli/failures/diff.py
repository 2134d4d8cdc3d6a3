"""`jobwise diff`."""

import click
import msgspec

from jobwise.cli.targets import load_evidence, open_pool
from jobwise.cli.terminal import json_option, print_json
from jobwise.diagnosis.changes import ComparedRun
from jobwise.investigate.comparison import RunComparison, compare
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence
from jobwise.model.ids import is_job_id, parse_job_id
from jobwise.model.text import counted, one_line
from jobwise.render.table import table

_MOST_SHOWN, _MOST_OF_A_KIND = 14, 4


@click.command("diff")
@click.argument("first", metavar="[A]")
@click.argument("second", metavar="B", required=False)
@click.option("--verbose", "-v", is_flag=True, help="Show every difference.")
@json_option
def command(first: str, second: str | None, verbose: bool, as_json: bool) -> None:
    """Show what differs between two runs, the likeliest cause of a failure first.

    Each is a job's id, a record folder or a bundle. Given one job, it takes for A the last run of
    that command that completed.

    \b
    Examples:
      jobwise diff 12 40
      jobwise diff 40
    """
    later = _run(second or first)
    found = compare(_run(first) if second else _last_good(first, later.evidence), later)
    if as_json:
        differences = list(map(msgspec.structs.asdict, found.changes))
        print_json(
            {
                "summaries": found.summaries,
                "differences": differences,
                "outputs": found.parting,
                "notes": found.notes,
            }
        )
    else:
        print(_text(found, verbose))


def _run(target: str) -> ComparedRun:
    if is_job_id(target):
        return ComparedRun(
            f"job {target.strip()}", open_pool().for_comparison(parse_job_id(target))
        )
    if not isinstance(evidence := load_evidence([target]), Evidence):
        raise InvalidRequest(f"{target} holds many jobs.", "Name one job or record.")
    return ComparedRun(evidence.folder or target, evidence)


def _last_good(target: str, task: Evidence) -> ComparedRun:
    earlier = enumerate(task.attempts[: task.attempt - 1], 1)
    if is_job_id(target) and (good := [n for n, one in earlier if one.state == "completed"]):
        evidence = open_pool().for_comparison(parse_job_id(target), good[-1])
        return ComparedRun(f"attempt {good[-1]}", evidence)
    if task.good_run is None:
        raise InvalidRequest(
            f"No run is known that completed where {target} failed.",
            "Name two, as in `diff 12 40`.",
        )
    return _run(task.good_run.job)


def _text(found: RunComparison, verbose: bool) -> str:
    shown = list(found.changes)
    if not verbose:  # an upgrade changes hundreds of packages, which must not hide the rest
        kinds = [one.kind for one in shown]
        shown = [x for n, x in enumerate(shown) if kinds[:n].count(x.kind) < _MOST_OF_A_KIND]
        shown = shown[:_MOST_SHOWN]
    rows = [(f"{'*' if x.is_implicated else ' '} {x.kind}", one_line(x.text)) for x in shown]
    listing = [table(rows) if rows else "No difference was recorded between them."]
    if any(one.is_implicated for one in shown):
        listing.append("* The failure or the program names it.")
    if more := len(found.changes) - len(shown):
        listing.append(f"--verbose shows {counted(more, 'more difference')}.")
    parting = [*found.parting[:1], *(f"  {one_line(line)}" for line in found.parting[1:])]
    blocks = (
        list(map(one_line, found.summaries)),
        listing,
        parting,
        list(map(one_line, found.notes)),
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)
