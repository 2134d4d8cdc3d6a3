"""Nextflow: `.nextflow.log`, what it prints on a terminal, and the tasks' folders in `work/`."""

import os
import re
import shlex
from collections.abc import Sequence
from glob import glob

from jobwise.investigate.logs.jobs import LoggedJob, SaidOfJob
from jobwise.investigate.logs.tree import shown
from jobwise.investigate.workflows.run import (
    WorkflowRun,
    after,
    excerpt,
    existing,
    from_folder,
    read_text,
    status_in,
)

ENGINE = "Nextflow"
MARKS = ("nextflow.cli.Launcher", "Error executing process > ")
_RECORD = r"^[^\W\d]{3,5}\.?-\d\d \d\d:\d\d:\d\d\.\d{3} \["  # the month is in the user's language
_NEXT_RECORD = re.compile(rf"{_RECORD}|^ERROR ~ |^Tip: |^ -- Check ", re.MULTILINE)
_COMPLETED = re.compile(
    r"Task completed > TaskHandler\[.*?name: (.+?); status: \w+; exit: (\S+); error: (.*?);"
    r" workDir: (.+?)(?: started: .*)?\]$|\[(\w\w/\w+)\] Cached process > (.+)",
    re.MULTILINE,
)
_REPORT = re.compile(r"Error executing process > '(.+)'\s*$", re.MULTILINE)
_SECTION = re.compile(
    r"^(Caused by|Command [\w ]+?|Work dir|Container|Source block)\b.*:$", re.MULTILINE
)
_NOTED = re.compile(r"NOTE: (.*[Pp]rocess `(.+?)`.*) -- (?:Error is ignored|Execution is retried)")
_ONLY_A_STATUS = re.compile(r"terminated (?:with an error exit status|for an unknown reason)")
_NAME_IN_WRAPPER = re.compile(r"^(?:### name: '(.+)'|# NEXTFLOW TASK: (.+))$", re.MULTILINE)
_HASHED = "[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 30
_OWN_ERROR = re.compile(rf"{_RECORD}[^\]]*\] ERROR \S+ - (?!Pipeline)", re.MULTILINE)


def in_folder(folder: str, names: Sequence[str]) -> WorkflowRun | None:
    if ".command.run" in names or ".command.sh" in names:
        return WorkflowRun(ENGINE, [_of_work_folder(folder)])
    # Every command of Nextflow's starts a new log, also one that runs nothing.
    for name in (name for name in names if name.startswith(".nextflow.log")):
        path = os.path.normpath(os.path.join(folder, name))
        if (run := in_log(path, read_text(path))).tasks:
            return run
    if any(len(name) == 2 for name in names) and (works := glob(_HASHED, root_dir=folder)):
        tasks: dict[str, LoggedJob] = {}
        for work in sorted((os.path.join(folder, one) for one in works), key=_begun_at):
            task = _of_work_folder(work)
            tasks[task.id] = task  # a later run's takes its place
        return WorkflowRun(ENGINE, list(tasks.values()))
    return None


def in_log(path: str, text: str) -> WorkflowRun:
    folder, tasks = os.path.dirname(path), dict[str, LoggedJob]()
    works: dict[str, str] = {}
    for ended in _COMPLETED.finditer(text):
        name, status = ended[1] or ended[6].strip(), ended[2] or "0"
        task = _task(name, int(status) if status.isdecimal() else None)
        if task.state == "failed":
            task = _with_logs(task, folder, ended[4])
        known = tasks.get(name)
        if known and known.state == "completed":  # several tasks may have one tag
            tasks[f"{name} [{len(tasks)}]"] = known._replace(id=f"{name} [{len(tasks)}]")
        tasks[name], works[name] = (
            after(known if known and known.state == "failed" else None, task),
            ended[4] or "",
        )
    for noted in _NOTED.finditer(text):
        known = tasks.get(noted[2])
        is_final = noted[0].endswith("ignored")
        if known and is_final and not _ONLY_A_STATUS.search(noted[1]):
            said = excerpt(path, text, *noted.span(1))
            tasks[known.id] = _with_logs(known, folder, works[known.id])._replace(
                state="failed", accounts=(said,)
            )
    for report in _REPORT.finditer(text):
        tasks[report[1]] = _reported(path, text, report, tasks.get(report[1]))
    if not _REPORT.search(text) and (own := _OWN_ERROR.search(text)):
        said = excerpt(path, text, own.end(), _end_of_record(text, own.end()))
        tasks[ENGINE] = LoggedJob(
            ENGINE, accounts=(said,), title="The pipeline's own script", state="failed"
        )
    command = re.search(r"Launcher - \$> (nextflow .*)", text[:2000])
    return WorkflowRun(
        ENGINE, list(tasks.values()), lambda _: command and _resume(folder, command[1])
    )


def _task(name: str, status: int | None) -> LoggedJob:
    step, _, sample = name.partition(" (")
    return LoggedJob(
        name,
        title=f"Process {name}",
        state="completed" if status == 0 else "failed",
        status=status,
        circumstances={"process": step, **({"sample": sample.removesuffix(")")} if sample else {})},
    )


def _with_logs(task: LoggedJob, launched_in: str, work: str) -> LoggedJob:
    """The run may have been moved or copied, with its `work`."""
    hashed = os.path.join(*work.rstrip("/").split("/")[-2:] or [""])
    places = os.path.join(launched_in, "work", hashed), work
    if not (work and (found := next(filter(os.path.isdir, places), None))):
        return task._replace(notes=(f"Its folder is not here: {work}",) if work else ())
    # The wrapper's log has both streams, and a scheduler's words.
    files = existing([f"{found}/.command.log"]) or existing(
        f"{found}/.command.{x}" for x in ("out", "err")
    )
    return task._replace(files=files, notes=(f"Its folder is {shown(os.path.normpath(found))}",))


def _reported(path: str, text: str, report: re.Match[str], known: LoggedJob | None) -> LoggedJob:
    """The report quotes the command too, whose words are no message."""
    end = _end_of_record(text, report.end())
    headings = list(_SECTION.finditer(text, report.end(), end))
    ends = [*(heading.start() for heading in headings[1:]), end]
    parts = {
        h[1]: excerpt(path, text, h.end(), stop) for h, stop in zip(headings, ends, strict=False)
    }
    nothing = SaidOfJob("", "")
    status = parts.get("Command exit status", nothing).text.strip()
    task = _task(report[1], int(status) if status.isdecimal() else None)
    work = parts.get("Work dir", nothing).text.strip().partition("\n")[0]
    task = _with_logs(task, os.path.dirname(path), work)
    wanted = [] if task.files else ["Command output", "Command error", "Command wrapper"]
    if not _ONLY_A_STATUS.search(parts.get("Caused by", nothing).text):
        wanted.append("Caused by")
    said = (
        parts[name]
        for name in wanted
        if parts.get(name, nothing).text.strip() not in ("", "(empty)")
    )
    accounts = tuple(said) if parts else (excerpt(path, text, report.end(), end),)
    return task._replace(
        state="failed", accounts=accounts, attempts=known.attempts if known else (), is_in=path
    )


def _end_of_record(text: str, start: int) -> int:
    following = _NEXT_RECORD.search(text, start)
    return following.start() if following else len(text)


def _of_work_folder(work: str) -> LoggedJob:
    named = _NAME_IN_WRAPPER.search(read_text(f"{work}/.command.run", 20_000))
    status = status_in(f"{work}/.exitcode")
    task = _with_logs(_task((named[1] or named[2]) if named else shown(work), status), work, work)
    # With no status it was killed, or still runs, and only its log can tell.
    return task._replace(state=None) if status is None else task


def _begun_at(work: str) -> float:
    scripts = existing([f"{work}/.command.sh"])
    return os.path.getmtime(scripts[0]) if scripts else 0


def _resume(folder: str, command: str) -> str | None:
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    return from_folder(folder, shlex.join(words if "-resume" in words else [*words, "-resume"]))
