"""`jobwise diff`: two runs side by side, with the place where their outputs part."""

import contextlib
from collections.abc import Iterator
from functools import partial
from itertools import islice

from jobwise.diagnosis.changes import ComparedRun, RunDifference, changes
from jobwise.diagnosis.rules.words import shortened
from jobwise.diagnosis.triage.reasons import without_particulars
from jobwise.investigate.bundle.privacy import is_from_bundle
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs.files import text_of
from jobwise.investigate.logs.good_runs import unchanged
from jobwise.investigate.scripts import script_of, secrets_of
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence

_MOST_LINES, _LONGEST_LINE = 200_000, 2000


class RunComparison(Value, frozen=True):
    summaries: tuple[str, str]
    changes: tuple[RunDifference, ...]
    parting: tuple[str, ...]  # a sentence on where the outputs part, and then their lines
    notes: tuple[str, ...]


def compare(a: ComparedRun, b: ComparedRun) -> RunComparison:
    for run in (a, b):
        if not run.evidence.steps or run.evidence.steps[0].ended_at is None:
            raise InvalidRequest(
                f"There is no record of the end of {run.name}.",
                "`diff` takes jobs of the pool that have run, record folders and bundles.",
            )
    secrets = secrets_of(a.evidence, b.evidence, (script_of(b.evidence) or (b"", b""))[1])
    first, second = explanation(a.evidence), explanation(b.evidence)
    failure = next((one for one in (second, first) if one.cause != "ok"), None)
    notes = [
        f"The programs and inputs of {run.name} are not known: it ran in a container, or under an"
        " earlier jobwise."
        for run in (a, b)
        if not run.inventory.software
    ]
    ours, theirs = list(_lines(a.evidence)), list(_lines(b.evidence))
    if bool(ours) != bool(theirs):
        notes.append(f"The output of {(b if ours else a).name} is empty, or has been replaced.")
    elif not ours:
        notes.append("Neither has output that was kept.")
    parting = tuple(_parting(a.name, ours, b.name, theirs)) if ours and theirs else ()
    found = tuple(changes(a, b, failure))
    return secrets.hide_in(
        RunComparison((first.summary, second.summary), found, parting, tuple(notes))
    )


def _lines(task: Evidence) -> Iterator[tuple[int, str]]:
    """From its files while they are still its own, or else from what was kept of them."""
    run = None if is_from_bundle(task) else task.own_run
    for path in (paths := unchanged(run, run.outputs) if run else []):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            lines = iter(partial(text_of(file).readline, 1 << 16), "")
            yield from islice(enumerate(lines, 1), _MOST_LINES)
    for output in () if paths else task.steps[0].output:
        yield from enumerate(output.tail.splitlines(), output.line or 1)


def _parting(
    a: str, ours: list[tuple[int, str]], b: str, theirs: list[tuple[int, str]]
) -> Iterator[str]:
    """Lines are alike up to numbers, paths and names. How often one comes does not count."""
    old, new = ([without_particulars(x[:_LONGEST_LINE]) for _, x in run] for run in (ours, theirs))
    firsts = []
    for name, lines, shapes, others in ((a, ours, old, {*new, ""}), (b, theirs, new, {*old, ""})):
        if (at := next((n for n, x in enumerate(shapes) if x not in others), None)) is not None:
            firsts.append(f"{name}, line {lines[at][0]}: {shortened(lines[at][1].strip(), 200)}")
    if firsts:
        yield "The outputs part at these lines, the first that the other has nothing like:"
        yield from firsts
    else:
        yield "The outputs have the same lines, up to numbers, paths and names."
