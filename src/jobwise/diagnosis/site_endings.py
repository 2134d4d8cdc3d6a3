"""The ways in which an outside scheduler ends a job."""

from typing import NamedTuple

from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Role


class SiteEnding(NamedTuple):
    role: Role
    clause: str  # with {} for the scheduler
    advice: str | None


ENDINGS = {
    Cause.OUT_OF_MEMORY: SiteEnding(
        Role.VERDICT,
        "{} ended it for using more memory than it had asked for",
        "Ask for more memory, or make it use less.",
    ),
    Cause.NODE_FAILURE: SiteEnding(
        Role.VERDICT,
        "{} lost a node that it was running on",
        "Run it again. If the same node fails twice, tell the administrator.",
    ),
    Cause.TIME_LIMIT: SiteEnding(
        Role.REASON,
        "{} ended it at its time limit",
        "Ask for more time, or save its state and go on in another job.",
    ),
    Cause.DISK_FULL: SiteEnding(
        Role.REASON,
        "{} ended it for using more disk than it had asked for",
        "Ask for more disk, or make it write less.",
    ),
    Cause.RESOURCE_LIMIT: SiteEnding(
        Role.REASON,
        "{} ended it for using more of a resource than is allowed",
        "Use fewer threads, processes or CPUs, or ask for more.",
    ),
    Cause.PREEMPTED: SiteEnding(
        Role.REASON,
        "{} took its place away, for other work or by the site's policy",
        "Nothing was wrong with it. Run it again, or use a queue that does not preempt.",
    ),
    Cause.UNSATISFIABLE_REQUEST: SiteEnding(
        Role.REASON,
        "{} has nothing that can meet its request",
        "Ask for less, or for another queue or kind of node.",
    ),
    Cause.MISSING_FILE: SiteEnding(
        Role.CLOSING,
        "{} could not open its directory, or a file for its streams",
        "Check that each path exists on the node, and is open to you there.",
    ),
    Cause.TRANSFER_FAILED: SiteEnding(
        Role.CONSEQUENCE,
        "{} could not copy its files to or from the node",
        "Check that each listed file exists, that the job makes its outputs, and that their "
        "destination can be reached and written.",
    ),
    Cause.LOST_EXIT_STATUS: SiteEnding(
        Role.CONSEQUENCE,
        "{} lost its exit status, so the outcome is unknown",
        "It may have finished its work: look at its output before it runs again.",
    ),
    Cause.CANCELLED: SiteEnding(Role.CONSEQUENCE, "it was removed from {} on request", None),
    Cause.WAITING: SiteEnding(Role.STATUS, "{} has not started it yet", None),
    Cause.KILLED: SiteEnding(Role.CLOSING, "{} saw it killed by a signal from outside", None),
    "unknown": SiteEnding(
        Role.CLOSING,
        "{} could not run it, and gives no reason here",
        "Ask the administrator for the scheduler's log on that node.",
    ),
}
