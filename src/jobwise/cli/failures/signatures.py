"""`jobwise signatures`."""

import os
from pathlib import Path

import click

from jobwise.cli.terminal import say
from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.rules.output.quoting import quoted
from jobwise.diagnosis.signatures.format import BadSignature, Signature
from jobwise.diagnosis.signatures.library import (
    built_in,
    counters_among,
    load_library,
    read_signature_file,
    signature_files,
    with_own,
)
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.logs.loading import read_job
from jobwise.investigate.scripts import secrets_of
from jobwise.model.failure.clues import Role
from jobwise.model.failure.evidence import Evidence
from jobwise.model.pool.settings import signature_folders
from jobwise.model.text import counted, one_line
from jobwise.render.explanation import explanation_text

MOST_SHOWN = 3  # matches of one signature


@click.command("signatures")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=Path)
@click.option("--on", "log", metavar="LOG", help="Show what they match in this log.")
def command(files: tuple[Path, ...], log: str | None) -> None:
    """Check your own signatures, and try them on a log.

    A signature tells `why` what a program's message means. Without FILE, those that `why` reads
    are checked. The exit status is 2 if a file has a mistake, and 1 if nothing matches the log.

    \b
    Examples:
      jobwise signatures
      jobwise signatures tide.toml --on run.log
    """
    own: list[Signature] = []
    mistakes = 0
    for path in files or signature_files(os.environ):
        try:
            own += (found := read_signature_file(path))
            print(one_line(f"{path}: {counted(len(found), 'signature')}"))
        except BadSignature as error:
            mistakes += 1
            say(f"{error} {error.hint or ''}".strip())
    if mistakes:
        raise SystemExit(2)
    if not own:
        folders = ", ".join(signature_folders(os.environ))
        print(
            f"Only the {len(built_in().signatures):,} built-in signatures. Add yours in {folders}"
        )
    if log is not None and not _try(own, log):
        raise SystemExit(1)


def _try(own: list[Signature], log: str) -> bool:
    knowledge = Knowledge(with_own(tuple(own), load_library()))
    evidence = Evidence(log=read_job(LoggedJob(log, (log,)), knowledge, [log]))
    clues = secrets_of(evidence).hide_in(evidence.log.clues if evidence.log else ())
    ids = dict.fromkeys([each.id for each in own] or (x.signature for x in clues if x.signature))
    for name in (x for x in ids if all(y.id != x for y in own if y.role == Role.PROGRESS)):
        matches = [clue for clue in clues if clue.signature == name]
        print(one_line(f"{name}: {'matches' if matches else 'matches nothing'}"))
        for line in quoted(*matches[:MOST_SHOWN]):
            print(f"  > {one_line(line)}")
    progress = evidence.log.progress if evidence.log and counters_among(own) else None
    if counters_among(own):
        print(one_line(f"Progress: {progress.text if progress else 'none is found'}"))
    print(f"\n{explanation_text(explanation(evidence, knowledge))}")
    return bool(progress) or any(clue.signature in ids for clue in clues)
