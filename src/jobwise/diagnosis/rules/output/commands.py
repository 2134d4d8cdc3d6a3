"""The commands of a job that failed: which passed its failure up, and which a script went past."""

from collections.abc import Iterator

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case
from jobwise.diagnosis.rules.parallel.merging import SKEW
from jobwise.model.failure.frames import MAY_FAIL, RUNS_OTHERS
from jobwise.model.failure.trace import ProcessEnd

AT_ONCE = 1.0  # seconds between a command's failure and its shell's

Chain = list[ProcessEnd]  # a process that failed, the child that made it fail, and so on


class FailedCommands:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._failed = [end for end in case.step.trace.ends if end.exit_code != 0]
        self._children: dict[int | None, list[ProcessEnd]] = {}
        for end in self._failed:
            self._children.setdefault(end.process.parent, []).append(end)

    def of_the_job(self) -> Chain:
        """The job's failed commands. Empty unless it was recorded and exited with an error."""
        pid = self._case.step.pid
        main = next((end for end in reversed(self._failed) if end.process.pid == pid), None)
        return self._chain(main) if main and main.exit_code else []

    def gone_past(self) -> Iterator[Chain]:
        """The failed commands that a user's script did not check, in order."""
        passed_up = {id(child) for end in self._failed if (child := self._reason_for(end))}
        for end in self._failed:
            is_own = end.exit_code and end.at < self._case.interrupted_at
            if (
                is_own
                and id(end) not in passed_up
                and _was_meant_to_work(chain := self._chain(end))
            ):
                yield chain

    def _chain(self, end: ProcessEnd) -> Chain:
        chain = [end]
        while (child := self._reason_for(chain[-1])) and child not in chain:
            chain.append(child)
        return chain

    def _reason_for(self, end: ProcessEnd) -> ProcessEnd | None:
        if words.is_launcher(end.process) and (rank := self._first_rank(end)):
            return rank
        children = self._children.get(end.process.pid, ())
        during = [x for x in children if (end.began or 0) <= x.at <= end.at]
        if not words.is_wrapper(end.process):
            during = [x for x in during if words.program(x.process) not in MAY_FAIL]
            return during[-1] if during else None
        for child in reversed(during):
            is_checked = bool(child.caller and child.caller.is_checked)
            is_recent = end.at - child.at < AT_ONCE
            if child.exit_code == end.exit_code and (is_recent or is_checked):
                return child
        last = during[-1] if during else None
        gave_up = last and last.caller and last.caller.is_checked and end.at - last.at < AT_ONCE
        return last if gave_up else None

    def _first_rank(self, launcher: ProcessEnd) -> ProcessEnd | None:
        """A rank on another node is no child of its launcher."""
        ranks = [
            end
            for end in self._failed
            if end.process.rank is not None and end is not launcher and not end.is_descendant
            if (launcher.began or 0) <= end.at <= launcher.at + SKEW
        ]
        pids = {end.process.pid for end in ranks}
        return next((x for x in ranks if x.exit_code and x.process.parent not in pids), None)


def _was_meant_to_work(chain: Chain) -> bool:
    last = chain[-1]
    if last.signal:
        return False  # a crash or a kill has rules of its own
    if words.program(last.process) in (*MAY_FAIL, *RUNS_OTHERS):
        return False
    if last.was_interrupted and last.process.rank is None:
        return False
    # A subshell has no line of its own: the command that failed in it has.
    for end in chain:
        if end.caller is None or end.caller.is_checked:
            return False
        if not end.caller.is_subshell:
            return True
    return False
