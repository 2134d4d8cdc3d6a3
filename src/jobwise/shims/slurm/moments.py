"""Points in time, as Slurm's commands take them."""

import contextlib
import re
import time
from datetime import datetime
from typing import Any

from jobwise.model.errors import InvalidRequest

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def moment(word: str) -> float:
    now, lower = datetime.now(), word.lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})(?:([smhdw])[a-z]*)?)?", lower):
        return time.time() + int(match[1] or 0) * _SECONDS[match[2] or ""]
    if lower in ("today", "midnight"):
        return midnight.timestamp()
    american = r"(?P<month>[0-9]{2})[/.]?(?P<day>[0-9]{2})(?:[/.]?(?P<year>[0-9]{2}))?"
    clock = r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?"
    iso = r"(?P<year>[0-9]{4})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})"
    for layout in (clock, f"{iso}(?:T{clock})?", f"{american}(?:-{clock})?"):
        if match := re.fullmatch(layout, word):
            given: dict[str, Any] = {k: int(v) for k, v in match.groupdict().items() if v}
            if given.get("year", now.year) < 100:
                given["year"] += 2000
            with contextlib.suppress(ValueError):
                return midnight.replace(**given).timestamp()
    raise InvalidRequest(f"Invalid time specification: {word}")
