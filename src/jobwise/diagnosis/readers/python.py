"""Python's tracebacks."""

import re
from collections.abc import Iterator

from jobwise.diagnosis.readers.formats import read_line
from jobwise.diagnosis.readers.lines import Line, Stream
from jobwise.model.messages import Message
from jobwise.model.trace import Frame

MOST_LINES = 400
MOST_FRAMES = 1024
_FRAME = re.compile(r'  File "(.+)", line (\d{1,9})(?:, in (.+))?')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:: (.*))?")
_REPEATED = re.compile(r"  \[Previous line repeated (\d{1,9}) more times?\]")
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_BAD_IMPORT = re.compile(r"([^\s:]+): (undefined symbol: \S+)")
_CAUSES = {
    "AssertionError": "assertion-failed",
    "FileNotFoundError": "missing-file",
    "MemoryError": "out-of-memory",
    "_ArrayMemoryError": "out-of-memory",
    "PermissionError": "permission-denied",
    "RecursionError": "stack-overflow",
}
# Only these quote the system's own words; in any other, the text is the programmer's.
_QUOTE_THE_SYSTEM = (
    *("OSError", "IOError", "BlockingIOError", "ImportError"),
    *("FileNotFoundError", "PermissionError"),
)


def read_traceback(stream: Stream) -> Iterator[Message]:
    """The last one: in a chain of exceptions, that is the one that nothing caught."""
    innermost = next(stream.holding('  File "'), None)
    if innermost is None or not _FRAME.fullmatch(innermost.text):
        return
    last = next((x for x in stream.after(innermost, 30) if not x.text.startswith(" ")), None)
    if last is None or not (raised := _EXCEPTION.fullmatch(last.text)):
        return
    frames, heading = _frames(stream, last)
    name, text = raised[1], raised[2] or ""
    cause, subject, detail = _meaning(name.rpartition(".")[2], text)
    yield Message(
        cause,
        "python",
        (last.text,),
        subject=subject,
        detail=detail,
        statuses=(1,),
        frames=frames,
        lines_after=stream.lines_after(last),
        excused=stream.excused(*stream.before(heading, 1), *stream.after(last, 1)),
    )


def _frames(stream: Stream, last: Line) -> tuple[tuple[Frame, ...], Line]:
    frames: list[Frame] = []
    source, repeats, line = None, 0, last
    for line in stream.before(last, MOST_LINES):
        if frame := _FRAME.fullmatch(line.text):
            frames += [Frame(frame[3], frame[1], int(frame[2]), source=source)] * (1 + repeats)
            source, repeats = None, 0
        elif repeated := _REPEATED.fullmatch(line.text):
            repeats = (
                min(int(repeated[1]), MOST_FRAMES - len(frames)) if len(frames) < MOST_FRAMES else 0
            )
        elif line.text.startswith(" "):
            source = line.text.strip()  # going upwards, the code comes after the ^^^ under it
        else:
            break
    return tuple(frames), line


def _meaning(name: str, text: str) -> tuple[str, str | None, str | None]:
    if name in ("ModuleNotFoundError", "ImportError") and (module := _MISSING_MODULE.match(text)):
        return "missing-module", module[1], None
    if name in _QUOTE_THE_SYSTEM:
        if symbol := _BAD_IMPORT.match(text):
            return "library-mismatch", symbol[1], symbol[2]
        if said := read_line(text):
            return said.cause, said.subject, said.detail
    if name == "RuntimeError" and text == "can't start new thread":
        return "resource-limit", "nproc", None
    if name in _CAUSES:
        return _CAUSES[name], None, text or None
    return "uncaught-exception", name, text or None
