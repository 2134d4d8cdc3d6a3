"""Option tables, shared by a scheduler's directives and the flags of its submit command.

Every option is honoured, noted (it cannot matter here) or refused (it would change the result).
A table spells an option as `-J|--job-name=`: each `=` is a value that follows, and `?` is a value
that may be attached with an equals sign.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jobwise.dialects.draft import Draft
from jobwise.dialects.source import suggestion
from jobwise.model.errors import InvalidRequest

Handler = Callable[[Draft, str], None]

PASSED_ON = "passed on"
MAIL = "jobwise has no way to send mail yet"
SITE = "it belongs to the site's own configuration"
PLACEMENT = "jobwise chooses nodes and CPUs itself"
NO_REQUEUE = "jobwise runs a job again only with --retries"
SUBMIT_ONLY = "it only changes what the submit command prints or waits for"
NOTHING_TO_CHANGE = "jobwise has nothing that it would change"
NO_LIMIT = "jobwise does not set that limit"
NO_DEFERRAL = "Use cron to submit it, or --begin to start it once."
NO_STAGING = "Copy the files in the script."
INTERACTIVE = "A job file cannot be interactive."


class UnknownOption(InvalidRequest):
    def __init__(self, name: str, guess: str) -> None:
        super().__init__(f"{name} is not an option.{guess}")
        self.name, self.guess = name, guess


@dataclass(frozen=True)
class Option:
    names: tuple[str, ...]
    values: int  # words that follow; several reach the handler joined by a space
    optional: bool
    effect: Literal["honoured", "noted", "refused"]
    handler: Handler | None = None
    reason: str = ""


class Flag(NamedTuple):
    option: Option
    name: str
    value: str


def _options(
    spellings: str,
    effect: Literal["honoured", "noted", "refused"],
    handler: Handler | None = None,
    reason: str = "",
) -> Iterator[Option]:
    for word in spellings.split():
        names = tuple(word.rstrip("=?").split("|"))
        yield Option(names, word.count("="), word.endswith("?"), effect, handler, reason)


def honoured(spellings: str, handler: Handler) -> Iterator[Option]:
    return _options(spellings, "honoured", handler)


def passed_on(spellings: str, handler: Handler) -> Iterator[Option]:
    """Honoured here, and given as it is to a site of its dialect."""
    return _options(spellings, "honoured", handler, PASSED_ON)


def noted(spellings: str, reason: str) -> Iterator[Option]:
    return _options(spellings, "noted", reason=reason)


def refused(spellings: str, advice: str = "") -> Iterator[Option]:
    return _options(spellings, "refused", reason=advice)


def store(field: str, parse: Callable[[str], object] = str) -> Handler:
    return lambda draft, value: draft.set(field, parse(value))


def switch(field: str, value: object = True) -> Handler:
    return lambda draft, _: draft.set(field, value)


class Table:
    def __init__(
        self, style: Literal["getopt", "words"], *groups: Iterable[Option], attached: bool = True
    ) -> None:
        """In `words` style, `-cwd` is one option; in `getopt` style it is `-c wd`."""
        self.style, self.attached = style, attached
        self.options = {name: item for group in groups for item in group for name in item.names}

    def parse(self, words: Sequence[str], *, mixed: bool = False) -> tuple[list[Flag], list[str]]:
        """The flags, and the words from the first operand on. `mixed`: flags may follow those."""
        operands: list[str] = []
        flags, rest, clustered = [], list(reversed(words)), False
        while rest and (mixed or not operands):
            word = rest.pop()
            if word == "--":
                break
            if word == "-" or not word.startswith("-"):
                operands.append(word)
                continue
            if clustered and word[:2] not in self.options:  # the -s of -asw
                raise UnknownOption(word[:2], "")
            (name, attached), clustered = self._split(word), False
            option = self.options[name]
            values = [] if attached is None else [attached]
            if values and not option.values and not option.optional:
                if name.startswith("--"):
                    raise InvalidRequest(f"{name} takes no value.")
                rest.append(f"-{values.pop()}")
                clustered = self.style == "getopt"
            while len(values) < option.values:
                if not rest:
                    raise InvalidRequest(f"{name} needs a value.")
                values.append(rest.pop())
            if values == ["="] and rest:
                raise InvalidRequest(f"Remove the spaces and the = after {name}.")
            flags.append(Flag(option, name, " ".join(values)))
        return flags, operands + rest[::-1]

    def _split(self, word: str) -> tuple[str, str | None]:
        if word in self.options:
            return word, None
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            starts = [known for known in self.options if known.startswith(name)]
            if name in starts or len({self.options[known] for known in starts}) == 1:
                return (name if name in starts else starts[0]), (value if equals else None)
            if starts:
                raise InvalidRequest(f"{name} could be {' or '.join(starts[:4])}.")
        elif f"-{name}" in self.options and len(name) > 3:
            raise InvalidRequest(f"{name} needs two dashes: -{name}.")
        elif self.style == "getopt" and word[:2] in self.options:
            return word[:2], word[2:].removeprefix("=")
        elif self.attached and (start := self._with_attached_value(word)):
            return start, word[len(start) :].removeprefix("=")
        raise UnknownOption(name, suggestion(name, self.options))

    def _with_attached_value(self, word: str) -> str | None:
        """As in -n4, -qlong and -Rspan[hosts=1], but not in the misspelt -nodes or -out=x."""
        start = max((name for name in self.options if word.startswith(name)), key=len, default="")
        if not start or not self.options[start].values:
            return None
        if not word[len(start)].isalpha():
            return start
        name, equals, _ = word.partition("=")
        misspelt = name[1:].isalpha() and (equals or suggestion(name, self.options))
        # A value that is only passed on has no form by which a misspelling would be noticed.
        is_checked = self.options[start].handler and self.options[start].reason != PASSED_ON
        return start if is_checked and not misspelt else None


_PIECE = r"""(?P<space>\s+)|"(?P<double>{})"|'(?P<single>{})'|(?P<bare>{})|(?P<other>.)"""
_PLAIN = re.compile(_PIECE.format('[^"]*', "[^']*", r"""[^\s"'#]+"""))
_ESCAPED = re.compile(
    _PIECE.format(r'(?:[^"\\]|\\.)*+', r"(?:[^'\\]|\\.)*+", r"""(?:[^\s"'#\\]|\\.)++""")
)


def split_words(text: str, *, escapes: bool, hash_in_word: bool) -> list[str]:
    """The words of a directive, up to its comment. Nothing in it is expanded."""
    words: list[str] = []
    inside = False
    for piece in (_ESCAPED if escapes else _PLAIN).finditer(text):
        kind = piece.lastgroup or "other"
        part = piece[kind]
        if kind == "space":
            inside = False
            continue
        if kind == "other":
            if part == "#" and not (inside and hash_in_word):
                break
            if part in "\"'":
                raise InvalidRequest(f"The quote {part} is never closed.")
        elif kind == "bare" and (odd := re.search("^[\u2010-\u2015\u2212]|[\u201c\u201d]", part)):
            raise InvalidRequest(
                f"{odd[0]} is a typographic dash or quote, as word processors write them.",
                "Type a plain one.",
            )
        if escapes:
            part = re.sub(r"\\(.)", r"\1", part)
        if inside:
            words[-1] += part
        else:
            words.append(part)
        inside = True
    return words
