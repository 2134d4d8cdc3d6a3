"""Which of the pool's jobs are explained together, and the command that reruns some of them."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from jobwise.model.failure.outcomes import Outcome, Period
from jobwise.model.ids import JobId

_MOST_SPELT_OUT = 8


class Choice(NamedTuple):
    """These ids or, with none, all of the asker's jobs; narrowed by the rest."""

    ids: tuple[JobId, ...] = ()
    name: str | None = None
    period: Period = Period()
    user: str | None = None
    without_cancelled: bool = False

    @property
    def distinct_ids(self) -> list[JobId]:
        """A task that is named beside its array counts once."""
        whole = {one.job for one in self.ids if one.index is None}
        return [one for one in self.ids if one.index is None or one.job not in whole]

    def admits(self, task: Outcome) -> bool:
        if self.without_cancelled and task.state == "cancelled":
            return False
        is_named = self.name in (None, task.circumstances.get("name"))
        return is_named and (not task.attempts or self.period.holds(task.ended_at))

    def rerun_command(self, group: Sequence[Outcome]) -> str:
        ids = [task.id for task in group]
        is_short = len(ids) <= max(_MOST_SPELT_OUT, len(self.ids))
        if is_short and all(task.count == 1 for task in group):
            return shlex.join(["jobwise", "rerun", *ids])
        return shlex.join(
            ["jobwise", "rerun", *(list(self._words()) or ["--all"]), "--like", ids[0]]
        )

    def _words(self) -> Iterator[str]:
        yield from map(str, self.ids)
        for option, text in (("--name", self.name), ("--user", self.user)):
            if text is not None:
                yield from (option, text)
        for option, at in (("--since", self.period.since), ("--until", self.period.until)):
            if at is not None:  # "yesterday" will mean another day by the time that it is typed
                moment = datetime.fromtimestamp(at).isoformat(timespec="seconds")
                yield from (option, moment.removesuffix("T00:00:00"))
