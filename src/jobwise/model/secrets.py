"""Finds the values of secret-looking variables, and hides them wherever they turn up."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from jobwise.model.text import as_text

HIDDEN = "[hidden]"
# Hiding a shorter value would also blank ordinary words and numbers, such as "true" or "512".
MIN_HIDDEN_LENGTH = 6
# A debugger or a log may cut a secret short, so this much of its start is enough to hide it.
PREFIX_LENGTH = 12

_SECRET_NAME = re.compile(
    rb"TOKEN(?!IZ|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|ACCESSKEY|COOKIE|WEBHOOK|BEARER"
    rb"|(?:^|_)(?:KEY|PASS|PAT|AUTH|AUTHORIZATION|JWT|DSN)(?:_|$)|_PWD$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")

T = TypeVar("T")


def is_secret(name: bytes, value: bytes) -> bool:
    return bool(_SECRET_NAME.search(name) or _URL_PASSWORD.search(as_text(value)))


class Secrets:
    """The secret values of some environments."""

    def __init__(self, *environments: Mapping[bytes, bytes]) -> None:
        found: set[str] = set()
        for name, value in {pair for env in environments for pair in env.items()}:
            if b"@" in value:
                found.update(_URL_PASSWORD.findall(as_text(value)))
            if _SECRET_NAME.search(name) and not _names_a_file(text := as_text(value)):
                found.update(line.strip() for line in text.splitlines())
        self._values = sorted(
            (value for value in found if len(value) >= MIN_HIDDEN_LENGTH), key=len, reverse=True
        )
        starts = dict.fromkeys(re.escape(value[:PREFIX_LENGTH]) for value in self._values)
        self._starts = re.compile("|".join(starts)) if starts else None

    def hide(self, text: str) -> str:
        if self._starts is None:
            return text
        pieces, done = [], 0
        while match := self._starts.search(text, done):
            start = match.start()
            pieces += [text[done:start], HIDDEN]
            done = start + max(
                len(os.path.commonprefix([value, text[start : start + len(value)]]))  # noqa: RUF071
                for value in self._values
            )
        return "".join([*pieces, text[done:]])

    def hide_in(self, value: T) -> T:
        """A copy of a struct with every string hidden; bytes, which we never show, are kept."""
        return value if self._starts is None else self._walk(value)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, tuple):
            return tuple(map(self._walk, value))
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            return type(value)(
                **{
                    name: field if name in _OUR_OWN_WORDS else self._walk(field)
                    for name, field in fields.items()
                }
            )
        return value


# Fields that we fill and read back: a password that happens to be "output" must not alter them.
_OUR_OWN_WORDS = frozenset(
    {
        "reason",
        "stage",
        "scope",
        "sent_from",
        "cause",
        "confidence",
        "core",
        "node",
        "job",
        "folder",
    }
)


def _names_a_file(value: str) -> bool:
    """As in SSH_AUTH_SOCK or TOKEN_FILE: hiding such a path would hide its whole folder's name."""
    return bool(re.fullmatch(r"/(?:[a-z][a-z0-9_.-]*|Users)(?:/[\w.@-]+)+", value))
