"""Holds a job file's request against the pool or a site, and shrinks it for a trial here."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from jobwise.client.pool import Pool, for_site
from jobwise.model.errors import InvalidRequest, JobwiseError, PoolUnavailable
from jobwise.model.job.arrays import Array
from jobwise.model.job.jobfile import JobFile, Problem
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.pool.queue import Credentials, Job
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.model.text import as_text, counted
from jobwise.model.units import MIB, format_size
from jobwise.transport.requests import Submitted

_FIXED_RANKS = re.compile(
    rb"(?m)^[^#\n]*\b(?:mpirun|mpiexec|srun)\b.*?\s-(?:np?|-ntasks)[ =]?(\d+)"
)


def in_the_pool(file: JobFile) -> Iterator[Problem]:
    """What `submit` would say. Where there has never been a pool, none is started."""
    if sys.platform != "linux":
        return
    home, spec = Home.locate(), file.spec
    try:
        if home.is_shared or os.path.exists(home.database):
            with contextlib.closing(Pool(home)) as pool:
                answer = pool.try_out(spec)
        else:
            from jobwise.execution.offer import make_offer

            answer = trial_on(make_offer(None, None, None), spec)
    except PoolUnavailable as error:
        yield Problem("note", f"The pool was not asked whether it fits. {error.message}")
    except InvalidRequest as error:
        yield Problem("error", error.message)
    else:
        yield from problems_in(answer, file)


def problems_in(trial: Submitted, file: JobFile) -> Iterator[Problem]:
    yield from (Problem("warning", text) for text in trial.warnings)
    why = trial.unsatisfiable
    if detail := why.detail if why else unmet_requirements(file.spec, trial):
        advice = "Try it with `run --fit`, or check it with --on SITE."
        line = None if why else file.lines.get("requirements")
        yield Problem("warning", f"The job can never start here: {detail}. {advice}", line)


def unmet_requirements(spec: JobSpec, trial: Submitted) -> str | None:
    if not (spec.condor and spec.condor.requirements and trial.offers):
        return None
    from jobwise.dialects.htcondor.rulings import ranks_of

    with contextlib.suppress(JobwiseError):  # the reader has said what is wrong with them
        return None if ranks_of(spec, trial.offers) else "no node meets its requirements"
    return None


def trial_on(offer: NodeOffer, spec: JobSpec) -> Submitted:
    """The answer of a pool with that one node and no policy."""
    from jobwise.scheduler.pending.waiting import NO_FEATURES, why_unsatisfiable
    from jobwise.scheduler.scheduler import Scheduler

    scheduler = Scheduler()
    scheduler.expect_node(offer.name, offer)
    ignored = (NO_FEATURES,) if spec.resources.features else ()
    spec = replace(spec, resources=replace(spec.resources, features=()))
    job = Job.submitted(0, spec, 0, Credentials(os.geteuid(), "", ""))
    return Submitted(None, why_unsatisfiable(scheduler, job), warnings=ignored, offers=(offer,))


def at_site(spec: JobSpec) -> Iterator[Problem]:
    """What the site says of the request. Nothing is queued."""
    from jobwise.sites.vetting import installed, vet

    with contextlib.closing(Pool(Home.locate())) as pool:
        try:
            spec, site = for_site(pool, spec)
            yield from (Problem("warning", text) for text in vet(spec, site))
        except InvalidRequest as error:
            yield Problem("error", str(error))
            return
    adapter = installed(site, spec.submitter.env)
    for objection in adapter.objections(spec, site):
        yield Problem("error", f"{site.name} would not run it: {objection}")


def shrunk(spec: JobSpec) -> tuple[JobSpec, list[str]]:
    """The job as one task that fits the pool's largest node, with a phrase for each change."""
    with contextlib.closing(Pool(Home.locate())) as pool:
        offers = pool.try_out(replace(spec, resources=Resources(), after=())).offers
    if not (node := max(offers, key=lambda one: (one.cpus, one.memory), default=None)):
        raise InvalidRequest("The pool has no node to fit the job to.")
    old, new = spec.resources, _within(spec.resources, node)
    changes, fields = list(_changes(old, new)), {}
    if spec.array and len(spec.array) > 1:
        first = spec.array.index_at(0)
        fields["array"] = Array(((first, first, 1),))
        changes.append(f"only task {first} of {len(spec.array):,}")
    if spec.after or spec.hold or spec.begins_at:
        changes.append("no waiting")
    if spec.condor and spec.condor.requirements:
        spec = replace(spec, condor=replace(spec.condor, requirements=None))
        changes.append("no requirements")
    spec = replace(spec, resources=new, after=(), hold=False, begins_at=None, **fields)
    threads = spec.env.get(b"OMP_NUM_THREADS", b"")
    if new.cpus < old.cpus and threads.isdigit() and int(threads) > new.cpus:
        spec = replace(spec, env=spec.env | {b"OMP_NUM_THREADS": b"%d" % new.cpus})
    for stream in ("stdout", "stderr"):
        path = getattr(spec, stream) or b""
        folder = os.path.dirname(os.path.join(spec.cwd, path))
        if not os.path.isdir(folder):  # a trial should leave none of another machine's
            spec = replace(spec, **{stream: None})
            changes.append(f"{stream} here, as there is no folder {as_text(folder)}")
    return spec, changes


def fixed_ranks(spec: JobSpec) -> Iterator[str]:
    """A number in the script does not shrink with the request."""
    text, ranks = spec.script.text if spec.script else b"", spec.resources.total_ranks
    for found in _FIXED_RANKS.finditer(text):
        if int(found[1][:9]) > ranks:
            line = text.count(b"\n", 0, found.end()) + 1
            yield f"Line {line} starts {int(found[1][:9])} ranks, and the job now has {ranks}."


def _within(old: Resources, node: NodeOffer) -> Resources:
    """Threads give way before ranks do, down to two ranks: one would hide most MPI faults."""
    ranks = min(old.total_ranks, max(node.cpus // old.cpus, min(node.cpus, 2)))
    cpus = min(old.cpus, node.cpus // ranks)
    memory = old.memory_per_cpu * cpus * ranks if old.memory_per_cpu else old.memory
    return Resources(
        cpus,
        ranks if old.ranks or ranks > 1 else None,
        memory and min(memory, node.memory // MIB * MIB),
        old.time_limit,
        nodes=1,
        spare_cpus=min(old.spare_cpus, node.cpus - cpus * ranks),
        gpus=min(old.gpus or old.gpus_per_rank * ranks, len(node.gpus)),
    )


def _changes(old: Resources, new: Resources) -> Iterator[str]:
    for noun, was, now in (
        ("node", old.nodes or 1, 1),
        ("rank", old.total_ranks, new.total_ranks),
        ("CPU", old.total_cpus, new.total_cpus),
        ("GPU", old.gpus or old.gpus_per_rank * old.total_ranks, new.gpus),
    ):
        if now < was:
            yield f"{counted(round(now), noun)} instead of {was:g}"
    if (
        new.memory
        and (was := old.memory or (old.memory_per_cpu or 0) * old.total_cpus) > new.memory
    ):
        yield f"{format_size(new.memory)} of memory instead of {format_size(int(was))}"
    if new.gpus and (old.gpu_type or old.gpu_memory):
        yield "any kind of GPU"
    if old.only_on or old.including or old.never_on or old.features or old.exclusive:
        yield "any node, shared or not"
