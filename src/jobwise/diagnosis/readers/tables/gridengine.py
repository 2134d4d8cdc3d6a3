"""Grid Engine: qacct, qstat -j, mails and the daemons' messages files."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, says
from jobwise.diagnosis.readers.signals import ANY
from jobwise.diagnosis.readers.tables.reasons import as_ending, ends, jobs, statuses
from jobwise.model.messages import Message

NAME = "Grid Engine"
_RECORD = r"(?=(?P<record>.{0,580}))"
_SIZE = r"(\d{1,15}(?:\.\d{1,9})?)([KkMmGgTt]?)"


def _size(pattern: str, record: str) -> float | None:
    found = re.search(pattern + _SIZE, record)
    return float(found[1]) * 1024.0 ** " KMGT".index(found[2].upper() or " ") if found else None


def _which_limit(message: Message, groups: Groups) -> Message | None:
    """qacct names three limits at once. The usage beside the request tells which it was."""
    record = groups.get("record", "")
    used, allowed = _size("maxvmem ", record), _size("h_vmem=", record)
    ran = re.search(r"ru_wallclock (\d{1,9})", record)
    limit = re.search(r"h_rt=(\d{1,9})\b(?::(\d{1,9}):(\d{1,9}))?", record)
    if ran and limit:
        parts = [int(part) for part in reversed(limit.groups()) if part]
        if int(ran[1]) >= 0.98 * sum(part * 60**place for place, part in enumerate(parts)):
            return as_ending(message, "time-limit")
        if message.cause == "time-limit":
            return as_ending(message, "out-of-memory")
    if used and allowed and used >= 0.98 * allowed:
        return as_ending(message, "out-of-memory")
    doubt = "Grid Engine names h_rt, h_cpu and h_vmem together: it may have been the memory limit."
    return replace(message, detail=doubt) if message.cause == "time-limit" else None


GRID_ENGINE = [
    *jobs(
        r"<<jobnumber>> (?P<job>\d{1,12})(?: taskid (?P<task>\d{1,9}))?",
        r"<<|job >>(?P<job>\d{1,12})\.(?P<task>\d{1,9})",
    ),
    *ends(
        NAME,
        "time-limit",
        r"<<exceeded>> (?:hard|soft) wallclock time",
        r'<<exceeds job>> (?:master )?(?:hard|soft) limit "[hs]_(?:cpu|rt)"',
        r"<<execd enforced>> h_(?:rt|cpu) limit",
    ),
    *ends(
        NAME,
        "out-of-memory",
        r'<<exceeds job>> (?:master )?(?:hard|soft) limit "(?:[hs]_(?:vmem|rss|data)|m_mem_free)"',
        r"<<execd enforced>> h_(?:vmem|rss) limit",
        "cgroups enforced memory limit",
    ),
    *ends(
        NAME,
        "time-limit",
        rf"<<qmaster enforced h_rt>>{_RECORD}",
        weight="symptom",
        reading=_which_limit,
    ),
    *ends(
        NAME,
        "killed",
        rf"<<assumedly after job>>(?= (?:deleted_by \S+ )?exit_status 1(?:37|52)){_RECORD}",
        reading=_which_limit,
    ),
    *ends(
        NAME,
        "cancelled",
        r"<<has registered the job>>(?:-array task)? \S+ for deletion",
        r"<<has deleted job>>(?:-array tasks?)? \d",
        r"<<deleted_by>> (?!NONE)\S+@",
        r"<<was killed by>> [\w.-]+@",
    ),
    *ends(
        NAME,
        "missing-file",
        "opening input/output file",
        "changing into working directory",
        "can't chdir to",
    ),
    *says(
        NAME,
        "fatal",
        "bad-interpreter",
        "Grid Engine could not find the shell that the job asked for",
        "searching requested shell",
        "unable to find shell",
        advice="Check `-S` and the script's #! line, also for Windows line ends.",
    ),
    *ends(NAME, "lost-exit-status", "before writing exit_status", weight="symptom"),
    *ends(
        NAME,
        "node-failure",
        "in recognizing job",
        "execd doesn't know this job",
        weight="secondary",
    ),
    *ends(NAME, "preempted", r"<<failed>> \d+ ?: migrating", weight="symptom"),
    *ends(
        NAME,
        "unknown",
        r"<<failed>> [1-9]\d? ?: (?:assumedly before|before|in|on|rescheduling|shepherd|appl)",
        "assumedly before job",
        r"<<failed on host>> \S+ general",
        r"<<error reason>> \d+:",
        "Set in error state",
    ),
    *ends(
        NAME,
        "unsatisfiable-request",
        "no suitable queues",
        "is not allowed to run in any queue",
        r"<<cannot run in PE>> \S+ because it only offers",
    ),
    *ends(
        NAME,
        "unsatisfiable-request",
        r"<<cannot run>> (?:in queue|at host|globally).{0,80}?because (?:it offers only"
        r"|job requests)",
        weight="status",
    ),
    *says(
        NAME,
        "signal",
        "killed",
        None,
        rf"<<died through signal>> {ANY}",
        rf"<<exited because of signal>> {ANY}",
        rf"Status = -?\d+ <<Signal =>> {ANY}",
    ),
    *statuses(
        NAME,
        r"<<exit_status>> (?P<status>\d{1,3})\b",
        r"<<Exit Status =>> (?P<status>\d{1,3})\b",
    ),
]
