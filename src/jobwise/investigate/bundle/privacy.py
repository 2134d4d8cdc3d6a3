"""Makes evidence fit to send to strangers: no secrets, and nothing from a program's memory."""

import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.failure.trace import FileTail, Snapshot, Stack, Variable
from jobwise.model.job.context import Context
from jobwise.model.secrets.hiding import HIDDEN, Secrets
from jobwise.model.text import one_line

_LONGEST_VALUE = 4096
_QUOTE_START = 60  # characters


def tasks_of(evidence: Evidence | GroupedEvidence) -> tuple[Evidence, ...]:
    if isinstance(evidence, Evidence):
        return (evidence,)
    return tuple(group.example for group in evidence.groups)


def contexts_of(task: Evidence) -> list[Context]:
    return [c for c in (task.submitter, *(step.context for step in task.steps)) if c is not None]


def is_from_bundle(task: Evidence) -> bool:
    return any(context.censored for context in contexts_of(task))


class Censor:
    """Takes secrets and memory out of evidence. Its `evidence` is the copy that may be sent."""

    def __init__(
        self, evidence: Evidence | GroupedEvidence, secrets: Secrets, explanation: str | None = None
    ) -> None:
        """Of the files that failed processes wrote, only what `explanation` quotes is kept."""
        self._quoted = explanation and " ".join(explanation.split())
        tasks = tasks_of(evidence)
        self._secrets = secrets
        self._names = {name for task in tasks for each in contexts_of(task) for name in each.env}
        self._numbers: dict[bytes, int] = {}
        self._values: dict[str, int] = {}
        self.evidence: Evidence | GroupedEvidence = secrets.hide_in(self._clean(evidence))

    def _clean(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._clean, value))
        if isinstance(value, Variable):
            # Whether values changed between samples is what tells a hang from progress.
            number = self._values.setdefault(value.value, len(self._values) + 1)
            return Variable(value.name, f"[value {number}]")
        if not isinstance(value, msgspec.Struct):
            return value
        fields = {name: self._clean(item) for name, item in msgspec.structs.asdict(value).items()}
        if isinstance(value, Evidence):
            fields["good_run"] = fields["own_run"] = None
        if isinstance(value, FileTail) and value.kind != "job" and self._quoted:
            is_named = os.path.basename(value.path) in self._quoted
            lines = value.text.split("\n")
            fields["text"] = "\n".join(self._if_quoted(x) if is_named else "" for x in lines)
        if isinstance(value, Snapshot):
            fields["core"] = None
            if value.reason in ("fatal", "handled"):
                fields["stacks"] = tuple(map(_without_variables, fields["stacks"]))
        if isinstance(value, Context):
            fields["env"] = {n: self._variable(n, v) for n, v in value.env.items()}
            # The rest are mere strings from the program's file.
            fields["mentioned"] = tuple(n for n in fields["mentioned"] if n.encode() in self._names)
            fields["censored"] = True
        return type(value)(**fields)

    def _if_quoted(self, line: str) -> str:
        words = " ".join(self._secrets.hide(line).split())[:_QUOTE_START]
        return line if f": {words}" in (self._quoted or "") else ""

    def _variable(self, name: bytes, value: bytes) -> bytes:
        """Hidden values are numbered, so that those that differed still differ."""
        hidden = self._secrets.hide_in({name: value})[name]
        if hidden == value:
            return value
        number = self._numbers.setdefault(value, len(self._numbers) + 1)
        return hidden.replace(HIDDEN.encode(), b"[hidden %d]" % number)


def _without_variables(stack: Stack) -> Stack:
    frames, python_frames = (
        tuple(replace(frame, variables=()) for frame in part)
        for part in (stack.frames, stack.python_frames)
    )
    return replace(stack, frames=frames, python_frames=python_frames)


def without_values(explanation: str, *evidence: Evidence | GroupedEvidence) -> str:
    """The text without the values in `name = value`, which may have been cut short."""
    values: dict[str, set[str]] = {}
    for variable in _variables(evidence):
        values.setdefault(f"{one_line(variable.name)} = ", set()).add(one_line(variable.value))
    pieces, done = [], 0
    for equals in re.finditer(" = ", explanation):
        start = equals.end()
        rest = explanation[start : start + _LONGEST_VALUE]
        names = [name for name in values if explanation.endswith(name, done, start)]
        if length := max((_shown(v, rest) for name in names for v in values[name]), default=0):
            pieces += [explanation[done:start], HIDDEN]
            done = start + length
    return "".join([*pieces, explanation[done:]])


def _shown(value: str, text: str) -> int:
    """How much of the start of `text` is `value`, whole or cut short with an ellipsis."""
    if text.startswith(value):
        return len(value)
    cuts = (match.start() for match in re.finditer(r"(?=\.\.\.)", text))
    return max((cut + 3 for cut in cuts if cut and value.startswith(text[:cut])), default=0)


def _variables(value: Any) -> Iterator[Variable]:
    if isinstance(value, Variable):
        yield value
    elif isinstance(value, tuple | msgspec.Struct):
        for item in value if isinstance(value, tuple) else msgspec.structs.astuple(value):
            yield from _variables(item)
