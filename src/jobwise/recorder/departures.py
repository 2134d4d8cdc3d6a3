"""What is noted of a process as it exits: who it was, and if it failed, its line and its words."""

import contextlib
import os
import time
from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.model.programs import MAY_FAIL
from jobwise.model.trace import ProcessEnd
from jobwise.recorder import callers, written
from jobwise.recorder.inspection import Status, describe


class Departures:
    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._search = written.Search()

    def note(self, pid: int, tid: int, began: float) -> ProcessEnd:
        at = time.time()
        return ProcessEnd(describe(pid, tid), at, resident=Status(tid).size(b"VmRSS"), began=began)

    def with_words(
        self, end: ProcessEnd, tid: int, command: bytes, stderr: str, seen_open: Iterable[str]
    ) -> ProcessEnd:
        process, count = end.process, written.bytes_written(tid)
        program = os.path.basename(process.executable or "")
        files = written.open_for_writing(tid) if count else {}
        stderr = written.error_stream(tid) or stderr
        streams = [files.get(1), stderr]
        tails = list(written.of_streams(tid, files, stderr, count))
        with contextlib.suppress(OSError):
            end = replace(end, caller=callers.caller_of(process.parent or 0, command, tails))
        if not count:
            return end
        if program not in MAY_FAIL:
            others = dict.fromkeys(x for x in (*files.values(), *seen_open) if x not in streams)
            # A shell has its commands' files, and a launcher looks for those of all its ranks.
            if not callers.is_shell(program):
                tails += written.of_files(tid, others, "open", count)
                if process.rank is None or process.parent == self._keeper:
                    changed = self._search.changed(tid, process.argv, end.began or end.at)
                    closed = (x for x in changed if x not in others and x not in streams)
                    tails += written.of_files(tid, closed, "changed", count)
        return replace(end, written=tuple(tails), is_piped=written.is_channel(stderr))
