"""The variables of one frame, as short text. What cannot be read is left out."""

import contextlib
import re
import struct

import drgn
from drgn import TypeKind

from jobwise.model.failure.trace import Variable
from jobwise.model.text import as_text

MAX_VARIABLES = 12
MAX_VALUE_LENGTH = 80
MAX_ELEMENTS = 4
_STRING_READ = MAX_VALUE_LENGTH
_EXPRESSION = re.compile(r"(?<![\w.>%])[A-Za-z_]\w*(?:(?:->|\.|%)[A-Za-z_]\w*)*")
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?(?:\*/|$)|//.*')
_FORTRAN_FILE = re.compile(r"\.f(?:or|tn|\d\d)?$", re.IGNORECASE)


def is_fortran(file: str) -> bool:
    return bool(_FORTRAN_FILE.search(file))


def variables_of(frame: drgn.StackFrame, file: str, source: str) -> tuple[Variable, ...]:
    """A frame's variables: first those that its line names, as `node->next`, globals too."""
    fortran = is_fortran(file)
    code = source.lower().partition("!")[0] if fortran else _NOT_CODE.sub(" ", source)
    names: list[str] = []
    for expression in _EXPRESSION.findall(code):
        names += [expression[: word.end()] for word in re.finditer(r"\w+", expression)]
    with contextlib.suppress(Exception):
        names += [name for name in frame.locals() if not name.startswith("__")]
    found = []
    for name in dict.fromkeys(names):
        # drgn raises errors of many kinds for types and locations that it does not support.
        with contextlib.suppress(Exception):
            first, *members = re.findall(r"\w+", name)
            value = _look_up(frame, first)
            for member in members:
                value = value.member_(member)
            if (text := _text(value, fortran)) is not None:
                if len(text) > MAX_VALUE_LENGTH:
                    text = text[: MAX_VALUE_LENGTH - 3] + "..."
                found.append(Variable(name, text))
        if len(found) == MAX_VARIABLES:
            break
    return tuple(found)


def _look_up(frame: drgn.StackFrame, name: str) -> drgn.Object:
    try:
        return frame[name]
    except KeyError:
        return frame["this"].member_(name)


def _underlying(kind: drgn.Type) -> drgn.Type:
    while kind.kind == TypeKind.TYPEDEF:
        kind = kind.type
    return kind


def _is_character(kind: drgn.Type) -> bool:
    kind = _underlying(kind)
    return bool(kind.kind == TypeKind.INT and kind.name == "char")


def _text(value: drgn.Object, fortran: bool, nested: bool = False) -> str | None:
    kind = _underlying(value.type_)
    if value.absent_ or kind.kind == TypeKind.FUNCTION:
        return None
    if kind.kind == TypeKind.POINTER:
        address = value.value_()
        if address and _is_character(kind.type):
            with contextlib.suppress(drgn.FaultError):
                return _quoted(value.prog_.read_c_string(address, max_size=_STRING_READ))
        return hex(address) if address else "NULL"
    if kind.kind == TypeKind.BOOL:
        word = "true" if value.value_() else "false"
        return f".{word}." if fortran else word
    if kind.kind == TypeKind.INT:
        return str(value.value_())
    if kind.kind == TypeKind.FLOAT:
        return _shortest(value.value_(), kind.size)
    if kind.kind == TypeKind.ENUM:
        names = (name for name, number in kind.enumerators or () if number == value.value_())
        return next(names, str(value.value_()))
    return _aggregate(value, kind, fortran, nested)


def _aggregate(value: drgn.Object, kind: drgn.Type, fortran: bool, nested: bool) -> str | None:
    if kind.kind == TypeKind.ARRAY:
        # drgn takes every array for a C array, and a Fortran descriptor for the data.
        if fortran or not kind.length or value.address_ is None:
            return None
        if _is_character(kind.type):
            data = value.prog_.read(value.address_, min(kind.length, _STRING_READ))
            return _quoted(data.partition(b"\0")[0])
        count = kind.length
    else:
        count = len(kind.members or ())
    if nested:
        return "{...}"
    parts = []
    for index in range(min(count, MAX_ELEMENTS)):
        if kind.kind == TypeKind.ARRAY:
            parts.append(_text(value[index], fortran, nested=True) or "?")
        elif (name := (kind.members or ())[index].name) and not name.startswith("_"):
            parts.append(f"{name} = {_text(value.member_(name), fortran, nested=True) or '?'}")
    return "{" + ", ".join(parts + (["..."] if count > len(parts) else [])) + "}" if parts else None


def _quoted(data: bytes) -> str:
    return f'"{as_text(data)}"'


def _shortest(number: float, size: int | None) -> str:
    """A float holds 0.1 as 0.10000000149011612, which is not what its author wrote."""
    if size == 4:
        for digits in range(1, 10):
            rounded = float(f"{number:.{digits}g}")
            with contextlib.suppress(OverflowError):
                if struct.pack("f", rounded) == struct.pack("f", number):
                    return repr(rounded)
    return repr(number)
