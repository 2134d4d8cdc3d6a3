"""How a task ended: what our wrapper wrote, joined with the site's own verdict."""

import time
import zipfile
from collections.abc import Sequence

from msgspec.structs import replace

from jobwise.model.failure.evidence import Step, Stop, StopReason, Verdict
from jobwise.model.failure.trace import Snapshot
from jobwise.sites.adapter import SiteReport
from jobwise.sites.folder import Folder, archive_of
from jobwise.system.files import write_private

STOPS: dict[str, StopReason] = {
    "time-limit": "time-limit",
    "out-of-memory": "memory-limit",
    "cancelled": "cancelled",
}
_MOST_UNPACKED = 256 << 20


def was_interrupted(steps: Sequence[Step]) -> bool:
    """Whether the site may know more of its end than the wrapper did."""
    return any(
        step.received
        or step.signal in (9, 15)
        or step.exit_code in (137, 143)
        or _signalled(step)
        or (step.memory_pressure and step.memory_pressure.kills)
        for step in steps
    )


def with_verdict(
    steps: Sequence[Step], report: SiteReport, title: str, job: str
) -> tuple[Step, ...]:
    """Adds the site's verdict. If the wrapper was killed, the first step is only a beginning."""
    step, cause = steps[0], report.cause
    if step.ended_at is None:
        ended_at = max(report.ended_at or time.time(), step.started_at or 0)
        code = (report.exit_code or None) if cause else report.exit_code  # 0 for want of any
        step = replace(step, ended_at=ended_at, exit_code=code, signal=report.signal)
        if cause == "node-failure":
            step = replace(step, lost=f"{title} lost a node that it was on", node_failed=True)
        elif not cause and report.exit_code is None and report.signal is None:
            step = replace(step, lost=f"it left no record, and {title} does not say how it ended")
    elif cause == "cancelled" and not was_interrupted(steps):
        cause = None  # it had ended by itself
    if cause and not step.lost:
        told = [shot.at for each in steps for shot in _signalled(each)]
        if told:
            steps = _sampled_before((step, *steps[1:]), min(told) - 1)
            step = steps[0]
        detail = f"at {title}" if cause == "cancelled" else None
        stop = Stop(STOPS.get(cause, "site"), min(told, default=step.ended_at or 0), detail)
        step = replace(step, stop=stop, received=(), leftovers=())
    verdict = Verdict(title, job, report.words, cause)
    return replace(step, verdict=verdict, time_limit=report.time_limit), *steps[1:]


def _signalled(step: Step) -> tuple[Snapshot, ...]:
    return tuple(shot for shot in step.trace.snapshots if shot.reason == "signalled")


def _sampled_before(steps: Sequence[Step], moment: float) -> list[Step]:
    """A sample that was taken while the site killed the job lacks those that had gone.

    With no earlier one, each process was at least seen as the signal reached it.
    """
    whole = [tuple(r for r in step.trace.samples if r and r[0].at < moment) for step in steps]
    return [
        replace(step, trace=replace(step.trace, samples=own if any(whole) else (_signalled(step),)))
        for step, own in zip(steps, whole, strict=True)
    ]


def unpacked(folder: Folder, slot: int) -> tuple[Step, ...] | None:
    """What HTCondor brought home. None if it brought nothing whole."""
    try:
        with zipfile.ZipFile(archive_of(folder.path, slot)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKED:
                return None
            for name in archive.namelist():
                if name == f"{slot}.steps" or ("/" not in name and name.endswith(".core")):
                    write_private(f"{folder.path}/{name}", archive.read(name))
    except (OSError, zipfile.BadZipFile):
        return None
    return folder.read(f"{slot}.steps", tuple[Step, ...])
