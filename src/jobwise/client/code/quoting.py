"""Decides at submit how a placeholder in code is quoted, and refuses what no quoting can hold."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from jobwise.client.code.interpreters import Code, code_in
from jobwise.client.code.shell import quotings
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.grids import VARIABLE_PREFIX
from jobwise.model.job.placeholders import ITEM, PLACEHOLDER, PLAIN, InCode, Quoting
from jobwise.model.text import as_text

_PYTHON_TEXT = re.compile(r"""#[^\n]*|(\w*)('''|\"\"\"|'|")((?:\\.|(?!\2)[^\\])*)\2""", re.DOTALL)
_PYTHON_RUNS_TEXT = re.compile(r"\b(?:eval|exec|system|popen|get(?:status)?output)\(|shell *= *T")


def places_in_code(
    argv: Sequence[bytes], values: Mapping[bytes, Sequence[bytes]]
) -> tuple[InCode, ...]:
    """The placeholders in code, with their quoting. `values` has all values of each."""
    texts = [word.decode("latin-1") for word in argv]  # a character for each byte
    codes = [code for code in code_in(texts) if code.place < len(argv)]
    readers = Counter(code.place for code in codes)
    places = []
    for code in codes:
        word, text = argv[code.place], texts[code.place]
        if word.strip() in values and code.language != "joined":
            continue  # the values are themselves the code
        marks = [found for found in PLACEHOLDER.finditer(word) if found[0] in values]
        # Code that two programs read in turn would need both quotings.
        is_read_once = marks and readers[code.place] == 1
        known = _quotings(code, text, dict(mark.span() for mark in marks)) if is_read_once else {}
        for mark in marks:
            if quoting := known.get(mark.start()):
                always = _would_join(word, mark) if code.language == "shell" else False
                places.append(InCode(code.place, mark.start(), quoting, always))
            else:
                _check_plain(mark[0], values[mark[0]], code)
    return tuple(places)


def _quotings(code: Code, text: str, ends: dict[int, int]) -> dict[int, Quoting]:
    if code.language == "shell":
        return quotings(text, ends)
    known: dict[int, Quoting] = {}
    if code.language == "python" and not _PYTHON_RUNS_TEXT.search(text):
        for found in _PYTHON_TEXT.finditer(text):
            prefix, body = (found[1] or "").lower(), found[3] or ""
            if "f" in prefix and body.count("{") != body.count("}"):
                break  # it has quotes inside its braces
            if found[2] and prefix in ("", "u"):
                inside = (start for start in ends if found.start(3) <= start < found.end(3))
                known |= {start: "python" for start in inside if text[start - 1] != "\\"}
    return known


def _would_join(word: bytes, mark: re.Match[bytes]) -> bool:
    """A word would lengthen a variable's name, and a number would choose what `>` redirects."""
    after_name = re.search(rb"\$\w+\Z", word[: mark.start()])
    return bool(after_name or word.startswith((b"<", b">"), mark.end()))


def _check_plain(mark: bytes, values: Sequence[bytes], code: Code) -> None:
    for number, value in enumerate(values, 1):
        if not PLAIN.fullmatch(value):
            raise InvalidRequest(
                f"{code.program} would read {as_text(mark)} as code where it stands, and its value"
                f" number {number:,} is not a plain word.",
                _safe_spelling(mark, code),
            )


def _safe_spelling(mark: bytes, code: Code) -> str:
    name = "JOBWISE_ITEM" if mark == ITEM else as_text(VARIABLE_PREFIX + mark[1:-1].upper())
    match code.language:
        case "shell":
            return (
                f'Write "${name}" there, or have the program that it is for read that variable.'
                f' To run the value as a command, write eval "${name}".'
            )
        case "python":
            return f'Write os.environ["{name}"] there, or pass it as an argument after the code.'
        case "joined":
            return f"Have bash quote it: bash -c '{code.program} ... \"${{{name}@Q}}\"'."
    return f"Have the code read the variable {name}, or pass the value as an argument of its own."
