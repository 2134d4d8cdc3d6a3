"""Where the tasks of a step go. Steps that run at once share out the job's CPUs and GPUs.

Each CPU and GPU is a byte of one file, which a step locks for as long as its `srun` lives.
"""

import fcntl
import os
import re
import time
from collections import Counter
from typing import NamedTuple

from jobwise.dialects.description import QUEUE
from jobwise.dialects.runtime import STEPS_VARIABLE
from jobwise.dialects.values import ceiling, positive, whole
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Flags, say

LONGEST_PAUSE = 1.0


class StepTask(NamedTuple):
    rank: int
    host: str
    node: int  # among those of the step
    local: int  # among the tasks on its node
    gpus: tuple[int, ...] | None  # which of the job's cards on that node; None: all


class StepNode(NamedTuple):
    """A node of the job. Each of its CPUs and GPUs is a byte in the file of locks."""

    name: str
    cpus: list[int]
    gpus: list[int]
    first_gpu: int


class JobResources(NamedTuple):
    job: str
    nodes: list[StepNode]
    tasks: int | None  # of a step that names no number
    variables: dict[str, str]

    @classmethod
    def of(cls, env: dict[str, str]) -> "JobResources | None":
        """Reads them from Slurm's variables or, as under Snakemake, from jobwise's own."""
        if not (names := env.get("JOBWISE_NODES")):
            return None
        hosts, ranks = names.split(","), int(env["JOBWISE_RANKS"])
        is_slurms = env.get("SLURM_CLUSTER_NAME") == QUEUE
        listed = env.get("SLURM_JOB_CPUS_PER_NODE", "") if is_slurms else ""
        runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", listed)
        sizes = [int(cpus) for cpus, times in runs for _ in range(int(times or 1))]
        if len(sizes) != len(hosts):
            sizes = [ceiling(ranks, len(hosts)) * int(env["JOBWISE_CPUS"])] * len(hosts)
        cards = len(re.findall(r"(?:^|,)\w", env.get("CUDA_VISIBLE_DEVICES", "")))
        nodes, at = [], 1  # byte 0 guards the others
        for host, cpus in zip(hosts, sizes, strict=True):
            gpus = list(range(at + cpus, at + cpus + cards))
            nodes.append(StepNode(host, list(range(at, at + cpus)), gpus, at + cpus))
            at += cpus + cards
        tasks = env.get("SLURM_NTASKS") if is_slurms else str(ranks)
        job = env.get("SLURM_JOB_ID") or env["JOBWISE_JOB_ID"]
        return cls(job, nodes, positive(tasks) if tasks else None, env)


class StepRequest(NamedTuple):
    hosts: list[str]  # that it may use
    tasks: int
    nodes: int | None
    per_node: int | None
    cpus: int  # for each task; 0: they overcommit
    gpus_per_task: int
    gpus_per_node: int
    cyclic: bool


def tasks_by_node(tasks: list[StepTask]) -> dict[str, int]:
    return dict(Counter(task.host for task in tasks))


def claim(job: JobResources, flags: Flags) -> tuple[int, list[StepTask]]:
    """Waits until other steps leave room. Gives the step's number, and its tasks."""
    request = _request(job, flags)
    whole_job = _place(request, job.nodes)
    if not whole_job and request.cpus > 1 and "--cpus-per-task" not in flags:
        request = request._replace(cpus=1)  # as in `srun -n4`, in a job of one task with 4 CPUs
        whole_job = _place(request, job.nodes)
    if not whole_job:
        fits = _place(request._replace(gpus_per_task=0, gpus_per_node=0), job.nodes)
        reason = "More processors requested than permitted"
        reason = "Invalid generic resource (gres) specification" if fits else reason
        raise InvalidRequest(f"Unable to create step for job {job.job}: {reason}")
    path = job.variables.get(STEPS_VARIABLE, "")
    if not os.path.isdir(os.path.dirname(path)):
        return 0, whole_job[0]
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(file, b".")
    number = os.lseek(file, 0, os.SEEK_CUR) - 1
    # A step inside a step would wait for its own parent.
    if "--overlap" in flags or "SLURM_STEP_ID" in job.variables:
        return number, whole_job[0]
    pause = 0.0
    while not (tasks := _try_to_claim(file, request, job.nodes)):
        if "--immediate" in flags:
            raise InvalidRequest(
                f"Unable to create step for job {job.job}: Requested nodes are busy"
            )
        if not pause and "--quiet" not in flags:
            say(
                f"srun: Job {job.job} step creation temporarily disabled, retrying"
                " (Requested nodes are busy)"
            )
        pause = min(pause * 1.3 or 0.02, LONGEST_PAUSE)
        time.sleep(pause)
    if pause and "--quiet" not in flags:
        say(f"srun: Step created for job {job.job}")
    return number, tasks


def _try_to_claim(file: int, request: StepRequest, nodes: list[StepNode]) -> list[StepTask]:
    def take(byte: int) -> bool:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)
    free = [
        node._replace(cpus=list(filter(take, node.cpus)), gpus=list(filter(take, node.gpus)))
        for node in nodes
    ]
    tasks, used = _place(request, free) or ([], set())
    for byte in [*(byte for node in free for byte in node.cpus + node.gpus), 0]:
        if byte not in used:
            fcntl.lockf(file, fcntl.LOCK_UN, 1, byte)
    return tasks


def _count_of_gpus(text: str) -> int:
    count = text.rpartition(":")[2]
    return int(count) if count.isdecimal() else int(bool(text))


def _request(job: JobResources, flags: Flags) -> StepRequest:
    def number(name: str, default: str = "") -> int | None:
        given = flags.last(name, default).partition("-")[0]
        return positive(given) if given else None

    env, own = job.variables, [node.name for node in job.nodes]
    named = list(dict.fromkeys(hostlist.expand(flags.last("--nodelist"))))
    excluded = hostlist.expand(flags.last("--exclude"))
    hosts = [host for host in named or own if host not in excluded]
    hosts = hosts[whole(flags.last("--relative", "0")) :]
    nodes, per_node = number("--nodes") or len(named) or None, number("--ntasks-per-node")
    if not hosts or not set(hosts) <= set(own) or (nodes or 1) > len(hosts):
        raise InvalidRequest(
            f"Unable to create step for job {job.job}: Requested node configuration is not"
            f" available. The job has {hostlist.compress(own)}."
        )
    tasks = number("--ntasks") or (per_node and per_node * (nodes or len(hosts)))
    inherited = number("", env.get("SLURM_NTASKS_PER_NODE", ""))
    if not tasks and nodes and inherited:
        tasks = inherited * nodes
    tasks = 1 if "--pty" in flags else tasks or job.tasks or nodes or len(hosts)
    cpus = number("--cpus-per-task", env.get("SRUN_CPUS_PER_TASK", env["JOBWISE_CPUS"])) or 1
    gres = [item for item in flags.items("--gres") if re.match("(?:gres[:/])?gpu", item)]
    per_host = _count_of_gpus(flags.last("--gpus-per-node") or "".join(gres[-1:]))
    total = _count_of_gpus(flags.last("--gpus"))
    per_task = _count_of_gpus(flags.last("--gpus-per-task", env.get("SLURM_GPUS_PER_TASK", "")))
    return StepRequest(
        hosts,
        tasks,
        nodes and min(nodes, tasks),
        per_node,
        0 if "--overcommit" in flags else cpus,
        per_task,
        0 if per_task else per_host or ceiling(total, min(nodes or len(hosts), tasks)),
        flags.last("--distribution").startswith("cyclic"),
    )


def _place(request: StepRequest, free: list[StepNode]) -> tuple[list[StepTask], set[int]] | None:
    """The tasks, and the bytes of what they use."""

    def room(node: StepNode) -> int:
        return min(
            request.per_node or request.tasks,
            len(node.cpus) // request.cpus if request.cpus else request.tasks,
            len(node.gpus) // request.gpus_per_task if request.gpus_per_task else request.tasks,
            request.tasks if len(node.gpus) >= request.gpus_per_node else 0,
        )

    usable = [node for node in free if node.name in request.hosts and room(node)]
    count = request.nodes or min(request.tasks, len(usable))
    nodes = usable[:count]
    if sum(map(room, nodes)) < request.tasks:
        largest = sorted(usable, key=room, reverse=True)[:count]
        nodes = [node for node in usable if node in largest]
    rooms = list(map(room, nodes))
    if len(nodes) < count or sum(rooms) < request.tasks:
        return None
    dealt = ((at, local) for local in range(max(rooms)) for at in range(count) if local < rooms[at])
    seats = [seat for _, seat in zip(range(request.tasks), dealt, strict=False)]
    tasks, used = [], set()
    for rank, (at, local) in enumerate(seats if request.cyclic else sorted(seats)):
        node, each = nodes[at], request.gpus_per_task
        gpus = node.gpus[local * each :][:each] if each else node.gpus[: request.gpus_per_node]
        used |= {*node.cpus[local * request.cpus :][: request.cpus], *gpus}
        cards = tuple(byte - node.first_gpu for byte in gpus) or None
        tasks.append(StepTask(rank, node.name, at, local, cards))
    return tasks, used
