"""From the names of logs to `Evidence`. Nothing here needs Linux, and nothing in a log is run."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import Library, load_library
from jobwise.investigate.logs.addresses import with_source_lines
from jobwise.investigate.logs.files import NotALog, read_log
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.clues import Clue, Log
from jobwise.model.failure.evidence import Evidence
from jobwise.model.secrets.hiding import secrets_in
from jobwise.model.text import as_text, counted

STDIN = "-"
MOST_FILES = 5000
# A job's folder also holds its scripts and sources, which quote errors that never happened.
_NOT_OUTPUT = (
    *(".py", ".sh", ".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f", ".f90", ".r", ".pl", ".jl"),
    *(".sub", ".pbs", ".sbatch", ".slurm", ".job", ".md", ".rst", ".html", ".ipynb", ".csv"),
)


def load_knowledge(baselines: Sequence[str] = ()) -> Knowledge:
    """The signatures in force, and the lines of these logs of healthy runs."""
    library = load_library()
    return Knowledge(library, healthy_lines(baselines, library) if baselines else frozenset())


def healthy_lines(paths: Sequence[str], library: Library) -> set[str]:
    return {shape for _, page in _pages(paths, [], Knowledge(library)) for shape in page.shapes()}


def load_logs(paths: Sequence[str], knowledge: Knowledge | None = None) -> Evidence:
    knowledge = knowledge or load_knowledge()
    notes: list[str] = []
    secrets: list[str] = []
    evidence = read_logs(_noting(secrets, _pages(paths, notes, knowledge)), knowledge.library)
    assert evidence.log is not None
    clues = with_source_lines(evidence.log.clues, notes)
    log = replace(evidence.log, clues=clues, notes=tuple(notes), secrets=tuple(secrets))
    return replace(evidence, log=log)


def load_site_job(
    tasks: Mapping[str, tuple[Mapping[str, str], Sequence[str]]], knowledge: Knowledge | None = None
) -> Evidence:
    """For each task, a scheduler's accounts of it by their sources, and its output files."""
    knowledge = knowledge or load_knowledge()
    notes: list[str] = []
    clues: list[Clue] = []
    files: list[str] = []
    secrets: list[str] = []
    for task, (accounts, outputs) in tasks.items():
        pages = [(source, Page.of(text)) for source, text in accounts.items()]
        for path in outputs:
            with contextlib.suppress(NotALog):
                pages += _pages([path], notes, knowledge)
        log = read_logs(_noting(secrets, pages), knowledge.library).log or Log(())
        clues += (replace(said, job=task) for said in log.clues if said.source != "job")
        files += log.files
    resolved = with_source_lines(tuple(clues), notes)
    read = tuple(dict.fromkeys(files))
    return Evidence(log=Log(read, resolved, tuple(tasks), tuple(notes), tuple(secrets)))


def _noting(secrets: list[str], pages: Iterable[tuple[str, Page]]) -> Iterator[tuple[str, Page]]:
    """A line that names a secret is seldom among those that are kept, and one that uses it is."""
    for name, page in pages:
        secrets += secrets_in(page.text)
        yield name, page


def _pages(
    paths: Sequence[str], notes: list[str], knowledge: Knowledge
) -> Iterator[tuple[str, Page]]:
    """One stream of a job is often empty, so only finding no log at all is an error."""
    files = list(dict.fromkeys(file for path in paths for file in _files_in(path)))
    if len(files) > MOST_FILES:
        raise InvalidRequest(f"That is over {MOST_FILES:,} files.", "Name the logs of fewer jobs.")
    refusals: list[InvalidRequest] = []
    for path in files:
        name = "stdin" if path == STDIN else as_text(os.fsencode(path))
        try:
            with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
                assert isinstance(file, io.BufferedReader)
                parts = read_log(file, name, knowledge.library)
        except NotALog as error:
            refusals.append(error)
            continue
        except OSError as error:
            refusals.append(InvalidRequest(f"Cannot read {name}: {error.strerror or error}."))
            if path in paths:
                raise refusals[-1] from error
            notes.append(str(refusals[-1]))
            continue
        yield name, Page(parts, knowledge.healthy)
    if len(refusals) == len(files):
        if len(files) == 1 and files[0] in paths:
            raise refusals[0]
        shown = ", ".join(as_text(os.fsencode(path)) for path in paths[:3])
        what = f"{counted(len(files), 'file')}, each empty or not text" if files else "no files"
        raise InvalidRequest(f"There is no record and no log in {shown}: {what}.")


def _files_in(path: str) -> list[str]:
    if path == STDIN or not os.path.isdir(path):
        return [path]
    try:
        with os.scandir(path) as entries:
            files = [e for e in entries if e.is_file() and not e.name.startswith(".")]
    except OSError as error:
        shown = as_text(os.fsencode(path))
        raise InvalidRequest(f"Cannot read {shown}: {error.strerror}.") from error
    return sorted(file.path for file in files if not file.name.lower().endswith(_NOT_OUTPUT))
