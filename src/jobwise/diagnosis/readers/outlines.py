"""The outline of a log: its alarming lines and its end, without what varies from job to job.

Logs with one outline get one diagnosis. An outline costs a hundredth of a diagnosis, which is how
ten thousand logs are sorted in about the time that it takes to read them.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, islice

from jobwise.diagnosis.readers.excerpts import telling_texts
from jobwise.diagnosis.readers.scanner import Scanner
from jobwise.diagnosis.readers.vocabulary import ALARM_PATTERNS
from jobwise.diagnosis.signatures.library import Library

_BUSY = 200  # matches, beyond which it is quicker to fold the lines first
_TAIL, _TAIL_LINES = 1200, 8
_HEAD = 500
_LONGEST = 400  # bytes of a line
_DIGITS = b"0123456789"
_ALL_ZEROS = bytes.maketrans(_DIGITS, b"0" * len(_DIGITS))
_PLACES = (r'", line \d', r"\.[a-z]\w{0,3}:\d", "at line ")
# Numbers that tell one failure from another: places in code, statuses, signals and errnos.
_TELLING = re.compile(
    rb"(?i)(?:\b(?:line|signal|status|code|errno|value|stop|error|rc)|exit\w*)[ =:(\[#]{1,4}"
    rb"-?\d+\b(?![.e]\d)|\.[a-z]\w{0,3}[:(]\d+|\b0x0+\b|\+0x\w+"
    rb"|(?<![\w:])\d{1,3}:\d{1,3}(?![\d:])"
)
_VARIES = re.compile(
    rb"[\w.+-]*/(?:[\w./+-]*/)?(?=[\w+-]+\.py\b)|(?<![\w.+-])[\w.+-]*[\d/][\w./+-]*"
    rb"|(?<!\w)'\w+'|(?<=ample )[a-z]+(?<!ed)(?<!ing)\b"
)
_NODE = re.compile(
    rb"(?:\*\*\* (?:JOB|STEP) \S+ ON|srun: error:(?= \S+: tasks? )"
    rb"|executed on host\(s\) <(?:\d+\*)?"
    rb"|(?i:\b(?:running|started|executing|job \S+) on(?: node| host)?:?"
    rb"|\b(?:exec(?:ution)?[ _]?)?(?:node|host)(?:name|list)? ?[:=])) ?([A-Za-z][\w.-]*\d[\w.-]*)"
)
_MAY_NAME_A_NODE = re.compile(rb" on|host|node|srun")
_SETTING = re.compile(rb"\b([A-Za-z]\w*)=['\"]?([^\s,;'\")]{1,80})")


class Outliner:
    def __init__(self, library: Library) -> None:
        patterns = (*ALARM_PATTERNS, *_PLACES)
        self._scanner = Scanner(telling_texts(library), patterns, once=False)

    def outline(self, data: bytes, name: bytes = b"") -> tuple[object, bytes]:
        """The outline, and the lines that it was made of. `name` is the job's own."""
        tail = data if len(data) <= _TAIL else data[-_TAIL:].partition(b"\n")[2] or data[-_TAIL:]
        kinds = tail.translate(None, _DIGITS).split(b"\n")
        last = dict(zip(kinds[::-1], tail.split(b"\n")[::-1], strict=True)) if tail else {}
        telling = b"\n".join([*self._alarming(data), b"", *islice(last.values(), _TAIL_LINES)])
        text = telling.replace(name, b"0") if len(name) > 2 else telling
        shape, numbered = _shape_of_lines(text.translate(_ALL_ZEROS))
        lines = text.split(b"\n") if numbered else []
        return (shape, *(_numbers_in(lines[at]) for at in numbered)), telling

    def _alarming(self, data: bytes) -> Iterable[bytes]:
        ends = self._scanner.ends(data, _BUSY)
        if len(ends) == _BUSY:
            kinds = data.translate(None, _DIGITS).split(b"\n")
            data = b"\n".join(dict(zip(kinds, data.split(b"\n"), strict=True)).values())
            ends = self._scanner.ends(data, len(data))
        lines: dict[bytes, None] = {}
        done = 0
        for end in sorted(ends):
            if end > done:
                start = data.rfind(b"\n", done, end - 1) + 1 or done
                done = data.find(b"\n", end - 1) + 1 or len(data)
                lines[data[max(start, end - _LONGEST) : min(done, end + _LONGEST)].rstrip()] = None
        return lines


@lru_cache(maxsize=4096)
def _shape_of_lines(text: bytes) -> tuple[tuple[bytes, ...], tuple[int, ...]]:
    """With the lines that have numbers which tell. How often a line comes does not."""
    shapes = list(map(_shape, text.split(b"\n")))
    numbered = tuple(at for at, (_, may_tell) in enumerate(shapes) if may_tell)
    return tuple(shape for shape, _ in groupby(shape for shape, _ in shapes)), numbered


@lru_cache(maxsize=8192)
def _shape(line: bytes) -> tuple[bytes, bool]:
    return _VARIES.sub(b"0", line[: 2 * _LONGEST]), bool(_TELLING.search(line))


@lru_cache(maxsize=8192)
def _numbers_in(line: bytes) -> tuple[bytes, ...]:
    return tuple(_TELLING.findall(line))


def node_in(data: bytes, telling: bytes) -> str | None:
    """The node that a log names at its start, or in the lines of its outline."""
    for text in (data[:_HEAD], telling):
        if hint := _MAY_NAME_A_NODE.search(text.lower()):
            found = _NODE.search(text, text.rfind(b"\n", 0, hint.start()) + 1)
            if found:
                return found[1].decode().rstrip(".")
    return None


def settings_at_start(data: bytes) -> dict[str, str]:
    """What a program prints of its parameters as it starts, as in `lr=0.1`."""
    if b"=" not in (head := data[:_HEAD].rpartition(b"\n")[0]):
        return {}
    pairs = reversed(_SETTING.findall(head))
    return {name.decode(): value.decode(errors="replace") for name, value in pairs}
