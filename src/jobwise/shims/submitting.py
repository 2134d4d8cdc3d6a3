"""What the five submit commands share."""

import os
import re
import sys
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from jobwise.client.options import as_shell, shell_command, working_directory
from jobwise.client.preflight import misfit_text
from jobwise.context.capture import capture
from jobwise.dialects import source
from jobwise.dialects.description import QUEUE
from jobwise.dialects.options import Flag, Table
from jobwise.dialects.read import read_text
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.ids import JobId
from jobwise.model.job.jobfile import JobFile
from jobwise.model.job.spec import Dialect, JobSpec
from jobwise.model.job.validation import MAX_NAME_LENGTH, check_spec
from jobwise.shims.call import Call, Flags, say
from jobwise.system import procfs
from jobwise.transport.requests import Selection

START_PAUSE = 0.1


def load(path: str | None) -> bytes:
    """Loads a job script. None, or `-`, is the standard input."""
    if path not in (None, "-", "/dev/stdin"):
        return source.load(path or "")
    data = sys.stdin.buffer.read(source.MAX_FILE_SIZE + 1)
    if len(data) > source.MAX_FILE_SIZE:
        raise InvalidRequest("The script is larger than the limit of 4 MiB.")
    return data


def read_job(
    dialect: Dialect,
    data: bytes,
    path: str,
    arguments: Sequence[str],
    flags: Sequence[Flag],
    defaults: dict[bytes, bytes] | None = None,
) -> JobFile:
    """Reads a job from a script and flags. `defaults` are for variables that this shell lacks."""
    here, env = working_directory(), (defaults or {}) | procfs.environment("self")
    file = read_text(
        data,
        path,
        capture((), here, env),
        dialect=dialect,
        arguments=arguments,
        flags=flags,
        run_commands=True,
    ).submitted_with({})
    if file.errors:
        lines = (file.locate(error) if error.line else error.message for error in file.errors)
        raise InvalidRequest("\n".join(lines))
    spec = replace(file.spec, name=file.spec.name[:MAX_NAME_LENGTH])
    if spec.site.queue == QUEUE:  # which the listings show for a job that named none
        spec = replace(spec, site=replace(spec.site, queue=None))
    if not spec.script:  # so that `why` can say where this shell finds the program's libraries
        spec = replace(spec, submitter=capture(spec.argv, here, env))
    return replace(file, spec=spec)


def command_script(line: str) -> tuple[bytes, str, list[str]]:
    """A script that runs a line of shell, and a name and arguments that show it in listings."""
    first, *others = line.split(None, 1) or [""]
    name = os.path.basename(first)
    shown = [name, *others] if re.fullmatch(r"\w[\w.+-]{0,99}", name) else ["sh", line]
    return os.fsencode(f"#!/bin/sh\nset --\n{line}\n"), shown[0], shown[1:]


def for_the_command(spec: JobSpec, options: Table) -> Flags:
    """The flags that are for the command, as -terse and --wait, even if they are directives."""
    known = (
        line for line in spec.site.directives if line.split()[0].split("=")[0] in options.options
    )
    flags: list[Flag] = []
    for line in known:
        name, _, value = line.replace("=", " ", line.startswith("--")).partition(" ")
        flags.append(Flag(options.options[name], name, value.strip("'")))
    return Flags(flags, [])


def submit(call: Call, file: JobFile, *, must_fit: bool = False) -> int:
    """Submits. Warns only people: some clients take all that is printed for the job's id."""
    check_spec(file.spec)
    if os.isatty(2):
        from jobwise.investigate.check import check

        for problem in check(file).problems:
            if problem.severity != "note":
                say(f"{call.name}: warning: {file.locate(problem)}")
    answer = call.pool.submit(file.spec, (), refuse_unsatisfiable=must_fit)
    if answer.unsatisfiable and must_fit:
        raise InvalidRequest(misfit_text(answer.unsatisfiable))
    if answer.unsatisfiable:
        say(f"{call.name}: warning: {misfit_text(answer.unsatisfiable)}")
    return answer.job or 0


def verify(call: Call, file: JobFile) -> None:
    """Raises if the pool would not take it, or could never run it."""
    if misfit := call.pool.try_out(file.spec).unsatisfiable:
        raise InvalidRequest(misfit_text(misfit))


def cancel_unless_starting(call: Call, job: JobId, patience: float = 0) -> None:
    deadline = time.monotonic() + patience
    while (waiting := call.pool.waiting(job)) and (waiting.reason != "starting"):
        if time.monotonic() >= deadline:
            call.pool.change("cancel", Selection((job,)), "because it could not start at once")
            raise InvalidRequest("Unable to allocate resources: Requested nodes are busy")
        time.sleep(START_PAUSE)


def run_interactively(
    call: Call,
    dialect: Dialect,
    name: str,
    flags: Sequence[Flag],
    command: Sequence[str],
    *,
    terminal: bool,
    launcher_words: int = 0,
    on_queued: Callable[[JobId], None] | None = None,
    on_start: Callable[[JobId], None] | None = None,
    on_end: Callable[[JobId], None] | None = None,
) -> int:
    """Runs a job with this command's streams. With no `command`, it is the user's shell."""
    from jobwise.client.attached import run_attached

    spec = read_job(dialect, b"#!/bin/sh\n:\n", name, (), flags).spec
    if spec.array:
        raise InvalidRequest("An interactive job cannot be an array.")
    shell = spec.submitter
    login = [b"-l"] if spec.script and spec.script.login else []
    argv = tuple(map(os.fsencode, command)) or (*shell_command(shell.env), *login)
    seen = {name: shell.env[name] for name in (b"TERM", b"LANG") if name in shell.env}
    submitter = capture(argv[launcher_words:], shell.cwd, shell.env)
    spec = replace(spec, script=None, argv=argv, env=seen | spec.env, submitter=submitter)
    check_spec(spec)
    outcome = run_attached(
        call.pool,
        spec if command else as_shell(spec),
        say=lambda line: say(f"{call.name}: {line}") if os.isatty(2) else None,
        explain=_explain,
        on_queued=on_queued,
        on_start=on_start,
        terminal=terminal,
    )
    if on_end and outcome.job:
        on_end(outcome.job)
    return outcome.status


def _explain(diagnosis: Diagnosis) -> None:
    if os.isatty(2) and diagnosis.cause not in ("ok", "nonzero-exit"):
        from jobwise.render.explanation import explanation_text

        text = explanation_text(diagnosis, color=not os.environ.get("NO_COLOR"))
        print(f"\n{text}", file=sys.stderr)
