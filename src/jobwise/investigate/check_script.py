"""Finds the programs that a shell script plainly starts, without running or fully parsing it.

It stops at the first line that could change where programs or libraries are found, so that it
says nothing about what it cannot know.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MAX_LINES = 2000

_LAUNCHERS = ("srun", "mpirun", "mpiexec", "mpiexec.hydra", "ibrun", "time", "exec", "nice")
_HARMLESS = (
    *("echo", "printf", "date", "hostname", "pwd", "set", "ulimit", "umask", "env", "ls", "cat"),
    *("export", "sleep", "true", ":", "nvidia-smi", "wc", "which", "mkdir", "touch", "uname"),
    *("exit", "trap", "wait", "read", "unset", "shift", "declare", "typeset", "let", "alias"),
    *("shopt", "type", "command", "mapfile", "readarray", "readonly", "hash", "print", "setopt"),
)
_CHANGES_SEARCH = re.compile(
    r"\b(?:PATH|LD_LIBRARY_PATH)=|<<|^\s*(?:source|\.|module|ml|conda|mamba|spack|eval|if|for"
    r"|while|case|function|pushd|until)\s|\(\s*\)"
)
_OWN_FOLDER = re.compile(
    rb"(?:dirname|realpath|readlink)\b.{0,40}(?:\$\{?0|BASH_SOURCE|__file__)"
    rb"|\$\{(?:0|BASH_SOURCE(?:\[0\])?)%/|__file__\)[\w.()]{0,20}\.parent"
)


class Start(NamedTuple):
    line: int
    program: str
    cwd: str
    stdin: str | None
    undisturbed: bool  # no earlier command could have made a file


def program_starts(script: str, cwd: str, variables: Mapping[str, str]) -> Iterator[Start]:
    undisturbed = True
    for number, line in _logical_lines(script):
        if _CHANGES_SEARCH.search(line):
            return
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = [_expanded(word, variables) for word in lexer]
        except ValueError:
            return
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if words[:1] == ["cd"]:
            if len(words) < 2 or re.search(r"[$`~*]|^-", words[1]) or "&&" in words:
                return
            cwd = os.path.join(cwd, words[1])
            if not os.path.isdir(cwd):
                return
        elif words and words[0] not in _HARMLESS:
            program = words[0]
            if program in _LAUNCHERS:
                local = (word for word in words[1:] if word.startswith(("./", "../")))
                program = next(local, "")
            stdin = words[words.index("<") + 1] if "<" in words[:-1] else None
            if program and not re.search(r"[$`~*(){}\[\]]", program):
                yield Start(
                    number, program, cwd, stdin if stdin and "$" not in stdin else None, undisturbed
                )
            undisturbed = False
        undisturbed &= ">" not in line and words[:1] != ["touch"]
        if "cd" in words[1:]:
            return


def line_seeking_own_folder(script: bytes) -> int | None:
    lines = enumerate(script.split(b"\n")[:MAX_LINES], 1)
    code = ((number, line) for number, line in lines if not line.lstrip().startswith(b"#"))
    return next((number for number, line in code if _OWN_FOLDER.search(line)), None)


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$(?:\{(\w+)\}|(\w+))", lambda m: variables.get(m[1] or m[2], m[0]), word)


def _logical_lines(script: str) -> Iterator[tuple[int, str]]:
    first, text = 0, ""
    for number, line in enumerate(script.split("\n")[:MAX_LINES], 1):
        if not text and line.lstrip().startswith("#"):
            continue
        first, text = first or number, text + line.removesuffix("\\")
        if not line.endswith("\\"):
            yield first, text
            first, text = 0, ""
