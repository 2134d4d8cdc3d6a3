"""Logs of jobs that jobwise never ran, as `Evidence`: whose each message is, and its place."""

import re
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename, splitext

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import LAST_LINES, read_page
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.prose import without_prose
from jobwise.model.causes import Cause
from jobwise.model.clues import Clue, Log, Role
from jobwise.model.evidence import Evidence

# slurm-12_3.out, heat.o12.3, heat.e12-3 and lsf.o12
_IN_NAME = re.compile(r"(?:^slurm-|\.p?[oe])(\d{1,12})(?:[._-](\d{1,9}))?(?:\.(?:out|err|gz))*$")
# Where a log gives the command, on one line and with nothing that a shell would expand.
_COMMAND = re.compile(
    r"(?:LSBATCH: User input |About to exec |Starting program: |^ ?Command=|, Command <"
    r"|: \d{3,9} [A-Z][a-z ]{5,30}? (?:\(core dumped\) )?(?=[\w./]+[/ ]))(?=[\w./])"
)
_PLAIN_WORDS = re.compile(r"[\w./=:,+@% -]{1,200}")
MOST_CLUES = 200_000


def read_logs(pages: Iterable[tuple[str, Page]]) -> Evidence:
    """Each page is dropped once read, so any number of files takes the memory of one."""
    files: dict[str, list[Clue]] = {}
    room = MOST_CLUES
    for name, page in pages:
        files[name] = [replace(said, file=name) for said in _clues(page)][:room]
        room = max(room - len(files[name]), 20)
    # One tool calls a job 12 where another calls it 12.1.
    ids_seen = {clue.job for said in files.values() for clue in said}
    for said in files.values():
        for place, clue in enumerate(said):
            if clue.job and (whole := clue.job.partition(".")[0]) in ids_seen:
                said[place] = replace(clue, job=whole)
    named = {name: _jobs_in(name, said) for name, said in files.items()}
    jobs = list(dict.fromkeys(job for ids in named.values() for job in ids))
    clues: list[Clue] = []
    for name, said in files.items():
        ids = named[name] or ([_job_by_name(name, jobs)] if len(jobs) > 1 else jobs)
        job = next(iter(ids), None)
        for clue in said:
            job = clue.job if clue.job and len(ids) > 1 else job
            if clue.source != "job" or len(jobs) > 1:
                clues.append(replace(clue, job=job))
    return Evidence(log=Log(tuple(files), tuple(clues), tuple(jobs)))


def _clues(page: Page) -> Iterator[Clue]:
    yield from without_prose(page, read_page(page))
    for match in _COMMAND.finditer(page.text, 0, 1 << 20):
        words = page.text[match.end() : page.around(match.end(), match.end() + 1)[1]].split(">")[0]
        if _PLAIN_WORDS.fullmatch(words) and "condor_exec" not in words:
            yield Clue(Cause.UNKNOWN, "command", (), Role.DETAIL, subject=words.strip())
            break
    for index in page.last_words[-LAST_LINES:]:
        line = page.number(page.start(index))
        yield Clue(Cause.UNKNOWN, "end", (page.line(index),), Role.DETAIL, line=line)


def _jobs_in(name: str, said: Sequence[Clue]) -> list[str]:
    ids = list(dict.fromkeys(clue.job for clue in said if clue.job))
    in_name = _IN_NAME.search(basename(name))
    return [".".join(filter(None, in_name.groups()))] if in_name and len(ids) < 2 else ids


def _job_by_name(name: str, jobs: Sequence[str]) -> str:
    numbers = re.findall(r"\d{1,12}", basename(name))
    guesses = (".".join(numbers[-2:]), *numbers, *(f"{number}.0" for number in numbers))
    return next((guess for guess in guesses if guess in jobs), splitext(name)[0])
