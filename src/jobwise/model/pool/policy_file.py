"""Reads `pool.toml`. Every error names its line."""

import codecs
import contextlib
import difflib
import math
import os
import re
import tomllib
from collections.abc import Callable, Collection
from datetime import date, datetime, time
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec.structs import fields, replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.pool import policy
from jobwise.model.pool.policy import DEFAULT, Account, Policy, Queue, Reservation, Terms
from jobwise.model.units import MIB, format_size, parse_age, parse_duration, parse_size

MAX_FILE_SIZE = MIB
MAX_LINES_TRIED = 200  # in looking for the line of an error

Keys = tuple[str, ...]


class _Wrong(Exception):
    def __init__(self, message: str, *keys: str) -> None:
        self.message, self.keys = message, keys


def read_policy(path: str | os.PathLike[str]) -> Policy:
    """Reads the policy file; the default policy where there is none."""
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
        return "This looks like maui.cfg; docs/reference/maui.md maps its keys."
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


def _moment(value: Any) -> float:
    """In the server's time zone, unless it names one."""
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.timestamp()
    raise _Wrong(f"Write a date and time like 2030-01-31 09:00:00, not {value}.")


_PARSERS: dict[object, Callable[[Any], object]] = {
    policy.Size: lambda value: parse_size(str(value)),
    policy.Duration: lambda value: parse_duration(str(value)),  # TOML has 01:30:00 as a time of day
    policy.Age: lambda value: parse_age(str(value)),
    policy.Patience: lambda v: v if v in ("auto", "never") else parse_duration(str(v)),
    policy.Moment: _moment,
    policy.Name: _name,
    policy.Names: _names,
}


def _converted(value: Any, kind: Any) -> Any:
    """`value` from the file, as the type that `model.policy` declares for it."""
    if NoneType in get_args(kind):
        kind = get_args(kind)[0]
    if kind in _PARSERS:
        return _PARSERS[kind](value)
    if get_origin(kind) is dict:
        return _named_tables(value, get_args(kind)[1])
    if kind is bool:
        if not isinstance(value, bool):
            raise _Wrong(f"It must be true or false, with no quotes, not {value!r}.")
        return value
    if isinstance(kind, type):
        return _table(value, kind)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        if get_origin(kind) is Literal:
            raise _Wrong(
                f"{value!r} is not known. {_suggest(str(value), get_args(kind))}"
            ) from None
        number, bounds = get_args(kind)
        what = "a whole number" if number is int else "a number"
        between = f"between {bounds.ge:,.10g} and {bounds.le:,.10g}"
        raise _Wrong(f"It must be {what} {between}, with no quotes, not {value!r}.") from None


def _entries(table: Any, convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Converts each value of a table, and adds its key to any error."""
    if not isinstance(table, dict):
        raise _Wrong("This must be a table, under a heading like [section] or [section.name].")
    found = {}
    for key, value in table.items():
        try:
            found[key] = convert(key, value)
        except _Wrong as wrong:
            raise _Wrong(wrong.message, key, *wrong.keys) from None
        except InvalidRequest as error:
            raise _Wrong(str(error), key) from None
    return found


def _named_tables(tables: Any, kind: type) -> dict[str, Any]:
    found = _entries(tables, lambda _, table: _table(table, kind))
    if kind not in (Terms, Account):
        return found
    # Each has what it does not set from the table named default.
    tables = {DEFAULT if name == "DEFAULT" else name: own for name, own in tables.items()}
    return {name: _table(tables.get(DEFAULT, {}) | own, kind) for name, own in tables.items()}


def _table(table: Any, kind: type) -> Any:
    types = {one.name: one.type for one in fields(kind)}
    if kind is Reservation:
        types["duration"] = policy.Duration
    elif kind is Queue:
        del types["share"]

    def setting(key: str, value: Any) -> Any:
        if key not in types:
            raise _Wrong(f"There is no such setting. {_suggest(key, types)}")
        return _converted(value, types[key])

    found = _entries(table, setting)
    if kind is Reservation:
        if "start" not in found or ("end" in found) == ("duration" in found):
            raise _Wrong("A reservation needs a start, and either an end or a duration.")
        if found.setdefault("end", found["start"] + found.pop("duration", 0)) <= found["start"]:
            raise _Wrong("It must come after the start.", "end")
    elif found.get("default_time", 0) > found.get("max_time", math.inf):
        raise _Wrong("It is longer than the queue's max_time.", "default_time")
    return kind(**found)


def _policy(document: dict[str, Any]) -> Policy:
    read: Policy = _table(document, Policy)
    if read.default_queue not in (DEFAULT, *read.queues):
        raise _Wrong(f"There is no [queues.{read.default_queue}].", "default_queue")
    if "priority" in document and "patience" not in document.get("backfill", {}):
        # Whoever sets weights expects them to decide, and not the order of arrival.
        return replace(read, backfill=replace(read.backfill, patience="never"))
    return read
