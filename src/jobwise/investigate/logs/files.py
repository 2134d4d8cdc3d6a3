"""Opens logs, however they were packed or encoded. Of a large one, only excerpts are kept."""

import bz2
import contextlib
import email.policy
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import cast

from jobwise.diagnosis.readers.excerpts import excerpts
from jobwise.diagnosis.signatures.library import Library
from jobwise.model.errors import InvalidRequest
from jobwise.model.units import KIB, MIB

BLOCK = MIB
WHOLE_BLOCKS = 4
_MOST_AT_ONCE = 16 * MIB
HEAD, MIDDLE, TAIL = 32 * KIB, 2 * MIB, 128 * KIB
_MAIL = re.compile(r"(?:From .*\n)?[\w-]+: .*\n(?:[\w-]+:.*\n|[ \t].*\n)*\r?\n")
_CONTROLS = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
_PACKED: dict[bytes, Callable[..., object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_PLAIN = (*_PACKED, BOM_UTF16_LE, BOM_UTF16_BE)
DAMAGED = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)  # raised as it is read


class NotALog(InvalidRequest):
    """A file that is no log, as a folder may hold beside its logs."""


def read_log(file: io.BufferedReader, name: str, library: Library) -> list[tuple[int, str]]:
    """Stretches of the text, with their first lines' numbers."""
    try:
        blocks = _blocks(text_of(file, newline="\n"), name)
        start = list(islice(blocks, WHOLE_BLOCKS + 1))
        if len(start) <= WHOLE_BLOCKS:
            return [(1, "".join(start))]
        kept = excerpts(map(str.encode, chain(start, blocks)), library, HEAD, MIDDLE, TAIL)
    except DAMAGED as error:
        raise NotALog(f"{name} is damaged or cut short: {error}.") from error
    return [(part.line, part.data.decode(errors="replace")) for part in kept]


def _blocks(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    block = text.read(BLOCK)
    if not block.strip():
        raise NotALog(f"{name} is empty.", "Give the job's other stream, or the scheduler's log.")
    # Logs on network file systems get runs of zeros, so those alone do not make a binary file.
    sample = block[: 1 << 16].replace("\0", "")
    if len(_CONTROLS.findall(sample)) * 10 >= len(sample) or block.startswith("\x7fELF"):
        raise NotALog(f"{name} is not text, nor a record folder, a bundle or a core file.")
    if len(block) < BLOCK:
        block = _mail_body(block)
    while block:
        yield block + text.readline(1 << 16)
        block = text.read(BLOCK)


def _mail_body(text: str) -> str:
    """A saved mail whose text is encoded. Any other is read as it stands, and keeps its lines."""
    encoded = re.search(r"(?im)^Content-Transfer-Encoding: *(?:quoted-printable|base64)", text)
    if not encoded or not _MAIL.match(text[: 1 << 16]):
        return text
    mail = email.message_from_bytes(text.encode(), policy=email.policy.compat32)
    parts = [part for part in mail.walk() if not part.is_multipart()]
    wanted = [p for p in parts if p.get_content_type() == "text/plain" or p.get_filename()]
    bodies = (cast(bytes, part.get_payload(decode=True)) for part in wanted or parts)
    texts = (body.decode(errors="replace") for body in bodies if b"\0" not in body)
    return "\n".join([f"Subject: {mail['Subject']}", *texts])


def plain_bytes(path: str) -> tuple[bytes | None, float]:
    """All of a plain file of modest size, and when it was changed. None for any other."""
    with contextlib.suppress(OSError, *DAMAGED):
        status = os.stat(path)  # a pipe can be read only once
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_AT_ONCE:
            fd = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:  # a file object would take longer than the reading
                data = os.read(fd, status.st_size)
            finally:
                os.close(fd)
            if data.startswith(_NOT_PLAIN):
                data = text_of(io.BufferedReader(io.BytesIO(data))).read(_MOST_AT_ONCE).encode()
            return (data if len(data) < _MOST_AT_ONCE else None), status.st_mtime
    return None, 0


def text_of(file: io.BufferedReader, newline: str | None = None) -> io.TextIOWrapper:
    opener = next((o for magic, o in _PACKED.items() if file.peek(8).startswith(magic)), None)
    source = cast(io.BufferedReader, opener(file)) if opener else file
    is_utf16 = source.peek(2).startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return io.TextIOWrapper(source, "utf-16" if is_utf16 else "utf-8-sig", "replace", newline)
