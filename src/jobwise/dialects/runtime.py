"""How one task of a job file starts: its command, variables, host files and output names.

`prepare` opens no file. Its caller writes `files`, stages `transfer`, and runs.
"""

import os
import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from jobwise.dialects import patterns, stand_ins
from jobwise.dialects.description import Allocation, TaskPaths, describe, own_outputs, user_of
from jobwise.dialects.draft import DEFAULT_PATH
from jobwise.model.job.spec import DISCARD, JobSpec, Script, Transfer

STEPS_VARIABLE = "SLURM_JOB_STEP_FILE"  # in which the job's `srun`s share out its CPUs
_BOURNE_SHELLS = (b"bash", b"zsh", b"ksh", b"sh", b"dash")
_SHELL = re.compile(rb"\b(?:ba|k|z|da)?sh\b")
_OWN_PATH = re.compile(rb"\$\{?0|BASH_SOURCE")


class TaskStart(NamedTuple):
    """How a task starts. Paths are absolute. A stream that is None goes to the attached `run`."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]
    stdin: bytes | None
    stdout: bytes | None
    stderr: bytes | None  # equal to `stdout`: open it once
    files: dict[bytes, bytes]  # to write first, by path, with the folders that they need
    origin: bytes  # where `transfer` takes its files from and brings them back to
    transfer: Transfer | None  # if set, `cwd` is its scratch directory
    event_log: bytes | None


def prepare(spec: JobSpec, at: Allocation) -> TaskStart:
    """How a task starts, for a job with a `dialect` or a `script`."""
    if spec.condor:
        from jobwise.dialects.htcondor.tasks import task_spec

        spec = task_spec(spec, at.job, at.index, at.rank)
    argv, cwd, env, files = spec.argv, spec.cwd, dict(spec.env), {}
    stdin, stdout, stderr = (
        pattern and _path(pattern, spec, at) for pattern in (spec.stdin, *output_patterns(spec))
    )
    script, commands = _script_path(spec, at), None
    if spec.dialect and at.stand_ins and describe(spec.dialect).has_srun:
        commands = os.path.join(at.folder, b".commands")
        for name, text in stand_ins.folder_of(spec.dialect).items():
            files[os.path.join(commands, name.encode())] = text
        env[b"PATH"] = commands + b":" + env.get(b"PATH", DEFAULT_PATH)
        env[STEPS_VARIABLE.encode()] = os.path.join(at.folder, b".steps")
    if spec.script:
        if not at.original:
            files[script] = spec.script.text
        argv = (*spec.script.interpreter, script, *argv[1:])
        if spec.script.login:
            argv = _through_login_shell(argv, env.get(b"SHELL", b""), commands)
    transfer = spec.condor.transfer if spec.condor else None
    if transfer and (transfer.always or not at.shared_files):
        cwd = os.path.join(at.folder, b"scratch.%d" % at.slot if at.slot else b"scratch")
        if transfer.executable:
            argv = (os.path.join(cwd, os.path.basename(transfer.executable)), *argv[1:])
    else:
        transfer = None
    if spec.dialect:
        hosts = os.path.join(at.folder, b".hosts")
        paths = TaskPaths(script, hosts, stdout, stderr, cwd if transfer else at.folder)
        variables, host_lines = describe(spec.dialect).variables(spec, at, paths)
        if host_lines:
            files[hosts] = os.fsencode("".join(f"{line}\n" for line in host_lines))
        env |= _encoded(tuple(variables.items()))
    if b"PWD" in env:
        env[b"PWD"] = cwd
    log = spec.condor.event_log if spec.condor else None
    return TaskStart(argv, cwd, env, stdin, stdout, stderr, files, spec.cwd, transfer, log)


@lru_cache(maxsize=1)  # those of a DAG's nodes are mostly the same
def _encoded(variables: tuple[tuple[str, object], ...]) -> dict[bytes, bytes]:
    return {
        name.encode(): value if isinstance(value, bytes) else os.fsencode(str(value))
        for name, value in variables
        if value is not None
    }


def _through_login_shell(
    argv: tuple[bytes, ...], shell: bytes, commands: bytes | None
) -> tuple[bytes, ...]:
    shell = shell if os.path.basename(shell) in _BOURNE_SHELLS else b"/bin/sh"
    line = b'exec "$@"'
    if commands:  # a profile may replace PATH
        line = b'PATH=%s:"$PATH" %s' % (os.fsencode(shlex.quote(os.fsdecode(commands))), line)
    return shell, b"-l", b"-c", line, shell, *argv


def makes_output_folders(spec: JobSpec) -> bool:
    """As Slurm does since 23.02. PBS and LSF, too, take a job whose folder is missing."""
    return bool(spec.dialect and spec.script)


def is_shell_script(script: Script) -> bool:
    return bool(_SHELL.search(b" ".join(script.interpreter)))


def wants_own_folder(spec: JobSpec) -> bool:
    """Whether it is a plain script that may look beside itself, as by `$0` or Python's `import`."""
    if spec.dialect or not spec.script:
        return False
    return not is_shell_script(spec.script) or bool(_OWN_PATH.search(spec.script.text))


def _script_path(spec: JobSpec, at: Allocation) -> bytes:
    """A copy keeps the name, which error messages and stacks show."""
    return at.original or os.path.join(at.folder, os.path.basename(spec.argv[0]))


def output_patterns(spec: JobSpec) -> tuple[bytes | None, bytes | None]:
    """The names of stdout and stderr, with the dialect's defaults unless a `run` is attached."""
    default = describe(spec.dialect).default_outputs if spec.dialect else own_outputs
    out, err = (None, None) if spec.attach else default(spec)
    stdout = spec.stdout or out
    return stdout, spec.stderr or (stdout if spec.join_streams or (out and not err) else err)


def _path(pattern: bytes, spec: JobSpec, at: Allocation) -> bytes:
    if pattern == DISCARD:
        return pattern
    name = (
        spec.name
        if spec.dialect and describe(spec.dialect).name_may_hold_slash
        else spec.name.replace("/", "_")
    )
    path = patterns.expand(
        pattern, job=at.job, index=at.index, name=name, user=user_of(spec), node=at.hosts[0].name
    )
    return os.path.join(spec.cwd, path)
