"""What was missing or wrong before the program could work: commands, libraries, files, modules."""

import errno
import os
import shlex
from posixpath import basename, dirname

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.stopped.limits import allocation_failed, limit_reached
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import LaunchFailure
from jobwise.model.job.context import Context
from jobwise.model.text import as_text

_SETUP_COMMANDS = {
    "module": "modules",
    "ml": "modules",
    "conda": "conda",
    "mamba": "conda",
    "micromamba": "conda",
    "source": "source",
}
_SETUP_ADVICE = {
    "modules": "Start the script with `#!/bin/bash -l`, so that `module` is defined in it.",
    "conda": 'Put `source "$(conda info --base)/etc/profile.d/conda.sh"`, with the full path if '
    "need be, before `conda activate`. A script does not read ~/.bashrc.",
    "source": "Start the script with `#!/bin/bash`, or write `.` for `source`: sh lacks it.",
}
_STAGES = {
    "directory": "its directory",
    "input": "its input file",
    "output": "its output file",
    "tmpdir": "its temporary folder",
}
_UNIX_LINE_ENDS = "Convert the script with `sed -i 's/\\r$//' FILE`."


def launch_failed(case: Case, failure: LaunchFailure) -> Finding:
    finding = _launch_failed(case, failure)
    finding.node, finding.place = case.step.node, finding.place or failure.path
    finding.evidence.append(f"{failure.path}: {os.strerror(failure.errno)}")
    return finding


def _cannot_execute(case: Case, failure: LaunchFailure) -> Finding | None:
    if failure.errno == errno.ENOEXEC:
        return bad_interpreter(failure.path, None)
    if failure.interpreter is not None:
        return bad_interpreter(failure.path, failure.interpreter)
    if failure.errno in (errno.ENOENT, errno.ENOTDIR):
        return command_not_found(case, failure.path)
    return not_executable(failure.path) if failure.errno in (errno.EACCES, errno.EPERM) else None


def _launch_failed(case: Case, failure: LaunchFailure) -> Finding:
    path, code = failure.path, failure.errno
    what = f"{_STAGES[failure.stage]}, {path}," if failure.stage in _STAGES else path
    if code in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(case, "it", path, quota=code == errno.EDQUOT)
    if failure.stage == "group":
        clause = f"it was submitted in the group {path}, which {case.step.node} cannot give it"
        advice = "Submit it again, or have yourself made a member of that group there."
        return Finding(Cause.PERMISSION_DENIED, clause, advice=[advice])
    if code == errno.ENOMEM:
        return allocation_failed(case, "it")
    if code in (errno.EAGAIN, errno.EMFILE):
        return limit_reached(case, "nproc" if code == errno.EAGAIN else "nofile", "it")
    if code == errno.E2BIG:
        advice = "Pass the list in a file, or split it with `--each-line`."
        return Finding(
            Cause.RESOURCE_LIMIT, "its arguments and variables are too long", advice=[advice]
        )
    if failure.stage == "command":
        if finding := _cannot_execute(case, failure):
            return finding
    elif code in (errno.ENOENT, errno.ENOTDIR):
        if failure.stage == "output":
            advice = f"Create it first, with `mkdir -p {dirname(path)}`."
            clause = f"the folder of its output file, {path}, does not exist"
            return Finding(Cause.MISSING_FILE, clause, advice=[advice])
        advice = "Check the path, and that this node has the file system that it is on."
        return Finding(
            Cause.MISSING_FILE, f"{what} does not exist on {case.step.node}", advice=[advice]
        )
    elif code in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR):
        reason = {errno.EROFS: "is on a read-only file system", errno.EISDIR: "is a folder"}
        return Finding(
            Cause.PERMISSION_DENIED,
            f"{what} {reason.get(code, 'is not open to ' + _user(case))}",
            advice=[f"Choose another path, or see what bars it with `namei -l {path}`."],
        )
    return Finding(Cause.UNKNOWN, f'{what} could not be opened: "{os.strerror(code)}"')


def _user(case: Case) -> str:
    context = case.step.context
    return f"user {context.user}" if context and context.user else "its user"


def command_not_found(case: Case, name: str | None) -> Finding:
    if name is None:
        advice = "Check the program's path after mpirun, and that it is executable on every node."
        return Finding(
            Cause.COMMAND_NOT_FOUND, "mpirun could not find the program", advice=[advice]
        )
    if name.endswith(("\r", "\\r", "\\r'")):
        return Finding(
            Cause.BAD_INTERPRETER, "the script has Windows line ends", advice=[_UNIX_LINE_ENDS]
        )
    if name in _SETUP_COMMANDS:
        advice = _SETUP_ADVICE[_SETUP_COMMANDS[name]]
        clause = f"`{name}` is not defined in the job's shell"
        return Finding(Cause.ENVIRONMENT_SETUP, clause, place=name, advice=[advice])
    finding = Finding(Cause.COMMAND_NOT_FOUND, f"the command {name} was not found", place=name)
    shell = case.evidence.submitter
    known = (
        [p.path for p in shell.resolved_programs() if p.name == name and p.path] if shell else []
    )
    if known:
        finding.notes.append(f"Your shell found it at {known[0]}.")
        finding.advice.append(f"Give that full path, or put {dirname(known[0])} on the job's PATH.")
    elif "/" in name:
        finding.advice.append(f"Check the path{_relative_to(case, name)}.")
    else:
        finding.advice.append(
            f"Check its spelling, and load or install it. If it is in this folder, write ./{name}."
        )
    return finding


def bad_interpreter(script: str | None, interpreter: str | None) -> Finding:
    finding = Finding(Cause.BAD_INTERPRETER, "", place=interpreter or script)
    path, script = shlex.quote(script or "FILE"), script or "the script"
    if interpreter is None:
        finding.clause = f"{script} is not a program that this machine can run"
        finding.advice.append(f"See what it is with `file {script}`: it may be for another CPU.")
    elif interpreter.endswith(("\r", "\\r", "^M")):
        finding.clause = f"{script} has Windows line ends, which spoil its #! line"
        finding.advice.append(_UNIX_LINE_ENDS.replace("FILE", path))
    elif basename(interpreter).startswith("ld"):
        finding.clause = f"{script} needs the loader {interpreter}, which this machine lacks"
        finding.advice.append("It was built for another system: rebuild it here.")
    else:
        finding.clause = f"{script} names {interpreter} in its #! line, and that cannot be run"
        finding.advice.append("Correct the first line, or install or load that interpreter.")
    return finding


def not_executable(path: str) -> Finding:
    return Finding(
        Cause.PERMISSION_DENIED,
        f"{path} may not be executed",
        place=path,
        advice=[f"Run `chmod +x {path}`. If it has that, see whether its disk is mounted noexec."],
    )


def permission_denied(case: Case, who: str, path: str | None) -> Finding:
    look = f"See what bars {_user(case)} with `namei -l {path or 'PATH'}`"
    return Finding(
        Cause.PERMISSION_DENIED,
        f"{who} was refused access to {path or 'a file'}",
        place=path,
        advice=[f"{look}, or use another place, such as $TMPDIR."],
    )


def missing_file(case: Case, who: str, path: str | None) -> Finding:
    return Finding(
        Cause.MISSING_FILE,
        f"{who} could not find {path or 'a file'}",
        place=path and basename(path),
        advice=[f"Check the path{_relative_to(case, path or '')}, and that this node can see it."],
    )


def _relative_to(case: Case, path: str) -> str:
    context = case.step.context
    if path.startswith("/") or not context or not context.cwd:
        return ""
    return f" (the job starts in {as_text(context.cwd)})"


def disk_full(case: Case, who: str, path: str | None, *, quota: bool = False) -> Finding:
    full = case.step.full_filesystems
    where = path or (full[0].path if full else None)
    reason = "your disk quota is used up" if quota else "the disk is full"
    finding = Finding(
        Cause.DISK_FULL, f"{who} could not write{f' to {where}' if where else ''}: {reason}"
    )
    for place in full:
        lacks = "no free inodes" if place.free_inodes == 0 else f"{place.free_bytes:,} bytes free"
        finding.evidence.append(f"{place.path} had {lacks} when the job ended.")
    check = "quota -s" if quota else f"df -h {where or '.'}"
    finding.advice.append(f"Free some room (see `{check}`), or write somewhere else.")
    return finding


def unresolved_library(case: Case) -> Finding | None:
    """The finding for a library that the loader missed, worked out without any output."""
    context = case.step.context
    for program in context.resolved_programs() if context else ():
        for library in program.libraries:
            if library.path is None:
                return missing_library(case, basename(program.name), library.name)
    return None


def missing_library(case: Case, who: str, name: str) -> Finding:
    clause = f"{who} needs the library {name}, which was not found"
    finding = Finding(Cause.MISSING_LIBRARY, clause, place=name)
    shell, job = case.evidence.submitter, case.step.context
    found = shell.find_library(name) if shell else None
    if found and found.path:
        folder = dirname(found.path)
        how = ", through LD_LIBRARY_PATH" if found.found_by == "LD_LIBRARY_PATH" else ""
        finding.notes.append(f"Your shell found it at {found.path}{how}.")
        if how and folder not in _library_path(job):
            finding.advice.append(f"Give the job `LD_LIBRARY_PATH={folder}`, with --env or export.")
        else:
            finding.advice.append(
                f"Check that {case.step.node or 'the node'} has {folder}, and that no script"
                f" resets "
                "LD_LIBRARY_PATH."
            )
    else:
        finding.advice.append(
            "Load the module or environment that it was built with, or add the library's folder "
            "to LD_LIBRARY_PATH."
        )
    if job:
        programs = job.resolved_programs()
        others = {x.name for p in programs for x in p.libraries if not x.path} - {name}
        if others:
            finding.notes.append(f"Also missing: {', '.join(sorted(others))}.")
    return finding


def _library_path(context: Context | None) -> list[str]:
    value = context.env.get(b"LD_LIBRARY_PATH", b"") if context else b""
    return [entry.rstrip("/") for entry in as_text(value).split(":")]


def library_mismatch(case: Case, who: str, library: str, problem: str) -> Finding:
    finding = Finding(Cause.LIBRARY_MISMATCH, "", place=basename(library))
    shell, job = case.evidence.submitter, case.step.context
    if problem.startswith("undefined symbol: "):
        symbol = problem.removeprefix("undefined symbol: ").rstrip(",")
        finding.clause = f"{basename(library)} needs the symbol {symbol}, which no library has"
    else:
        finding.clause = f"{who} got the wrong {basename(library)} ({problem})"
    if "GLIBC_" in problem:
        if job and job.glibc:
            finding.notes.append(f"{case.step.node} has glibc {job.glibc}.")
        finding.advice.append(
            "It was built on a newer system: rebuild it here, or use a container."
        )
        return finding
    found = shell.find_library(basename(library)) if shell else None
    if found and found.path != library and "/" in library:
        finding.notes.append(f"Your shell uses {found.path}; the job got {library}.")
    finding.advice.append(
        "Put the libraries that it was built with first on LD_LIBRARY_PATH, or rebuild it against "
        "these. `ldd` shows which it gets."
    )
    return finding


def missing_module(case: Case, language: str, name: str) -> Finding:
    if language == "Perl":
        name = name.removesuffix(".pm").replace("/", "::")
    finding = Finding(
        Cause.MISSING_MODULE, f"{language} could not find the module {name}", place=name
    )
    if language != "Python":
        where = "PERL5LIB" if language == "Perl" else "R_LIBS"
        finding.advice.append(f"Install it, load its environment in the job, or add it to {where}.")
        return finding
    used = _python(case.step.context)
    if used:
        finding.notes.append(f"The job ran {used}.")
    finding.advice.append(
        f"Activate the environment that has {name.partition('.')[0]} before Python starts, or "
        f"install it with `{used or 'python'} -m pip install ...`."
    )
    return finding


def _python(context: Context | None) -> str | None:
    programs = context.resolved_programs() if context else ()
    paths = (program.interpreter_path or program.path or "" for program in programs)
    return next((path for path in paths if basename(path).startswith("python")), None)


def setup_failed(tool: str, subject: str | None) -> Finding:
    if tool == "script":
        clause = f"the set-up script {subject} does not exist"
        advice = "Correct its path, and check that this node can see it."
    elif tool == "modules":
        clause = (
            f"the module {subject} could not be loaded" if subject else "a `module load` failed"
        )
        advice = f"See what this node offers with `module avail {subject or ''}".rstrip() + "`."
    elif subject:
        clause = f"the conda environment {subject} does not exist"
        advice = "See the names with `conda env list`."
    else:
        clause, advice = "`conda activate` is not set up in the job's shell", _SETUP_ADVICE["conda"]
    return Finding(Cause.ENVIRONMENT_SETUP, clause, place=subject or tool, advice=[advice])


def shared_memory_full(who: str) -> Finding:
    return Finding(
        Cause.DISK_FULL,
        f"{who} ran out of shared memory: /dev/shm is full",
        place="/dev/shm",
        advice=[
            "Data loaders pass their batches through /dev/shm: lower `num_workers`, "
            "`prefetch_factor` or the batch size, or enlarge it (see `df -h /dev/shm`)."
        ],
    )
