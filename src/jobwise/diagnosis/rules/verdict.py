"""Weighs all findings about one step, and puts the root before its consequences."""

from jobwise.diagnosis.rules import endings, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.crashes import crashes


def judge(case: Case) -> Finding:
    step = case.step
    faults = crashes(case)
    if oom := endings.killed_for_memory(case):
        faults = sorted([*faults, oom], key=lambda finding: finding.at or 0)
    faults = [f for f in faults if (f.at or 0) <= case.interrupted_at]
    ending = None
    if step.lost is not None:
        ending = endings.lost(case)
    elif step.stop:
        ending = {
            "cancelled": endings.cancelled(step.stop),
            "memory-limit": endings.over_memory_limit(case),
            "time-limit": endings.time_limit(case),
        }[step.stop.reason]
    elif not case.succeeded and not case.running:
        ending = endings.told_to_stop(case)
    if faults:
        first = faults[0]
        first.also += [*faults[1:], *([ending] if ending else [])]
        first.notes += filter(None, [endings.followers(case, first)])
        return first
    if ending:
        return ending
    if case.succeeded or case.running:
        return Finding("ok", "")
    if failure := step.launch_failure:
        return Finding("unknown", f"{failure.path}: errno {failure.errno}")
    status = f"{words.who(None)} exited with status {step.exit_code}"
    return endings.killed(case) or Finding("nonzero-exit", status)
