"""Gives a converted script the variables, and the `srun`, of the scheduler it was written for."""

import os
import re
from collections.abc import Iterator

from jobwise.dialects.description import ScriptRules, describe
from jobwise.dialects.sheet import Sheet, shell_word
from jobwise.model.job.spec import JobSpec

# With these in its environment, mpirun would take itself to be under the old scheduler.
_FOR_THE_SHELL_ALONE = ("job_id", "node_list")
_PLAIN_SRUN = re.compile(r"\bsrun(?=[ \t]+[^-\s\\])")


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
    _, last, step = spec.array.bounds if spec.array else (None, None, None)
    values: dict[str, object] = {
        "job_name": spec.name,
        "queue": spec.site.queue or "default",
        "cpus": wanted.cpus,
        "ranks": wanted.total_ranks,
        "node_count": wanted.nodes,
        "node": sheet.cpus_per_node(),
        "job": wanted.total_cpus,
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
    if wanted.nodes == 1:
        hosts = f'yes "$(uname -n)" | head -n {wanted.total_ranks}'
    else:
        hosts = sheet.rules.host_of_each_rank
    if not name.endswith("FILE"):
        return f"$({hosts} | {shape})"
    return f'$(mktemp); {hosts} | {shape} > "${name}"'


def _code(spec: JobSpec) -> str:
    lines = os.fsdecode(spec.script.text if spec.script else b"").split("\n")
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))
