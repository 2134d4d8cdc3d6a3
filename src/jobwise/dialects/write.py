"""Writes a job as a file of any dialect, and lists what that dialect cannot express."""

import os
import re
import shlex
from importlib import import_module
from typing import NamedTuple

import msgspec

from jobwise.dialects import old_names, source
from jobwise.dialects.description import describe, needing_attention
from jobwise.dialects.htcondor.writer import procs_as_commands, write_submit_file
from jobwise.dialects.placing import placement_flags
from jobwise.dialects.script import PREFIXES, directives, is_read, language_of
from jobwise.dialects.sheet import Sheet, shell_word
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import JobFile
from jobwise.model.job.spec import Dialect, JobSpec, SiteRequest

_BOURNE_SHELL = re.compile(r"(?:\S*/env )?(\S*/)?((?:ba|k|z|da)?sh)(?: -([a-z]+)| --login)?")


class Converted(NamedTuple):
    text: bytes
    losses: tuple[str, ...] = ()  # sentences
    variables: tuple[str, ...] = ()  # sentences on names in the script's body


def convert(file: JobFile, dialect: Dialect) -> Converted:
    """As `write`, for another cluster: its queues have other names, and nothing goes unsaid."""
    spec = file.accepted()
    if not file.counted:
        raise InvalidRequest(
            "The file's jobs come from a command, which is not run here.",
            "Save its output, and name that file instead.",
        )
    if spec.dialect == dialect:
        return Converted(spec.script.text) if spec.script else write(spec, dialect)
    spec = old_names.with_slots_as_ranks(spec)
    written = write(
        msgspec.structs.replace(spec, site=SiteRequest(None, spec.site.account)), dialect
    )
    # Whatever the reader noted is missing from the spec, and so from the new file.
    account = f"The account {source.shown(spec.site.account or '')} "
    unread = [
        str(problem).replace("has no effect here", "is left out").partition(": jobwise")[0]
        for problem in file.problems
        if not problem.message.startswith((account, "accounting_group "))
    ]
    return written._replace(losses=(*written.losses, *(line.rstrip(".") + "." for line in unread)))


def write(spec: JobSpec, dialect: Dialect) -> Converted:
    sheet = Sheet(spec, dialect)
    text = _write_script(sheet) if dialect in PREFIXES else _write_submit_file(sheet)
    variables: tuple[str, ...] = ()
    if spec.script and spec.dialect and spec.dialect != dialect:
        script, ranks = os.fsdecode(spec.script.text), spec.resources.ranks or 1
        variables = tuple(needing_attention(script, spec.dialect, dialect, ranks, sheet.defined))
    return Converted(os.fsencode(text), tuple(sheet.losses), variables)


def _write_submit_file(sheet: Sheet) -> str:
    text = write_submit_file(sheet)
    if sheet.spec.dialect != sheet.dialect:
        for loss in placement_flags(sheet.spec, sheet.dialect).losses.values():
            sheet.lose(loss)
    return text


def _write_script(sheet: Sheet) -> str:
    write_directives = import_module(f"jobwise.dialects.{sheet.dialect}.writer").write_directives
    if sheet.spec.condor and sheet.spec.condor.batches:
        shebang, body = "/bin/sh", procs_as_commands(sheet, write_directives)
    else:
        write_directives(sheet)
        shebang, body = _body(sheet)
    spec = sheet.spec
    if spec.retries:
        sheet.lose(f"the {spec.retries} retries")
    if spec.container:
        sheet.lose("its container")
    if spec.dialect != sheet.dialect:
        flags, losses = placement_flags(spec, sheet.dialect)
        for flag in flags:
            sheet.add(" ".join(word if word[0] == "-" else shlex.quote(word) for word in flag))
        names = spec.resources.only_on or spec.resources.including or spec.resources.features
        if spec.dialect and flags and names:
            sheet.remark("Nodes and features keep their names: check that this cluster has them.")
        if spec.dialect and spec.resources.gpu_type and "gpus" not in losses:
            sheet.remark("The type of GPU keeps its name: check that this cluster calls it so.")
        for loss in losses.values():
            sheet.lose(loss)
    if sheet.rules.ignores_shebang:
        sheet.add(f"-S {shebang.split()[0]}")
    if spec.dialect == sheet.dialect:
        sheet.directives += [line for line in spec.site.directives if line.isprintable()]
    header = [f"{PREFIXES[sheet.dialect]} {directive}" for directive in sheet.directives]
    prologue = [*sheet.prologue, ""] if sheet.prologue else []
    return "\n".join([f"#!{shebang}", *header, "", *prologue, *body]).rstrip("\n") + "\n"


def _body(sheet: Sheet) -> tuple[str, list[str]]:
    """The interpreter, and the lines that follow the prologue."""
    spec = sheet.spec
    words = list(map(os.fsdecode, spec.argv))
    if not spec.script:
        return "/bin/sh", [f"exec {' '.join(map(shell_word, words))}"]
    interpreter = list(map(os.fsdecode, spec.script.interpreter))
    shebang = " ".join(interpreter)
    shell = _BOURNE_SHELL.fullmatch(shebang)
    if spec.dialect != sheet.dialect:
        old_names.define(sheet, is_inline=bool(shell))
    needs_path = sheet.rules.ignores_shebang and len(interpreter) > 1
    if not shell and (sheet.prologue or words[1:] or needs_path):
        # Only a Bourne shell can run the prologue, so it starts the original.
        words[0] = os.path.join(os.fsdecode(spec.submitter.cwd), words[0])
        sheet.remark(f"The new file starts {words[0]}, which must stay where it is.")
        return "/bin/sh", [f"exec {' '.join(map(shell_word, [*interpreter, *words]))}"]
    if shell and needs_path:
        shebang = (shell[1] or "/bin/") + shell[2]
        if options := (shell[3] or "").replace("l", ""):
            sheet.prologue.append(f"set -{options}")
    if words[1:]:
        sheet.prologue.append(f"set -- {' '.join(map(shell_word, words[1:]))}")
    return shebang, _without_directives(sheet, os.fsdecode(spec.script.text).split("\n"))


def _without_directives(sheet: Sheet, lines: list[str]) -> list[str]:
    old = language_of(sheet.spec.dialect) if sheet.spec.dialect in PREFIXES else None
    new = language_of(sheet.dialect)
    kept = dict(enumerate(lines, 1))
    if lines[0].startswith("#!"):
        del kept[1]
    for directive in directives(lines):
        if directive.late and not is_read(directive, new):
            continue  # a comment to the new scheduler, and perhaps part of a here-document
        if old and is_read(directive, old):
            for number in range(directive.line, directive.last_line + 1):
                del kept[number]
        else:
            kept[directive.line] = f"#{kept[directive.line].lstrip()}"
            title = describe(sheet.dialect).title
            sheet.remark(f"line {directive.line} is commented out, or {title} might obey it.")
    if sheet.rules.refuses_near_misses:
        prefix = sheet.rules.prefix
        kept = {n: f"#{line}" if line.startswith(prefix) else line for n, line in kept.items()}
    return "\n".join(kept.values()).lstrip("\n").split("\n")
