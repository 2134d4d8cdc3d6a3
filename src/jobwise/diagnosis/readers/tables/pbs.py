"""Torque and PBS Professional, with the Maui and Moab schedulers."""

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, says
from jobwise.diagnosis.readers.tables.reasons import as_ending, by_reason, ends, jobs, statuses
from jobwise.model.messages import Message

NAME = "PBS"
# The JOB_EXEC codes. -10 to -12 are Torque's; PBS Professional has its limits from -24 on.
CODES = {
    **dict.fromkeys((4, 5, 6, 20), "node-failure"),
    **dict.fromkeys((10, 26, 27), "out-of-memory"),
    **dict.fromkeys((11, 12, 28, 29), "time-limit"),
    **dict.fromkeys((24, 25), "resource-limit"),
}
_JOB = r"(?P<job>\d{1,12})(?:\[(?P<task>\d{1,9})\])?"


def _exit_status(message: Message, groups: Groups) -> Message:
    """A negative status is the MOM's own code, and no signal."""
    if "minus" not in groups:
        return message
    code = message.status or 0
    ending = as_ending(replace(message, status=None), CODES.get(code, "unknown"))
    # The two systems disagree on some codes, so any words about the ending come first.
    return replace(ending, weight="symptom", detail=f"Status -{code} is PBS's code, not a signal.")


def _beyond_total(message: Message, groups: Groups) -> Message:
    """PBS Professional gives what is requested, what is available now, and the total."""
    too_much = int(groups.get("asked", 0)) > int(groups.get("total", 0))
    return as_ending(message, "unsatisfiable-request") if too_much else message


PBS = [
    *jobs(rf"<<Job Id:>> {_JOB}\.", rf";{_JOB}\.[\w.-]+<<;user=>>"),
    *ends(
        NAME,
        "time-limit",
        r"<<job killed:>> (?:walltime|p?cput)",
        r"(?:walltime|cput)(?: job total)? \d+(?: secs)? <<exceeded limit>>",
        r"<<Job exceeded its>> (?:walltime|cpu ?time|cput)",
        r"<<exceeded resource >>(?:walltime|cput)\b",
        "exceeded wallclock limit",
        r"<<exceeds WC>> ?(?:limit|LIMIT)",
        "exceeded its wallclock limit",
    ),
    *ends(
        NAME,
        "out-of-memory",
        r"<<job killed:>> (?:[pv]{0,2}mem|swap)\b",
        r"mem(?: job total)? \d+ ?\w{0,3} <<exceeded limit>>",
        r"<<Job exceeded>> (?:its|a) memory",
        r"<<exceeded >>(?:MEM|SWAP) usage (?:hard|soft) limit",
        r"<<exceeded resource >>v?mem\b",
        r"<<Cgroup mem>>(?:ory|sw)? limit exceeded",
    ),
    *ends(
        NAME,
        "resource-limit",
        r"<<job killed:>> (?:ncpus|file)",
        r"ncpus [\d.]+ <<exceeded limit>>",
        r"<<exceeded PROC usage>>",
    ),
    *ends(
        NAME,
        "node-failure",
        r"<<job killed: node>> \d+ \((?P<node>[^)]+)\) requested job (?:terminate|die), 'EOF'",
        "(node failure)",
        r"<<requested job die, code>> 150",
        "Job deleted, execution node",
        "lost communication with sister",
        r"<<sister could not communicate>>",
    ),
    *ends(
        NAME,
        "unknown",
        "Job exceeded some resource limit",
        meaning="PBS ended it at one of its limits, and does not say which",
    ),
    *ends(NAME, "preempted", r"[Jj]ob (?:was )?<<preempted>>", "Job Preempted"),
    *ends(
        NAME,
        "cancelled",
        r"<<deleted at request of>> \S+(?=(?P<reason>(?: MOAB_INFO.{0,120})?))",
        "Job to be deleted at request of",
        r"<<Job deleted as result of dependency>>",
        reading=by_reason,
    ),
    *ends(
        NAME,
        "transfer-failed",
        "Post job file processing error",
        "Unable to copy file",
        "Output retained on that host in",
        r"<<Stage In>> (?:of files )?failed",
        "File stage in failed",
    ),
    *ends(
        NAME,
        "unsatisfiable-request",
        "Job exceeds queue resource limits",
        "Job violates queue and/or server resource limits",
        "Job rejected by all possible destinations",
        "cannot locate feasible nodes",
        "Can Never Run",
        "Not enough of the right type of nodes",
    ),
    *ends(
        "Maui",
        "unsatisfiable-request",
        "idle procs do not meet requirements",
        r"<<Reason: NoResources>>",
        "cannot create reservation for job",
        r"<<violates>> (?:class|system|QOS) (?:configuration|policy|limits?)",
    ),
    *ends(
        "Maui",
        "waiting",
        "insufficient idle procs available",
        r"<<violates active>> (?:HARD|SOFT) MAX",
    ),
    *says(
        NAME,
        "fatal",
        "permission-denied",
        "PBS does not let this user run jobs there",
        "Bad UID for job execution",
    ),
    *ends(
        NAME,
        "waiting",
        r"<<Not Running: >>(?=.{0,80}\(R: (?P<asked>\d{1,15})(?P<unit>\w*) A: \w+ "
        r"T: (?P<total>\d{1,15})(?P=unit)\))",
        "Not Running: ",
        reading=_beyond_total,
    ),
    *ends(NAME, "unknown", "Job cannot be executed", "Aborted by PBS Server", "Reason: RMFailure"),
    *statuses(
        NAME,
        r"[Ee]<<xit_status>> ?= ?(?P<minus>-)?(?P<status>\d{1,3})\b",
        r"(?<![\w-] )<<Exit >>[Ss]tatus ?: (?P<minus>-)?(?P<status>\d{1,3})\b",
        r"<<Completion Code:>> (?P<minus>-)?(?P<status>\d{1,3})\b",
        reading=_exit_status,
    ),
]
