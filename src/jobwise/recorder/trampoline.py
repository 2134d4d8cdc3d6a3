"""A few instructions in a process that end a continued call rightly even if the tracer is gone.

Without them, a thread whose tracer died would take the count of the call's last part for that of
the whole. They go in the unused end of the process's own copy of the vDSO.
"""

import struct

from jobwise.recorder import ptrace
from jobwise.recorder.abi import X86_64, Registers
from jobwise.recorder.inspection import Memory

_CODE = bytes.fromhex(
    "0f05"  # syscall
    "4885c0 7902 31c0"  # an error counts as nothing: test rax, rax; jns +2; xor eax, eax
    "59 4801c8"  # add what was done before: pop rcx; add rax, rcx
    "5f 5e 5a 415a 4158 4159"  # the program's arguments: pop rdi, rsi, rdx, r10, r8, r9
    "59 5c ffe1"  # back to the program: pop rcx; pop rsp; jmp rcx
).ljust(32, b"\xcc")
_RED_ZONE = 128


def install(tid: int) -> int | None:
    """Its address; None where there is no room, or the process's memory is closed to us."""
    with Memory(tid) as memory:
        vdso = next((mapped for mapped in memory.mappings if mapped.path == "[vdso]"), None)
        if vdso is None:
            return None
        address = vdso.end - len(_CODE)
        present = memory.read(address, len(_CODE))
    is_free = present == bytes(len(_CODE))
    return address if present == _CODE or (is_free and ptrace.write(tid, address, _CODE)) else None


def through(tid: int, address: int, original: Registers, rest: Registers, done: int) -> Registers:
    """Registers that make the call of `rest` from the trampoline, and return as `original`."""
    pc, sp = original.values[X86_64.pc], original.values[X86_64.sp]
    frame = struct.pack("9Q", done, *original.call.arguments, pc, sp)
    below = sp - _RED_ZONE - len(frame)
    if not ptrace.write(tid, below, frame):
        return rest
    return rest.changed({X86_64.pc: address, X86_64.sp: below})
