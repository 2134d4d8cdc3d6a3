"""Reads the output of runs that have not failed: to compare a failure with, or to explain them."""

import contextlib
import math
import os
from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.investigate.bundle.privacy import is_from_bundle
from jobwise.investigate.logs.loading import healthy_lines
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GoodRun
from jobwise.model.units import KIB, MIB
from jobwise.system.backups import written_since

MAX_READ = 256 * MIB
_CLOCK_SKEW = 2.0  # between a node and its file server


def with_good_run(knowledge: Knowledge, evidence: Evidence) -> Knowledge:
    """Adds a healthy run to compare with, unless the user has named one."""
    if (good := evidence.good_run) is None or knowledge.healthy or is_from_bundle(evidence):
        return knowledge
    own = {output.path for step in evidence.steps for output in step.output}
    healthy: set[str] = set()
    for path in unchanged(good, good.outputs):
        if path not in own:
            with contextlib.suppress(OSError, InvalidRequest):
                healthy |= healthy_lines([path], knowledge.library)
    return knowledge._replace(healthy=healthy)


def with_own_output(evidence: Evidence) -> Evidence:
    """Reads now the output of a job that runs or ended well, as its keeper did not."""
    if (run := evidence.own_run) is None or is_from_bundle(evidence):
        return evidence
    from jobwise.execution.stdio.kept_output import kept_output
    from jobwise.system.files import open_regular

    step, outputs = evidence.steps[0], []
    paths = unchanged(run, [*run.outputs, *map(os.fsencode, step.trace.files)])
    if evidence.attempt > 1:  # the output has the words of those that failed as well
        paths = paths[len(unchanged(run, run.outputs)) :]
    for path in paths:
        if (fd := open_regular(path)) is not None:
            with open(fd, "rb") as file:
                if os.fstat(fd).st_size <= MAX_READ and b"\0" not in file.read(KIB):
                    outputs.append(kept_output(fd, 0, os.fsencode(path), os.environb))
    return replace(evidence, steps=(replace(step, output=tuple(outputs)), *evidence.steps[1:]))


def unchanged(run: GoodRun, names: Iterable[bytes]) -> list[str]:
    """A file that has changed since is no longer that run's."""
    paths = {}
    for name in names:
        with contextlib.suppress(OSError):
            path = os.fsdecode(written_since(name, run.started_at))
            first, last = run.started_at - _CLOCK_SKEW, (run.ended_at or math.inf) + _CLOCK_SKEW
            if os.path.isfile(path) and first <= os.path.getmtime(path) <= last:
                paths[os.path.realpath(path)] = path
    return list(paths.values())
