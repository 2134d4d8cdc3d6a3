"""Where and when a job may start: the dialects' ways to write a time, and flags for a site."""

import re
import time
from datetime import datetime, timedelta
from typing import NamedTuple

from jobwise.dialects.description import describe
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dialect, JobSpec
from jobwise.model.units import MAX_DURATION, SECONDS, parse_duration

_NAMED_TIMES = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d))?(?::(\d\d))? ?([ap]m)?")
_FROM_NOW = re.compile(r"now ?\+ ?(\d{1,9}) ?(?:(second|minute|hour|day|week)s?)?")
_DAY = re.compile(
    r"today|tomorrow|(?P<iso>\d{4}-\d\d-\d\d)"
    r"|(?<![\d:])(?P<month>\d\d)[/.]?(?P<day>\d\d)(?:[/.]?(?P<year>\d\d))?(?![\d:])"
)
_DEFERRALS = {
    "slurm": "--begin=%Y-%m-%dT%H:%M:%S",
    "pbs": "-a %Y%m%d%H%M.%S",
    "gridengine": "-a %Y%m%d%H%M.%S",
    "lsf": "-b %Y:%m:%d:%H:%M",
}


def parse_begin(text: str, now: float | None = None) -> float:
    """`18:00`, `tomorrow`, `2027-01-31T08:00`, `+2h`, or Slurm's `now+2hours` and `01/31/27`."""
    word, now = text.strip().lower(), time.time() if now is None else now
    today = datetime.fromtimestamp(now)
    try:
        if later := _FROM_NOW.fullmatch(word):
            unit = {"second": 1, "minute": 60, "hour": 3600, "week": 7 * SECONDS["day"]}
            return _bounded(now + int(later[1]) * unit.get(later[2] or "second", SECONDS["day"]))
        if word in ("now", "today"):
            return now
        if word.startswith(("+", "now+")):
            return _bounded(now + parse_duration(word.partition("+")[2]))
        if then := _day_and_clock(word, today):
            return _bounded(then.timestamp())
        if "-" in word:
            return _bounded(datetime.fromisoformat(word.upper()).timestamp())
    except (ValueError, OverflowError):
        pass
    raise InvalidRequest(
        f"{text!r} is not a time.", "Write it like 18:00, +2h or 2027-01-31T08:00."
    )


def parse_fields(text: str, now: float | None = None) -> float:
    """`[[[[CC]YY]MM]DD]hhmm[.SS]`, or the same with LSF's colons. What is left out is the next."""
    digits, _, second = text.partition(".")
    if ":" in digits:
        digits = "".join(part.zfill(2) for part in digits.split(":"))
    now = time.time() if now is None else now
    today = datetime.fromtimestamp(now)
    if re.fullmatch(r"(?:\d\d){2,6}", digits) and re.fullmatch(r"(?:[0-5]\d)?", second):
        steps = {4: 1, 6: 1, 8: 365}.get(len(digits), 0)
        for days in range(0, 63 * steps + 1, steps or 1):
            whole = (today + timedelta(days)).strftime("%Y%m%d%H%M")[: 12 - len(digits)] + digits
            try:
                found = datetime.strptime(whole, "%Y%m%d%H%M").timestamp() + int(second or 0)
            except ValueError:
                continue
            if found > now - 60 or not steps:
                return _bounded(found)
    raise InvalidRequest(f"{text!r} is not a time.", "Give the hour and the minute last.")


def _day_and_clock(word: str, today: datetime) -> datetime | None:
    """Either or both, in any order. With no day or no year, it is the next such."""
    day = _DAY.search(word)
    rest = word.replace(day[0], "", 1).strip(" -") if day else word
    rest = re.sub(r"^t(?=\d)", "", rest) or ("00:00" if day else "")
    clock = _CLOCK.fullmatch(_NAMED_TIMES.get(rest, rest))
    if not (clock and (clock[2] or clock[4])):
        return None
    hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
    if clock[4] and hour <= 12:
        hour = hour % 12 + 12 * (clock[4] == "pm")
    elif clock[4] == "am":
        return None
    then = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
    if not day or day[0] in ("today", "tomorrow"):
        return then + timedelta(day[0] == "tomorrow" if day else then <= today)
    if day["iso"]:
        return datetime.combine(datetime.fromisoformat(day["iso"]), then.time())
    year = 2000 + int(day["year"]) if day["year"] else today.year
    then = then.replace(year, int(day["month"]), int(day["day"]))
    return then if day["year"] or then > today else then.replace(year + 1)


def _bounded(moment: float) -> float:
    if moment > time.time() + MAX_DURATION:
        raise InvalidRequest("That time is too far off.")
    return moment


class PlacementFlags(NamedTuple):
    flags: list[list[str]]
    losses: dict[str, str]  # by option: what the scheduler cannot be asked for

    @property
    def remedy(self) -> str:
        """For the first loss."""
        match next(iter(self.losses), None):
            case None | "begin":
                undo = "Leave that out"
            case "gpus":
                undo = "Take that back with --gpus N"
            case str(option):
                undo = f"Take that back with --{option.replace('_', '-')} any"
        return f"{undo}, and put the site's own words in --site-flags."


def begin_flag(local: time.struct_time, dialect: Dialect) -> list[str]:
    """Empty if that scheduler has none."""
    return time.strftime(_DEFERRALS.get(dialect, ""), local).split()


def placement_flags(spec: JobSpec, dialect: Dialect) -> PlacementFlags:
    """A job in that dialect loses only what options added, for its own directives are passed on."""
    wanted, flags = spec.resources, []
    features = "&".join(
        f"({'|'.join(x)})" if x[1:] and wanted.features[1:] else "|".join(x)
        for x in wanted.features
    )
    asked = {"nodelist": ",".join(wanted.only_on or wanted.including), "constraint": features}
    if dialect == "slurm":
        flags, lost = [[f"--{name}={value}"] for name, value in asked.items() if value], {}
    else:
        lost = {name: f"--{name}" for name, value in asked.items() if value}
    if spec.begins_at and (begin := begin_flag(time.localtime(spec.begins_at), dialect)):
        flags.append(begin)
    elif spec.begins_at:
        lost["begin"] = "--begin"
    if wanted.never_on and (exclusion := describe(dialect).exclusion):
        flags.append(exclusion(wanted.never_on))
    elif wanted.never_on:
        lost["exclude"] = "--exclude"
    if dialect != "htcondor" or spec.condor:  # a submit file keeps its own `require_gpus`
        lost |= {"gpus": "a type of GPU"} if wanted.gpu_type and dialect != "slurm" else {}
        lost |= {"gpu_memory": "a size of GPU"} if wanted.gpu_memory else {}
    if spec.dialect == dialect:
        lost = {option: what for option, what in lost.items() if option in spec.site.overridden}
    return PlacementFlags(flags, lost)


def parse_features(text: str) -> tuple[tuple[str, ...], ...]:
    """`a&(b|c)` or `a,b`: each of the terms is needed, and any name of a term will do."""
    name = r"[\w.+-]+"
    terms = [term.strip().removeprefix("(").removesuffix(")") for term in re.split("[&,]", text)]
    is_clear = "|" not in re.sub(r"\([^()]*\)", "", text) or len(terms) == 1
    if not is_clear or not all(re.fullmatch(rf"{name}(?:\|{name})*", term) for term in terms):
        raise InvalidRequest(
            f"{text!r} is not a list of features.", "Write it like a,b or 'a&(b|c)'."
        )
    return tuple(tuple(term.split("|")) for term in terms)
