"""All signatures in force: a user's and a site's files first, and then those of jobwise."""

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path

from jobwise.diagnosis.readers.counters import CounterPattern
from jobwise.diagnosis.readers.matching import read_signatures
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.refinements import REFINEMENTS
from jobwise.diagnosis.readers.scanner import Scanner
from jobwise.diagnosis.signatures.format import BadSignature, Signature, parse_signatures
from jobwise.model.failure.clues import Clue, Role
from jobwise.model.pool.settings import named_signature_folders, signature_folders
from jobwise.model.units import MIB

LARGEST_FILE = MIB


class Library:
    """The signatures in force. Where two match the same words, the earlier one wins."""

    def __init__(self, signatures: Sequence[Signature], problems: Sequence[str] = ()) -> None:
        self.signatures = tuple(signatures)
        self.problems = tuple(problems)  # of the files that were left out

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(literals=[each.text.replace(" ", "") for each in self.signatures])

    def read(self, page: Page) -> list[Clue]:
        present = sorted(self._scanner.present(page.squeezed.encode(errors="replace")))
        found = (self.signatures[number] for number in present)
        return list(read_signatures(page, [one for one in found if one.role != Role.PROGRESS]))


@cache
def built_in() -> Library:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return Library([s for f in files for s in parse_signatures(f.read_text("utf-8"), f.name)])


def load_library(env: Mapping[str, str] = os.environ) -> Library:
    """Loads all signatures. A file with a mistake is left out, so that `why` still works."""
    own: list[Signature] = []
    problems = [
        f"JOBWISE_SIGNATURES names {folder}, which is not a folder."
        for folder in named_signature_folders(env)
        if not os.path.isdir(folder)
    ]
    for path in signature_files(env):
        try:
            own += read_signature_file(path)
        except BadSignature as error:
            problems.append(str(error))
    return with_own(tuple(own), built_in(), tuple(problems)) if own or problems else built_in()


@lru_cache(maxsize=1)  # each failed task asks, and a scanner takes 40 ms to compile
def with_own(own: tuple[Signature, ...], rest: Library, problems: tuple[str, ...] = ()) -> Library:
    by_id: dict[str, Signature] = {}
    for signature in (*own, *rest.signatures):
        by_id.setdefault(signature.id, signature)
    return Library(list(by_id.values()), problems)


def own_counters(env: Mapping[str, str]) -> list[CounterPattern]:
    found: list[Signature] = []
    for path in signature_files(env):
        with contextlib.suppress(BadSignature):
            found += read_signature_file(path)
    return counters_among(found)


def counters_among(signatures: Sequence[Signature]) -> list[CounterPattern]:
    own = (one for one in signatures if one.role == Role.PROGRESS)
    return [CounterPattern(one.subject or "step", one.text, one.pattern) for one in own]


def signature_files(env: Mapping[str, str]) -> Iterator[Path]:
    for folder in dict.fromkeys(signature_folders(env)):
        if os.path.isdir(folder):
            yield from sorted(Path(folder).glob("[!.]*.toml"))


def read_signature_file(path: Path) -> list[Signature]:
    """Reads a file of signatures. Each must match its example, and not its counter-example."""
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise BadSignature(f"{path} is not a file of at most 1 MiB.")
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadSignature(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise BadSignature(f"{path} is not UTF-8.", "Save it again as that.") from error
    signatures = parse_signatures(text, str(path))
    for number, signature in enumerate(signatures):
        if mistake := mistake_in(signature):
            raise BadSignature.at(str(path), text, number, *mistake)
    return signatures


def mistake_in(signature: Signature) -> tuple[str, str] | None:
    """The key that is wrong, and how."""
    for key in ("pattern", "before", "after"):
        try:
            re.compile(getattr(signature, key))
            re.compile(f"(?:{signature.before})")
        except re.error as error:
            return key, f"`{key}` is not a regular expression: {error.msg}"
    groups = re.compile(signature.pattern).groupindex
    if signature.role == Role.PROGRESS and groups.keys().isdisjoint(("done", "total")):
        return "pattern", "a counter's `pattern` needs a group named `done` or `total`"
    if signature.refine and signature.refine not in REFINEMENTS:
        return "refine", f"jobwise has no refinement {signature.refine!r}"
    if not any(read_signatures(Page.of(signature.example), [signature])):
        return "example", f"{signature.id} does not match its example"
    if any(read_signatures(Page.of(signature.counter_example or ""), [signature])):
        return "counter_example", f"{signature.id} matches its counter-example"
    return None
