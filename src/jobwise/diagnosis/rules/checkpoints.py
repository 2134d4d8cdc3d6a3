"""What became of the warning before a job's time limit."""

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.causes import Cause
from jobwise.model.units import format_duration


def after_warning(case: Case) -> Finding | None:
    """The job ended by itself, but because it had been warned."""
    step, warned = case.step, case.step.warned
    if warned is None or case.running or case.succeeded:
        return None
    name, number, its_limit = f"SIG{warned.name}", case.status_signal, case.its_time_limit
    if warned.processes and words.signal_name(number) == name and step.stop is None:
        return Finding(
            Cause.TIME_LIMIT,
            f"it died of {name}, the warning before {its_limit}",
            signal=number,
            node=step.node,
            advice=[
                f"Handle {name} in the program, and in a script write `trap ... {warned.name}`."
            ],
        )
    if step.stop and step.stop.reason == "time-limit" and step.stop.at == step.ended_at:
        return Finding(
            Cause.TIME_LIMIT,
            f"it exited with status {step.exit_code} when {name} warned it of {its_limit}",
            node=step.node,
            advice=["Give it longer with `--time`, or more attempts with `--requeue-at-limit`."],
        )
    return None


def mention_warning(case: Case, finding: Finding) -> None:
    step, warned = case.step, case.step.warned
    if finding.cause == Cause.TIME_LIMIT and case.evidence.attempt > 1:
        finding.notes.append(f"This was attempt {case.evidence.attempt}.")
    if (
        warned is None
        or finding.cause in (Cause.OK, Cause.CANCELLED)
        or warned.name in finding.clause
    ):
        return
    if not warned.processes:
        finding.notes.append(
            f"It got no warning, as none of its processes handled SIG{warned.name}."
        )
    elif step.ended_at:
        before = format_duration(max(step.ended_at - warned.at, 0))
        finding.notes.append(
            f"SIG{warned.name} warned it of its time limit {before} before its end."
        )
