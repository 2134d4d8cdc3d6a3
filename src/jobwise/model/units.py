"""Sizes and durations, as people type them and as we print them."""

import re
import time

from jobwise.model.errors import InvalidRequest

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
MAX_SIZE = 1024 * TIB
MAX_DURATION = 3650 * 86400

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
SECONDS = {
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    "ms": 0.001,
}


def parse_size(text: str) -> int:
    """Bytes in `4G`, `512 MiB` or `1.5gb`. Every unit is binary."""
    word = text.strip().lower()
    if re.fullmatch(_NUMBER, word):
        # Schedulers read a bare number as bytes, KiB or MiB, so no guess is safe.
        raise InvalidRequest(f"The size {text!r} has no unit.", f"Write {word}M or {word}G.")
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(?:i?b)?|b)", word)
    if not match:
        raise InvalidRequest(f"{text!r} is not a size.", "Write it like 512M or 4G.")
    size = round(float(match[1]) * _SIZE_UNITS[match[2] or "b"])
    if not 0 < size <= MAX_SIZE:
        raise InvalidRequest(f"The size {text!r} must be above zero and at most 1024T.")
    return size


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m`, `01:30:00` or `2-12:00:00`."""
    word = text.strip().lower()
    # Schedulers disagree on both of these forms, so no guess is safe.
    if re.fullmatch(_NUMBER, word):
        raise InvalidRequest(
            f"The time {text!r} has no unit.", f"Write {word}s, {word}m or {word}h."
        )
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", word):
        raise InvalidRequest(
            f"The time {text!r} could mean hours or minutes.",
            f"Write {match[1]}h{match[2]}m or {match[1]}m{match[2]}s.",
        )
    part = _NUMBER + r"\s*([a-z]+)\s*"
    parts = re.findall(part, word) if re.fullmatch(f"(?:{part}){{1,5}}", word) else []
    if re.fullmatch(r"(?:[0-9]{1,9}-)?[0-9]{1,9}:[0-5]?[0-9]:[0-5]?[0-9]", word):
        seconds = clock_seconds(word)
    elif parts and all(unit in SECONDS for _, unit in parts):
        seconds = sum(float(number) * SECONDS[unit] for number, unit in parts)
    else:
        raise InvalidRequest(f"{text!r} is not a time.", "Write it like 90s, 1h30m or 01:30:00.")
    if not 0 < seconds <= MAX_DURATION:
        raise InvalidRequest(f"The time {text!r} must be above zero and at most 3650 days.")
    return seconds


def parse_moment(text: str) -> float:
    """The time in `2026-01-31`, `yesterday` or `7d` for a week ago. A day starts at midnight."""
    from datetime import date, datetime, timedelta

    word, days_ago = text.strip(), {"today": 0, "yesterday": 1}
    try:
        if word.lower() in days_ago:
            word = (date.today() - timedelta(days_ago[word.lower()])).isoformat()
        if "-" not in word or re.fullmatch(r"\d+-\d+:.*", word):
            return time.time() - parse_duration(word.removesuffix(" ago"))
        is_month = re.fullmatch(r"\d{4}-\d\d", word)
        return datetime.fromisoformat(f"{word}-01" if is_month else word).timestamp()
    except (ValueError, OverflowError) as error:
        raise InvalidRequest(
            f"{text!r} is not a date or a time.",
            "Write it like 2026-01-31, yesterday, or 7d for a week ago.",
        ) from error


def clock_seconds(text: str, last: str = "s") -> float:
    """Seconds in fields like `2-12:00:00`, the last of which is in that unit. Else zero."""
    if not re.fullmatch(r"(?:[0-9]*[-:]){0,3}[0-9]*(?:\.[0-9]+)?", text):
        return 0
    fields = zip(re.split("[-:]", text)[::-1], "smhd"["smhd".index(last) :], strict=False)
    return sum(float(field or 0) * SECONDS[unit] for field, unit in fields)


def parse_age(text: str) -> float:
    """A time after which something is deleted. `90` or `6m` may be meant as days or months."""
    if not re.fullmatch(r"\s*[0-9.]+\s*(d|days?|h|hours?)\s*", text, re.IGNORECASE):
        raise InvalidRequest(f"{text!r} is not in days or hours.", "Write it like 30d or 12h.")
    return parse_duration(text)


def format_size(size: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{round(size / unit, 1 if size < 100 * unit else None):g} {name}"
    return f"{size:.0f} bytes"


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (secs, "s")]
    first = next(place for place, (number, _) in enumerate(parts) if number)
    return " ".join(f"{number} {unit}" for number, unit in parts[first : first + 2] if number)
