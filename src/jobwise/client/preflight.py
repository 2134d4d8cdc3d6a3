"""Finds at submit what would stop a job from starting, so that nobody waits to learn of it."""

import errno
import os
from collections.abc import Iterator, Sequence

from jobwise.context.command import find_command, find_runtime
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Waiting
from jobwise.model.job.placeholders import PLACEHOLDER
from jobwise.model.job.spec import DISCARD, JobSpec
from jobwise.model.job.task import Task
from jobwise.model.text import as_text, first_few


def preflight(spec: JobSpec, items: Sequence[bytes] = ()) -> list[str]:
    """Checks a job's paths, and returns warnings. One that no earlier job can make is an error."""
    problems = list(_path_problems(spec))
    if problems and not (spec.after or spec.hold):
        from jobwise.model.secrets.hiding import hidden, sources_of

        raise InvalidRequest(*hidden(problems[0].args, *sources_of(spec)))
    warnings = [problem.message for problem in problems]
    warnings += _sweep_warnings(spec, bool(items))
    if spec.site.on:  # what is missing here may well be there
        return warnings
    warnings += container_warnings(spec)
    command = spec.argv[0]
    # `run` is about to say so itself, and a placeholder is not the real name.
    if not (spec.attach or spec.after or spec.container or b"{" in command):
        found = find_command(command, spec.cwd, spec.env)
        if found is None or not os.path.exists(os.path.join(spec.cwd, found)):
            warnings.append(f"The command {as_text(command)} was not found.")
    if substitution := next((word for word in spec.argv if word.startswith(b"/dev/fd/")), None):
        warnings.append(f"{as_text(substitution)} is this shell's, and the job cannot open it.")
    if spec.submitter.uses_cuda and not spec.resources.gpus:
        warnings.append("The program uses CUDA, but the job will see no GPU. Add --gpus 1.")
    return warnings


def misfit_text(why: Waiting) -> str:
    return f"The job can never start: {why.detail}. `jobwise nodes` shows what there is."


def container_warnings(spec: JobSpec) -> list[str]:
    if spec.container is None or find_runtime(spec.cwd, spec.env, spec.submitter.env):
        return []
    return ["A container needs Apptainer, which is not on the PATH here."]


def _sweep_warnings(spec: JobSpec, has_items: bool) -> Iterator[str]:
    """A parameter that nothing names is most likely misspelt."""
    text = b" ".join((*spec.argv, spec.stdout or b""))
    named = {b"{%s}" % axis.name.encode() for axis in spec.grid} | {b"{index}"}
    if columns := [axis.name for axis in spec.grid if axis.is_column]:
        for mark in dict.fromkeys(x for x in PLACEHOLDER.findall(text) if x not in named):
            yield f"{as_text(mark)} is left as it is. The columns are {first_few(columns, 12)}."
    for axis in (one for one in spec.grid if not one.is_column):
        if (
            b"{%s}" % axis.name.encode() not in PLACEHOLDER.findall(text)
            and axis.variable not in text
        ):
            variable = as_text(axis.variable)
            yield f"The command has no {{{axis.name}}}, so it gets that only as {variable}."
    for mark, is_filled in ((b"{index}", spec.array), (b"{item}", has_items)):
        if not is_filled and mark in PLACEHOLDER.findall(b" ".join(spec.argv)):
            option = "--array" if mark == b"{index}" else "--each-line"
            yield f"{as_text(mark)} is left as it is, since the job has no {option}."
    if has_items and b"{}" in spec.argv and b"{item}" not in text:
        yield "{} is left as it is. Write {item} for the line."


def _path_problems(spec: JobSpec) -> Iterator[InvalidRequest]:
    if reason := _unusable_folder(spec.cwd, os.X_OK):
        yield InvalidRequest(f"Cannot start in the directory {as_text(spec.cwd)}: {reason}.")
        return
    if spec.container and os.path.isabs(spec.container) and not os.path.exists(spec.container):
        yield InvalidRequest(
            f"There is no image at {as_text(spec.container)}.",
            "Name a .sif file, or a URI such as docker://python:3.12.",
        )
    default = None if spec.attach else b"jobwise-%j.out"
    first_task = Task(spec, 0).named_outputs()
    for pattern, first in zip((spec.stdout or default, spec.stderr), first_task, strict=True):
        if pattern is None or pattern == DISCARD or b"%" in os.path.dirname(pattern):
            continue
        if first and PLACEHOLDER.search(os.path.dirname(pattern)):
            pattern = first
        path = os.path.join(spec.cwd, pattern)
        folder = os.path.dirname(path)
        if os.path.isdir(path):
            reason = os.strerror(errno.EISDIR)
        elif os.path.exists(path):
            reason = None if os.access(path, os.W_OK) else os.strerror(errno.EACCES)
        else:
            reason = _unusable_folder(folder, os.W_OK | os.X_OK)
        if reason:
            fix = "Choose" if os.path.isdir(folder) else f"Create {as_text(folder)}, or choose"
            yield InvalidRequest(
                f"Cannot write the output to {as_text(path)}: {reason}.",
                f"{fix} another path with --output.",
            )


def _unusable_folder(path: bytes, access: int) -> str | None:
    try:
        os.stat(os.path.join(path, b"."))
    except OSError as error:
        return error.strerror
    if os.access(path, access):
        return None
    return os.strerror(errno.EROFS if os.statvfs(path).f_flag & os.ST_RDONLY else errno.EACCES)
