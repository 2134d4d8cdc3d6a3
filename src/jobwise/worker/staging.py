"""HTCondor's file transfer: a copy where the node sees the job's directory, else by the clerk."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from jobwise.execution.loop import Loop
from jobwise.execution.planning import Plan
from jobwise.execution.setup.transfer import (
    Inventory,
    TransferFailed,
    inventory,
    listing,
    outputs_of,
    stage_in,
    stage_out,
)
from jobwise.model.failure.evidence import Step
from jobwise.model.job.spec import DISCARD, Transfer
from jobwise.model.text import as_text
from jobwise.transport import calls

R = TypeVar("R")
Ask = Callable[[calls.Question], calls.Result]

_STREAM_NAMES = (b"_condor_stdout", b"_condor_stderr")


def sees_folder(ask: Ask, path: bytes) -> bool:
    """Whether `path` is here the very folder that it is on the server's machine."""
    theirs = ask(calls.Identify(path))
    try:
        return isinstance(theirs, calls.Identified) and os.stat(path).st_ino == theirs.inode
    except OSError:
        return False


class Staging(ABC):
    """The files of one attempt. `kept` is the folder for those that pass from run to run."""

    def __init__(self, plan: Plan, transfer: Transfer, kept: bytes | None) -> None:
        self.plan, self._transfer, self._kept = plan, transfer, kept
        self._scratch, self._origin = plan.launch.cwd, plan.origin
        self._before: Inventory = {}
        self._at_home: dict[str | None, str] = {}  # where each stream in scratch is to go

    def bring(self) -> None:
        self._copy_in(self._transfer)
        self._before = inventory(self._scratch)  # so what an earlier run left counts as output
        if self._kept and self._exists(self._kept):
            self._copy_in(Transfer(inputs=(self._kept + b"/",)))

    def keep(self, *, is_checkpoint: bool) -> None:
        """Saves files for the next run, at a checkpoint or after an eviction."""
        named = self._transfer.checkpoints if is_checkpoint else None
        if self._kept and (is_checkpoint or self._transfer.on_eviction):
            wanted = Transfer(outputs=named or self._transfer.outputs, keep_paths=True)
            self._copy_out(wanted, self._kept, False, None)

    def send_back(self, *, succeeded: bool, will_resume: bool) -> None:
        self._copy_out(self._transfer, self._origin, succeeded, None if will_resume else self._kept)

    def with_names_at_home(self, step: Step) -> Step:
        named = (replace(x, path=self._at_home.get(x.path, x.path)) for x in step.output)
        return replace(step, output=tuple(named))

    @abstractmethod
    def _exists(self, folder: bytes) -> bool: ...

    @abstractmethod
    def _copy_in(self, transfer: Transfer) -> None: ...

    @abstractmethod
    def _copy_out(
        self, transfer: Transfer, to: bytes, succeeded: bool, spent: bytes | None
    ) -> None: ...


class LocalStaging(Staging):
    def __init__(self, loop: Loop, plan: Plan, transfer: Transfer, kept: bytes | None) -> None:
        super().__init__(plan, transfer, kept)
        self._loop = loop

    def _exists(self, folder: bytes) -> bool:
        return os.path.isdir(folder)

    def _copy_in(self, transfer: Transfer) -> None:
        self._loop.in_thread(lambda: stage_in(transfer, self._origin, self._scratch))

    def _copy_out(
        self, transfer: Transfer, to: bytes, succeeded: bool, spent: bytes | None
    ) -> None:
        self._loop.in_thread(
            lambda: stage_out(transfer, self._scratch, to, self._before, succeeded, spent)
        )


class RemoteStaging(Staging):
    """The streams, too, are then files in the scratch directory, as they are under HTCondor."""

    def __init__(self, ask: Ask, plan: Plan, transfer: Transfer, kept: bytes | None) -> None:
        super().__init__(plan, transfer, kept)
        self._ask, self._spool = ask, os.urandom(8).hex()
        stdin, *outputs = plan.streams
        if stdin and stdin != DISCARD:
            transfer = replace(transfer, inputs=(*transfer.inputs, stdin))
            stdin = os.path.join(self._scratch, os.path.basename(stdin))
        self._transfer = transfer
        wanted = dict.fromkeys(path for path in outputs if path and path != DISCARD)
        self._stream_names = dict(zip(wanted, _STREAM_NAMES, strict=False))
        local = {
            path: os.path.join(self._scratch, name) for path, name in self._stream_names.items()
        }
        self._at_home = {as_text(here): as_text(there) for there, here in local.items()}
        stdout, stderr = (path and local.get(path, path) for path in outputs)
        self.plan = plan._replace(streams=(stdin, stdout, stderr))

    def _exists(self, folder: bytes) -> bool:
        return isinstance(self._ask(calls.Identify(folder)), calls.Identified)

    def _copy_in(self, transfer: Transfer) -> None:
        staged = self._expect(calls.StageIn(self._spool, transfer, self._origin), calls.Staged)
        try:
            os.makedirs(self._scratch, mode=0o700, exist_ok=True)
            for name, mode in staged.modes.items():
                if stat.S_ISDIR(mode):
                    os.makedirs(os.path.join(self._scratch, name), exist_ok=True)
                else:
                    self._fetch(
                        os.path.join(staged.folder, name), os.path.join(self._scratch, name), mode
                    )
        except OSError as error:
            raise TransferFailed(f"Could not store the job's input: {error.strerror}.") from error
        finally:
            self._ask(calls.Discard(self._spool))

    def _copy_out(
        self, transfer: Transfer, to: bytes, succeeded: bool, spent: bytes | None
    ) -> None:
        names = outputs_of(transfer, self._scratch, self._before, succeeded)
        names = tuple(dict.fromkeys((*names, *self._stream_names.values())))
        streams = {name: path for path, name in self._stream_names.items() if to == self._origin}
        remaps = streams | transfer.remaps
        transfer = replace(transfer, outputs=names, remaps=remaps, only_on_success=False)
        try:
            for name in names:
                if os.path.isabs(name) or b".." in name.split(b"/"):
                    raise TransferFailed(
                        f"The output {as_text(name)} is outside the scratch directory."
                    )
                for inner, mode in listing(self._scratch, name).items():
                    self._push(inner, mode)
            self._expect(calls.StageOut(self._spool, transfer, to, succeeded, spent), calls.Done)
        except OSError as error:
            raise TransferFailed(f"Could not read the job's output: {error.strerror}.") from error
        except RecursionError as error:
            raise TransferFailed("The job's output has folders nested too deeply.") from error
        finally:
            self._ask(calls.Discard(self._spool))

    def _fetch(self, source: bytes, target: bytes, mode: int) -> None:
        with open(target, "wb") as file:
            while True:
                piece = self._expect(calls.ReadFile(source, file.tell()), calls.FileData)
                file.write(piece.data)
                if not piece.data or file.tell() >= piece.size:
                    break
        os.chmod(target, stat.S_IMODE(mode))
        os.utime(target, (0, os.stat(target).st_mtime - 1))  # so that an early change shows

    def _push(self, name: bytes, mode: int) -> None:
        self._expect(calls.WriteFile(self._spool, name, mode), calls.Done)
        if stat.S_ISREG(mode):
            with open(os.path.join(self._scratch, name), "rb") as file:
                while data := file.read(calls.CHUNK):
                    piece = calls.WriteFile(self._spool, name, mode, file.tell() - len(data), data)
                    self._expect(piece, calls.Done)

    def _expect(self, question: calls.Question, kind: type[R]) -> R:
        result = self._ask(question)
        if isinstance(result, kind):
            return result
        raise TransferFailed(result.reason if isinstance(result, calls.Failed) else "No answer.")
