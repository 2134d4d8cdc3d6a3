"""Python's tracebacks."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from msgspec.structs import replace

from jobwise.diagnosis.readers.matching import MOST_KEPT, placed
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.runtimes import told_within
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role, Trait
from jobwise.model.failure.trace import Frame
from jobwise.model.job.spec import WITH_CTRL_C

MOST_FRAMES = 1024
_GAP = 1500  # characters between two frames of one traceback
_FRAME = re.compile(r'File "([^"]{1,500})", line (\d{1,9})(?:,? in (<?[\w.]{1,200}>?))?')
_NAMED = re.compile(
    r"(?<![\w.(])(?<!raise )(?<!except )((?:[\w]{1,60}\.){0,9}[A-Z_]?\w{0,60}"
    r"(?:Error|Exception|Interrupt))(?:(:) | |$)"
)
_ANY_NAME = re.compile(r"([A-Za-z_][\w.<>]*)(?:: |$)")
_CAUGHT = re.compile(
    r"Exception (?:in thread|ignored)|--- Logging error"
    r"|.*\b(?i:retrying|ignoring(?! input)|continuing|will retry)\b"
)
_REPEATED = re.compile(r"\[Previous line repeated (\d{1,9}) more time")
_HANDLED = re.compile(r"During handling of the above|The above exception was the (direct) cause")
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_CAUSES = {
    "AssertionError": Cause.ASSERTION_FAILED,
    "FileNotFoundError": Cause.MISSING_FILE,
    "MemoryError": Cause.OUT_OF_MEMORY,
    "ArrayMemoryError": Cause.OUT_OF_MEMORY,
    "_ArrayMemoryError": Cause.OUT_OF_MEMORY,
    "OutOfMemoryError": Cause.GPU_OUT_OF_MEMORY,  # PyTorch's and CuPy's
    "PermissionError": Cause.PERMISSION_DENIED,
    "RecursionError": Cause.STACK_OVERFLOW,
}
_DEAD_LOADER = re.compile(r"DataLoader worker \(pid \d+\) is killed by signal: (Killed|Bus error)")
_LOADER_DIED = re.compile(
    r"DataLoader worker \(pid(?:\(s\))? (\d{1,9})[\d, ]*\) (?:is killed|exited)"
)
# The traceback of the exception that these pass on follows them.
_WRAPS_ANOTHER = re.compile(
    r"Caught \w+ in (?:DataLoader worker|replica \d|pin memory)"
    r"|The following operation failed in the TorchScript"
    r"|\s*-- Process \d+ terminated with the following error"
)
# A traceback starts at the frame that caught the exception, or else at one of these.
_ENTRY_POINTS = (None, "<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner")
_LOADERS_END = {
    "Killed": (
        Cause.OUT_OF_MEMORY,
        "a data loader was killed, probably for lack of memory",
        "Ask for more memory, or lower `num_workers` or `prefetch_factor`.",
    ),
    "Bus error": (
        Cause.DISK_FULL,
        "a data loader had a bus error, probably because /dev/shm is full",
        "Enlarge /dev/shm, or lower `num_workers`, `prefetch_factor` or the batch size.",
    ),
}
# These only pass on the end of another process, or a signal.
_SECOND_HAND = (
    *("CalledProcessError", "ChildFailedError", "ProcessExitedException", "SignalException"),
    *("BrokenProcessPool", "TerminatedWorkerError", "BrokenPipeError"),
)
# Only these quote the system's own words; in any other, the text is the programmer's.
_QUOTES_THE_SYSTEM = re.compile(
    r"(?:OS|IO|BlockingIO|Import|FileNotFound|Permission|Runtime|Connection\w*|Timeout|URL|Dist\w+"
    r"|Operational|nccl\w+)Error|gaierror"
)


def read_tracebacks(page: Page, said: Sequence[Clue]) -> Iterator[Clue]:
    """A clue for each traceback. Of a chain of exceptions, the last is the uncaught one."""
    hits = page.find('File "')
    tried = [*islice(hits, 4 * MOST_FRAMES), *deque(hits, 4 * MOST_FRAMES)]
    matches = [match for hit in tried if (match := _FRAME.match(page.text, hit.start()))]
    frames: list[Frame] = []
    found: list[Clue] = []
    root, first = None, 0
    for match, following in pairwise([*matches, None]):
        assert match is not None
        stop = min(following.start() if following else len(page.text), match.end() + _GAP)
        raised = _exception(page, match, stop)
        first = first if frames else match.start()
        repeated = _REPEATED.search(page.text, match.end(), stop)
        count = min(1 + int(repeated[1]) if repeated else 1, max(MOST_FRAMES - len(frames), 1))
        frames += [_frame(page, match, raised.start() if raised else stop)] * count
        if raised:
            clue = _clue(page, raised, said, tuple(frames[::-1][:MOST_FRAMES]))
            above = page.index(first) - 2
            excused = page.excuses(page.index(raised.start()) + 1) or bool(
                _CAUGHT.match(page.line(above)) or page.line(above + 1) == "Call stack:"
            )
            if root and clue.cause == Cause.UNCAUGHT_EXCEPTION:
                quote = (*root.quote, *clue.quote)
                clue = replace(
                    root,
                    quote=quote,
                    passage=(*root.passage, *clue.passage),
                    lines_after=clue.lines_after,
                    work_after=clue.work_after,
                )
            is_whole = page.line(above + 1).endswith("(most recent call last):")
            if is_whole and frames[0].function not in _ENTRY_POINTS:
                clue = replace(clue, traits=(*clue.traits, Trait.CAUGHT))
            handled = _HANDLED.search(page.text, raised.end(), stop)
            specific = handled and handled[1] and clue.cause != Cause.UNCAUGHT_EXCEPTION
            root = clue if specific else None
            found += [] if handled else [replace(clue, excused=excused)]
        if raised or not following or stop < following.start():
            frames = []
    yield from found if len(found) <= 2 * MOST_KEPT else found[:MOST_KEPT] + found[-MOST_KEPT:]
    if not found:
        yield from _without_traceback(page, said)


def _without_traceback(page: Page, said: Sequence[Clue]) -> Iterator[Clue]:
    """People paste only the last line."""
    for hit in deque(page.find("Error"), MOST_KEPT):
        start = page.start(page.index(hit.start()))
        raised = _NAMED.match(page.text, start, hit.end() + 2)
        if raised and raised[1] != "Error" and (raised[2] or raised[1] in _CAUSES):
            clue = _clue(page, raised, said, ())
            if not raised[1].startswith(("java.", "Conda", "CommandNotFound")):
                yield replace(clue, role=Role.ERROR)


def _frame(page: Page, match: re.Match[str], stop: int) -> Frame:
    below = page.index(match.end() - 1) + 1
    source = page.line(below) if page.is_indented(below) and page.start(below) < stop else None
    return Frame(match[3], match[1], int(match[2]), source=source)


def _exception(page: Page, frame: re.Match[str], stop: int) -> re.Match[str] | None:
    index = page.index(frame.end() - 1)
    for named in _NAMED.finditer(page.text, frame.end(), stop):
        line = page.index(named.start())
        if named[2] or page.line(line) == named[1]:
            return named
    while page.is_indented(index):
        index += 1
    start, end = page.start(index), page.start(index + 1) - 1
    if not frame.end() < start < end <= stop or not page.is_indented(index - 1):
        return None
    named_freely = _ANY_NAME.match(page.text, start, min(end, start + 200))
    return named_freely if named_freely and not named_freely[1].islower() else None


def _clue(
    page: Page, raised: re.Match[str], said: Sequence[Clue], frames: tuple[Frame, ...]
) -> Clue:
    name, start = raised[1].rpartition(".")[2], raised.start()
    end = page.around(start, raised.end(1))[1]
    text = page.text[raised.end() : end]
    clue = Clue(
        _CAUSES.get(name, Cause.UNCAUGHT_EXCEPTION),
        "python",
        (),
        Role.CLOSING if name in _SECOND_HAND else Role.REASON,
        subject=None if name in _CAUSES else name,
        detail=text or None,
        statuses=(1,),
        frames=frames,
    )
    quotes_system = bool(_QUOTES_THE_SYSTEM.fullmatch(name))
    if module := _MISSING_MODULE.match(page.text, raised.end()):
        clue = replace(clue, cause=Cause.MISSING_MODULE, subject=module[1], detail=None)
    elif "is killed by signal" in text:
        clue = replace(clue, role=Role.CLOSING)
        if loader := _DEAD_LOADER.match(text):
            cause, meaning, advice = _LOADERS_END[loader[1]]
            clue = replace(clue, cause=cause, meaning=meaning, advice=advice, subject=None)
            # A bare "Bus error" is a cause of its own, and this says more.
            clue = replace(clue, role=Role.REASON) if cause == Cause.DISK_FULL else clue
    elif _WRAPS_ANOTHER.match(page.text, raised.end()):
        clue = replace(clue, cause=Cause.UNCAUGHT_EXCEPTION, role=Role.CLOSING)
    elif name == "KeyboardInterrupt":
        clue = replace(clue, cause=Cause.CANCELLED, role=Role.STATUS, meaning=WITH_CTRL_C)
    elif "maximum recursion depth" in text:
        clue = replace(clue, cause=Cause.STACK_OVERFLOW)
    else:
        clue = told_within(page, clue, said, start, quotes_system=quotes_system)
    if name == "EOFError" and "reading a line" in text:
        clue = replace(clue, traits=(Trait.READS_STDIN,))
    if worker := _LOADER_DIED.search(text):
        clue = replace(clue, traits=(Trait.DATA_LOADER,), pid=int(worker[1]))
    if re.search("gloo|NCCL|nccl|Dist", raised[1] + text):
        clue = replace(clue, traits=(*clue.traits, Trait.COLLECTIVE))
    if clue.role == Role.CLOSING and clue.cause == Cause.UNCAUGHT_EXCEPTION:
        clue = replace(clue, role=Role.STATUS)
    return placed(page, clue, start, raised.end(1))
