"""Gives drgn the programs and libraries of a core, each only once a stack reaches it.

They come from the kernel's table of mapped files and not from the loader's list, which lives in
memory that the crash may have overwritten. Nothing is ever fetched from the network.

drgn looks for a function only at the top level of a source file's description. So it gets a copy
of the program in which a Fortran module's procedures follow the module instead of being inside it.
The description then ends there: a second module in the file has lines but no variables.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property

import drgn

from jobwise.symbols.corefile import CoreFile, Image, images
from jobwise.symbols.sources import path_text
from jobwise.system import elf
from jobwise.system.elf import BadElf, Elf
from jobwise.system.libc import memory_file

VDSO = "[vdso]"
MAX_FOLDERS = 2000
Opener = Callable[[Image], int | None]
MAX_COPY = 512 << 20
_TAG_MODULE = 0x1E
_AT_SIBLING, _AT_DECLARATION, _AT_DESCRIPTION = 0x01, 0x3C, 0x5A
_FORM_IMPLICIT_CONST = 0x21


class Module:
    def __init__(self, image: Image) -> None:
        self.image = image
        self.tried = False
        self.bias: int | None = None
        self.fd: int | None = None  # set only for the very file that ran
        self.built: float | None = None

    @cached_property
    def build_folders(self) -> list[str]:
        """Where relative source names may start: DWARF 5 lists them, and drgn does not say."""
        if self.fd is None:
            return []
        try:
            file = Elf.in_file(self.fd)
            names = file.section(b".debug_line_str") or file.section(b".debug_str")
        except BadElf:
            names = b""
        folders = [os.fsdecode(name) for name in names.split(b"\0") if name.startswith(b"/")]
        return folders[:MAX_FOLDERS] or [os.path.dirname(self.image.path)]


class Modules:
    def __init__(self, core: CoreFile, open_image: Opener, *, flatten: bool = False) -> None:
        self._prepare = with_flat_modules if flatten else os.dup
        self._core = core
        self._open = open_image
        self.problems: list[str] = []
        self.program = drgn.Program()
        self.program.set_enabled_debug_info_finders(["standard"])
        self.program.set_core_dump(os.dup(core.fd))
        self.all = [Module(image) for image in images(core.files, core.read)]
        if start := core.auxv.get(elf.AT_SYSINFO_EHDR):
            self.all.append(Module(Image(VDSO, start, start + len(core.read(start, 4 << 12)))))

    def at(self, address: int) -> Module | None:
        return next((m for m in self.all if m.image.start <= address < m.image.end), None)

    def load(self, module: Module) -> None:
        if module.tried:
            return
        module.tried = True
        image, build_id = module.image, None
        with contextlib.suppress(BadElf):
            loaded = Elf.in_memory(self._core.read, image.start)
            module.bias = loaded.bias(image.start)
            build_id = loaded.build_id()
        fd = self._vdso(image) if image.path == VDSO else self._open(image)
        if fd is None:
            self.problems.append(f"{path_text(image.path)} is missing or cannot be read.")
            return
        try:
            file = Elf.in_file(fd)
            same = build_id is None or file.build_id() == build_id
            bias = file.bias(image.start)
        except BadElf:
            same = False
        if not same:
            self.problems.append(f"{path_text(image.path)} has been rebuilt since it ran.")
            return
        module.fd, module.bias, module.built = fd, bias, os.fstat(fd).st_mtime
        entry = self.program.extra_module(image.path, image.start, create=True)
        entry.address_range = (image.start, image.end)
        entry.try_file(image.path, fd=self._prepare(fd), force=True)
        if entry.wants_debug_file():
            self.program.load_module_debug_info(entry)

    def _vdso(self, image: Image) -> int:
        fd = memory_file("vdso")
        os.write(fd, self._core.read(image.start, image.end - image.start))
        return fd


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
