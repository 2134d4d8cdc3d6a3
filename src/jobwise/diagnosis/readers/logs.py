"""Logs of jobs that jobwise never ran, as `Evidence`: whose each message is, and its place."""

import re
from collections.abc import Container, Iterable, Sequence
from posixpath import basename, splitext

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import read_page
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.prose import without_prose
from jobwise.diagnosis.signatures.library import Library
from jobwise.model.failure.clues import Clue, Log
from jobwise.model.failure.evidence import Evidence

# slurm-12_3.out, heat.o12.3, heat.e12-3 and lsf.o12
_IN_NAME = re.compile(r"(?:^slurm-|\.p?[oe])(\d{1,12})(?:[._-](\d{1,9}))?(?:\.(?:out|err|gz))*$")
MOST_CLUES = 200_000


def read_logs(pages: Iterable[tuple[str, Page]], library: Library) -> Evidence:
    """Reads logs into evidence, one page at a time, so that memory does not grow."""
    files: dict[str, list[Clue]] = {}
    room = MOST_CLUES
    for name, page in pages:
        found = without_prose(page, read_page(page, library))
        files[name] = [replace(said, file=name) for said in found[:room]]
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
        ids = named[name] or (
            [job_named_by(name, jobs) or splitext(name)[0]] if len(jobs) > 1 else jobs
        )
        job = next(iter(ids), None)
        for clue in said:
            job = clue.job if clue.job and len(ids) > 1 else job
            if clue.source != "job" or len(jobs) > 1:
                clues.append(replace(clue, job=job))
    return Evidence(log=Log(tuple(files), tuple(clues), tuple(jobs)))


def _jobs_in(name: str, said: Sequence[Clue]) -> list[str]:
    ids = list(dict.fromkeys(clue.job for clue in said if clue.job))
    in_name = job_in_name(name)
    return [in_name] if in_name and len(ids) < 2 else ids


def job_in_name(path: str) -> str | None:
    """The scheduler's id in the name that it gave a file."""
    found = _IN_NAME.search(path.rpartition("/")[2])
    return found and (f"{found[1]}.{found[2]}" if found[2] else found[1])


def job_named_by(path: str, jobs: Container[str]) -> str | None:
    """The one of these jobs whose numbers are in a file's name."""
    numbers = re.findall(r"\d{1,12}", basename(path))
    guesses = (".".join(numbers[-2:]), *numbers, *(f"{number}.0" for number in numbers))
    return next((guess for guess in guesses if guess in jobs), None)
