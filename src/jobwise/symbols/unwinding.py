"""The stacks of a core file, through drgn."""

import contextlib
import os
from itertools import takewhile

import drgn
from msgspec.structs import replace

from jobwise.model.secrets import Secrets
from jobwise.model.trace import Frame, Stack
from jobwise.symbols.corefile import CoreFile
from jobwise.symbols.modules import Modules, Opener
from jobwise.symbols.names import function_name
from jobwise.symbols.requests import Answer, Unwind
from jobwise.symbols.sources import Sources, path_text
from jobwise.symbols.variables import variables_of

MAX_FRAMES = 128
MAX_THREADS = 64
FRAMES_WITH_VARIABLES = 3
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/include/")


def unwind(request: Unwind) -> Answer:
    unwinder = Unwinder(
        CoreFile(request.core),
        lambda image: request.files.get(os.fsencode(image.path)),
        Sources(None if request.root is None else f"/proc/self/fd/{request.root}"),
    )
    stacks = unwinder.stacks(variables=request.variables)
    return Answer(stacks, problem=unwinder.problem)


class Unwinder:
    def __init__(self, core: CoreFile, open_image: Opener, sources: Sources) -> None:
        self._core = core
        self._sources = sources
        self.modules = Modules(core, open_image)
        self.secrets = Secrets(core.environment())
        self._described: dict[tuple[int, int], Frame] = {}

    @property
    def problem(self) -> str | None:
        return " ".join(list(dict.fromkeys(self.modules.problems))[:3]) or None

    def stacks(self, *, variables: bool, raised_again: bool = False) -> tuple[Stack, ...]:
        """With `raised_again`, a handler on the first thread's stack is taken to be a reporter."""
        first, *others = (thread.tid for thread in self._core.threads[:MAX_THREADS])
        return (self._stack(first, variables, raised_again), *map(self._stack, others))

    def _stack(self, tid: int, variables: bool = False, raised_again: bool = False) -> Stack:
        try:
            trace = self._trace(tid)
        except Exception as error:  # one thread's damaged stack must not cost the others
            self.modules.problems.append(f"A stack could not be unwound ({error}).")
            return Stack(tid)
        found: list[tuple[drgn.StackFrame, Frame]] = []
        inlined = 0
        for frame in trace[: MAX_FRAMES + 1]:
            if found and frame.interrupted and not inlined:
                # The frame before is the kernel's way back from a signal handler.
                del found[0 if raised_again else -1 :]
            found.append((frame, self._describe(frame, inlined)))
            inlined = inlined + 1 if frame.is_inline else 0
        frames = [described for _, described in found[:MAX_FRAMES]]
        if variables:
            own = [index for index, frame in enumerate(frames) if _is_users(frame)]
            for index in own[:FRAMES_WITH_VARIABLES]:
                frame, described = found[index]
                file, source = described.file or "", described.source or ""
                values = variables_of(frame, file, source, self.secrets)
                frames[index] = replace(described, variables=values)
        return Stack(tid, tuple(frames), truncated=len(trace) > MAX_FRAMES)

    def _trace(self, tid: int) -> list[drgn.StackFrame]:
        """Unwind again after each new module, since frames beyond an unloaded one are guesses."""
        while True:
            trace = list(takewhile(_has_address, self.modules.program.stack_trace(tid)))
            reached = (self.modules.at(_address(frame)) for frame in trace[: MAX_FRAMES + 1])
            module = next((module for module in reached if module and not module.tried), None)
            if module is None:
                return trace
            self.modules.load(module)

    def _describe(self, frame: drgn.StackFrame, inlined: int) -> Frame:
        address = _address(frame)
        if known := self._described.get((address, inlined)):
            return known
        module = self.modules.at(address)
        if module is None:
            return Frame(offset=frame.pc)
        symbol = file = line = source = None
        if not frame.is_inline:
            with contextlib.suppress(LookupError, UnicodeError):
                symbol = frame.symbol().name
        with contextlib.suppress(LookupError):
            name, line, _ = frame.source()
            file = self._sources.resolve(name, [] if os.path.isabs(name) else module.build_folders)
            source = self._sources.line(file, line, module.built)
        described = self._described[address, inlined] = Frame(
            function=function_name(symbol, frame.function_name),
            file=file and path_text(file),
            line=line or None,
            module=path_text(module.image.path),
            offset=address - (module.image.start if module.bias is None else module.bias),
            source=source,
        )
        return described


def _address(frame: drgn.StackFrame) -> int:
    """A return address may already be on the next line, or in the next function."""
    return frame.pc if frame.interrupted else frame.pc - 1


def _has_address(frame: drgn.StackFrame) -> bool:
    try:
        return frame.interrupted or frame.pc != 0
    except LookupError:
        return False


def _is_users(frame: Frame) -> bool:
    paths = (frame.file or "", frame.module or "")
    return bool(frame.file) and not any(path.startswith(_SYSTEM_FOLDERS) for path in paths)
