"""Turns the bare addresses of a log's backtraces into functions and lines."""

import os
import stat
import sys

from msgspec.structs import replace

from jobwise.model.failure.clues import Clue
from jobwise.model.failure.frames import is_runtime
from jobwise.model.failure.trace import Frame
from jobwise.model.text import as_text

MOST_RESOLVED = 8  # stacks


def with_source_lines(clues: tuple[Clue, ...], notes: list[str]) -> tuple[Clue, ...]:
    """Adds lines to backtraces from the binaries at hand, and remarks on those to `notes`."""
    if sys.platform != "linux":
        return clues
    from jobwise.symbols.logged import resolve
    from jobwise.symbols.requests import Address

    wanted: dict[tuple[int, int], Address] = {}
    refused: dict[str, None] = {}
    stacks = [number for number, clue in enumerate(clues) if clue.displacements]
    for number in stacks[:MOST_RESOLVED]:
        clue = clues[number]
        for depth, frame in enumerate(clue.frames):
            displacement = clue.displacements[depth]
            offset = frame.offset if displacement is None else displacement
            if offset and not frame.line and (binary := _binary(frame, clue.file or "")):
                if reason := _reason_to_doubt(binary, clue.file or ""):
                    refused[f"{as_text(os.fsencode(binary))} {reason}."] = None
                    continue
                symbol = None if displacement is None else frame.function
                # Beyond the first frame it is a return address, which may be on the next line.
                wanted[number, depth] = Address(os.fsencode(binary), offset - bool(depth), symbol)
    changed, used = list(clues), set()
    for (number, depth), found in zip(wanted, resolve(list(wanted.values())), strict=False):
        if found.line or found.function:
            frames = list(changed[number].frames)
            function = frames[depth].function or found.function
            frames[depth] = replace(
                frames[depth],
                function=function,
                file=found.file,
                line=found.line,
                source=found.source,
            )
            changed[number] = replace(changed[number], frames=tuple(frames))
            used.add(as_text(wanted[number, depth].binary))
    if used:
        notes.append(f"Functions and lines come from {', '.join(sorted(used))}.")
    notes += refused
    return tuple(changed)


def _reason_to_doubt(binary: str, log: str) -> str | None:
    """In a binary that was rebuilt, an address is some other line's."""
    try:
        built, status = os.stat(binary), os.stat(0 if log == "stdin" else log)
    except OSError:
        status = None
    if not (status and stat.S_ISREG(status.st_mode) and status.st_nlink):
        return "could give source lines if the log were a file, whose date shows which is older"
    if built.st_mtime_ns > status.st_mtime_ns:
        return "was rebuilt after the log was written, so it cannot give source lines"
    return None


def _binary(frame: Frame, log: str) -> str | None:
    """The system's libraries have the same paths everywhere, and are seldom the same files."""
    module = frame.module or ""
    if not module or is_runtime(frame) or module.startswith(("/lib", "/usr/lib")):
        return None
    folder = os.path.dirname(log)
    places = (os.path.join(folder, module), module, os.path.join(folder, os.path.basename(module)))
    return next((os.path.normpath(place) for place in places if os.path.isfile(place)), None)
