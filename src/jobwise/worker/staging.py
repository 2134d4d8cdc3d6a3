"""HTCondor's file transfer: a copy where the node sees the job's directory, else by the clerk."""

import os
import stat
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


class LocalStaging:
    def __init__(self, loop: Loop, plan: Plan, transfer: Transfer) -> None:
        self.plan = plan
        self._loop, self._transfer, self._scratch = loop, transfer, plan.launch.cwd
        self._before: Inventory = {}

    def bring(self) -> None:
        arguments = self._transfer, self.plan.origin, self._scratch
        self._before = self._loop.in_thread(lambda: stage_in(*arguments))

    def send_back(self, *, succeeded: bool) -> None:
        arguments = self._transfer, self._scratch, self.plan.origin, self._before
        self._loop.in_thread(lambda: stage_out(*arguments, succeeded=succeeded))


class RemoteStaging:
    """The streams, too, are then files in the scratch directory, as they are under HTCondor."""

    def __init__(self, ask: Ask, plan: Plan, transfer: Transfer) -> None:
        self._ask, self._scratch, self._origin = ask, plan.launch.cwd, plan.origin
        self._spool = os.urandom(8).hex()
        self._before: Inventory = {}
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
        stdout, stderr = (path and local.get(path, path) for path in outputs)
        self.plan = plan._replace(streams=(stdin, stdout, stderr))

    def bring(self) -> None:
        staged = self._expect(
            calls.StageIn(self._spool, self._transfer, self._origin), calls.Staged
        )
        try:
            os.makedirs(self._scratch, mode=0o700, exist_ok=True)
            for name, mode in staged.modes.items():
                if stat.S_ISDIR(mode):
                    os.mkdir(os.path.join(self._scratch, name))
                else:
                    self._fetch(
                        os.path.join(staged.folder, name), os.path.join(self._scratch, name), mode
                    )
        except OSError as error:
            raise TransferFailed(f"Could not store the job's input: {error.strerror}.") from error
        finally:
            self._ask(calls.Discard(self._spool))
        self._before = inventory(self._scratch)

    def send_back(self, *, succeeded: bool) -> None:
        wanted = succeeded or not self._transfer.only_on_success
        names = outputs_of(self._transfer, self._scratch, self._before) if wanted else ()
        names = tuple(dict.fromkeys((*names, *self._stream_names.values())))
        remaps = {name: path for path, name in self._stream_names.items()} | self._transfer.remaps
        transfer = replace(self._transfer, outputs=names, remaps=remaps, only_on_success=False)
        try:
            for name in names:
                if os.path.isabs(name) or b".." in name.split(b"/"):
                    raise TransferFailed(
                        f"The output {as_text(name)} is outside the scratch directory."
                    )
                for inner, mode in listing(self._scratch, name).items():
                    self._push(inner, mode)
            self._expect(calls.StageOut(self._spool, transfer, self._origin, succeeded), calls.Done)
        except OSError as error:
            raise TransferFailed(f"Could not read the job's output: {error.strerror}.") from error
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
