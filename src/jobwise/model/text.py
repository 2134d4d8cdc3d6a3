"""Users' bytes as text that is safe to show."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

# C0 and C1 controls other than tab and newline, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def command_text(argv: Iterable[bytes], hide: Callable[[str], str] = str) -> str:
    """A command as text. `hide` sees each word before quoting, which can split a secret."""
    return shlex.join(hide(as_text(word)) for word in argv)


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal shows them instead of obeying them."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], most: int = 4) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
