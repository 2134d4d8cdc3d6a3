"""Finds the fewest differences that turn a working run into a failing one. No I/O.

Differences are numbers, and a *mix* is the set of those that take the job's side. Halving a prefix
of the differences finds the last one that the failure needs; the search repeats on those before it
until what it has found fails by itself. Each culprit among N costs log2(N) + 1 runs.

No verdict rests on one run: the runs that decide it are repeated, and any that ends differently
makes the verdict `unrepeatable`.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Literal

from jobwise.model.base import Value

Mix = frozenset[int]
Verdict = Literal["found", "both", "neither", "shell-only", "unrepeatable", "too-slow"]

USUAL_RUNS = 25  # one repeat is dropped where that keeps a search within this
REPEATS = 3
_TRY_ALL_PARTS = 4  # of up to this many culprits; of more, each is left out in turn

PASSED = "passed"
TIMED_OUT = "timed out"


class Result(Value, frozen=True):
    verdict: Verdict
    culprits: tuple[int, ...] = ()
    kept: Mix = frozenset()  # on the job's side even in the runs that stood for the shell


def search(count: int, run: Callable[[Mix], str], *, rescue: int | None = None) -> Result:
    """`run` returns PASSED, TIMED_OUT, or a word that is the same for failures of one kind.

    If the shell's own context fails, the difference `rescue` may join it to make it work.
    """
    try:
        return _Search(count, run).verdict(rescue)
    except _Unrepeatable:
        return Result("unrepeatable")


def runs_for_one(count: int) -> int:
    """How many runs it takes, at most, to find and confirm a single culprit."""
    return 2 + (count - 1).bit_length() + 1 + 2 * REPEATS


class _Unrepeatable(Exception):
    pass


class _Search:
    def __init__(self, count: int, run: Callable[[Mix], str]) -> None:
        self._run = run
        self._runs = 0
        self._seen: dict[Mix, str] = {}
        self._job: Mix = frozenset(range(count))
        self._shell: Mix = frozenset()

    def verdict(self, rescue: int | None) -> Result:
        failure = self._outcome(self._job)
        if rescue is not None and not self._works(self._shell):
            rescued = frozenset({rescue})
            if self._works(rescued):
                self._shell = rescued
        shell = self._outcome(self._shell)
        if failure == shell == TIMED_OUT:
            return Result("too-slow")
        if failure != PASSED and self._works(self._shell):
            culprits = self._culprits()
            self._confirm(self._shell.union(culprits))
            return Result("found", tuple(sorted(culprits)), self._shell)
        self._confirm(self._job)
        if failure != PASSED:
            return Result("both")
        return Result("neither" if self._works(self._shell) else "shell-only", kept=self._shell)

    def _culprits(self) -> list[int]:
        found: list[int] = []
        suspects = sorted(self._job - self._shell)
        while not self._reproduces(found):
            if len(found) >= 2:
                # A failure that has gone away would otherwise seem to need every difference.
                self._repeat(self._shell.union(found, suspects))
            # With `found`, the first `enough` suspects fail and the first `too_few` do not.
            too_few, enough = 0, len(suspects)
            while enough - too_few > 1:
                middle = (too_few + enough) // 2
                if self._reproduces(found + suspects[:middle]):
                    enough = middle
                else:
                    too_few = middle
            found.append(suspects[enough - 1])
            suspects = suspects[: enough - 1]
        return self._trimmed(found)

    def _trimmed(self, found: list[int]) -> list[int]:
        """Where differences undo each other, halving may have picked up needless ones."""
        sizes = range(1, len(found)) if len(found) <= _TRY_ALL_PARTS else [len(found) - 1]
        parts = (list(part) for size in sizes for part in combinations(found, size))
        smaller = next(filter(self._reproduces, parts), None)
        return found if smaller is None else self._trimmed(smaller)

    def _reproduces(self, differences: list[int]) -> bool:
        """A mix that breaks in some other way says nothing about the job's failure."""
        return self._outcome(self._shell.union(differences)) == self._seen[self._job]

    def _works(self, mix: Mix) -> bool:
        """A run that is still going, long after the job had failed, has got past the failure."""
        outcome = self._outcome(mix)
        return outcome == PASSED or (outcome == TIMED_OUT and self._seen[self._job] != TIMED_OUT)

    def _confirm(self, mix: Mix) -> None:
        affordable = (USUAL_RUNS - self._runs) // 2
        times = REPEATS - 1 if affordable == REPEATS - 1 else REPEATS
        # Not in turns, or a program that fails every other time would pass for a steady one.
        for repeated in dict.fromkeys((mix, self._shell)):
            for _ in range(times):
                self._repeat(repeated)

    def _repeat(self, mix: Mix) -> None:
        before, worked = self._outcome(mix), self._works(mix)
        self._runs += 1
        now = self._run(mix)
        # A working run may end on either side of the time limit.
        still_works = worked and now in (PASSED, TIMED_OUT) and now != self._seen[self._job]
        if now != before and not still_works:
            raise _Unrepeatable

    def _outcome(self, mix: Mix) -> str:
        if mix not in self._seen:
            self._runs += 1
            self._seen[mix] = self._run(mix)
        return self._seen[mix]
