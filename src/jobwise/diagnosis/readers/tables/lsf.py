"""LSF: job reports, and the output of bjobs, bhist and bacct."""

from jobwise.diagnosis.readers.phrases import Phrase, says
from jobwise.diagnosis.readers.signals import ANY
from jobwise.diagnosis.readers.tables.reasons import ends, jobs, statuses, succeeds

NAME = "LSF"
_JOB = r"(?P<job>\d{1,12})(?:\[(?P<task>\d{1,9})\])?"


def _terms(cause: str, *reasons: str, meaning: str | None = None) -> list[Phrase]:
    return ends(NAME, cause, *(rf"<<TERM_{reason}>>\b" for reason in reasons), meaning=meaning)


LSF = [
    *jobs(rf"<<Subject: Job>> {_JOB}:", rf"<<Job <>>{_JOB}>, "),
    *_terms("out-of-memory", "MEMLIMIT", "SWAP", "SWAPLIMIT"),
    *_terms("time-limit", "RUNLIMIT", "DEADLINE"),
    *_terms("time-limit", "CPULIMIT", meaning="LSF ended it at its limit on CPU time"),
    *_terms("resource-limit", "THREADLIMIT", meaning="LSF ended it at its limit on threads"),
    *_terms("resource-limit", "PROCESSLIMIT", meaning="LSF ended it at its limit on processes"),
    *_terms("preempted", "PREEMPT", "LOAD", "WINDOW", "RC", "REQUEUE_RC", "MC_RECALL", "OTHER"),
    *_terms("cancelled", "OWNER", "FORCE_OWNER", "REQUEUE_OWNER", meaning="its owner ended it"),
    *_terms(
        "cancelled", "ADMIN", "FORCE_ADMIN", "REQUEUE_ADMIN", meaning="an administrator ended it"
    ),
    *_terms("cancelled", "BUCKET_KILL", "CHKPNT", "KUBE"),
    *_terms("cancelled", "ORPHAN_SYSTEM", meaning="a job that it depended on did not complete"),
    *_terms("node-failure", "ZOMBIE", "SLURM", "REMOVE_HUNG_JOB"),
    *_terms("transfer-failed", "DATA"),
    *_terms("missing-file", "CWD_NOTEXIST"),
    *_terms("unknown", "PRE_EXEC_FAIL", "CSM_ALLOC", "RMS", "UNKNOWN"),
    *ends(NAME, "killed", "TERM_EXTERNAL_SIGNAL", weight="status"),
    *ends(NAME, "cancelled", r"<<requested by user or administrator>>"),
    *ends(NAME, "node-failure", "unable to reach the execution host", weight="symptom"),
    *ends(
        NAME,
        "unsatisfiable-request",
        "Cannot exceed queue's hard limit",
        r"<<Too many>> (?:processors|tasks) requested",
        "Bad resource requirement syntax",
        "There are no suitable hosts for the job",
        "Not enough hosts to meet the job's spanning requirement",
        "Dependency condition invalid or never satisfied",
    ),
    *ends(NAME, "waiting", "PENDING REASONS:"),
    *says(
        NAME,
        "signal",
        "killed",
        None,
        rf"<<Exited with signal termination:>> {ANY}",
        rf"<<Exited by>> (?:LSF )?signal {ANY}",
    ),
    *statuses(NAME, r"<<Exited with exit code>> (?P<status>\d{1,3})"),
    *succeeds(NAME, "Successfully completed.", "Done successfully.", "Completed <done>"),
]
