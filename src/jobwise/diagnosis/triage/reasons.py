"""Tells which failures have one reason: the same passage, up to numbers, paths and names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from jobwise.model.failure.causes import Cause
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.outcomes import Outcome

BLANK = "#"
_MOST_WORDS = 30
# Where the job happened to be, and in what words it was told, is chance.
_FROM_OUTSIDE = (
    *(Cause.TIME_LIMIT, Cause.CANCELLED, Cause.PREEMPTED, Cause.KILLED, Cause.NODE_FAILURE),
    Cause.LOST_EXIT_STATUS,
)
# Their messages are mostly figures, in wordings that vary with them.
_EXHAUSTED = (Cause.OUT_OF_MEMORY, Cause.GPU_OUT_OF_MEMORY, Cause.DISK_FULL)
# Their `place`, short of a stack, is a file that each job may have its own of.
_ABOUT_A_FILE = (
    *(Cause.MISSING_FILE, Cause.PERMISSION_DENIED, Cause.DISK_FULL, Cause.EXPECTATION_UNMET),
    Cause.BAD_INTERPRETER,
)
_SOURCE = r"\.(?i:[cfhmr]|cc|cpp|cxx|cu|hpp|f\d\d|for|py|jl|pl|pm|rs|go|java|js|sh)"
_IN_CODE = re.compile(rf"[\w-]+{_SOURCE}(?::|\(|,? line |\", line )\d+|(?<=: )line \d+(?=: )")
_VARIES = re.compile(
    r"\b\d[\d.,]* ?(?:[KMGT]i?B|bytes?)\b"
    r"|(?<!\w)(?:'[^'\s]*'|\"[^\"\s]*\"|[`\u2018][^`'\u2019\s]*[`'\u2019])"
    r"|(?<![^\s=:(\[])[^\s=:(\[]*(?:[\d/]|\w\.[a-z]|[a-z]_\w)\S*"
    r"|(?<==)\S+|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\b"
)
_WORD = re.compile(rf"{BLANK}|[^\W\d_]+")
_INTRODUCES_A_NAME = re.compile(
    r"(?i)sample|subject|patient|user|node|host|dataset|species|gene|molecule|station|case|column"
    r"|variable|key|named|called"
)
_NO_NAME = re.compile(r"(?i)\w+(?:ed|ing)|not?|is|has|was|empty|invalid|unknown|error")
_LEAST_NAMES, _MANY_NAMES, _LEAST_ALIKE = 4, 12, 3


def reason_of(diagnosis: Diagnosis) -> str:
    """Where it failed and, on a second line, what it said. Equal only for one reason."""
    cause, message = diagnosis.cause, diagnosis.message or ""
    has_stack = bool(diagnosis.frames or diagnosis.python_frames)
    if cause in _FROM_OUTSIDE or (cause in _EXHAUSTED and not diagnosis.message):
        return ""
    place = diagnosis.place if has_stack or cause not in _ABOUT_A_FILE else None
    if cause in _EXHAUSTED:
        return f"{place or ''}\n"
    places = dict.fromkeys(filter(None, [place, *_IN_CODE.findall(message)[:2]]))
    return f"{' '.join(places)}\n{without_particulars(message[:1000])}"


def without_particulars(line: str) -> str:
    """The first words of a line, with a blank for each number, path and name."""
    return _joined(_WORD.findall(_VARIES.sub(f" {BLANK} ", line))[:_MOST_WORDS])


def _joined(words: Iterable[str]) -> str:
    """A list or a shape may be of any length, so neighbouring blanks are one."""
    return re.sub(f"{BLANK}(?: {BLANK})+", BLANK, " ".join(words))


def by_reason(failures: Sequence[Outcome]) -> list[list[Outcome]]:
    """The failures in groups, each in the order given."""
    exact: dict[tuple[str | None, str], list[Outcome]] = {}
    for one in failures:
        exact.setdefault((one.cause, one.reason), []).append(one)
    keys = {key: (key[0], _without_names(key[1], alike[0])) for key, alike in exact.items()}
    sizes = Counter[tuple[str | None, str]]()
    for key, alike in exact.items():
        sizes[keys[key]] += len(alike)
    templates = _templates(sizes)
    groups: dict[tuple[str | None, str], list[Outcome]] = {}
    for one in failures:
        key = keys[one.cause, one.reason]
        groups.setdefault(templates.get(key, key), []).append(one)
    return list(groups.values())


def _without_names(reason: str, job: Outcome) -> str:
    """A plain word is a name if the job was given it, or if the message calls it one."""
    place, _, message = reason.partition("\n")
    own = set(_WORD.findall(" ".join([job.id, *job.parameters.values()])))
    own.update(value for name, value in job.circumstances.items() if name.startswith("argument"))
    words = message.split()
    is_name = (
        (word in own or _INTRODUCES_A_NAME.fullmatch(before)) and not _NO_NAME.fullmatch(word)
        for before, word in zip(["", *words], words, strict=False)
    )
    kept = (BLANK if named else word for word, named in zip(words, is_name, strict=True))
    return f"{place}\n{_joined(kept)}"


def _templates(
    sizes: Counter[tuple[str | None, str]],
) -> dict[tuple[str | None, str], tuple[str | None, str]]:
    """A word is also a name if it alone differs, and does so from job to job."""
    fitting: dict[tuple[str | None, str], list[tuple[str | None, str]]] = {}
    for cause, reason in sizes:
        place, _, message = reason.partition("\n")
        words = message.split()
        if len(set(words) - {BLANK}) > _LEAST_ALIKE:
            for name in dict.fromkeys(words[1:]):
                template = _joined(BLANK if word == name else word for word in words)
                fitting.setdefault((cause, f"{place}\n{template}"), []).append((cause, reason))
    found: dict[tuple[str | None, str], tuple[str | None, str]] = {}
    for template_key, keys in sorted(fitting.items(), key=lambda entry: -len(entry[1])):
        names, jobs = len(set(keys)), sum(sizes[key] for key in set(keys))
        if names >= _MANY_NAMES or (names >= _LEAST_NAMES and 2 * names >= jobs):
            for key in keys:
                found.setdefault(key, template_key)
    return found
