"""What the disposable process is asked, how it is started, and what it answers."""

import contextlib
import subprocess
from collections.abc import Mapping

import msgspec

from jobwise.model.base import Value
from jobwise.model.failure.trace import Frame, Snapshot, Stack
from jobwise.system.interpreter import own_command

TIME_LIMIT = 60
MAX_FRAMES = 128
MAX_THREADS = 64


class Unwind(Value, frozen=True, tag=True):
    """A request to unwind a core. Numbers are open files, which the process inherits."""

    core: int
    files: dict[bytes, int] = {}  # programs and libraries, by the path in the core
    root: int | None = None  # the root folder of the process, where its sources are
    with_checksums: bool = False


class ReadCore(Value, frozen=True, tag=True):
    core: int
    executable: bytes | None = None


class ReadPython(Value, frozen=True, tag=True):
    pid: int
    core: int | None = None  # with all writable memory, where the process may not be read
    executable: bytes = b""


class Address(Value, frozen=True):
    binary: bytes
    offset: int  # from `symbol`, or else as addr2line takes it
    symbol: str | None = None


class Locate(Value, frozen=True, tag=True):
    addresses: tuple[Address, ...]


Request = Unwind | ReadCore | ReadPython | Locate


class SymbolAnswer(Value, frozen=True):
    stacks: tuple[Stack, ...] = ()
    python_frames: dict[int, tuple[Frame, ...]] = {}  # by thread
    snapshot: Snapshot | None = None
    problem: str | None = None


class Inquiry:
    """One run of the disposable process. It talks through memory files, so neither side blocks."""

    def __init__(self, request: Request, fds: list[int], env: Mapping[str, str]) -> None:
        from jobwise.system.libc import memory_file  # reading a log must not need Linux

        with open(memory_file("request"), "w+b") as question:
            question.write(msgspec.msgpack.encode(request))
            question.seek(0)
            self._answer = open(memory_file("answer"), "rb")  # noqa: SIM115
            self._process = subprocess.Popen(
                own_command("jobwise.symbols"),
                stdin=question,
                stdout=self._answer,
                stderr=subprocess.DEVNULL,
                pass_fds=fds,
                env=env,
            )
        self.pid = self._process.pid

    def answer(self, timeout: float = TIME_LIMIT) -> SymbolAnswer:
        """Wait for it, and kill it if it takes longer than `timeout`."""
        with self._answer:
            try:
                status = self._process.wait(timeout)
            except subprocess.TimeoutExpired:
                self._process.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):  # stuck on a dead file server
                    self._process.wait(1)
                return SymbolAnswer(problem="Reading the symbols took too long.")
            self._answer.seek(0)
            try:
                return msgspec.msgpack.decode(self._answer.read(), type=SymbolAnswer)
            except msgspec.MsgspecError:
                return SymbolAnswer(problem=f"The symbol reader failed with status {status}.")
