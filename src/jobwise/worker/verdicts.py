"""What a task's ending means, by its options and by its policy."""

from msgspec.structs import replace

from jobwise.execution.loop import Loop
from jobwise.model.errors import JobwiseError
from jobwise.model.evidence import Step, Stop
from jobwise.model.journal import Ended
from jobwise.model.queue import Ruling, Tally
from jobwise.model.spec import JobSpec
from jobwise.model.task import Task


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
    """HTCondor's `on_exit_*`, for a task that has ended by itself."""
    from jobwise.dialects.htcondor.rulings import ruling_at_exit

    step = ended.step
    if step.stop or ended.state == "lost":
        return ended
    tally = replace(before, starts=before.starts + 1, started_at=step.started_at).after(step)
    try:
        ruling = loop.in_thread(lambda: ruling_at_exit(task, submitted_at, tally))
    except JobwiseError as error:
        ruling = Ruling("hold", f"Its policy could not be evaluated: {error}")
    return replace(ended, ruling=ruling)
