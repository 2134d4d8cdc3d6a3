"""What differs between two runs, the likeliest cause of a failure first. No I/O."""

import difflib
import re
import time
from collections.abc import Iterator
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.differences import Comparison, suspects
from jobwise.diagnosis.rules.stopped.limits import LIMITS_THAT_MATTER
from jobwise.diagnosis.rules.words import shortened
from jobwise.model.base import Value
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence
from jobwise.model.job.context import Context
from jobwise.model.job.inventory import FileVersion, Inventory, Software
from jobwise.model.job.spec import Resources
from jobwise.model.text import as_text, first_few
from jobwise.model.units import format_duration, format_size

# Unless the failure itself points at one.
KINDS = (
    *("command", "script", "program", "input", "module", "package", "library", "limit"),
    *("variable", "directory", "node", "system", "session"),
)
_POINTS_AT = {
    Cause.OUT_OF_MEMORY: ("limit", "input"),
    Cause.TIME_LIMIT: ("limit", "input"),
    Cause.RESOURCE_LIMIT: ("limit",),
    Cause.STACK_OVERFLOW: ("limit",),
    Cause.MISSING_LIBRARY: ("library", "module"),
    Cause.LIBRARY_MISMATCH: ("library", "module"),
    Cause.MISSING_MODULE: ("package", "module"),
    Cause.ILLEGAL_INSTRUCTION: ("node", "system"),
    Cause.CORRUPT_FILE: ("input",),
    Cause.BAD_INPUT: ("input", "command"),
}
_MOST_LINES = 4  # of a script


class RunDifference(Value, frozen=True):
    kind: str
    name: str
    text: str  # one line, without a full stop
    is_implicated: bool = False  # the failure names it, or the program does


class ComparedRun(NamedTuple):
    name: str  # "job 12", or a record's folder
    evidence: Evidence

    @property
    def inventory(self) -> Inventory:
        return self.evidence.steps[0].inventory or Inventory()

    @property
    def context(self) -> Context | None:
        """With the variables by which its script chose its software."""
        context = self.evidence.as_submitted or self.evidence.steps[0].context
        software = self.inventory.software
        own = {k.encode(): v.encode() for k, v in software.variables.items()} if software else {}
        return context and replace(context, env=context.env | own)


def changes(a: ComparedRun, b: ComparedRun, failure: Diagnosis | None) -> list[RunDifference]:
    """`failure` is that of whichever has failed."""
    found = [*_commands(a, b), *_inputs(a, b), *_resources(a, b), *_contexts(a, b)]
    if (ours := a.inventory.software) and (theirs := b.inventory.software):
        found += _software(a, b, ours, theirs)
    told = _words_of(failure) if failure else ""
    named = {
        x
        for run in (a, b)
        for step in run.evidence.steps
        if step.context
        for x in step.context.mentioned
    }
    first = _POINTS_AT.get(Cause(failure.cause), ()) if failure else ()

    def is_implicated(one: RunDifference) -> bool:
        is_told = len(one.name) > 2 and re.search(rf"(?<![\w.]){re.escape(one.name)}(?!\w)", told)
        return one.kind not in ("command", "session") and (bool(is_told) or one.name in named)

    found = [replace(one, is_implicated=is_implicated(one)) for one in found]
    return sorted(
        found, key=lambda x: (not x.is_implicated, x.kind not in first, KINDS.index(x.kind))
    )


def _words_of(failure: Diagnosis) -> str:
    frames = (*failure.frames[:6], *failure.python_frames[:6])
    places = (place for frame in frames for place in (frame.file, frame.module, frame.source))
    return " ".join(filter(None, [failure.summary.partition(": ")[2], *failure.quotes, *places]))


def _contrast(a: ComparedRun, b: ComparedRun, subject: str, ours: object, theirs: object) -> str:
    return f"{subject} is {ours} in {a.name}, {theirs} in {b.name}"


def _commands(a: ComparedRun, b: ComparedRun) -> Iterator[RunDifference]:
    ours, theirs = ([as_text(word) for word in run.evidence.argv] for run in (a, b))
    matcher = difflib.SequenceMatcher(None, ours[:500], theirs[:500], autojunk=False)
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag != "equal":
            option = (
                ours[i - 1 : i] if i and ours[i - 1].startswith("-") and tag == "replace" else []
            )
            was, now = (shortened(" ".join([*option, *x]), 120) for x in (ours[i:j], theirs[k:m]))
            parts = [f"`{text}` in {run.name}" for text, run in ((was, a), (now, b)) if text]
            only = " only" if len(parts) == 1 else ""
            yield RunDifference("command", now or was, f"The command has {', '.join(parts)}{only}")
    if a.evidence.script and b.evidence.script:
        old, new = (
            as_text(x.text).splitlines()[:5000] for x in (a.evidence.script, b.evidence.script)
        )
        lines = [x for x in difflib.unified_diff(old, new, n=0, lineterm="") if x[:1] in "+-"][2:]
        for line in [x for x in lines if x[1:].strip()][: 2 * _MOST_LINES]:
            run, text = b if line[0] == "+" else a, shortened(line[1:].strip(), 120)
            yield RunDifference("script", text, f"Only the script of {run.name} has `{text}`")


def _file(
    a: ComparedRun, b: ComparedRun, name: str, old: FileVersion, new: FileVersion
) -> str | None:
    """How a file differs. One with the same content does not, wherever it is."""
    if old.checksum is not None and (old.size, old.checksum) == (new.size, new.checksum):
        return None
    for ours, theirs in ((old.path, new.path), (old.target, new.target)):
        if ours != theirs:
            return _contrast(a, b, name, ours or old.path, theirs or new.path)
    if old.size != new.size:
        sizes = [format_size(one.size) for one in (old, new)]
        sizes = [f"{one.size:,} bytes" for one in (old, new)] if len(set(sizes)) == 1 else sizes
        return f"{new.path} has changed: {sizes[0]} in {a.name}, {sizes[1]} in {b.name}"
    if old.checksum != new.checksum:
        return f"{new.path} has changed, though not in size"
    if old.modified == new.modified or a.evidence.steps[0].node != b.evidence.steps[0].node:
        return None  # two machines' copies were made at different times
    when = time.strftime("%b %d %H:%M", time.localtime(max(old.modified, new.modified)))
    return f"{new.path} {'gained or lost files' if new.size < 0 else 'was written again'} on {when}"


def _inputs(a: ComparedRun, b: ComparedRun) -> Iterator[RunDifference]:
    ours, theirs = ({one.path: one for one in run.inventory.inputs} for run in (a, b))
    outputs = {*a.inventory.written, *b.inventory.written}
    if not (a.evidence.steps[0].inventory and b.evidence.steps[0].inventory):
        return
    programs = {
        x.path
        for run in (a, b)
        if run.inventory.software
        for x in run.inventory.software.programs.values()
    }
    elsewhere = {basename(path): one for path, one in theirs.items() if path not in ours}
    for path in (
        x for x in dict.fromkeys([*ours, *theirs]) if x not in outputs and x not in programs
    ):
        name = basename(path.rstrip("/"))
        old, new = ours.get(path), theirs.get(path) or elsewhere.get(name)
        if old and new:
            text = _file(a, b, name, old, new)
        else:
            has, lacks = (a, b) if old else (b, a)
            words = (
                *lacks.evidence.argv,
                lacks.evidence.script.text if lacks.evidence.script else b"",
            )
            is_named = any(
                re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.])", as_text(x)) for x in words
            )
            is_moved = not old and name in map(basename, ours)
            text = (
                f"{path} was there for {has.name}, and not for {lacks.name}"
                if is_named and not is_moved
                else None
            )
        if text:
            yield RunDifference("input", name, text)


def _software(
    a: ComparedRun, b: ComparedRun, ours: Software, theirs: Software
) -> Iterator[RunDifference]:
    for name in ours.programs.keys() & theirs.programs.keys():
        if text := _file(a, b, name, ours.programs[name], theirs.programs[name]):
            yield RunDifference("program", name, text)
    for name in (name for name in theirs.libraries if name in ours.libraries):
        old, new = ours.libraries[name], theirs.libraries[name]
        if bool(old) != bool(new):
            found = (one.path if one else "not found" for one in (old, new))
            yield RunDifference("library", name, _contrast(a, b, name, *found))
        elif old and new and (text := _file(a, b, name, old, new)):
            yield RunDifference("library", name, text)
    for name in (
        sorted({*ours.packages, *theirs.packages}) if ours.packages and theirs.packages else ()
    ):
        versions = [one.packages.get(name, "missing") for one in (ours, theirs)]
        if versions[0] != versions[1]:
            yield RunDifference("package", name, _contrast(a, b, f"Python's {name}", *versions))
    for name, old_fact in ours.system.items():
        if (fact := theirs.system.get(name, old_fact)) != old_fact:
            yield RunDifference("system", name, _contrast(a, b, f"The {name}", old_fact, fact))


def _resources(a: ComparedRun, b: ComparedRun) -> Iterator[RunDifference]:
    def shown(asked: Resources) -> dict[str, object]:
        return {
            "memory limit": format_size(asked.memory) if asked.memory else "none",
            "time limit": format_duration(asked.time_limit) if asked.time_limit else "none",
            "number of CPUs": asked.cpus,
            "number of ranks": asked.total_ranks,
            "number of GPUs": f"{asked.gpus or asked.gpus_per_rank:g}",
        }

    if a.evidence.resources and b.evidence.resources:
        ours, theirs = shown(a.evidence.resources), shown(b.evidence.resources)
        for name in (name for name in ours if ours[name] != theirs[name]):
            yield RunDifference(
                "limit", name, _contrast(a, b, f"The {name}", ours[name], theirs[name])
            )
    nodes = [first_few(sorted({step.node for step in run.evidence.steps})) for run in (a, b)]
    if nodes[0] != nodes[1]:
        yield RunDifference("node", nodes[1], _contrast(a, b, "The node", *nodes))


def _contexts(a: ComparedRun, b: ComparedRun) -> Iterator[RunDifference]:
    if not ((ours := a.context) and (theirs := b.context)):
        return
    compare = Comparison(ours, theirs, (a.name, b.name))
    search, others, commonplace = suspects(ours, theirs)
    for variable in (*search, *others, *commonplace):
        name, kind = as_text(variable), "session" if variable in commonplace else "variable"
        if variable == b"LOADEDMODULES":
            yield from _modules(a, b, *(as_text(x.env.get(variable, b"")) for x in (ours, theirs)))
        elif variable in ours.env and variable in theirs.env:
            yield RunDifference(kind, name, compare.variable(variable).text)
        else:
            run, context = (a, ours) if variable in ours.env else (b, theirs)
            setting = shortened(f"{name}={as_text(context.env[variable])}", 120)
            yield RunDifference(kind, name, f"Only {run.name} has {setting}")
    for name in LIMITS_THAT_MATTER:
        if len({one.limits.get(name) for one in (ours, theirs)} - {None}) == 2:
            yield RunDifference("limit", name, compare.limit(name).text)
    yield from (RunDifference("directory", one.name, one.text) for one in compare.directory())


def _modules(a: ComparedRun, b: ComparedRun, *lists: str) -> Iterator[RunDifference]:
    ours, theirs = ({x.partition("/")[0]: x for x in text.split(":") if x} for text in lists)
    for name in dict.fromkeys([*ours, *theirs]):
        if (old := ours.get(name, "not loaded")) != (new := theirs.get(name, "not loaded")):
            yield RunDifference("module", name, _contrast(a, b, f"The module {name}", old, new))
