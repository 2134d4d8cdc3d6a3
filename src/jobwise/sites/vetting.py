"""What a site cannot be asked for is refused at submit, and what it does differently is said."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise

from jobwise.dialects.variables import needing_attention
from jobwise.model.errors import InvalidRequest
from jobwise.model.jobfile import TITLES
from jobwise.model.ranges import RangeSet
from jobwise.model.site_settings import Site
from jobwise.model.spec import JobSpec
from jobwise.sites.adapter import Adapter
from jobwise.sites.flags import losses, size_flags
from jobwise.sites.schedulers import ADAPTERS
from jobwise.sites.submit_file import KEPT_POLICY

_CARRYING = re.compile(r"(?i)should_transfer_files\s*=\s*(?:yes|true)")
_ELSEWHERE = re.compile(r"--?(?:n|na|nam|name|r|re|rem|remo|remot|remote|ad|add|addr|address)")
_BLOCKING = {
    "slurm": ("-W", "--wait"),
    "gridengine": ("-sync",),
    "pbs": ("-I",),
    "lsf": ("-K", "-I"),
}
_WITH_PILOTS = "Pilots can do that: see `jobwise site add --help`."


def vet(spec: JobSpec, site: Site) -> list[str]:
    """Raises `InvalidRequest`, or gives warnings. It runs none of the site's commands."""
    adapter = installed(site, spec.submitter.env)
    if spec.retries or spec.requeue_at_limit:
        raise InvalidRequest(
            f"{adapter.title} cannot retry or requeue a job without also doing so in silence.",
            "Run failed tasks again with `jobwise rerun`, or use pilots.",
        )
    _check_dependencies(spec, adapter)
    warnings = _for_htcondor(spec, site) if site.dialect == "htcondor" else _for_others(spec, site)
    if spec.script and spec.dialect and spec.dialect != site.dialect:
        names = needing_attention(os.fsdecode(spec.script.text), spec.dialect, site.dialect, 1)
        here = ("srun ",) if spec.resources.nodes == 1 or site.dialect == "htcondor" else ()
        warnings += [line for line in names if line[0].islower() and not line.startswith(here)]
    if spec.site.directives and spec.dialect and spec.dialect != site.dialect:
        left_out = ", ".join(spec.site.directives)
        warnings.append(f"These are for {TITLES[spec.dialect]}, and are left out: {left_out}.")
    return warnings + _unrecorded(spec, adapter)


def installed(site: Site, env: Mapping[bytes, bytes]) -> Adapter:
    adapter = ADAPTERS[site.dialect](env)
    if missing := adapter.missing_program():
        raise InvalidRequest(
            f"There is no {adapter.title} here: {missing} is not on PATH.",
            "Submit from one of its login nodes, or load its module first.",
        )
    return adapter


def check_flags(site: Site, *more: str) -> None:
    for word in (*site.flags, *more):
        if site.dialect == "htcondor" and _ELSEWHERE.fullmatch(word):
            raise InvalidRequest(
                f"jobwise could not follow a job that {word} sends to another queue.",
                "Name that queue in _CONDOR_SCHEDD_HOST instead.",
            )
        if word in _BLOCKING.get(site.dialect, ()):
            raise InvalidRequest(f"With {word}, the submit command would not return.")


def is_carried(spec: JobSpec, site: Site) -> bool:
    """Whether HTCondor brings the job's files, so that the node needs no folder of ours."""
    always = spec.condor and spec.condor.transfer and spec.condor.transfer.always
    return site.dialect == "htcondor" and bool(always or any(map(_CARRYING.search, site.flags)))


def first_slot(spec: JobSpec, tasks: RangeSet, adapter: Adapter) -> int | None:
    """None where the site can count the tasks by their own indices."""
    if not spec.array:
        return 0
    indices = [spec.array.index_at(position) for position in tasks]
    steps = {later - earlier for earlier, later in pairwise(indices)}
    fits = indices[0] >= adapter.least_index and (len(steps) < 2 or not adapter.one_range)
    return None if fits and adapter.dialect != "htcondor" else adapter.least_index


def _check_dependencies(spec: JobSpec, adapter: Adapter) -> None:
    for wanted in spec.after:
        if not adapter.waits_until:
            raise InvalidRequest(
                f"{adapter.title} has no dependencies without DAGMan.", _WITH_PILOTS
            )
        if wanted.until not in adapter.waits_until:
            raise InvalidRequest(
                f"{adapter.title} can wait until a job has ended, but not until it has"
                f" {wanted.until}.",
                "Use --after-any.",
            )
        if wanted.index is not None and not adapter.awaits_one_task:
            raise InvalidRequest(
                f"{adapter.title} cannot wait for one task of an array.", "Name the whole job."
            )
        if wanted.paired and not adapter.pairs_tasks:
            raise InvalidRequest(f"{adapter.title} cannot pair the tasks of two arrays.")


def _for_others(spec: JobSpec, site: Site) -> list[str]:
    title, condor = TITLES[site.dialect], spec.condor
    if condor and condor.parallel:
        raise InvalidRequest(f"{title} has no parallel universe.", "Start the ranks with mpirun.")
    check_flags(site, *size_flags(spec, site.dialect))
    warnings = losses(spec, site.dialect)
    if condor and (condor.requirements or condor.rank or condor.policy):
        warnings.append(f"{title} cannot express the file's requirements, rank or policy.")
    return warnings


def _for_htcondor(spec: JobSpec, site: Site) -> list[str]:
    check_flags(site)
    condor = spec.condor
    if (spec.resources.nodes or 1) > 1 or (condor and condor.parallel):
        raise InvalidRequest(
            "jobwise hands HTCondor jobs for one node only.",
            "Submit it yourself, with `jobwise record --` before its program.",
        )
    if odd := [name for name in (condor.policy if condor else ()) if name not in KEPT_POLICY]:
        raise InvalidRequest(f"With {odd[0]}, HTCondor could run the job twice.", _WITH_PILOTS)
    if is_carried(spec, site) and spec.array and spec.array.limit:
        raise InvalidRequest("A job whose files are transferred cannot limit its running tasks.")
    lost = {"a queue": site.queue, "a node to itself": spec.resources.exclusive}
    return [f"HTCondor cannot express {what}." for what in filter(lost.get, lost)]


def _unrecorded(spec: JobSpec, adapter: Adapter) -> list[str]:
    if not spec.record:
        return []
    resources, text = spec.resources, spec.script.text if spec.script else b" ".join(spec.argv)
    spans = resources.nodes != 1 and resources.total_ranks > 1
    remedy = "To record them, put `jobwise record --` before each rank's program."
    if adapter.launcher and spans:
        return [f"Ranks that {adapter.launcher} starts on other nodes are unrecorded. {remedy}"]
    if adapter.dialect == "slurm" and re.search(rb"/srun\s|--multi-prog|--bcast", text):
        return [f"Ranks are unrecorded if srun has a path, --multi-prog or --bcast. {remedy}"]
    return []
