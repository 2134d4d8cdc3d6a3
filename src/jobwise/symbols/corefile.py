"""Reads and writes ELF core files, in the layout of a 64-bit Linux kernel."""

import contextlib
import os
import struct
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobwise.model.failure.trace import Region
from jobwise.symbols.machines import MACHINES, SIGINFO_SIZE, Machine, SignalInfo
from jobwise.system import elf
from jobwise.system.elf import BadElf, Elf, Reader

PAGE = os.sysconf("SC_PAGE_SIZE")
_STATUS = struct.Struct("<i8xh18xi76x")  # signal twice, thread; the registers follow
_PROCESS = struct.Struct("<24xii8x16s80s")  # pid, parent, name, start of the command line
_PERMISSIONS = (("r", 4), ("w", 2), ("x", 1))


class Thread(NamedTuple):
    tid: int
    registers: tuple[int, ...]
    float_registers: bytes = b""


class Mapped(NamedTuple):
    """A region of memory, with the file behind it if there is one."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str  # as os.fsdecode gives it
    inode: int = 0


class Image(NamedTuple):
    """A program or library, with all its mappings."""

    path: str
    start: int
    end: int


def images(mappings: Sequence[Mapped], read: Reader) -> list[Image]:
    """The files that are mapped as their headers ask, unlike one that is open for reading."""
    placed = {(mapped.path, mapped.start - mapped.offset) for mapped in mappings}
    found: list[Image] = []
    for mapped in mappings:
        if mapped.offset or not mapped.path.startswith("/"):
            continue
        if found and mapped.start < found[-1].end:  # several segments can share the first page
            continue
        with contextlib.suppress(BadElf):
            file = Elf.in_memory(read, mapped.start)
            bias = file.bias(mapped.start)
            loaded = [s for s in file.segments if s.kind == elf.PT_LOAD and s.file_size]
            if loaded and (mapped.path, bias + loaded[-1].address - loaded[-1].offset) in placed:
                end = bias + loaded[-1].address + loaded[-1].file_size
                found.append(Image(mapped.path, mapped.start, end + -end % PAGE))
    return found


def stack_of(regions: Sequence[Region], pointer: int) -> Region | None:
    """A stack's region. After an overflow the pointer is in the gap or guard page below it."""
    return next((r for r in regions if r.end > pointer and r.permissions.startswith("rw")), None)


def region_at(regions: Sequence[Region], address: int | None) -> Region | None:
    return next((r for r in regions if address is not None and r.start <= address < r.end), None)


def write_core(
    machine: Machine,
    *,
    pid: int,
    parent: int,
    command: bytes,
    signal: SignalInfo | None,
    threads: Sequence[Thread],
    auxv: bytes,
    mappings: Sequence[Mapped],
    pages: Mapping[int, bytes],
) -> bytes:
    """Writes a core. `threads` starts with the signalled one; `pages` are by address."""
    name = os.path.basename(command.partition(b"\0")[0])[:15]
    files = [mapped for mapped in mappings if mapped.path.startswith("/")]
    table = struct.pack("<QQ", len(files), PAGE)
    table += b"".join(struct.pack("<QQQ", f.start, f.end, f.offset // PAGE) for f in files)
    table += b"".join(os.fsencode(file.path) + b"\0" for file in files)
    number = signal.number if signal else 0
    notes = []
    for thread in threads:
        registers = struct.pack(f"<{machine.register_count}Q8x", *thread.registers)
        notes.append(_note(elf.NT_PRSTATUS, _STATUS.pack(number, number, thread.tid) + registers))
        if thread is threads[0]:
            line = command.replace(b"\0", b" ")[:79]
            notes.append(_note(elf.NT_PRPSINFO, _PROCESS.pack(pid, parent, name, line)))
            notes += [_note(elf.NT_SIGINFO, signal.raw)] if signal else []
            notes += [_note(elf.NT_AUXV, auxv), _note(elf.NT_FILE, table)]
        if thread.float_registers:
            notes.append(_note(elf.NT_FPREGSET, thread.float_registers))

    starts = [mapped.start for mapped in mappings]
    runs: list[tuple[int, Mapped, list[bytes]]] = []
    for address in sorted(pages):
        mapped = mappings[bisect_right(starts, address) - 1]
        if not runs or runs[-1][1] != mapped or runs[-1][0] + len(runs[-1][2]) * PAGE != address:
            runs.append((address, mapped, []))
        runs[-1][2].append(pages[address])

    count = len(runs) + 1
    offset, size = elf.HEADER.size + count * elf.SEGMENT.size, sum(map(len, notes))
    sizes = (elf.HEADER.size, elf.SEGMENT.size, count, 0, 0, 0)
    identity = (elf.IDENTITY + b"\x01", elf.ET_CORE, machine.elf_machine, 1)
    head = [elf.HEADER.pack(*identity, 0, elf.HEADER.size, 0, 0, *sizes)]
    head.append(elf.SEGMENT.pack(elf.PT_NOTE, 0, offset, 0, 0, size, 0, 4))
    body = [*notes, bytes(-(offset + size) % PAGE)]
    offset += size + len(body[-1])
    for address, mapped, run in runs:
        flags = sum(bit for letter, bit in _PERMISSIONS if letter in mapped.permissions)
        size = len(run) * PAGE
        head.append(elf.SEGMENT.pack(elf.PT_LOAD, flags, offset, address, 0, size, size, PAGE))
        body += run
        offset += size
    return b"".join(head + body)


def _note(kind: int, content: bytes) -> bytes:
    padding = bytes(-len(content) % 4)
    return elf.NOTE.pack(5, len(content), kind) + b"CORE\0\0\0\0" + content + padding


class CoreFile:
    """An open core file. Raises BadElf, whose text completes "The file is ...", if unusable."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        file = Elf.in_file(fd)
        if file.kind != elf.ET_CORE:
            raise BadElf("a program or library, not a core")
        machine = next((m for m in MACHINES.values() if m.elf_machine == file.machine), None)
        if machine is None:
            raise BadElf("from a kind of CPU that jobwise cannot unwind")
        self.machine = machine
        loaded = (segment for segment in file.segments if segment.kind == elf.PT_LOAD)
        self._segments = sorted(loaded, key=lambda segment: segment.address)
        self._starts = [segment.address for segment in self._segments]
        size = os.fstat(fd).st_size
        self.cut_short = any(s.offset + s.file_size > size for s in self._segments if s.file_size)
        self.threads: list[Thread] = []
        self.signal: SignalInfo | None = None
        self.signal_number = self.pid = self.parent = 0
        self.command = b""
        self.auxv: dict[int, int] = {}
        self.files: list[Mapped] = []
        try:
            for owner, kind, content in file.notes():
                if owner == b"CORE":
                    self._take_note(kind, content)
        except struct.error as error:
            raise BadElf("cut short or damaged") from error
        if not self.threads:
            raise BadElf("a core without any thread's registers")

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size and (index := bisect_right(self._starts, address)):
            segment = self._segments[index - 1]
            skipped = address - segment.address
            wanted = min(size - len(data), segment.file_size - skipped)
            piece = os.pread(self.fd, wanted, segment.offset + skipped) if wanted > 0 else b""
            if not piece:
                break
            data += piece
            address += len(piece)
        return data

    def regions(self) -> list[Region]:
        paths = {file.start: file.path for file in self.files}
        return [
            Region(
                segment.address,
                segment.address + segment.memory_size,
                "".join(letter if segment.flags & bit else "-" for letter, bit in _PERMISSIONS),
                paths.get(segment.address),
            )
            for segment in self._segments
        ]

    def environment(self) -> dict[bytes, bytes]:
        """The variables that it started with: they end where the program's name begins."""
        end = self.auxv.get(elf.AT_EXECFN, 0)
        index = bisect_right(self._starts, end)
        start = max(self._starts[index - 1], end - (1 << 20)) if index else end
        entries = (entry.partition(b"=") for entry in self.read(start, end - start).split(b"\0"))
        return {name: value for name, equals, value in entries if name and equals}

    def _take_note(self, kind: int, content: bytes) -> None:
        if kind == elf.NT_PRSTATUS:
            _, number, tid = _STATUS.unpack_from(content)
            layout = f"<{self.machine.register_count}Q"
            self.threads.append(Thread(tid, struct.unpack_from(layout, content, _STATUS.size)))
            self.signal_number = self.signal_number or number
        elif kind == elf.NT_PRPSINFO:
            self.pid, self.parent, _, command = _PROCESS.unpack_from(content)
            self.command = command.rstrip(b"\0 ")
        elif kind == elf.NT_SIGINFO and self.signal is None:
            self.signal = SignalInfo.parse(content[:SIGINFO_SIZE])
        elif kind == elf.NT_AUXV:
            self.auxv = elf.pairs(content)
        elif kind == elf.NT_FILE:
            count, page = struct.unpack_from("<QQ", content)
            names = 16 + 24 * count
            spans = struct.iter_unpack("<QQQ", content[16:names])
            self.files = [
                Mapped(start, end, "", offset * page, os.fsdecode(path).removesuffix(" (deleted)"))
                for (start, end, offset), path in zip(
                    spans, content[names:].split(b"\0"), strict=False
                )
            ]
