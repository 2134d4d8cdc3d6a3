"""What schedulers' tables share: words for each way of ending a job, and free-form reasons."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, Phrase, Reading, says
from jobwise.model.messages import Message, Weight

# For each cause: its weight, its clause, and the next step.
_ENDINGS: dict[str, tuple[Weight, str, str | None]] = {
    "out-of-memory": ("verdict", "{} ended it for using more memory than it had asked for",
        "Ask for more memory, or make it use less."),
    "node-failure": ("verdict", "{} lost a node that it was running on",
        "Run it again. If the same node fails twice, tell the administrator."),
    "time-limit": ("fatal", "{} ended it at its time limit",
        "Ask for more time, or save its state and go on in another job."),
    "disk-full": ("fatal", "{} ended it for using more disk than it had asked for",
        "Ask for more disk, or make it write less."),
    "resource-limit": ("fatal", "{} ended it for using more of a resource than is allowed",
        "Use fewer threads, processes or CPUs, or ask for more."),
    "preempted": ("fatal", "{} took its place away, for other work or by the site's policy",
        "Nothing was wrong with it. Run it again, or use a queue that does not preempt."),
    "unsatisfiable-request": ("fatal", "{} has nothing that can meet its request",
        "Ask for less, or for another queue or kind of node."),
    "missing-file": ("symptom", "{} could not open its directory, or a file for its streams",
        "Check that each path exists on the node, and is open to you there."),
    "transfer-failed": ("secondary", "{} could not copy its files to or from the node",
        "Check that each listed file exists, that the job makes its outputs, and that their "
        "destination can be reached and written."),
    "lost-exit-status": ("secondary", "{} lost its exit status, so the outcome is unknown",
        "It may have finished its work: look at its output before it runs again."),
    "cancelled": ("secondary", "it was removed from {} on request", None),
    "waiting": ("status", "{} has not started it yet", None),
    "killed": ("symptom", "{} saw it killed by a signal from outside", None),
    "unknown": ("symptom", "{} could not run it, and gives no reason here",
        "Ask the administrator for the scheduler's log on that node."),
}  # fmt: skip
_REASONS = (
    ("node-failure", r"node[ _]?fail|node (?:is |went )?down"),
    ("out-of-memory", r"memory|ResidentSetSize|ImageSize|\b[vp]?mem\b|\brss\b|\bswap\b"),
    ("disk-full", r"disk ?usage|request_?disk|\bdisk\b.{0,40}(?:exceed|limit)|exceed.{0,40}disk"),
    (
        "time-limit",
        r"wall[ _-]?(?:clock|time)|time[ _-]?limit|run[ _]?time|duration|too long|CurrentStartDate"
        r"|(?:CurrentTime|time\(\)) ?- ?(?:Job|Entered)|cpu[ _]?time",
    ),
    ("preempted", r"preempt"),
)


def ends(
    scheduler: str,
    cause: str,
    *entries: str,
    weight: Weight | None = None,
    meaning: str | None = None,
    reading: Reading | None = None,
) -> list[Phrase]:
    usual, clause, advice = _ENDINGS[cause]
    meaning = meaning or clause.format(scheduler)
    return says(
        scheduler, weight or usual, cause, meaning, *entries, advice=advice, reading=reading
    )


def statuses(scheduler: str, *entries: str, reading: Reading | None = None) -> list[Phrase]:
    return says(scheduler, "status", "nonzero-exit", None, *entries, reading=reading)


def succeeds(scheduler: str, *entries: str) -> list[Phrase]:
    return says(scheduler, "status", "ok", None, *entries, status=0)


def jobs(*entries: str) -> list[Phrase]:
    """Headings, with a group `job` and perhaps `task`: what follows is about that job."""
    return says("job", "detail", "unknown", None, *entries, reading=_of_job)


def _of_job(message: Message, groups: Groups) -> Message:
    numbers = [str(int(groups[name])) for name in ("job", "task") if name in groups]
    return replace(message, job=".".join(numbers))


def ending_words(cause: str, scheduler: str) -> tuple[str, str | None]:
    """The clause, and the next step."""
    _, clause, advice = _ENDINGS[cause]
    return clause.format(scheduler), advice


def as_ending(message: Message, cause: str) -> Message:
    weight, clause, advice = _ENDINGS[cause]
    meaning = clause.format(message.source)
    return replace(message, cause=cause, weight=weight, meaning=meaning, advice=advice)


def by_reason(message: Message, groups: Groups) -> Message:
    """Each site words its own policies, so the reason is read for what it is about."""
    reason = re.sub(r"/\S+", "", groups.get("reason", ""))
    cause = next((c for c, words in _REASONS if re.search(words, reason, re.IGNORECASE)), None)
    if reason.strip() not in message.quote[0]:
        message = replace(message, quote=(*message.quote, groups["reason"].strip()))
    return as_ending(message, cause) if cause else message
