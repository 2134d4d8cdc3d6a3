"""The stacks of a core file, through drgn."""

import contextlib
import os
import struct
import zlib
from functools import cached_property
from itertools import takewhile
from signal import SIGSEGV

import drgn
from msgspec.structs import replace

from jobwise.model.failure.trace import Frame, Stack
from jobwise.symbols.corefile import CoreFile
from jobwise.symbols.modules import Modules, Opener
from jobwise.symbols.names import function_name
from jobwise.symbols.requests import MAX_FRAMES, MAX_THREADS, SymbolAnswer, Unwind
from jobwise.symbols.sources import Sources, path_text
from jobwise.symbols.variables import is_fortran, variables_of

FRAMES_WITH_VARIABLES = 3
_MOST_OF_A_FRAME = 1 << 16
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/include/")


def unwind(request: Unwind) -> SymbolAnswer:
    unwinder = Unwinder(
        CoreFile(request.core),
        lambda image: request.files.get(os.fsencode(image.path)),
        Sources(None if request.root is None else f"/proc/self/fd/{request.root}"),
    )
    unwinder.with_checksums = request.with_checksums
    stacks = unwinder.stacks()
    return SymbolAnswer(stacks, problem=unwinder.problem)


class Unwinder:
    def __init__(self, core: CoreFile, open_image: Opener, sources: Sources) -> None:
        self._core = core
        self._sources = sources
        self._open_image = open_image
        self.modules = Modules(core, open_image)
        self._described: dict[tuple[int, int], Frame] = {}
        pc = core.threads[0].registers[core.machine.pc]
        not_code = core.signal and core.signal.number == SIGSEGV and core.signal.address == pc
        self._bad_call = pc if not_code else None
        self.with_checksums = False
        self.tops: dict[int, tuple[int, int]] = {}  # by thread: sp and pc of its first frame

    @property
    def problem(self) -> str | None:
        return " ".join(list(dict.fromkeys(self.modules.problems))[:3]) or None

    def stacks(self, *, raised_again: bool = False) -> tuple[Stack, ...]:
        """A core's stacks. With `raised_again`, a handler in the first thread only reported."""
        first, *others = (thread.tid for thread in self._core.threads[:MAX_THREADS])
        return (
            self._stack(first, variables=True, raised_again=raised_again),
            *map(self._stack, others),
        )

    def _stack(self, tid: int, variables: bool = False, raised_again: bool = False) -> Stack:
        try:
            trace = self._trace(self.modules, tid)
        except Exception as error:  # one thread's damaged stack must not cost the others
            self.modules.problems.append(f"A stack could not be unwound ({error}).")
            return Stack(tid)
        found: list[tuple[drgn.StackFrame, Frame]] = []
        inlined, address = 0, 0
        for frame in trace[: MAX_FRAMES + 1]:
            if not inlined:
                address = _address(frame)
                if found and frame.interrupted and found[-1][1].module is None:
                    address -= 1  # it called through a bad pointer, and this is where to return
                elif found and frame.interrupted:
                    # The frame before is the kernel's way back from a signal handler.
                    del found[0 if raised_again else -1 :]
            found.append((frame, self._describe(frame, address, inlined)))
            inlined = inlined + 1 if frame.is_inline else 0
        with contextlib.suppress(LookupError):
            self.tops[tid] = (found[0][0].sp, found[0][0].pc)
        frames = [described for _, described in found[:MAX_FRAMES]]
        if variables:
            own = [index for index, frame in enumerate(frames) if _is_users(frame)]
            for index in own[:FRAMES_WITH_VARIABLES]:
                frame, described = found[index]
                if _starts_fortran(frame, described.file or ""):
                    continue
                if not frame.function_name and "::" in (described.function or ""):
                    frame = self._in_fortran_module(tid, frame)
                file, source = described.file or "", described.source or ""
                values = variables_of(frame, file, source)
                frames[index] = replace(described, variables=values)
        checksums = self._checksums([frame for frame, _ in found]) if self.with_checksums else ()
        return Stack(tid, tuple(frames), truncated=len(trace) > MAX_FRAMES, checksums=checksums)

    def _checksums(self, frames: list[drgn.StackFrame]) -> tuple[int, ...]:
        """A loop's counter is in its frame or its registers, with debug information or without."""
        sums = []
        for frame, caller in zip(frames, [*frames[1:], None], strict=False):
            data = repr(sorted(frame.registers().items())).encode()
            with contextlib.suppress(LookupError):
                size = caller.sp - frame.sp if caller else 0
                data += self._core.read(frame.sp, min(size, _MOST_OF_A_FRAME))
            sums.append(zlib.crc32(data))
        return tuple(sums)

    def _trace(self, modules: Modules, tid: int) -> list[drgn.StackFrame]:
        """Unwind again after each new module, since frames beyond an unloaded one are guesses."""
        start = self._start(modules.program, tid)
        while True:
            trace = list(takewhile(_has_address, modules.program.stack_trace(start)))
            reached = (modules.at(_address(frame)) for frame in trace[: MAX_FRAMES + 1])
            module = next((module for module in reached if module and not module.tried), None)
            if module is None:
                return trace
            modules.load(module)

    @cached_property
    def _flattened(self) -> Modules:
        return Modules(self._core, self._open_image, flatten=True)

    def _in_fortran_module(self, tid: int, frame: drgn.StackFrame) -> drgn.StackFrame:
        with contextlib.suppress(Exception):
            for twin in self._trace(self._flattened, tid):
                if (twin.pc, twin.sp) == (frame.pc, frame.sp):
                    return twin
        return frame

    def _start(self, program: drgn.Program, tid: int) -> int | drgn.Object:
        """drgn finds the caller of a bad pointer only if it is null, so pretend that it was."""
        thread, machine = self._core.threads[0], self._core.machine
        if tid != thread.tid or self._bad_call is None:
            return tid
        registers = list(thread.registers)
        registers[machine.pc] = 0
        data = struct.pack(f"<{len(registers)}Q", *registers)
        kind = program.struct_type("pt_regs", len(data), ())
        return drgn.Object.from_bytes_(program, kind, data)

    def _describe(self, frame: drgn.StackFrame, address: int, inlined: int) -> Frame:
        if known := self._described.get((address, inlined)):
            return known
        module = self.modules.at(address)
        if module is None:
            return Frame(offset=frame.pc or self._bad_call or 0)
        symbol = file = line = source = None
        if not frame.is_inline:
            with contextlib.suppress(LookupError, UnicodeError):
                symbol = frame.symbol().name
        with contextlib.suppress(LookupError):
            name, line = _place(self.modules.program, frame, address, inlined)
            file = self._sources.resolve(name, [] if os.path.isabs(name) else module.build_folders)
            if not _starts_fortran(frame, file):
                source = self._sources.line(file, line or 0, module.built)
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
    return int(frame.pc if frame.interrupted else frame.pc - 1)


def _place(
    program: drgn.Program, frame: drgn.StackFrame, address: int, inlined: int
) -> tuple[str, int | None]:
    try:
        exact = address == _address(frame)
        place = frame.source() if exact else program.source_location(address)[inlined]
        return place[0], place[1]
    except UnicodeDecodeError as error:
        name = error.object
    # drgn cannot return a path that is not UTF-8, but the error holds the text that it meant.
    try:
        text = str(frame).encode()
    except UnicodeDecodeError as error:
        text = error.object
    line = text.rpartition(name + b":")[2].partition(b":")[0]
    return os.fsdecode(name), int(line) if line.isdigit() else None


def _starts_fortran(frame: drgn.StackFrame, file: str) -> bool:
    """The C `main` that a compiler writes for a Fortran program: its line is arbitrary."""
    with contextlib.suppress(LookupError, UnicodeError):
        return is_fortran(file) and not frame.is_inline and frame.symbol().name == "main"
    return False


def _has_address(frame: drgn.StackFrame) -> bool:
    try:
        return bool(frame.interrupted or frame.pc)
    except LookupError:
        return False


def _is_users(frame: Frame) -> bool:
    paths = (frame.file or "", frame.module or "")
    return bool(frame.file) and not any(path.startswith(_SYSTEM_FOLDERS) for path in paths)
