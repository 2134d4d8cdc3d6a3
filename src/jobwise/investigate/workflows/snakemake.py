"""Snakemake: its log in `.snakemake/log`, or what it prints on a terminal."""

import os
import re
import shlex
from collections.abc import Sequence
from glob import escape, glob

from jobwise.investigate.logs.jobs import LoggedJob, SaidOfJob
from jobwise.investigate.logs.tree import shown
from jobwise.investigate.workflows.run import (
    WorkflowRun,
    after,
    excerpt,
    existing,
    from_folder,
    read_text,
)

ENGINE = "Snakemake"
MARKS = ("Error in rule ", "Building DAG of jobs")
_FIELDS = r":[ \t]*\n((?:(?:[ \t]+.*)?\n)*)"
_EVENT = re.compile(
    rf"^(?:(?:local)?(?:rule|checkpoint) (?P<rule>\w+){_FIELDS}"
    rf"|[ \t]*Error in rule (?P<failed>\w+){_FIELDS}"
    r"|Finished job(?:id:)? (?P<finished>\d+)"
    r"|MissingOutputException in .*\n.*?Job (?P<unmet>\d+) .*\n.*)",
    re.MULTILINE,
)
_FIELD = re.compile(r"^ {1,8}(\w+): (.*)", re.MULTILINE)
# The shell's failure repeats the command, whose words are no message.
_SHELL_FAILED = re.compile(
    r"^(?:RuleException:\n)?CalledProcessError in (?s:.{0,20000}?)"
    r"(?:returned non-zero exit status (\d+)|died with <Signals.\w+: (\d+)>)\.(?:\n  File .*)*",
    re.MULTILINE,
)
_CHATTER = re.compile(
    rf"^(?:(?:local)?(?:rule|checkpoint) \w+{_FIELDS}|\[\w{{3}} \w{{3}} .*\d\]$|Select jobs to"
    r".*|Execute \d+ jobs.*|Finished job.*|\d+ of \d+ steps.*|Activating .*|Submitted job .*"
    r"|Job \d+ has been submitted.*|Exiting because a job.*|WorkflowError:\nAt least one job.*"
    r"|Shutting down, this.*|Trying to restart job.*|Waiting at most.*|RuleException:$"
    r"|Removing output files of failed job .*\n.*)",
    re.MULTILINE,
)
_CLUSTER_LOG = re.compile(r"Job (\d+) has been submitted with .*\(log: (.+)\)")
_OWN_ERROR = re.compile(r"^(?:\w+(?:Error|Exception)(?: in |:$)|Error: )", re.MULTILINE)
_NO_LOG = "The rule has no `log:`, so its own words went only to Snakemake's terminal."


def in_folder(folder: str, names: Sequence[str]) -> WorkflowRun | None:
    inner = ".snakemake" if ".snakemake" in names else "."
    if inner == "." and os.path.basename(os.path.abspath(folder)) != ".snakemake":
        return None
    for path in sorted(glob(f"{escape(folder)}/{inner}/log/*.snakemake.log"), reverse=True):
        path = os.path.normpath(path)
        if (run := in_log(path, read_text(path))).tasks:  # `--unlock` leaves a log too
            return run
    return None


def in_log(path: str, text: str) -> WorkflowRun:
    folder = os.path.abspath(path).rpartition("/.snakemake/")[0]
    is_own = bool(folder)
    folder = os.path.relpath(folder) if is_own else os.path.dirname(path)
    cluster_logs = dict(_CLUSTER_LOG.findall(text))
    begun: dict[str, tuple[str, dict[str, str], int]] = {}  # by job: its rule, fields and place
    tasks: dict[str, LoggedJob] = {}
    outputs: dict[str, list[str]] = {}
    explained = 0
    for event in _EVENT.finditer(text):
        fields = dict(reversed(_FIELD.findall(event[2] or event[4] or "")))
        number = event["finished"] or event["unmet"] or fields.get("jobid", "")
        if event["rule"]:
            begun[number] = event["rule"], fields, event.end()
            continue
        rule, first, start = begun.get(number, (event["failed"] or f"job {number}", {}, 0))
        if event["failed"] and event["failed"] != rule:  # a cluster's job counts from 0 by itself
            rule, first = event["failed"], {}
        task, earlier = _task(rule, first | fields, number), tasks.get(number)
        if not event["finished"]:
            span = (
                (event.start(), event.end())
                if event["unmet"]
                else (max(start, explained), event.start())
            )
            said = excerpt(path, text, *span)
            logs = [
                *_paths(fields.get("log") or first.get("log", "")),
                cluster_logs.get(number, ""),
            ]
            files = existing(os.path.join(folder, log) for log in logs)
            task = _failed(task, said, files, fields.get("message"))
            if is_own and not (files or event["unmet"] or any(logs)):
                task = task._replace(notes=(_NO_LOG,))
            if earlier and start < explained and earlier.id == task.id:  # told of twice
                task, earlier = earlier._replace(files=earlier.files or files), None
            explained, outputs[task.id] = event.end(), _paths((first | fields).get("output", ""))
        tasks[number] = after(earlier if earlier and earlier.state == "failed" else None, task)
    if not outputs and (own := _OWN_ERROR.search(text)):
        said = excerpt(path, text, own.start(), len(text))
        tasks[ENGINE] = LoggedJob(ENGINE, accounts=(said,), title="The workflow", state="failed")

    def rerun(ids: Sequence[str]) -> str | None:
        targets = [outputs[one][0] for one in ids if outputs.get(one)]
        typed = re.search(r"^  Command: \S*snakemake(.*)", text[:5000], re.MULTILINE)
        options = typed[1].split() if typed and typed[1].startswith(" -") else ["--cores", "all"]
        words = ["snakemake", *(f"./{x}" if x.startswith("-") else x for x in targets), *options]
        return from_folder(folder, shlex.join(words)) if targets else None

    found = [task._replace(is_in=None if is_own else path) for task in tasks.values()]
    return WorkflowRun(ENGINE, found, rerun)


def _task(rule: str, fields: dict[str, str], number: str) -> LoggedJob:
    wildcards = dict(re.findall(r"(\w+)=(.*?)(?=, \w+=|$)", fields.get("wildcards", "")))
    name = f"{rule} ({fields['wildcards']})" if wildcards else rule
    if not (wildcards or "resources" in fields or "reason" in fields) and number:
        name = f"{rule} ({next(iter(_paths(fields.get('output', ''))), f'job {number}')})"
    circumstances = {"rule": rule, **wildcards}
    return LoggedJob(name, title=f"Rule {name}", state="completed", circumstances=circumstances)


def _failed(
    task: LoggedJob, said: SaidOfJob, files: tuple[str, ...], message: str | None
) -> LoggedJob:
    def blank(found: re.Match[str]) -> str:
        return "\n" * found[0].count("\n")

    shell = _SHELL_FAILED.search(said.text)
    status = shell and (int(shell[1]) if shell[1] else 128 + int(shell[2]))
    text = _CHATTER.sub(blank, _SHELL_FAILED.sub(blank, said.text))
    if message not in (None, "None"):
        text += f"\n\n{message}"
    # Beside its own log, the rest is mostly what other jobs printed meanwhile.
    is_needed = text.strip() and (not files or not shell)
    return task._replace(
        state="failed",
        status=status or None,
        files=files,
        accounts=(said._replace(text=text),) if is_needed else (),
        notes=(f"Its log is {shown(files[0])}",) if files else (),
    )


def _paths(field: str) -> list[str]:
    return [path for path in re.sub(r" \([^()]*(?:\(s\)[^()]*)?\)", "", field).split(", ") if path]
