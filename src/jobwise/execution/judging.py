"""From a task's steps to its journal entry, with the cause."""

import traceback

from msgspec.structs import replace

from jobwise.execution.kept_output import library_for
from jobwise.execution.postmortem import is_clean
from jobwise.model.evidence import Step
from jobwise.model.journal import Ended
from jobwise.model.task import Task
from jobwise.model.trace import Trace


def judged(task: Task, steps: tuple[Step, ...]) -> Ended:
    if len(steps) == 1 and is_clean(steps[0]):
        return Ended(task.position, steps[0])
    from jobwise.diagnosis.engine import diagnose  # most keepers never need it
    from jobwise.diagnosis.readers.output import Knowledge

    try:
        verdict = diagnose(task.evidence(steps), Knowledge(library_for(task.spec.env)))
        cause, place = verdict.cause, verdict.place
    except Exception:  # a fault in explaining an outcome must not lose it
        traceback.print_exc()
        cause, place = "unknown", None
    if cause == "ok":  # such as a script in which grep found nothing
        steps = tuple(
            replace(step, trace=_of_a_good_run(step.trace), output=(), context=None)
            for step in steps
        )
    return Ended(task.position, steps[0], cause, place, steps[1:])


def _of_a_good_run(trace: Trace) -> Trace:
    return Trace(untraced=trace.untraced, files=trace.files, expected_failures=trace.complaints)
