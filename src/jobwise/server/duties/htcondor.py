"""What the clerk does for HTCondor jobs: writes event logs, matches nodes, reviews policies."""

import logging
import math
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Literal

from msgspec.structs import replace

from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.queue import Job, Tally
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.ranges import RangeSet, only
from jobwise.scheduler.effects import Effects
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.pool_state import PoolState
from jobwise.transport import calls

MAX_NOTICES = 1000
MAX_AT_ONCE = 4  # each evaluation is a process
# HTCondor looks once a minute. We look sooner at a job that is young.
MIN_REVIEW_INTERVAL, MAX_REVIEW_INTERVAL = 2.0, 60.0
MAX_RETRIES = 3
MAX_SINGLED_OUT = 10  # in one review, of the tasks that have yet to run
_OWN_TO_A_TASK = {b"process", b"procid", b"step", b"row", b"itemindex", b"jobid"}

log = logging.getLogger(__name__)

State = Literal["pending", "running", "held"]
_STATES: tuple[State, ...] = ("pending", "running", "held")
Apply = Callable[[calls.Result], None]
Query = tuple[calls.Question, Apply]
Group = tuple[State, Tally, list[range]]  # tasks that a policy cannot tell apart


class HTCondorDuty(Duty):
    def __init__(self, pool: PoolState, router: CallRouter) -> None:
        super().__init__()
        self._pool, self._router = pool, router
        self._asked: set[tuple[str, int]] = set()
        self._retries: dict[tuple[str, int], int] = {}
        self._next_to_single_out: dict[int, int] = {}  # a position, by job
        self.reset()

    @property
    def is_in_the_middle(self) -> bool:
        return bool(self.unlogged or self.results)

    @property
    def needs_the_server(self) -> bool:
        return bool(self._review_at)

    @property
    def due(self) -> float:
        if self.results:
            return 0
        has_room = len(self._asked) < MAX_AT_ONCE
        return min(self._review_at.values(), default=math.inf) if has_room else math.inf

    def note(self, effects: Effects) -> None:
        self.unlogged.update(notice.job for notice in effects.notices)
        for job in effects.jobs.values():
            if "held" not in job.tasks:
                self.to_be_released.discard(job.id)
            if job.finished:
                self._review_at.pop(job.id, None)
                self._next_to_single_out.pop(job.id, None)
                self.unreviewed.pop(job.id, None)
            elif _is_reviewed(job):
                soon = time.monotonic() + MIN_REVIEW_INTERVAL
                due = self._review_at.setdefault(job.id, soon)
                if "held" in job.phases_in(job.everything):
                    self._review_at[job.id], self.unreviewed[job.id] = min(due, soon), soon

    def reset(self) -> None:
        self.unlogged = self._pool.store.jobs_with_notices()
        self._perhaps_logged = set(self.unlogged)
        jobs = self._pool.scheduler.jobs.values()
        reviewed = [job for job in jobs if _is_reviewed(job) and not job.finished]
        self._review_at = {job.id: 0.0 for job in reviewed}
        # Jobs with a hold that their policy may yet release, and when that was seen.
        self.unreviewed = {job.id: 0.0 for job in reviewed if "held" in job.tasks}
        self.to_be_released: set[int] = set()  # by their policy, in time

    def send(self) -> None:
        now = time.monotonic()
        wanted = (
            (self._log, self.unlogged),
            (self._match, self._pool.scheduler.unmatched),
            (self._review, [job for job, due in self._review_at.items() if due <= now]),
        )
        for query, jobs in wanted:
            for job in jobs:
                if len(self._asked) >= MAX_AT_ONCE:
                    return
                if (key := (query.__name__, job)) not in self._asked:
                    try:
                        question, apply = query(job, self._pool.store.spec(job))
                    except Exception as error:
                        log.exception("A fault while preparing an query for job %d", job)
                        self.results.append((job, partial(self._drop, job, error)))
                    else:
                        self._asked.add(key)
                        self._router.call_clerk(
                            self._pool.user_of(job), question, partial(self._arrived, key, apply)
                        )

    def _arrived(self, key: tuple[str, int], apply: Apply, result: calls.Result) -> None:
        self._asked.discard(key)

        def take_in() -> None:
            retries = self._retries.pop(key, 0)
            if isinstance(result, calls.Failed) and result.again and retries < MAX_RETRIES:
                self._retries[key] = retries + 1
                self._perhaps_logged |= self.unlogged & {key[1]}  # its clerk has died
            else:
                apply(result)

        self.results.append((key[1], take_in))

    def _drop(self, job: int, error: Exception) -> None:
        self.unlogged.discard(job)
        self._review_at.pop(job, None)
        self.unreviewed.pop(job, None)
        self.to_be_released.discard(job)
        self._pool.quarantine(job, f"jobwise failed while handling it ({type(error).__name__})")
        self._pool.scheduler.unmatched.discard(job)

    def _log(self, job: int, spec: JobSpec) -> Query:
        store = self._pool.store
        notices = store.notices(job, MAX_NOTICES)

        def apply(result: calls.Result) -> None:
            if isinstance(result, calls.Failed):
                log.warning("Cannot write the event log of job %d: %s", job, result.reason)
            store.remove_notices(job, max(notices, default=0))
            self._perhaps_logged.discard(job)
            if not store.notices(job, 1):
                self.unlogged.discard(job)

        return calls.LogEvents(spec, tuple(notices.values()), job in self._perhaps_logged), apply

    def _match(self, job_id: int, spec: JobSpec) -> Query:
        offers = self._offers()

        def apply(result: calls.Result) -> None:
            scheduler = self._pool.scheduler
            if (job := scheduler.jobs.get(job_id)) and offers == self._offers():
                scheduler.matched(job, result.ranks if isinstance(result, calls.Matched) else {})
                self._hold_if_failed(job, result, "requirements")

        return calls.Match(spec, offers), apply

    def _review(self, job_id: int, spec: JobSpec) -> Query:
        job = self._pool.scheduler.jobs[job_id]
        singled_out = self._single_out(job) if _policy_varies(spec) else None
        groups, seen = _groups(job, singled_out), self.unreviewed.get(job_id)
        self._review_at[job_id] = time.monotonic() + MAX_REVIEW_INTERVAL

        def apply(result: calls.Result) -> None:
            scheduler, now = self._pool.scheduler, time.time()
            if (job := scheduler.jobs.get(job_id)) is None or job.finished:
                return
            age = now - job.submitted_at
            interval = min(max(age / 10, MIN_REVIEW_INTERVAL), MAX_REVIEW_INTERVAL)
            if self.unreviewed.get(job_id) == seen:
                self.unreviewed.pop(job_id, None)
            self._review_at[job_id] = self.unreviewed.get(job_id, time.monotonic() + interval)
            self.to_be_released.discard(job_id)
            if isinstance(result, calls.Reviewed) and result.will_release and "held" in job.tasks:
                self.to_be_released.add(job_id)
            self._hold_if_failed(job, result, "policy")
            current = _groups(job, singled_out)
            for position, ruling in (
                result.rulings.items() if isinstance(result, calls.Reviewed) else ()
            ):
                state, tally, _ = groups[position]
                # Only if the task is still as it was when the clerk looked.
                if (still := current.get(position)) and (still[0], still[1].since) == (
                    state,
                    tally.since,
                ):
                    for span in still[2]:
                        scheduler.enforce(job, span, ruling, now)

        tasks = tuple((position, state, tally) for position, (state, tally, _) in groups.items())
        return calls.Review(spec, job_id, job.submitted_at, tasks), apply

    def _single_out(self, job: Job) -> list[int]:
        """The untried tasks whose turn it is."""
        start, stop = self._next_to_single_out.get(job.id, 0), job.everything.stop
        in_turn = (
            position
            for span in (range(start, stop), range(start))
            for position in chain.from_iterable(
                sorted(
                    (part for state in _STATES for part in _untried(job, state, span)),
                    key=lambda part: part.start,
                )
            )
        )
        chosen = list(islice(in_turn, MAX_SINGLED_OUT))
        self._next_to_single_out[job.id] = chosen[-1] + 1 if chosen else 0
        return chosen

    def _hold_if_failed(self, job: Job, result: calls.Result, what: str) -> None:
        if isinstance(result, calls.Failed):
            self._pool.quarantine(job.id, f"its {what} could not be evaluated: {result.reason}")

    def _offers(self) -> tuple[NodeOffer, ...]:
        return tuple(self._pool.scheduler.cluster.offers())


def _is_reviewed(job: Job) -> bool:
    return job.condor.has_periodic_policy and not job.site


def _policy_varies(spec: JobSpec) -> bool:
    """Whether a periodic expression may tell apart two tasks with the same past."""
    batches = spec.condor.batches if spec.condor and spec.array else ()
    if len(batches) != 1:
        return bool(batches)
    macros, reached = batches[0].macros, set[bytes]()
    texts = [text for name, text in macros.items() if name.startswith(b"periodic")]
    while texts:
        words = set(re.findall(rb"\w+", texts.pop().lower())) - reached
        reached |= words
        texts += [macros.get(prefix + word, b"") for word in words for prefix in (b"", b"my.")]
    return not reached.isdisjoint({*_OWN_TO_A_TASK, *batches[0].variables})


def _untried(job: Job, state: State, span: range) -> list[range]:
    tried = RangeSet()
    for position in job.condor.tallies:
        tried.add(only(position))
    tasks = job.tasks.get(state, RangeSet())
    return [gap for part in tasks.within(span) for gap in tried.gaps(part)]


def _groups(job: Job, singled_out: list[int] | None) -> dict[int, Group]:
    """By the position of each group's first task. Untried tasks go together, unless singled out."""
    groups: dict[int, Group] = {}
    for state in _STATES:
        tasks = job.tasks.get(state, RangeSet())
        for position in (*job.condor.tallies, *(singled_out or ())):
            if position in tasks:
                groups[position] = state, job.past_of(position), [only(position)]
        if singled_out is None and (untried := _untried(job, state, job.everything)):
            groups[untried[0].start] = state, replace(job.condor.untried), untried
    return groups
