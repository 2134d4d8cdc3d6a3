"""Reads a job file of any dialect."""

import contextlib
import os
import re
from collections.abc import Sequence

from jobwise.dialects import source
from jobwise.dialects.options import Flag
from jobwise.dialects.script import PREFIXES, directives, language_of, read_script
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import DIALECTS, JobFile, JobFileError
from jobwise.model.job.spec import Dialect

_FLAGS = re.IGNORECASE | re.MULTILINE
_QUEUE = re.compile(r"^[ \t]*queue(?:[ \t]*$|[ \t]+[^=\s])", _FLAGS)
_SUBMIT_KEY = re.compile(r"^[ \t]*(?:(?:executable|universe)[ \t]+=|include[ \t]*:)", _FLAGS)
_ASSIGNMENT = re.compile(r"^[ \t]*[\w.+]+[ \t]*=", _FLAGS)
_DAG = re.compile(
    r"^[ \t]*(?:(?:JOB|SPLICE|FINAL|SUBDAG[ \t]+EXTERNAL|SUBMIT-DESCRIPTION)"
    r"[ \t]+[^=\s]+[ \t]+[^=\s]|PARENT[ \t].*[ \t]CHILD[ \t])",
    _FLAGS,
)


def read_file(
    path: str,
    submitter: Context,
    *,
    dialect: Dialect | None = None,
    arguments: Sequence[str] = (),
    run_commands: bool = False,
) -> JobFile:
    """Read `path`, which starts at the submitter's directory. See `read_text`."""
    data = source.load(os.path.join(os.fsdecode(submitter.cwd), path))
    return read_text(
        data, path, submitter, dialect=dialect, arguments=arguments, run_commands=run_commands
    )


def read_text(
    data: bytes,
    path: str,
    submitter: Context,
    *,
    dialect: Dialect | None = None,
    arguments: Sequence[str] = (),
    flags: Sequence[Flag] = (),
    run_commands: bool = False,
) -> JobFile:
    """Give a job with its problems, or raise `JobFileError` where there is no job to show.

    `arguments` go to a script; for HTCondor they are `NAME=VALUE` macros. `flags` come from the
    dialect's own option table, and override directives. Only with `run_commands` are the commands
    in an HTCondor file run, as in `queue from CMD |`.
    """
    try:
        text = source.decode(data)
        if dialect not in PREFIXES and (line := _start_of_dag(text)):
            raise JobFileError(
                "This is a DAGMan file, and not one job. `jobwise submit` runs it.", line
            )
        dialect = dialect or _of_agreeing_headers(text, path, submitter) or recognise(text)
        if dialect and dialect not in PREFIXES:
            from jobwise.dialects.htcondor.reader import read_submit_file

            return read_submit_file(text, path, submitter, arguments, run_commands)
        language = language_of(dialect) if dialect else None
        return read_script(text, path, language, submitter, arguments, flags)
    except JobFileError as error:
        problem = error.problem
        raise JobFileError(problem.message, problem.line, source.shown(path)) from error


def _of_agreeing_headers(text: str, path: str, submitter: Context) -> Dialect | None:
    """The first dialect of a file whose headers all ask for the same, or else for nothing."""
    dialects = list(dict.fromkeys(x.dialect for x in directives(text.split("\n")) if not x.late))
    asked: dict[object, Dialect] = {}
    for dialect in dialects if dialects[1:] else ():
        file = read_script(text, path, language_of(dialect), submitter, (), ())
        wanted, tasks = file.spec.resources, len(file.spec.array or ())
        sizes = wanted.total_cpus, wanted.nodes or 1, wanted.memory, wanted.gpus, wanted.time_limit
        if file.errors:
            return None
        if file.lines.keys() - {"shell", "cwd"}:
            asked.setdefault((*sizes, tasks, file.spec.name), dialect)
    return next(iter(asked.values())) if len(asked) == 1 else None


def recognise(text: str) -> Dialect | None:
    """The dialect of a file; None for a plain script."""
    found = list(directives(text.split("\n")))
    # In a shell, `executable = x` would be a command: with `queue`, the #! is only a comment.
    is_headed_so = _SUBMIT_KEY.search(text) and _QUEUE.search(text) and _only_settings(text)
    if not _is_script(text) or (is_headed_so and not found):
        queued = _QUEUE.search(text) and _ASSIGNMENT.search(text)
        lacks_queue = re.search(r"(?im)^executable=", text) and _only_settings(text)
        if ((queued or lacks_queue) and not found) or _SUBMIT_KEY.search(text):
            return next(dialect for dialect in DIALECTS if dialect not in PREFIXES)
    # Lower down, a directive may be part of a script that this one writes.
    heading = [directive for directive in found if not directive.late]
    for directive in heading or found:
        first = (heading or found)[0]
        if directive.dialect != first.dialect:
            raise JobFileError(
                f"The file has both {PREFIXES[first.dialect]} and {PREFIXES[directive.dialect]}"
                f" lines. Choose with --dialect {first.dialect} or --dialect {directive.dialect}.",
                directive.line,
            )
    if not heading and found and "<<" in "\n".join(text.split("\n")[: found[0].line]):
        return None
    return (heading or found)[0].dialect if found else None


def _only_settings(text: str) -> bool:
    code = (line.strip() for line in text.split("\n"))
    return "<<" not in text and all(
        _ASSIGNMENT.match(line) or _QUEUE.match(line) for line in code if line and line[0] != "#"
    )


def _is_script(text: str) -> bool:
    return text.startswith("#!") and "condor_submit" not in text.partition("\n")[0]


def is_dag_file(path: str) -> bool:
    """By its start, as a DAG may be far larger than any other job file."""
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(1 << 18)
        return bool(_start_of_dag(text)) or (path.endswith(".dag") and not _is_script(text))
    return False


def _start_of_dag(text: str) -> int | None:
    if _is_script(text) or not (match := _DAG.search(text)):
        return None
    queue = _QUEUE.search(text)
    return (
        None if queue and queue.start() < match.start() else text.count("\n", 0, match.start()) + 1
    )
