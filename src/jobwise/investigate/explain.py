"""From a path or from evidence to a diagnosis."""

import glob
import os
from typing import TYPE_CHECKING

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import ArrayEvidence, Evidence, Step
from jobwise.model.text import as_text

if TYPE_CHECKING:
    from jobwise.diagnosis.readers.output import Knowledge

_ELF, _ZIP = b"\x7fELF", (b"PK\x03\x04", b"PK\x05\x06")


def explain(path: str | os.PathLike[str]) -> Diagnosis:
    """Explain a record folder, a bundle, a core file, a log or a folder of logs. Needs no pool."""
    return explanation(load(os.fspath(path)))


def explanation(
    evidence: Evidence | ArrayEvidence, knowledge: "Knowledge | None" = None
) -> Diagnosis:
    """A diagnosis that is fit to be shown: every secret is hidden, whichever rule quoted it."""
    from jobwise.diagnosis.engine import diagnose, diagnose_array
    from jobwise.investigate.logs.good_runs import with_good_run, with_own_output
    from jobwise.investigate.logs.loading import load_knowledge
    from jobwise.investigate.scripts import secrets_of

    knowledge = with_good_run(knowledge or load_knowledge(), evidence)
    if isinstance(evidence, ArrayEvidence):
        found = diagnose_array(evidence, knowledge)
    else:
        evidence = with_own_output(evidence)
        found = diagnose(evidence, knowledge)
    return secrets_of(evidence, found).hide_in(found)


def load(
    path: str, program: str | None = None, knowledge: "Knowledge | None" = None
) -> Evidence | ArrayEvidence:
    """Read a record folder, a bundle, a core file of `program`, or logs."""
    shown, start = as_text(os.fsencode(path)), b""
    try:
        if path != "-" and glob.glob("record-*.json", root_dir=path):
            from jobwise.investigate.records import read_record

            return read_record(path)
        if path != "-" and os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as file:
                start = file.read(len(_ELF))
    except OSError as error:
        raise InvalidRequest(f"Cannot read {shown}: {error.strerror}.") from error
    if start.startswith(_ZIP):
        from jobwise.investigate.bundle.archive import read_bundle

        return read_bundle(path)
    if start == _ELF:
        return _core_evidence(path, program)
    from jobwise.investigate.logs.loading import load_logs

    return load_logs([path], knowledge)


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
