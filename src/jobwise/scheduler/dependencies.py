"""Which jobs wait for which, and what each has to do when the one that it waits for changes."""

from collections.abc import Mapping
from typing import Literal

from jobwise.model.failure.evidence import Stop
from jobwise.model.ids import JobId
from jobwise.model.job.spec import Dependency, Until
from jobwise.model.pool.queue import FINISHED, Job, Phase
from jobwise.model.ranges import RangeSet, only
from jobwise.scheduler import lifecycle

Verdict = Literal["met", "broken", "open"]


class Dependants:
    def __init__(self, jobs: Mapping[int, Job]) -> None:
        self._jobs = jobs
        self._of: dict[int, set[int]] = {}

    def add(self, job: Job) -> None:
        for dependency in job.waits.awaiting:
            self._of.setdefault(dependency.job, set()).add(job.id)

    def of(self, job: int) -> list[Job]:
        return [self._jobs[other] for other in sorted(self._of.get(job, ()))]

    def is_awaited(self, job: int) -> bool:
        return job in self._of

    def review(self, job: Job, now: float) -> set[int] | None:
        """Reviews a job's waits. Returns the jobs no longer awaited; None if nothing changed."""
        before, unpaired = job.waits.awaiting, job.waits.unpaired
        job.waits.unpaired = RangeSet()
        still_open = tuple(one for one in before if self._stays_open(job, one, now))
        job.waits.awaiting = () if job.finished else still_open
        released = {one.job for one in before} - {one.job for one in job.waits.awaiting}
        for other in released:
            self._of[other].discard(job.id)
            if not self._of[other]:
                del self._of[other]
        return released if (job.waits.awaiting, job.waits.unpaired) != (before, unpaired) else None

    def _stays_open(self, job: Job, dependency: Dependency, now: float) -> bool:
        other = self._jobs[dependency.job]
        if not dependency.paired:
            span = other.span_of(dependency.index) or other.everything
            verdicts = [(job.everything, _judge(dependency.until, other.phases_in(span)))]
        elif job.array and other.array and job.array.ranges == other.array.ranges:
            verdicts = [
                (part, _judge(dependency.until, {phase}))
                for phase, tasks in other.tasks.items()
                for part in tasks.within(other.everything)
            ]
        else:  # a task with no partner has nothing to wait for
            partners = ((task, other.span_of(job.index_at(task))) for task in job.everything)
            verdicts = [
                (only(task), _judge(dependency.until, other.phases_in(span)))
                for task, span in partners
                if span
            ]
        name = JobId(dependency.job, dependency.index)
        why = "did not fail" if dependency.until == "failed" else "did not complete"
        stop = Stop("cancelled", now, f"because job {name}, which it waits for, {why}")
        for span, verdict in verdicts:
            if verdict == "broken":
                lifecycle.cancel_waiting(job, span, stop)
            elif verdict == "open" and dependency.paired:
                job.waits.unpaired.add(span)
        return any(verdict == "open" for _, verdict in verdicts)


def _judge(until: Until, phases: set[Phase]) -> Verdict:
    """A lost task may or may not have done its work, so it settles nothing."""
    if until == "started":
        return "met" if phases.isdisjoint(("pending", "held", "leased", "lost")) else "open"
    if not phases.issubset(FINISHED):
        return "open"
    went_wrong = not phases.isdisjoint(("failed", "cancelled"))
    if went_wrong and until != "ended":
        return "met" if until == "failed" else "broken"
    if "lost" in phases:
        return "open"
    return "broken" if until == "failed" else "met"
