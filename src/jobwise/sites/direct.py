"""Hands jobs to a site as jobs of its own, and tells what has become of them.

The process may be killed at any point, so all that is known is in each submission's folder.
"""

import contextlib
import os
import time
import traceback
from collections.abc import Sequence

from msgspec.structs import replace

from jobwise.dialects.description import describe
from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.pool.journal import Ended, Returned
from jobwise.model.ranges import RangeSet, runs_of
from jobwise.model.secrets.hiding import hidden, sources_of
from jobwise.sites import folder
from jobwise.sites.adapter import Adapter, Listing, Request, adapter_of
from jobwise.sites.commands import SiteError
from jobwise.sites.folder import ORDER, REFUSED, Folder, Order, TaskClaim
from jobwise.sites.following import Follower
from jobwise.sites.starting import carried_task
from jobwise.sites.submitting import Refused, earlier_receipt, submit, was_tried
from jobwise.sites.vetting import first_slot, vet
from jobwise.system.files import private_folder
from jobwise.transport.calls import Query, SiteSubmission, SiteUpdate, Tended

__all__ = ["tend", "vet"]


def tend(submissions: Sequence[SiteSubmission], query: Query = "yes") -> Tended:
    """Submits and follows them. Trouble with one affects no other."""
    updates: dict[int, SiteUpdate] = {}
    clusters: dict[object, list[Follower]] = {}
    has_asked = False
    # Dependants are taken back first, or the site would drop them when it loses what they await.
    for submission in sorted(submissions, key=lambda each: -each.lease):
        if not submission.receipt and was_tried(submission.folder):
            if query != "yes":  # a controller that lost its answer is a busy one
                updates[submission.lease] = SiteUpdate(is_from_files=True)
                continue
            has_asked = True
        try:
            found = _handed_over(submission)
            if isinstance(found, SiteUpdate):
                updates[submission.lease] = found
                continue
            clusters.setdefault(found.adapter.cluster(found.receipt), []).append(found)
            with contextlib.suppress(SiteError):  # the query will say so
                found.call_off()
        except Exception as error:
            updates[submission.lease] = SiteUpdate(submission.receipt, remark=_trouble(error))
    for followers in clusters.values():
        if query == "yes" or (query == "if needed" and any(map(_is_in_doubt, followers))):
            updates |= _follow(followers)
            has_asked = True
        else:
            updates |= {one.submission.lease: _update(one, None) for one in followers}
    return Tended(updates, has_asked)


def _is_in_doubt(follower: Follower) -> bool:
    with contextlib.suppress(Exception):  # it comes again in `_update`
        return follower.is_in_doubt()
    return False


def _update(follower: Follower, accounted: Listing | None) -> SiteUpdate:
    """With None, from its files alone."""
    try:
        if accounted is None:
            return follower.update_from_files()
        return follower.update(accounted.get(follower.receipt, {}))
    except Exception as error:
        return SiteUpdate(follower.receipt, remark=_trouble(error))


def _follow(followers: list[Follower]) -> dict[int, SiteUpdate]:
    adapter = followers[0].adapter
    accounted: Listing = {}
    try:
        queue = adapter.look({follower.receipt for follower in followers})
    except SiteError as error:
        return {f.submission.lease: SiteUpdate(f.receipt, remark=str(error)) for f in followers}
    gone = set()
    for follower in followers:
        with contextlib.suppress(Exception):  # it comes again below
            follower.hear(queue.get(follower.receipt, {}))
            if follower.needs_accounting():
                gone.add(follower.receipt)
    with contextlib.suppress(SiteError):  # many a site keeps none
        accounted = adapter.look_back(gone) if gone else {}
    return {follower.submission.lease: _update(follower, accounted) for follower in followers}


def _trouble(error: Exception) -> str:
    if not isinstance(error, JobwiseError | OSError):
        traceback.print_exception(error)
    return str(error) if isinstance(error, JobwiseError) else f"jobwise cannot follow it: {error}."


def _handed_over(submission: SiteSubmission) -> Follower | SiteUpdate:
    folder, receipt = Folder(submission.folder), submission.receipt
    unwanted = {*submission.cancelled, *submission.withdrawn}
    all_back = SiteUpdate(entries=(Returned(submission.tasks),))
    if (order := folder.read(ORDER, Order)) is None:
        if receipt or not submission.spec:
            return _orphaned(submission)
        if unwanted.issuperset(submission.tasks):
            return all_back
        try:
            order = _new_order(submission)
        except (OSError, JobwiseError) as error:
            return SiteUpdate(refusal=f"Cannot write to {folder.path}: {error}")
    adapter = adapter_of(order.dialect)(order.spec.submitter.env)
    if receipt is None:
        if (refusal := folder.read(REFUSED, str)) is not None:
            return SiteUpdate(refusal=refusal) if refusal else all_back
        try:
            request = _request(submission, order)
            receipt = earlier_receipt(adapter, request) or _claimed_receipt(adapter, request)
            if not receipt and unwanted.issuperset(submission.tasks):
                folder.write(REFUSED, "")
                return all_back
            if not receipt and submission.excluded:
                request = adapter.excluding(
                    request, submission.excluded, submission.has_other_nodes
                )
            receipt = receipt or submit(adapter, request)
        except (Refused, InvalidRequest) as error:
            said = " ".join(
                [str(error).rstrip(".") + ".", *adapter.remedies(order.spec, str(error))]
            )
            refusal = hidden(said, *sources_of(order.spec))  # every listing shows it
            folder.write(REFUSED, refusal)
            return SiteUpdate(refusal=refusal)
    return Follower(submission, order, receipt, adapter)


def _orphaned(submission: SiteSubmission) -> SiteUpdate:
    """Without its folder there is no telling how it ends, nor even which cluster to ask."""
    reason = f"its folder {submission.folder} has been removed"
    entries = (Ended.lost(p, "", reason, time.time(), node_failed=False) for p in submission.tasks)
    return SiteUpdate(submission.receipt, tuple(entries))


def _new_order(submission: SiteSubmission) -> Order:
    spec, site, tasks = submission.spec, submission.site, RangeSet()
    assert spec is not None
    for run in runs_of(sorted(submission.tasks)):
        tasks.add(run)
    adapter = adapter_of(site.dialect)(spec.submitter.env)
    order = Order(
        submission.job,
        spec,
        site.dialect,
        os.urandom(6).hex(),
        tasks,
        first_slot(spec, tasks, adapter),
        submission.items,
        submission.rerun,
        adapter.carries_files(spec, site),
        submission.retried,
    )
    private_folder(submission.folder)
    if describe(site.dialect).has_srun:
        folder.write_srun(submission.folder)
    Folder(submission.folder).write(ORDER, order)
    return order


def _request(submission: SiteSubmission, order: Order) -> Request:
    array = order.spec.array
    if array:
        array = replace(array, ranges=_ranges(list(order.slots().values())))
    return Request(
        order.spec,
        submission.site,
        folder.job_script(None if order.carried else submission.folder),
        submission.folder,
        order.tag,
        array,
        submission.after,
        transfers=tuple(carried_task(order, p) for p in order.tasks) if order.carried else (),
    )


def _ranges(numbers: list[int]) -> tuple[tuple[int, int, int], ...]:
    """Ascending numbers, as `Array` has them."""
    ranges: list[tuple[int, int, int]] = []
    for number in numbers:
        first, last, step = ranges[-1] if ranges else (0, 0, 0)
        if ranges and (first == last or number - last == step):
            ranges[-1] = first, number, number - last
        else:
            ranges.append((number, number, 1))
    return tuple(ranges)


def _claimed_receipt(adapter: Adapter, request: Request) -> str | None:
    """A job that has run may already be out of the site's memory."""
    folder = Folder(request.folder)
    claims = (folder.read(name, TaskClaim) for name in folder.names() if name.endswith(".claim"))
    claim = next(filter(None, claims), None)
    return adapter.receipt_of(request, claim.receipt, claim.cluster) if claim else None
