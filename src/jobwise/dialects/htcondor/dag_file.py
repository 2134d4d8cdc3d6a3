"""Reads a DAGMan file into one flat graph."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jobwise.dialects import source
from jobwise.dialects.htcondor.dags import Dag, DagNode, DagScript
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import JobFileError
from jobwise.model.units import MIB

LARGEST, MOST_NODES, DEEPEST = 256 * MIB, 1_000_000, 32
_VARIABLE = re.compile(r'\s*([+\w.]+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_NOTED = (
    "CONFIG",
    "DOT",
    "NODE_STATUS_FILE",
    "JOBSTATE_LOG",
    "SET_JOB_ATTR",
    "SAVE_POINT_FILE",
    "ENV",
)
_REFUSED = ("SERVICE", "PROVISIONER", "CONNECT", "PIN_IN", "PIN_OUT", "DATA", "REJECT")


class _Splice(NamedTuple):
    first: list[DagNode]
    last: list[DagNode]


@dataclass
class _Scope:
    """One DAG file with all that it includes. A splice has a scope of its own."""

    prefix: str = ""
    folder: str = ""  # that its paths start at
    nodes: dict[str, DagNode] = field(default_factory=dict)
    splices: dict[str, _Splice] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    later: list[tuple[str, int, str, str]] = field(default_factory=list)  # once all nodes are known


def read_dag(path: str, cwd: str) -> Dag:
    reader = _DagReader(cwd)
    reader.read_scope(path, _Scope(), ())
    if not reader.dag.nodes and not reader.dag.final:
        raise JobFileError("The DAG has no node.", None, source.shown(path))
    if cycle := reader.dag.cycle():
        raise JobFileError(f"The DAG has a cycle: {' -> '.join(cycle)}.", None, source.shown(path))
    return reader.dag


class _DagReader:
    def __init__(self, cwd: str) -> None:
        self.dag, self._cwd = Dag(), cwd
        self._settings: dict[str, Callable[[_Scope, DagNode, list[str], str], None]] = {
            "VARS": _variables,
            "RETRY": _retry,
            "ABORT-DAG-ON": _abort,
            "PRIORITY": lambda _, node, words, __: setattr(node, "priority", _number(words)),
            "PRE_SKIP": lambda _, node, words, __: setattr(node, "pre_skip", _number(words)),
            "DONE": lambda _, node, *__: setattr(node, "is_done", True),
            "CATEGORY": lambda scope, node, words, _: setattr(
                node, "category", _category(scope, words)
            ),
        }

    def read_scope(self, path: str, scope: _Scope, within: tuple[str, ...]) -> None:
        self._read_file(path, scope, within)
        for file, number, keyword, rest in scope.later:
            with _At(file, number):
                self._relate(scope, keyword, rest)
        for node in scope.nodes.values():
            node.inline = node.inline or scope.descriptions.get(node.file)

    def _read_file(self, path: str, scope: _Scope, within: tuple[str, ...]) -> None:
        whole = os.path.realpath(os.path.join(self._cwd, scope.folder, path))
        if whole in within or len(within) > DEEPEST:
            raise InvalidRequest(f"{path} takes in itself.")
        try:
            lines = _lines(source.decode(source.load(whole, LARGEST)))
        except JobFileError as error:
            raise InvalidRequest(f"{path}: {error.problem.message}") from error
        for number, line in lines:
            keyword, rest = (*line.split(None, 1), "")[:2]
            with _At(path, number):
                if keyword.startswith("#"):
                    continue
                keyword = keyword.upper().replace("ABORT_DAG_ON", "ABORT-DAG-ON")
                if not self._declare(scope, keyword, rest, lines, (*within, whole)):
                    scope.later.append((path, number, keyword, rest))

    def _declare(
        self,
        scope: _Scope,
        keyword: str,
        rest: str,
        lines: Iterator[tuple[int, str]],
        within: tuple[str, ...],
    ) -> bool:
        words = rest.split()
        if keyword == "SUBDAG" and words[:1] and words[0].upper() == "EXTERNAL":
            self._add(scope, words[1:], lines).is_dag = True
        elif keyword in ("JOB", "NODE", "FINAL"):
            self._add(scope, words, lines, is_final=keyword == "FINAL")
        elif keyword.replace("_", "-") == "SUBMIT-DESCRIPTION":
            if len(words) != 2 or (text := _inline(words[1], lines)[0]) is None:
                raise InvalidRequest("Write SUBMIT-DESCRIPTION NAME {, with the lines below.")
            scope.descriptions[words[0]] = text
        elif keyword == "INCLUDE" and len(words) == 1:
            self._read_file(words[0], scope, within)
        elif keyword == "SPLICE" and len(words) in (2, 4):
            self._splice(scope, words, within)
        else:
            return False
        return True

    def _add(
        self,
        scope: _Scope,
        words: list[str],
        lines: Iterator[tuple[int, str]],
        is_final: bool = False,
    ) -> DagNode:
        if len(words) < 2:
            raise InvalidRequest("A node needs a name and a file.")
        name, file, *options = words
        self._check_name(scope, name)
        node = scope.nodes[name] = DagNode(scope.prefix + name, file, scope.folder)
        node.inline, more = _inline(file, lines)
        rest = iter([*options, *more])
        for option in rest:
            if option.upper() == "DIR" and (folder := next(rest, "")):
                node.folder = os.path.join(scope.folder, folder)
            elif option.upper() in ("NOOP", "DONE"):
                setattr(node, f"is_{option.lower()}", True)
            else:
                raise InvalidRequest(f"{option!r} is none of DIR FOLDER, NOOP and DONE.")
        if is_final and (self.dag.final or scope.prefix):
            raise InvalidRequest("A DAG has one FINAL node at most, and a splice has none.")
        if is_final:
            self.dag.final = node
        else:
            self.dag.nodes.append(node)
        return node

    def _check_name(self, scope: _Scope, name: str) -> None:
        if name in scope.nodes or name in scope.splices:
            raise InvalidRequest(f"Two nodes are named {name}.")
        if name.upper() in ("PARENT", "CHILD", "ALL_NODES"):
            raise InvalidRequest(f"{name} cannot be the name of a node.")
        if len(self.dag.nodes) >= MOST_NODES:
            raise InvalidRequest(f"A DAG has {MOST_NODES:,} nodes at most.")

    def _splice(self, scope: _Scope, words: list[str], within: tuple[str, ...]) -> None:
        self._check_name(scope, words[0])
        start, folder = len(self.dag.nodes), os.path.join(scope.folder, *words[3:])
        self.read_scope(words[1], _Scope(f"{scope.prefix}{words[0]}+", folder), within)
        added = self.dag.nodes[start:]
        scope.splices[words[0]] = _Splice(
            [node for node in added if not node.parents],
            [node for node in added if not node.children],
        )

    def _relate(self, scope: _Scope, keyword: str, rest: str) -> None:
        words = rest.split()
        if keyword == "PARENT":
            self._edges(scope, words)
        elif keyword == "SCRIPT":
            self._script(scope, words)
        elif keyword == "MAXJOBS" and len(words) == 2:
            self.dag.limits[_category(scope, words[:1])] = _number(words[1:])
        elif keyword in self._settings and words:
            for node in self._named(scope, words[0]):
                self._settings[keyword](scope, node, words[1:], rest[len(words[0]) :])
        elif keyword in _NOTED:
            self.dag.notes[f"{keyword} has no effect here."] = None
        elif keyword in _REFUSED:
            raise InvalidRequest(f"{keyword} is not supported.")
        elif keyword in (*self._settings, "MAXJOBS", "SPLICE", "INCLUDE", "SUBDAG"):
            raise InvalidRequest(f"{keyword} has too few words, or too many.")
        else:
            known = (*self._settings, "JOB", "PARENT", "SCRIPT", "MAXJOBS", "SPLICE", "FINAL")
            raise InvalidRequest(
                f"{keyword[:40]} is no command of a DAG.{source.suggestion(keyword, known)}"
            )

    def _named(self, scope: _Scope, name: str) -> list[DagNode]:
        if name.upper() == "ALL_NODES":
            return [node for node in scope.nodes.values() if node is not self.dag.final]
        if name not in scope.nodes:
            guess = source.suggestion(name, scope.nodes) if len(scope.nodes) < 1000 else ""
            raise InvalidRequest(f"There is no node {name}.{guess}")
        return [scope.nodes[name]]

    def _edges(self, scope: _Scope, words: list[str]) -> None:
        at = next((n for n, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not 0 < at < len(words) - 1:
            raise InvalidRequest("Write PARENT A B CHILD C D.")
        sides = [
            [
                node
                for name in names
                for node in (
                    scope.splices[name][end] if name in scope.splices else self._named(scope, name)
                )
            ]
            for names, end in ((words[:at], 1), (words[at + 1 :], 0))
        ]
        if any(node is self.dag.final for side in sides for node in side):
            raise InvalidRequest("The FINAL node has no parent and no child.")
        self.dag.link(*sides)

    def _script(self, scope: _Scope, words: list[str]) -> None:
        defer = None
        while words[:1] and words[0].upper() in ("DEFER", "DEBUG"):
            if words[0].upper() == "DEFER":
                defer = _number(words[1:2]), _number(words[2:3])
            words = words[3:]
        if len(words) < 3 or (kind := words[0].lower()) not in ("pre", "post", "hold"):
            raise InvalidRequest("Write SCRIPT PRE NODE PROGRAM, or the same with POST.")
        if kind == "hold":
            self.dag.notes["SCRIPT HOLD has no effect here."] = None
        for node in self._named(scope, words[1]) if kind != "hold" else ():
            setattr(node, kind, DagScript(tuple(words[2:]), defer))


class _At(NamedTuple):
    """Gives an error its file and line."""

    path: str
    line: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, InvalidRequest) and not isinstance(error, JobFileError):
            raise JobFileError(
                source.shown(error.message), self.line, source.shown(self.path)
            ) from error


def _lines(text: str) -> Iterator[tuple[int, str]]:
    begun = ""
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()).endswith("\\") and not line.startswith("#"):
            begun += line[:-1]
        elif line := begun + line:
            begun = ""
            yield number, line


def _inline(opening: str, lines: Iterator[tuple[int, str]]) -> tuple[str | None, list[str]]:
    """A description between `{` and `}`, or `@=END` and `@END`, and the words after that."""
    if opening != "{" and not opening.startswith("@="):
        return None, []
    closing, body = "}" if opening == "{" else f"@{opening[2:]}", list[str]()
    for _, line in lines:
        if line.split()[0] == closing:
            return "\n".join(body), line.split()[1:]
        body.append(line)
    raise InvalidRequest(f"The description that starts here has no {closing}.")


def _number(words: list[str]) -> int:
    if len(words) != 1 or not re.fullmatch(r"[-+]?[0-9]{1,9}", words[0]):
        raise InvalidRequest(f"{' '.join(words)!r} is not a whole number.")
    return int(words[0])


def _category(scope: _Scope, words: list[str]) -> str:
    if len(words) != 1:
        raise InvalidRequest("A category's name is one word.")
    return words[0] if words[0].startswith("+") else scope.prefix + words[0]


def _variables(_: _Scope, node: DagNode, words: list[str], text: str) -> None:
    mode = words[0].upper() if words[:1] and words[0].upper() in ("PREPEND", "APPEND") else ""
    text, at = text.strip()[len(mode) :], 0
    while found := _VARIABLE.match(text, at):
        values = node.fixed if mode == "APPEND" else node.variables
        values[found[1]], at = re.sub(r'\\(["\\])', r"\1", found[2]), found.end()
    if not at or text[at:].strip():
        raise InvalidRequest('Write VARS NODE name="value", with straight quotes.')


def _retry(_: _Scope, node: DagNode, words: list[str], __: str) -> None:
    has_exception = words[1:2] and words[1].upper() == "UNLESS-EXIT"
    node.retries = max(_number(words[:1] if has_exception else words), 0)
    node.unless_exit = _number(words[2:]) if has_exception else None


def _abort(_: _Scope, node: DagNode, words: list[str], __: str) -> None:
    has_status = words[1:2] and words[1].upper() == "RETURN"
    value = _number(words[:1] if has_status else words)
    node.abort = value, _number(words[2:]) if has_status else value
