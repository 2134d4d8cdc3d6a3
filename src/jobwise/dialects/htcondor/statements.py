"""Reads a submit file's statements: assignments, `if`, `include` and every form of `queue`.

Values stay unexpanded. Each `queue` statement becomes a `Batch` that holds the assignments in
force at that point.
"""

import glob
import operator
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from jobwise.dialects import source
from jobwise.dialects.htcondor import classads
from jobwise.dialects.htcondor.macros import MAX_LENGTH, Macros
from jobwise.dialects.source import Problems
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import MAX_TASKS
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import JobFileError
from jobwise.model.job.spec import Batch
from jobwise.model.units import MIB

MAX_INCLUDES = 100
MAX_INCLUDE_DEPTH = 20
MAX_STATEMENTS = 10_000  # `queue` statements
MAX_KEYS = 2_000
MAX_ITEMS_SIZE = 64 * MIB
VERSION = (25, 0, 0)  # of the language, for `if version >= ...`
DATED = ("submit_time", "year", "month", "day")
PREDEFINED = ("submit_file", *DATED, "opsys", "islinux", "arch")

_ASSIGNMENT = re.compile(r"([\w.+$()]+)\s*(=|@=)\s*(.*)", re.DOTALL)
_KEYWORD = re.compile(
    r"(queue|if|elif|else|endif|include|error|warning|use)\b(?!\s*=)\s*(.*)",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_FOREACH = re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE | re.ASCII)
_SLICE = re.compile(r"\[\s*(-?[0-9]{1,9})?\s*:\s*(-?[0-9]{1,9})?\s*(?::\s*([0-9]{1,9})?\s*)?\]")
_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    "!=": operator.ne,
}

Lines = Iterator[tuple[int, str]]


class Statements:
    def __init__(self, path: str, submitter: Context, report: Problems, run_commands: bool) -> None:
        self.report, self.run_commands, self.submitter = report, run_commands, submitter
        self.directory = os.fsdecode(submitter.cwd)
        today = time.strftime("%Y %m %d").split()
        known = (path, str(int(time.time())), *today, "LINUX", "true", os.uname().machine.upper())
        self.table = dict(zip(PREDEFINED, known, strict=True))
        self.macros = Macros(self.table, submitter)
        self.lines: dict[str, int] = {}  # where each key was last set
        self.batches: list[tuple[Batch, int, dict[str, int]]] = []  # with its line and `lines`
        self.pending: dict[str, int] = {}  # keys set since the last `queue`
        self.queued = False
        self.complete = True  # false when a command that would give more was not run
        self.given = {"submit_file"}  # keys from outside the file
        self._fixed: dict[str, str] = {}
        self.includes = self._tasks = self._size = 0

    def read(self, text: str, assignments: Sequence[str]) -> None:
        for assignment in assignments:
            with self.report.at(None):
                name, equals, value = assignment.partition("=")
                if not equals or not name:
                    raise InvalidRequest(f"A submit file takes NAME=VALUE, not {assignment!r}.")
                self.table[_key(name.removesuffix("?"))] = value.strip()
                self.given.add(_key(name.removesuffix("?")))
                if not name.endswith("?"):  # NAME?=VALUE is a default, which the file may change
                    self._fixed[_key(name)] = value.strip()
        self._read(text, 0, None)

    def _read(self, text: str, depth: int, included_at: int | None) -> None:
        raw = enumerate(text.split("\n"), 1)
        # For each open `if`: whether this branch counts, whether one has yet, and its line.
        branches: list[tuple[bool, bool, int]] = []
        for own_line, statement in _joined(raw):
            line = included_at or own_line
            with self.report.at(line):
                keyword = _KEYWORD.fullmatch(statement)
                word, rest = (keyword[1].lower(), keyword[2]) if keyword else ("", statement)
                if word in ("if", "elif", "else", "endif"):
                    self._branch(word, rest, branches, line)
                elif branches and not branches[-1][0]:
                    continue
                elif word == "queue":
                    self._queue(rest, raw, line)
                elif word == "include":
                    self._include(rest, depth, line)
                elif word == "use":
                    raise InvalidRequest("`use` is not supported: its templates are the site's.")
                elif word:
                    message = self.macros.expand(rest.removeprefix(":").strip())
                    self.report.add("error" if word == "error" else "warning", message)
                else:
                    self._assign(statement, raw, line)
        if branches:
            raise JobFileError("This `if` has no `endif`.", branches[-1][2])

    def _assign(self, statement: str, raw: Lines, line: int) -> None:
        if not (match := _ASSIGNMENT.fullmatch(statement)):
            hint = source.suggestion(statement.split()[0].lower(), ["queue", "include"])
            raise InvalidRequest(f"{statement!r} is not `name = value` or `queue`.{hint}")
        key, value = _key(self.macros.expand(match[1])), match[3]
        if match[2] == "@=":
            value = "\n".join(_until(raw, f"@{value}", line))
        before = self.table.get(key)
        if own := re.findall(rf"\$\({re.escape(key)}(?::[^()]*)?\)", value, re.IGNORECASE):
            if len(own) * len(before or "") > MAX_LENGTH:
                raise JobFileError(f"{key} is longer than {MAX_LENGTH:,} characters.", line)
            pattern = re.compile(rf"\$\({re.escape(key)}(?::([^()]*))?\)", re.IGNORECASE)
            value = pattern.sub(lambda reference: before or reference[1] or "", value)
        if key not in self._fixed:
            self.table[key] = value
            self.lines[key] = self.pending[key] = line
        if len(self.table) > MAX_KEYS:
            raise JobFileError(f"The file sets more than {MAX_KEYS:,} names.", line)

    def _branch(
        self, word: str, condition: str, branches: list[tuple[bool, bool, int]], line: int
    ) -> None:
        if word == "if":
            settled = bool(branches) and not branches[-1][0]
        elif not branches:
            raise InvalidRequest(f"This `{word}` has no `if`.")
        else:
            _, settled, line = branches.pop()
        if word != "endif":
            branches.append((False, True, line))  # stays so if the condition cannot be read
            taken = not settled and (word == "else" or self._holds(condition))
            branches[-1] = (taken, settled or taken, line)

    def _holds(self, condition: str) -> bool:
        text = self.macros.expand(condition).strip()
        negated = bool(re.match(r"!\s*(defined|version|\w*$)", text, re.IGNORECASE))
        text = text[negated:].strip()
        if match := re.fullmatch(r"defined\b\s*(.*)", text, re.IGNORECASE):
            name = _key(match[1])
            self.macros.used.add(name)
            holds = bool(self.table.get(name) if re.fullmatch(r"[a-z_][\w.]*", name) else name)
        elif match := re.fullmatch(r"version\s*([<>]=?|[=!]=)\s*([0-9.]{1,12})", text, re.I):
            wanted = tuple(int(part) for part in match[2].split(".") if part)
            holds = _COMPARISONS[match[1]](VERSION[: len(wanted)], wanted)
        elif text.lower() in ("yes", "no", ""):
            holds = text.lower() == "yes"
        elif isinstance(value := classads.constant(text), int | float):
            holds = bool(value)
        else:
            raise InvalidRequest(f"The condition {text!r} is neither true nor false.")
        return holds != negated

    def _include(self, rest: str, depth: int, line: int) -> None:
        self.includes += 1
        if depth >= MAX_INCLUDE_DEPTH or self.includes > MAX_INCLUDES:
            raise JobFileError(
                f"The limit is {MAX_INCLUDES} includes, {MAX_INCLUDE_DEPTH} deep."
                " Does a file include itself?",
                line,
            )
        options, colon, name = (part.strip() for part in self.macros.expand(rest).partition(":"))
        if not colon or options.lower() not in ("", "ifexist", "command"):
            raise InvalidRequest("Write `include : FILE` or `include command : COMMAND`.")
        if options.lower() == "command" or name.endswith("|"):
            text = self._output_of(name.removesuffix("|"))
        elif options and not os.path.exists(os.path.join(self.directory, name)):
            return
        else:
            text = self._load(name, source.MAX_FILE_SIZE)
        self._read(text, depth + 1, line)

    def _load(self, name: str, limit: int) -> str:
        try:
            return source.decode(source.load(os.path.join(self.directory, name), limit))
        except JobFileError as error:
            raise InvalidRequest(f"{name}: {error}") from error

    def _output_of(self, command: str) -> str:
        if not self.run_commands:
            self.complete = False
            self.report.add(
                "note", f"`{command.strip()}` runs only at submit, so its output is unknown."
            )
            return ""
        try:
            argv = shlex.split(command) or [""]
            with subprocess.Popen(
                argv,
                cwd=self.directory,
                env=self.submitter.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            ) as process:
                output = process.stdout.read(MAX_ITEMS_SIZE + 1) if process.stdout else b""
                if len(output) > MAX_ITEMS_SIZE:
                    process.kill()
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"Cannot run `{command.strip()}`: {error}.") from error
        if len(output) > MAX_ITEMS_SIZE:
            raise InvalidRequest(f"`{argv[0]}` printed more than {MAX_ITEMS_SIZE // MIB} MiB.")
        if process.returncode:
            raise InvalidRequest(f"`{command.strip()}` ended with status {process.returncode}.")
        return source.decode(output)

    def _queue(self, rest: str, raw: Lines, line: int) -> None:
        self.queued = True
        self.pending.clear()
        head, rows, numbers = self.macros.expand(rest).strip(), [], range(0)
        names: list[str] = []
        if foreach := _FOREACH.search(head):
            items, chosen = self._items(
                foreach[1].lower(), head[foreach.end() :].strip(), raw, line
            )
            rows, numbers = items[chosen], range(len(items))[chosen]
            words = re.findall(r"[^\s,]+", head[: foreach.start()])
            while words and re.fullmatch(r"[A-Za-z_][\w.]*", words[-1]):
                names.insert(0, words.pop().lower())
            head, names = " ".join(words), names or ["item"]
        if "#" in head:
            raise InvalidRequest("A comment needs a line of its own.")
        count = classads.constant(head or "1")
        if not isinstance(count, int | float) or not 0 <= count < 2**63:
            raise InvalidRequest(f"{head!r} is not a number of jobs.")
        macros = {os.fsencode(key): os.fsencode(value) for key, value in self.table.items()}
        encoded = tuple(map(os.fsencode, names)), tuple(map(os.fsencode, rows))
        batch = Batch(macros, int(count), *encoded, numbers.start, numbers.step)
        self._tasks += batch.size
        self._size += sum(map(len, rows)) + sum(len(k) + len(v) + 2 for k, v in macros.items())
        if self._tasks > MAX_TASKS:
            raise JobFileError(
                f"This makes {self._tasks:,} jobs; the limit is {MAX_TASKS:,}.", line
            )
        if len(self.batches) >= MAX_STATEMENTS or self._size > MAX_ITEMS_SIZE:
            raise JobFileError(
                f"The limit is {MAX_STATEMENTS:,} queue statements, with"
                f" {MAX_ITEMS_SIZE // MIB} MiB of items and values in all.",
                line,
            )
        if not batch.size and self.complete:
            self.report.add("warning", "This statement queues no job.")
        self.batches.append((batch, line, dict(self.lines)))

    def _items(self, mode: str, text: str, raw: Lines, line: int) -> tuple[list[str], slice]:
        kind = re.match(r"(files?|dirs?|any)(?:\s+|$|(?=[(\[]))", text, re.IGNORECASE)
        kind = kind if mode == "matching" else None
        text = text[kind.end() :] if kind else text
        chosen = slice(None)
        if match := _SLICE.match(text):
            start, stop, step = (None if part is None else int(part) for part in match.groups())
            chosen, text = slice(start, stop, step or 1), text[match.end() :].strip()
        if text.startswith("("):
            closed = text.endswith(")")
            listed = [text[1 : -1 if closed else None].strip()]
            listed = [*filter(None, listed), *([] if closed else _until(raw, ")", line))]
            items = [item for item in map(str.strip, listed) if not item.startswith("#")]
        elif mode != "from":
            items = [text]
        elif text == "-" or not text:
            raise InvalidRequest("Name a file of items; they cannot come from standard input.")
        else:
            piped = text.endswith("|")
            listing = self._output_of(text[:-1]) if piped else self._load(text, MAX_ITEMS_SIZE)
            items = list(map(str.strip, listing.removesuffix("\n").split("\n"))) if listing else []
        if mode != "from":
            items = re.findall(r"[^\s,]+", " ".join(items))
        elif odd := sum(not item or item[0] == "#" for item in items):
            message = f"As in HTCondor, each blank or # line among the items ({odd}) makes a job."
            self.report.add("warning", message)
        if mode == "matching":
            items = self._matching(items, kind[1][0].lower() if kind else "a")
        return items, chosen

    def _matching(self, patterns: list[str], kind: str) -> list[str]:
        found: dict[str, None] = {}
        for pattern in patterns:
            names = islice(glob.iglob(pattern, root_dir=self.directory), MAX_TASKS + 1)
            for name in sorted(names, key=os.fsencode):
                is_folder = os.path.isdir(os.path.join(self.directory, name))
                if kind == "a" or is_folder == (kind == "d"):
                    found[name.rstrip("/") + ("/" if is_folder and kind == "a" else "")] = None
        return list(found)


def _key(name: str) -> str:
    name = name.strip().lower()
    return f"my.{name[1:]}" if name.startswith("+") else name


def _joined(raw: Lines) -> Lines:
    """Statements with their first line: no comments, and continued lines joined."""
    first, parts = 0, []
    for number, line in raw:
        text = line.strip()
        if text.startswith("#"):
            continue
        first = first or number
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if statement := "".join(parts).strip():
                yield first, statement
            first, parts = 0, []
    if statement := "".join(parts).strip():
        yield first, statement


def _until(raw: Lines, end: str, opened_at: int) -> list[str]:
    block: list[str] = []
    for _, line in raw:
        if line.strip().startswith(end):
            return block
        block.append(line)
    raise JobFileError(f"No line starting with {end} closes this statement.", opened_at)
