"""Reads what the dynamic loader reads from an ELF file, and where its sections are.

Any file may be handed in: one that is damaged, huge, or not a regular file is simply not ELF.
"""

import os
import struct

from jobwise.model.base import Value
from jobwise.system.files import open_regular

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 5, 14, 15, 29
_MAX_TABLE = 1 << 16
_MAX_STRING = 1 << 16  # Spack writes search paths of many kilobytes

# By EI_CLASS. The header gives machine, phoff and phnum; a segment type, offset, vaddr and filesz.
_LAYOUTS = {
    1: ("18xH8xI12xH", "III4xI12x", "iI"),
    2: ("18xH12xQ16xH", "I4xQQ8xQ16x", "qQ"),
}
# The header gives shoff, shnum and shstrndx; a section its name, offset and size.
_SECTION_LAYOUTS = {1: ("32xI12xHH", "I12xII16x"), 2: ("40xQ12xHH", "I20xQQ24x")}
_BYTE_ORDERS = {1: "<", 2: ">"}


class Elf(Value, frozen=True):
    target: tuple[int, int, int]  # class, byte order and machine: a library's must be its program's
    loader: bytes | None = None
    soname: bytes | None = None
    needed: tuple[bytes, ...] = ()
    rpath: bytes | None = None
    runpath: bytes | None = None


def read_elf(path: bytes) -> Elf | None:
    if (fd := open_regular(path)) is None:
        return None
    try:
        return _parse(fd)
    except (OSError, OverflowError, LookupError, struct.error):
        return None
    finally:
        os.close(fd)


def read_sections(fd: int) -> dict[bytes, tuple[int, int]]:
    """The offset and size of each section, by name."""
    try:
        start = os.pread(fd, 64, 0)
        if not start.startswith(b"\x7fELF"):
            return {}
        header, section = (_BYTE_ORDERS[start[5]] + each for each in _SECTION_LAYOUTS[start[4]])
        table_at, count, names_index = struct.unpack_from(header, start)
        table = os.pread(fd, min(count * struct.calcsize(section), _MAX_TABLE), table_at)
        sections = list(struct.iter_unpack(section, table))
        _, names_at, names_size = sections[names_index]
        names = os.pread(fd, min(names_size, _MAX_STRING), names_at)
    except (OSError, OverflowError, LookupError, struct.error):
        return {}
    return {names[name : names.find(b"\0", name)]: (at, size) for name, at, size in sections}


def _parse(fd: int) -> Elf | None:
    start = os.pread(fd, 64, 0)
    if not start.startswith(b"\x7fELF"):
        return None
    header, segment, entry = (_BYTE_ORDERS[start[5]] + layout for layout in _LAYOUTS[start[4]])
    machine, table_at, count = struct.unpack_from(header, start)
    table = os.pread(fd, min(count * struct.calcsize(segment), _MAX_TABLE), table_at)
    loader, loads, needed = None, [], []
    tags: dict[int, int] = {}
    for kind, offset, address, size in struct.iter_unpack(segment, table):
        if kind == _PT_LOAD:
            loads.append((offset, address, size))
        elif kind == _PT_INTERP:
            loader = _string(fd, offset)
        elif kind == _PT_DYNAMIC and not tags:
            dynamic = os.pread(fd, min(size, _MAX_TABLE), offset)
            for tag, value in struct.iter_unpack(entry, dynamic):
                tags[tag] = value
                if tag == _DT_NULL:
                    break
                if tag == _DT_NEEDED:
                    needed.append(value)
    target = (start[4], start[5], machine)
    if _DT_STRTAB not in tags:
        return Elf(target, loader)
    at = tags[_DT_STRTAB]
    strings = [offset + at - base for offset, base, size in loads if 0 <= at - base < size].pop()
    soname, rpath, runpath = (
        _string(fd, strings + tags[tag]) if tag in tags else None
        for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH)
    )
    names = tuple(_string(fd, strings + offset) for offset in needed)
    # The loader ignores an RPATH that comes with a RUNPATH.
    return Elf(target, loader, soname, names, rpath if runpath is None else None, runpath)


def _string(fd: int, offset: int) -> bytes:
    data = os.pread(fd, 256, offset)
    if b"\0" not in data:
        data = os.pread(fd, _MAX_STRING, offset)
    return data.partition(b"\0")[0]
