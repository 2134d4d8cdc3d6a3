"""What differs between CPUs, and the kernel's record of a signal, which does not."""

import os
import struct
from typing import NamedTuple


class Machine(NamedTuple):
    """A kind of CPU. Registers are given by their position in the kernel's NT_PRSTATUS set."""

    elf_machine: int
    register_count: int
    pc: int
    sp: int
    thread_pointer: int | None
    red_zone: int  # bytes below the stack pointer that a signal leaves alone
    tls_relocation: int


MACHINES = {
    "x86_64": Machine(
        elf_machine=62,
        register_count=27,
        pc=16,
        sp=19,
        thread_pointer=21,
        red_zone=128,
        tls_relocation=18,
    ),
    "aarch64": Machine(
        elf_machine=183,
        register_count=34,
        pc=32,
        sp=31,
        thread_pointer=None,
        red_zone=0,
        tls_relocation=1030,
    ),
}


def this_machine() -> Machine | None:
    return MACHINES.get(os.uname().machine) if struct.calcsize("P") == 8 else None


SIGINFO_SIZE = 128
_SENT_BY_A_PROCESS = (0, -1, -6)  # SI_USER, SI_QUEUE, SI_TKILL
_FAULTS = (4, 5, 7, 8, 11)  # ILL, TRAP, BUS, FPE, SEGV
_SI_KERNEL = 0x80


class SignalInfo(NamedTuple):
    raw: bytes
    number: int
    code: int
    address: int | None
    sender: int | None  # in the receiver's pid namespace

    @classmethod
    def parse(cls, raw: bytes) -> "SignalInfo":
        number, code, detail = struct.unpack_from("<i4xi4xQ", raw)
        # With SI_KERNEL, as for a non-canonical pointer, the kernel's zero is not an address.
        address = detail if number in _FAULTS and 0 < code < _SI_KERNEL else None
        sender = detail & 0xFFFFFFFF if code in _SENT_BY_A_PROCESS else None
        return cls(raw, number, code, address, sender)

    @property
    def is_fault(self) -> bool:
        return self.number in _FAULTS and self.code > 0
