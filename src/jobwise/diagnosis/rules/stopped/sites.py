"""What an outside scheduler's own verdict adds to our record of a job that it ran."""

from dataclasses import replace

import msgspec

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import last_lines
from jobwise.diagnosis.rules.signals.crashes import crashes
from jobwise.diagnosis.rules.verdict import judge
from jobwise.diagnosis.site_endings import ENDINGS
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Verdict


def judge_at_site(case: Case, verdict: Verdict) -> Finding:
    if limit := case.step.time_limit:  # the site's default, or ours in its whole minutes
        resources = msgspec.structs.replace(case.resources, time_limit=limit)
        case = replace(case, evidence=msgspec.structs.replace(case.evidence, resources=resources))
    if case.step.stop and case.step.stop.reason == "site":
        finding = (
            _unstarted(case, verdict) if case.step.started_at is None else _ended(case, verdict)
        )
    else:
        finding = judge(case)
    if finding.cause != Cause.OK:
        said = f": {verdict.words.rstrip('.')}" if verdict.words else ""
        known = "says of" if said else "had it as"
        finding.notes.append(f"{verdict.scheduler} {known} its job {verdict.job}{said}.")
    return finding


def _ended(case: Case, verdict: Verdict) -> Finding:
    cause = Cause(verdict.cause) if verdict.cause in ENDINGS else Cause.KILLED
    clause, advice = ENDINGS[cause].clause.format(verdict.scheduler), ENDINGS[cause].advice
    if cause == Cause.KILLED:
        clause = f"{verdict.scheduler} stopped it"
    finding = Finding(cause, clause, node=case.step.node, advice=list(filter(None, [advice])))
    faults = [fault for fault in crashes(case) if (fault.at or 0) <= case.interrupted_at]
    if not faults:
        return finding
    faults[0].also += [*faults[1:], finding]
    return faults[0]


def _unstarted(case: Case, verdict: Verdict) -> Finding:
    if verdict.cause != Cause.ENVIRONMENT_SETUP:
        return _ended(case, verdict)
    node = case.step.node or "the node"
    return Finding(
        Cause.ENVIRONMENT_SETUP,
        f"{verdict.scheduler} gave it {node}, but jobwise's own wrapper did not start there",
        "likely",
        node=case.step.node,
        quotes=last_lines(case.clues),
        advice=[
            "The nodes must see jobwise's Python and the pool's folder at the same paths as here. "
            "Set JOBWISE_HOME to a folder that they can write to."
        ],
    )
