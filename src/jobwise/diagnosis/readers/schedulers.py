"""Readings of schedulers' codes, accounting rows and free-form reasons."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.signals import in_status
from jobwise.diagnosis.site_endings import ENDINGS
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role

_REASONS = (
    (Cause.NODE_FAILURE, r"node[ _]?fail|node (?:is |went )?down"),
    (Cause.OUT_OF_MEMORY, r"memory|ResidentSetSize|ImageSize|\b[vp]?mem\b|\brss\b|\bswap\b"),
    (
        Cause.DISK_FULL,
        r"disk ?usage|request_?disk|\bdisk\b.{0,40}(?:exceed|limit)|exceed.{0,40}disk",
    ),
    (
        Cause.TIME_LIMIT,
        r"wall[ _-]?(?:clock|time)|time[ _-]?limit|run[ _]?time|duration|too long|CurrentStartDate"
        r"|(?:CurrentTime|time\(\)) ?- ?(?:Job|Entered)|cpu[ _]?time",
    ),
    (Cause.PREEMPTED, r"preempt"),
)
_EXIT_CODE = re.compile(
    r"(?:ExitCode=|(?<![^ |]))(\d{1,3}):([1-9]\d{0,2}|0)(?![^ |])|(?:ExitCode|exit code) (\d{1,3})"
)
_ROW = re.compile(r"(\d{1,12})(?:_(\d{1,9}))?(\.[\w+]+)?[ |]")
# The JOB_EXEC codes. -10 to -12 are Torque's; PBS Professional has its limits from -24 on.
PBS_CODES = {
    **dict.fromkeys((4, 5, 6, 20), Cause.NODE_FAILURE),
    **dict.fromkeys((10, 26, 27), Cause.OUT_OF_MEMORY),
    **dict.fromkeys((11, 12, 28, 29), Cause.TIME_LIMIT),
    **dict.fromkeys((24, 25), Cause.RESOURCE_LIMIT),
}
_SIZE = r"(\d{1,15}(?:\.\d{1,9})?)([KkMmGgTt]?)"
_HOLD_CODES = {
    **dict.fromkeys((7, 8, 9, 10, 14), Cause.MISSING_FILE),
    **dict.fromkeys((11, 12, 13, 32, 33), Cause.TRANSFER_FAILED),
    **dict.fromkeys((46, 47), Cause.TIME_LIMIT),
}


def of_job(clue: Clue, groups: dict[str, str]) -> Clue:
    numbers = [str(int(groups[name])) for name in ("job", "task") if name in groups]
    return replace(clue, job=".".join(numbers))


def by_reason(clue: Clue, groups: dict[str, str]) -> Clue:
    """Reads a free-form reason for what it is about, as each site words its own policies."""
    reason = re.sub(r"/\S+", "", groups.get("reason", ""))
    cause = next((c for c, words in _REASONS if re.search(words, reason, re.IGNORECASE)), None)
    if reason.strip() not in clue.quote[0]:
        clue = replace(clue, quote=(*clue.quote, groups["reason"].strip()))
    return _as_ending(clue, cause) if cause else clue


def slurm_state(clue: Clue, groups: dict[str, str]) -> Clue | None:
    """Reads a row of `sacct`. Only the job's own row says why: its steps are just cancelled."""
    row = _ROW.match(clue.quote[0])
    if row:
        clue = replace(clue, job=".".join(filter(None, row.groups()[:2])))
    is_step = bool(row and row[3])
    if clue.cause == Cause.OK:
        return None if is_step else clue
    code = _EXIT_CODE.search(groups.get("rest", ""))
    status, signal = (int(code[1] or code[3]), int(code[2] or 0)) if code else (0, 0)
    signal = signal if signal <= 64 else 0
    if clue.cause == Cause.NONZERO_EXIT or (is_step and clue.cause == Cause.CANCELLED):
        if signal and not (is_step and signal == 15):
            return replace(clue, role=Role.SIGNAL, signal=signal)
        return replace(clue, status=status or None) if clue.cause != Cause.CANCELLED else None
    return replace(_as_ending(clue, clue.cause), signal=signal or in_status(status))


def pbs_status(clue: Clue, groups: dict[str, str]) -> Clue:
    """Reads PBS's exit status. A negative one is the MOM's own code, and no signal."""
    if "minus" not in groups:
        return clue
    code = clue.status or 0
    ending = _as_ending(replace(clue, status=None), PBS_CODES.get(code, Cause.UNKNOWN))
    # The two systems disagree on some codes, so any words about the ending come first.
    return replace(ending, role=Role.CLOSING, detail=f"Status -{code} is PBS's code, not a signal.")


def pbs_total(clue: Clue, groups: dict[str, str]) -> Clue:
    """Reads PBS Professional's three amounts: requested, available now, and in total."""
    too_much = int(groups.get("asked", 0)) > int(groups.get("total", 0))
    return _as_ending(clue, Cause.UNSATISFIABLE_REQUEST) if too_much else clue


def _size(pattern: str, record: str) -> float | None:
    found = re.search(pattern + _SIZE, record)
    return float(found[1]) * 1024.0 ** " KMGT".index(found[2].upper() or " ") if found else None


def gridengine_limit(clue: Clue, groups: dict[str, str]) -> Clue | None:
    """Tells from the usage which limit was passed, as qacct names three at once."""
    record = groups.get("record", "")
    used, allowed = _size("maxvmem ", record), _size("h_vmem=", record)
    ran = re.search(r"ru_wallclock (\d{1,9})", record)
    limit = re.search(r"h_rt=(\d{1,9})\b(?::(\d{1,9}):(\d{1,9}))?", record)
    if ran and limit:
        parts = [int(part) for part in reversed(limit.groups()) if part]
        if int(ran[1]) >= 0.98 * sum(part * 60**place for place, part in enumerate(parts)):
            return _as_ending(clue, Cause.TIME_LIMIT)
        if clue.cause == Cause.TIME_LIMIT:
            return _as_ending(clue, Cause.OUT_OF_MEMORY)
    if used and allowed and used >= 0.98 * allowed:
        return _as_ending(clue, Cause.OUT_OF_MEMORY)
    doubt = "Grid Engine names h_rt, h_cpu and h_vmem together: it may have been the memory limit."
    return replace(clue, detail=doubt) if clue.cause == Cause.TIME_LIMIT else None


def htcondor_hold_code(clue: Clue, groups: dict[str, str]) -> Clue | None:
    cause = _HOLD_CODES.get(int(groups["number"]))
    return _as_ending(clue, cause) if cause else None


def only_with_reason(clue: Clue, groups: dict[str, str]) -> Clue | None:
    explained = by_reason(clue, groups)
    return None if explained.cause == clue.cause else explained


def _as_ending(clue: Clue, cause: Cause) -> Clue:
    return replace(clue, cause=cause, role=ENDINGS[cause].role, meaning=None, advice=None)
