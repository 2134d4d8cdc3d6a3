"""What one fatal signal means: from its code, its address and the state of the process."""

import errno
import re
from posixpath import basename

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.stopped.limits import allocation_failed, limit_reached
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.frames import is_runtime
from jobwise.model.failure.trace import Frame, Region, Signal, Snapshot
from jobwise.model.units import GIB, KIB, MIB, format_size

NULL_PAGE = 4096
SIGNAL_FRAME = 12 * KIB
SI_KERNEL = 0x80  # a general protection fault: the address that comes with it is always 0
_ARITHMETIC = {
    1: "divided an integer by zero",
    2: "overflowed an integer",
    3: "divided a floating-point number by zero",
    4: "overflowed a floating-point number",
    5: "underflowed a floating-point number",
    7: "made an invalid floating-point operation, such as 0/0 or the root of a negative number",
}
_ALLOCATOR = frozenset(
    {"malloc", "free", "cfree", "realloc", "calloc", "malloc_consolidate", "unlink_chunk"}
    | {"_int_malloc", "_int_free", "_int_realloc", "tcache_get", "tcache_get_n", "malloc_printerr"}
)
_STDIO = re.compile(r"\w*(?:_IO_|printf|scanf|getc|fgets|fput|fread|fwrite|fseek|fclose|getdelim)")
_OPEN_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "No such file or directory",
    errno.EACCES: "Permission denied",
    errno.EMFILE: "Too many open files",
}
SANITIZE = (
    "Rebuild with `-g -fsanitize=address` and run it again: that stops at the first bad access."
)
CONSTANT_WRITTEN = "Look for a write to a string literal, a constant or a read-only map."


def frames_of(snapshot: Snapshot) -> tuple[Frame, ...]:
    return snapshot.stacks[0].frames if snapshot.stacks else ()


def fault_address(signal: Signal) -> int | None:
    is_sent = signal.code is not None and signal.code <= 0
    return None if is_sent or signal.code == SI_KERNEL else signal.address


def in_allocator(frames: tuple[Frame, ...]) -> bool:
    names = (frame.function or "" for frame in frames)
    return any(
        name.removeprefix("__GI_").removeprefix("__libc_").partition(".")[0] in _ALLOCATOR
        for name in names
    )


def segmentation_fault(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    address, frames = fault_address(signal), frames_of(snapshot)
    if _ran_off_its_stack(snapshot, signal):
        return _stack_overflow(snapshot, who)
    if in_allocator(frames[:3]):
        return Finding(
            Cause.HEAP_CORRUPTION,
            f"{who} crashed inside the memory allocator, on a damaged heap or a bad pointer",
            "likely",
            notes=["The damage was probably done earlier, somewhere else."],
            advice=[SANITIZE],
        )
    if address is None or address >= NULL_PAGE:
        finding = _invalid_access(snapshot, signal, who)
        # An index into a null array, or into mmap's -1, lands beyond the first page.
        could_follow = address is not None and (address < 4 * MIB or address >= 2**64 - NULL_PAGE)
    else:
        finding, could_follow = _null_dereference(frames, address, who), True
    if could_follow and snapshot.errno == errno.ENOMEM:
        root = allocation_failed(case, who, snapshot)
        root.clause += ", and crashed using the null pointer that it got instead"
        root.confidence = "likely"
        root.evidence.append("errno was ENOMEM in the thread that crashed.")
        root.advice.append("Check the result of each allocation, so that it fails with a message.")
        finding.advice = []
        root.also.append(finding)
        return root
    in_stdio = any(_STDIO.match(frame.function or "") for frame in frames[:4] if is_runtime(frame))
    if could_follow and in_stdio and snapshot.errno in _OPEN_ERRORS:
        finding.notes.append(
            f'Its last failed system call said "{_OPEN_ERRORS[snapshot.errno]}": '
            "the pointer may be the result of an fopen that nothing checked."
        )
    return finding


def _null_dereference(frames: tuple[Frame, ...], address: int, who: str) -> Finding:
    if frames and frames[0].module is None and frames[0].function is None and len(frames) > 1:
        return Finding(
            Cause.NULL_DEREFERENCE,
            f"{who} called a function through a null pointer",
            advice=["Find where that function pointer should have been set."],
        )
    nulls = [
        variable.name
        for frame in frames
        if frame.source
        for variable in frame.variables
        if variable.value == "NULL" and variable.name in words.identifiers(frame.source)
    ]
    pointer = f"`{nulls[0]}`" if nulls else "the pointer"
    return Finding(
        Cause.NULL_DEREFERENCE,
        f"{who} dereferenced a null pointer",
        advice=[f"Find where {pointer} should have been set or allocated, and check it there."],
    )


def _invalid_access(snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    address, region = fault_address(signal), snapshot.fault_region
    finding = Finding(
        Cause.INVALID_MEMORY_ACCESS, f"{who} had a segmentation fault", advice=[SANITIZE]
    )
    if signal.code == SI_KERNEL:
        finding.clause = f"{who} used a pointer that is garbage, or misaligned for a vector load"
    elif signal.code is not None and signal.code <= 0:
        finding.clause = f"{who} raised SIGSEGV itself, with no faulty access on record"
        finding.confidence = "possible"
    elif address is None:
        finding.confidence = "likely"
    elif region and region.start <= address < region.end and _holds_constants(region, snapshot):
        owner = f" of {basename(region.path)}" if region.path else ""
        finding.clause = f"{who} wrote to read-only memory{owner}, at {address:#x}"
        finding.advice = [CONSTANT_WRITTEN]
    else:
        finding.clause = f"{who} used memory that is not its own, at {address:#x}"
        finding.notes.append("The usual causes are an index out of bounds and a stale pointer.")
    if any((frame.file or "").lower().endswith((".f", ".f90")) for frame in frames_of(snapshot)):
        finding.advice.insert(0, "Rebuild with `-g -fcheck=all`: that names the array and index.")
    return finding


def _holds_constants(region: Region, snapshot: Snapshot) -> bool:
    """A pointer into a library that is not on the stack is a wild one."""
    is_library = ".so" in basename(region.path or "")
    is_called = any(frame.module == region.path for frame in frames_of(snapshot))
    return region.permissions.startswith("r-") and (is_called or not is_library)


def _ran_off_its_stack(snapshot: Snapshot, signal: Signal) -> bool:
    address, pointer, stack = fault_address(signal), snapshot.stack_pointer, snapshot.stack_region
    if signal.code == SI_KERNEL and signal.number == words.SIGSEGV and stack and pointer:
        # The kernel sends this when a handler, such as gfortran's, has no stack left to run on.
        at_its_limit = stack.end - stack.start >= snapshot.limits.get("stack", -1) - NULL_PAGE > 0
        room = SIGNAL_FRAME if at_its_limit or stack.path != "[stack]" else 0
        return pointer < stack.start + room
    if address is None or pointer is None or address < NULL_PAGE:
        return False
    # A push, a call or a probe lands at or just below the stack pointer; it can only fault there
    # if the stack has run out.
    if pointer - 64 * KIB <= address < pointer + 256 and (stack is None or address < stack.end):
        return stack is None or address < stack.start + NULL_PAGE or "w" not in stack.permissions
    # One huge frame moves the stack pointer out of the stack, and the fault is inside that frame.
    if stack is not None and "w" in stack.permissions:
        return pointer <= address < stack.start and stack.start - pointer < 1024 * GIB
    return pointer <= address < pointer + 64 * KIB


def _stack_overflow(snapshot: Snapshot, who: str) -> Finding:
    frames = frames_of(snapshot)
    in_thread = bool(snapshot.stacks) and snapshot.stacks[0].thread != snapshot.process.pid
    limit, region = snapshot.limits.get("stack", -1), snapshot.stack_region
    size = None if in_thread or limit < 0 else limit
    if in_thread and region and "w" in region.permissions:
        size = region.end - region.start
    stack = f"{format_size(size)} stack" if size else "stack"
    subject = f"a thread of {who}" if in_thread else who
    finding = Finding(Cause.STACK_OVERFLOW, f"{subject} overflowed its {stack}")
    if in_thread:
        openmp = any(
            "omp" in f"{frame.function} {basename(frame.module or '')}" for frame in frames
        )
        raise_it = (
            "give OpenMP's threads more with `export OMP_STACKSIZE=512M`"
            if openmp
            else "give the thread a larger stack (pthread_attr_setstacksize, or `ulimit -s 65536`)"
        )
    else:
        raise_it = "raise the limit with `ulimit -s unlimited` before the program starts"
    names = [frame.function or f"{frame.module}+{frame.offset}" for frame in frames]
    repeated = (
        max(names, key=names.count, default="") if len(names) < 16 else names[len(names) // 2]
    )
    if names.count(repeated) >= 8:
        function = frames[names.index(repeated)].function
        finding.clause += ", in a deep recursion" + (f" of {function}" if function else "")
        finding.advice.append(f"Check that the recursion ends. If it must go so deep, {raise_it}.")
    else:
        finding.advice.append(f"Move large local arrays to the heap, or {raise_it}.")
    if snapshot.stack_pointer is not None:
        finding.evidence.append(
            f"The stack pointer, {snapshot.stack_pointer:#x}, had reached the end of the stack."
        )
    return finding


def bus_error(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    if _ran_off_its_stack(snapshot, signal) and snapshot.stack_region:
        return _stack_overflow(snapshot, who)
    path = snapshot.fault_region.path if snapshot.fault_region else None
    finding = Finding(Cause.BUS_ERROR, f"{who} had a bus error")
    full = [fs for fs in case.step.full_filesystems if (path or "").startswith(f"{fs.path}/")]
    if signal.code in (4, 5):  # BUS_MCEERR_AR, BUS_MCEERR_AO
        finding.clause += ": the machine's memory reported a hardware error"
        finding.hardware = "a hardware error in its memory"
        finding.advice.append(f"Tell the administrator of {case.step.node}, and run elsewhere.")
    elif signal.code in (1, SI_KERNEL):  # BUS_ADRALN
        finding.clause += ", on a misaligned or garbage address"
        finding.advice.append(SANITIZE)
    elif path and full:
        finding = Finding(
            Cause.DISK_FULL,
            f"{who} wrote to the mapped file {path}, and {full[0].path} is full",
            "likely",
            advice=[f"Free some room in {full[0].path}, or write somewhere else."],
            also=[finding],
        )
    else:
        if signal.code == 2:  # BUS_ADRERR
            file = f"the mapped file {basename(path)}" if path else "a mapped file"
            finding.clause += f": it touched a part of {file} that is not there"
        finding.advice.append(
            f"Check whether {path or 'a file that it maps'} is too short, was rewritten while the "
            "job ran, or is on a full file system such as /dev/shm."
        )
    return finding


def arithmetic_error(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    what = _ARITHMETIC.get(signal.code or 0, "had an arithmetic error")
    finding = Finding(Cause.ARITHMETIC_ERROR, f"{who} {what}")
    if signal.code in (1, None):
        finding.advice.append("Check the divisor of the `/`, `%` or `mod` at that place.")
    else:
        finding.advice.append("Check the operands at that place, and where they come from.")
    return finding


def limit_signal(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    name = "cpu" if signal.number == words.SIGXCPU else "fsize"
    return limit_reached(case, name, who, snapshot)


def forbidden_call(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    return Finding(
        Cause.KILLED,
        f"{who} was killed by the kernel for a system call that this machine forbids",
        "likely",
        advice=["A container or sandbox filters system calls here (seccomp): ask its owner."],
    )
