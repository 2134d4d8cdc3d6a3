"""What a site cannot be asked for is refused at submit, and what it does differently is said."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise

from jobwise.dialects.description import describe, needing_attention
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.ranges import RangeSet
from jobwise.sites.adapter import Adapter, adapter_of


def vet(spec: JobSpec, site: Site) -> list[str]:
    """Checks a job for a site without asking it. Raises `InvalidRequest`, or gives warnings."""
    adapter = installed(site, spec.submitter.env)
    warnings = adapter.vet(spec, site)
    _check_dependencies(spec, adapter)
    if spec.condor and spec.condor.checkpoint_exit_code is not None:
        raise InvalidRequest(
            "A job that is handed to a site cannot have a checkpoint_exit_code.",
            "Pilots can do that: see `jobwise site add --help`.",
        )
    if spec.condor and spec.condor.transfer and spec.condor.transfer.on_eviction:
        warnings.append("At a site, ON_EXIT_OR_EVICT acts as ON_EXIT: a new run starts afresh.")
    if spec.script and spec.dialect and spec.dialect != site.dialect:
        names = needing_attention(os.fsdecode(spec.script.text), spec.dialect, site.dialect, 1)
        here = (
            ("srun ",) if spec.resources.nodes == 1 or not describe(site.dialect).launchers else ()
        )
        warnings += [line for line in names if line[0].islower() and not line.startswith(here)]
    if spec.site.directives and spec.dialect and spec.dialect != site.dialect:
        left_out = ", ".join(spec.site.directives)
        warnings.append(
            f"These are for {describe(spec.dialect).title}, and are left out: {left_out}."
        )
    return warnings + _unrecorded(spec, adapter)


def installed(site: Site, env: Mapping[bytes, bytes]) -> Adapter:
    adapter = adapter_of(site.dialect)(env)
    if missing := adapter.missing_program():
        raise InvalidRequest(
            f"There is no {adapter.title} here: {missing} is not on PATH.",
            "Submit from one of its login nodes, or load its module first.",
        )
    return adapter


def first_slot(spec: JobSpec, tasks: RangeSet, adapter: Adapter) -> int | None:
    """The site's number for the first task; None if it can count by the tasks' own indices."""
    if not spec.array:
        return 0
    indices = [spec.array.index_at(position) for position in tasks]
    steps = {later - earlier for earlier, later in pairwise(indices)}
    fits = indices[0] >= adapter.least_index and (len(steps) < 2 or not adapter.one_range)
    return None if fits and not describe(adapter.dialect).numbers_every_job else adapter.least_index


def _check_dependencies(spec: JobSpec, adapter: Adapter) -> None:
    for wanted in spec.after:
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


def _unrecorded(spec: JobSpec, adapter: Adapter) -> list[str]:
    if not spec.record:
        return []
    resources, text = spec.resources, spec.script.text if spec.script else b" ".join(spec.argv)
    spans = resources.nodes != 1 and resources.total_ranks > 1
    remedy = "To record them, put `jobwise record --` before each rank's program."
    if adapter.launcher and spans:
        return [f"Ranks that {adapter.launcher} starts on other nodes are unrecorded. {remedy}"]
    if describe(adapter.dialect).has_srun and re.search(rb"/srun\s|--multi-prog|--bcast", text):
        return [f"Ranks are unrecorded if srun has a path, --multi-prog or --bcast. {remedy}"]
    return []
