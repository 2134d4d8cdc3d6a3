"""From a path or from evidence to a diagnosis."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from typing import TYPE_CHECKING

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Step
from jobwise.model.failure.outcomes import Period
from jobwise.model.text import as_text

if TYPE_CHECKING:
    from jobwise.diagnosis.readers.output import Knowledge
    from jobwise.investigate.logs.sorting import Progress

_ELF, _ZIP = b"\x7fELF", (b"PK\x03\x04", b"PK\x05\x06")


def explain(path: str | os.PathLike[str]) -> Diagnosis:
    """Explain a record folder, a bundle, a core file, a log or a folder of logs. Needs no pool."""
    return explanation(load([os.fspath(path)]))


def explanation(
    evidence: Evidence | GroupedEvidence, knowledge: "Knowledge | None" = None
) -> Diagnosis:
    """A diagnosis that is fit to be shown: every secret is hidden, whichever rule quoted it."""
    from jobwise.diagnosis.engine import diagnose
    from jobwise.diagnosis.triage.engine import diagnose_groups
    from jobwise.investigate.logs.good_runs import with_good_run, with_own_output
    from jobwise.investigate.logs.loading import load_knowledge
    from jobwise.investigate.scripts import secrets_of

    known = knowledge or load_knowledge()

    def diagnose_one(task: Evidence) -> Diagnosis:
        return diagnose(task, with_good_run(known, task))

    if isinstance(evidence, GroupedEvidence):
        found = diagnose_groups(evidence, diagnose_one)
    else:
        found = diagnose_one(evidence := with_own_output(evidence))
    return secrets_of(evidence, found).hide_in(found)


def load(
    paths: Sequence[str],
    program: str | None = None,
    knowledge: "Knowledge | None" = None,
    period: Period | None = None,
    progress: "Progress" = iter,
) -> Evidence | GroupedEvidence:
    """Reads record folders, bundles, core files of `program`, logs and workflows."""
    records = [path for path in paths if _is_recorded(path)]
    if records and len(paths) == 1:
        return _recorded(paths[0], program)
    from jobwise.investigate.logs.loading import load_knowledge
    from jobwise.investigate.logs.triage import load_logs

    def one_job(path: str) -> Evidence:
        if isinstance(found := _recorded(path, program), Evidence):
            return found
        raise InvalidRequest(f"{path} holds many jobs.", "Name it by itself.")

    logs, known = list(filterfalse(set(records).__contains__, paths)), knowledge or load_knowledge()
    return load_logs(logs, known, one_job, records=records, period=period, progress=progress)


def _is_recorded(path: str) -> bool:
    return path != "-" and (
        bool(glob.glob("record-*.json", root_dir=path))
        if os.path.isdir(path)
        else _start_of(path).startswith((_ELF, *_ZIP))
    )


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path):  # a pipe can be read only once
        return b""
    with _reading(path), open(path, "rb") as file:
        return file.read(len(_ELF))


def _recorded(path: str, program: str | None) -> Evidence | GroupedEvidence:
    if os.path.isdir(path):
        from jobwise.investigate.records import read_record

        with _reading(path):
            return read_record(path)
    if _start_of(path) == _ELF:
        return _core_evidence(path, program)
    from jobwise.investigate.bundle.archive import read_bundle

    return read_bundle(path)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        shown = as_text(os.fsencode(path))
        raise InvalidRequest(f"Cannot read {shown}: {error.strerror}.") from error


def _core_evidence(path: str, program: str | None) -> Evidence:
    from jobwise.model.failure.trace import Trace
    from jobwise.symbols.cores import read_core

    snapshot = read_core(path, program)
    process, signal = snapshot.process, snapshot.signal
    step = Step(
        "",
        ended_at=snapshot.at,
        pid=process.pid,
        signal=signal.number if signal else None,
        trace=Trace((snapshot,)),
    )
    name = os.path.basename(process.executable or next(iter(process.argv), "")) or None
    return Evidence(folder=as_text(os.fsencode(path)), name=name, steps=(step,))
