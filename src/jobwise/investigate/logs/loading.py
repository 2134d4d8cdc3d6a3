"""Reads one job's logs. Nothing here needs Linux, and nothing in a log is run."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from msgspec.structs import replace

from jobwise.diagnosis.readers.counters import CounterReader
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.output import Knowledge, classed
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import Library, counters_among, load_library
from jobwise.investigate.logs.addresses import with_source_lines
from jobwise.investigate.logs.files import NotALog, read_log
from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.logs.tree import find_jobs, shown
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, Clue, Log, Role
from jobwise.model.secrets.hiding import secrets_in
from jobwise.model.text import counted

STDIN = "-"


def load_knowledge(baselines: Sequence[str] = ()) -> Knowledge:
    """The signatures in force, and the lines of these logs of healthy runs."""
    library = load_library()
    return Knowledge(library, healthy_lines(baselines, library) if baselines else frozenset())


def healthy_lines(paths: Sequence[str], library: Library) -> set[str]:
    files = [file for job in find_jobs(paths, lambda *_: None, []) for file in job.files]
    pages = list(_pages(files, paths, [], Knowledge(library)))
    if not pages:
        raise no_log_in(paths)
    return {shape for _, page in pages for shape in page.shapes()}


def read_job(job: LoggedJob, knowledge: Knowledge, named: Sequence[str] = ()) -> Log:
    """What is in a job's files and accounts, which may turn out to tell of several jobs.

    A file that cannot be read is an error only if the user has `named` it.
    """
    notes, secrets = list(job.notes), list[str]()
    accounts = (
        (one.source, Page([(one.line, one.text)], knowledge.healthy)) for one in job.accounts
    )
    pages = chain(accounts, _pages(job.files, named, notes, knowledge))
    ends: list[Clue] = []
    counters = CounterReader(counters_among(knowledge.library.signatures))

    def noted() -> Iterator[tuple[str, Page]]:
        for name, page in pages:
            # A line that names a secret is seldom among those kept, and one that uses it is.
            secrets.extend(secrets_in(page.text))
            counters.read(_both_ends(page), 0)
            ends.append(_ending(job, name, page))
            yield name, page

    log = read_logs(noted(), knowledge.library).log or Log(())
    clues = with_source_lines(log.clues, notes)
    if job.state == "failed" and job.title:
        ends = ends or [_ending(job, None, Page(()))]
        clues = (*clues, *ends, *(_verdicts(job.is_in, knowledge.library) if job.is_in else ()))
    log = replace(log, progress=counters.progress(0) if len(log.jobs) < 2 else None)
    return replace(log, clues=clues, notes=tuple(notes), title=job.title, secrets=tuple(secrets))


def _both_ends(page: Page, each: int = 200) -> str:
    """A total may be given only at the start."""
    lines = [*range(min(each, len(page))), *range(max(len(page) - each, each), len(page))]
    return "\n".join(map(page.line, lines))


def _ending(job: LoggedJob, file: str | None, page: Page) -> Clue:
    """The engine has seen it fail, as if each of its files ended by saying so."""
    end, line = len(page.text), page.line_number(len(page) - 1) + 1 if len(page) else 0
    status = Clue(Cause.NONZERO_EXIT, "workflow", ("",), Role.STATUS, status=job.status or None)
    return classed(replace(status, file=file, line=line, position=end, until=end))


@lru_cache(maxsize=1)
def _verdicts(path: str, library: Library) -> list[Clue]:
    log = read_logs(_pages([path], (), [], Knowledge(library)), library).log or Log(())
    return [clue for clue in log.clues if clue.source in SCHEDULERS and clue.role == Role.VERDICT]


def _pages(
    files: Sequence[str], named: Sequence[str], notes: list[str], knowledge: Knowledge
) -> Iterator[tuple[str, Page]]:
    """One stream of a job is often empty, so that is an error only of the one file named."""
    for path in files:
        name = "stdin" if path == STDIN else shown(path)
        try:
            with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
                assert isinstance(file, io.BufferedReader)
                parts = read_log(file, name, knowledge.library)
        except NotALog:
            if list(named) == [path]:
                raise
        except OSError as error:
            refusal = InvalidRequest(f"Cannot read {name}: {error.strerror or error}.")
            if path in named:
                raise refusal from error
            notes.append(str(refusal))
        else:
            yield name, Page(parts, knowledge.healthy)


def no_log_in(paths: Sequence[str], files: int = 0) -> InvalidRequest:
    what = f"{counted(files, 'file')}, each empty or not text" if files else "no files"
    where = ", ".join(map(shown, paths[:3]))
    return InvalidRequest(f"There is no record and no log in {where}: {what}.")
