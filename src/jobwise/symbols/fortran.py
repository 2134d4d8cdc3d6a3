"""Lets drgn see the variables of procedures in Fortran modules.

drgn looks for a function only at the top level of a source file's description. So it is given a
copy of the program in which a module has no children, and its procedures follow it instead. The
description then ends with that module: a second one in the file has lines but no variables.
"""

import os
from collections.abc import Iterator

from jobwise.system.elf import BadElf, Elf
from jobwise.system.libc import memory_file

MAX_COPY = 512 << 20
_TAG_MODULE = 0x1E
_AT_SIBLING, _AT_DECLARATION, _AT_DESCRIPTION = 0x01, 0x3C, 0x5A
_FORM_IMPLICIT_CONST = 0x21


def with_flat_modules(fd: int) -> int:
    """A new descriptor: of a copy, or of the same file where there is nothing to change."""
    size = os.fstat(fd).st_size
    try:
        file = Elf.in_file(fd)
        if size > MAX_COPY or b"Fortran" not in file.section(b".debug_str"):
            return os.dup(fd)
        changes = dict(_flattening(file.section(b".debug_abbrev")))
    except (BadElf, IndexError):
        return os.dup(fd)
    if not changes:
        return os.dup(fd)
    copy = memory_file("program")
    os.sendfile(copy, fd, 0, size)
    for position, byte in changes.items():
        os.pwrite(copy, bytes([byte]), file.sections[b".debug_abbrev"][0] + position)
    return copy


def _flattening(table: bytes) -> Iterator[tuple[int, int]]:
    """The bytes to change in a table of abbreviations, by position."""
    position = 0

    def number() -> int:
        """The low bits of a LEB128 number, which is all that tells the entries apart."""
        nonlocal position
        first = table[position]
        while table[position] & 0x80:
            position += 1
        position += 1
        return first

    while position < len(table):
        if number() == 0:  # the end of one unit's table
            continue
        tag, has_children = number(), position
        position += 1
        attributes = {}
        while (entry := (position, number(), number()))[1:] != (0, 0):
            attributes[entry[1]] = entry[0]
            if entry[2] == _FORM_IMPLICIT_CONST:
                number()
        if tag == _TAG_MODULE and table[has_children] and _AT_DECLARATION not in attributes:
            yield has_children, 0
            if _AT_SIBLING in attributes:
                yield attributes[_AT_SIBLING], _AT_DESCRIPTION
