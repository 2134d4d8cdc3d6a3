"""Which words of a command some program will read as code, and in which language."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

# "joined": the program joins its arguments with spaces, and hands the line to a shell.
Language = Literal["shell", "python", "joined", "other"]

BOURNE_SHELL = r"(?:r?ba|da|a|z|k|mk|pdk|ya)?sh(?:93|[\d.-]*)"
_PYTHON = r"i?(?:python|pypy)[\d.]*t?|pvpython"
# Programs, and the options of theirs that are followed by code.
_CODE_OPTIONS = {
    r"t?csh|fish|su|runuser|sg|script|flock|sage|psql|pwsh|expect": r"-[a-zA-Z]*c|--command",
    r"perl[\d.]*|ruby[\d.]*": r"-[0-9alnpsTtw]*[eE]",
    r"R|Rscript|julia|lua[\d.]*|gnuplot|idl|root|mysql|mariadb": r"-[eE]|--(?:eval|print|execute)",
    r"node|nodejs": r"-p?e|-p|--eval|--print",
    r"matlab|php[\d.]*": r"-r|-batch",
    r"octave(?:-cli)?|gdb|math|wolframscript": r"--?(?:eval|ex|run|code|c)",
    r"env": r"-[iv]*S|--split-string",
    r"sbatch": r"--wrap",
}
# Programs whose first operand is code, and the options of theirs that take another value.
_CODE_FIRST = {r"[gmn]?awk": ("-v", "-F"), r"g?sed": ("-l",)}
_JOINERS = r"ssh|rsh|pdsh|clush|watch|parallel|sem|eval|trap|bsub"
# They run the command that follows. Elsewhere a word such as `watch` is only a word.
_WRAPPERS = (
    r"env|time|nice|ionice|nohup|timeout|stdbuf|setsid|taskset|numactl|sudo|exec|command|builtin"
    r"|xargs|find|busybox|srun|mpi(?:run|exec).*|apptainer|singularity|docker|podman|conda|mamba"
)


class Code(NamedTuple):
    place: int  # in the command
    language: Language
    program: str


def code_in(command: Sequence[str]) -> Iterator[Code]:
    """The words that are code. The interpreter may stand anywhere, behind any wrapper."""
    names = [os.path.basename(word) for word in command]
    is_wrapped = bool(names and re.fullmatch(_WRAPPERS, names[0]))
    for at, name in enumerate(names):
        for offset, language in _read_by(name, command[at + 1 :], is_wrapped or not at):
            yield Code(at + 1 + offset, language, name)


def _read_by(name: str, words: Sequence[str], is_command: bool) -> Iterator[tuple[int, Language]]:
    if re.fullmatch(BOURNE_SHELL, name):
        yield from _of_a_shell(words)
    elif re.fullmatch(_PYTHON, name):
        yield from _of_python(words)
    elif re.search(r"[${]", name) and words and words[0] in ("-c", "-e") and is_command:
        yield 1, "other"  # whatever it turns out to be
    for programs, options in _CODE_OPTIONS.items():
        if re.fullmatch(programs, name):
            yield from ((at, "other") for at in _after_options(name, options, words))
    if not is_command:
        return
    for programs, valued in _CODE_FIRST.items():
        if re.fullmatch(programs, name):
            yield from ((at, "other") for at in _first_operand(valued, words))
    if re.fullmatch(_JOINERS, name):
        yield from ((at, "joined") for at in range(len(words)))
    elif name == "root":  # as in macro.C("file")
        yield from ((at, "other") for at, word in enumerate(words) if "(" in word)
    elif name == "sqlite3":
        yield from ((at, "other") for at in range(1, len(words)))


def _of_a_shell(words: Sequence[str]) -> Iterator[tuple[int, Language]]:
    has_code = is_value = False
    for at, word in enumerate(words):
        if is_value:
            is_value = False
        elif re.fullmatch(r"[-+][-a-zA-Z]*", word):
            has_code |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word))
            is_value = bool(re.fullmatch(r"[-+][a-zA-Z]*[oO][a-zA-Z]*|--rcfile|--init-file", word))
        else:
            if has_code:
                yield at, "shell"
            return


def _of_python(words: Sequence[str]) -> Iterator[tuple[int, Language]]:
    is_value = False
    for at, word in enumerate(words):
        if is_value:
            is_value = False
        elif found := re.match(r"-[bBdEiIOPqRsSuvx]*c", word):
            yield (at + 1, "python") if found[0] == word else (at, "other")
            return
        elif not re.match(r"-[^m]", word):
            return
        else:
            is_value = word in ("-W", "-X")


def _after_options(name: str, options: str, words: Sequence[str]) -> Iterator[int]:
    for at, word in enumerate(words):
        if re.fullmatch(options, word):
            yield at + 1
        elif re.match(rf"(?:{options})(?:=|(?<=^-\w)|(?<=^-\w\w))", word):
            yield at  # joined to its option
        elif name == "env" and not re.match(r"-|\w+=", word):
            return
        elif re.fullmatch(r"[^-\s][^\s]*\.(?:pl|rb|[rRm]|jl|lua|js|php|sage|fish|csh)", word):
            return  # a script, whose own arguments follow


def _first_operand(valued: Sequence[str], words: Sequence[str]) -> Iterator[int]:
    named = [at for at, word in enumerate(words) if re.match(r"-[nrsEz]*e|--(?:expr|source)", word)]
    for at in named:
        yield at + 1 if re.fullmatch(r"-\w*e|--\w+", words[at]) else at
    if named or any(re.match(r"-[nrsEz]*f|--file", word) for word in words):
        return
    for at, word in enumerate(words):
        if not word.startswith("-") and not (at and words[at - 1] in valued):
            yield at
            return
