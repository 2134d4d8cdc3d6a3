"""Asks the recorders of a running job for their stacks, through a folder that all of them see.

    here/NAME            a recorder is running, and looks for questions at that interval
    asks/TOKEN.ROUNDS    a question, until its asker has all the answers or gives up
    answers/TOKEN.NAME   that recorder's step

Nothing listens on the network, and only the job's owner can write to the folder.
"""

import contextlib
import os
import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from jobwise.execution.keeper import Keeper
from jobwise.execution.loop import Loop
from jobwise.model.errors import JobwiseError
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.pool.settings import Home
from jobwise.recorder.gathering import SAMPLE_ROUNDS
from jobwise.sites.folder import ORDER, Folder, Order
from jobwise.sites.rank_barrier import as_rank
from jobwise.system.files import private_folder

FIRST_LOOK, LONGEST_REST = 1.0, 8.0
RANKS_PER_REST = 64  # so that a large job asks no more of the file server than a small one
ANSWER_PATIENCE = 20.0
_POLL = 0.2
_FORGOTTEN_AFTER = 60 * 86400  # recorders that were killed leave their folder behind


def folder_of_job(label: str, env: Mapping[bytes, bytes]) -> str:
    """For `jobwise record` in a script, which may have gone to any directory."""
    return f"{Home.locate(os.fsdecode(env.get(b'JOBWISE_HOME', b'')) or None).path}/live/{label}"


class Responder:
    """A recorder's side. One that is over within a second touches no file."""

    def __init__(self, keeper: Keeper, path: str, rank: int | None = None, world: int = 1) -> None:
        self._keeper, self._path, self._rank = keeper, path, rank
        self._scale = min(max(world / RANKS_PER_REST, 1), 8)
        self._began, self._is_here = time.monotonic(), False
        self._answered: set[str] = set()
        self.name = os.urandom(6).hex()
        keeper.call_after(FIRST_LOOK, self._look)

    def close(self) -> None:
        self._keeper.cancel_call(self._look)
        if self._is_here:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._path}/here/{self.name}")
                os.rmdir(f"{self._path}/here")  # which only the last one can
                _remove(self._path)

    def _look(self) -> None:
        rest = min(max((time.monotonic() - self._began) / 30, FIRST_LOOK), LONGEST_REST)
        self._keeper.call_after(rest * self._scale, self._look)
        with contextlib.suppress(OSError, JobwiseError):
            if not self._is_here or not os.path.isdir(f"{self._path}/asks"):
                self._arrive()
            asks = Folder(f"{self._path}/asks").names()
            for ask in sorted(asks - self._answered)[:1]:
                self._answer(ask)
            self._answered &= asks

    def _arrive(self) -> None:
        parent = private_folder(os.path.dirname(self._path))
        for part in ("", "/asks", "/answers", "/here"):
            private_folder(self._path + part)
        Folder(f"{self._path}/here").write(self.name, LONGEST_REST * self._scale)
        self._is_here = True
        for entry in os.scandir(parent) if not self._rank and parent.endswith("/live") else ():
            if entry.stat().st_mtime < time.time() - _FORGOTTEN_AFTER:
                _remove(entry.path)

    def _answer(self, ask: str) -> None:
        token, _, rounds = ask.partition(".")
        self._answered.add(ask)

        def write(step: Step | None) -> None:
            with contextlib.suppress(OSError):
                if step and (running := self._keeper.running):
                    step = replace(step, output=running.streams.tails(running.launch.env))
                    answers = Folder(f"{self._path}/answers")
                    answers.write(f"{token}.{self.name}", as_rank(step, self._rank))

        if rounds.isdecimal():
            self._keeper.inspect(write, rounds=min(int(rounds), SAMPLE_ROUNDS))


class LiveQuestion:
    """An asker's side. `then` gets the steps of those who answered, and how many did not."""

    def __init__(
        self,
        loop: Loop,
        path: str,
        then: Callable[[list[Step], int], None],
        *,
        rounds: int = SAMPLE_ROUNDS,
        without: str = "",
    ) -> None:
        self._loop, self._path, self._then, self._without = loop, path, then, without
        self._token = os.urandom(6).hex()
        self._ask, self._deadline = f"{self._token}.{rounds}", time.monotonic()
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            if asked := self._present():
                rest = Folder(f"{path}/here").read(min(asked), float) or 0
                Folder(f"{path}/asks").write(self._ask, None)
                self._deadline += rest + ANSWER_PATIENCE
        loop.call_after(0, self._collect)

    def _present(self) -> set[str]:
        with contextlib.suppress(OSError):
            return {x for x in Folder(f"{self._path}/here").names() if x.isalnum()} - {
                self._without
            }
        return set()

    def _collect(self) -> None:
        answers, steps = Folder(f"{self._path}/answers"), []
        wanted = {f"{self._token}.{name}" for name in self._present()}
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            came = {name for name in answers.names() if name.startswith(f"{self._token}.")}
            if not came >= wanted and time.monotonic() < self._deadline:
                self._loop.call_after(_POLL, self._collect)
                return
            Folder(f"{self._path}/asks").remove(self._ask)
            steps = [step for name in came & wanted if (step := answers.read(name, Step))]
            for name in came:
                answers.remove(name)
        steps.sort(key=lambda step: step.started_at or 0)  # a wrapper comes before its ranks
        self._then(steps, len(wanted) - len(steps))


def with_live_steps(evidence: Evidence, path: str) -> Evidence:
    """Asks, and waits for the answers. Unchanged if no recorder is running."""
    loop, got = Loop(), list[tuple[list[Step], int]]()
    LiveQuestion(loop, path, lambda steps, silent: got.append((steps, silent)))
    loop.wait_until(lambda: got)
    steps, silent = got[0]
    remarks = (f"Of its recorders, {silent:,} did not answer in time.",) if silent else ()
    evidence = replace(evidence, remarks=(*evidence.remarks, *remarks))
    return replace(evidence, steps=tuple(steps), log=None) if steps else evidence


def of_handed_over(evidence: Evidence, folder: str, position: int) -> Evidence:
    with contextlib.suppress(OSError):
        if order := Folder(folder).read(ORDER, Order):
            return with_live_steps(evidence, f"{folder}/{order.slots()[position]}.live")
    return evidence


def _remove(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)
