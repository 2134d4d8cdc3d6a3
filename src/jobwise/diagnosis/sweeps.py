"""What a sweep's parameters add to an explanation."""

from collections.abc import Iterator, Sequence

from jobwise.diagnosis.rules.words import listed, shortened
from jobwise.model.failure.evidence import ArrayEvidence, Evidence, SharedValue

MAX_VALUE_LENGTH = 60


def task_notes(evidence: Evidence) -> tuple[str, ...]:
    settings = [_setting(name, value) for name, value in evidence.parameters.items()]
    return (f"This task has {listed(settings, most=12)}.",) if settings else ()


def array_notes(evidence: ArrayEvidence) -> tuple[str, ...]:
    """What all failures have in common, and what each kind has beyond that."""
    notes = list(_pattern(evidence.shared, "failures"))
    common = {shared.name for shared in evidence.shared}
    for group in evidence.groups:
        own = [shared for shared in group.shared if shared.name not in common]
        notes += _pattern(own, f"failures like {group.example.job}")
        if group.count == 1 and (parameters := group.example.parameters):
            settings = [_setting(name, value) for name, value in parameters.items()]
            notes.append(f"Task {group.example.job} has {listed(settings, most=12)}.")
    return tuple(notes)


def _pattern(shared: Sequence[SharedValue], who: str) -> Iterator[str]:
    if not shared:
        return
    count = shared[0].failed
    settings = [_setting(one.name, one.value) for one in shared]
    sentence = f"{'Both' if count == 2 else f'All {count:,}'} {who} have {listed(settings)}"
    fatal = [setting for setting, one in zip(settings, shared, strict=True) if not one.completed]
    if len(shared) == 1 and not fatal:
        yield f"{sentence}, though {shared[0].completed:,} with it completed."
    elif fatal:
        which = "it" if len(shared) == 1 else " or ".join(fatal)
        yield f"{sentence}, and no task with {which} completed."
    else:
        yield f"{sentence}."


def _setting(name: str, value: str) -> str:
    return f"{name}={shortened(value, MAX_VALUE_LENGTH)}"
