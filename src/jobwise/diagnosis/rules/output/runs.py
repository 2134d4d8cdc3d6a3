"""A file that several runs were appended to is judged by the last."""

from collections.abc import Sequence
from itertools import pairwise

from jobwise.model.failure.clues import SCHEDULERS, Clue, Role, Trait

_ONE_JOB = (*SCHEDULERS, "launcher", "mpi", "workflow")
_OUTCOMES = (Role.REASON, Role.SUCCESS)


def of_last_run(clues: Sequence[Clue]) -> Sequence[Clue]:
    """An earlier run no longer counts once a later one has an outcome."""
    start = _restarted_by_scheduler(clues) or _started_again(clues)
    return [clue for n, clue in enumerate(clues) if n >= start or clue.file != clues[start].file]


def _restarted_by_scheduler(clues: Sequence[Clue]) -> int:
    own = [(n, clue) for n, clue in enumerate(clues) if clue.source in SCHEDULERS]
    outcome = max((n for n, clue in own if clue.role != Role.RESTART), default=0)
    return max((n for n, clue in own if clue.role == Role.RESTART and n < outcome), default=0)


def _started_again(clues: Sequence[Clue]) -> int:
    """Within one job it is steps and ranks that repeat themselves, and the first failure counts."""
    if any(clue.job or clue.rank is not None or clue.source in _ONE_JOB for clue in clues):
        return 0
    outcomes = {x.file: n for n, x in enumerate(clues) if x.role in _OUTCOMES and not x.excused}
    starts = [
        n for n, x in enumerate(clues) if x.role == Role.RESTART and n < outcomes.get(x.file, 0)
    ]
    deaths = [(n, clue) for n, clue in enumerate(clues) if _is_a_scripts_death(clue)]
    starts += [
        n + 1
        for (n, first), (_, later) in pairwise(deaths)
        if (first.file, first.frames[-1].file) == (later.file, later.frames[-1].file)
    ]
    return max(starts, default=0)


def _is_a_scripts_death(clue: Clue) -> bool:
    """A script dies once in a run."""
    if clue.source != "python" or clue.excused or Trait.CAUGHT in clue.traits or not clue.frames:
        return False
    entry = clue.frames[-1]
    return entry.function in ("<module>", None) and entry.file != "<string>"
