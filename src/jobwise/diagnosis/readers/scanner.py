"""Searches bytes for many texts in one pass, whatever their case."""

import contextlib
import re
from collections.abc import Callable, Sequence

import hyperscan


class Scanner:
    """Numbers literals, then patterns, from 0 and finds them; with `once`, each only once."""

    def __init__(
        self, literals: Sequence[str], patterns: Sequence[str] = (), *, once: bool = True
    ) -> None:
        expressions = [*(re.escape(text.encode()) for text in literals), *map(str.encode, patterns)]
        flags = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_MULTILINE
        flags |= hyperscan.HS_FLAG_SINGLEMATCH if once else 0
        self._database = hyperscan.Database() if expressions else None
        if self._database is not None:
            self._database.compile(expressions, list(range(len(expressions))), flags=flags)

    def present(self, data: bytes) -> set[int]:
        found: set[int] = set()
        self._scan(data, lambda number, *_: found.add(number))
        return found

    def ends(self, data: bytes, most: int) -> list[int]:
        """Where the first `most` matches end."""
        found: list[int] = []

        def note(number: int, start: int, end: int, *_: object) -> bool:
            found.append(end)
            return len(found) >= most

        self._scan(data, note)
        return found

    def _scan(self, data: bytes, on_match: Callable[..., bool | None]) -> None:
        if self._database is not None:
            scratch = hyperscan.Scratch(self._database)  # threads cannot share one
            with contextlib.suppress(hyperscan.ScanTerminated):
                self._database.scan(data, on_match, scratch=scratch)
