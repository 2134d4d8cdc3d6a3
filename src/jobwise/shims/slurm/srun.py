"""`srun` and `salloc`. In a job, `srun` starts a step; outside, it asks for a job that runs it."""

import os
import re
from collections.abc import Callable

from jobwise.dialects import patterns
from jobwise.dialects.options import Table, refused
from jobwise.dialects.slurm import reader
from jobwise.dialects.values import comma_list, whole
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.shims import submitting
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.slurm import step_layout, step_mpi, terms
from jobwise.shims.slurm.step_layout import JobResources, StepTask
from jobwise.shims.slurm.step_tasks import RunningStep, run_tasks
from jobwise.system import procfs

_OF_THE_STEP = (
    "-l|--label -u|--unbuffered -K|--kill-on-bad-exit? --mpi= --pty --overlap -r|--relative="
    " -o|--output= -e|--error= -i|--input= --open-mode= --export= -D|--chdir= -E|--preserve-env"
    " -m|--distribution= -O|--overcommit -I|--immediate? --jobid="
)
_MOOT = (
    "--exact --whole --cpu_bind= -W|--wait= -X|--disable-status --quit-on-interrupt --slurmd-debug="
    " -T|--threads= --msg-timeout= --accel-bind= --compress? --x11?"
)
_REFUSED = "--multi-prog --bcast? --prolog= --epilog= --task-prolog= --task-epilog= --het-group="
OPTIONS = table(
    "getopt",
    _OF_THE_STEP,
    _MOOT,
    base=Table("getopt", reader.OPTIONS.options.values(), refused(f"{_REFUSED} -a|--array=")),
)
_KEPT = re.compile(rb"SLURM|JOBWISE_|OMPI_|PRTE_|HYDRA_|I_MPI_|CUDA_VISIBLE|TMPDIR$|PATH$")
_ALLOCATION = table(
    "getopt", "-I|--immediate?", "--no-bell --bell -K|--kill-command?", base=reader.OPTIONS
)


def srun(call: Call) -> int:
    flags = call.parse(OPTIONS, mixed=False, version=reader.VERSION)
    for flag in flags.flags:
        if flag.option.effect == "refused":
            raise InvalidRequest(f"{flag.name} is not supported.", flag.option.reason)
    if not flags.operands:
        raise InvalidRequest("No command given to execute.")
    env = procfs.environment("self")
    allocation = JobResources.of({os.fsdecode(k): os.fsdecode(v) for k, v in env.items()})
    if "--jobid" in flags and (not allocation or flags.last("--jobid") != allocation.job):
        raise InvalidRequest("--jobid is supported only for the job that srun is called in.")
    return _start_step(flags, allocation, env) if allocation else _ask_for_job(call, flags)


def _ask_for_job(call: Call, flags: Flags) -> int:
    from jobwise.shims.submitting import run_interactively

    of_the_job = [f for f in flags.flags if reader.OPTIONS.options.get(f.name) is f.option]
    name, command = os.path.basename(flags.operands[0]), ["srun", *call.words]
    return run_interactively(
        call,
        "slurm",
        name,
        of_the_job,
        command,
        terminal="--pty" in flags,
        launcher_words=len(command) - len(flags.operands),
        on_queued=if_immediate(call, flags),
    )


def _start_step(flags: Flags, job: JobResources, env: dict[bytes, bytes]) -> int:
    if "--chdir" in flags:
        os.chdir(flags.last("--chdir"))
        env[b"PWD"] = os.getcwdb()
    number, tasks = step_layout.claim(job, flags)
    env = _exported(flags.last("--export", "ALL"), env)
    env |= {
        name.encode(): os.fsencode(str(value))
        for name, value in _variables(flags, job, number, tasks).items()
    }

    def named(pattern: str) -> list[str | None]:
        return [_path(pattern, job, number, task) if pattern else None for task in tasks]

    step = RunningStep(
        tuple(map(os.fsencode, flags.operands)),
        env,
        tasks,
        stdin=flags.last("--input", "all"),
        stdout=named(flags.last("--output")),
        stderr=named(flags.last("--error") or flags.last("--output")),
        append=flags.last("--open-mode", job.variables.get("SLURM_OPEN_MODE", "t"))[:1] == "a",
        label="--label" in flags,
        unbuffered="--unbuffered" in flags,
        end_on_failure=flags.last("-K", "0") != "0",
        time_limit=reader.parse_time(flags.last("--time", "0")),
    )
    kind = flags.last("--mpi", job.variables.get("SLURM_MPI_TYPE", ""))
    if launcher := step_mpi.launcher_for(step, kind):
        return step_mpi.run_ranks(step, launcher)
    return run_tasks(step)


def _exported(text: str, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    items = list(map(os.fsencode, comma_list(text)))
    everything = b"ALL" in map(bytes.upper, items)
    kept = {name: v for name, v in env.items() if everything or name in items or _KEPT.match(name)}
    return kept | dict(item.partition(b"=")[::2] for item in items if b"=" in item)


def _variables(
    flags: Flags, job: JobResources, number: int, tasks: list[StepTask]
) -> dict[str, object]:
    counts = step_layout.tasks_by_node(tasks)
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job.job),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), number),
        "SLURM_STEP_NODELIST": hostlist.compress(counts),
        "SLURM_STEP_NUM_NODES": len(counts),
        "SLURM_STEP_NUM_TASKS": len(tasks),
        "SLURM_STEP_TASKS_PER_NODE": patterns.repeats(list(counts.values())),
    }
    if "--preserve-env" not in flags:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), len(tasks))
        variables["SLURM_NNODES"] = len(counts)
        variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"]
    if "--cpus-per-task" in flags:
        variables["SLURM_CPUS_PER_TASK"] = flags.last("--cpus-per-task")
    return variables


def _path(pattern: str, job: JobResources, step: int, task: StepTask) -> str:
    given = job.variables
    fields = {
        "j": job.job,
        "J": f"{job.job}.{step}",
        "A": given.get("SLURM_ARRAY_JOB_ID", job.job),
        "a": given.get("SLURM_ARRAY_TASK_ID", "0"),
        "s": str(step),
        "t": str(task.rank),
        "n": str(task.node),
        "N": task.host,
        "x": given.get("SLURM_JOB_NAME", "srun"),
        "u": given.get("SLURM_JOB_USER", given.get("USER", "")),
        "%": "%",
    }

    def fill(match: re.Match[str]) -> str:
        value = fields.get(match[2], match[0])
        return value.zfill(int(match[1] or 0)) if value.isdecimal() else value

    if "\\" in pattern:  # it turns every pattern off
        return pattern.replace("\\", "")
    return os.devnull if pattern == "none" else re.sub(r"%([0-9]{0,2})(.)", fill, pattern)


def if_immediate(call: Call, flags: Flags) -> Callable[[JobId], None] | None:
    """What --immediate does once the job is queued."""
    if "-I" not in flags:
        return None
    patience = whole(flags.last("-I") or "1")
    return lambda job: submitting.cancel_unless_starting(call, job, patience)


def salloc(call: Call) -> int:
    flags = call.parse(_ALLOCATION, mixed=False, version=terms.VERSION)

    def tell(message: str) -> None:
        if "--quiet" not in flags:
            say(f"salloc: {message}")

    return submitting.run_interactively(
        call,
        "slurm",
        os.path.basename(flags.operands[0]) if flags.operands else "interactive",
        flags.without("-I"),
        flags.operands,
        terminal=True,
        on_queued=if_immediate(call, flags),
        on_start=lambda job: tell(f"Granted job allocation {job}"),
        on_end=lambda job: tell(f"Relinquishing job allocation {job}"),
    )
