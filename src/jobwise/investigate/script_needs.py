"""Finds what a shell script plainly needs, without running it.

It follows the commands that are sure to run. What the others may change becomes unknown, so that
it says nothing about what it cannot know.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_SIZE, MAX_DEPTH = 200_000, 50

_LAUNCHERS = (
    *("srun", "mpirun", "mpiexec", "mpiexec.hydra", "ibrun", "time", "exec", "nice", "nohup"),
)
_HARMLESS = (
    *("echo", "printf", "date", "hostname", "pwd", "set", "ulimit", "umask", "env", "ls", "cat"),
    *("sleep", "true", "false", ":", "nvidia-smi", "wc", "which", "uname", "test", "[", "mkdir"),
    *("trap", "wait", "shift", "let", "alias", "shopt", "type", "hash", "print", "setopt"),
)
_SETS_VARIABLES = ("read", "mapfile", "readarray", "getopts", "eval", "source", ".")
_CHANGES_SEARCH = ("module", "ml", "conda", "mamba", "micromamba", "spack", "eval", "source", ".")
_BUILTINS = ("command", "builtin", "kill", "jobs", "disown", "times", "return", "enable", "exit")
_MOVES = ("cd", "pushd", "popd")
_INTERPRETER = re.compile(r"python[\d.]*|Rscript|perl|julia|node|ruby")

Kind = Literal["program", "input", "script", "folder", "sourced file", "environment", "module"]
Words = Sequence[str | None]  # None where the value is not known


class Need(NamedTuple):
    line: int
    kind: Kind
    name: str
    cwd: str
    undisturbed: bool  # no earlier command could have made it
    same_search: bool  # nor changed where programs and libraries are found


def needs_of(script: bytes, cwd: str, variables: Mapping[str, str]) -> Iterator[Need]:
    tree = Parser(Language(tree_sitter_bash.language())).parse(script[:MAX_SIZE])
    follower = _Follower(cwd, variables)
    for statement in tree.root_node.named_children:
        if statement.has_error or follower.has_exited or statement.end_byte >= MAX_SIZE:
            return
        yield from follower.follow(statement)


class _Follower:
    def __init__(self, cwd: str, variables: Mapping[str, str]) -> None:
        self._cwd: str | None = cwd
        self._given, self._variables = variables, dict(variables)
        self._functions: set[str] = set()
        self._undisturbed = self._same_search = self._no_new_folders = True
        self.has_exited = False

    def follow(self, node: Node, depth: int = 0) -> Iterator[Need]:
        first, *rest = node.named_children or [node]
        match node.type if depth < MAX_DEPTH else "":
            # The parser can end a word early, as in A=$B/$1.
            case "command" if all(a.end_byte < b.start_byte for a, b in pairwise(node.children)):
                yield from self._command(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" if _text(node).startswith("export"):
                for one in (x for x in node.named_children if x.type == "variable_assignment"):
                    self._assign(one)
            case "redirected_statement":
                for one in rest if first.type == "command" else ():
                    if one.type == "file_redirect" and one.children[0].type == "<":
                        yield from self._need(one, "input", self._value(one.children[-1]))
                yield from self.follow(first, depth + 1)
                self._pass_over(rest)
            case "pipeline" if not _text(first).startswith(_MOVES):
                yield from self.follow(first, depth + 1)
                self._pass_over(rest)
            case "list" if node.children[1].type == "&&" and first.type == "command":
                yield from self.follow(first, depth + 1)
                if _text(first).split()[0] in _HARMLESS:  # it may be a test
                    self._pass_over(rest)
                else:
                    yield from self.follow(rest[-1], depth + 1)
            case "list" if node.children[1].type == "||" and _text(rest[-1]).startswith("exit"):
                yield from self.follow(first, depth + 1)
            case _:
                self._pass_over([node])

    def _command(self, node: Node) -> Iterator[Need]:
        name = node.child_by_field_name("name")
        parts = [*(name.named_children if name else ()), *node.children_by_field_name("argument")]
        program, *words = list(map(self._value, parts)) or [None]
        self._pass_over([x for x in node.named_children if x.type == "variable_assignment"])
        operand = words[0] if words else None
        if program == "cd" and len(words) == 1 and operand and not operand.startswith("-"):
            yield from self._need(node, "folder", operand)
            target = os.path.join(self._cwd or "", operand)
            self._cwd = target if os.path.isabs(target) and os.path.isdir(target) else None
            return
        if program not in self._functions:
            for kind, wanted in _asked_by(program, words):
                yield from self._need(node, kind, wanted)
        self.has_exited = program == "exit"
        if (program, operand) not in (("module", "purge"), ("module", "list")):
            self._note_effects(program)

    def _need(self, node: Node, kind: Kind, name: str | None) -> Iterator[Need]:
        is_relative = kind != "module" and (kind != "program" or "/" in (name or ""))
        if name and (self._cwd or os.path.isabs(name) or not is_relative):
            undisturbed = self._undisturbed and (self._no_new_folders or kind != "folder")
            line, cwd = node.start_point[0] + 1, self._cwd or "/"
            yield Need(line, kind, name, cwd, undisturbed, self._same_search)

    def _assign(self, node: Node) -> None:
        name, value = node.children[0], node.child_by_field_name("value")
        text = self._value(value) if value and node.children[1].type == "=" else None
        self._pass_over([node])
        if text is not None and not re.search(r"[\s*?\[]", text):  # it would be split
            self._variables[_text(name)] = text

    def _pass_over(self, nodes: list[Node]) -> None:
        """Forgets whatever these may change."""
        for node in (pending := list(nodes)):
            pending += node.named_children
            name = node.child_by_field_name("name") or node.child_by_field_name("variable")
            if node.type == "command_name":
                self._note_effects(_text(node))
            elif node.type == "function_definition" and name:
                self._functions.add(_text(name))
            elif node.type in ("variable_assignment", "for_statement") and name:
                self._variables.pop(_text(name), None)
                self._same_search &= _text(name) not in ("PATH", "LD_LIBRARY_PATH")
            elif node.type == "unset_command":
                self._variables = {}
            elif node.type == "file_redirect":
                self._undisturbed &= ">" not in _text(node)

    def _note_effects(self, program: str | None) -> None:
        if program in _MOVES or program in self._functions:
            self._cwd = None
        if program in _SETS_VARIABLES or program in self._functions:
            self._variables = {x: v for x, v in self._given.items() if self._variables.get(x) == v}
        self._same_search &= program not in _CHANGES_SEARCH
        self._no_new_folders &= program != "mkdir"
        self._undisturbed &= program in (*_HARMLESS, *_CHANGES_SEARCH, *_MOVES, "read")

    def _value(self, node: Node, depth: int = 0) -> str | None:
        text = _text(node)
        match node.type if depth < MAX_DEPTH else "":
            case "word" | "number" if not re.search(r"[*?\[\]{}\\]", text):
                home = self._variables.get("HOME")
                if text == "~" or text.startswith("~/"):
                    return home and home + text[1:]
                return None if text.startswith("~") else text
            case "raw_string":
                return text[1:-1]
            case "string_content" if "\\" not in text:
                return text
            case "simple_expansion" | "expansion":
                return self._variables.get(text[2:-1] if text.startswith("${") else text[1:])
            case "string" | "concatenation":
                inner = [x for x in node.children if x.type != '"']
                parts = [self._value(x, depth + 1) for x in inner]
                return None if None in parts else "".join(map(str, parts))
        return None


def _asked_by(program: str | None, words: Words) -> Iterator[tuple[Kind, str | None]]:
    first = words[0] if words else None
    if program in ("module", "ml"):
        if first in ("load", "add"):
            yield "module", next((x for x in words[1:] if not (x or "").startswith("-")), None)
    elif program in ("source", "."):
        yield "sourced file", first if "/" in (first or "") else None  # else it is on PATH
    elif program in _CHANGES_SEARCH:
        if first == "activate" and words[1:] and "/" in (words[1] or ""):
            yield "environment", words[1]
    elif program in _LAUNCHERS:
        yield from _launched(words)
    elif program and program not in (*_HARMLESS, *_BUILTINS, *_MOVES, *_SETS_VARIABLES):
        yield "program", program
        operand = next((x for x in words if x != "-u"), None)
        if _INTERPRETER.fullmatch(os.path.basename(program)) and operand and operand[0] != "-":
            yield "script", operand if "." in os.path.basename(operand) else None


def _launched(words: Words) -> Iterator[tuple[Kind, str | None]]:
    """Past the launcher's options and their numbers. Any other word may be an option's value."""
    for at, word in enumerate(words):
        if word and (word.startswith(("./", "../")) or _INTERPRETER.fullmatch(word)):
            if not at or not re.fullmatch(r"-[\w-]*(?:file|[fio])", words[at - 1] or ""):
                yield from _asked_by(word, words[at + 1 :])
            return
        if word and not re.fullmatch(r"\d+|-(?!-?(?:ch|w)dir|D).*", word):
            return


def _text(node: Node) -> str:
    return os.fsdecode(node.text or b"")
