"""Writes the directives that ask PBS Pro for a job."""

import math

from jobwise.dialects.sheet import (
    AFTER,
    Sheet,
    array_text,
    hours_minutes_seconds,
    limit_text,
    mebibytes,
    shell_word,
)
from jobwise.model.job.arrays import Array
from jobwise.model.job.spec import Dependency


def write_directives(sheet: Sheet) -> None:
    spec = sheet.spec
    _size(sheet)
    _files(sheet)
    sheet.add_variables()
    if after := sheet.dependency_words(_dependency):
        sheet.add(f"-W depend={','.join(after)}")
    if spec.umask is not None:
        sheet.add(f"-W umask={spec.umask:03o}")
    if spec.warning:
        sheet.lose("a warning signal before the time limit")
    if spec.hold:
        sheet.add("-h")
    sheet.add_site("-q ", "-A ")


def _size(sheet: Sheet) -> None:
    resources = sheet.spec.resources
    if name := sheet.name(r"[^A-Za-z0-9_.+-]|^[.+-]"):
        sheet.add(f"-N {name}")
    ranks, cpus = sheet.ranks_per_node(), sheet.cpus_per_node()
    chunks = resources.nodes or resources.ranks or 1
    select = [str(chunks), f"ncpus={cpus}", f"mpiprocs={ranks}"]
    if memory := resources.memory or (resources.memory_per_cpu or 0) * cpus:
        select.append(f"mem={mebibytes(memory)}mb")
    if gpus := math.ceil(resources.gpus) or resources.gpus_per_rank * ranks:
        select.append(f"ngpus={gpus}")
    sheet.add(f"-l select={':'.join(select)}")
    if chunks * ranks != (resources.ranks or 1):
        sheet.lose(f"{resources.ranks} ranks on {chunks} nodes, so it reserves {chunks * ranks}")
    if not resources.nodes and chunks > 1 and (resources.memory or resources.gpus):
        sheet.lose("memory or GPUs for each node when any number may serve, so each rank has them")
    place = ["scatter" if resources.nodes else "free"] if chunks > 1 else []
    if resources.exclusive:
        place.append("exclhost")
    if place:
        sheet.add(f"-l place={':'.join(place)}")
    if resources.time_limit:
        sheet.add(f"-l walltime={hours_minutes_seconds(resources.time_limit)}")


def _files(sheet: Sheet) -> None:
    spec = sheet.spec
    if array := sheet.array(least=0, one_range=True):
        first, last, step = array.ranges[0]
        # PBS Pro wants the end above the start, even for one task.
        last, step = (last, step) if last > first else (first + 1, 2)
        sheet.add(f"-J {array_text(Array(((first, last, step),)))}{limit_text(array)}")
    directory = sheet.directory()  # PBS Pro starts at home, and has no directive to change that
    if not directory:
        sheet.prologue.append('cd "$PBS_O_WORKDIR" || exit')
    elif spec.cwd != spec.submitter.env.get(b"HOME"):
        sheet.prologue.append(f"cd {shell_word(directory)} || exit")
    sheet.starts_elsewhere = bool(directory)
    stdout, stderr, joined = sheet.stream_words({"a": "^array_index^"}, r"[$:^]", appends=False)
    sheet.directives += [
        f"{flag} {word}" for flag, word in (("-o", stdout), ("-e", stderr)) if word
    ]
    if joined:
        sheet.add("-j oe")
    sheet.add_stdin(None, {}, "")


def _dependency(wanted: Dependency) -> str | None:
    task = "" if wanted.index is None else f"[{wanted.index}]"
    return None if wanted.name or wanted.paired else f"{AFTER[wanted.until]}:{wanted.job}{task}"
