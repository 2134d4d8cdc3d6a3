"""Reports of several lines from compiled programs: C++, gfortran and the sanitizers."""

import re
from collections.abc import Iterator

from jobwise.diagnosis.readers.formats import SIGABRT, read_line
from jobwise.diagnosis.readers.lines import Line, Stream
from jobwise.model.messages import Message
from jobwise.model.trace import Frame

_THROWN = re.compile(r"(?:an instance of '|uncaught exception of type )([^']+?)(?:'|: (.*)|$)")
_FORTRAN_PLACE = re.compile(
    r"At line (?P<line>\d{1,9}) of file (?P<file>\S+)"
    r"|In file '(?P<file2>[^']+)', around line (?P<line2>\d{1,9})"
)
_FORTRAN_FRAME = re.compile(r"#\d+ +0x[0-9a-f]+ in (\S+)")
_FORTRAN_LINE = re.compile(r"\tat (.+):(\d{1,9})")
_FORTRAN_BOUNDS = re.compile(r"(?:above upper|below lower) bound|out of bounds|outside of expected")
_SANITIZER = re.compile(r"==(\d{1,9})==\s?ERROR: (\w+Sanitizer): (?:attempting )?([\w-]+)")
_SANITIZER_FRAME = re.compile(r" +#\d+ 0x[0-9a-f]+ +(?:in (.+) )?(\S+)")
_SOURCE = re.compile(r"(.+?):(\d{1,9})(?::\d+)?")
_MODULE = re.compile(r"\((.+)\+(0x[0-9a-f]{1,15})\)")
_ADDRESS = re.compile(r"unknown address (0x[0-9a-f]+)")
_SANITIZER_CAUSES = {
    **dict.fromkeys(("double-free", "free", "alloc-dealloc-mismatch"), "heap-corruption"),
    **dict.fromkeys(("allocator", "out", "requested"), "out-of-memory"),
    "stack-overflow": "stack-overflow",
    "FPE": "arithmetic-error",
    "BUS": "bus-error",
    "ILL": "illegal-instruction",
    "ABRT": "aborted",
    "detected": "nonzero-exit",  # memory leaks
}


def read_cpp_exception(stream: Stream) -> Iterator[Message]:
    for literal in ("terminate called after throwing", "terminating due to uncaught exception"):
        for line in stream.holding(literal, most=1):
            if not (thrown := _THROWN.search(line.text)):
                continue
            lines = [line, *(x for x in stream.after(line, 1) if "what():" in x.text)]
            name, what = thrown[1], thrown[2] or lines[-1].text.partition("what():")[2].strip()
            cause, subject = "uncaught-exception", name
            if name == "std::bad_alloc":
                cause = "out-of-memory"
            elif name.endswith(("system_error", "failure")) and (said := read_line(what)):
                cause, subject = said.cause, said.subject or ""
            yield Message(
                cause,
                "c++",
                tuple(x.text for x in lines),
                subject=subject or None,
                detail=what or None,
                signal=SIGABRT,
                lines_after=stream.lines_after(lines[-1]),
            )


def read_fortran_error(stream: Stream) -> Iterator[Message]:
    for literal in ("Fortran runtime error: ", "Operating system error: ", ": Error allocating "):
        for line in stream.holding(literal, most=1):
            text = line.text.partition(literal)[2]
            lines = [x for x in stream.before(line, 1) if _FORTRAN_PLACE.match(x.text)] + [line]
            cause, subject = "nonzero-exit", None
            if said := read_line(text):
                cause, subject = said.cause, said.subject
            elif _FORTRAN_BOUNDS.search(text):
                cause = "invalid-memory-access"
            yield Message(
                cause,
                "gfortran",
                tuple(x.text for x in lines),
                subject=subject,
                detail=text,
                statuses=(2,) if literal.startswith("Fortran") else (1,),
                frames=_fortran_frames(stream, line) or _fortran_place(lines[0]),
                lines_after=stream.lines_after(line),
            )


def _fortran_place(line: Line) -> tuple[Frame, ...]:
    if not (place := _FORTRAN_PLACE.match(line.text)):
        return ()
    return (Frame(None, place["file"] or place["file2"], int(place["line"] or place["line2"])),)


def _fortran_frames(stream: Stream, error: Line) -> tuple[Frame, ...]:
    frames, function = [], None
    for line in stream.after(error, 80):
        if frame := _FORTRAN_FRAME.match(line.text):
            function = frame[1]
        elif function and (place := _FORTRAN_LINE.fullmatch(line.text)):
            frames.append(Frame(function, place[1], int(place[2])))
    return tuple(frames)


def read_sanitizer_report(stream: Stream) -> Iterator[Message]:
    for line in stream.holding("==ERROR: ", most=1):
        if not (report := _SANITIZER.search(line.text)):
            continue
        kind = report[3]
        cause = _SANITIZER_CAUSES.get(kind, "invalid-memory-access")
        address = _ADDRESS.search(line.text)
        if kind == "SEGV" and address and int(address[1], 16) < 4096:
            high = any("high value address" in x.text for x in stream.after(line, 3))
            cause = "invalid-memory-access" if high else "null-dereference"
        summary = [x for x in stream.holding(f"SUMMARY: {report[2]}", 1) if x.start > line.start]
        what = line.text.partition("Sanitizer: ")[2]
        yield Message(
            cause,
            "sanitizer",
            tuple(x.text for x in (line, *summary)),
            subject=report[2],
            detail=re.split(r" on | \(|: | 0x", what)[0].removeprefix("detected "),
            statuses=(1, 23, 66, 128 + SIGABRT),
            signal={"SEGV": 11, "FPE": 8, "BUS": 7, "ILL": 4}.get(kind),
            pid=int(report[1]),
            frames=_sanitizer_frames(stream, line),
        )


def _sanitizer_frames(stream: Stream, heading: Line) -> tuple[Frame, ...]:
    """The first stack of a report; later ones say where the memory was allocated and freed."""
    frames: list[Frame] = []
    for line in stream.after(heading, 80):
        if frame := _SANITIZER_FRAME.fullmatch(line.text.partition(" (BuildId: ")[0]):
            function = (frame[1] or "").strip() or None
            if module := _MODULE.fullmatch(frame[2]):
                frames.append(Frame(function, module=module[1], offset=int(module[2], 16)))
            elif source := _SOURCE.fullmatch(frame[2]):
                frames.append(Frame(function, source[1], int(source[2])))
            else:
                frames.append(Frame(function, frame[2]))
        elif frames:
            break
    return tuple(frames)
