"""A zip file with what a support list would ask for, which `why` can read on another machine.

People read its text files. jobwise reads only evidence.json, never unpacks anything, and treats
it as a stranger's data. Neither holds a secret or anything from the program's memory.
"""

import io
import os
import re
import time
import zipfile
import zlib

import msgspec

from jobwise.investigate.bundle import text
from jobwise.investigate.bundle.privacy import Censor, tasks_of, without_values
from jobwise.investigate.scripts import script_of, secrets_of
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.secrets.hiding import Secrets
from jobwise.model.text import as_text, printable
from jobwise.model.units import MIB, format_size
from jobwise.system.files import write_private

FORMAT = "jobwise-bundle"
VERSION = 1  # rises only when an older jobwise would misread the evidence
EVIDENCE_FILE = "evidence.json"
MAX_SIZE = 64 * MIB  # of the zip file, and of the evidence inside it


class _BundleHeader(Value, frozen=True):
    format: str
    version: int


class _Contents(_BundleHeader, frozen=True):
    written_by: str = ""
    evidence: Evidence | None = None
    array: GroupedEvidence | None = None


def write_bundle(evidence: Evidence | GroupedEvidence, path: str, *, explanation: str) -> None:
    _check_replaceable(path)
    secrets = secrets_of(evidence)
    shared = Censor(evidence, secrets, explanation).evidence
    # The explanation may show a value as it was, or with a secret inside it hidden.
    explanation = without_values(explanation, evidence, secrets.hide_in(evidence))
    explanation = secrets.hide(explanation).rstrip() + "\n"
    texts = {"README.txt": text.README, "explanation.txt": explanation}
    for task, script in zip(tasks_of(shared), map(script_of, tasks_of(evidence)), strict=True):
        folder = "" if task is shared else f"task-{_file_name(task.job or '')}/"
        texts.update({folder + name: text for name, text in text.files(task).items()})
        if script:
            name = _file_name(secrets.hide(as_text(os.path.basename(script[0]))))
            texts[f"{folder}script/{name}"] = secrets.hide(as_text(script[1]))
    contents = _Contents(
        FORMAT,
        VERSION,
        text.jobwise_version(),
        evidence=shared if isinstance(shared, Evidence) else None,
        array=shared if isinstance(shared, GroupedEvidence) else None,
    )
    members = {name: printable(text).encode() for name, text in texts.items()}
    members[EVIDENCE_FILE] = msgspec.json.encode(contents)
    try:
        write_private(path, _zipped(members))
    except OSError as error:
        raise InvalidRequest(f"Cannot write the bundle {path}: {error.strerror}.") from error


def read_bundle(path: str) -> Evidence | GroupedEvidence:
    data = _evidence_file(path)
    try:
        header = msgspec.json.decode(data, type=_BundleHeader)
    except (ValueError, RecursionError) as error:
        raise _not_ours(path) from error
    if header.format != FORMAT:
        raise _not_ours(path)
    if header.version > VERSION:
        raise InvalidRequest(
            f"{path} was made by a newer jobwise (bundle format {header.version}; this one reads "
            f"up to {VERSION}).",
            "Upgrade jobwise, or unzip it and read explanation.txt.",
        )
    try:
        contents = msgspec.json.decode(data, type=_Contents)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from error
    if (evidence := contents.evidence or contents.array) is None:
        raise _damaged(path, "it holds no evidence")
    # Whoever made it, nothing in it may point at a core file on this machine.
    return Censor(evidence, Secrets(evidence)).evidence


def _check_replaceable(path: str) -> None:
    """`--bundle` is easily taken for an input, or followed by the name of a log or a core."""
    if os.path.isfile(path) and os.path.getsize(path):
        try:
            _evidence_file(path)
        except InvalidRequest as error:
            raise InvalidRequest(
                f"{path} exists and is not a bundle, so it was left as it is.",
                "Give --bundle the name of a new file, such as job.zip.",
            ) from error


def _zipped(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            member = zipfile.ZipInfo(name, time.localtime()[:6])
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _evidence_file(path: str) -> bytes:
    too_large = InvalidRequest(
        f"{path} is too large for a bundle: the limit is {format_size(MAX_SIZE)}, unpacked."
    )
    try:
        if os.path.getsize(path) > MAX_SIZE:
            raise too_large
        with zipfile.ZipFile(path) as archive:
            # One that was unpacked, looked through and packed again has gained a folder.
            members = [m for m in archive.infolist() if m.filename.split("/")[-1] == EVIDENCE_FILE]
            if not members:
                raise _not_ours(path)
            if len(members) > 1:
                raise InvalidRequest(f"{path} holds {len(members)} bundles.", "Zip each by itself.")
            if members[0].file_size > MAX_SIZE:
                raise too_large
            if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # The other methods are unpacked without a bound.
                raise _damaged(path, "it was packed again with a method other than deflate")
            with archive.open(members[0]) as file:
                return file.read(MAX_SIZE)
    except InvalidRequest:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise _damaged(path, str(error) or "it ends too soon") from error
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from error


def _not_ours(path: str) -> InvalidRequest:
    return InvalidRequest(
        f"{path} is a zip file, but not a jobwise bundle.",
        "Make one with: jobwise why ID --bundle FILE.zip",
    )


def _damaged(path: str, reason: str) -> InvalidRequest:
    return InvalidRequest(f"Cannot read the bundle {path}: {reason}.", "Ask for it again.")


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", name, flags=re.ASCII)[:100] or "_"
