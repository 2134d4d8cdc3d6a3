"""Finds source files, as the process saw them, and quotes their lines."""

import functools
import os
import stat

from jobwise.model.text import as_text

MAX_FILE_SIZE = 16 << 20
MAX_LINE_LENGTH = 400
CLOCK_SKEW = 2  # seconds, between the machine that saved a file and the one that built it


def path_text(path: str) -> str:
    return as_text(os.fsencode(path))


class Sources:
    def __init__(self, root: str | None = None) -> None:
        self._roots = ("",) if root is None else (root, "")

    def resolve(self, name: str, folders: list[str]) -> str:
        """The absolute path of `name`, if exactly one of the folders has it."""
        if os.path.isabs(name):
            return os.path.normpath(name)
        paths = {os.path.normpath(os.path.join(folder, name)) for folder in folders}
        found = [path for path in paths if self._find(path)]
        return found[0] if len(found) == 1 else name

    def line(self, path: str, number: int, built: float | None = None) -> str | None:
        """A line of source; None if the file has changed since `built`, and may mislead."""
        found = self._find(path) if os.path.isabs(path) else None
        if found is None or (built is not None and found[1] > built + CLOCK_SKEW):
            return None
        lines = _lines(found[0])
        if not 0 < number <= len(lines):
            return None
        return as_text(lines[number - 1]).removeprefix("\ufeff").strip()[:MAX_LINE_LENGTH]

    def _find(self, path: str) -> tuple[str, float] | None:
        for root in self._roots:
            try:
                status = os.stat(root + path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                return root + path, status.st_mtime
        return None


@functools.lru_cache(maxsize=32)
def _lines(path: str) -> list[bytes]:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_SIZE).splitlines()
    except OSError:
        return []
