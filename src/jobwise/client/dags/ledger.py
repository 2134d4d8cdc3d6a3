"""What a DAG has done, in two files beside it.

`NAME.rescue001` and so on are DAGMan's own: the nodes that were done when a run failed.
`NAME.progress` is there while it runs, or after it was killed. The next run then takes the same
tokens, so that the server gives it the jobs that were submitted, and nothing runs twice.
"""

import contextlib
import fcntl
import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from jobwise.model.errors import InvalidRequest


class Ledger:
    def __init__(self, path: str) -> None:
        self.path = path
        self.done: set[str] = set()
        self.tries: dict[str, int] = {}  # by node: the latest try whose job may have been submitted
        self._file = open(f"{path}.progress", "a+", buffering=1, errors="surrogateescape")  # noqa: SIM115
        _lock(self._file, path)
        self._file.seek(0)
        own, self.run = self._file.read(), ""
        rescued = "".join(x.read_text(errors="surrogateescape") for x in rescue_files(path)[-1:])
        for line in f"{rescued}\n{own}".split("\n")[:-1]:
            match line.split():
                case ["DONE", name]:
                    self.done.add(name)
                case ["TRY", name, number]:
                    self.tries[name] = int(number)
                case ["RUN", run]:
                    self.run = run
        if not self.run:
            self.run = os.urandom(8).hex()
            self._file.write(f"RUN {self.run}\n")
            os.fsync(self._file.fileno())
        elif not own.endswith("\n"):
            self._file.write(" cut short\n")

    def note_try(self, node: str, number: int) -> None:
        self._file.write(f"TRY {node} {number}\n")

    def note_done(self, node: str) -> None:
        self.done.add(node)
        self._file.write(f"DONE {node}\n")

    def close(self, done: Iterable[str] | None) -> None:
        """With `done` the DAG has failed. Without, it is to start afresh the next time."""
        earlier = rescue_files(self.path)
        if done is None:
            set_aside(earlier)
        else:
            number = min(int(earlier[-1].name[-3:]) + 1, 999) if earlier else 1
            draft = Path(f"{self.path}.rescue.new")
            draft.write_text("".join(f"DONE {name}\n" for name in done), errors="surrogateescape")
            draft.replace(f"{self.path}.rescue{number:03}")
        os.unlink(self._file.name)
        self._file.close()


def refuse_if_running(path: str) -> None:
    with contextlib.suppress(OSError), open(f"{path}.progress") as file:
        _lock(file, path)


def _lock(file: IO[str], path: str) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InvalidRequest(f"{path} is running already.") from None
    except OSError:  # a file system with no locks
        pass


def rescue_files(path: str) -> list[Path]:
    return sorted(map(Path, glob.glob(glob.escape(path) + ".rescue[0-9][0-9][0-9]")))


def set_aside(files: Iterable[Path]) -> None:
    for file in files:
        file.replace(f"{file}.old")
