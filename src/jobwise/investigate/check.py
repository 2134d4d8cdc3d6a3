"""Finds, before a job waits, what would make it fail when it starts. Nothing is run."""

import os
import re
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from jobwise.context.command import find_command, interpreter_of
from jobwise.context.libraries import resolve_libraries
from jobwise.dialects import patterns
from jobwise.dialects.description import Allocation, Host, describe, script_dialects
from jobwise.dialects.options import MAIL
from jobwise.dialects.runtime import (
    TaskStart,
    is_shell_script,
    makes_output_folders,
    output_patterns,
    prepare,
)
from jobwise.dialects.source import Problems
from jobwise.investigate.check_script import line_seeking_own_folder, syntax_error, unused_ranks
from jobwise.investigate.check_setup import Setup, start_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import DIALECTS, JobFile, Severity
from jobwise.model.job.spec import DISCARD, JobSpec
from jobwise.model.text import as_text
from jobwise.notify.settings import ME, can_mail, load_settings

if TYPE_CHECKING:
    from jobwise.investigate.script_needs import Need

CHECKED_TASKS = 50  # the first ones, and the last
MAX_FINDINGS = 20

_PLACEHOLDER = b"/nonexistent"  # for the attempt's folder
_SOME_JOB = 918_273  # stands for the id that the job has yet to get
_LAUNCHERS = "|".join(name for dialect in DIALECTS for name in describe(dialect).launchers)
_SITE_LAUNCHER = re.compile(rb"\s*(?:(?:time|exec)\s+)?(%s)\s" % _LAUNCHERS.encode())

# How grave, the field of the spec or the line that it concerns, and the message.
Finding = tuple[Severity, str | int, str]
_LAUNCH = re.compile(rb"^[^#\n]*\bmpi(?:run|exec)\b(.*)", re.MULTILINE)
_HOSTS = re.compile(
    rb"""\s(?:--?(?:hostfile|machinefile|hosts?)|-f|-H)[ =]+["']?([^\s"'$]+)(?:["'\s]|$)"""
)


def this_shell() -> Context:
    """As much of the context as reading a job file needs. Unlike `capture`, it works on macOS."""
    user = os.environ.get("USER") or os.environ.get("LOGNAME")
    return Context(os.uname().nodename, os.getcwdb(), dict(os.environb), user=user)


def _with_mail(file: JobFile) -> JobFile:
    """A file may be somebody else's, so its owner is told if the mail goes to another address."""
    about_mail = [one for one in file.problems if MAIL in one.message]
    shell = file.spec.submitter
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in shell.env.items()}
    if not (about_mail and can_mail(env)):
        return file
    problems = [one for one in file.problems if one not in about_mail]
    for to in (one.to for one in file.spec.notify if one.by_directive):
        is_own = to in (ME, load_settings(env).to) or to.partition("@")[0] == shell.user
        message = f"Mail about the job, with lines of its output, goes to {to}."
        severity: Severity = "note" if is_own else "warning"
        problems.append(replace(about_mail[-1], severity=severity, message=message))
    return replace(file, problems=tuple(problems))


def check(file: JobFile) -> JobFile:
    """`file`, with the problems that this machine's files show added to its own."""
    file = _with_mail(file)
    if file.spec.site.on:  # where the site's own requests do have an effect
        kept = (x for x in file.problems if not (x.severity == "note" and "here" in x.message))
        file = replace(file, problems=tuple(kept))
    spec = file.spec
    if spec.condor and (file.errors or not spec.condor.batches):
        return file  # its tasks cannot be expanded
    findings: dict[Finding, None] = {}
    programs: set[bytes] = set()
    for index in _indices(spec):
        try:
            launch = prepare(spec, Allocation(_SOME_JOB, index, (Host("node", 1),), _PLACEHOLDER))
            findings |= dict.fromkeys(_paths(spec, launch))
            if launch.argv[0] not in programs:
                programs.add(launch.argv[0])
                findings |= dict.fromkeys(_programs(spec, launch))
        except InvalidRequest as error:
            findings["error", "", f"Task {index}: {error}"] = None
    findings |= dict.fromkeys(_expectations(spec))
    report = Problems()
    for severity, where, message in list(findings)[:MAX_FINDINGS]:
        report.line = where if isinstance(where, int) else file.lines.get(where)
        # What is missing now may be made by the time that such a job starts.
        later = severity == "error" and (spec.after or spec.hold)
        shown = re.sub(rf"0*{_SOME_JOB}(?:[0-9]{{7}})?", "<job>", message)
        report.add("warning" if later else severity, shown)
    problems = sorted((*file.problems, *report.problems()), key=lambda problem: problem.line or 0)
    return msgspec.structs.replace(file, problems=tuple(problems))


def _indices(spec: JobSpec) -> list[int | None]:
    if not spec.array:
        return [None]
    size = len(spec.array)
    return [spec.array.index_at(at) for at in sorted({*range(min(size, CHECKED_TASKS)), size - 1})]


def _paths(spec: JobSpec, launch: TaskStart) -> Iterator[Finding]:
    if not os.path.isdir(launch.origin):
        yield "error", "cwd", f"The job's directory {as_text(launch.origin)} does not exist."
        return
    outputs = {"stdout": launch.stdout, "stderr": launch.stderr, "event_log": launch.event_log}
    if launch.stderr == launch.stdout:
        del outputs["stderr"]
    for field, path in outputs.items():
        for severity, message in _output(spec, path) if path and path != DISCARD else ():
            yield severity, field, message
    if launch.stdin and (trouble := _unreadable(launch.stdin)):
        yield "error", "stdin", f"The standard input {trouble}"
    for name in launch.transfer.inputs if launch.transfer else ():
        if trouble := _unreadable(os.path.join(launch.origin, name)):
            yield "error", "inputs", f"The input {trouble}"


def _output(spec: JobSpec, path: bytes) -> Iterator[tuple[Severity, str]]:
    folder = found = os.path.dirname(path)
    while not os.path.lexists(found):
        found = os.path.dirname(found)
    absent = f"The output directory {as_text(folder)} does not exist"
    may_write = os.path.isdir(found) and os.access(path if os.path.exists(path) else found, os.W_OK)
    if os.path.isdir(path):
        yield "error", f"The output {as_text(path)} is a folder."
    elif found != folder and not (may_write and makes_output_folders(spec)):
        yield "error", f"{absent}. Create it first."
    elif not may_write:
        yield "error", f"You cannot write the output in {as_text(folder)}."
    elif found != folder and b"%d" % _SOME_JOB not in os.path.relpath(folder, found).split(b"/")[0]:
        yield "warning", f"{absent}. jobwise makes it, but not every scheduler does."


def _unreadable(path: bytes) -> str | None:
    if not os.path.exists(path):
        return f"{as_text(path)} does not exist."
    return None if os.access(path, os.R_OK) else f"{as_text(path)} cannot be read."


def _programs(spec: JobSpec, launch: TaskStart) -> Iterator[Finding]:
    if spec.container:  # its programs and libraries are in the image
        if b"://" not in spec.container and (trouble := _unreadable(spec.container)):
            yield "error", "container", f"The container image {trouble}"
        return
    if not spec.script:
        sent = launch.transfer.executable if launch.transfer else None
        path = sent or launch.argv[0]
        if not os.path.isfile(path):
            yield "error", "argv", f"The executable {as_text(path)} does not exist."
        else:
            for severity, message in _program(path, launch.origin, spec, launch, copied=bool(sent)):
                yield severity, "argv", message
        return
    interpreter = spec.script.interpreter
    if not os.path.isfile(os.path.join(launch.cwd, interpreter[0])):
        where: str | int = 1 if interpreter[0] in spec.script.text.partition(b"\n")[0] else "shell"
        # A file is often checked on another machine than the one that it runs on.
        yield "warning", where, f"The interpreter {as_text(interpreter[0])} does not exist."
    elif os.path.basename(interpreter[0]) == b"env" and re.fullmatch(rb"[\w.]+", interpreter[-1]):
        name = interpreter[-1]
        if not find_command(name, launch.cwd, launch.env):
            yield "warning", 1, f"The interpreter {as_text(name)} is not on the job's PATH."
    if is_shell_script(spec.script):
        if wrong := syntax_error(spec.script.text, interpreter):
            yield "warning", wrong[0], f"The shell cannot read this: {wrong[1]}"
        yield from _script_body(spec, launch, spec.script.text)


def _script_body(spec: JobSpec, launch: TaskStart, script: bytes) -> Iterator[Finding]:
    if not find_spec("tree_sitter_bash"):  # it has no wheel for POWER
        return
    from jobwise.investigate.script_needs import needs_of

    names = ("HOME", "USER", *(x.names.submit_directory for x in script_dialects().values()))
    variables = {n: os.fsdecode(launch.env[n.encode()]) for n in names if n.encode() in launch.env}
    setup, called = Setup(spec.submitter), [script]
    for need in needs_of(script, os.fsdecode(launch.cwd), variables):
        path = os.path.join(need.cwd, need.name)
        if need.kind == "program":
            messages = list(_started(spec, launch, need))
        elif need.kind == "module":
            messages = list(setup.about_module(need.name, same_search=need.same_search))
        elif need.kind == "environment" and "/" not in need.name:
            messages = [] if need.may_be_made else list(setup.about_environment(need.name))
        else:
            trouble = not need.may_be_made and _unreadable(os.fsencode(path))
            messages = [f"The {need.kind} {trouble}"] if trouble else []
        if need.kind == "sourced file":
            setup.note_sourced(path if need.name else None)
        if need.kind in ("program", "script", "sourced file") and len(called) < MAX_FINDINGS:
            called.append(start_of(os.fsencode(path)))
        yield from (("warning", need.line, message) for message in messages)
    if message := unused_ranks(spec, b"\n".join(called)):
        yield "warning", "nodes" if (spec.resources.nodes or 1) > 1 else "ranks", message


def _started(spec: JobSpec, launch: TaskStart, need: "Need") -> Iterator[str]:
    name, cwd, shell = os.fsencode(need.name), os.fsencode(need.cwd), spec.submitter
    if (
        re.fullmatch(_LAUNCHERS, need.name)
        or need.name in _stand_ins(spec)
        or not (need.same_search or b"/" in name)
    ):
        return
    if b"BASH_FUNC_%s%%%%" % name in launch.env:  # a function that the shell exports
        return
    path = find_command(name, cwd, launch.env)
    elsewhere = find_command(name, shell.cwd, shell.env)
    if path:
        is_settled = need.same_search and not need.may_be_made
        found = _program(path, cwd, spec, launch, copied=False) if is_settled else ()
        yield from (message for _, message in found)
    elif elsewhere and b"/" not in name:
        yield f"{need.name} is on your PATH, but not on the job's."
    elif elsewhere:
        yield f"{need.name} is in this directory, but the job runs it in {need.cwd}."
    elif not need.may_be_made:
        yield f"The program {need.name} was not found."


def _program(
    path: bytes, cwd: bytes, spec: JobSpec, launch: TaskStart, *, copied: bool
) -> Iterator[tuple[Severity, str]]:
    name = as_text(path)
    if not copied and not os.access(path, os.X_OK):
        yield "error", f"{name} is not executable. Run chmod +x on it."
    interpreter = interpreter_of(path)
    if interpreter and interpreter.endswith(b"\r"):
        yield "error", f"{name} has Windows line ends, so it cannot start. Run dos2unix on it."
    elif interpreter and not os.path.exists(os.path.join(cwd, interpreter)):
        yield "error", f"{name} needs the interpreter {as_text(interpreter)}, which does not exist."
    brought = {os.path.basename(item) for item in launch.transfer.inputs} if launch.transfer else ()
    missing = [
        library.name
        for library in resolve_libraries(path, cwd, launch.env)
        if not library.path and os.fsencode(library.name) not in brought
    ]
    shell = spec.submitter
    in_shell = (
        {lib.name: lib.path for lib in resolve_libraries(path, shell.cwd, shell.env)}
        if missing
        else {}
    )
    for library in missing:
        if found := in_shell.get(library):
            advice = (
                describe(spec.dialect).export_advice if spec.dialect else "Set it in the script"
            )
            message = (
                f"{name} needs {library}, which your shell finds in {os.path.dirname(found)}"
                f" through LD_LIBRARY_PATH. The job will not get that. {advice}."
            )
            yield "warning", message
        else:
            yield "warning", f"{name} needs the library {library}, which was not found."


def _expectations(spec: JobSpec) -> Iterator[Finding]:
    """Requests that work, but probably not as their author expects."""
    stdout = output_patterns(spec)[0]
    shared = spec.array and len(spec.array) > 1 and stdout != DISCARD
    overwrites = spec.script and not spec.append_stdout
    if shared and overwrites and stdout and not patterns.differs_by_task(stdout):
        yield "warning", "stdout", "Every task of the array overwrites the same output file."
    if spec.script and spec.dialect and (line := line_seeking_own_folder(spec.script.text)):
        message = (
            f"As under {describe(spec.dialect).title}, the job runs a copy of the script, so the"
            " script's own path does not lead to this folder."
            f" Use ${script_dialects()[spec.dialect].names.submit_directory}."
        )
        yield "warning", line, message
    yield from _unused_tasks(spec)
    for line, text in enumerate(spec.script.text.splitlines() if spec.script else (), 1):
        launcher = _SITE_LAUNCHER.match(text)
        if launcher and not spec.site.on and (name := as_text(launcher[1])) not in _stand_ins(spec):
            message = f"This job has no {name}. Start ranks with mpirun, and one process directly."
            yield "warning", line, message
    for field, message in parallel_traps(spec):
        yield "warning", field, message


def _unused_tasks(spec: JobSpec) -> Iterator[Finding]:
    """Slurm sets that variable only with -c, so with -n the threads get no number."""
    text, wanted = spec.script.text if spec.script else b"", spec.resources
    is_set = b"SLURM_CPUS_PER_TASK" in spec.env or re.search(rb"cpus-per-task|\s-c\s*\d", text)
    if spec.dialect == "slurm" and wanted.total_ranks > 1 and wanted.cpus == 1 and not is_set:
        for line, code in enumerate(text.split(b"\n"), 1):
            if re.match(rb"[^#]*\$(?:SLURM_CPUS_PER_TASK\b|\{SLURM_CPUS_PER_TASK\})", code):
                message = "SLURM_CPUS_PER_TASK is empty without --cpus-per-task. Was -c meant?"
                yield "warning", line, message
                return


def _stand_ins(spec: JobSpec) -> Collection[str]:
    """The scheduler's commands that the job will find on its PATH, as ours."""
    scheduler = describe(spec.dialect) if spec.dialect else None
    return scheduler.command_modules() if scheduler and scheduler.has_srun else ()


def parallel_traps(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """Mistakes with HTCondor's parallel universe, each with the spec's field that it is about."""
    nodes = spec.resources.ranks or 1
    if not (spec.condor and spec.condor.parallel and nodes > 1):
        return
    hosts, index = (Host("node", 1),) * nodes, 0 if spec.array else None
    first, second = (prepare(spec, Allocation(0, index, hosts, b"/", node)) for node in (0, 1))
    if first.stdout and first.stdout == second.stdout != DISCARD:
        yield "stdout", "Every node writes to the same output file. Put $(Node) in its name."
    program = (first.transfer and first.transfer.executable) or first.argv[0]
    text = start_of(os.path.join(first.origin, program))
    text += b"\n" + b" ".join([os.path.basename(program), *first.argv[1:]])
    if not (launch := _LAUNCH.search(text.replace(b"\\\n", b" "))):
        return
    if b"_CONDOR_PROCNO" not in text and first.argv == second.argv:
        message = (
            f"Every node runs this, so mpirun starts {nodes} times, and the job ends with node 0's."
            ' Begin the script with: [ "$_CONDOR_PROCNO" = 0 ] || exit 0'
        )
        yield "argv", message
    if fixed := _HOSTS.search(launch[1]):
        message = (
            f"mpirun has a fixed host file or list, {os.fsdecode(fixed[1])}, but the job may get"
            " other nodes, and a host outside them is refused. A plain mpirun uses the job's own."
        )
        yield "argv", message
