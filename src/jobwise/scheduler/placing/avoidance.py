"""Keeps a job off the nodes and cards on which its tasks fail, while they do well elsewhere.

A broken node fails its tasks at once, is therefore always free, and would get the whole sweep. But
a run of bad parameters looks the same at first. So a device is avoided for good only once tasks
that failed there have completed elsewhere. Until then it is tried again, ever more rarely.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from jobwise.model.failure.outcomes import card_on, may_be_the_nodes, node_and_card
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import Job, Lease, Share, Streak
from jobwise.model.text import counted

LEAST_FAILURES = 3
PATIENCE = 60.0  # for another node to come free
_OUTLIVED = 1.5  # times as long as the failures took
_MOST_STREAKS = 64
_LOOK_AHEAD = 1024  # tasks
_MOST_REMEMBERED = 8  # devices for one task, and faults for one device


def devices_of(shares: Iterable[Share]) -> list[str]:
    return [
        name for one in shares for name in (one.node, *(card_on(one.node, x) for x in one.cards))
    ]


def note_end(
    job: Job, ended: Ended, lease: Lease, leases: Collection[Lease], now: float
) -> list[tuple[str, str]]:
    """Counts an attempt. Returns the devices that it shows to be faulty, each with a reason."""
    steps = [ended.step, *ended.others]
    if ended.state == "completed" and job.streaks:
        here = devices_of(lease.shares) or [step.node for step in steps]
        return list(_note_success(job, ended.position, here, now))
    is_continued = ended.cause == "time-limit" and job.retry.requeue_at_limit
    if may_be_the_nodes(ended.state, ended.cause) and not is_continued and ended.step.node:
        node = ended.node or ended.step.node
        here = devices_of(one for one in lease.shares if one.node == node) or [node]
        _note_failure(job, ended, here, [one for one in leases if one is not lease], now)
    return []


def _note_success(job: Job, task: int, here: list[str], now: float) -> Iterator[tuple[str, str]]:
    for device in here:
        job.streaks.pop(device, None)
    for device, streak in job.streaks.items():
        streak.elsewhere += 1
        streak.redeemed += device in job.retry.failed_on.get(task, ())
        streak.is_singled_out, streak.until = True, now + _pause(streak)
        if fault := streak.faults.pop(task, None):
            yield device, f"job {job.id} met {fault} there, and then completed elsewhere"


def _note_failure(job: Job, ended: Ended, here: list[str], others: list[Lease], now: float) -> None:
    step, retry = ended.step, job.retry
    kind = zlib.crc32(f"{ended.cause} {ended.reason}".encode(errors="replace"))
    before = retry.failed_on.get(ended.position, ())
    retry.failed_on[ended.position] = (*(x for x in before if x not in here), *here)[
        -_MOST_REMEMBERED:
    ]
    retry.failed_at = now
    for device, streak in list(job.streaks.items()):
        if device not in here and streak.kind == kind:
            streak.is_singled_out = streak.is_singled_out and device not in before
            if device in before and not streak.redeemed:  # so that failure was the task's own
                del job.streaks[device]
    for device in here:
        streak = job.streaks.setdefault(device, Streak())
        streak.failures, streak.kind, streak.elsewhere = streak.failures + 1, kind, 0
        streak.longest = max(streak.longest, (step.ended_at or 0) - (step.started_at or now))
        streak.until = now + _pause(streak) if streak.until else 0
        streak.is_singled_out = streak.is_singled_out or any(
            now - one.granted_at > _OUTLIVED * streak.longest and _is_apart(job, one, device)
            for one in others
        )
    # A card's fault is the card's, unless the task had several.
    at_fault = here[1] if len(here) == 2 and ended.cause == "gpu-fault" else here[0]
    if ended.hardware and len(faults := job.streaks[at_fault].faults) < _MOST_REMEMBERED:
        faults[ended.position] = ended.hardware
    while len(job.streaks) > _MOST_STREAKS:  # the job fails everywhere
        del job.streaks[min(job.streaks, key=lambda name: job.streaks[name].failures)]


def _pause(streak: Streak) -> float:
    return PATIENCE * max(streak.failures - LEAST_FAILURES + 1, 1)


def _is_apart(job: Job, lease: Lease, device: str) -> bool:
    """Whether the lease is on another device of that kind, where the job has not been failing."""
    is_card = node_and_card(device)[1] is not None
    own = [x for x in devices_of(lease.shares) if (node_and_card(x)[1] is not None) == is_card]
    streaks = (job.streaks[name].failures for name in own if name in job.streaks)
    return bool(own) and device not in own and max(streaks, default=0) < LEAST_FAILURES


def is_proven(streak: Streak) -> bool:
    return streak.redeemed > (streak.failures < LEAST_FAILURES)


def suspects(job: Job, leases: Collection[Lease], now: float) -> list[str]:
    """The devices to keep off, cards before their nodes."""
    found = [
        device
        for device, streak in job.streaks.items()
        if is_proven(streak)
        or (
            streak.is_singled_out
            and streak.elsewhere < streak.failures**2
            and streak.failures >= LEAST_FAILURES
            and (now < streak.until or any(_is_apart(job, one, device) for one in leases))
        )
    ]
    cards = [device for device in found if node_and_card(device)[1] is not None]
    # A node is not to blame for what one of its cards has done.
    blamed = {(node_and_card(card)[0], job.streaks[card].failures) for card in cards}
    others = (x for x in found if x not in cards and (x, job.streaks[x].failures) not in blamed)
    return [*cards, *others]


def failing(job: Job, leases: Collection[Lease], now: float) -> list[str]:
    """The devices whose latest task failed, while the job does well on others."""
    return [
        device
        for device, streak in job.streaks.items()
        if (streak.failures >= LEAST_FAILURES or now < job.retry.failed_at + PATIENCE)
        and (now < streak.until or any(_is_apart(job, one, device) for one in leases))
    ]


def unfit_for_retries(job: Job, leases: Collection[Lease], now: float) -> list[str]:
    """Where none of the next tasks should go, if they are all retries."""
    tried = [job.retry.failed_on.get(task, ()) for task in islice(job.startable(), _LOOK_AHEAD)]
    if not tried or not all(tried):
        return []
    is_patient = now < job.retry.failed_at + PATIENCE
    common = (x for x in tried[0][::-1] if is_patient and all(x in own for own in tried))
    return [*common, *failing(job, leases, now)]


def next_change(job: Job, now: float) -> float | None:
    """When the job may next accept a device that it avoids now."""
    times = (job.retry.failed_at + PATIENCE, *(streak.until for streak in job.streaks.values()))
    return min((at for at in times if at > now), default=None)


def start_afresh(job: Job, now: float) -> None:
    """Before a rerun. The device may have been mended since, so nothing is proven any more."""
    for streak in job.streaks.values():
        streak.redeemed = streak.elsewhere = 0
        streak.until = now + PATIENCE if streak.is_singled_out else 0


def remarks(job: Job, devices: Iterable[str]) -> Iterator[str]:
    """A sentence for each of these devices that the job has found to be bad."""
    for device in devices:
        streak = job.streaks.get(device)
        if streak and (
            is_proven(streak) or (streak.elsewhere and streak.failures >= LEAST_FAILURES)
        ):
            runs = counted(streak.failures, "run")
            yield f"Suspect {device}: this job's last {runs} there failed, while others completed."
