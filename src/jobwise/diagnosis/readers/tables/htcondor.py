"""HTCondor: the user log in each of its forms, job ads, and the starter's and shadow's logs."""

from jobwise.diagnosis.readers.phrases import Groups, says
from jobwise.diagnosis.readers.signals import ANY
from jobwise.diagnosis.readers.tables.reasons import as_ending, by_reason, ends, jobs, statuses
from jobwise.model.messages import Message

NAME = "HTCondor"
_VALUE = r'(?:"? ?[=:] ?|"><[ibs](?: v=)?>?)"?'  # after an attribute's name: ClassAd, JSON or XML
_REASON = r"(?=(?P<reason>(?:(?! \.\.\. | Code \d| \d+ - Run Bytes).){0,300}))"
_QUOTED_REASON = rf'{_VALUE}(?=(?P<reason>[^"<]{{0,300}}))'
_HOLD_CODES = {
    **dict.fromkeys((7, 8, 9, 10, 14), "missing-file"),
    **dict.fromkeys((11, 12, 13, 32, 33), "transfer-failed"),
    **dict.fromkeys((46, 47), "time-limit"),
}


def _hold_code(message: Message, groups: Groups) -> Message | None:
    cause = _HOLD_CODES.get(int(groups["number"]))
    return as_ending(message, cause) if cause else None


def _only_with_reason(message: Message, groups: Groups) -> Message | None:
    explained = by_reason(message, groups)
    return None if explained.cause == message.cause else explained


HTCONDOR = [
    *jobs(r"\b0\d\d \((?P<job>\d{1,12})\.(?P<task>\d{1,9})<<.000)>>"),
    *says(NAME, "restart", "ok", None, "executing on host:", '"ExecuteEvent"'),
    *says(
        NAME,
        "signal",
        "killed",
        None,
        rf"<<Abnormal termination (signal>> {ANY}",
        rf"<<Process exited, pid=>>\d+, signal={ANY}",
        rf"<<of its own accord at>> \S+ with signal {ANY}",
        rf"<<TerminatedBySignal>>{_VALUE}{ANY}",
        rf"(?<!\w)<<ExitSignal>>{_VALUE}{ANY}",
        rf"(?:exited abnormally with|was killed by|[Jj]ob exited with)<< signal>> {ANY}",
    ),
    *statuses(
        NAME,
        r"<<Normal termination (return value>> (?P<status>\d{1,3})",
        r"<<Process exited, pid=>>\d+, status=(?P<status>\d{1,3})",
        r"<<of its own accord at>> \S+ with exit-code (?P<status>\d{1,3})",
        r"<<exited normally with status>> (?P<status>\d{1,3})",
        r"<<terminated: exited with status>> (?P<status>\d{1,3})",
        rf"<<ReturnValue>>{_VALUE}(?P<status>\d{{1,3}})",
        r"(?<!\w)<<ExitCode = >>(?P<status>\d{1,3})",
    ),
    *ends(
        NAME,
        "out-of-memory",
        r"<<has gone over>> (?:cgroup )?memory limit",
        "Job has encountered an out-of-memory event",
        "memory usage exceeded request_memory",
    ),
    *ends(NAME, "time-limit", r"<<The job exceeded allowed>> (?:job|execute) duration"),
    *says(
        NAME,
        "fatal",
        "assertion-failed",
        "an assertion failed in one of HTCondor's own daemons",
        r"<<Assertion ERROR on (>>",
        advice="This is a fault of HTCondor, not of the job: tell the administrator.",
    ),
    *ends(NAME, "lost-exit-status", "No signal/exit codes in job ad"),
    *ends(
        NAME,
        "transfer-failed",
        r"<<failed to>> (?:send|receive) file\(s\)",
        r"<<Transfer >>(?:input|output) files failure",
        "Failed to transfer files",
        "FILETRANSFER:1:",
        r"<<MaxTransfer>>(?:In|Out)putMB exceeded",
    ),
    *says(
        NAME,
        "fatal",
        "bad-interpreter",
        None,
        r"<<invalid interpreter (>>(?P<subject>[^)]+)\) specified on first line",
    ),
    *says(
        NAME,
        "fatal",
        "bad-interpreter",
        "the executable is not one that the node can run",
        r"<<Failed to execute>> '.{1,400}?(?:errno=8\b|Exec format error)",
        advice="Give a script a #! line, and see what a program is for with `file`.",
    ),
    *says(
        NAME,
        "secondary",
        "command-not-found",
        None,
        r"<<Failed to execute>> '(?P<subject>[^']+)'.{0,400}?No such file",
    ),
    *says(
        NAME,
        "fatal",
        "permission-denied",
        None,
        r"<<Failed to execute>> '(?P<subject>[^']+)'.{0,400}?Permission denied",
        "Job file not executable",
    ),
    *ends(
        NAME,
        "missing-file",
        r"<<Failed to open>> '[^']+' as standard",
        "Cannot access initial working directory",
    ),
    *ends(
        NAME,
        "node-failure",
        "Job reconnection failed",
        "Job disconnected too long",
        "JobReconnectFailedEvent",
        "Job reconnect impossible",
        weight="secondary",
    ),
    *says(
        NAME,
        "symptom",
        "network-failure",
        "the submitting machine lost its connection to the job's node",
        r"<<Job disconnected, attempting to reconnect>>(?!.{0,500}Job reconnected)",
        "Can no longer talk to condor_starter",
    ),
    *ends(
        NAME,
        "unsatisfiable-request",
        "No machines matched the job's constraints",
        "No resources matched request's constraints",
        r"<<Job did not match any>> machines'? constraints",
        r"(?P<all>\b[1-9]\d*) (?:machines|slots), (?P=all) <<are rejected by your job's"
        r" requirements>>",
    ),
    *ends(
        NAME,
        "cancelled",
        "via condor_rm",
        rf"<<Job was aborted>>(?: by the user)?\. {_REASON}",
        rf"<<RemoveReason>>{_QUOTED_REASON}",
        "JobAbortedEvent",
        reading=by_reason,
    ),
    *ends(NAME, "cancelled", "via condor_hold", meaning="it was held with condor_hold"),
    *ends(
        NAME,
        "unknown",
        rf"<<Job was held.>>{_REASON}",
        rf"<<Shadow exception!>>{_REASON}",
        rf"(?<!Last)<<HoldReason>>{_QUOTED_REASON}",
        rf"<<Hold reason:>>{_REASON}",
        meaning="HTCondor held or stopped it, for a reason that is quoted here",
        reading=by_reason,
    ),
    *ends(
        NAME,
        "unknown",
        r'<<ERROR ">>(?=(?P<reason>[^"]{1,300})" at line \d+ in file)',
        meaning="one of HTCondor's own daemons gave up, for a reason that is quoted here",
        reading=by_reason,
    ),
    *ends(
        NAME,
        "unknown",
        rf'[ "]<<Reason>>(?=[ "]){_QUOTED_REASON}',
        rf"<<SYSTEM_PERIODIC_>>{_REASON}",
        rf"<<The job attribute Periodic>>{_REASON}",
        reading=_only_with_reason,
    ),
    *ends(
        NAME,
        "unknown",
        r"<<Code >>(?P<number>\d{1,4}) Subcode",
        rf"(?<!Last)<<HoldReasonCode>>{_VALUE}(?P<number>\d{{1,4}})",
        reading=_hold_code,
    ),
    *ends(
        NAME,
        "preempted",
        r"<<Job was evicted>>(?!.{0,40}terminated and was requeued)",
        "JobEvictedEvent",
        "is being evicted from",
        weight="symptom",
    ),
]
