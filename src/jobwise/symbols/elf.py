"""The little of 64-bit little-endian ELF that we need, from a file or from a process's memory.

Every read is bounded, because the bytes are a user's. Anything malformed raises BadElf.
"""

import os
import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

Reader = Callable[[int, int], bytes]  # (position, size): short where nothing can be read

IDENTITY = b"\x7fELF\x02\x01"
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
NOTE = struct.Struct("<III")
_SECTION = struct.Struct("<IIQQQQ24x")
_SYMBOL = struct.Struct("<I2xHQ8x")

ET_CORE = 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
NT_PRSTATUS, NT_FPREGSET, NT_PRPSINFO, NT_AUXV = 1, 2, 3, 6
NT_SIGINFO, NT_FILE = 0x53494749, 0x46494C45
AT_PHDR, AT_EXECFN, AT_SYSINFO_EHDR = 3, 31, 33
_NT_GNU_BUILD_ID = 3

MAX_READ = 32 << 20


class BadElf(ValueError):
    pass


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Elf:
    def __init__(self, read: Reader) -> None:
        self._read = read
        if read(0, len(IDENTITY)) != IDENTITY:
            raise BadElf("not a 64-bit little-endian ELF file")
        self._header = HEADER.unpack(self._exactly(0, HEADER.size))
        self.kind: int = self._header[1]
        self.machine: int = self._header[2]

    @classmethod
    def in_file(cls, fd: int) -> "Elf":
        return cls(lambda position, size: os.pread(fd, size, position))

    @classmethod
    def in_memory(cls, read: Reader, start: int) -> "Elf":
        """A loaded image, which has segments and notes but no sections."""
        return cls(lambda position, size: read(start + position, size))

    @cached_property
    def segments(self) -> list[Segment]:
        table = self._exactly(self._header[5], self._header[10] * SEGMENT.size)
        return list(map(Segment._make, SEGMENT.iter_unpack(table)))

    def bias(self, start: int) -> int:
        """What to add to the file's addresses, given where its first byte is mapped."""
        for segment in self.segments:
            if segment.kind == PT_LOAD:
                return start - (segment.address - segment.offset)
        raise BadElf("nothing to load")

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and content of each note."""
        for segment in self.segments:
            if segment.kind != PT_NOTE:
                continue
            data, position = self._exactly(segment.offset, segment.file_size), 0
            while position + NOTE.size <= len(data):
                name_size, size, kind = NOTE.unpack_from(data, position)
                name = position + NOTE.size
                content = name + name_size + -name_size % 4
                yield data[name:content].rstrip(b"\0"), kind, data[content : content + size]
                position = content + size + -size % 4

    def build_id(self) -> bytes | None:
        notes = (
            n for owner, kind, n in self.notes() if (owner, kind) == (b"GNU", _NT_GNU_BUILD_ID)
        )
        return next(notes, None) or None

    def has_section(self, name: bytes) -> bool:
        return name in self._sections

    def section_offset(self, name: bytes) -> int:
        return self._sections[name][0]

    def section(self, name: bytes) -> bytes:
        """Its first MAX_READ bytes; empty if there is none."""
        offset, size = self._sections.get(name, (0, 0))
        return self._exactly(offset, min(size, MAX_READ))

    def symbol(self, name: bytes) -> int | None:
        """The value of a symbol that this file defines."""
        for table, strings in ((b".dynsym", b".dynstr"), (b".symtab", b".strtab")):
            names, wanted = self.section(strings), name + b"\0"
            if wanted in names:
                for start, section, value in records(_SYMBOL, self.section(table)):
                    if section and names.startswith(wanted, start):
                        return value
        return None

    @cached_property
    def _sections(self) -> dict[bytes, tuple[int, int]]:
        table = self._exactly(self._header[6], self._header[12] * _SECTION.size)
        sections = list(_SECTION.iter_unpack(table))
        if self._header[13] >= len(sections):
            return {}
        names = self._exactly(*sections[self._header[13]][4:])
        return {
            names[name : name + 64].partition(b"\0")[0]: (offset, size)
            for name, _, _, _, offset, size in sections
        }

    def _exactly(self, position: int, size: int) -> bytes:
        if size > MAX_READ or position >= 1 << 62 or len(data := self._read(position, size)) < size:
            raise BadElf("cut short or damaged")
        return data


def records(layout: struct.Struct, data: bytes) -> Iterator[tuple[int, ...]]:
    return layout.iter_unpack(data[: len(data) - len(data) % layout.size])


def pairs(data: bytes) -> dict[int, int]:
    """An auxiliary vector or a dynamic section: tags and values, up to the tag zero."""
    found = {}
    for tag, value in records(struct.Struct("<QQ"), data):
        if tag == 0:
            break
        found[tag] = value
    return found


def word(read: Reader, address: int) -> int:
    """Zero where it cannot be read."""
    return int.from_bytes(read(address, 8), "little")
