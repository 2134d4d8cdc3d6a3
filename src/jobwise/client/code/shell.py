"""Finds how a Bourne shell would read each placeholder in a piece of its code.

It knows quotes, `$(...)`, comments and where a command starts. A placeholder in or after anything
harder gets no quoting, which means that no value can be trusted to stay data there.
"""

import re
from dataclasses import dataclass, field
from itertools import takewhile

from jobwise.client.code.interpreters import BOURNE_SHELL, code_in
from jobwise.model.job.placeholders import Quoting

_LEADS_A_COMMAND = re.compile(r"[!{]|if|then|elif|else|while|until|do|time|\w+\+?=.*", re.DOTALL)
# These evaluate their arguments, if only the subscript in `a[$(cmd)]`.
_EVALUATES = re.compile(r"let|declare|typeset|alias|unset|read|mapfile|readarray|getopts|integer")
# With no script, these run their standard input.
_READS_CODE = re.compile(rf"{BOURNE_SHELL}|t?csh|python[\d.]*|perl|R|gnuplot|[qb]sub|sbatch")
_ARITHMETIC = re.compile(r"\[\[.*\s-(?:eq|ne|lt|le|gt|ge|v)\s|(?:printf|test|\[)\s+-v\s", re.DOTALL)
# Skipped whole, if they hold nothing that could hide their end.
_OPAQUE = re.compile(
    r"""\$\{(?:[^{}'"`\\(]|\{\w+\})*\}|`[^`'"\\#]*`|\$\[[^\]['"`\\(]*\]"""
    r"""|\$?\(\((?:[^()'"`\\]|\([^()'"`\\]*\))*\)\)"""
)
_TOO_HARD = re.compile(r"\$[{\[]|`|\$?\(\(")
_REDIRECTION = re.compile(r"<<<|[<>]&|>[>|]?|<>?")


class _TooHard(Exception):
    pass


@dataclass
class _Word:
    text: str = ""  # without its quotes
    marks: dict[int, Quoting] = field(default_factory=dict)
    is_structured: bool = False  # what follows is in a brace expansion or a subscript


def quotings(code: str, marks: dict[int, int]) -> dict[int, Quoting]:
    """The quoting of each placeholder, by its start. `marks` maps its start to its end."""
    reader = _QuotingReader(code, marks)
    try:
        reader.commands(nested=False)
    except (_TooHard, RecursionError):
        if re.search(rf"\beval\b|\|\s*(?:\S*/)?{BOURNE_SHELL}\b", code[reader.at :]):
            return {}
    return {} if reader.runs_text or _ARITHMETIC.search(code) else reader.found


class _QuotingReader:
    def __init__(self, code: str, marks: dict[int, int]) -> None:
        self._code, self._marks = code, marks
        self.at = 0
        self.found: dict[int, Quoting] = {}
        self.runs_text = False  # some command runs what others print or assign

    def commands(self, *, nested: bool) -> None:
        """Reads commands to the end of the code, or of a `$(`."""
        code, depth = self._code, 0
        words: list[_Word] = []
        targets: list[_Word] = []
        into = words
        while self.at < len(code):
            char = code[self.at]
            if char in " \t" or code.startswith("\\\n", self.at):
                self.at += 2 if char == "\\" else 1
            elif char == "#":
                end = (code + "\n").index("\n", self.at)
                self.found |= {at: "comment" for at in self._marks if self.at < at < end}
                self.at = end
            elif re.match(r"<<(?!<)", code[self.at : self.at + 3]):
                self._accept(words, targets)
                raise _TooHard  # a here-document
            elif redirection := _REDIRECTION.match(code, self.at):
                self.at, into = redirection.end(), targets
            elif char in ";&|\n()" and not code.startswith("((", self.at):
                self._accept(words, targets)
                words, targets = [], []
                into = words
                self.at += 1
                depth += {"(": 1, ")": -1}.get(char, 0)
                if nested and depth < 0:
                    return
            else:
                word = self._word()
                if nested and word.text == "case":  # whose patterns end in a lone bracket
                    raise _TooHard
                if not (word.text.isdigit() and code.startswith(("<", ">"), self.at)):
                    into.append(word)
                into = words
        self._accept(words, targets)

    def _accept(self, words: list[_Word], targets: list[_Word]) -> None:
        """One simple command. Its placeholders are data, unless it reads them as code in turn."""
        leading = list(takewhile(lambda word: _LEADS_A_COMMAND.fullmatch(word.text), words))
        command = words[len(leading) :]
        texts = [word.text for word in command]
        unsafe = {code.place for code in code_in(texts)}
        name = texts[0].rpartition("/")[2] if texts else ""
        if _EVALUATES.fullmatch(name):
            unsafe = set(range(len(command)))
        elif command and "bare" in command[0].marks.values():
            unsafe.add(0)  # a whole command, or the name of a program?
        operands = [text for text in texts[1:] if not text.startswith("-")]
        has_script = operands and {"-", "-s"}.isdisjoint(texts)
        if name == "eval" and not re.fullmatch(r"\$\(", " ".join(texts[1:])):
            self.runs_text = True
        self.runs_text |= bool(_READS_CODE.fullmatch(name) and not has_script)
        data = (word for place, word in enumerate(command) if place not in unsafe)
        for word in (*leading, *data, *targets):
            self.found |= word.marks

    def _word(self) -> _Word:
        code, word = self._code, _Word()
        quoting: Quoting = "bare"
        while self.at < len(code):
            char = code[self.at]
            if self.at in self._marks:
                if not word.is_structured:
                    word.marks[self.at] = quoting
                self._take(word, self._marks[self.at])
            elif quoting == "single" or char in "'\"":
                own: Quoting = "single" if char == "'" else "double"
                if char in "'\"" and quoting in ("bare", own):
                    quoting = own if quoting == "bare" else "bare"
                    self.at += 1
                else:
                    self._take(word, self.at + 1)
            elif char == "\\":
                self.at += 1
                self._take(word, self.at + 1)
            elif char in "$`" or (quoting == "bare" and code.startswith("((", self.at)):
                self._expansion(word, quoting)
            elif quoting == "bare" and char in " \t\n;&|()<>":
                break
            else:
                is_subscript = char == "[" and bool(word.text)
                word.is_structured |= quoting == "bare" and (char == "{" or is_subscript)
                self._take(word, self.at + 1)
        return word

    def _expansion(self, word: _Word, quoting: Quoting) -> None:
        code = self._code
        if opaque := _OPAQUE.match(code, self.at):
            self._take(word, opaque.end())
        elif _TOO_HARD.match(code, self.at):
            raise _TooHard
        elif code.startswith("$(", self.at):
            self._take(word, self.at + 2)
            # What it prints becomes part of this word, and is code wherever the word is.
            outside, self.found = self.found, word.marks
            try:
                self.commands(nested=True)
            finally:
                self.found = outside
        elif quoting == "bare" and code.startswith("$'", self.at):
            # Shells differ on what it is, but agree on where it ends unless it has \'.
            if not (found := re.compile(r"\$'(?:[^'\\]|\\[^'])*'").match(code, self.at)):
                raise _TooHard
            self._take(word, found.end())
        else:
            self._take(word, self.at + (2 if code.startswith("$$", self.at) else 1))

    def _take(self, word: _Word, end: int) -> None:
        word.text += self._code[self.at : end]
        self.at = end
