"""The exit status of a command that stands in for its job, as `run` and `record` do."""

import signal

from jobwise.model.failure.evidence import Evidence

TIME_LIMIT_STATUS = 124
NO_STATUS = 125


def exit_status(task: Evidence) -> int:
    if not task.steps:
        return NO_STATUS  # cancelled before it started
    step = task.steps[0]
    own = 128 + step.signal if step.signal else step.exit_code
    lacks_files = any(each.transfer_failure for each in task.steps)
    if (lacks_files and not own) or (any(each.lost for each in task.steps) and own != 0):
        return NO_STATUS
    if step.stop and step.stop.reason in ("time-limit", "hang"):
        return TIME_LIMIT_STATUS
    if step.stop:
        return own or 128 + (
            signal.SIGKILL if step.stop.reason == "memory-limit" else signal.SIGTERM
        )
    if not own and task.job and not all(each.is_whole for each in task.steps):
        return NO_STATUS  # `record` never changes a status
    return NO_STATUS if own is None else own
