"""What a bisection may vary, and the launch that each mix of shell and job stands for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from jobwise.diagnosis.differences import Comparison, could_matter, differing_variables
from jobwise.dialects import stand_ins
from jobwise.dialects.description import job_variables
from jobwise.dialects.runtime import STEPS_VARIABLE
from jobwise.execution.launch import Launch
from jobwise.execution.setup.job_files import read_piece
from jobwise.execution.setup.mpi import PATH_VARIABLES, with_launcher_settings
from jobwise.execution.setup.scratch import PREFIX
from jobwise.investigate.bisect.search import Mix
from jobwise.investigate.bundle.privacy import is_from_bundle
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.job.context import Context, Difference
from jobwise.model.job.spec import Resources
from jobwise.model.text import as_text, counted
from jobwise.model.units import format_size
from jobwise.transport.calls import FileData, ReadFile

# A run gets this many times as long as the job took to fail, within bounds.
PATIENCE = 3
MIN_SECONDS = 10.0
MAX_SECONDS = 600.0

# PWD follows the directory, and the other would mark a run as one of the pool's own processes.
_NEVER_THE_JOBS = (b"PWD", b"JOBWISE_LEASE")


@dataclass(frozen=True)
class Variation:
    difference: Difference
    variable: bytes = b""  # exact, where the difference's name is only for show


@dataclass(frozen=True)
class BisectPlan:
    evidence: Evidence
    shell: Context
    job: Context
    candidates: tuple[Variation, ...]  # a mix holds positions in this
    time_limit: float
    notes: tuple[str, ...]

    @property
    def directory(self) -> int | None:
        kinds = [candidate.difference.kind for candidate in self.candidates]
        return kinds.index("directory") if "directory" in kinds else None

    @property
    def directories(self) -> list[bytes]:
        return list(dict.fromkeys((self.job.cwd, self.shell.cwd)))

    def launch(self, mix: Mix, folder: bytes) -> Launch:
        """The launch for one mix. `folder` is new, and takes the files that the run needs."""
        shell, job = self.shell, self.job
        fresh = with_launcher_settings(
            {}, folder, [("localhost", _slots(self.evidence))], agent=None, crowded=False
        )
        fresh[b"TMPDIR"] = os.path.join(folder, b"tmp")
        os.mkdir(fresh[b"TMPDIR"])
        theirs = job.env | {name: fresh[name] for name in fresh if _is_made_for_the_job(name, job)}
        # These say which task to run, so they are part of the command and not of its context.
        env = shell.env | {name: theirs[name] for name in theirs if _names_the_task(name, job)}
        limits = dict(shell.limits)
        launch = Launch(self._command(folder), shell.cwd, env, limits, shell.umask, cpus=shell.cpus)
        for candidate in (self.candidates[position] for position in mix):
            match candidate.difference.kind, candidate.difference.name:
                case "variable", _ if candidate.variable in theirs:
                    env[candidate.variable] = theirs[candidate.variable]
                case "variable", _:
                    del env[candidate.variable]
                case "limit", "umask":
                    launch = replace(launch, umask=job.umask)
                case "limit", "memory":
                    launch = replace(launch, memory_limit=_asked(self.evidence).memory)
                case "limit", name:
                    limits[name] = job.limits[name]
                case "directory", _:
                    launch = replace(launch, cwd=job.cwd)
                case "affinity", _:
                    launch = replace(launch, cpus=job.cpus)
        if b"PWD" in env and launch.cwd != shell.cwd:
            env[b"PWD"] = launch.cwd
        if STEPS_VARIABLE.encode() in job.env:
            _provide_srun(env, job, folder)
        return replace(launch, time_limit=self.time_limit)

    def _command(self, folder: bytes) -> tuple[bytes, ...]:
        """A job file runs as it was when submitted."""
        argv, script = self.evidence.argv, self.evidence.script
        if script is None:
            return argv
        path = os.path.join((self.evidence.submitter or self.shell).cwd, argv[0])
        # In place while it is unchanged, as it may look for files beside itself.
        if read_piece(ReadFile(path)) != FileData(script.text, len(script.text)):
            with open(path := os.path.join(folder, os.path.basename(path)), "wb") as file:
                file.write(script.text)
        return (*script.interpreter, path, *argv[1:])


def _provide_srun(env: dict[bytes, bytes], job: Context, folder: bytes) -> None:
    """The job's own has gone with it, and a real one would take its id for another job's."""
    os.mkdir(commands := os.path.join(folder, b"commands"))
    with open(os.path.join(commands, b"srun"), "wb") as file:
        file.write(stand_ins.program("slurm", "srun"))
        os.fchmod(file.fileno(), 0o700)
    env[b"PATH"] = commands + b":" + env.get(b"PATH", b"")
    env[STEPS_VARIABLE.encode()] = os.path.join(folder, b"steps")
    names = (b"JOBWISE_" + name for name in (b"JOB_ID", b"NODE", b"NODES", b"RANKS", b"CPUS"))
    env |= {name: job.env[name] for name in names}


def make_plan(evidence: Evidence, shell: Context, time_limit: float | None = None) -> BisectPlan:
    step, job = _failed_step(evidence)
    if len(evidence.steps) > 1:
        raise InvalidRequest("bisect runs on this machine alone, and the job had several nodes.")
    notes = []
    if job.host != shell.host:
        notes.append(f"The job ran on {job.host}. What is special to that machine is not tested.")
    if not os.path.isdir(job.cwd) and not step.launch_failure:
        notes.append(f"The job's directory, {as_text(job.cwd)}, is not here, so it is not tested.")
        job = replace(job, cwd=shell.cwd)
    elif os.path.realpath(job.cwd) == os.path.realpath(shell.cwd):
        job = replace(job, cwd=shell.cwd)
    # What counts is how many CPUs it had; the very same ones may be out of our reach.
    job = replace(job, cpus=shell.cpus[: len(job.cpus) or None])
    candidates = tuple(_candidates(evidence, shell, job))
    limit = time_limit or _patience(step, _asked(evidence))
    return BisectPlan(evidence, shell, job, candidates, limit, tuple(notes))


def _failed_step(evidence: Evidence) -> tuple[Step, Context]:
    if is_from_bundle(evidence):
        raise InvalidRequest(
            "jobwise never runs a command out of a bundle.", "Bisect the job where it ran."
        )
    step = evidence.steps[0] if evidence.steps else None
    if evidence.waiting or (step and step.ended_at is None and step.lost is None):
        raise InvalidRequest("This job has not ended yet.", "Bisect it once it has failed.")
    if step is None or step.context is None or not evidence.argv:
        raise InvalidRequest(
            "There is no record of a command that ran and of its context.",
            "Bisect needs a job that failed under `jobwise run`, `submit` or `record`.",
        )
    return step, step.context


def _asked(evidence: Evidence) -> Resources:
    return evidence.resources or Resources()


def _slots(evidence: Evidence) -> int:
    return _asked(evidence).ranks or _asked(evidence).cpus


def _is_made_for_the_job(variable: bytes, job: Context) -> bool:
    """A pool's TMPDIR and host files go when their job ends, so each run needs new ones."""
    return variable in (b"TMPDIR", *PATH_VARIABLES) and PREFIX in job.env.get(variable, b"")


def _names_the_task(variable: bytes, job: Context) -> bool:
    """Another scheduler's own variables, under `record`, stay suspects: they can mislead MPI."""
    return b"JOBWISE_JOB_ID" in job.env and bool(job_variables().fullmatch(variable))


def _patience(step: Step, asked: Resources) -> float:
    took = step.ended_at - step.started_at if step.started_at and step.ended_at else 0
    return min(max(PATIENCE * took, MIN_SECONDS), MAX_SECONDS, asked.time_limit or MAX_SECONDS)


def _candidates(evidence: Evidence, shell: Context, job: Context) -> Iterator[Variation]:
    """Everything that differs, however unlikely: here the program itself is the judge."""
    compare = Comparison(shell, job)
    yield from map(Variation, compare.directory())
    for name in sorted(differing_variables(shell, job), key=lambda name: not could_matter(name)):
        if _is_made_for_the_job(name, job):
            slots = counted(_slots(evidence), "slot")
            what = "a new, empty folder" if name == b"TMPDIR" else f"a list that gives MPI {slots}"
            text = f"jobwise set the job's {as_text(name)} to {what}"
            yield Variation(Difference("variable", as_text(name), text), name)
        elif name not in _NEVER_THE_JOBS and not _names_the_task(name, job):
            yield Variation(compare.variable(name), name)
    for limit, value in job.limits.items():
        if shell.limits.get(limit, value) != value:
            yield Variation(compare.limit(limit))
    if shell.umask != job.umask:
        yield Variation(replace(compare.umask(), kind="limit"))
    if memory := _asked(evidence).memory:
        text = f"The job was limited to {format_size(memory)} of memory (--memory)"
        yield Variation(Difference("limit", "memory", text))
    if shell.cpus != job.cpus:
        yield Variation(compare.affinity())
