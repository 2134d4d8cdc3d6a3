"""Searches bytes for many texts in one pass, whatever their case.

Hyperscan has no build for POWER, and dies on the old x86 CPU that virtual machines often pretend to
be. There `re` finds the same, one text at a time.
"""

import contextlib
import heapq
import re
import threading
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import islice


def _suits_hyperscan() -> bool:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        flags = re.search(rb"(?m)^flags\s*:.*", file.read(8192))  # only x86 has that line
        return flags is None or b" sse4_2" in flags[0]
    return True


HAS_HYPERSCAN = find_spec("hyperscan") is not None and _suits_hyperscan()
if HAS_HYPERSCAN:
    import hyperscan


class Scanner:
    """Numbers literals, then patterns, from 0 and finds them; with `once`, each only once."""

    def __init__(
        self, literals: Sequence[str], patterns: Sequence[str] = (), *, once: bool = True
    ) -> None:
        expressions = [*(re.escape(text.encode()) for text in literals), *map(str.encode, patterns)]
        self._database, self._once, self._patterns = None, once, []
        self._own = threading.local()  # threads cannot share a scratch space
        if not HAS_HYPERSCAN:
            # They are matched against text in lower case, which is far faster than ignoring case.
            lowered = (
                *map(bytes.lower, expressions[: len(literals)]),
                *expressions[len(literals) :],
            )
            self._patterns = [re.compile(expression, re.MULTILINE) for expression in lowered]
        elif expressions:
            flags = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_MULTILINE
            flags |= hyperscan.HS_FLAG_SINGLEMATCH if once else 0
            self._database = hyperscan.Database()
            self._database.compile(expressions, list(range(len(expressions))), flags=flags)

    def present(self, data: bytes) -> set[int]:
        if self._database is None:
            data = data.lower()
            return {number for number, one in enumerate(self._patterns) if one.search(data)}
        found: set[int] = set()
        self._scan(self._database, data, lambda number, *_: found.add(number))
        return found

    def ends(self, data: bytes, most: int) -> list[int]:
        """Where the first `most` matches end."""
        if self._database is None:
            data = data.lower()
            each = (islice(p.finditer(data), 1 if self._once else None) for p in self._patterns)
            return list(islice(heapq.merge(*(map(re.Match.end, one) for one in each)), most))
        found: list[int] = []

        def note(number: int, start: int, end: int, *_: object) -> bool:
            found.append(end)
            return len(found) >= most

        self._scan(self._database, data, note)
        return found

    def _scan(
        self, database: "hyperscan.Database", data: bytes, on_match: Callable[..., bool | None]
    ) -> None:
        if not hasattr(self._own, "scratch"):
            self._own.scratch = hyperscan.Scratch(database)
        with contextlib.suppress(hyperscan.ScanTerminated):
            database.scan(data, on_match, scratch=self._own.scratch)
