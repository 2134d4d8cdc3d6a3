"""Backtraces, as each debugger and handler prints them. Names are kept as they were printed."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers.matching import placed
from jobwise.diagnosis.readers.page import Page
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, Clue, Role
from jobwise.model.failure.trace import Frame

MOST_FRAMES = 256
MOST_STACKS = 16
_GAP = 1200  # characters of other output that may come between two frames
_HEX = r"0x[0-9a-fA-F]{1,16}"
_HANDLER = re.compile(
    r"(?i)back_?trace|stack_?(?:trace|dump)|(?:print|show|dump)_?stack|traceback|^tbk_"
    r"|(?:sig\w{0,8}|crash|fault|segv)_?handl|(?:handle|catch)_?(?:sig|crash|segv|fault)"
    r"|ucs_(?:handle_error|error_signal|debug_)|__restore_rt|sigtramp|sigreturn|^killpg$"
    r"|^_*sigaction$|sighndlr|call_user_handler|sigacthandler|sig_coredump|siginfo|^_L_unlock_"
    r"|signal handler called"
)
_HANDLER_MODULES = ("libucs.", "libgfortran.", "libifcore")
_TRAMPOLINE_MODULES = ("libc.", "libc-", "libpthread", "linux-vdso", "[vdso")
_TAG = re.compile(r"(\[[\w.-]{1,80}:\d{1,9}\]) \[ ?(\d{1,4})\] \Z")
_MARK = re.compile(r"#(\d{1,7}):? |$")
_NAME = (
    r"(?P<function>\?+|<signal handler called>"
    r"|(?:\(anonymous namespace\)|[^\s(<]|<[^()]{0,300}>){1,500}+)"
)
_CALL = re.compile(rf"(?:(?:{_HEX}|[0-9A-F]{{8,16}}) )?(?:in )?{_NAME}?")
_SOURCE = re.compile(
    r" at (?P<file>[^\s:]+):(?P<line>\d{1,9})| (?:from|in) \"?(?P<module>/[^\s\")]+)"
    r"| (?P<file2>[^\s:=(]+\.\w+):(?P<line2>\d{1,9})(?::\d+)?(?= |$)"
    rf"| ?\((?P<module2>[^\s()]+)\+(?P<offset>{_HEX})\)"
)
_REACH = 10  # lines from an error to its first frame, and between two frames
_PLACE = r":(?P<line>\d{1,9})"
# Each language's line for a frame, innermost first. Julia and Go name the function a line above.
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        rf"^at (?:\S+/)?(?P<function>[\w.$<>]+)\((?P<file>[\w$-]+\.(?:java|scala|kt)){_PLACE}\)",
        rf"^at (?:(?:async |new )?(?P<function>\S+) \()?(?P<file>\S+\.[cm]?[jt]s|node:\S+?){_PLACE}"
        r":\d+\)?(?: \{)?$",
        rf"^(?P<above>@) (?:\S+ )?(?P<file>\S+\.jl){_PLACE}",
        rf"^(?P<above>)(?P<file>\S+\.go){_PLACE}(?: \+0x|$)",
        rf"panicked at (?:'.*', )?(?P<file>\S+\.rs){_PLACE}",
        r"^\W*Error (?:in|using) (?P<function>[\w.>/]+) \(line (?P<line>\d{1,9})\)$",
    )
]
_CALLED = re.compile(r"(?:\[\d+\] )?(.+?)(?:\([^()]*\)|\(\w*::.*)?$")


class _Entry(NamedTuple):
    frame: Frame
    number: int | None = None  # its place in the stack, where that is printed
    tag: str | None = None  # whose stack it is
    displacement: int | None = None


def _named(name: str | None) -> str | None:
    return None if not name or name.strip("?") in ("", "Unknown", "(null)", "(unknown)") else name


def _plain(page: Page, match: re.Match[str]) -> _Entry:
    groups = {name: text for name, text in match.groupdict().items() if _named(text)}
    line = groups.get("line", "")
    frame = Frame(
        groups.get("function"),
        groups.get("file"),
        int(line) or None if line.isdecimal() else None,
        groups.get("module"),
    )
    return _Entry(frame, int(groups["number"]) if "number" in groups else None)


def _glibc(page: Page, match: re.Match[str]) -> _Entry | None:
    """`module(function+0x70)[0x4005d6]`, read backwards from the address."""
    before = page.text[max(match.start() - 500, 0) : match.start()].removesuffix(" ")
    before = before.replace("] func:", "] ")  # Open MPI before 1.2
    word, inside = before.rpartition(" ")[2], ""
    if before.endswith(")") and (opening := before.rfind("(")) >= 0:
        before, inside = before[:opening], before[opening + 1 : -1].replace(" ", "")
        word = before.rpartition(" ")[2]
    if word.endswith("]") or not word:  # no module is named
        word, before = "", before + " "
    tag = _TAG.search(before[: len(before) - len(word)][-110:])
    if not word and not tag:
        return None
    function, _, shift = inside.rpartition("+")
    moved = int(shift, 16) if re.fullmatch(_HEX, shift) else None
    address = int(match[1], 16)
    fixed = address if address < 1 << 32 and ".so" not in word else None  # not relocated
    offset = None if function else fixed if moved is None else moved
    frame = Frame(function or None, module=word or None, offset=offset if word else None)
    return _Entry(frame, int(tag[2]) if tag else None, tag and tag[1], moved if function else None)


def _numbered(page: Page, match: re.Match[str]) -> _Entry | None:
    """`#1 0x4005d6 in function (arguments) at file:line`, and its many relatives."""
    ahead = page.text[match.end() : match.end() + 900]
    ahead = ahead[: (_MARK.search(ahead) or match).start()]
    call = _CALL.match(ahead)
    assert call is not None
    source = _SOURCE.search(ahead, max(call.end() - 1, 0))
    name = call["function"]
    has_arguments = name and ahead[call.end() :].lstrip().startswith("(")
    if not (call[0].startswith("0x") or source or has_arguments or "handler called>" in call[0]):
        return None
    found = (
        {n.rstrip("2"): text for n, text in source.groupdict().items() if text} if source else {}
    )
    frame = Frame(
        _named(name),
        _named(found.get("file")),
        int(found.get("line", 0)) or None,
        found.get("module"),
        int(found["offset"], 16) if "offset" in found else None,
    )
    return _Entry(frame, int(match[1]) if match.lastindex else 0)


def _dbx(page: Page, match: re.Match[str]) -> _Entry | None:
    ahead = re.split(r" \[\d+\] ", page.text[match.end() : match.end() + 600], maxsplit=1)[0]
    place = re.search(r'line ~?(\d{1,9})\)? in "([^"]+)"', ahead)
    if not place and ", at 0x" not in ahead:
        return None
    frame = Frame(match[2], place[2], int(place[1])) if place else Frame(match[2])
    return _Entry(frame, int(match[1]))


# A literal that must be on the page, what each frame looks like, and how to read it.
_FORMATS: tuple[tuple[str, str, Callable[[Page, re.Match[str]], _Entry | None]], ...] = (
    ("#", r"#(\d{1,7}):? ", _numbered),
    ("[0x", rf"\[({_HEX})\]", _glibc),
    ("] ", r"\[(\d{1,4})\] ([\w:~]{1,300})\(", _dbx),
    (
        "Routine",
        r"(?P<module>\S{1,40}) [0-9A-F]{8,16} (?P<function>\S{1,99}) (?P<line>\d{1,9}"
        r"|Unknown) (?P<file>\S{1,99})",
        _plain,
    ),
    (
        "::",
        r"(?<!\S)(?P<file>[^\s:]{1,300})::(?P<line>\d{1,9}) in (?P<function>\(null\)|[^\s"
        r"(]{1,300})",
        _plain,
    ),
    (  # UCX
        "==== backtrace",
        rf" (?P<number>\d{{1,3}}) {_HEX} (?P<function>[^\s(]{{1,300}})\(\) "
        rf"(?P<file>[^\s:]{{1,300}}):(?P<line>\d{{1,9}})",
        _plain,
    ),
    (  # Valgrind
        "== at 0x",
        rf"== (?:at|by) {_HEX}: (?P<function>[^\s(]{{1,300}})(?:\([^()]{{0,200}}\))?"
        r"(?: \((?:in (?P<module>[^\s)]{1,300})|(?P<file>[^\s:]{1,300}):(?P<line>\d{1,9}))\))?",
        _plain,
    ),
    ("@ 0x", rf"@ {_HEX} (?P<function>\(unknown\)|[^\s(]{{1,300}})", _plain),  # glog
    (  # macOS
        ".dylib",
        rf" (?P<number>\d{{1,3}}) (?P<module>\S{{1,99}}) {_HEX} (?P<function>\S{{1,300}}) \+ \d",
        _plain,
    ),
    (  # Solaris
        ":",
        rf"(?<!\S)(?P<module>/[^\s:']{{1,300}})[:'](?:(?P<function>[A-Za-z_]\w{{0,200}})\+)?{_HEX}",
        _plain,
    ),
    (  # Python's faulthandler
        "most recent call first",
        r'File "(?P<file>[^"]{1,500})", line (?P<line>\d{1,9}) in (?P<function>\S{1,200})',
        _plain,
    ),
    (  # where gdb stopped, when nobody asked it for the rest
        "signal SIG",
        r"signal SIG[A-Z]{3,4}, [\w /]{1,40}\. (?:\[Switching to [^\]]{1,80}\] )?(?=0x"
        r"|[\w:]{1,300} \()",
        _numbered,
    ),
)


def read_stacks(page: Page) -> Iterator[Clue]:
    for literal, pattern, read in _FORMATS:
        if literal in page.text:
            matches = islice(re.finditer(pattern, page.text), 8 * MOST_STACKS * MOST_FRAMES)
            entries = ((match, entry) for match in matches if (entry := read(page, match)))
            for start, end, stack in islice(_split(page, entries), MOST_STACKS):
                stack = stack[_handlers([entry.frame for entry in stack]) :]
                clue = Clue(
                    Cause.UNKNOWN,
                    "debugger" if literal == "signal SIG" else "backtrace",
                    (),
                    Role.STACK,
                    frames=tuple(entry.frame for entry in stack),
                    displacements=tuple(entry.displacement for entry in stack),
                )
                yield placed(page, clue, start, end)


def _split(
    page: Page, entries: Iterator[tuple[re.Match[str], _Entry]]
) -> Iterator[tuple[int, int, list[_Entry]]]:
    """Ranks print at the same time, so each tag and label collects its own frames."""
    stacks: list[tuple[int, int, list[_Entry]]] = []
    current: dict[object, tuple[list[_Entry], int]] = {}
    for match, entry in entries:
        owner = (entry.tag, page.label(match.start()))
        stack, end = current.get(owner, ([], 0))
        last = stack[-1].number if stack else None
        again = last is not None and entry.number is not None and entry.number <= last
        if not stack or again or match.start() - end > _GAP:
            if len(stack) == 1 and again and stacks[-1][2] is stack:
                stacks.pop()  # gdb shows frame 0 once on loading a core, and again in the stack
            stacks.append((match.start(), match.end(), stack := []))
        if len(stack) < MOST_FRAMES:
            stack.append(entry)
        current[owner] = stack, match.end()
    return iter(stacks)


def _handlers(frames: list[Frame]) -> int:
    """How many of the first frames only print the stack, or lead into the signal's handler."""

    def is_in(frame: Frame, modules: tuple[str, ...]) -> bool:
        return basename(frame.module or "").startswith(modules)

    count = 0
    for place, frame in enumerate(frames[:12]):
        if _HANDLER.search(frame.function or ""):
            count = place + 1
        elif place == count and frame.function is None and is_in(frame, _HANDLER_MODULES):
            count += 1
    passed = count and re.search(
        "restore_rt|tramp|sigreturn|called|killpg", frames[count - 1].function or ""
    )
    if count < len(frames) and not passed and frames[count].function is None:
        count += is_in(frames[count], _TRAMPOLINE_MODULES)
    while count < len(frames) - 1 and frames[count] == Frame():
        count += 1
    return count


def with_language_stacks(page: Page, clues: Sequence[Clue]) -> Iterator[Clue]:
    for clue in clues:
        is_an_error = clue.role in (Role.REASON, Role.ERROR) and clue.source not in SCHEDULERS
        if is_an_error and not clue.frames:
            clue = replace(clue, frames=tuple(_frames_from(page, page.index(clue.position))))
        yield clue


def _frames_from(page: Page, head: int) -> Iterator[Frame]:
    forms, last, count = _FRAMES, head, 0
    for index in range(head, len(page)):
        line = page.line(index)
        if index - last > (2 if count else _REACH) or count == MOST_FRAMES:
            return
        if line.startswith("Calls: ") and not count:  # R has one line, outermost first
            yield from map(Frame, reversed(re.split(r" (?:->|\.\.\.) ", line[7:])))
            return
        if match := next(filter(None, (form.search(line) for form in forms)), None):
            yield _frame(match.groupdict(), page.line(index - 1))
            forms, last, count = [match.re], index, count + 1
        elif count and line.startswith(("Caused by", "Exception in", "goroutine ")):
            return


def _frame(groups: dict[str, str | None], above: str) -> Frame:
    function = (groups.get("function") or "").removesuffix(".<init>") or None
    if "above" in groups and (called := _CALLED.match(above)):
        function = called[1]
    file = groups.get("file") or f"{re.split('[>/]', function or '')[0]}.m"
    return Frame(function, file, int(groups["line"] or 0) or None)
