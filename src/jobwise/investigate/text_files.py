"""Opens a user's text file, however it was packed or encoded."""

import bz2
import gzip
import io
import lzma
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from typing import cast

_PACKED: dict[bytes, Callable[..., object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGED = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)  # raised as it is read


def text_of(file: io.BufferedReader, newline: str | None = None) -> io.TextIOWrapper:
    opener = next((o for magic, o in _PACKED.items() if file.peek(8).startswith(magic)), None)
    source = cast(io.BufferedReader, opener(file)) if opener else file
    is_utf16 = source.peek(2).startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return io.TextIOWrapper(source, "utf-16" if is_utf16 else "utf-8-sig", "replace", newline)
