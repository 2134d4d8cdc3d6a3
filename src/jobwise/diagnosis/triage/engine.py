"""The explanation of many jobs: a tally, and one explained example of each group."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.engine import diagnose, setting_text, title_of, waiting_summary
from jobwise.diagnosis.rules.case import as_diagnosis, cause_name
from jobwise.diagnosis.rules.waiting import waiting
from jobwise.diagnosis.rules.words import listed
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.diagnosis import Diagnosis, Suggestion, UsageReport
from jobwise.model.failure.evidence import Evidence, FailureGroup, GroupedEvidence, SharedValue
from jobwise.model.job.spec import Resources
from jobwise.model.text import counted

_MOST_TALLIED = 3  # causes that the summary names
_OTHERS = {
    "completed": "completed",
    "running": "running",
    "pending": "waiting",
    "held": "held",
    "unknown": "with no end in the log",
}


def diagnose_groups(
    evidence: GroupedEvidence, diagnose_one: Callable[[Evidence], Diagnosis] = diagnose
) -> Diagnosis:
    groups = [_group(group, evidence, diagnose_one(group.example)) for group in evidence.groups]
    # Cancelling the rest of an array is a response to its failures, however many tasks that is.
    groups.sort(key=lambda group: group.cause == Cause.CANCELLED)
    title = evidence.title or (evidence.job and title_of(evidence.job, evidence.name))
    told = _failures(evidence, groups, title) if groups else _no_failure(evidence, title)
    asked = evidence.resources
    return replace(
        told,
        job=evidence.job or None,
        usage=asked
        and UsageReport(peak_memory=evidence.usage.peak_memory, memory_limit=asked.memory),
        bad_nodes=tuple(one.device for one in evidence.suspects),
        notes=(*(one.evidence for one in evidence.suspects), *told.notes, *evidence.notes),
        advice=(*evidence.advice, *told.advice),
    )


def _failures(evidence: GroupedEvidence, groups: list[Diagnosis], title: str) -> Diagnosis:
    lead, counts, example = groups[0], evidence.counts, evidence.groups[0].example
    failed = sum(group.count or 0 for group in groups) + evidence.ungrouped
    tally = _tally(evidence, groups, failed)
    notes = list(_pattern(evidence.shared, evidence.noun))
    if evidence.job:
        states = [f"{counts[s]:,} {s}" for s in ("running", "pending", "held") if counts.get(s)]
        notes += [f"Not finished: {', '.join(states)}."] if states else []
    else:
        hidden = failed - sum(count for state, count in counts.items() if state not in _OTHERS)
        rest = _others(counts | {"completed": counts.get("completed", 0) - max(hidden, 0)})
        notes += [f"The others: {rest}."] if rest else []
    closer_look = Suggestion(
        f"jobwise why {shlex.quote(''.join(lead.jobs[:1]))}", "explain that one in full"
    )
    return replace(
        lead,
        summary=f"{title}: {tally}." if title else f"{tally}.",
        also=tuple(groups),
        notes=tuple(notes),
        suggestions=() if example.log or not lead.job else (closer_look,),
        advice=(),
        differences=(),
        difference_lines=(),
        count=None,
        indices=(),
        jobs=(),
        shared=(),
        rerun=None,
    )


def _no_failure(evidence: GroupedEvidence, title: str) -> Diagnosis:
    counts, total = evidence.counts, sum(evidence.counts.values())
    if evidence.waiting and not counts.get("running"):
        wait = waiting(evidence.waiting, evidence.resources or Resources(), evidence.job)
        told = as_diagnosis(wait, waiting_summary(title, wait))
        ended = total - counts.get("pending", 0) - counts.get("held", 0)
        note = f"{ended:,} of its {counted(total, 'task')} have ended."
        return replace(told, notes=(*told.notes, note)) if ended else told
    if any(counts.get(state) for state in ("failed", "lost")):
        cause = Cause.UNKNOWN
    elif counts.get("cancelled") and evidence.job:
        cause = Cause.CANCELLED
    elif counts.get("completed") or counts.get("running") or evidence.job:
        cause = Cause.OK
    else:
        cause = Cause.WAITING if counts.keys() & {"pending", "held"} else Cause.UNKNOWN
    if title and counts.get("completed") == total:
        text = f"{title}: all {counted(total, evidence.noun)} completed."
    elif not evidence.job:
        sure = " is known to have" if counts.get("unknown") else ""
        opening = f"{title}: none" if title else "None"
        text = f"{opening} of {counted(total, evidence.noun)}{sure} failed: {_others(counts)}."
    else:
        text = f"{title}: {', '.join(f'{n:,} {state}' for state, n in counts.items() if n)}."
    return Diagnosis(cause.value, text)


def _others(counts: dict[str, int]) -> str:
    parts = [f"{counts[state]:,} {text}" for state, text in _OTHERS.items() if counts.get(state)]
    return listed(parts, most=len(_OTHERS)) if parts else ""


def _group(group: FailureGroup, whole: GroupedEvidence, example: Diagnosis) -> Diagnosis:
    common = {shared.name for shared in whole.shared}
    own = [shared for shared in group.shared if shared.name not in common]
    shared = [*_pattern(own, whole.noun), *group.notes]
    is_titled = group.example.log and group.example.log.title
    if group.count == 1 and not is_titled and (parameters := group.example.parameters):
        settings = [setting_text(name, value) for name, value in parameters.items()]
        who = f"Task {whole.job}.{group.indices[0]}" if whole.job and group.indices else "It"
        shared.append(f"{who} has {listed(settings, most=12)}.")
    return replace(
        example,
        notes=tuple(note for note in example.notes if note not in group.example.remarks),
        count=group.count,
        indices=group.indices,
        jobs=group.jobs or tuple(f"{whole.job}.{index}" for index in group.indices),
        shared=tuple(shared),
        rerun=group.rerun,
    )


def _tally(evidence: GroupedEvidence, groups: list[Diagnosis], failed: int) -> str:
    """`3 of 1,000 failed: 2 out of memory (17, 403), 1 null dereference (88)`."""
    by_cause: dict[str, list[Diagnosis]] = {}
    for group in groups:
        by_cause.setdefault(group.cause, []).append(group)
    total = sum(evidence.counts.values())
    verb = "did not complete" if Cause.CANCELLED in by_cause else "failed"
    opening = (
        f"{failed:,} of {f'{total:,}' if evidence.job else counted(total, evidence.noun)} {verb}"
    )
    if len(by_cause) > _MOST_TALLIED or evidence.ungrouped:
        return f"{opening}, for {'over ' if evidence.ungrouped else ''}{len(groups):,} reasons"
    parts = []
    for cause, members in by_cause.items():
        count = sum(member.count or 0 for member in members)
        indices = sorted(index for member in members for index in member.indices)[:4]
        ids = [job for member in members for job in member.jobs[:3] if len(job) < 24][:3]
        shown = list(map(str, indices)) or ids
        more = ", ..." if count > len(shown) else ""
        parts.append(
            f"{count:,} {cause_name(cause)}" + (f" ({', '.join(shown)}{more})" if shown else "")
        )
    return f"{opening}: {', '.join(parts)}"


def _pattern(shared: Sequence[SharedValue], noun: str) -> Iterator[str]:
    if not shared:
        return
    count = shared[0].failed
    settings = [setting_text(one.name, one.value) for one in shared]
    sentence = f"{'Both' if count == 2 else f'All {count:,}'} failures have {listed(settings)}"
    fatal = [setting for setting, one in zip(settings, shared, strict=True) if not one.completed]
    if len(shared) == 1 and not fatal:
        did_well = "completed" if noun == "task" else "did not fail"
        yield f"{sentence}, though {shared[0].completed:,} with it {did_well}."
    elif fatal:
        which = "it" if len(shared) == 1 else " or ".join(fatal)
        yield f"{sentence}, and no {noun} with {which} completed."
    else:
        yield f"{sentence}."
