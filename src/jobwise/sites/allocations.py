"""Allocations for pilots: ask a site for one, see how they stand, and give them back."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from jobwise.dialects.sheet import shell_word
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.pool.sites import Pilots, Site
from jobwise.sites.adapter import Request, SiteReport, adapter_of
from jobwise.sites.submitting import submit
from jobwise.sites.vetting import installed
from jobwise.system.files import private_folder


class AllocationState(Value, frozen=True):
    phase: Literal["waiting", "running", "gone"]
    remark: str | None = None  # the site's words on why it waits, or how it ended


def check_site(site: Site, env: Mapping[bytes, bytes]) -> None:
    """Raises `InvalidRequest` if the site cannot be used from here."""
    adapter = installed(site, env)
    adapter.check_flags(site.flags)
    for word in site.flags if site.pilots else ():
        if re.search(adapter.sets_time, word):
            raise InvalidRequest(
                f"With {word}, a pilot would not know when its allocation ends.", "Use --time."
            )


def request(
    site: Site, name: str, argv: Sequence[str | bytes], folder: str, env: Mapping[bytes, bytes]
) -> str:
    """Asks for one node of the pilots' size. Its output goes to `site-*.out` in `folder`."""
    size, here = site.pilots or Pilots(1), os.fsencode(private_folder(folder))
    resources = Resources(size.cpus, None, size.memory, size.time_limit, nodes=1, gpus=size.gpus)
    spec = JobSpec(name, tuple(map(os.fsencode, argv)), here, {}, Context(cwd=here), resources)
    command = " ".join(shell_word(os.fsdecode(word)) for word in argv)
    script = os.fsencode(f"#!/bin/sh\nexec {command}\n")
    wanted = Request(spec, site, script, folder, os.urandom(6).hex(), exports=True)
    return submit(adapter_of(site.dialect)(env), wanted)


def look(
    site: Site, receipts: Collection[str], env: Mapping[bytes, bytes]
) -> dict[str, AllocationState]:
    adapter = adapter_of(site.dialect)(env)
    listing = adapter.look(receipts) if receipts else {}
    reports = {job: next(iter(listing.get(job, {}).values()), None) for job in receipts}
    for job, report in reports.items():
        if report and report.lingers:
            adapter.cancel(job, None)
    return {job: _standing(report) for job, report in reports.items()}


def give_back(site: Site, receipts: Collection[str], env: Mapping[bytes, bytes]) -> list[str]:
    """Gives allocations back, and returns those that the site took. It is safe to repeat."""
    adapter = adapter_of(site.dialect)(env)
    return [receipt for receipt in receipts if adapter.cancel(receipt, None)]


def _standing(report: SiteReport | None) -> AllocationState:
    if report is None or report.phase == "over" or report.lingers:
        return AllocationState("gone", (report and report.words) or None)
    remark = report.words if report.phase == "waiting" else None
    return AllocationState(report.phase, remark or None)
