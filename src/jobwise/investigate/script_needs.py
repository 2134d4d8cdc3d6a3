"""Finds what a shell script plainly needs, without running it.

It follows the commands that are sure to run. What the others may change becomes unknown, so that
it says nothing about what it cannot know.
"""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, get_args

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from jobwise.investigate.script_commands import Kind, asked_by

MAX_SIZE, MAX_DEPTH = 200_000, 50

_HARMLESS = (
    *("echo", "printf", "date", "hostname", "pwd", "set", "ulimit", "umask", "env", "ls", "cat"),
    *("sleep", "true", "false", ":", "nvidia-smi", "wc", "which", "uname", "test", "[", "mkdir"),
    *("trap", "wait", "shift", "let", "alias", "shopt", "type", "hash", "print", "setopt"),
    *("basename", "dirname", "grep", "head", "tail", "cut", "seq", "expr", "lscpu", "free"),
)
# What may leave a script or a program behind without naming it.
_MAKERS = re.compile(
    r"cp|mv|ln|rsync|scp|tar|unzip|gunzip|git|svn|wget|curl|c?make|ninja|meson|cargo|go|pip3?|uv"
    r"|virtualenv|install|(?:ba|z|c|tc)?sh|.*\.sh|.*(?:cc|CC|\+\+|cxx|fort|fortran|f90|f77)|ftn|ifx"
)
_SETS_VARIABLES = ("read", "mapfile", "readarray", "getopts", "eval", "source", ".")
_CHANGES_SEARCH = ("module", "ml", "conda", "mamba", "micromamba", "spack", "eval", "source", ".")
_NAME = re.compile(r"[\w.+-]+")
_MOVES = ("cd", "pushd", "popd")


class Need(NamedTuple):
    line: int
    kind: Kind
    name: str  # empty for a sourced file that is not known
    cwd: str
    may_be_made: bool  # by an earlier command
    same_search: bool  # no earlier command has changed where programs and libraries are found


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
        self._same_search = True
        self._names: set[str] = set()  # in the commands so far that may have written something
        self._has_made: set[Kind] = set()  # what those may have left without naming it
        self.has_exited = False

    def follow(self, node: Node, depth: int = 0) -> Iterator[Need]:
        first, *rest = node.named_children or [node]
        match node.type if depth < MAX_DEPTH else "":
            # The parser can end a word early, as in A=$B/$1.
            case "command" if not _is_cut_short(node):
                yield from self._command(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" if _text(node).startswith("export"):
                for one in (x for x in node.named_children if x.type == "variable_assignment"):
                    self._assign(one)
            case "redirected_statement":
                for one in rest if first.type in ("command", "while_statement") else ():
                    if one.type == "file_redirect" and one.children[0].type == "<":
                        yield from self._need(one, "input", self._value(one.children[-1]))
                yield from self.follow(first, depth + 1)
                self._pass_over(rest)
            case _:
                yield from self._compound(node, depth)

    def _compound(self, node: Node, depth: int) -> Iterator[Need]:
        first, *rest = node.named_children or [node]
        match node.type if depth < MAX_DEPTH else "":
            case "pipeline" | "compound_statement" | "do_group" if not _moves_aside(node):
                for one in node.named_children:
                    yield from self.follow(one, depth + 1)
            case "for_statement" | "c_style_for_statement" if rest:
                self._pass_over([node], within_reach=False)  # a later round sees what this changes
                yield from self.follow(rest[-1], depth + 1)
                self._pass_over([node])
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
        program, *words = self._words(parts) or [None]
        self._pass_over([x for x in node.named_children if x.type == "variable_assignment"])
        operand = words[0] if words else None
        if program == "cd" and len(words) == 1 and operand and not operand.startswith("-"):
            yield from self._need(node, "folder", operand)
            target = os.path.join(self._cwd or "", operand)
            self._cwd = target if os.path.isabs(target) and os.path.isdir(target) else None
            return
        if program not in (*self._functions, *_HARMLESS, *_MOVES):
            for kind, wanted in asked_by(program, words):
                if kind == "launched":  # a launcher also looks in the directory
                    kind, wanted = "program", None if self._may_be_here(wanted) else wanted
                yield from self._need(node, kind, wanted)
        elif program == "alias":
            self._functions.update(_text(part).partition("=")[0] for part in parts[1:])
        self.has_exited = program == "exit"
        if (program, operand) not in (("module", "purge"), ("module", "list")):
            self._note_effects(program, " ".join([_text(node), *filter(None, words)]))

    def _may_be_here(self, name: str | None) -> bool:
        return not (self._cwd and name) or os.path.exists(os.path.join(self._cwd, name))

    def _words(self, parts: list[Node]) -> list[str | None]:
        """The parser can end a word early, as in $BIN/solver."""
        words: list[str | None] = []
        for before, part in zip([None, *parts], parts, strict=False):
            value = self._value(part)
            if before and before.end_byte == part.start_byte:
                start = words.pop()
                value = None if start is None or value is None else start + value
            words.append(value)
        return words

    def _need(self, node: Node, kind: Kind, name: str | None) -> Iterator[Need]:
        line, cwd = node.start_point[0] + 1, self._cwd or "/"
        is_path = kind not in ("module", "program", "environment") or "/" in (name or "")
        if name and (kind == "module" or not is_path):
            may_be_made = name in self._names or (kind == "program" and kind in self._has_made)
            yield Need(line, kind, name, cwd, may_be_made, self._same_search)
        elif name and (self._cwd or os.path.isabs(name)):
            may_be_made = self._may_be_made(kind, os.path.normpath(os.path.join(cwd, name)))
            yield Need(line, kind, name, cwd, may_be_made, self._same_search)
        elif kind == "sourced file":
            yield Need(line, kind, "", cwd, True, self._same_search)

    def _may_be_made(self, kind: Kind, path: str) -> bool:
        """A path in a tree that this machine lacks comes only from a command that names it."""
        found, missing = path, []
        while not os.path.lexists(found) and found != os.path.dirname(found):
            found, name = os.path.split(found)
            missing.append(name)
        if not missing:  # then it may have been rebuilt, or made executable
            missing = [os.path.basename(path), "chmod"]
        is_near = len(missing) < 2 or found == path or f"{found}/".startswith(f"{self._cwd}/")
        named = missing if is_near or kind == "folder" else missing[:2]
        return not self._names.isdisjoint(named) or (is_near and kind in self._has_made)

    def _assign(self, node: Node) -> None:
        name, value = node.children[0], node.child_by_field_name("value")
        text = self._value(value) if value and node.children[1].type == "=" else None
        self._pass_over([node])
        if text is not None and not re.search(r"[\s*?\[]", text):  # it would be split
            self._variables[_text(name)] = text

    def _pass_over(self, nodes: list[Node], *, within_reach: bool = True) -> None:
        """Forgets whatever these may change. Without `within_reach`, only variables and folder."""
        for node in (pending := list(nodes)):
            pending += node.named_children
            name = node.child_by_field_name("name") or node.child_by_field_name("variable")
            if node.type == "command" and name and (within_reach or _text(name) in _MOVES):
                words = filter(None, map(self._value, node.children_by_field_name("argument")))
                self._note_effects(self._value(name.children[0]), " ".join([_text(node), *words]))
            elif node.type == "function_definition" and name:
                self._functions.add(_text(name))
            elif node.type in ("variable_assignment", "for_statement") and name:
                self._variables.pop(_text(name), None)
                self._same_search &= _text(name) not in ("PATH", "LD_LIBRARY_PATH")
            elif node.type == "unset_command":
                self._variables = {}
            elif node.type == "file_redirect" and ">" in _text(node):
                target = self._value(node.children[-1])
                self._names.update(_NAME.findall(f"{_text(node)} {target or ''}"))

    def _note_effects(self, program: str | None, text: str) -> None:
        if program in _MOVES or program in self._functions:
            self._cwd = None
        if program in _SETS_VARIABLES or program in self._functions:
            self._variables = {x: v for x, v in self._given.items() if self._variables.get(x) == v}
        self._same_search &= program not in _CHANGES_SEARCH
        is_harmless = program in (*_HARMLESS, *_CHANGES_SEARCH, *_MOVES, "read")
        if not is_harmless or program == "mkdir" or re.search(r"\screate\s", text):
            self._names.update(_NAME.findall(text))
        if program == "mkdir" and "$" in text:
            self._has_made.add("folder")
        elif not is_harmless:
            self._has_made |= {"input", "folder"}
        if program is None or _MAKERS.fullmatch(os.path.basename(program)) or " create " in text:
            self._has_made.update(get_args(Kind))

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


def _is_cut_short(command: Node) -> bool:
    """The parser takes A=$B/$1 for a setting and a command."""
    pairs = pairwise(command.children)
    return any(a.type == "variable_assignment" and a.end_byte == b.start_byte for a, b in pairs)


def _moves_aside(node: Node) -> bool:
    """A part of a pipeline has a directory of its own."""
    return node.type == "pipeline" and any(_text(x).startswith(_MOVES) for x in node.children)


def _text(node: Node) -> str:
    return os.fsdecode(node.text or b"")
