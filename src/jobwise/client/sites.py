"""Submits a job that is to be handed to a site."""

from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.jobfile import DIALECTS
from jobwise.model.site_settings import Site
from jobwise.model.spec import Dialect, JobSpec
from jobwise.sites.direct import vet
from jobwise.transport import requests

if TYPE_CHECKING:
    from jobwise.client.pool import Pool

HAND_OVER_PATIENCE = 60.0
MAX_TASKS = 100_000


def find_site(pool: "Pool", name: str) -> Site:
    """A site that was added, or else the scheduler of that dialect as this shell finds it."""
    added = {status.site.name: status.site for status in pool.sites()}
    if name in added:
        return added[name]
    if name.lower() in DIALECTS:
        return Site(name.lower(), cast(Dialect, name.lower()))
    known = ", ".join(dict.fromkeys([*added, *DIALECTS]))
    raise InvalidRequest(f"There is no site named {name}.", f"Choose from {known}.")


def submit_to_site(
    pool: "Pool", spec: JobSpec, items: tuple[bytes, ...], token: str
) -> requests.Submitted:
    """Returns once the site has it, so that its refusal is this call's error."""
    if len(spec.array or ()) > MAX_TASKS:
        raise InvalidRequest(
            f"A site is handed at most {MAX_TASKS:,} tasks at once.",
            "Run many short tasks through pilots: see `jobwise site add --help`.",
        )
    wishes, site = spec.site, find_site(pool, spec.site.on or "")
    site = replace(
        site,
        queue=wishes.queue or site.queue,
        account=wishes.account or site.account,
        flags=site.flags + wishes.flags,
        pilots=None,
    )
    spec = replace(spec, site=replace(wishes, on=site.name))
    warnings = vet(spec, site)
    answer = pool.ask(requests.Submit(token, spec, items, site=site), requests.Submitted)
    job = JobId(answer.job or 0)
    progress = pool.ask(requests.Wait((job,), HAND_OVER_PATIENCE, "handed-over"), requests.Progress)
    if "held" in progress.counts and not spec.hold:
        waiting = pool.evidence(job, sample=False).waiting
        if waiting and waiting.detail:
            pool.change("cancel", requests.Selection((job,)), f"because {waiting.detail}")
            raise InvalidRequest(waiting.detail)
    if not progress.settled:
        warnings.append(f"{site.name} has not answered yet; `jobwise why {job}` will tell.")
    return replace(answer, warnings=tuple(warnings))
