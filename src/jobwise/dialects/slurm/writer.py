"""Writes the directives that ask Slurm for a job."""

import math

from jobwise.dialects.sheet import (
    AFTER,
    Sheet,
    array_text,
    hours_minutes_seconds,
    limit_text,
    mebibytes,
)
from jobwise.model.job.spec import Dependency, JobSpec


def write_directives(sheet: Sheet) -> None:
    spec = sheet.spec
    _size(sheet)
    _files(sheet)
    everything, items = sheet.exports()
    if items or not everything:
        sheet.add("--export=" + (",".join(["ALL", *items] if everything else items) or "NONE"))
    if not everything and spec.dialect not in (None, "slurm") and spec.resources.total_ranks > 1:
        sheet.prologue.append("export SLURM_EXPORT_ENV=ALL")  # or mpirun's steps get no PATH
    if after := sheet.dependency_words(lambda one: _dependency(spec, one)):
        sheet.add(f"--dependency={','.join(after)}")
    if warning := spec.warning:
        whom = "B:" if warning.script_only else ""
        sheet.add(f"--signal={whom}{warning.name}@{math.ceil(warning.lead)}")
    if spec.hold:
        sheet.add("--hold")
    sheet.add_site("--partition=", "--account=")
    sheet.add_umask()


def _size(sheet: Sheet) -> None:
    resources = sheet.spec.resources
    if name := sheet.name(r"[\x00-\x1f\x7f]"):
        sheet.add(f"--job-name={sheet.word(name) or 'job'}")
    counts = {
        "nodes": resources.nodes,
        "ntasks": resources.ranks or 1,
        "ntasks-per-node": resources.ranks_per_node,
        "cpus-per-task": resources.cpus,
        "mincpus": resources.spare_cpus and sheet.cpus_per_node(),
    }
    sheet.directives += [f"--{flag}={count}" for flag, count in counts.items() if count]
    if gpus := resources.gpus_per_rank or math.ceil(resources.gpus):
        each = "task" if resources.gpus_per_rank else "node"
        word = sheet.word(f"{resources.gpu_type}:{gpus}") if resources.gpu_type else None
        sheet.add(f"--gpus-per-{each}={word or gpus}")
    if resources.memory_per_cpu:
        sheet.add(f"--mem-per-cpu={mebibytes(resources.memory_per_cpu)}M")
    elif resources.memory:
        sheet.add(f"--mem={mebibytes(resources.memory)}M")
    if resources.time_limit:
        sheet.add(f"--time={hours_minutes_seconds(resources.time_limit)}")
    if resources.exclusive:
        sheet.add("--exclusive")


def _files(sheet: Sheet) -> None:
    spec = sheet.spec
    if array := spec.array:
        sheet.add(f"--array={array_text(array)}{limit_text(array)}")
    if directory := sheet.directory_word():
        sheet.add(f"--chdir={directory}")
    spellings = {"j": "%{}A" if array else "%{}j", "a": "%{}a", "J": "%{}j", "%": "%%"}
    spellings |= {"x": "%x", "u": "%u", "N": "%N"}
    special = r"\\|^(?i:none)$"
    stdout, stderr, _ = sheet.stream_words(spellings, special)
    sheet.directives += [f"--{f}={w}" for f, w in (("output", stdout), ("error", stderr)) if w]
    if spec.append_stdout:
        sheet.add("--open-mode=append")
    sheet.add_stdin("--input=", spellings, special)


def _dependency(spec: JobSpec, wanted: Dependency) -> str | None:
    if wanted.name:
        return "singleton" if (wanted.name, wanted.until) == (spec.name, "ended") else None
    kind = "aftercorr" if wanted.paired else AFTER[wanted.until]
    return f"{kind}:{wanted.job}" + ("" if wanted.index is None else f"_{wanted.index}")
