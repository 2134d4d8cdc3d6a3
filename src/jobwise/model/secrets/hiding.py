"""Hides secrets in whatever is about to be shown or sent.

Nothing is hidden while it is gathered or explained. A value that leaves for a screen, a page, a
hook or a bundle goes through `Secrets.hide_in`, whole, so a new field needs no thought.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, islice, pairwise, takewhile
from typing import Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import quote, unquote

import msgspec

from jobwise.model.job.spec import JobSpec
from jobwise.model.secrets.names import (
    Grade,
    could_be_secret,
    grade_of,
    is_secret_in_program,
    is_secret_setting,
)
from jobwise.model.secrets.patterns import find_secrets
from jobwise.model.text import as_text, one_line

HIDDEN = "[hidden]"
# A shorter secret is hidden only beside its name: elsewhere it is far more likely something else.
SHORTEST = 4
# From this length it is hidden inside a longer word as well.
SHORTEST_INSIDE_WORDS = 6
# A debugger or a log may cut or wrap a secret, so this much of either end is enough to hide it.
PREFIX_LENGTH = 12
# A log may hold any number. Those beyond are still hidden wherever a pattern finds them.
MOST_FROM_A_TEXT = 500

_ELLIPSIS = re.compile(r"\.\.\.+|…")
_SHORTEST_CUT = 4
_LONGEST_CUT = 200
_PERHAPS_CUT = 64  # a variable or an argument of this length may be only the start of its value
_REST_OF_KEY = re.compile(r"[\w+/=-]+")
_LONGEST_COMMAND = 32_768
_LONGEST_CACHED = 4096
_SETTING = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
_ADDRESS = re.compile(r"\w+://[^/]*/?")
# Fields that we fill and read back: a password that happens to be "killed" must not alter them.
_OUR_OWN_WORDS = frozenset(
    {"cause", "id", "job", "jobs", "node", "nodes", "core", "folder", "user", "group", "queue"}
    | {"site"}
)

_TEXT = (str, bytes)

T = TypeVar("T")
Span = tuple[int, int]


def hidden(value: T, *sources: object) -> T:
    """`value` without the secrets that it gives away itself, or that `sources` do."""
    return Secrets(value, *sources).hide_in(value)


def sources_of(spec: JobSpec) -> tuple[object, ...]:
    """Where a job's secrets are. The server asks, so a very long command is not read to its end."""
    sizes = takewhile(lambda size: size <= _LONGEST_COMMAND, accumulate(map(len, spec.argv)))
    words = [word[:_LONGEST_COMMAND] for word in spec.argv[: len(list(sizes)) + 1]]
    return spec.env, {} if spec.submitter.env == spec.env else spec.submitter.env, words


def sweep_of(spec: JobSpec) -> dict[str, tuple[str, ...]]:
    """Each parameter's values, hidden where they fill a secret's place in the command."""
    sample, sweep = b"4sample8value", {}
    for axis in spec.grid:
        filled = [word.replace(b"{%s}" % axis.name.encode(), sample) for word in spec.argv]
        is_hidden = any(sample.decode() in secret for secret in secrets_in(filled))
        sweep[axis.name] = tuple(HIDDEN if is_hidden else as_text(one) for one in axis.values)
    return sweep


def is_secret(name: bytes, value: bytes) -> bool:
    """Whether a variable of the environment is or holds a secret, or did before it was hidden."""
    return bool(_in_setting(name, value)) or HIDDEN[:-1].encode() in value


def secrets_in(*sources: object) -> tuple[str, ...]:
    """A source is a text, an environment, a command's words, or a struct that holds any of them."""
    found = (secret for source in sources for secret in _learn(source, "argv"))
    return tuple(dict.fromkeys(found))


class Secrets:
    """Hides the secrets of some sources wherever they turn up, and any that a pattern finds."""

    def __init__(self, *sources: object) -> None:
        self._values = {form for secret in secrets_in(*sources) for form in _spellings(secret)}

    def adding(self, *sources: object) -> "Secrets":
        more = Secrets(*sources)
        more._values |= self._values
        return more

    def hide(self, text: str) -> str:
        spans = [(found.start, found.end) for found in find_secrets(text)]
        for value in self._values:
            if value[:PREFIX_LENGTH] in text:
                spans += _occurrences(value, text)
            if len(value) > PREFIX_LENGTH and value[-PREFIX_LENGTH:] in text:
                backwards = _occurrences(value[::-1], text[::-1])
                spans += ((len(text) - end, len(text) - start) for start, end in backwards)
        if self._values:
            for ellipsis in _ELLIPSIS.finditer(text):
                spans += self._cut_at(text, *ellipsis.span())
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [text[done:start], HIDDEN]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def hide_in(self, value: T) -> T:
        """A copy with every string hidden, at any depth."""
        copy: T = self._walk(value)
        return copy

    def _cut_at(self, text: str, start: int, end: int) -> Iterator[Span]:
        """What is left of a secret on either side of an ellipsis."""
        before, after = text[max(start - PREFIX_LENGTH, 0) : start], text[end : end + _LONGEST_CUT]
        for value in self._values:
            at = before.find(value[:_SHORTEST_CUT])
            if at >= 0 and value.startswith(before[at:]):
                yield start - len(before) + at, start
            if len(after) >= _SHORTEST_CUT and (at := value.find(after[:_SHORTEST_CUT])) > 0:
                length = _common_length(value[at : at + _LONGEST_CUT], after)
                if at + length == len(value) or length >= PREFIX_LENGTH:
                    yield end, end + length

    def _walk(self, value: Any, field: str = "") -> Any:
        if type(value) is str:  # and no member of an enumeration
            return self.hide(value)
        if isinstance(value, bytes):
            text = self.hide(as_text(value))
            return value if text == as_text(value) else text.encode()
        if isinstance(value, dict):
            return {name: self._named(name, item) for name, item in value.items()}
        if isinstance(value, tuple | list):
            options = ["", *value] if field == "argv" else [""] * len(value)
            items = list(map(self._argument, options, value))
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, msgspec.Struct):
            names = _fields_with_text(type(value))
            fields = {name: self._walk(getattr(value, name), name) for name in names}
            if "secrets" in fields:
                fields["secrets"] = ()
            if _held_by(value):
                fields["value"] = f'"{HIDDEN}"' if fields["value"].startswith('"') else HIDDEN
            return msgspec.structs.replace(value, **fields)
        return value

    def _argument(self, before: Any, word: Any) -> Any:
        return self._named(before, word) if before and _is_option(before) else self._walk(word)

    def _named(self, name: Any, value: Any) -> Any:
        if isinstance(value, tuple) and all(isinstance(item, str | bytes) for item in value):
            return tuple(self._named(name, item) for item in value)
        if _is_text(name, value) and _is_value_of(_text(name), _text(value)):
            return HIDDEN if isinstance(value, str) else HIDDEN.encode()
        return self._walk(value)


def _learn(source: Any, field: str = "") -> Iterator[str]:
    if isinstance(source, str | bytes):
        yield from _in_text(_text(source))
    elif isinstance(source, Mapping):
        is_environment = set(map(type, source.values())) == {bytes}
        cached = is_environment and sum(map(len, source.values())) <= _LONGEST_COMMAND
        yield from (_in_settings if cached else _in_settings.__wrapped__)(tuple(source.items()))
    elif isinstance(source, tuple | list) and field == "secrets":
        yield from source
    elif isinstance(source, tuple | list) and _is_text(*source):
        texts = list(map(_text, source))
        yield from _in_command(texts) if field == "argv" else _in_text("\n".join(texts))
    elif isinstance(source, tuple | list):
        for item in source:
            yield from _learn(item)
    elif isinstance(source, msgspec.Struct):
        yield from _held_by(source)
        for name in _fields_with_text(type(source)):
            if value := getattr(source, name):
                yield from _learn(value, name)


def _in_text(text: str) -> Iterator[str]:
    sure = (text[found.start : found.end] for found in find_secrets(text) if found.is_sure)
    return islice(dict.fromkeys(sure), MOST_FROM_A_TEXT)


@lru_cache(maxsize=4)  # one job's environment is much like the next one's, if not the same
def _in_settings(settings: tuple[tuple[Any, Any], ...]) -> tuple[str, ...]:
    found: list[str] = []
    for name, value in settings:
        if isinstance(name, _TEXT) and isinstance(value, _TEXT):
            cached = len(value) <= _LONGEST_CACHED
            found += (_in_setting if cached else _in_setting.__wrapped__)(name, value)
        else:
            found += _learn(value)
    return tuple(found)


@lru_cache(maxsize=2048)
def _in_setting(name: str | bytes, value: str | bytes) -> tuple[str, ...]:
    text = _text(value)
    found = tuple(_in_text(text))
    if not is_secret_setting(_text(name), text):
        return found
    # The host of a webhook is no secret, and helps to explain a failure to reach it.
    address = _ADDRESS.match(text)
    return (found or (text[address.end() :],)) if address else (*found, text)


def _in_command(words: Sequence[str]) -> Iterator[str]:
    for before, word in pairwise(["", *words]):
        if _is_option(before) and _is_value_of(before, word):
            yield word
        elif setting := _SETTING.fullmatch(word):
            yield from _in_setting.__wrapped__(*setting.groups())
    yield from _in_text("\n".join(words))
    line = shlex.join(words)  # for what takes several words to tell, such as `curl -u`
    whole = set(words)
    for found in islice(find_secrets(line), MOST_FROM_A_TEXT):
        if found.is_sure or line[found.start : found.end] in whole:
            yield line[found.start : found.end]


def _held_by(struct: Any) -> tuple[str, ...]:
    """The secret in a struct of a name and a value, such as a program's variable."""
    name, value = getattr(struct, "name", None), getattr(struct, "value", None)
    if not (isinstance(name, str) and isinstance(value, str) and grade_of(name)):
        return ()
    if value.startswith('"'):
        text = value[1:].removesuffix('"').removesuffix("...")
        return (text,) if is_secret_in_program(name, text) else ()
    is_scalar = value.startswith(("0x", "{", "[")) or value.lstrip("-").isdigit()
    is_sure = grade_of(name) == Grade.SURE and could_be_secret(value)
    return (value,) if is_sure and not is_scalar else ()


def _is_option(word: str | bytes) -> bool:
    return _text(word[:1]) == "-" and "=" not in _text(word)


def _is_value_of(name: str, value: str) -> bool:
    is_word = name.startswith("--") and len(value) > SHORTEST and not value.startswith("--")
    is_next_option = name.startswith("-") and value.startswith("-") and not is_word
    return not is_next_option and is_secret_setting(name, value)


def _spellings(secret: str) -> Iterable[str]:
    """Each line as it is, and as a shell, a URL, JSON or our own escaping would write it."""
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= SHORTEST and not line.startswith("-----") and could_be_secret(line):
            yield line
            if not line.isalnum():
                forms = (
                    line.replace("'", "'\"'\"'"),
                    line.replace("'", "'\\''"),
                    line.replace("\\", "\\\\").replace('"', '\\"'),
                    quote(line, safe="", errors="replace"),
                    unquote(line),
                    one_line(line),
                )
                yield from (form for form in forms if len(form) >= SHORTEST)


def _occurrences(value: str, text: str) -> Iterator[Span]:
    prefix, end = value[:PREFIX_LENGTH], 0
    while (start := text.find(prefix, end)) >= 0:
        end = start + len(prefix)
        while end - start < len(value) and text[end : end + 1] == value[end - start]:
            end += 1
        if end - start >= _PERHAPS_CUT and (rest := _REST_OF_KEY.match(text, end)):
            end = rest.end()
        neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
        if len(value) >= SHORTEST_INSIDE_WORDS or not re.search(r"[\w/]", neighbours):
            yield start, end


def _common_length(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


@cache
def _fields_with_text(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    """All but those that hold one of a fixed set of words."""
    return tuple(
        field.name
        for field in msgspec.structs.fields(kind)
        if not any(get_origin(part) is Literal for part in (field.type, *get_args(field.type)))
        and not (field.name in _OUR_OWN_WORDS and _is_words(field.type))
    )


def _is_words(annotation: object) -> bool:
    return annotation is str or str in get_args(annotation)


def _is_text(*values: object) -> bool:
    return all(isinstance(value, _TEXT) for value in values)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else as_text(value)
