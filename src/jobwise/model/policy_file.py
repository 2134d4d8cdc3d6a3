"""Reads `pool.toml`. Every error names its line."""

import codecs
import contextlib
import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time
from typing import Any, get_args

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.policy import (
    DEFAULT,
    Access,
    Account,
    Backfill,
    FairShare,
    NodeRules,
    Policy,
    Priority,
    Queue,
    Reservation,
    Terms,
)
from jobwise.model.units import MIB, format_size, parse_age, parse_duration, parse_size

MAX_FILE_SIZE = MIB
MAX_NUMBER = 1e9
MAX_LINES_TRIED = 200  # in looking for the line of an error

Keys = tuple[str, ...]
Reader = Callable[[Any], Any]


class _Wrong(Exception):
    def __init__(self, message: str, *keys: str) -> None:
        self.message, self.keys = message, keys


def read_policy(path: str | os.PathLike[str]) -> Policy:
    """The default policy, where there is no such file."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
    except FileNotFoundError:
        return Policy()
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_SIZE:
        raise InvalidRequest(f"{path} is larger than the limit of {format_size(MAX_FILE_SIZE)}.")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"{path}:{line}: This is not UTF-8.", "Save it as UTF-8.") from error
    return parse_policy(text, os.fspath(path))


def parse_policy(text: str, name: str = "pool.toml") -> Policy:
    lines = re.split(r"\r\n|\r|\n", text)
    try:
        return _policy(tomllib.loads("\n".join(lines)))
    except _Wrong as wrong:
        where = f"{name}:{_line_of(wrong.keys, lines)}: {'.'.join(wrong.keys)}"
        raise InvalidRequest(f"{where}: {wrong.message}") from None
    except (ValueError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error))
        problem = found[1] if found else str(error).removesuffix(" (at end of document)")
        line = int(found[2]) if found else len("\n".join(lines).rstrip().split("\n"))
        raise InvalidRequest(f"{name}:{line}: {problem}.", _hint(lines[line - 1])) from None


def _hint(line: str) -> str | None:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'Use straight quotes: ".'
    if re.match(r"\s*[A-Z]{4,}(\[.*\])?\s+[^=\s]", line):
        return "This looks like maui.cfg; docs/policy.md maps its keys."
    if found := re.match(r"\s*([\w-]+)\s*=\s*([\w:.*-]+)\s*(#.*)?$", line):
        with contextlib.suppress(ValueError):
            tomllib.loads(line)
            return None
        return f'Words, times and sizes need quotes: {found[1]} = "{found[2]}".'
    return f"The line is {line[:80]!r}."


def _line_of(keys: Keys, lines: list[str]) -> int:
    """tomllib keeps no positions, so find the shortest start of the file that has this key."""

    def has_key(count: int) -> bool:
        for end in range(count, min(count + MAX_LINES_TRIED, len(lines)) + 1):
            with contextlib.suppress(ValueError):  # it ends inside a value
                found: Any = tomllib.loads("\n".join(lines[:end]))
                for key in keys:
                    found = found.get(key) if isinstance(found, dict) else None
                return found is not None
        return False

    low, high = 1, len(lines)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if has_key(middle) else (middle + 1, high)
    return low


def _suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def _number(low: float, *, whole: bool = False) -> Reader:
    def read(value: Any) -> float:
        if type(value) not in ((int,) if whole else (int, float)):
            raise _Wrong(f"Write a {'whole ' * whole}number, with no quotes, not {value!r}.")
        if not low <= value <= MAX_NUMBER:
            raise _Wrong(f"It must be between {low:,g} and {MAX_NUMBER:,.0f}, not {value}.")
        return value  # type: ignore[no-any-return]

    return read


def _one_of(*words: str) -> Reader:
    def read(value: Any) -> str:
        if value not in words:
            raise _Wrong(f"{value!r} is not known. {_suggest(str(value), words)}")
        return str(value)

    return read


def _name(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise _Wrong(f"Write a name in quotes, not {value!r}.")
    return value.strip()


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(map(_name, value if isinstance(value, list) else [value]))
    if not names:
        raise _Wrong("The list is empty. Name one, or leave the line out.")
    if any("," in name for name in names):
        raise _Wrong('Give each name its own quotes, as in ["a", "b"].')
    return names


def _duration(value: Any) -> float:
    return parse_duration(str(value))  # TOML reads a bare 01:30:00 as a time of day


def _size(value: Any) -> int:
    return parse_size(str(value))


def _moment(value: Any) -> float:
    """In the server's time zone, unless it names one."""
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.timestamp()
    raise _Wrong(f"Write a date and time like 2030-01-31 09:00:00, not {value}.")


def _fields(table: Any, readers: Mapping[str, Reader] | Reader) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise _Wrong("This must be a table, under a heading like [section] or [section.name].")
    found = {}
    for key, value in table.items():
        if not callable(readers) and key not in readers:
            raise _Wrong(f"There is no such setting. {_suggest(key, readers)}", key)
        try:
            found[key] = (readers if callable(readers) else readers[key])(value)
        except _Wrong as wrong:
            raise _Wrong(wrong.message, key, *wrong.keys) from None
        except InvalidRequest as error:
            raise _Wrong(str(error), key) from None
    return found


def _table(make: Callable[..., Any], **readers: Reader) -> Reader:
    return lambda table: make(**_fields(table, readers))


_WEIGHT, _COUNT, _ACCESS = _number(-MAX_NUMBER), _number(0, whole=True), _one_of(*get_args(Access))
_LIMITS = {
    "priority": _WEIGHT,
    "max_jobs": _COUNT,
    "max_cpus": _COUNT,
    "max_gpus": _number(0),
    "max_memory": _size,
    "max_nodes": _COUNT,
    "max_time": _duration,
}


def _terms(make: Callable[..., Terms], **readers: Reader) -> Reader:
    def read(tables: Any) -> dict[str, Terms]:
        found = _fields(tables, _table(dict, share=_number(0.001), **_LIMITS, **readers))
        found = {DEFAULT if name == "DEFAULT" else name: own for name, own in found.items()}
        return {name: make(**found.get(DEFAULT, {}) | own) for name, own in found.items()}

    return read


def _queue(table: Any) -> Queue:
    readers = _LIMITS | {
        "default_time": _duration,
        "max_cpus_per_job": _COUNT,
        "max_gpus_per_job": _number(0),
        "max_memory_per_job": _size,
        "max_nodes_per_job": _COUNT,
        **dict.fromkeys(("nodes", "users", "groups"), _names),
    }
    queue = Queue(**_fields(table, readers))
    if queue.default_time and queue.max_time and queue.default_time > queue.max_time:
        raise _Wrong("It is longer than the queue's max_time.", "default_time")
    return queue


def _reservation(table: Any) -> Reservation:
    readers: dict[str, Reader] = {"start": _moment, "end": _moment, "duration": _duration}
    found = _fields(
        table, readers | dict.fromkeys(("nodes", "users", "groups", "accounts"), _names)
    )
    if "start" not in found or ("end" in found) == ("duration" in found):
        raise _Wrong("A reservation needs a start, and either an end or a duration.")
    if "duration" in found:
        found["end"] = found["start"] + found.pop("duration")
    if found["end"] <= found["start"]:
        raise _Wrong("It must come after the start.", "end")
    return Reservation(**found)


def _policy(document: dict[str, Any]) -> Policy:
    weights = dict.fromkeys(Priority.__struct_fields__, _WEIGHT)
    # Below zero, these would reward a job for being new, or an owner for having had too much.
    weights |= dict.fromkeys(("waiting", "expansion", "fair_share"), _number(0))
    policy: Policy = _table(
        Policy,
        node_access=_ACCESS,
        default_queue=_name,
        keep_history=lambda value: parse_age(str(value)),
        priority=_table(Priority, **weights),
        backfill=_table(
            Backfill,
            order=_one_of("priority", "shortest", "none"),
            depth=_number(1, whole=True),
            patience=lambda value: value if value in ("auto", "never") else _duration(value),
            look_ahead=_number(1, whole=True),
        ),
        fair_share=_table(FairShare, half_life=_duration, gpu=_number(0)),
        users=_terms(Terms),
        groups=_terms(Terms),
        accounts=_terms(Account, users=_names, groups=_names),
        queues=lambda tables: _fields(tables, _queue),
        nodes=lambda tables: _fields(tables, _table(NodeRules, access=_ACCESS)),
        reservations=lambda tables: _fields(tables, _reservation),
    )(document)
    if policy.default_queue not in (DEFAULT, *policy.queues):
        raise _Wrong(f"There is no [queues.{policy.default_queue}].", "default_queue")
    if "priority" in document and "patience" not in document.get("backfill", {}):
        # Whoever sets weights expects them to decide, and not the order of arrival.
        return replace(policy, backfill=replace(policy.backfill, patience="never"))
    return policy
