"""A signature, and the TOML file that holds some. docs/failures/signatures.md has the keys."""

import re
import tomllib
from typing import Annotated, Any

import msgspec

from jobwise.diagnosis.readers.signals import ANY
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Role, Trait

_Text = Annotated[str, msgspec.Meta(max_length=2000)]
_PLACEHOLDERS = {
    "{signal}": ANY,
    "{address}": r"(?P<address>\(nil\)|(?:0x)?[0-9a-fA-F]{1,16})(?![0-9a-zA-Z])",
}
_NOT_INHERITED = {"id", "like", "text", "before", "after", "pattern", "example", "counter_example"}
_HEADING = re.compile(r"\s*\[\[\s*signature\s*\]\]")


class Signature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    text: Annotated[str, msgspec.Meta(max_length=200)]
    cause: Cause
    example: _Text
    advice: _Text | None = None
    counter_example: _Text | None = None
    pattern: _Text = ""
    before: _Text = ""
    after: _Text = ""
    role: Role = Role.REASON
    meaning: _Text | None = None
    source: str = "program"
    subject: str | None = None
    traits: tuple[Trait, ...] = ()
    statuses: tuple[int, ...] = ()
    signal: Annotated[int, msgspec.Meta(ge=1, le=64)] | None = None
    code: int | None = None
    least: int = 1
    refine: str | None = None


class BadSignature(InvalidRequest):
    """A file of signatures has a mistake, on a line that the message names."""

    @classmethod
    def at(cls, name: str, text: str, entry: int, key: str, problem: str) -> "BadSignature":
        """The error with its line. tomllib keeps no positions, so the key is searched for."""
        lines = text.split("\n")
        headings = [n for n, line in enumerate(lines) if _HEADING.match(line)]
        start, end = (
            [*headings[entry : entry + 2], len(lines)][:2] if headings[entry:] else (0, len(lines))
        )
        sets_key = re.compile(rf"[\s\[]*{re.escape(key)}\s*[=\]]")
        found = next((n for n in range(start, end) if sets_key.match(lines[n])), start)
        return cls(f"{name}:{found + 1}: {problem}.")


def parse_signatures(text: str, name: str) -> list[Signature]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        line = place[1] if place else text.rstrip("\n").count("\n") + 1
        problem = str(error).partition(" (at ")[0]
        hint = "Write a pattern in single quotes." if "\\" in problem else None
        raise BadSignature(f"{name}:{line}: this is not TOML: {problem}.", hint) from error
    entries = document.pop("signature", [])
    if document or not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
        key = next(iter(document), "signature")
        raise BadSignature.at(name, text, 1 << 30, key, "each entry starts with [[signature]]")
    known: dict[str, dict[str, Any]] = {}
    signatures = []
    for number, entry in enumerate(entries):
        try:
            signatures.append(_signature(entry, known))
        except _Mistake as mistake:
            raise BadSignature.at(name, text, number, *mistake.args) from None
    return signatures


class _Mistake(Exception):
    """A mistake in a signature: the key, and what is wrong with it."""


def _signature(entry: dict[str, Any], known: dict[str, dict[str, Any]]) -> Signature:
    if (like := entry.pop("like", None)) is not None:
        if not isinstance(like, str) or like not in known:
            raise _Mistake("like", f"no signature above has the id {like!r}")
        entry = {k: v for k, v in known[like].items() if k not in _NOT_INHERITED} | entry
    if entry.get("role") == Role.PROGRESS:
        entry.setdefault("cause", Cause.OK)
    if entry.get("cause") == Cause.OK:
        entry.setdefault("role", Role.SUCCESS)
    for key in ("pattern", "before", "after"):
        for name, pattern in _PLACEHOLDERS.items():
            if isinstance(entry.get(key), str):
                entry[key] = entry[key].replace(name, pattern)
    try:
        signature = msgspec.convert(entry, Signature)
    except msgspec.ValidationError as error:
        raise _Mistake(*_in_plain_words(str(error), entry)) from None
    if not signature.text.strip() or "\n" in signature.text:
        raise _Mistake("text", "`text` must be some words from one line")
    if signature.id in known:
        raise _Mistake("id", f"another signature has the id {signature.id!r}")
    known[signature.id] = entry
    return msgspec.structs.replace(signature, text=re.sub(r"\s+", " ", signature.text))


def _in_plain_words(error: str, entry: dict[str, Any]) -> tuple[str, str]:
    key = re.findall(r"`(?:\$\.)?([^`\[]*)[^`]*`", error)[-1]
    if "unknown field" in error:
        return key, f"a signature has no key `{key}`"
    if "missing required" in error:
        return key, f"this signature needs `{key}`"
    if choices := {"cause": Cause, "role": Role}.get(key):
        return key, f"{entry[key]!r} is no {key}: choose from {', '.join(choices)}"
    return key, f"`{key}` is wrong: {error.partition(' - at ')[0].lower()}"
