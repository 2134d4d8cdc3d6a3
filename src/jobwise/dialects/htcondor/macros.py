"""HTCondor's macros: `$(name:default)`, `$ENV()`, `$INT()`, `$Fn()` and the other functions.

Expansion is bounded in depth, steps and length, so that a loop meets a limit at once.
"""

import os
import random
import re
from collections.abc import Mapping

from jobwise.dialects.htcondor import classads
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context

MAX_DEPTH = 40
MAX_STEPS = 10_000
MAX_LENGTH = 1_048_576

_START = re.compile(
    r"\$(\$|ENV|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F[fpduwnxbqa]*|)\(",
    re.IGNORECASE | re.ASCII,
)
_NAME = re.compile(r"[\w.+]+")
_OWN_NUMBER = re.compile(r"\b(?:MY\.)?(ProcId|ClusterId)\b", re.IGNORECASE)
_FORMAT = re.compile(r"[^%]*%[-+ 0#]*[0-9]{0,3}(?:\.[0-9]{1,2})?[diouxXeEfgGs][^%]*")


class Macros:
    """Expands macros. `table` has names in lower case; `used` gathers those looked up."""

    def __init__(self, table: Mapping[str, str], submitter: Context, seed: str = "") -> None:
        self.table, self.submitter, self.seed = table, submitter, seed
        self.used: set[str] = set()
        self.undefined: set[str] = set()
        self._steps = 0

    def value(self, name: str) -> str:
        self.used.add(name)
        text = self.table.get(name, "")
        return (self.expand(text) if "$" in text else text).strip()

    def expand(self, text: str) -> str:
        self._steps = 0
        return self._expand(text, 0)

    def _expand(self, text: str, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise InvalidRequest(
                f"Macros are nested more than {MAX_DEPTH} deep.", "Do two refer to each other?"
            )
        pieces, done, length = [], 0, 0
        while match := _START.search(text, done):
            self._steps += 1
            if self._steps > MAX_STEPS or length > MAX_LENGTH:
                break
            end = _closing(text, match.end())
            if end is None:
                break
            value = self._call(match[1], text[match.end() : end], depth + 1)
            pieces += [text[done : match.start()], value]
            length += len(value)
            done = end + 1
        if self._steps > MAX_STEPS or length > MAX_LENGTH:
            raise InvalidRequest(
                f"A value may expand {MAX_STEPS:,} macros, to {MAX_LENGTH:,} characters at most."
            )
        return "".join([*pieces, text[done:]])

    def _at_match(self, body: str, depth: int) -> str:
        """Of `$$()`, only sums of the job's own numbers, such as `$$([ProcId + 1])`, are known."""
        numbers = _OWN_NUMBER.sub(lambda own: self._lookup(own[1], depth) or "?", body)
        if re.fullmatch(r"\[[-+*/%() 0-9]{1,200}\]", numbers):
            return _formatted("INT", numbers[1:-1], "")
        self.used.add("$$")
        return f"$$({body})"

    def _lookup(self, name: str, depth: int) -> str | None:
        key = name.strip().lower()
        key = f"my.{key[1:]}" if key.startswith("+") else key
        self.used.add(key)
        if key == "dollar":
            return "$"
        return self._expand(self.table[key], depth) if key in self.table else None

    def _call(self, function: str, body: str, depth: int) -> str:  # noqa: C901
        if function in ("", "$") or function.upper() == "ENV":
            return self._variable(function, body, depth)
        body = self._expand(body, depth)
        first, *rest = (part.strip() for part in body.split(","))

        def operand(word: str) -> str:
            """A macro's value if there is one of that name, else the word itself."""
            found = self._lookup(word, depth) if _NAME.fullmatch(word) else None
            return word if found is None else found

        self.used.add(f"${function.lower()}")
        chance = random.Random(f"{self.seed} {body}".encode(errors="replace"))
        match function.upper(), rest:
            case "INT" | "REAL" | "STRING" | "EVAL" as kind, _:
                formatted = rest and "%" in rest[-1] and kind != "EVAL"
                expression, _, style = body.rpartition(",") if formatted else (body, "", "")
                return _formatted(kind, operand(expression.strip()), style.strip())
            case "RANDOM_CHOICE", _:
                return chance.choice([first, *rest])
            case "RANDOM_INTEGER", [_] | [_, _]:
                low, high, step = [*(_integer(operand(word)) for word in (first, *rest)), 1][:3]
                if low <= high and step > 0:
                    return str(chance.randrange(low, high + 1, step))
            case "CHOICE", [_, *more]:
                choices = rest if more else operand(rest[0]).split(",")
                if 0 <= (index := _integer(operand(first))) < len(choices):
                    return choices[index].strip()
            case "SUBSTR", [start, *length] if len(length) < 2:
                tail = (self._lookup(first, depth) or "")[_integer(operand(start)) :]
                return tail[: _integer(operand(length[0]))] if length else tail
            case "BASENAME", _:
                name = self._file_part("nx", self._lookup(first, depth) or "")
                return name.removesuffix(rest[0]) if rest else self._file_part("n", name)
            case "DIRNAME", []:
                return self._file_part("p", self._lookup(first, depth) or "")
            case options, [] if options.startswith("F"):
                return self._file_part(options[1:].lower(), self._lookup(first, depth) or "")
        raise InvalidRequest(f"${function}({body}) has wrong arguments.")

    def _variable(self, function: str, body: str, depth: int) -> str:
        name, colon, default = body.partition(":")
        name = self._expand(name, depth) if "$" in name else name
        if function == "$":
            return self._at_match(self._expand(body, depth), depth)
        if function:
            found = self.submitter.env.get(os.fsencode(name.strip()))
            value = None if found is None else os.fsdecode(found)
        elif _NAME.fullmatch(name):
            value = self._lookup(name, depth)
        else:
            return f"$({self._expand(body, depth)})"  # a shell's, such as $(date +%s)
        if not value and colon:
            return self._expand(default, depth)
        if value is None:
            self.undefined.add(f"${function}({name})")
        return value or ""

    def _file_part(self, options: str, path: str) -> str:
        path = path.strip('"')
        if "f" in options:
            path = os.path.join(os.fsdecode(self.submitter.cwd), path)
        folder, slash, file = path.rpartition("/")
        stem, extension = os.path.splitext(file)
        if set(options) & set("pdnx"):
            if "d" in options:
                folder = "/".join(folder.split("/")[-options.count("d") :])
            bare = "b" in options and not set(options) & set("nx")
            path = folder + ("" if bare else slash) if set(options) & set("pd") else ""
            path += stem if "n" in options else ""
            if "x" in options:
                path += extension[1:] if "b" in options and "n" not in options else extension
        if "w" in options or "u" in options:
            path = path.replace("/", "\\") if "w" in options else path.replace("\\", "/")
        quote = "" if "q" not in options else "'" if "a" in options else '"'
        return f"{quote}{path}{quote}"


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.start()
    return None


def _integer(text: str) -> int:
    value = classads.constant(text)
    if not isinstance(value, int | float) or not abs(value) < 2**63:
        raise InvalidRequest(f"{text!r} is not a number.")
    return int(value)


def _formatted(kind: str, expression: str, style: str) -> str:
    value: classads.Scalar
    if kind == "INT":
        value = _integer(expression)
    else:
        value = classads.constant(expression)
        if kind == "REAL" and not isinstance(value, int | float):
            raise InvalidRequest(f"{expression!r} is not a number.")
        if value is None:
            value = expression
    if isinstance(value, bool):
        value = str(value).lower()
    style = re.sub(r"l+(?=[diouxX])", "", style) or ("%.16G" if kind == "REAL" else "%s")
    if not _FORMAT.fullmatch(style) or (isinstance(value, str) and not re.search("%[^%]*s", style)):
        raise InvalidRequest(f"{style!r} is not a format for {value!r}.")
    try:
        return style % value
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"{style!r} is not a format for {value!r}.") from error
