"""Reads ELF files and loaded images: segments, notes, sections, symbols and needed libraries.

Every read is bounded, because the bytes are a user's. Anything malformed raises BadElf.
"""

import os
import struct
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from jobwise.system.files import open_regular, version_of

Reader = Callable[[int, int], bytes]  # (position, size): short where nothing can be read

IDENTITY = b"\x7fELF\x02\x01"  # 64-bit and little-endian, as cores are written
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
NOTE = struct.Struct("<III")
_SYMBOL = struct.Struct("<I2xHQ8x")

ET_CORE = 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
NT_PRSTATUS, NT_FPREGSET, NT_PRPSINFO, NT_AUXV = 1, 2, 3, 6
NT_SIGINFO, NT_FILE = 0x53494749, 0x46494C45
AT_ENTRY = 9
AT_PHDR, AT_EXECFN, AT_SYSINFO_EHDR = 3, 31, 33
_NT_GNU_BUILD_ID = 3
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
# By EI_CLASS: the header's type, machine, phoff, shoff, phnum, shnum and shstrndx; a segment's
# type, flags (none for 32 bits), offset, vaddr, filesz and memsz; an entry of the dynamic section.
_LAYOUTS = {
    b"\1": ("16xHH8xII8xH2xHH", "I0sII4xII8x", "II"),
    b"\2": ("16xHH12xQQ8xH2xHH", "IIQQ8xQQ8x", "QQ"),
}
_SECTION = struct.Struct("<I20xQQ24x")
_BYTE_ORDERS = {b"\1": "<", b"\2": ">"}

MAX_READ = 32 << 20
_MAX_STRING = 1 << 16  # Spack writes search paths of many kilobytes


class BadElf(ValueError):
    pass


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class Linking(NamedTuple):
    """What the dynamic loader reads from a program or library."""

    target: tuple[bytes, int]  # class and byte order, and machine: a library's is its program's
    loader: bytes | None = None
    soname: bytes | None = None
    needed: tuple[bytes, ...] = ()
    rpath: bytes | None = None
    runpath: bytes | None = None


class Elf:
    """An ELF image. Only `linking` handles more than 64-bit little-endian ones."""

    def __init__(self, read: Reader, *, any_class: bool = False) -> None:
        self._read, self._identity = read, read(0, len(IDENTITY))
        layouts, order = _LAYOUTS.get(self._identity[4:5]), _BYTE_ORDERS.get(self._identity[5:])
        if not (layouts and order and self._identity.startswith(IDENTITY[: 4 if any_class else 6])):
            raise BadElf("not a 64-bit little-endian ELF file")
        header, self._segment, self._entry = (struct.Struct(order + one) for one in layouts)
        self._header: tuple[int, ...] = header.unpack(self._exactly(0, header.size))
        self.kind, self.machine = self._header[:2]

    @classmethod
    def in_file(cls, fd: int, *, any_class: bool = False) -> "Elf":
        return cls(lambda position, size: os.pread(fd, size, position), any_class=any_class)

    @classmethod
    def in_memory(cls, read: Reader, start: int) -> "Elf":
        """A loaded image, which has segments and notes but no sections."""
        return cls(lambda position, size: read(start + position, size))

    @cached_property
    def segments(self) -> list[Segment]:
        table = self._exactly(self._header[2], self._header[4] * self._segment.size)
        return list(map(Segment._make, self._segment.iter_unpack(table)))

    def linking(self) -> Linking:
        first = {segment.kind: segment for segment in reversed(self.segments)}
        loader = self._string(first[PT_INTERP].offset) if PT_INTERP in first else None
        dynamic = first.get(PT_DYNAMIC)
        data = self._exactly(dynamic.offset, min(dynamic.file_size, 1 << 16)) if dynamic else b""
        entries = list(takewhile(lambda entry: entry[0], records(self._entry, data)))
        target, tags = (self._identity, self.machine), dict(entries)
        if _DT_STRTAB not in tags:
            return Linking(target, loader)
        strings = self._offset_of(tags[_DT_STRTAB])
        soname, rpath, runpath = (
            self._string(strings + tags[tag]) if tag in tags else None
            for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH)
        )
        needed = tuple(self._string(strings + at) for tag, at in entries if tag == _DT_NEEDED)
        # The loader ignores an RPATH that comes with a RUNPATH.
        return Linking(target, loader, soname, needed, rpath if runpath is None else None, runpath)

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

    def section(self, name: bytes) -> bytes:
        """Its first MAX_READ bytes; empty if there is none."""
        offset, size = self.sections.get(name, (0, 0))
        return self._exactly(offset, min(size, MAX_READ))

    def symbol(self, name: bytes) -> int | None:
        """The value of a symbol that this file defines."""
        for table, strings in ((b".dynsym", b".dynstr"), (b".symtab", b".strtab")):
            names, wanted = self.section(strings), name + b"\0"
            if wanted in names:
                for start, section, value in records(_SYMBOL, self.section(table)):
                    if section and names.startswith(wanted, start):
                        return int(value)
        return None

    @cached_property
    def sections(self) -> dict[bytes, tuple[int, ...]]:
        """The offset and size of each section, by name."""
        _, _, _, table_at, _, count, names_index = self._header
        sections = list(records(_SECTION, self._exactly(table_at, count * _SECTION.size)))
        if names_index >= len(sections):
            return {}
        names = self._exactly(*sections[names_index][1:])
        return {names[at : at + 64].partition(b"\0")[0]: (*place,) for at, *place in sections}

    def _offset_of(self, address: int) -> int:
        for segment in self.segments:
            if segment.kind == PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return segment.offset + address - segment.address
        raise BadElf("cut short or damaged")

    def _string(self, offset: int) -> bytes:
        data = self._read(offset, 256)
        return (data if b"\0" in data else self._read(offset, _MAX_STRING)).partition(b"\0")[0]

    def _exactly(self, position: int, size: int) -> bytes:
        if size > MAX_READ or position >= 1 << 62 or len(data := self._read(position, size)) < size:
            raise BadElf("cut short or damaged")
        return data


def read_linking(path: bytes) -> Linking | None:
    """What the loader reads from that file; None if it is damaged, or no ELF file."""
    return _linking(path, version) if (version := version_of(path)) else None


@lru_cache(maxsize=512)  # a program that submits many jobs asks about the same libraries
def _linking(path: bytes, _version: tuple[int, ...]) -> Linking | None:
    if (fd := open_regular(path)) is None:
        return None
    try:
        return Elf.in_file(fd, any_class=True).linking()
    except (OSError, OverflowError, BadElf):
        return None
    finally:
        os.close(fd)


def records(layout: struct.Struct, data: bytes) -> Iterator[tuple[Any, ...]]:
    return layout.iter_unpack(data[: len(data) - len(data) % layout.size])


def pairs(data: bytes) -> dict[int, int]:
    """An auxiliary vector or a dynamic section: tags and values, up to the tag zero."""
    entries = takewhile(lambda entry: entry[0], records(struct.Struct("<QQ"), data))
    return dict(entries)


def word(read: Reader, address: int) -> int:
    """The word at an address; zero where it cannot be read."""
    return int.from_bytes(read(address, 8), "little")
