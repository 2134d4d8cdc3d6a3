"""How a DAG fares, from the last lines of its manager."""

import re

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.failure.causes import Cause

_VERDICT = re.compile(r"(?m)^The DAG failed: (.*)\.$")
_STANDING = re.compile(r"(?m)^\d+ of \d+ nodes done.*$")
_NODE = re.compile(r"(?m)^Node \S+ (?:failed, as job (\d+): ([\w-]+)\.|.*)$")


def of_dag(case: Case) -> Finding | None:
    if not case.evidence.is_dag or case.step.stop:
        return None
    text = "".join(output.tail for output in case.step.output[-1:])
    if case.running:
        told = _STANDING.findall(text)
        advice = ["See how one of its nodes fares with `jobwise why` and that job's id."]
        return Finding(Cause.OK, told[-1], advice=advice) if told else None
    if case.step.signal:
        advice = ["Submit the DAG again. It takes over its nodes, which may still be running."]
        return Finding(Cause.KILLED, "its own process was killed", advice=advice)
    return _failed_nodes(case, text)


def _failed_nodes(case: Case, text: str) -> Finding | None:
    if not (told := _VERDICT.findall(text)):
        return None
    nodes = list(_NODE.finditer(text, max(text.rfind(" nodes done\n"), 0)))
    job, cause = next(((x[1], x[2]) for x in nodes if x[1]), (None, None))
    is_known = cause in set(Cause) - {Cause.OK, Cause.CANCELLED}
    finding = Finding(Cause(cause or "") if is_known else Cause.APPLICATION_ERROR, told[-1])
    finding.notes += (node[0] for node in nodes)
    if job:
        jobs = " ".join(node[1] for node in nodes if node[1])
        finding.advice.append(f"See the reason with `jobwise why {jobs}`.")
    if case.step.exit_code:
        finding.advice.append("Submit the DAG again to run only what is left.")
    else:
        finding.notes.append("Its FINAL node or ABORT-DAG-ON sets its status, as under DAGMan.")
    return finding
