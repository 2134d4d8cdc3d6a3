"""All that a core file says by itself, when nobody watched the process.

gfortran, Open MPI and Python's faulthandler report a fault and raise it again, so the core has only
the second signal. The registers saved for the handler are still on the stack, even after it has
returned, and on x86-64 they include the kind of the first fault and its address.
"""

import contextlib
import os
import signal
import struct
from signal import SIGBUS, SIGSEGV

from msgspec.structs import replace

from jobwise.model.failure.trace import Process, Region, Signal, Snapshot, Stack
from jobwise.model.secrets.hiding import secrets_in
from jobwise.model.text import as_text
from jobwise.symbols.corefile import CoreFile, Image, images, region_at, stack_of
from jobwise.symbols.glibc import Glibc, is_libc
from jobwise.symbols.machines import MACHINES
from jobwise.symbols.modules import Module
from jobwise.symbols.requests import ReadCore, ReadPython, SymbolAnswer
from jobwise.symbols.sources import Sources, path_text
from jobwise.symbols.unwinding import Unwinder
from jobwise.system import elf
from jobwise.system.elf import BadElf, Elf
from jobwise.system.files import open_regular
from jobwise.system.procfs import rank_in

REACH = 64 << 10  # a signal's frame, with the largest vector registers, is far smaller
# The end of struct sigcontext: rsp, rip and eflags; cs; err, trapno, oldmask and cr2.
_SAVED = struct.Struct("<24xH6xQQ8xQ")
_USER_CODE = 0x33
_PROTECTION_FAULT, _PAGE_FAULT = 13, 14
_SEGV_MAPERR, _SEGV_ACCERR, _BUS_ADRERR, _SI_KERNEL = 1, 2, 2, 0x80


def examine(request: ReadCore) -> SymbolAnswer:
    core = CoreFile(request.core)
    headers = core.auxv.get(elf.AT_PHDR, 0)
    main = next((i for i in images(core.files, core.read) if i.start <= headers < i.end), None)
    executable = os.fsdecode(request.executable or (main.path if main else ""))

    def open_image(image: Image) -> int | None:
        return open_regular(executable if image == main else image.path)

    unwinder = Unwinder(core, open_image, Sources())
    modules = unwinder.modules
    if core.cut_short:
        modules.problems.append("The core file is cut short, as by ulimit -c or a full disk.")
    program = modules.at(headers)
    if program:
        modules.load(program)
    sent = _signal(core)
    raised = bool(sent and sent.sent_from == "itself")
    stacks = unwinder.stacks(raised_again=raised)
    if any("python" in os.path.basename(module.image.path) for module in modules.all):
        stacks = _with_python(stacks, core, executable)

    registers = core.threads[0].registers
    pc, sp = registers[core.machine.pc], registers[core.machine.sp]
    top = unwinder.tops.get(core.threads[0].tid)
    if raised and top and (fault := first_fault(core, *top)):
        sent, (sp, pc) = fault, top
    libc = next((module for module in modules.all if is_libc(module.image.path)), program)
    glibc = Glibc()
    if libc:
        modules.load(libc)
        if libc.fd is not None:
            with contextlib.suppress(BadElf):
                glibc = Glibc.locate(Elf.in_file(libc.fd), libc.image.start, core.machine)
    regions = [_labelled(region, core) for region in core.regions()]
    illegal = core.signal_number == signal.SIGILL
    snapshot = Snapshot(
        Process(
            core.pid,
            core.parent or None,
            path_text(executable) or None,
            tuple(as_text(core.command).split()),
            rank_in(core.environment()),
            secrets=secrets_in(core.environment()),
        ),
        at=os.fstat(core.fd).st_mtime,
        reason="fatal" if sent else "sample",
        signal=sent,
        stacks=stacks,
        stack_pointer=sp,
        stack_region=stack_of(regions, sp),
        fault_region=region_at(regions, sent.address if sent else None),
        instruction=_instruction(core, modules.at(pc), pc) if illegal else b"",
        abort_message=glibc.abort_message(core.read),
        errno=glibc.errno(core.read, registers, core.machine),
        problem=unwinder.problem,
    )
    return SymbolAnswer(snapshot=snapshot)


def _signal(core: CoreFile) -> Signal | None:
    info = core.signal
    if not core.signal_number:
        return None
    if info is None or info.number != core.signal_number:
        return Signal(core.signal_number)
    if info.sender == core.pid:
        return Signal(info.number, info.code, sent_from="itself")
    return Signal(
        info.number, info.code, info.address, Process(info.sender) if info.sender else None
    )


def _labelled(region: Region, core: CoreFile) -> Region:
    if region.start <= core.auxv.get(elf.AT_EXECFN, -1) < region.end:
        return replace(region, path="[stack]")
    return replace(region, path=region.path and path_text(region.path))


def _instruction(core: CoreFile, module: Module | None, pc: int) -> bytes:
    """The kernel leaves code out of a core, so it may have to come from the file."""
    if (code := core.read(pc, 16)) or module is None or module.fd is None:
        return code
    file = next((file for file in core.files if file.start <= pc < file.end), None)
    return os.pread(module.fd, 16, file.offset + pc - file.start) if file else b""


def _with_python(stacks: tuple[Stack, ...], core: CoreFile, executable: str) -> tuple[Stack, ...]:
    try:
        from jobwise.symbols.python import read_python

        frames = read_python(ReadPython(0, core.fd, os.fsencode(executable))).python_frames
    except Exception:  # a small core lacks the interpreter's heap
        return stacks
    return tuple(replace(stack, python_frames=frames.get(stack.thread, ())) for stack in stacks)


def first_fault(core: CoreFile, sp: int, pc: int) -> Signal | None:
    """The fault that a handler reported. `sp` and `pc` are from when it was called."""
    number = core.signal_number
    if core.machine is not MACHINES["x86_64"] or number not in (SIGSEGV, SIGBUS):
        return None
    stack = stack_of(core.regions(), sp)
    below = min(max(sp - REACH, stack.start if stack else sp), sp)
    handlers_stack = core.threads[0].registers[core.machine.sp]  # it may have one of its own
    for data in (core.read(below, sp - below), core.read(handlers_stack, REACH)):
        found = data.rfind(struct.pack("<QQ", sp, pc))
        if not 0 <= found <= len(data) - _SAVED.size:
            continue
        segment, error, trap, address = _SAVED.unpack_from(data, found)
        if (segment, trap) == (_USER_CODE, _PROTECTION_FAULT):
            return Signal(number, _SI_KERNEL)
        if (segment, trap) == (_USER_CODE, _PAGE_FAULT):
            code = _SEGV_ACCERR if error & 1 else _SEGV_MAPERR
            return Signal(number, _BUS_ADRERR if number == SIGBUS else code, address)
    return None
