"""Values that several dialects spell alike."""

import math
import re
import signal
from collections.abc import Mapping

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import Array, parse_array
from jobwise.model.units import GIB, KIB, MAX_DURATION, MAX_SIZE, MIB, TIB, clock_seconds

MAX_COUNT = 10_000_000
BINARY_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB, "p": 1024 * TIB}
DECIMAL = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"


def whole(text: str, least: int = 0, most: int = MAX_COUNT) -> int:
    if not re.fullmatch(r"\s*\+?[0-9]{1,18}\s*", text) or not least <= int(text) <= most:
        raise InvalidRequest(f"{text!r} is not a whole number from {least} to {most:,}.")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)


def job_number(text: str) -> int:
    return whole(text, 0, 10**15)


def yes(text: str) -> bool:
    if text.lower() not in ("y", "yes", "t", "true", "1", "n", "no", "f", "false", "0"):
        raise InvalidRequest(f"{text!r} is neither yes nor no.")
    return text[0] in "yYtT1"


def size(text: str, bare: int, units: Mapping[str, int] = BINARY_UNITS) -> int | None:
    """Bytes, where a number alone counts in `bare`. Zero means no limit."""
    match = re.fullmatch(DECIMAL + r"\s*(?:([kmgtpb])(?:i?b)?)?", text.strip(), re.I | re.A)
    if not match:
        raise InvalidRequest(f"{text!r} is not a size.", "Write it like 512M or 4G.")
    unit = units.get(match[2]) or units[match[2].lower()] if match[2] else bare
    return bounded_size(float(match[1]) * unit)


def bounded_size(number: float) -> int | None:
    if not 0 <= number <= MAX_SIZE:
        raise InvalidRequest("A size must be between 0 and 1024T.")
    return math.ceil(number) or None


def bounded_time(seconds: float) -> float | None:
    """A time limit; zero means none."""
    if not 0 <= seconds <= MAX_DURATION:
        raise InvalidRequest("A time must be between 0 and 3650 days.")
    return float(seconds) or None


def clock(text: str) -> float | None:
    """Seconds in `[[[days:]hours:]minutes:]seconds`, any field of which may be empty."""
    if not re.fullmatch(r"(?=.*[0-9])(?:[0-9]{0,12}:){0,3}[0-9]{0,12}(?:\.[0-9]+)?", text):
        raise InvalidRequest(f"{text!r} is not a time.", "Write it as hours:minutes:seconds.")
    return bounded_time(round(clock_seconds(text)))


def signal_name(text: str) -> str:
    name = text.upper().removeprefix("SIG")
    for known in signal.Signals:
        if name in (known.name.removeprefix("SIG"), str(known.value)):
            return known.name.removeprefix("SIG")
    raise InvalidRequest(f"{text!r} is not a signal.")


def array(text: str) -> Array:
    """As `parse_array`, with each range ending on an index that it really holds."""
    parsed = parse_array(text)
    ranges = ((first, last - (last - first) % step, step) for first, last, step in parsed.ranges)
    return Array(tuple((a, b, step if b > a else 1) for a, b, step in ranges), parsed.limit)


def comma_list(text: str) -> list[str]:
    """Split at the commas that are outside quotes, and drop the quotes."""
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\\,|[^,])+""", text)
    unquoted = (re.sub(r"""(^|=)(["'])(.*)\2$""", r"\1\3", item.strip()) for item in items)
    return [item.replace("\\,", ",") for item in unquoted if item]


def ceiling(total: int, parts: int) -> int:
    return -(-total // parts)


def missing_unit(text: str, gigabytes: str) -> str | None:
    """A warning, for a bare number of megabytes so small that gigabytes were surely meant."""
    if text.isdecimal() and 0 < int(text) <= 64:
        return f"With no unit, {text} is {text} MB. For gigabytes write {text}{gigabytes}."
    return None
