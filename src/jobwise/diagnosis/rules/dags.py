"""A DAG that failed, from the last lines of its manager."""

import re

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.failure.causes import Cause

_VERDICT = re.compile(r"(?m)^The DAG failed: (.*)\.$")
_NODE = re.compile(r"(?m)^Node \S+ (?:failed, as job (\d+): ([\w-]+)\.|.*)$")


def failed_nodes(case: Case) -> Finding | None:
    text = "".join(output.tail for output in case.step.output[-1:])
    if not (case.evidence.is_dag and case.step.exit_code and (told := _VERDICT.findall(text))):
        return None
    nodes = list(_NODE.finditer(text, max(text.rfind(" nodes done\n"), 0)))
    job, cause = next(((x[1], x[2]) for x in nodes if x[1]), (None, None))
    is_known = cause in set(Cause) - {Cause.OK, Cause.CANCELLED}
    finding = Finding(Cause(cause or "") if is_known else Cause.APPLICATION_ERROR, told[-1])
    finding.notes += (node[0] for node in nodes)
    if job:
        jobs = " ".join(node[1] for node in nodes if node[1])
        finding.advice.append(f"See the reason with `jobwise why {jobs}`.")
    finding.advice.append("Submit the DAG again to run only what is left.")
    return finding
