"""The steps of any number of ranks, as the few that an explanation needs."""

import contextlib
import os
from collections.abc import Iterable
from itertools import accumulate

import msgspec

from jobwise.model.failure.evidence import Step, Usage
from jobwise.model.failure.trace import Trace
from jobwise.sites.folder import Folder

MOST_IN_FULL = 24
MOST_WITH_CONTEXT = 4
_MOST_ENDS = 256  # for each node


def rank_steps(path: str) -> dict[str, Step]:
    """The steps that ranks have recorded, by their files' paths."""
    folder, steps = Folder(path), {}
    for name in folder.names():
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            if name.endswith(".step") and (step := folder.read(name, Step)):
                steps[os.path.join(path, name)] = step
    return steps


def condensed(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The steps that failed first, in full; of the rest, each node's usage and ranks' ends."""
    ordered = sorted(steps, key=_precedence)
    full = [step for step in ordered[:MOST_IN_FULL] if step.exit_code != 0 or step.trace.snapshots]
    by_node: dict[str, list[Step]] = {}
    for step in ordered[len(full) :]:
        by_node.setdefault(step.node, []).append(step)
    lighter = (msgspec.structs.replace(step, context=None) for step in full[MOST_WITH_CONTEXT:])
    return (*full[:MOST_WITH_CONTEXT], *lighter, *map(_together, by_node.values()))


def _precedence(step: Step) -> tuple[bool, bool, float]:
    crashed = any(shot.reason in ("fatal", "handled") for shot in step.trace.snapshots)
    uneventful = step.exit_code == 0 and not step.trace.snapshots
    return uneventful, bool(step.received) or not crashed, step.ended_at or float("inf")


def _together(steps: list[Step]) -> Step:
    ends = sorted((end for step in steps for end in step.trace.ends), key=lambda end: end.at)
    # A failed rank whose end was dropped would look like one that had lost its recorder.
    kept = sorted(ends, key=lambda end: end.exit_code == 0)[:_MOST_ENDS]
    return Step(
        steps[0].node,
        min(step.started_at or 0 for step in steps),
        max(step.ended_at or 0 for step in steps) or None,
        exit_code=0 if all(step.exit_code == 0 for step in steps) else None,
        usage=Usage(
            sum(step.usage.cpu_seconds or 0 for step in steps),
            _peak(steps),
            in_mpi={rank: share for step in steps for rank, share in step.usage.in_mpi.items()},
        ),
        trace=Trace(ends=tuple(sorted(kept, key=lambda end: end.at))),
    )


def _peak(steps: list[Step]) -> int | None:
    """Of the steps that ran at the same time."""
    changes = sorted(
        (at, sign * (step.usage.peak_memory or 0))
        for step in steps
        for at, sign in ((step.started_at or 0, 1), (step.ended_at or float("inf"), -1))
    )
    return max(accumulate(change for _, change in changes)) or None
