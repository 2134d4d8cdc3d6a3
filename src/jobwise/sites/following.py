"""Follows one submission that a site has taken, by its folder and by the site's listing."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from jobwise.execution.judging import concluded, judged
from jobwise.execution.setup.scratch import remove_scratch
from jobwise.execution.stdio.streams import Streams, Written
from jobwise.model.base import Value
from jobwise.model.failure.evidence import Output, Step, Stop, Verdict, with_cores_in
from jobwise.model.job.progress import Vitals
from jobwise.model.job.task import Task
from jobwise.model.pool.journal import Ended, Entry, Reading, Returned, Started
from jobwise.sites import outcomes
from jobwise.sites.adapter import Adapter, SiteReport, ending_in, output_of
from jobwise.sites.adapters.htcondor import HtCondor
from jobwise.sites.folder import CANCELLED, ORDER, Folder, Order, TaskClaim
from jobwise.sites.gathering import condensed, rank_steps
from jobwise.sites.starting import carried_task
from jobwise.transport.calls import SiteSubmission, SiteUpdate

# How long a file may take to show on another machine, or a job to reach the site's accounting.
LAG = 30.0
_CLEAN_UP = 2.0  # how long a site takes to list a job as over, once its wrapper has ended
_CLOCK_SLACK = 86400.0  # the site's clock and time zone are not ours
Reports = dict[int | None, SiteReport]


class _Over(Value, frozen=True):
    since: float
    report: SiteReport | None = None


class _Cancelled(Value, frozen=True):
    at: float
    slots: tuple[int, ...]
    accepted: bool = False


def _is_old(steps: tuple[Step, ...]) -> bool:
    return time.time() - (steps[0].ended_at or 0) > 2 * LAG


class Follower:
    def __init__(
        self, submission: SiteSubmission, order: Order, receipt: str, adapter: Adapter
    ) -> None:
        self.submission, self.receipt, self.adapter = submission, receipt, adapter
        self._order, self._folder = order, Folder(submission.folder)
        every = order.slots()
        self._slots = {p: every[p] for p in submission.tasks if p in every}
        self._unwanted = {*submission.cancelled, *submission.withdrawn} & self._slots.keys()
        self._taken_back: set[int] = set()
        self._removed: set[int] = set()  # slots that the site has agreed to cancel
        self._names: set[str] = set()
        self._queue: Reports = {}

    def call_off(self) -> None:
        """End the tasks that are cancelled, and take back what has not started."""
        slots, cancelled = self._slots, self.submission.cancelled.keys() & self._slots.keys()
        # What was once asked back stays so, even if its owner has released it since.
        folder, names = self._folder, self._folder.names()
        if isinstance(self.adapter, HtCondor) and self._order.carried:
            for position in self._unwanted:
                Path(folder.path, f"{slots[position]}.back").touch(0o600)
            self._unwanted |= {p for p, slot in slots.items() if f"{slot}.back" in names}
            self.adapter.take_back(self.receipt, [slots[p] for p in self._unwanted - cancelled])
        else:
            claimed = (p for p, slot in slots.items() if f"{slot}.claim" in names)
            self._taken_back = {p for p in claimed if folder.is_taken_back(slots[p])}
            self._taken_back |= {p for p in self._unwanted if folder.take_back(slots[p])}
        doomed = sorted(slots[p] for p in cancelled | self._taken_back)
        told = (folder.read(CANCELLED, _Cancelled) if doomed else None) or _Cancelled(0, ())
        # A site takes a while to end a job, and need not be told again meanwhile.
        if not set(told.slots).issuperset(doomed) or (doomed and time.time() - told.at > LAG):
            accepted = self.adapter.cancel(
                self.receipt, None if len(doomed) == len(slots) else doomed
            )
            folder.write(CANCELLED, told := _Cancelled(time.time(), tuple(doomed), accepted))
        self._removed = set(told.slots) if told.accepted else set()

    def is_in_doubt(self) -> bool:
        """Whether some task seems to be over, in a way that only the site can tell."""
        self._names = self._folder.names()
        if self._order.carried:
            has_come_home = any(f"{slot}.zip" in self._names for slot in self._slots.values())
            return has_come_home or bool(self._unwanted)
        if not self._removed.issuperset(self._slots[position] for position in self._unwanted):
            return bool(self._taken_back or self.submission.cancelled)
        return any(
            time.time() - (steps[0].ended_at or 0) > _CLEAN_UP and not self._is_told_by(p, steps)
            if (steps := self._steps(slot))
            else f"{slot}.over" in self._names and time.time() - self._over(slot, None).since > LAG
            for p, slot in self._slots.items()
        )

    def update_from_files(self) -> SiteUpdate:
        """What the wrappers have written, and no more: the site has not been asked."""
        self._names = self._folder.names()
        entries: list[Entry] = []
        for position, slot in self._slots.items():
            if self._order.carried or position in self._taken_back:
                continue
            if claim := self._claim(position, slot, None):
                entries.append(Started(position, claim.at, claim.outputs, claim.nodes))
                if (steps := self._steps(slot)) and self._is_told_by(position, steps):
                    entries.append(self._ended(position, slot, claim, steps, None))
                entries += self._readings(position, slot)
        if back := tuple(p for p in sorted(self._taken_back) if self._slots[p] in self._removed):
            entries.append(Returned(back))
        return SiteUpdate(self.receipt, tuple(entries), is_from_files=True)

    def _is_told_by(self, position: int, steps: tuple[Step, ...]) -> bool:
        """Whether the wrapper saw all of the task's end, so that the site has nothing to add."""
        if outcomes.was_interrupted(steps):
            return (
                position in self.submission.cancelled
                and self._order.spec.resources.total_ranks == 1
            )
        return steps[0].exit_code == 0 or self._order.spec.resources.total_ranks == 1

    def hear(self, queue: Reports) -> None:
        """Reads the queue and then the folder, so that a task that is over there is whole here."""
        self._queue, self._names = queue, self._folder.names()

    def needs_accounting(self) -> bool:
        return any(
            self._order.key(slot) not in self._queue and not self._is_yet_to_come(slot)
            for position, slot in self._slots.items()
            if position not in self._taken_back
            if self._order.carried or position not in self.submission.cancelled
            if not (steps := self._steps(slot)) or outcomes.was_interrupted(steps)
        )

    def update(self, accounted: Reports) -> SiteUpdate:
        entries: list[Entry] = []
        waiting: list[SiteReport] = []
        for position, slot in self._slots.items():
            key = self._order.key(slot)
            report = self._queue.get(key) or self._if_ours(accounted.get(key))
            entries += self._entries(position, slot, report)
            if report and report.phase == "waiting" and position not in self._unwanted:
                waiting.append(report)
        returned = tuple(p for e in entries if isinstance(e, Returned) for p in e.positions)
        entries = [entry for entry in entries if not isinstance(entry, Returned)]
        entries += [Returned(returned)] if returned else []
        ended = (self._slots[entry.position] for entry in entries if isinstance(entry, Ended))
        if lingering := [s for s in ended if (r := self._queue.get(s)) and r.lingers]:
            self.adapter.cancel(self.receipt, lingering)
        first = min(waiting, key=lambda report: (not report.stuck, not report.words), default=None)
        # What still runs may yet make way for the others.
        stuck = bool(first and first.stuck and len(waiting) == len(self._slots))
        return SiteUpdate(
            self.receipt, tuple(entries), None, (first and first.words) or None, stuck
        )

    def _if_ours(self, report: SiteReport | None) -> SiteReport | None:
        """Ids come round again, and accounting may so far know only an earlier job with this."""
        if not report or not report.ended_at:
            return report
        handed_over_at = os.path.getmtime(f"{self._folder.path}/{ORDER}")
        return report if report.ended_at > handed_over_at - _CLOCK_SLACK else None

    def _entries(self, position: int, slot: int, report: SiteReport | None) -> list[Entry]:
        there = report is not None and report.phase != "over"
        if position in self._taken_back:
            return [] if there else [Returned((position,))]
        if report is None and self._is_yet_to_come(slot):
            return []
        claim, steps = self._claim(position, slot, report), self._steps(slot)
        if claim and not there and (not steps or outcomes.was_interrupted(steps)):
            report = self._with_parting_words(slot, report)
        start: list[Entry] = (
            [Started(position, claim.at, claim.outputs, claim.nodes)] if claim else []
        )
        if there:
            if f"{slot}.over" in self._names:
                self._folder.remove(f"{slot}.over")
            # A node that hangs while it cleans up must not keep the outcome from its owner.
            if not steps or not (self._is_told_by(position, steps) or _is_old(steps)):
                return [*start, *self._readings(position, slot)]
            report = None
        elif self._order.carried and position in self._unwanted and not claim:
            return [Returned((position,))]
        elif not self._is_settled(position, slot, steps, report):
            over = self._over(slot, report)
            if time.time() - over.since < LAG:
                return start
            report = report or over.report
        if not claim:
            never_ran = self._order.carried or self._folder.give_up_on(slot)
            return [self._unstarted(position, slot, report)] if never_ran else []
        return [*start, self._ended(position, slot, claim, steps, report)]

    def _readings(self, position: int, slot: int) -> list[Entry]:
        has_any = f"{slot}.vitals" in self._names
        vitals = self._folder.read(f"{slot}.vitals", Vitals) if has_any else None
        return [Reading(position, vitals=vitals)] if vitals else []

    def _said(self, slot: int) -> bytes:
        """The file with what the site itself printed."""
        where = self._folder.path, self._order.tag
        own = output_of(*where, slot)
        return os.fsencode(own if os.path.exists(own) else output_of(*where))

    def _with_parting_words(self, slot: int, report: SiteReport | None) -> SiteReport | None:
        """What the site printed as it ended the job. It may keep no accounts, and a Slurm that
        polls for memory lists such a kill as a plain SIGKILL or a cancellation."""
        path, shared = self._said(slot), output_of(self._folder.path, self._order.tag)
        is_mixed = self._order.spec.array and path == os.fsencode(shared)
        if is_mixed or (report and report.cause not in (None, "cancelled")):
            return report
        text = "".join(output.tail for output in self._tails(path))
        if said := ending_in(text, ["out-of-memory"]) or (None if report else ending_in(text)):
            return replace(report or SiteReport("over"), words=said.quote[0], cause=said.cause)
        return report

    def _is_yet_to_come(self, slot: int) -> bool:
        array = self._order.spec.array
        is_limited = self.adapter.lists_limited_tasks_late and array and array.limit
        return bool(is_limited and self._queue and f"{slot}.claim" not in self._names)

    def _is_settled(
        self, position: int, slot: int, steps: tuple[Step, ...], report: SiteReport | None
    ) -> bool:
        """Whether waiting could tell no more."""
        if position in self.submission.cancelled or (report and report.cause):
            return True
        if steps:
            return report is not None or not outcomes.was_interrupted(steps) or _is_old(steps)
        has_spoken = os.path.exists(said := self._said(slot)) and os.path.getsize(said)
        return report is not None and bool(report.signal or has_spoken)

    def _over(self, slot: int, report: SiteReport | None) -> _Over:
        """Writing to the folder also makes a network file system look at it afresh."""
        before = self._folder.read(f"{slot}.over", _Over)
        over = (
            _Over(before.since, report or before.report) if before else _Over(time.time(), report)
        )
        if over != before:
            self._folder.write(f"{slot}.over", over)
        return over

    def _claim(self, position: int, slot: int, report: SiteReport | None) -> TaskClaim | None:
        if f"{slot}.claim" in self._names:
            return self._folder.read(f"{slot}.claim", TaskClaim)
        if not self._order.carried:
            return None
        if steps := self._steps(slot):
            report = SiteReport("over", nodes=(steps[0].node,), started_at=steps[0].started_at)
        if not report or not report.started_at:
            return None
        task = carried_task(self._order, position)
        outputs = (task.stdout or b"", task.stderr or b"")
        claim = TaskClaim(report.started_at, self.receipt, report.nodes, outputs)
        self._folder.write(f"{slot}.claim", claim)
        return claim

    def _steps(self, slot: int) -> tuple[Step, ...]:
        steps = None
        if f"{slot}.steps" in self._names:
            steps = self._folder.read(f"{slot}.steps", tuple[Step, ...])
        elif f"{slot}.zip" in self._names:
            report = self._queue.get(slot)
            if report is None or report.phase == "over":  # or its outputs are still on their way
                steps = outcomes.unpacked(self._folder, slot)
        return steps or ()

    def _task(self, position: int) -> Task:
        return Task(self._order.spec, self._order.job, position, self._order.items.get(position))

    def _label(self, slot: int) -> str:
        is_whole = self._order.key(slot) is None
        return self.receipt if is_whole else self.adapter.task_id(self.receipt, slot)

    def _ended(
        self,
        position: int,
        slot: int,
        claim: TaskClaim,
        steps: tuple[Step, ...],
        report: SiteReport | None,
    ) -> Ended:
        report, is_cancelled = report or SiteReport("over"), position in self.submission.cancelled
        if is_cancelled and (not report.cause or report.cause == "killed"):
            report = replace(report, cause="cancelled")
        if not steps:
            remove_scratch(os.fsencode(f"{self._folder.path}/{slot}.work"))
            begun = Step(next(iter(claim.nodes), ""), claim.at)
            step = self._folder.read(f"{slot}.sample", Step) or begun
            # With no word from the site, it may be the wrapper that failed.
            outputs = (*claim.outputs, *([] if report.cause else [self._said(slot)]))
            steps = (replace(step, output=self._tails(*outputs)),)
        is_hung = steps[0].stop and steps[0].stop.reason == "hang"  # and has its ranks as they were
        late = () if is_hung else rank_steps(f"{self._folder.path}/{slot}.ranks").values()
        steps = outcomes.with_verdict(
            (*steps, *condensed(late)), report, self.adapter.title, self._label(slot)
        )
        spec = self._order.spec
        memory = spec.resources.memory if self._order.retried else None  # it may have been raised
        head = replace(
            steps[0], outputs=claim.outputs, memory_limit=memory or steps[0].memory_limit
        )
        if is_cancelled and head.stop and head.stop.reason == "cancelled":
            head = replace(
                head, stop=replace(head.stop, detail=self.submission.cancelled[position])
            )
        steps = tuple(with_cores_in(self._folder.path, s) for s in (head, *steps[1:]))
        return judged(self._task(position), concluded(spec, steps))

    def _unstarted(self, position: int, slot: int, report: SiteReport | None) -> Ended:
        """The site is done with a task that our wrapper never claimed."""
        title, now = self.adapter.title, time.time()
        report = report or SiteReport("over")
        tried = bool(report.nodes) and report.cause != "cancelled"
        cause = (report.cause or "environment-setup") if tried else "cancelled"
        detail = f"at {title}"
        if self._order.spec.after and not report.nodes:
            detail += ", as happens when a job that it waits for ends in the wrong way"
        step = Step(
            next(iter(report.nodes), ""),
            ended_at=now,
            exit_code=report.exit_code or None,
            stop=Stop("site", now) if tried else Stop("cancelled", now, detail),
            verdict=Verdict(title, self._label(slot), report.words, cause),
            output=self._tails(self._said(slot)),
        )
        return judged(self._task(position), (step,))

    def _tails(self, *paths: bytes) -> tuple[Output, ...]:
        streams = Streams()
        try:
            for path in filter(os.path.isfile, dict.fromkeys(paths)):
                if os.access(path, os.R_OK):
                    streams.written.append(Written(os.open(path, os.O_RDONLY), 0, path))
            return streams.tails(self._order.spec.env)
        finally:
            for file in streams.written:
                os.close(file.fd)
