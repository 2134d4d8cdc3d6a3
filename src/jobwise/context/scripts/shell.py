"""The commands of a Bourne shell script. What is inside `$(...)` is not looked into."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from jobwise.context.scripts.calls import ANYTHING, ScriptCall

MAX_CALLS, MAX_DEPTH = 2000, 32
_NESTED = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_EXPANSION = rf"\${_NESTED}|\$\{{[^}}]{{0,500}}+\}}|`[^`]*+`"
_QUOTED = rf"""'[^']*+'|"(?:{_EXPANSION}|\\.|[^"])*+\""""
_TOKEN = re.compile(
    r"(?:[ \t\r]|\\\n)++|#[^\n]*+"
    r"""|<<-?[ \t]*\\?['"]?(?P<document>\w+)['"]?"""
    r"|(?P<redirection>&>>?|\d*[<>]+[&|]?(?!\())"
    r"|(?P<operator>&&|\|\||\|&|;;&?|\(\s*\)|[\n;&|()])"
    rf"|(?P<word>(?:{_EXPANSION}|{_QUOTED}|[<>=]{_NESTED}|\\.|[^\s;&|()<>])++)",
    re.DOTALL,
)
_UNKNOWN = re.compile(rf"{_EXPANSION}|\$(?:\w+|[@*#?$!])|[*?~]|\{{[^{{}}]*,[^{{}}]*\}}")
_ASSIGNMENT = re.compile(r"(\w+)\+?=")
_STATUS = re.compile(r"\$\{?(?:\?|PIPESTATUS)")
_OPENS = ("if", "while", "until", "for", "case", "select", "{", "(")
_CLOSES = ("fi", "done", "esac", "}", ")")
_CONDITIONS = ("if", "elif", "while", "until")
_PREFIXES = ("time", "-p", "exec", "command", "eval")
_LEAVES = ("break", "continue", "exit", "return")
_ONLY_PRINTS = ("echo", "printf")


class _Level:
    """A compound command that is open. Positions count calls."""

    def __init__(self, opener: str, start: int, function: str | None) -> None:
        self.opener, self.start, self.function = opener, start, function
        self.list_start = self.pipeline_start = start
        self.in_condition = opener in _CONDITIONS
        self.is_negated = False


class _Parser:
    def __init__(self) -> None:
        self.calls: list[ScriptCall] = []
        self._levels = [_Level("", 0, None)]
        self._functions: dict[str, list[ScriptCall]] = {}
        self._statuses: dict[str, list[ScriptCall]] = {}  # by the variable that holds one
        self._previous: list[ScriptCall] = []  # whose status `$?` is
        self._function: str | None = None  # whose body comes next
        self._after_and = False

    @property
    def is_too_large(self) -> bool:
        """Whether the script is beyond what people write, and reading on would delay the job."""
        return len(self.calls) > MAX_CALLS or len(self._levels) > MAX_DEPTH

    def command(self, words: list[str], targets: list[str], line: int, start: int) -> None:
        while words and self._keyword(words[0]):
            if words[0] == "function":
                self._function, words = "".join(words[1:2]), words[1:]
            elif words[0] in ("for", "case", "select"):
                self._note_use_of_status(words)
                return
            words = words[1:]
        self._note_use_of_status(words)
        words = list(dropwhile(lambda word: word in _PREFIXES or _ASSIGNMENT.match(word), words))
        if not words:
            return
        level = self._levels[-1]
        if self._after_and and words[0] in _LEAVES:
            self._check(self.calls[level.list_start :])
        elif words in (["true"], [":"]) and not self._after_and:
            self._check(self._previous)
        is_checked = any(each.in_condition or each.is_negated for each in self._levels)
        names = [*map(_unquoted, words), *(_unquoted(x).rpartition("/")[2] for x in targets)]
        self.calls.append(ScriptCall(line, start, names, is_checked))

    def operator(self, text: str) -> None:
        level = self._levels[-1]
        if text in ("(", ")"):
            self._keyword(text)
        elif text == "||":
            self._check(self.calls[level.list_start :])
        if text not in ("|", "|&", "(", ")"):
            self._previous = self.calls[level.pipeline_start :] or self._previous
            level.pipeline_start, level.is_negated = len(self.calls), False
            self._after_and = text == "&&"
            if text not in ("&&", "||"):
                level.list_start = len(self.calls)

    def define(self, name: str) -> None:
        self._function = name

    def finish(self) -> list[ScriptCall]:
        """Returns the calls. A function's commands count as checked if any call of it is."""
        for call in reversed(self.calls):
            if call.is_checked:
                self._check(self._functions.get(call.words[0], []))
        return self.calls

    def _keyword(self, word: str) -> bool:
        level = self._levels[-1]
        if word in _OPENS:
            self._levels.append(_Level(word, len(self.calls), self._function))
            self._function = None
        elif word in _CLOSES:
            if len(self._levels) > 1 and (word == ")") == (level.opener == "("):
                self._levels.pop()
                if level.function:
                    self._functions[level.function] = self.calls[level.start :]
        elif word in ("then", "do", "else", "elif"):
            level.in_condition = word == "elif"
        elif word == "!":
            level.is_negated = True
        else:
            return word == "function"
        return True

    def _note_use_of_status(self, words: list[str]) -> None:
        """Printing a status is not acting on it."""
        if not words or words[0] in _ONLY_PRINTS:
            return
        for word in words:
            if _STATUS.search(word) and (assigned := _ASSIGNMENT.match(word)):
                self._statuses.setdefault(assigned[1], []).extend(self._previous)
            elif _STATUS.search(word):
                self._check(self._previous)
            elif self._statuses:
                for name in re.findall(r"\w+", word):
                    self._check(self._statuses.pop(name, []))

    @staticmethod
    def _check(calls: list[ScriptCall]) -> None:
        for call in calls:
            call.is_checked = True


def shell_calls(text: str) -> list[ScriptCall]:
    parser, words, targets = _Parser(), list[str](), list[str]()
    line, start, is_target, is_open = 1, 0, False, False
    for token in _tokens(text):
        if parser.is_too_large:
            return []
        if token["word"]:
            if not words:
                line, start = line + text.count("\n", start, token.start()), token.start()
            (targets if is_target else words).append(token["word"])
        elif (operator := token["operator"]) and not (is_open and operator == "\n" and not words):
            if operator[0] == "(" and operator != "(" and words:
                parser.define(words[-1])
            else:
                if operator != ")" or not _is_a_pattern(words, text, token.end()):
                    parser.command(words, targets, line, start)
                parser.operator(operator)
            words, targets, is_open = [], [], operator in ("&&", "||", "|", "|&")
        is_target = bool(token["redirection"])
    parser.command(words, targets, line, start)
    return parser.finish()


def _is_a_pattern(words: list[str], text: str, end: int) -> bool:
    """As `*)` in a `case`, which would fit any command."""
    return len(words) == 1 and "*" in words[0] and text.find(";;", end, end + 2000) >= 0


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position, documents = 0, list[str]()
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["document"]:
            documents.append(token["document"])
        elif token.lastgroup:
            yield token
        while token["operator"] == "\n" and documents:
            end = re.compile(rf"^\t*{documents.pop(0)}\r?$", re.MULTILINE).search(text, position)
            position = end.end() if end else len(text)


def _unquoted(word: str) -> str:
    return re.sub(r"""['"\\]""", "", _UNKNOWN.sub(ANYTHING, word))
