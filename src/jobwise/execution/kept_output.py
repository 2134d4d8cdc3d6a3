"""What is kept of a failed step's output: its end, and what may state a reason before that."""

import os
from collections.abc import Iterator, Mapping
from io import BufferedReader
from typing import TYPE_CHECKING

from jobwise.model.clues import Line
from jobwise.model.evidence import Output
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MIB

if TYPE_CHECKING:
    from jobwise.diagnosis.signatures.library import Library

TAIL_SIZE = EARLIER_SIZE = 32 * KIB


def kept_output(fd: int, start: int, path: bytes | None, env: Mapping[bytes, bytes]) -> Output:
    """Of what a file holds from `start` on."""
    from jobwise.diagnosis.readers.excerpts import excerpts, lines_in  # most keepers never need it

    name = as_text(path) if path else None
    try:
        # The job's descriptor is write-only, and its file may since have been renamed.
        with open(f"/proc/self/fd/{fd}", "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = start if start <= size else 0
            above = sum(map(lines_in, _blocks(file, start)))
            if size - start <= TAIL_SIZE:
                return Output(as_text(file.read(TAIL_SIZE)), name, above + 1)
            parts = excerpts(_blocks(file, size), library_for(env), 0, EARLIER_SIZE, TAIL_SIZE)
    except OSError:
        return Output("", name)
    *earlier, tail = (Line(above + part.line, as_text(part.data)) for part in parts)
    return Output(tail.text, name, tail.number, tuple(earlier))


def library_for(env: Mapping[bytes, bytes]) -> "Library":
    from jobwise.diagnosis.signatures.library import load_library

    return load_library({os.fsdecode(name): os.fsdecode(value) for name, value in env.items()})


def _blocks(file: BufferedReader, end: int) -> Iterator[bytes]:
    """Up to `end`, though something may still be writing."""
    while (left := end - file.tell()) > 0 and (block := file.read(min(left, MIB))):
        yield block + file.readline(min(left - len(block), 1 << 16))
