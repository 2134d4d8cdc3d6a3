"""The folder that `record` leaves: one JSON file for each run, beside its small cores."""

import glob
import os

import msgspec
from msgspec.structs import replace

from jobwise.context.capture import capture
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, with_cores_in
from jobwise.model.text import as_text
from jobwise.model.units import MIB, format_size
from jobwise.system import procfs
from jobwise.system.files import write_private

FORMAT = 1
MAX_RECORD_SIZE = 64 * MIB


class _RecordHeader(Value, frozen=True):
    format: int


class _Record(_RecordHeader, frozen=True):
    evidence: Evidence
    launch: str | None = None  # shared by the ranks that were started together


def write_record(
    folder: str, evidence: Evidence, launch: str | None = None, name: str | None = None
) -> None:
    """Writes a record, by default under a new name, so that a job's ranks can share a folder."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    path = f"{folder}/record-{name or os.urandom(6).hex()}.json"
    write_private(path, msgspec.json.encode(_Record(FORMAT, evidence, launch)))


def read_record(folder: str, launch: str | None = None, *, compare: bool = True) -> Evidence:
    """The latest run, or the ranks of `launch`. With `compare`, this shell is its submitter."""
    shown = as_text(os.fsencode(folder))
    names = glob.glob("record-*.json", root_dir=folder)
    records = [one for name in names if (one := _read(os.path.join(folder, name))).evidence.steps]
    if not records:
        os.listdir(folder)  # says so if the folder is another user's
        raise InvalidRequest(f"{shown} holds no record.", "`jobwise record` makes one.")
    last = max(records, key=lambda record: record.evidence.steps[0].started_at or 0)
    launch, latest = launch or last.launch, last.evidence.steps[0].started_at or 0
    runs = [record.evidence for record in records if record.launch == launch] or [last.evidence]
    together = [run for run in runs if launch or (run.steps[0].ended_at or 0) >= latest]
    together.sort(key=lambda run: (run.steps[0].exit_code == 0, run.steps[0].ended_at))
    first = (together or runs)[0]
    steps = tuple(with_cores_in(folder, step) for run in together or [first] for step in run.steps)
    shell = None
    if compare and os.path.exists("/proc/self") and (context := steps[0].context):
        programs = [os.fsencode(program.name) for program in context.programs]
        shell = capture(first.argv, context.cwd, procfs.environment("self"), programs=programs)
    return replace(first, folder=shown, steps=steps, submitter=shell)


def _read(path: str) -> _Record:
    shown = as_text(os.fsencode(path))
    with open(path, "rb") as file:
        data = file.read(MAX_RECORD_SIZE + 1)
    if len(data) > MAX_RECORD_SIZE:
        raise InvalidRequest(f"{shown} is over the limit of {format_size(MAX_RECORD_SIZE)}.")
    try:
        if msgspec.json.decode(data, type=_RecordHeader).format > FORMAT:
            raise InvalidRequest(f"{shown} was written by a newer jobwise.", "Upgrade to read it.")
        return msgspec.json.decode(data, type=_Record)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"{shown} is damaged: {error}.") from error
