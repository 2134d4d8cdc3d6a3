"""From a path or from evidence to a diagnosis."""

import os

from jobwise.model.diagnosis import Diagnosis
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import ArrayEvidence, Evidence, Step, Waiting
from jobwise.model.secrets import Secrets
from jobwise.model.spec import JobSpec
from jobwise.model.text import as_text, counted
from jobwise.model.units import format_size

_ELF, _ZIP = b"\x7fELF", b"PK"


def explanation(evidence: Evidence | ArrayEvidence) -> Diagnosis:
    """With every secret that the evidence knows of hidden, whichever rule quoted it."""
    from jobwise.diagnosis.engine import diagnose, diagnose_array
    from jobwise.investigate.bundle_privacy import contexts_of, tasks_of

    found = diagnose_array(evidence) if isinstance(evidence, ArrayEvidence) else diagnose(evidence)
    contexts = (context for task in tasks_of(evidence) for context in contexts_of(task))
    return Secrets(*(context.env for context in contexts)).hide_in(found)


def load(path: str, program: str | None = None) -> Evidence | ArrayEvidence:
    """Read a record folder, a bundle, or a core file of `program`."""
    shown = as_text(os.fsencode(path))
    try:
        if os.path.isdir(path):
            from jobwise.investigate.records import read_record

            return read_record(path)
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            start = file.read(len(_ELF)) or b""
    except OSError as error:
        raise InvalidRequest(f"Cannot read {shown}: {error.strerror}.") from error
    if start.startswith(_ZIP):
        from jobwise.investigate.bundle import read_bundle

        return read_bundle(path)
    if start == _ELF:
        return _core_evidence(path, program)
    raise InvalidRequest(
        f"{shown} is not a record folder, a bundle or a core file.",
        "Run the command under `jobwise record --` to get a record.",
    )


def misfit_text(spec: JobSpec, largest: Waiting) -> str:
    """Why no node can run the job."""
    wanted, cpus = spec.resources, largest.cpus or 0
    if wanted.total_cpus > cpus:
        return (
            f"The job asks for {counted(wanted.total_cpus, 'CPU')} and the largest node has "
            f"{cpus}, so it can never start. Ask for fewer, or share the CPUs with "
            f"`jobwise server start --cpus {wanted.total_cpus}`."
        )
    return (
        f"The job asks for {format_size(wanted.memory or 0)} of memory and the largest node has "
        f"{format_size(largest.memory or 0)}, so it can never start. Ask for less."
    )


def _core_evidence(path: str, program: str | None) -> Evidence:
    from jobwise.model.trace import Trace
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
