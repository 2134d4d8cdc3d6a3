"""What a task's ending means: its cause, and what its options and its policy make of it."""

from msgspec.structs import replace

from jobwise.execution.loop import Loop
from jobwise.execution.stdio.kept_output import library_for
from jobwise.execution.watching.postmortem import is_clean
from jobwise.model.errors import JobwiseError
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.failure.trace import Trace
from jobwise.model.job.spec import JobSpec
from jobwise.model.job.task import Task
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import Ruling, Tally
from jobwise.system.interpreter import log_fault


def judged(task: Task, steps: tuple[Step, ...]) -> Ended:
    if len(steps) == 1 and is_clean(steps[0]):
        return Ended(task.position, steps[0])
    from jobwise.diagnosis.engine import diagnose  # most keepers never need it
    from jobwise.diagnosis.readers.output import Knowledge
    from jobwise.diagnosis.triage.reasons import reason_of

    try:
        verdict = diagnose(task.evidence(steps), Knowledge(library_for(task.spec.env)))
    except Exception:  # a fault in explaining an outcome must not lose it
        log_fault()
        return Ended(task.position, steps[0], "unknown", others=steps[1:])
    if verdict.cause == "ok":  # such as a script in which grep found nothing
        first, *others = (
            replace(step, trace=_of_a_good_run(step.trace), output=(), context=None)
            for step in steps
        )
        return Ended(task.position, first, others=tuple(others))
    ended = Ended(task.position, steps[0], verdict.cause, reason_of(verdict), steps[1:])
    return replace(ended, node=verdict.node if steps[1:] else None, hardware=verdict.hardware)


def _of_a_good_run(trace: Trace) -> Trace:
    return Trace(untraced=trace.untraced, files=trace.files, expected_failures=trace.complaints)


def concluded(spec: JobSpec, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """What an ending means for a job that is to go on from a checkpoint, and for a shell."""
    first = steps[0]
    was_warned = first.warned is not None and first.warned.processes > 0
    if spec.requeue_at_limit and was_warned and first.exit_code and not first.stop:
        # It has saved its work and left. A crash is a failure, though, whenever it comes.
        if not any(one.reason == "fatal" for step in steps for one in step.trace.snapshots):
            stop = Stop("time-limit", first.ended_at or 0)
            return (replace(first, stop=stop), *steps[1:])
    elif spec.is_shell and spec.terminal and first.stop:  # its crashes have been explained
        return tuple(replace(s, trace=replace(s.trace, snapshots=(), ends=())) for s in steps)
    return steps


def with_ruling(loop: Loop, task: Task, ended: Ended, before: Tally, submitted_at: float) -> Ended:
    """HTCondor's `on_exit_*`, for a task that has ended by itself, or its hold at a limit."""
    from jobwise.dialects.htcondor.rulings import ruling_at_exit

    step = ended.step
    limit = step.stop.reason if step.stop else ""
    if limit not in ("", "memory-limit", "time-limit") or ended.state == "lost":
        return ended
    tally = replace(before, starts=before.starts + 1, started_at=step.started_at).after(step)
    try:
        ruling = loop.in_thread(lambda: ruling_at_exit(task, submitted_at, tally, limit))
    except JobwiseError as error:
        ruling = Ruling("hold", f"Its policy could not be evaluated: {error}")
    return replace(ended, ruling=ruling)
