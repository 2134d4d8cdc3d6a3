"""Runs a scheduler's own commands, in the environment of whoever it is done for."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jobwise.context.command import DEFAULT_PATH
from jobwise.model.errors import JobwiseError
from jobwise.model.text import as_text

SHIMS_MARK = b".jobwise-shims"
PATIENCE = 120.0  # a busy controller takes a minute to say that it is busy
_MOST_SAID = 600


class SiteError(JobwiseError):
    """The scheduler could not be asked, or did not do as it was asked."""


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return in_brief(self.err or self.out) or f"it exited with status {self.status}"


def in_brief(text: str) -> str:
    return " ".join(text.split())[:_MOST_SAID]


def find_real(name: str, env: Mapping[bytes, bytes]) -> bytes | None:
    """Finds a scheduler's command, never our own stand-in, which would hand the job back."""
    for folder in filter(os.path.isabs, env.get(b"PATH", DEFAULT_PATH).split(b":")):
        path = os.path.join(folder, name.encode())
        if os.path.isfile(path) and os.access(path, os.X_OK):
            homes = folder, os.path.dirname(os.path.realpath(path))
            if not any(os.path.exists(os.path.join(home, SHIMS_MARK)) for home in homes):
                return path
    return None


class Commands:
    def __init__(self, env: Mapping[bytes, bytes], ignored: Iterable[bytes] = ()) -> None:
        """Variables that start with one of `ignored` would change what the commands do."""
        prefixes, self.patience = tuple(ignored), PATIENCE
        self.env = {name: value for name, value in env.items() if not name.startswith(prefixes)}

    def argv(self, words: Sequence[str]) -> list[bytes]:
        if not (path := find_real(words[0], self.env)):
            raise SiteError(f"There is no {words[0]} on PATH.")
        return [path, *map(os.fsencode, words[1:])]

    def run(self, *words: str, **variables: str) -> CommandResult:
        more = {"LC_ALL": "C", **variables}
        try:
            done = subprocess.run(
                self.argv(words),
                env=self.env | {name.encode(): value.encode() for name, value in more.items()},
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.patience,
            )
        except subprocess.TimeoutExpired as error:
            raise SiteError(f"{words[0]} did not answer in {self.patience:.0f} s.") from error
        except OSError as error:
            raise SiteError(f"Cannot run {words[0]}: {error.strerror}.") from error
        return CommandResult(done.returncode, as_text(done.stdout), as_text(done.stderr))

    def ask(self, *words: str, **variables: str) -> str:
        answer = self.run(*words, **variables)
        if answer.status:
            raise failure(words[0], answer)
        return answer.out


def failure(command: str, answer: CommandResult) -> SiteError:
    return SiteError(f"{command} failed: {answer.complaint.rstrip('.')}.")
