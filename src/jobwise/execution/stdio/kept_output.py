"""What is kept of a failed step's output: its end, and what may state a reason before that."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from functools import cache
from io import BufferedReader
from itertools import chain
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobwise.model.failure.clues import Line
from jobwise.model.failure.evidence import Output
from jobwise.model.failure.trace import FileTail, Trace
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MIB
from jobwise.recorder.tracing.written import open_for_writing

if TYPE_CHECKING:
    from jobwise.diagnosis.signatures.library import Library

TAIL_SIZE = EARLIER_SIZE = 32 * KIB
MOST_WORDED = 8  # failed processes whose words are kept: so many first, and so many last
_WORTH_A_LOOK = re.compile(r"(?i)\bwarning\b")


def kept_output(fd: int, start: int, path: bytes | None, env: Mapping[bytes, bytes]) -> Output:
    """What to keep of a file from `start` on."""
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


def with_reasons_only(trace: Trace, own: Set[str], env: Mapping[bytes, bytes]) -> Trace:
    """The step without files that hold only data. `own` are the job's outputs."""
    if not any(end.written for end in trace.ends):
        return trace
    from jobwise.diagnosis.readers.excerpts import Sieve

    sieve, others = Sieve(library_for(env), 0), cache(_written_by_others)

    def kept(file: FileTail) -> Iterator[FileTail]:
        if file.path in own:
            yield from ([replace(file, kind="job")] if file.kind == "stream" else [])
        elif file.kind == "stream" or (
            (sieve.finds_something(file.text.encode()) or _WORTH_A_LOOK.search(file.text))
            and (file.kind == "open" or file.path not in others())
        ):
            yield file

    ends = [replace(end, written=tuple(chain(*map(kept, end.written)))) for end in trace.ends]
    worded = [index for index, end in enumerate(ends) if end.written]
    for index in worded[MOST_WORDED:-MOST_WORDED]:
        ends[index] = replace(ends[index], written=())
    return replace(trace, ends=tuple(ends))


def _written_by_others() -> set[str]:
    """Such as the logs of other tasks in the same folder. The step's own processes have gone."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {as_text(os.fsencode(x)) for pid in pids for x in open_for_writing(pid).values()}


def library_for(env: Mapping[bytes, bytes]) -> "Library":
    from jobwise.diagnosis.signatures.library import load_library

    return load_library({os.fsdecode(name): os.fsdecode(value) for name, value in env.items()})


def _blocks(file: BufferedReader, end: int) -> Iterator[bytes]:
    """Up to `end`, though something may still be writing."""
    while (left := end - file.tell()) > 0 and (block := file.read(min(left, MIB))):
        yield block + file.readline(min(left - len(block), 1 << 16))
