"""Slurm: what srun and slurmstepd print, and the states in sacct, scontrol, seff and mails."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, Phrase, says
from jobwise.diagnosis.readers.signals import ANY, in_status
from jobwise.diagnosis.readers.tables.reasons import as_ending, ends, jobs
from jobwise.model.messages import Message

NAME = "Slurm"
_TASK = r"(?:(?P<node>[\w.-]+): )?tasks? (?P<rank>\d{1,7})[\d,-]*"
_ON = r"(?:ON (?P<node>\S+) )?CANCELLED AT \S+ "
_STATES = {
    "COMPLETED": "ok",
    "FAILED": "nonzero-exit",
    "CANCELLED": "cancelled",
    "TIMEOUT": "time-limit",
    "DEADLINE": "time-limit",
    "OUT_OF_ME": "out-of-memory",  # sacct cuts it short
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
    "PENDING": "waiting",
}
_EXIT_CODE = re.compile(
    r"(?:ExitCode=|(?<![^ |]))(\d{1,3}):([1-9]\d{0,2}|0)(?![^ |])|(?:ExitCode|exit code) (\d{1,3})"
)
_ROW = re.compile(r"(\d{1,12})(?:_(\d{1,9}))?(\.[\w+]+)?[ |]")


def _state(message: Message, groups: Groups) -> Message | None:
    """A step is cancelled whenever its job ends early, so only the job's own row says why."""
    row = _ROW.match(message.quote[0])
    if row:
        message = replace(message, job=".".join(filter(None, row.groups()[:2])))
    is_step = bool(row and row[3])
    if message.cause == "ok":
        return None if is_step else replace(message, status=0)
    code = _EXIT_CODE.search(groups.get("rest", ""))
    status, signal = (int(code[1] or code[3]), int(code[2] or 0)) if code else (0, 0)
    signal = signal if signal <= 64 else 0
    if message.cause == "nonzero-exit" or (is_step and message.cause == "cancelled"):
        if signal and not (is_step and signal == 15):
            return replace(message, weight="signal", signal=signal)
        return replace(message, status=status or None) if message.cause != "cancelled" else None
    return replace(as_ending(message, message.cause), signal=signal or in_status(status))


def _states(word: str, cause: str) -> list[Phrase]:
    after = r"(?:MORY|\+)?(?![^ |,])(?=(?P<rest>.{0,120}))"
    entries = (
        rf"(?:\bJobState=|\bState ?[:=] ?|Run time [\d:-]+, )<<{word}>>{after}",
        rf"^\d{{1,12}}(?:_\d+)?(?:\.[\w+]+)?[ |](?:[^:]*?[ |]|.*\d[ |])?<<{word}>>{after}",
        rf"(?<![^ |])<<{word}>>(?=(?:MORY|\+)?[ |]\d{{1,3}}:\d{{1,3}}[ |]){after}",
    )
    return says(NAME, "status", cause, None, *entries, reading=_state)


SLURM = [
    *jobs(
        r"(?<!Array)<<JobId=>>(?P<job>\d{1,12}) (?:ArrayJobId|JobName|UserId|Name)=",
        r"<<Job_id=>>(?P<job>\d{1,12})",
        r"<<Job ID:>> (?P<job>\d{1,12}) (?:Array|Cluster)",
    ),
    *ends(
        NAME,
        "out-of-memory",
        r"<<Detected>> \d+ oom[-_]kill event",
        rf"{_TASK}<<: Out Of Memory>>",
        r"<<Exceeded>> job (?:virtual )?memory limit(?! at some point)",
        r"<<exceeded>> (?:virtual )?memory limit \(\d+ > \d+\)",
    ),
    # Older versions also said this of jobs that went on unharmed.
    *says(
        NAME,
        "error",
        "out-of-memory",
        "Slurm saw it reach its memory limit",
        r"<<memory limit at some point>>",
        advice="Ask for more memory, or make it use less.",
    ),
    *ends(
        NAME,
        "time-limit",
        rf"(?:{_ON})?<<DUE TO TIME LIMIT>>",
        "Time limit exhausted for JobId",
        "has exceeded its time limit and its allocation",
    ),
    *ends(NAME, "preempted", rf"(?:{_ON})?<<DUE TO PREEMPTION>>", "has been preempted"),
    *ends(NAME, "preempted", rf"(?:{_ON})?<<DUE TO JOB REQUEUE>>", meaning="Slurm requeued it"),
    *ends(
        NAME,
        "node-failure",
        "DUE TO NODE FAILURE",
        r"<<Node failure on>> (?P<node>\S+)",
        r"<<on failed node>> (?P<node>\S+)",
        "due to node failure",
        "UNCORRECTABLE MEMORY ERROR AT",
        r"<<due to failure of node>> (?P<node>\S+)",
    ),
    *ends(
        NAME,
        "cancelled",
        r"JOB \d+ (?:ON (?P<node>\S+) )?<<CANCELLED AT>> \S+ (?!DUE)",
        r"<<CANCELLED by>> \d",
        "REQUEST_KILL_JOB JobId=",
    ),
    *ends(
        NAME,
        "cancelled",
        r"STEP \S+ (?:ON \S+ )?<<CANCELLED AT>> \S+ (?!DUE)",
        weight="status",
        meaning="Slurm cancelled its step",
    ),
    *ends(
        NAME,
        "cancelled",
        r"<<Job allocation>> \d+ has been revoked",
        weight="status",
        meaning="Slurm took back its allocation",
    ),
    *ends(
        NAME,
        "unsatisfiable-request",
        "Requested node configuration is not available",
        r"(?:specification|per node|requirements) <<can not be satisfied>>",
        "Requested time limit is invalid",
        "Node count specification invalid",
        "Invalid generic resource (gres) specification",
        "Invalid feature specification",
        r"(?:[Ii])<<nvalid partition>> (?:name )?specified",
        "Job violates accounting/QOS policy",
        "Memory required by task is not available",
        "Requested partition configuration not available now",
        r"(?:failed|resources): <<More processors requested than permitted>>",
        r"(?:Reason=|\()<<Partition>>(?:TimeLimit|NodeLimit|Config)",
        r"(?:Reason=|\()<<BadConstraints>>",
        "DependencyNeverSatisfied",
        r"(?:QOS|Assoc)Max\w+<<PerJob>>",
    ),
    *ends(NAME, "waiting", r" PD (?:\S+ ){2,4}<<(>>(?:Priority|Resources|Dependency|QOS|Assoc)"),
    *ends(NAME, "missing-file", r"<<Could not open std>>(?:out|err|in) file"),
    *says(
        NAME,
        "fatal",
        "command-not-found",
        None,
        r"<<execve():>> (?:bad interpreter\(\S+: )?(?P<subject>[^\s:]+): No such file",
    ),
    *says(NAME, "fatal", "permission-denied", None, r"<<execve():>> (?P<subject>\S+): Permission"),
    *says(
        NAME,
        "secondary",
        "network-failure",
        "Slurm's daemons could not reach each other",
        "Socket timed out on send/recv operation",
        "Unable to contact slurm controller",
        "Communication connection failure",
    ),
    *says(
        "launcher",
        "symptom",
        "nonzero-exit",
        None,
        rf"{_TASK}<<: Exited with exit code>> (?P<status>\d{{1,3}})",
    ),
    *says(
        "launcher",
        "signal",
        "killed",
        None,
        rf"<<srun: error:>> {_TASK}: {ANY}",
    ),
    *(phrase for word, cause in _STATES.items() for phrase in _states(word, cause)),
]
