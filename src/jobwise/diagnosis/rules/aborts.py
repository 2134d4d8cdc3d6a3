"""Why a process called abort: from glibc's last words, the stack and the output."""

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.trace import Signal, Snapshot


def aborted(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    return Finding("aborted", f"{who} called abort()", quotes=list(case.last_lines))
