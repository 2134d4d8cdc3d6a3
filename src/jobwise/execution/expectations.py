"""Checks `--expect` and `--expect-file`, for a command that has exited with status 0."""

import contextlib
import os

from msgspec.structs import replace

from jobwise.execution.streams import Streams, take_found
from jobwise.model.evidence import Step
from jobwise.model.task import Task
from jobwise.model.text import as_text


class Expectations:
    """Made before the step starts, since a file of an earlier run does not count."""

    def __init__(self, task: Task, cwd: bytes, streams: Streams) -> None:
        self._streams, self._texts = streams, task.filled(task.spec.expect)
        streams.unseen.update(self._texts)
        self._files = {
            name: os.path.join(cwd, name) for name in task.filled(task.spec.expect_files)
        }
        self._before = {path: _version(path) for path in self._files.values()}

    def checked(self, step: Step) -> Step:
        if step.exit_code != 0 or step.stop:
            return step
        for file in self._streams.files():
            take_found(self._streams.unseen, file.fd, file.start)
        texts = (text for text in self._texts if text in self._streams.unseen)
        files = (
            name
            for name, path in self._files.items()
            if _version(path) in (None, self._before[path])
        )
        return replace(
            step, absent_texts=tuple(map(as_text, texts)), absent_files=tuple(map(as_text, files))
        )


def _version(path: bytes) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
