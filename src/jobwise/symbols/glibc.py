"""Finds what glibc knows about a failure: errno, and the message that it aborted with."""

import os
import re
import struct
from typing import NamedTuple

from jobwise.model.text import as_text
from jobwise.symbols.machines import Machine
from jobwise.system.elf import Elf, Reader, records, word

MAX_MESSAGE_SIZE = 2000
_RELOCATION = struct.Struct("<QQq")


def is_libc(path: str) -> bool:
    return bool(re.match(r"libc(\.so|-[\d.]+\.so)", os.path.basename(path)))


class Glibc(NamedTuple):
    """The addresses of glibc's variables in one process; zero where unknown."""

    message_pointer: int = 0
    errno_slot: int = 0  # holds errno's distance from the thread pointer

    @classmethod
    def locate(cls, file: Elf, start: int, machine: Machine) -> "Glibc":
        """Finds them in `file`, the C library or a static program, which is mapped at `start`."""
        bias = file.bias(start)
        message, errno = file.symbol(b"__abort_msg"), file.symbol(b"errno")
        slots = (
            bias + slot
            for slot, kind, addend in records(_RELOCATION, file.section(b".rela.dyn"))
            if kind == machine.tls_relocation and addend == errno
        )
        return cls(bias + message if message else 0, next(slots, 0))

    def abort_message(self, read: Reader) -> str | None:
        record = word(read, self.message_pointer)
        text = read(record + 4, MAX_MESSAGE_SIZE).partition(b"\0")[0] if record else b""
        return as_text(text).strip() or None

    def errno(self, read: Reader, registers: tuple[int, ...], machine: Machine) -> int | None:
        distance = word(read, self.errno_slot)
        if not distance or machine.thread_pointer is None:
            return None
        data = read((registers[machine.thread_pointer] + distance) % (1 << 64), 4)
        return int.from_bytes(data, "little", signed=True) if data else None
