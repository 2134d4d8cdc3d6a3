"""Why the CPU refused an instruction."""

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.trace import Signal, Snapshot


def illegal_instruction(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    return Finding("illegal-instruction", f"{who} ran an instruction that this CPU refuses")
