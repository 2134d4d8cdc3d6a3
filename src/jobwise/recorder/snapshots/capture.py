"""Takes the snapshot of one process: holds its threads, copies a little, and queues the rest.

The threads are left stopped, and the tracer's loop resumes each as it would after any stop.
"""

import contextlib
import itertools
import os
import re
import signal
import time
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import replace

from jobwise.model.failure.trace import Frame, Snapshot, Stack, Wait
from jobwise.model.units import MIB
from jobwise.recorder.messages import Captured, Completed, Link
from jobwise.recorder.snapshots.folder import SnapshotFolder, without_values
from jobwise.recorder.snapshots.pages import Pages
from jobwise.recorder.snapshots.sleeps import Sleeper, kind_of_wait, sleeper
from jobwise.recorder.snapshots.symbolising import Symboliser, SymbolJob
from jobwise.recorder.syscalls.abi import NATIVE
from jobwise.recorder.syscalls.calls import MAY_BE_STOPPED
from jobwise.recorder.syscalls.interruptions import Interruptions
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.inspection import (
    Memory,
    ThreadStatus,
    cpu_seconds_of,
    describe,
    limits_of,
)
from jobwise.recorder.tracing.ptrace import hold
from jobwise.recorder.tracing.signals import Delivery
from jobwise.symbols.corefile import Thread, region_at, stack_of, write_core
from jobwise.symbols.glibc import MAX_MESSAGE_SIZE, Glibc
from jobwise.symbols.machines import Machine
from jobwise.symbols.requests import Inquiry, ReadPython, SymbolAnswer, Unwind
from jobwise.system import procfs
from jobwise.system.elf import IDENTITY, word
from jobwise.system.libc import memory_file

Reason = Literal["fatal", "handled", "signalled", "sample"]

MAX_THREADS = 64
PYTHON_TIME_LIMIT = 10
ORDERED_CALLS = 128
_PYTHON = re.compile(r"(?:lib)?python[\d.]*[a-z]{0,2}(?:\.so[\d.]*)?")
_NOT_READ_YET = "The recording ended before its stacks had been read."


class Capture:
    """One process while it is held, and then the snapshot that awaits its stacks."""

    def __init__(self, number: int, snapshot: Snapshot, tid: int) -> None:
        self.number = number
        self.snapshot = snapshot
        self.tid = tid
        self.python: Mapping[int, tuple[Frame, ...]] = {}
        self.problems: list[str] = []
        self.sleeps: dict[int, tuple[Wait | None, float]] = {}  # by thread, in a sample

    def completed(self, stacks: tuple[Stack, ...], problem: str | None = None) -> Completed:
        stacks = stacks or ((Stack(self.tid),) if self.python else ())
        known = {stack.thread for stack in stacks}
        stacks += tuple(Stack(tid) for tid in self.python if tid not in known)
        stacks = tuple(replace(s, python_frames=self.python.get(s.thread, ())) for s in stacks)
        stacks = tuple(
            replace(s, wait=sleep[0], asleep_since=sleep[1])
            if (sleep := self.sleeps.get(s.thread))
            else s
            for s in stacks
        )
        problem = " ".join(filter(None, [problem, *self.problems])) or None
        snapshot = replace(self.snapshot, stacks=stacks[:MAX_THREADS], problem=problem)
        return Completed(self.number, snapshot)

    def shared(self, stack: Stack, core: str | None, problem: str | None = None) -> Completed:
        self.snapshot = replace(self.snapshot, core=core, shared=True)
        return self.completed((replace(without_values(stack), thread=self.tid),), problem)


class Snapshotter:
    def __init__(
        self, link: Link, machine: Machine, symboliser: Symboliser, calls: Interruptions
    ) -> None:
        self._link = link
        self._machine = machine
        self._symboliser = symboliser
        self._calls = calls
        self._numbers = itertools.count()
        # Crashes at a place whose first crash is still being read.
        self._followers: dict[tuple[str | None, str], list[Capture]] = {}

    @property
    def folder(self) -> SnapshotFolder:
        return SnapshotFolder(os.fsdecode(self._link.shared.folder) or None)

    def capture(
        self,
        pid: int,
        tids: list[int],
        reason: Reason,
        delivery: Delivery | None = None,
        sample_round: int | None = None,
    ) -> None:
        """Takes a snapshot. `tids` starts with the thread that got the signal, if one did."""
        at = delivery.at if delivery else time.time()
        asleep = {} if reason in ("fatal", "handled") else _not_to_be_stopped(tids)
        looked_at = () if delivery else tids[:MAX_THREADS]
        sleeps = {x: (kind_of_wait(x), self._calls.sleeps.before_sample(x)) for x in looked_at}
        stopped = hold(tid for tid in tids if tid not in asleep)
        held = [tid for tid in tids if tid in asleep or tid in stopped]
        tid = held[0] if held else tids[0]
        status = ThreadStatus(tid)
        snapshot = Snapshot(
            describe(pid, tid),
            at,
            reason,
            delivery.signal if delivery else None,
            errno=delivery.errno if delivery else None,
            limits=limits_of(tid),
            virtual_peak=status.size(b"VmPeak"),
            resident=status.size(b"VmRSS"),
            cpu_seconds=cpu_seconds_of(pid),
        )
        capture = Capture(next(self._numbers), snapshot, tid)
        capture.sleeps = sleeps
        self._link.post(
            Captured(capture.number, replace(snapshot, problem=_NOT_READ_YET), sample_round)
        )
        if len(held) < len(tids):
            capture.problems.append("A thread was waiting inside the kernel and could not be read.")
        try:
            with Memory(tid) as memory:
                news = self._copy(capture, memory, self._threads(held, asleep, delivery), delivery)
        except Exception as error:  # the keeper waits for an answer, whatever went wrong
            news = capture.completed((), f"The process could not be read ({error!r}).")
        if news:
            self._link.post(news)

    def _copy(
        self,
        capture: Capture,
        memory: Memory,
        threads: list[Thread] | None,
        delivery: Delivery | None,
    ) -> Completed | None:
        machine = self._machine
        if threads is None:
            return capture.completed((), "It is a 32-bit program, which jobwise cannot unwind.")
        if not threads:
            return capture.completed((), None if capture.problems else "It had already ended.")
        if not memory.mappings or not memory.read(memory.mappings[0].start, 1):
            return capture.completed((), "It does not allow its memory to be read (not dumpable).")

        crash = capture.snapshot.reason in ("fatal", "handled")
        registers = threads[0].registers
        pc, sp = registers[machine.pc], registers[machine.sp]
        glibc = memory.glibc(machine) if crash else Glibc()
        illegal = delivery is not None and delivery.info.number == signal.SIGILL
        message = glibc.abort_message(memory.read)
        capture.snapshot = replace(
            capture.snapshot,
            stack_pointer=sp,
            stack_region=stack_of(memory.regions, sp),
            fault_region=region_at(memory.regions, delivery.info.address if delivery else None),
            instruction=memory.read(pc, 16) if illegal else b"",
            abort_message=message,
        )
        if any(_PYTHON.fullmatch(os.path.basename(image.path)) for image in memory.images):
            self._read_python(capture, memory, threads)

        pages = Pages(memory)
        words = pages.keep_stack(sp, 16 * MIB)
        folder, signature = self.folder, None
        if crash and delivery:
            signature = _signature(memory, pages, delivery, [pc, *words], message)
            if stack := folder.stack(signature):
                return capture.shared(stack, folder.core(signature))
            if (followers := self._followers.get((folder.path, signature))) is not None:
                followers.append(capture)
                return None

        self._keep_pages(pages, memory, threads, glibc if crash else None, words)
        core = self._core(capture, memory, threads, pages, delivery)
        if signature:
            folder.keep_core(signature, core)
            capture.snapshot = replace(capture.snapshot, core=folder.core(signature))
        self._queue(capture, memory, core, signature)
        return None

    def _keep_pages(
        self,
        pages: Pages,
        memory: Memory,
        threads: list[Thread],
        glibc: Glibc | None,
        words: list[int],
    ) -> None:
        """Chooses the pages of the core. `glibc` is given for a crash, which needs more."""
        machine, registers = self._machine, threads[0].registers
        pages.keep_headers()
        for thread in threads[1:]:
            pages.keep_stack(thread.registers[machine.sp], MIB // 2)
        for thread in threads:
            pages.keep(thread.registers[machine.pc], 16)
        if glibc:
            pages.keep_library_list()
            pages.keep_globals()
            pages.keep(glibc.message_pointer, 8)
            pages.keep(word(memory.read, glibc.message_pointer), MAX_MESSAGE_SIZE)
            pages.keep(glibc.errno_slot, 8)
            if machine.thread_pointer is not None:
                pages.keep(registers[machine.thread_pointer] - 2048, 4096)
            pages.keep_targets([*registers, *words[:4096]])

    def _threads(
        self, held: list[int], asleep: dict[int, Sleeper], delivery: Delivery | None
    ) -> list[Thread] | None:
        threads = []
        for tid in held[:MAX_THREADS]:
            if delivery and delivery.thread and delivery.thread.tid == tid:
                threads.append(delivery.thread)  # as it was at the fault, before any handler
                continue
            if tid in asleep:
                if not _is_64_bit(tid):
                    return None
                known = {NATIVE.sp: asleep[tid].sp, NATIVE.pc: asleep[tid].pc}
                threads.append(
                    Thread(tid, tuple(known.get(n, 0) for n in range(NATIVE.register_count)))
                )
                continue
            with contextlib.suppress(ProcessLookupError):
                if (registers := ptrace.registers(tid, self._machine)) is None:
                    return None
                if call := self._calls.unfinished.get(tid):
                    registers = call.original.values
                threads.append(Thread(tid, registers, ptrace.float_registers(tid)))
        return threads

    def _core(
        self,
        capture: Capture,
        memory: Memory,
        threads: list[Thread],
        pages: Pages,
        delivery: Delivery | None = None,
    ) -> bytes:
        return write_core(
            self._machine,
            pid=capture.snapshot.process.pid,
            parent=capture.snapshot.process.parent or 0,
            command=procfs.read(memory.tid, "cmdline").rstrip(b"\0"),
            signal=delivery.info if delivery else None,
            threads=threads,
            auxv=memory.auxv,
            mappings=memory.mappings,
            pages=pages.kept,
        )

    def _read_python(self, capture: Capture, memory: Memory, threads: list[Thread]) -> None:
        pid, env = capture.snapshot.process.pid, self._symboliser.env
        try:
            answer = Inquiry(ReadPython(pid), [], env).answer(PYTHON_TIME_LIMIT)
            if answer.problem and memory.program:
                # Under Yama only the tracer itself may read the process, so it passes on a copy.
                pages = Pages(memory)
                pages.keep_headers()
                pages.keep_library_list()
                pages.keep_writable()
                fd = _memory_file(self._core(capture, memory, threads, pages))
                try:
                    request = ReadPython(pid, fd, os.fsencode(memory.program.path))
                    answer = Inquiry(request, [fd], env).answer(PYTHON_TIME_LIMIT)
                finally:
                    os.close(fd)
        except OSError as error:
            answer = SymbolAnswer(problem=f"{error.strerror}.")
        if answer.problem:
            capture.problems.append(f"Its Python frames are missing. {answer.problem}")
        # In a container, Python knows its threads by the ids that they have there.
        ours = {(ThreadStatus(t.tid).numbers(b"NSpid") or [t.tid])[-1]: t.tid for t in threads}
        capture.python = {ours.get(tid, tid): found for tid, found in answer.python_frames.items()}

    def _queue(self, capture: Capture, memory: Memory, core: bytes, signature: str | None) -> None:
        """Open files outlive a rebuild, and an open namespace keeps a container's mounts."""
        adopt, folder = self._symboliser.files.adopt, self.folder
        fds = [adopt(_memory_file(core), share=False)]
        files, root = {}, None
        for image in memory.images:
            if (fd := memory.open_image(image)) is not None:
                fds.append(adopt(fd))
                files[os.fsencode(image.path)] = fds[-1]
        with contextlib.suppress(OSError):
            root = adopt(os.open(f"/proc/{memory.tid}/root", os.O_PATH), share=False)
            fds.append(root)
            fds.append(adopt(os.open(f"/proc/{memory.tid}/ns/mnt", os.O_RDONLY)))
        if signature:
            self._followers[folder.path, signature] = []

        def done(answer: SymbolAnswer) -> None:
            stack = answer.stacks[0] if answer.stacks else None
            if signature and stack and not answer.problem:
                folder.keep_stack(signature, stack)
            self._link.post(capture.completed(answer.stacks, answer.problem))
            for other in self._followers.pop((folder.path, signature)) if signature else ():
                self._link.post(
                    other.shared(stack, capture.snapshot.core, answer.problem)
                    if stack
                    else other.completed((), answer.problem)
                )

        request = Unwind(fds[0], files, root, with_checksums=bool(capture.sleeps))
        self._symboliser.submit(
            SymbolJob(request, fds, done, time.monotonic()), crash=bool(signature)
        )


def _not_to_be_stopped(tids: list[int]) -> dict[int, Sleeper]:
    """Those in a call that we could not finish, such as a driver's. They are read as they sleep."""
    found = ((tid, sleeper(tid)) for tid in tids if not ptrace.has_news(tid))
    return {
        tid: one
        for tid, one in found
        if one and (one.call.name not in MAY_BE_STOPPED or kind_of_wait(tid) == "disk")
    }


def _is_64_bit(tid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{tid}/exe", "rb") as program:
        return program.read(len(IDENTITY)) == IDENTITY
    return True


def _signature(
    memory: Memory, pages: Pages, delivery: Delivery, words: list[int], message: str | None
) -> str:
    """Names a place of failure without an unwinder: by every address of code on the stack.

    Left-over addresses can give one place a few names, but two places do not get the same one.
    """
    import hashlib  # it loads OpenSSL, which would be a quarter of the tracer's start

    calls = [
        (code.path, address - code.start + code.offset if code.inode else 0)
        for address in words
        if (code := pages.code_at(address))
    ]
    versions = []
    for image in memory.images:
        if any(path == image.path for path, _ in calls) and (fd := memory.open_image(image)):
            status = os.fstat(fd)
            os.close(fd)
            versions.append((image.path, status.st_size, status.st_mtime_ns))
    # How deep a recursion gets before it overflows differs from run to run.
    place = (calls[:ORDERED_CALLS], sorted(set(calls)), bool(pages.code_at(words[0])))
    facts = (delivery.info.number, message, place, sorted(versions))
    return hashlib.blake2b(ascii(facts).encode(), digest_size=10).hexdigest()


def _memory_file(data: bytes) -> int:
    with open(memory_file("core"), "wb") as file:
        file.write(data)
        file.flush()
        return os.dup(file.fileno())
