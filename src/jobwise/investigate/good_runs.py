"""What a run that completed printed too, so that it is not taken for a failure's reason."""

import contextlib
import os

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.investigate.bundle_privacy import is_from_bundle, tasks_of
from jobwise.investigate.logs import healthy_lines
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import ArrayEvidence, Evidence
from jobwise.system.backups import written_since

_CLOCK_SKEW = 2.0  # between a node and its file server


def with_good_run(knowledge: Knowledge, evidence: Evidence | ArrayEvidence) -> Knowledge:
    """Unless the user has named one. A file that has changed since is no longer that run's."""
    tasks = tasks_of(evidence)
    good = next((task.good_run for task in tasks if task.good_run), None)
    if good is None or knowledge.healthy or any(map(is_from_bundle, tasks)):
        return knowledge
    steps = [step for task in tasks for step in task.steps]
    own = {output.path for step in steps for output in step.output}
    healthy: set[str] = set()
    for name in set(good.outputs):
        with contextlib.suppress(OSError, InvalidRequest):
            path = os.fsdecode(written_since(name, good.started_at))
            is_its = os.path.isfile(path) and os.path.getmtime(path) <= good.ended_at + _CLOCK_SKEW
            if is_its and path not in own:
                healthy |= healthy_lines([path], knowledge.library)
    return knowledge._replace(healthy=healthy)
