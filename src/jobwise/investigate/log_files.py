"""Opens logs of any size, and keeps a bounded part of each.

A small log is kept whole. Of a large one we keep the start, the end, and what surrounds each new
kind of alarming line in between, so memory is bounded and time is linear.
"""

import email.policy
import io
import re
from collections import deque
from collections.abc import Iterator
from typing import cast

from jobwise.investigate.text_files import DAMAGED, text_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.units import MIB

BLOCK = MIB
KEPT_BLOCKS = 2  # at each end
MIDDLE = 2 * MIB
_BEFORE, _AFTER = 2000, 6000  # characters around an alarming word
_TRIES = 20  # for each word in each block
_ALARMS = (
    *("error", "fail", "signal", "fault", "abort", "kill", "terminat", "exce", "assert", "memory"),
    *("not found", "denied", "no space", "quota", "corrupt", "double free", "cancel", "timeout"),
    *("severe", "illegal", "invalid", "unable", "slots", "no such", "was held", "evict"),
)
_NUMBERS = re.compile(r"\d[\da-fx]*")
_MAIL = re.compile(r"(?:From .*\n)?[\w-]+: .*\n(?:[\w-]+:.*\n|[ \t].*\n)*\r?\n")
_CONTROLS = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")


class NotALog(InvalidRequest):
    """A folder may hold such files beside its logs."""


def excerpts(file: io.BufferedReader, name: str) -> tuple[list[tuple[int, str]], bool]:
    """Stretches of the text with their first lines' numbers, and whether they are all of it."""
    try:
        return _sift(_blocks(text_of(file, newline=""), name))
    except DAMAGED as error:
        raise NotALog(f"{name} is damaged or cut short: {error}.") from error


def _blocks(text: io.TextIOWrapper, name: str) -> Iterator[tuple[int, str]]:
    block, line = text.read(BLOCK), 1
    if not block.strip():
        raise NotALog(f"{name} is empty.", "Give the job's other stream, or the scheduler's log.")
    # Logs on network file systems get runs of zeros, so those alone do not make a binary file.
    sample = block[: 1 << 16].replace("\0", "")
    if len(_CONTROLS.findall(sample)) * 10 >= len(sample) or block.startswith("\x7fELF"):
        raise NotALog(f"{name} is not text, nor a record folder, a bundle or a core file.")
    if len(block) < BLOCK:
        block = _mail_body(block)
    while block:
        block += text.readline(1 << 16)
        yield line, block
        line += block.count("\n")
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


def _sift(blocks: Iterator[tuple[int, str]]) -> tuple[list[tuple[int, str]], bool]:
    kept: list[tuple[int, str]] = []
    tail: deque[tuple[int, str]] = deque()
    seen: set[str] = set()
    room, whole = MIDDLE, True
    for number, block in enumerate(blocks):
        (kept if number < KEPT_BLOCKS else tail).append(block)
        if len(tail) > KEPT_BLOCKS:
            passed, whole = tail.popleft(), False
            for excerpt in _alarming(*passed, seen) if room > 0 else ():
                kept.append(excerpt)
                room -= len(excerpt[1])
    return [*kept, *tail], whole


def _alarming(line: int, block: str, seen: set[str]) -> Iterator[tuple[int, str]]:
    lowered = block.encode("ascii", "replace").lower().decode()  # of the same length
    places = []
    for word in _ALARMS:
        at = -1
        for _ in range(_TRIES):
            if (at := lowered.find(word, at + 1)) < 0:
                break
            around = lowered[max(at - 30, 0) : at].rpartition("\n")[2], lowered[at : at + 40]
            shape = (
                _NUMBERS.sub("", around[0])[-12:] + _NUMBERS.sub("", around[1].split("\n")[0])[:20]
            )
            if shape not in seen:
                seen.add(shape)
                places.append(at)
    done = 0
    for at in sorted(places):
        start = max(at - _BEFORE, done)
        end = block.find("\n", at + _AFTER, at + 2 * _AFTER) + 1 or at + _AFTER
        if start > done:
            start = block.find("\n", start, at) + 1 or start
        if end > start:
            yield line + block.count("\n", 0, start), block[start:end]
            done = end
