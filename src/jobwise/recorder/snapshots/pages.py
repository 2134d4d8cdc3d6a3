"""Chooses the pages of a small core: enough to unwind, to show variables, and to please gdb."""

import contextlib
from bisect import bisect_right
from collections.abc import Iterable

from jobwise.model.units import KIB, MIB
from jobwise.recorder.tracing.inspection import Memory
from jobwise.symbols.corefile import PAGE, Mapped, stack_of
from jobwise.system import elf
from jobwise.system.elf import BadElf, Elf, word

STACK_END = 64 * KIB  # kept whole at each end of a stack
STACK_MIDDLE = 512 * KIB  # kept from between them
GLOBALS = 256 * KIB
POINTED_TO = 512 * KIB
WRITABLE = 256 * MIB
MAX_LIBRARIES = 2000
_DT_DEBUG = 21


class Pages:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.kept: dict[int, bytes] = {}
        self._starts = [mapped.start for mapped in memory.mappings]
        self._code = [mapped for mapped in memory.mappings if "x" in mapped.permissions]
        self._code_edges = [edge for mapped in self._code for edge in (mapped.start, mapped.end)]

    def keep(self, address: int, size: int = 1) -> None:
        for page in range(address - address % PAGE, address + size, PAGE):
            if page not in self.kept and self._is_ordinary(page):
                data = self._memory.read(page, PAGE)
                if len(data) == PAGE:
                    self.kept[page] = data

    def code_at(self, address: int) -> Mapped | None:
        edge = bisect_right(self._code_edges, address)
        return self._code[edge // 2] if edge % 2 else None

    def keep_stack(self, pointer: int, reach: int) -> list[int]:
        """Return the words kept above `pointer`, innermost first.

        Large local arrays push callers far out, so within `reach` of the inner end the pages that
        hold a return address are kept too.
        """
        region = stack_of(self._memory.regions, pointer)
        if region is None:
            return []
        start = max(pointer, region.start)
        first = start - start % PAGE
        self.keep(max(pointer - 128, region.start), 128)
        self.keep(first, min(STACK_END, region.end - first))
        outer = max(first, region.end - STACK_END)
        room = STACK_MIDDLE
        for page in range(first + STACK_END, min(outer, first + reach), PAGE):
            data = self._memory.read(page, PAGE)
            if len(data) == PAGE and any(map(self.code_at, set(memoryview(data).cast("Q")))):
                self.keep(page - PAGE, 2 * PAGE)  # a frame's variables are just below
                if (room := room - PAGE) <= 0:
                    break
        self.keep(outer, region.end - outer)
        inner = sorted(page for page in self.kept if first <= page < region.end)
        data = b"".join(self.kept[page] for page in inner)
        return memoryview(data).cast("Q")[(start - first) // 8 :].tolist()

    def keep_headers(self) -> None:
        """What identifies each program and library, and the code that the kernel maps in."""
        for image in self._memory.images:
            self.keep(image.start)
        for mapped in self._memory.mappings:
            if mapped.path == "[vdso]":
                self.keep(mapped.start, mapped.end - mapped.start)

    def keep_library_list(self) -> None:
        """The loader's list, from which gdb learns where the libraries are."""
        program, read = self._memory.program, self._memory.read
        if program is None:
            return
        debug = 0
        with contextlib.suppress(BadElf):
            file = Elf.in_memory(read, program.start)
            for segment in file.segments:
                if segment.kind == elf.PT_INTERP or segment.kind == elf.PT_DYNAMIC:
                    address = file.bias(program.start) + segment.address
                    size = min(segment.memory_size, 16 * KIB)
                    self.keep(address, size)
                    if segment.kind == elf.PT_DYNAMIC:
                        debug = elf.pairs(read(address, size)).get(_DT_DEBUG, 0)
        self.keep(debug, 48)
        entry = word(read, debug + 8)
        for _ in range(MAX_LIBRARIES):
            if not entry:
                break
            self.keep(entry, 40)
            name = word(read, entry + 8)
            self.keep(name, read(name, PAGE).find(b"\0") + 1)
            self.keep(word(read, entry + 16), 512)
            entry = word(read, entry + 24)

    def keep_globals(self) -> None:
        """The program's own data, and the zero-filled data that follows it."""
        program, room = self._memory.program, GLOBALS
        for mapped in self._memory.mappings if program else ():
            own = program and program.start <= mapped.start <= program.end
            if own and mapped.permissions.startswith("rw"):
                size = min(room, mapped.end - mapped.start)
                self.keep(mapped.start, size)
                room -= size

    def keep_targets(self, words: Iterable[int]) -> None:
        """The data that these words point to, if they are pointers."""
        limit = len(self.kept) + POINTED_TO // PAGE
        for address in dict.fromkeys(words):
            if len(self.kept) >= limit:
                break
            if address >= PAGE and not self.code_at(address):
                self.keep(address, 256)

    def keep_writable(self) -> None:
        """As much as fits, small regions first: the largest hold arrays and not an interpreter."""
        budget = WRITABLE
        writable = [m for m in self._memory.mappings if m.permissions == "rw-p"]
        for mapped in sorted(writable, key=lambda m: (m.path != "[heap]", m.end - m.start)):
            size = min(budget, mapped.end - mapped.start)
            self.keep(mapped.start, size)
            budget -= size

    def _is_ordinary(self, address: int) -> bool:
        """Reading a device's memory, such as a GPU's or a network card's, can have effects."""
        index = bisect_right(self._starts, address)
        if index == 0:
            return False
        mapped = self._memory.mappings[index - 1]
        device = mapped.path.startswith(("/dev/", "/sys/", "[vvar", "anon_inode:"))
        shared_memory = mapped.path.startswith(("/dev/shm/", "/dev/zero"))
        return address < mapped.end and "r" in mapped.permissions and (shared_memory or not device)
