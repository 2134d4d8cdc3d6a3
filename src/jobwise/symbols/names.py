"""Linkers' names for functions, as their authors wrote them."""

import ctypes
import functools
import re

from jobwise.model.text import as_text

_COMPILER_SUFFIX = re.compile(r"(?:\.(?:cold|part|isra|constprop|lto_priv|llvm|\d+))+$|@.*")
_FORTRAN = re.compile(r"__([a-z]\w*?)_MOD_(\w+)|([a-z][a-z0-9_]*?)_mp_(\w+)_")


def function_name(symbol: str | None, declared: str | None = None) -> str | None:
    """A function's full name. `declared`, from debug information, lacks its class or module."""
    if symbol is None:
        return declared
    symbol = _COMPILER_SUFFIX.sub("", symbol)
    if match := _FORTRAN.fullmatch(symbol):
        return "::".join(filter(None, match.groups()))
    if symbol.startswith("_Z") and (name := _demangled(symbol)):
        return _without_parameters(name)
    return declared or symbol


@functools.cache
def _cxx_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def _demangled(symbol: str) -> str | None:
    if (library := _cxx_library()) is None:
        return None
    demangle = library["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = demangle(symbol.encode(), None, None, None)
    return as_text(name) if name else None


def _without_parameters(name: str) -> str:
    head = re.sub(r"(?: const| volatile| &&?)+$", "", name)
    if head.endswith(")"):
        depth = 0
        for position in reversed(range(len(head))):
            depth += {")": 1, "(": -1}.get(head[position], 0)
            if depth == 0:
                return head[:position]
    return name
