"""What one shell command needs, as far as its words show."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

Kind = Literal[
    "program", "input", "script", "folder", "sourced file", "environment", "module", "launched"
]
Words = Sequence[str | None]  # None where the value is not known

_BUILTINS = (
    *("command", "builtin", "kill", "jobs", "disown", "times", "return", "enable", "exit", "read"),
    *("mapfile", "readarray", "getopts", "eval", "break", "continue", "spack", "setenv", "rehash"),
)
_NAME = re.compile(r"\w[\w.+-]*")
_NAMES_AN_INPUT = ("-in", "-inp", "-input", "--input", "--input-file")
_SHELL_WRAPPERS = ("time", "exec")
_WRAPPERS = re.compile(r"[ajs]?s?run|aprun|mpirun.*|mpiexec.*|ibrun|time|exec|nice|nohup|stdbuf")
_INTERPRETER = re.compile(r"python[\d.]*|Rscript|perl|julia|node|ruby|(?:ba|z|c|tc)?sh|torchrun")
_TAKES_NO_VALUE = re.compile(r"-[uOBwxl]|--(?:vanilla|no-[\w-]+|slave|standalone|[\w-]+=.*)")
_TAKES_A_PATH = re.compile(r"-[\w-]*(?:file|prefix|output|error|input|path|bind)|-[fioex]")


def asked_by(program: str | None, words: Words) -> Iterator[tuple[Kind, str | None]]:
    first, name = words[0] if words else None, os.path.basename(program or "")
    if program in ("module", "ml"):
        yield from _modules(["load", *words] if program == "ml" and _is_module(first) else words)
    elif program in ("source", "."):
        yield from _sourced(first, words[1:])
    elif name in ("conda", "mamba", "micromamba"):
        if first == "activate" and words[1:]:
            yield "environment", words[1]
        else:
            yield "program", program
    elif program and program not in _BUILTINS:
        if program not in _SHELL_WRAPPERS:
            yield "program", program
        if _WRAPPERS.fullmatch(name):
            yield from _wrapped(words, is_launcher="run" in name or "mpi" in name)
        elif name == "java" and "-jar" in words[:-1]:
            yield "script", words[words.index("-jar") + 1]
        elif _INTERPRETER.fullmatch(name):
            operand = next((x for x in words if not (x and _TAKES_NO_VALUE.fullmatch(x))), None)
            if operand and operand[0] != "-" and re.search("[./]", operand):
                yield "script", operand
        else:
            yield from _inputs(words)


def _inputs(words: Words) -> Iterator[tuple[Kind, str | None]]:
    for option, value in pairwise(words):
        if option in _NAMES_AN_INPUT and value and re.fullmatch(r"[\w./+-]*\.[\w.+-]+", value):
            yield "input", value


def _is_module(word: str | None) -> bool:
    """Lmod's `ml gcc` loads it."""
    commands = "load add purge list av avail spider unload rm reset restore save show use swap"
    return word is not None and word[:1] != "-" and word not in commands.split()


def _modules(words: Words) -> Iterator[tuple[Kind, str | None]]:
    operands = [word for word in words if not (word or "").startswith("-")]
    if operands[1:] and operands[0] in ("load", "add", "swap", "switch"):
        yield "module", operands[1 if operands[0] in ("load", "add") else -1]


def _sourced(path: str | None, words: Words) -> Iterator[tuple[Kind, str | None]]:
    if path != "activate":  # with no slash, another may be found on PATH
        yield "sourced file", path if path and "/" in path else None
    if words and os.path.basename(path or "") == "activate":
        yield "environment", words[0]


def _wrapped(words: Words, *, is_launcher: bool) -> Iterator[tuple[Kind, str | None]]:
    """Past the launcher's options and their numbers. Any other word may be an option's value."""
    for at, word in enumerate(words):
        before = words[at - 1] if at else ""
        if word is None and not (before or "").startswith("-"):
            return
        if word is None or re.fullmatch(r"\d+|-(?!-?(?:ch|w)dir|D|wd).*", word):
            continue
        if ("/" in word or _INTERPRETER.fullmatch(word)) and not re.search("^-|=", word):
            if not _TAKES_A_PATH.fullmatch(before or ""):
                yield from asked_by(word, words[at + 1 :])
                return
        elif not (before or "").startswith("-") or word[0] == "-":
            if is_launcher and re.fullmatch(r"\d*", before or "") and _NAME.fullmatch(word):
                yield "launched", word
                yield from _inputs(words[at + 1 :])
            return
