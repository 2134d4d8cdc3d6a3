"""A step whose program uses MPI is started by that MPI's own `mpirun`, as Slurm's PMI is absent."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable

from jobwise.context.libraries import resolve_libraries
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.frames import MPI_LAUNCHER
from jobwise.model.job.mpi import family_of_library
from jobwise.shims.slurm import step_tasks
from jobwise.shims.slurm.step_layout import tasks_by_node
from jobwise.shims.slurm.step_tasks import AGENT_VARIABLE, RunningStep, Supervisor, TaskProcess

WORDS_LOOKED_AT = 12
SCRIPT_START = 1 << 16
_LAUNCHER = re.compile(f"(?:.*/)?(?:{MPI_LAUNCHER})".encode())
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(?:mpi4py|petsc4py|horovod)\b", re.MULTILINE)
_OPEN_MPI_TAG = re.compile(rb"^\[[^\]]*,([0-9]+)\]<std(?:out|err)>: ?")


def launcher_for(step: RunningStep, kind: str) -> bytes | None:
    """The `mpirun` for a program, even in `srun time ./solver`. `kind` is that of --mpi."""
    if kind == "none" or any(map(_LAUNCHER.fullmatch, step.argv)):
        return None
    here = os.getcwdb()
    words = (word for word in step.argv[:WORDS_LOOKED_AT] if not word.startswith(b"-"))
    paths = [step_tasks.find_program(word, step.env) or word for word in words]
    files = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]
    linked = [
        path
        for path in files
        if os.access(path, os.X_OK)
        and any(family_of_library(lib.name) for lib in resolve_libraries(path, here, step.env))
    ]
    if not (linked or kind or b"mpi4py" in step.argv or any(map(_imports_mpi, files))):
        return None
    from jobwise.client.launcher import find_launcher

    try:
        return find_launcher([*linked, *step.argv][0], here, step.env)
    except InvalidRequest:
        if len(step.tasks) > 1 and linked:
            raise
        return None


def _imports_mpi(path: bytes) -> bool:
    with open(path, "rb") as file:
        return bool(_IMPORT.search(file.read(SCRIPT_START)))


def run_ranks(step: RunningStep, launcher: bytes) -> int:
    from jobwise.execution.setup.mpi import PATH_VARIABLES, with_launcher_settings

    supervisor, slots = Supervisor(step), tasks_by_node(step.tasks)
    tasks = sorted(step.tasks, key=lambda task: (task.node, task.local))
    if tasks != step.tasks:
        raise InvalidRequest("A cyclic --distribution is not supported for an MPI program.")
    cases = []
    for task, stdout, stderr in zip(step.tasks, step.stdout, step.stderr, strict=True):
        line = step_tasks.shell_setup(task)
        for number, paths, path in ((1, step.stdout, stdout), (2, step.stderr, stderr)):
            if path and len(set(paths)) > 1:
                supervisor.output(path, number)
                line += f"; exec {number}>>{shlex.quote(os.path.abspath(path))}"
        cases.append(f"{task.rank}) {line};;")
    script = f'case ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} in {" ".join(cases)} esac; exec "$@"'
    options, label = _labelling(step, launcher)
    program = step_tasks.find_program(step.argv[0], step.env) or step.argv[0]
    wrapped = b"/bin/sh", b"-c", os.fsencode(script), b"srun", program, *step.argv[1:]
    argv = launcher, b"-n", b"%d" % len(step.tasks), *options, *wrapped
    stdout, stderr = (
        paths[0] if len(set(paths)) == 1 else None for paths in (step.stdout, step.stderr)
    )
    stdin = os.devnull if step.stdin == "none" else step.stdin
    streams = (
        0 if stdin == "all" or stdin.isdecimal() else os.open(stdin, os.O_RDONLY),
        supervisor.output(stdout, 1),
        supervisor.output(stderr, 2),
    )
    hosts = list(slots.items()) if AGENT_VARIABLE in step.env else [("localhost", len(tasks))]
    with tempfile.TemporaryDirectory() as folder:
        own = with_launcher_settings({}, os.fsencode(folder), hosts, agent=None, crowded=False)
        env = own | step.env | {name: own[name] for name in own.keys() & PATH_VARIABLES}
        env |= dict.fromkeys((b"OMPI_ALLOW_RUN_AS_ROOT", b"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), b"1")
        supervisor.start(TaskProcess("", 0), argv, env, streams, label, by_lines=False)
        return step_tasks.shell_status(supervisor.wait()[0])


def _labelling(
    step: RunningStep, launcher: bytes
) -> tuple[list[bytes], Callable[[bytes], bytes] | None]:
    if not step.label:
        return [], None
    version = subprocess.run([launcher, b"--version"], env=step.env, capture_output=True).stdout
    if b"Open" not in version:
        return [b"-prepend-pattern", b"%r: "], None
    return [b"--tag-output"], lambda line: _OPEN_MPI_TAG.sub(rb"\1: ", line)
