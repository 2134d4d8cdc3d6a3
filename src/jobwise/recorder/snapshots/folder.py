"""The folder of cores, which many tracers may share: one core and one stack for each signature.

Files appear whole or not at all. A folder that is full or cannot be written only loses the core.
"""

import contextlib
import os

import msgspec

from jobwise.model.errors import JobwiseError
from jobwise.model.failure.trace import Frame, Stack
from jobwise.symbols.sources import path_text
from jobwise.system.files import private_folder, write_private

MAX_CORES = 16
MAX_STACKS = 256


def without_values(stack: Stack) -> Stack:
    frames: list[Frame] = [msgspec.structs.replace(f, variables=()) for f in stack.frames]
    return Stack(stack.thread, tuple(frames), truncated=stack.truncated)


class SnapshotFolder:
    def __init__(self, path: str | None = None) -> None:
        self.path = path

    def core(self, signature: str) -> str | None:
        path = f"{self.path}/{signature}.core"
        return path_text(path) if self.path and os.path.exists(path) else None

    def stack(self, signature: str) -> Stack | None:
        if self.path is None:
            return None
        try:
            with open(f"{self.path}/{signature}.stack", "rb") as file:
                return msgspec.json.decode(file.read(), type=Stack)
        except (OSError, msgspec.MsgspecError):
            return None

    def keep_core(self, signature: str, core: bytes) -> None:
        self._keep(signature, ".core", core, MAX_CORES)

    def keep_stack(self, signature: str, stack: Stack) -> None:
        self._keep(signature, ".stack", msgspec.json.encode(without_values(stack)), MAX_STACKS)

    def _keep(self, signature: str, suffix: str, data: bytes, limit: int) -> None:
        if self.path is None:
            return
        with contextlib.suppress(OSError, JobwiseError):
            names = os.listdir(private_folder(self.path))
            if signature + suffix not in names and sum(n.endswith(suffix) for n in names) < limit:
                write_private(f"{self.path}/{signature}{suffix}", data, replace=False)
