"""Gives a converted script the variables, and the `srun`, of the scheduler it was written for."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from jobwise.dialects.description import ScriptRules, describe
from jobwise.dialects.sheet import Sheet, shell_word
from jobwise.model.job.spec import JobSpec

# With these in its environment, mpirun would take itself to be under the old scheduler.
_FOR_THE_SHELL_ALONE = ("job_id", "node_list")
# With no options, and where the shell itself looks the name up.
_PLAIN_SRUN = re.compile(r"(?m)(?:^|[;&|(]|\b(?:do|then|else))[ \t]*srun(?=[ \t]+[^-\s\\])")


def used_names(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """Each of its own scheduler's variables that the script uses, with the meaning.

    A program may read its task's index itself, so an array always gets that.
    """
    if not ((rules := _old_rules(spec)) and spec.script):
        return
    words = set(re.findall(r"\w+", _code(spec)))
    meanings: dict[str, str] = {}
    for meaning, names in rules.names._asdict().items():
        for name in names.split():
            # A count of slots means ranks in a job that has several, and otherwise threads.
            if name not in meanings or not spec.resources.ranks:
                meanings[name] = meaning
    for name, meaning in meanings.items():
        if name in words or (meaning == "task_index" and spec.array):
            yield name, meaning


def known_value(sheet: Sheet, name: str, meaning: str) -> str | None:
    """Its value, if that follows from the request."""
    spec, wanted = sheet.spec, sheet.spec.resources
    first, last, step = spec.array.bounds if spec.array else (None, None, None)
    values: dict[str, object] = {
        "job_name": spec.name,
        "queue": spec.site.queue or "default",
        "cpus": wanted.cpus,
        "ranks": wanted.total_ranks,
        "node_count": wanted.nodes,
        "node": sheet.cpus_per_node(),
        "job": wanted.total_cpus,
        "first_index": first,
        "task_count": len(spec.array) if spec.array else None,
        "last_index": last,
        "index_step": step,
    }
    rules = _old_rules(spec)
    value = values.get(rules.cpu_counts.get(name, meaning) if rules else meaning)
    return None if value is None else str(value)


def task_suffix(spec: JobSpec, name: str, index: str) -> str:
    """For an id that differs from task to task, as scripts name their folders by it."""
    rules = _old_rules(spec)
    return f"_{index}" if spec.array and rules and name in rules.task_ids else ""


def with_slots_as_ranks(spec: JobSpec) -> JobSpec:
    """Where a job has only slots, its mpirun may fill them. Slurm's would refuse to."""
    rules, wanted = _old_rules(spec), spec.resources
    if not (rules and rules.lists_each_cpu and re.search(r"\bmpi(?:run|exec)\b", _code(spec))):
        return spec
    if wanted.ranks or wanted.cpus == 1:
        return spec
    return replace(spec, resources=replace(wanted, ranks=wanted.cpus, cpus=1))


def _old_rules(spec: JobSpec) -> ScriptRules | None:
    return describe(spec.dialect).script if spec.dialect else None


def define(sheet: Sheet, *, is_inline: bool) -> None:
    """Adds them to the prologue. `is_inline`: the script's commands follow in the same shell."""
    spec, theirs = sheet.spec, sheet.rules.names._asdict()
    values = {meaning: f'"${names.split()[0]}"' for meaning, names in theirs.items() if names}
    values["task_index"] = f'"{sheet.index}"'
    for name, meaning in used_names(spec):
        if meaning == "node_list":
            value = _node_list(sheet, name)
        elif meaning == "job_id":
            value = f'"{sheet.job_id}{task_suffix(spec, name, sheet.index)}"'
        elif known := known_value(sheet, name, meaning):
            value = shell_word(known)
        else:
            value = values.get(meaning) if spec.array or "index" not in meaning else None
        if value:
            is_exported = not is_inline or meaning not in _FOR_THE_SHELL_ALONE
            sheet.prologue.append(f"{'export ' * is_exported}{name}={value}")
            sheet.defined.add(name)
    threads = spec.env.get(b"OMP_NUM_THREADS", b"")
    if spec.dialect and describe(spec.dialect).sets_thread_count and threads.isdigit():
        sheet.prologue.append(f"export OMP_NUM_THREADS={int(threads)}")
    code = _code(spec)
    if is_inline and 0 < len(_PLAIN_SRUN.findall(code)) == len(re.findall(r"\bsrun\b", code)):
        ranks = spec.resources.total_ranks
        sheet.prologue.append(f'srun() {{ {f"mpirun -np {ranks} " * (ranks > 1)}"$@"; }}')
        sheet.defined.add("srun")


def _node_list(sheet: Sheet, name: str) -> str | None:
    rules = _old_rules(sheet.spec)
    if not (rules and (shape := rules.host_formats.get(name))):
        return None
    wanted = sheet.spec.resources
    lines = wanted.total_cpus if rules.lists_each_cpu else wanted.total_ranks
    if wanted.nodes == 1:
        hosts = f'yes "{sheet.rules.own_host}" | head -n {lines}'
    else:
        hosts = sheet.rules.host_of_each_rank
    if not name.endswith("FILE"):
        return f"$({hosts} | {shape})"
    return f'$(mktemp); {hosts} | {shape} > "${name}"'


def _code(spec: JobSpec) -> str:
    lines = os.fsdecode(spec.script.text if spec.script else b"").split("\n")
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))
