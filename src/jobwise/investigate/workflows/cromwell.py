"""Cromwell: the folders under `cromwell-executions`, and the log of `cromwell run`."""

import os
import re
from collections.abc import Iterator, Sequence
from glob import escape, glob

from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.logs.tree import shown
from jobwise.investigate.workflows.run import WorkflowRun, after, excerpt, existing, status_in

ENGINE = "Cromwell"
MARKS = ("been declared as a valid return code", "WorkflowManagerActor")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FAILED = re.compile(
    r"(?:Job|Task) (?:\S+\.)?([^\s.:]+):(NA|\d+):\d+ "
    r"(?:exited with return\s+code (-?\d+) which has not.*|failed\. (?=\w))"  # or in a cloud
    r"(?:\n.*?Check the content of stderr[^:]*: (\S+?)\.?[ \t]*$\s*(?:\[First \d+ bytes\]:)?)?",
    re.MULTILINE,
)
_NEXT_RECORD = re.compile(
    r"^.*\d\d:\d\d:\d\d(?:,\d+)?(?:\] \[\w+\] | cromwell-system-)|^.*\b(?:Job|Task) \S+:\w+:\d+ ",
    re.MULTILINE,
)
_ENDED = re.compile(
    r"\[[0-9a-f]{8}(?:\S+\.)?([^\s.:]+):(NA|\d+):\d+\]: Status change .* to (?:Done|Success)"
)
_MOST_INPUTS = 2


def in_folder(folder: str, names: Sequence[str]) -> WorkflowRun | None:
    own = os.path.basename(os.path.abspath(folder))
    if "cromwell-executions" in names:
        folder, own = os.path.join(folder, "cromwell-executions"), "cromwell-executions"
    if own == "cromwell-executions" or any(map(_UUID.fullmatch, names)):
        pattern = "*/*/call-*" if own == "cromwell-executions" else "*/call-*"
        runs = {os.path.dirname(call) for call in glob(f"{escape(folder)}/{pattern}")}
        if not runs:
            return None
        tasks = list(_calls(max(sorted(runs), key=os.path.getmtime), ""))  # the latest run
    elif own.startswith("call-"):
        tasks = list(_shards(folder, own.removeprefix("call-")))
    elif _UUID.fullmatch(own):
        tasks = list(_calls(folder, ""))
    else:
        return None
    return WorkflowRun(ENGINE, tasks) if tasks else None


def _calls(run: str, within: str) -> Iterator[LoggedJob]:
    for call in sorted(glob(f"{escape(run)}/call-*")):
        yield from _shards(call, within + os.path.basename(call).removeprefix("call-"))


def _shards(call: str, step: str) -> Iterator[LoggedJob]:
    for shard in _numbered(call, "shard") or [call]:
        number = shard.rpartition("-")[2] if shard != call else None
        task = None
        for attempt in (shard, *_numbered(shard, "attempt")):
            if os.path.isdir(execution := os.path.join(attempt, "execution")):
                task = after(task, _task(step, number, status_in(f"{execution}/rc"), execution))
        if task:
            yield task
        for inner in sorted(glob(f"{escape(shard)}/*/*-*-*-*-*/")):  # a subworkflow
            yield from _calls(inner, f"{step}{f'[{number}]' if number else ''}.")


def _numbered(folder: str, kind: str) -> list[str]:
    return sorted(glob(f"{escape(folder)}/{kind}-[0-9]*"), key=lambda path: (len(path), path))


def _task(step: str, shard: str | None, status: int | None, execution: str = "") -> LoggedJob:
    name = f"{step} (shard {shard})" if shard else step
    state = None if status is None else "completed" if status == 0 else "failed"
    task = LoggedJob(
        name, title=f"Call {name}", state=state, status=status, circumstances={"call": step}
    )
    if state == "completed" or not os.path.isdir(execution):
        return task
    # The wrappers' own streams have a container's or a scheduler's words.
    streams = existing(f"{execution}/{name}" for name in ("stdout", "stderr"))
    if not streams or (status or 128) >= 125:
        streams += existing(f"{execution}/stderr.{kind}" for kind in ("background", "submit"))
    inputs = _own_inputs(os.path.dirname(execution))
    label = ", ".join(filter(None, [shard and f"shard {shard}", *inputs[:_MOST_INPUTS]]))
    return task._replace(
        files=streams,
        title=f"Call {step} ({label})" if label else task.title,
        notes=(f"Its folder is {shown(os.path.normpath(execution))}",),
    )


def _own_inputs(attempt: str) -> list[str]:
    """What a neighbouring shard has too, such as a reference genome, is not its sample."""

    def inputs(folder: str) -> list[str]:
        return sorted(map(os.path.basename, glob(f"{escape(folder)}/inputs/*/*")))

    shard = re.sub(r"/attempt-\d+$", "", attempt)
    others = (one for one in _numbered(os.path.dirname(shard), "shard") if one != shard)
    common = inputs(next(others, os.devnull))
    return [shown(name) for name in inputs(attempt) if name not in common]


def in_log(path: str, text: str) -> WorkflowRun:
    ended = (_task(step, _shard(shard), 0) for step, shard in _ENDED.findall(text))
    tasks = {task.id: task for task in ended}
    for failed in _FAILED.finditer(text):
        named = os.path.dirname(failed[4] or "")
        beside = os.path.join(os.path.dirname(path), "cromwell-executions")
        places = os.path.join(beside, named.partition("/cromwell-executions/")[2]), named
        execution = next(
            (one for one in places if one.endswith("execution") and os.path.isdir(one)), ""
        )
        task = _task(failed[1], _shard(failed[2]), int(failed[3]) if failed[3] else None, execution)
        if not task.files:
            following = _NEXT_RECORD.search(text, failed.end())
            said = excerpt(path, text, failed.end(), following.start() if following else len(text))
            notes = (
                (f"Its log is not here: {failed[4]}",)
                if failed[4] and not execution
                else task.notes
            )
            task = task._replace(
                accounts=(said,) if failed[4] or not failed[3] else (), notes=notes
            )
        tasks[task.id] = task._replace(state="failed", is_in=path)
    return WorkflowRun(ENGINE, list(tasks.values()))


def _shard(index: str) -> str | None:
    return None if index == "NA" else index
