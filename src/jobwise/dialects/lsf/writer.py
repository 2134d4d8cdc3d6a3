"""Writes the directives that ask LSF for a job."""

import math
import re

from jobwise.dialects.sheet import Sheet, array_text, limit_text, mebibytes
from jobwise.model.job.spec import Dependency

CONDITIONS = {"completed": "done", "ended": "ended", "failed": "exit", "started": "started"}


def write_directives(sheet: Sheet) -> None:
    spec = sheet.spec
    _size(sheet)
    _files(sheet)
    everything, items = sheet.exports()
    if items or not everything:
        listed = ",".join(["all", *items] if everything else items) or "none"
        sheet.add(f'-env "{listed}"')
    if after := sheet.dependency_words(_dependency):
        sheet.add('-w "' + " && ".join(after) + '"')
    if warning := spec.warning:
        sheet.directives += [f"-wa {warning.name}", f"-wt {math.ceil(warning.lead / 60) or 1}"]
    if spec.hold:
        sheet.add("-H")
    sheet.add_site("-q ", "-P ")
    sheet.add_umask()


def _size(sheet: Sheet) -> None:
    spec, resources = sheet.spec, sheet.spec.resources
    name = sheet.name(r"[^\w .+-]|^(?=[ -])")
    if array := sheet.array(least=1, one_range=False):
        name = name or re.sub(r"[^\w.]", "_", spec.name)
        sheet.add(f'-J "{name}[{array_text(array)}]{limit_text(array)}"')
    elif name:
        sheet.add(f"-J {sheet.word(name)}")
    sheet.add(f"-n {resources.total_cpus}")
    on_node = sheet.cpus_per_node()
    if resources.nodes:
        sheet.add('-R "span[hosts=1]"' if resources.nodes == 1 else f'-R "span[ptile={on_node}]"')
    if resources.cpus > 1 and resources.ranks:
        sheet.lose(f"{resources.cpus} CPUs for each rank: every CPU is a slot")
    if resources.memory_per_cpu:
        sheet.add(f'-R "rusage[mem={mebibytes(resources.memory_per_cpu)}MB]"')
    elif resources.memory:
        sheet.add(f'-R "rusage[mem={mebibytes(resources.memory)}MB/host]"')
    if resources.gpus:
        sheet.add(f'-gpu "num={math.ceil(resources.gpus)}"')
    elif resources.gpus_per_rank:
        sheet.add(f'-gpu "num={resources.gpus_per_rank}/task"')
    if resources.time_limit:
        minutes = math.ceil(resources.time_limit / 60)
        sheet.add(f"-W {minutes // 60}:{minutes % 60:02}")
    if resources.exclusive:
        sheet.add("-x")


def _files(sheet: Sheet) -> None:
    spec = sheet.spec
    if directory := sheet.directory_word():
        sheet.add(f"-cwd {directory}")
    spellings, special = {"j": "%J", "a": "%I"}, r"[%$]"
    stdout, stderr, _ = sheet.stream_words(spellings, special, always=True)
    if stdout:
        sheet.add(f"{'-o' if spec.append_stdout else '-oo'} {stdout}")
    if stderr:
        sheet.add(f"{'-e' if spec.append_stderr else '-eo'} {stderr}")
    sheet.add_stdin("-i ", spellings, special)


def _dependency(wanted: Dependency) -> str | None:
    task = "[*]" if wanted.paired else "" if wanted.index is None else f"[{wanted.index}]"
    if wanted.name and not re.fullmatch(r"[\w.*-]+", wanted.name):
        return None
    job = f"'{wanted.name}{task}'" if wanted.name else f"{wanted.job}{task}"
    return f"{CONDITIONS[wanted.until]}({job})"
