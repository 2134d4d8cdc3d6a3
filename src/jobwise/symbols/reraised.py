"""The fault behind a SIGSEGV or SIGBUS that a handler reported and then raised again.

gfortran, Open MPI and Python's faulthandler all do so, and the kernel's core then describes only
the second signal. The registers that it saved for the handler are still on the stack, even after
the handler has returned, and on x86-64 they include the kind of fault and its address.
"""

import struct
from signal import SIGBUS, SIGSEGV

from jobwise.model.trace import Signal
from jobwise.symbols.corefile import CoreFile, stack_of
from jobwise.symbols.machines import MACHINES

REACH = 64 << 10  # a signal's frame, with the largest vector registers, is far smaller
# The end of struct sigcontext: rsp, rip and eflags; cs; err, trapno, oldmask and cr2.
_SAVED = struct.Struct("<24xH6xQQ8xQ")
_USER_CODE = 0x33
_PROTECTION_FAULT, _PAGE_FAULT = 13, 14
_SEGV_MAPERR, _SEGV_ACCERR, _BUS_ADRERR, _SI_KERNEL = 1, 2, 2, 0x80


def first_fault(core: CoreFile, sp: int, pc: int) -> Signal | None:
    """`sp` and `pc` say where the thread was when its handler was called."""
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
