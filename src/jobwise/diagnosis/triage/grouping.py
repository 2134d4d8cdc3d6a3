"""From the outcomes of many jobs to groups, each with one example to explain."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.triage.devices import suspect_devices
from jobwise.diagnosis.triage.reasons import by_reason
from jobwise.diagnosis.triage.sharing import Contrast
from jobwise.dialects.description import describe
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Evidence, FailureGroup, GroupedEvidence, SuspectDevice
from jobwise.model.failure.outcomes import Outcome, node_and_card
from jobwise.model.pool.queue import FINISHED
from jobwise.model.text import counted

MOST_GROUPS = 200
_MOST_INDICES = 20


def in_groups(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """The failures by reason, the commonest first."""
    groups = by_reason([one for one in outcomes if one.has_failed])
    # Cancelling the rest of a sweep is a response to its failures, however many tasks that is.
    return sorted(groups, key=lambda group: (group[0].cause == Cause.CANCELLED, -_size(group)))


def grouped(
    whole: GroupedEvidence,
    outcomes: Sequence[Outcome],
    evidence_of: Callable[[Outcome], Evidence],
    rerun_of: Callable[[Sequence[Outcome]], str | None],
) -> GroupedEvidence:
    """`whole`, with all that the outcomes tell."""
    groups, contrast = in_groups(outcomes), Contrast(outcomes)
    failures = [one for group in groups for one in group if one.cause != Cause.CANCELLED]
    shared = [
        () if g[0].cause == Cause.CANCELLED else contrast.values(g) for g in groups[:MOST_GROUPS]
    ]
    explained = {
        one.id
        for group, values in zip(groups, shared, strict=False)
        if any(not value.completed and value.name in group[0].parameters for value in values)
        for one in group
    }
    suspects = suspect_devices(outcomes, explained)
    found = []
    for group, values in zip(groups, shared, strict=False):
        is_open = group[0].id not in explained and group[0].cause != Cause.CANCELLED
        note = (contrast.node(group) or contrast.moment(group)) if is_open else None
        indices = (one.id.partition(".")[2] for one in group[:_MOST_INDICES] if whole.job)
        found.append(
            FailureGroup(
                _size(group),
                tuple(map(int, filter(str.isdecimal, indices))),
                evidence_of(group[0]),
                values,
                tuple(one.id for one in group),
                (note,) if note else (),
                rerun_of(group),
            )
        )
    counts = Counter[str]()
    for one in outcomes:
        counts[one.state] += one.count
    return replace(
        whole,
        counts=whole.counts or dict(counts),
        groups=tuple(found),
        ungrouped=sum(map(_size, groups[MOST_GROUPS:])),
        shared=contrast.values(failures) if len(groups) > 1 else (),
        suspects=suspects,
        notes=(*_earlier_attempts(outcomes, whole.noun), *whole.notes),
        advice=(*_keep_off(suspects, outcomes), *whole.advice),
    )


def _size(group: Sequence[Outcome]) -> int:
    return sum(one.count for one in group)


def _earlier_attempts(outcomes: Sequence[Outcome], noun: str) -> Iterator[str]:
    retried = [
        one
        for one in outcomes
        if len(one.attempts) > 1 and any(each.state != "completed" for each in one.attempts[:-1])
    ]
    causes = Counter(
        each.cause or each.state
        for one in retried
        for each in one.attempts[:-1]
        if each.state != "completed"
    )
    if causes:
        ways = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common(4))
        completed = sum(one.state == "completed" for one in retried)
        were = f"{counted(len(retried), noun)} {'were' if retried[1:] else 'was'}"
        is_open = not completed and any(one.state not in FINISHED for one in retried)
        result = "" if is_open else f", and {completed or 'none'} then completed"
        yield f"{were} run again (after {ways}){result}."


def _keep_off(suspects: Sequence[SuspectDevice], outcomes: Sequence[Outcome]) -> Iterator[str]:
    nodes = list(dict.fromkeys(node_and_card(one.device)[0] for one in suspects))
    there = (one for one in outcomes if any(set(nodes) & set(x.nodes) for x in one.attempts))
    if not nodes or (job := next(there, None)) is None:
        return
    if job.scheduler and (exclusion := describe(job.scheduler).exclusion):
        flags = shlex.join(exclusion(nodes))
        yield f"Submit with `{flags}` to keep off {', '.join(nodes)}, and tell the site's staff."
    elif job.scheduler or not job.user:
        yield f"Ask the site's staff to look at {', '.join(nodes)}."
    else:
        node, card = node_and_card(suspects[0].device)
        command = shlex.join(
            ["jobwise", "worker", "drain", node, *(["--gpu", card] if card else [])]
        )
        yield f"Look at {suspects[0].device}; `{command}` takes it out of use."
