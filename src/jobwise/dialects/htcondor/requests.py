"""The values of a submit file's requests, which may be expressions."""

import math
import re
from functools import lru_cache
from typing import Any

from jobwise.dialects import values
from jobwise.dialects.htcondor import classads, tasks
from jobwise.dialects.source import Problems
from jobwise.model.errors import InvalidRequest
from jobwise.model.units import MIB

_MOST_STEPS = 20
_CARD_NAME = re.compile(
    r"""(?i)(?:target\.)?DeviceName\s*=[?]?=\s*"([^"]+)"|"""
    r"""regexp\(\s*"(?:\(\?<!\[a-z0-9\]\))?"""
    r"""((?:[\w -]|\.[?*])+)(?:\(\?!\[0-9\]\))?"\s*,\s*DeviceName[^()]*\)"""
)
_CARD_MEMORY = re.compile(r"(?i)(?:target\.)?GlobalMemoryMb\s*>=?\s*(\d{1,9})")


@lru_cache(maxsize=1024)
def amount(text: str, attributes: tuple[tuple[str, str], ...]) -> int | None:
    if text.lower() == "undefined":
        return None
    value = classads.constant(text, {n: v for n, v in attributes if n.lower() in text.lower()})
    if not isinstance(value, int | float) or not 0 <= value <= values.MAX_COUNT * 100:
        raise InvalidRequest(f"{text!r} does not give a number for a job that has yet to run.")
    return math.ceil(value)


def memory(text: str, attributes: tuple[tuple[str, str], ...]) -> int | None:
    if re.fullmatch(values.DECIMAL + r"\s*[a-z]*", text, re.IGNORECASE):
        size = values.size(text, MIB)
        return size and values.ceiling(size, MIB) * MIB
    # HTCondor has no NumHolds before the first hold, which a careful file tests for.
    holds = "undefined" if re.search(r"(?i)undefined", text) else "0"
    first_run = (("NumJobStarts", "0"), ("NumHolds", holds))
    return values.bounded_size((amount(text, attributes + first_run) or 0) * MIB)


def of_cards(task: tasks.Proc, report: Problems) -> dict[str, Any]:
    """The kind and the size, as fields of `Resources`."""
    least = task.get("gpus_minimum_memory", lambda text: memory(text, ()))
    found: dict[str, Any] = {"gpu_memory": least}
    for term in filter(None, map(str.strip, task.text("require_gpus").split("&&"))):
        term = term[1:-1].strip() if term[0] + term[-1] == "()" else term
        if name := _CARD_NAME.fullmatch(term):
            found["gpu_type"] = name[1] or name[2].replace(".?", "").replace(".*", " ")
        elif size := _CARD_MEMORY.fullmatch(term):
            found["gpu_memory"] = max(int(size[1]) * MIB, least or 0)
        else:
            report.add(
                "warning",
                f"Of require_gpus, only HTCondor itself honours {term}.",
            )
    return found


def memory_steps(task: tasks.Proc, first: int | None) -> tuple[int, ...]:
    """What each new attempt gets after running out."""

    def each(text: str) -> list[int]:
        steps = [first or 0]
        for part in re.split(r",(?![^(]*\))", text):
            steps.append(_after(part.strip(), steps[-1]))
        return steps[1:]

    if listed := task.get("retry_request_memory", each):
        return tuple(listed)
    most = task.get("retry_request_memory_max", lambda text: memory(text, ()))
    increase, steps = task.text("retry_request_memory_increase"), [first or 0]
    while most and steps[-1] < most and len(steps) <= _MOST_STEPS:
        more = (
            task.get("retry_request_memory_increase", lambda text: _after(text, steps[-1])) or most
        )
        steps.append(min(more if "requestmemory" in increase.lower() else steps[-1] + more, most))
    return tuple(steps[1:])


def _after(text: str, before: int) -> int:
    return memory(text, (("RequestMemory", str(before // MIB)),)) or 0
