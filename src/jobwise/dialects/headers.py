"""The directives that ask Slurm, PBS Pro, Grid Engine or LSF for a job."""

import math
import os
import re
from collections.abc import Callable, Mapping

from jobwise.dialects.sheet import (
    Sheet,
    array_text,
    hours_minutes_seconds,
    mebibytes,
    shell_word,
)
from jobwise.dialects.values import ceiling
from jobwise.model.spec import Dependency, Dialect

AFTER = {"completed": "afterok", "ended": "afterany", "failed": "afternotok", "started": "after"}
CONDITIONS = {"completed": "done", "ended": "ended", "failed": "exit", "started": "started"}


def _streams(
    sheet: Sheet,
    spellings: Mapping[str, str],
    special: str,
    *,
    appends: bool | None = None,
    always: bool = False,
) -> tuple[str | None, str | None, bool]:
    """Words for stdout and stderr, and whether they are one file.

    `appends` says what the scheduler does to an existing file, if the job has no say in it.
    """
    spec = sheet.spec
    stdout, stderr = sheet.streams(always=always)
    if stdout is None or stderr is None:
        return None, None, spec.join_streams or spec.dialect is None
    words = []
    for pattern, number, append in (
        (stdout, "", spec.append_stdout),
        (stderr, "2", spec.append_stderr),
    ):
        word = sheet.path(pattern, spellings, special)
        reused = not re.search("%[0-9]*[jJ]", pattern) and pattern != os.devnull
        if not word or (reused and appends is not None and appends != append):
            sheet.redirect(number + (">>" if append else ">"), pattern)
            if stdout == stderr:
                sheet.prologue.append("exec 2>&1")
            word = os.devnull
        words.append(word)
        if stdout == stderr:
            return word, None, True
    return words[0], words[1], False


def _stdin(sheet: Sheet, flag: str | None, spellings: Mapping[str, str], special: str) -> None:
    if sheet.spec.stdin:
        pattern = os.fsdecode(sheet.spec.stdin)
        if flag and (word := sheet.path(pattern, spellings, special)):
            sheet.add(flag + word)
        else:
            sheet.redirect("<", pattern)


def _site(sheet: Sheet, queue_flag: str, account_flag: str) -> None:
    site = sheet.spec.site
    for flag, value in ((queue_flag, site.queue), (account_flag, site.account)):
        if value and (word := sheet.word(value)):
            sheet.add(flag + word)
        elif value:
            sheet.lose(f"the name {value!r}")


def _dependencies(sheet: Sheet, spell: Callable[[Dependency], str | None]) -> list[str]:
    words = []
    for wanted in sheet.spec.after:
        if word := spell(wanted):
            words.append(word)
        else:
            sheet.lose(f"the wait until job {wanted.name or wanted.job} has {wanted.until}")
    return words


def _umask(sheet: Sheet) -> None:
    if sheet.spec.umask is not None:
        sheet.prologue.append(f"umask {sheet.spec.umask:03o}")


def _slurm(sheet: Sheet) -> None:
    spec, resources, add = sheet.spec, sheet.spec.resources, sheet.add
    if name := sheet.name(r"[\x00-\x1f\x7f]"):
        add(f"--job-name={sheet.word(name) or 'job'}")
    counts = {
        "nodes": resources.nodes,
        "ntasks": resources.ranks or 1,
        "ntasks-per-node": resources.ranks_per_node,
        "cpus-per-task": resources.cpus,
        "mincpus": resources.spare_cpus and sheet.cpus_per_node(),
        "gpus-per-task": resources.gpus_per_rank,
        "gpus-per-node": not resources.gpus_per_rank and math.ceil(resources.gpus),
    }
    sheet.directives += [f"--{flag}={count}" for flag, count in counts.items() if count]
    if resources.memory_per_cpu:
        add(f"--mem-per-cpu={mebibytes(resources.memory_per_cpu)}M")
    elif resources.memory:
        add(f"--mem={mebibytes(resources.memory)}M")
    if resources.time_limit:
        add(f"--time={hours_minutes_seconds(resources.time_limit)}")
    if resources.exclusive:
        add("--exclusive")
    if array := spec.array:
        add(f"--array={array_text(array)}" + (f"%{array.limit}" if array.limit else ""))
    if directory := sheet.directory_word():
        add(f"--chdir={directory}")
    spellings = {"j": "%{}A" if array else "%{}j", "a": "%{}a", "J": "%{}j", "%": "%%"}
    spellings |= {"x": "%x", "u": "%u", "N": "%N"}
    special = r"\\|^(?i:none)$"
    stdout, stderr, _ = _streams(sheet, spellings, special)
    sheet.directives += [f"--{f}={w}" for f, w in (("output", stdout), ("error", stderr)) if w]
    if spec.append_stdout:
        add("--open-mode=append")
    _stdin(sheet, "--input=", spellings, special)
    everything, items = sheet.exports()
    if items or not everything:
        add("--export=" + (",".join(["ALL"] * everything + items) or "NONE"))

    def dependency(wanted: Dependency) -> str | None:
        if wanted.name:
            return "singleton" if (wanted.name, wanted.until) == (spec.name, "ended") else None
        kind = "aftercorr" if wanted.paired else AFTER[wanted.until]
        return f"{kind}:{wanted.job}" + ("" if wanted.index is None else f"_{wanted.index}")

    if after := _dependencies(sheet, dependency):
        add(f"--dependency={','.join(after)}")
    if warning := spec.warning:
        add(f"--signal={'B:' * warning.script_only}{warning.name}@{math.ceil(warning.lead)}")
    if spec.hold:
        add("--hold")
    _site(sheet, "--partition=", "--account=")
    _umask(sheet)


def _pbs(sheet: Sheet) -> None:
    spec, resources, add = sheet.spec, sheet.spec.resources, sheet.add
    if name := sheet.name(r"[^A-Za-z0-9_.+-]|^[.+-]"):
        add(f"-N {name}")
    ranks, cpus = sheet.ranks_per_node(), sheet.cpus_per_node()
    chunks = resources.nodes or resources.ranks or 1
    select = [str(chunks), f"ncpus={cpus}", f"mpiprocs={ranks}"]
    if memory := resources.memory or (resources.memory_per_cpu or 0) * cpus:
        select.append(f"mem={mebibytes(memory)}mb")
    if gpus := math.ceil(resources.gpus) or resources.gpus_per_rank * ranks:
        select.append(f"ngpus={gpus}")
    add(f"-l select={':'.join(select)}")
    if chunks * ranks != (resources.ranks or 1):
        sheet.lose(f"{resources.ranks} ranks on {chunks} nodes, so it reserves {chunks * ranks}")
    if not resources.nodes and chunks > 1 and (resources.memory or resources.gpus):
        sheet.lose("memory or GPUs for each node when any number may serve, so each rank has them")
    place = ["scatter" if resources.nodes else "free"] * (chunks > 1)
    if place := place + ["exclhost"] * resources.exclusive:
        add(f"-l place={':'.join(place)}")
    if resources.time_limit:
        add(f"-l walltime={hours_minutes_seconds(resources.time_limit)}")
    if array := sheet.array(least=0, one_range=True):
        first, last, step = array.ranges[0]
        # PBS Pro wants the end above the start, even for one task.
        last, step = (last, step) if last > first else (first + 1, 2)
        add(f"-J {first}-{last}" + f":{step}" * (step > 1) + f"%{array.limit}" * bool(array.limit))
    directory = sheet.directory()  # PBS Pro starts at home, and has no directive to change that
    if not directory:
        sheet.prologue.append('cd "$PBS_O_WORKDIR" || exit')
    elif spec.cwd != spec.submitter.env.get(b"HOME"):
        sheet.prologue.append(f"cd {shell_word(directory)} || exit")
    sheet.starts_elsewhere = bool(directory)
    stdout, stderr, joined = _streams(sheet, {"a": "^array_index^"}, r"[$:^]", appends=False)
    sheet.directives += [
        f"{flag} {word}" for flag, word in (("-o", stdout), ("-e", stderr)) if word
    ]
    if joined:
        add("-j oe")
    _stdin(sheet, None, {}, "")
    _variables(sheet)

    def dependency(wanted: Dependency) -> str | None:
        task = "" if wanted.index is None else f"[{wanted.index}]"
        return None if wanted.name or wanted.paired else f"{AFTER[wanted.until]}:{wanted.job}{task}"

    if after := _dependencies(sheet, dependency):
        add(f"-W depend={','.join(after)}")
    if spec.umask is not None:
        add(f"-W umask={spec.umask:03o}")
    if spec.warning:
        sheet.lose("a warning signal before the time limit")
    if spec.hold:
        add("-h")
    _site(sheet, "-q ", "-A ")


def _variables(sheet: Sheet) -> None:
    everything, items = sheet.exports()
    sheet.directives += ["-V"] * everything + [f"-v {','.join(items)}"] * bool(items)


def _gridengine(sheet: Sheet) -> None:
    spec, resources, add = sheet.spec, sheet.spec.resources, sheet.add
    if name := sheet.name(r"[^A-Za-z0-9_.+-]|^(?=[0-9.+-]|(?i:none|all|template)$)"):
        add(f"-N {name}")
    slots = resources.total_cpus
    if slots > 1:
        environment = "smp" if resources.nodes == 1 or not resources.ranks else "mpi"
        add(f"-pe {environment} {slots}")
        sheet.remark(
            f"The site names its parallel environments: check {environment} with qconf -spl."
        )
        if environment == "mpi" and (resources.nodes or resources.cpus > 1):
            sheet.lose("the number of nodes or of CPUs for each rank")
    on_node = sheet.cpus_per_node()
    if each := resources.memory_per_cpu or ceiling(resources.memory or 0, on_node):
        add(f"-l h_vmem={mebibytes(each)}M")
    if gpus := math.ceil(resources.gpus) or resources.gpus_per_rank:
        add(f"-l gpu={gpus}")
        sheet.remark("The site names its GPU resource: check gpu with qconf -sc.")
    if resources.exclusive:
        add("-l exclusive=true")
        sheet.remark("The site names its resource for whole nodes: check exclusive with qconf -sc.")
    limit, warning = resources.time_limit, spec.warning
    if limit:
        add(f"-l h_rt={hours_minutes_seconds(limit)}")
    if warning and limit and warning.name == "USR1" and warning.lead < limit:
        add(f"-l s_rt={hours_minutes_seconds(limit - warning.lead)}")
    elif warning and warning.name == "USR2":
        add("-notify")
        sheet.lose("when SIGUSR2 is sent, which the queue decides")
    elif warning:
        sheet.lose(f"SIG{warning.name} before the time limit")
    if array := sheet.array(least=1, one_range=True):
        sheet.directives += [f"-t {array_text(array)}", *[f"-tc {array.limit}"] * bool(array.limit)]
    directory = sheet.directory_word()
    add(f"-wd {directory}" if directory else "-cwd")
    spellings = {"j": "$JOB_ID", "a": "$TASK_ID", "x": "$JOB_NAME", "u": "$USER", "N": "$HOSTNAME"}
    special = r"[$:~\s]"
    stdout, stderr, joined = _streams(sheet, spellings, special, appends=True)
    sheet.directives += [
        f"{flag} {word}" for flag, word in (("-o", stdout), ("-e", stderr)) if word
    ]
    if joined:
        add("-j y")
    _stdin(sheet, "-i ", spellings, special)
    _variables(sheet)
    for wanted in spec.after:
        job = sheet.word(wanted.name or str(wanted.job))
        if job:
            add(f"-hold_jid{'_ad' * wanted.paired} {job}")
        if not job or wanted.until != "ended" or wanted.index is not None:
            sheet.lose(f"the wait until job {wanted.name or wanted.job} has {wanted.until} exactly")
    if spec.hold:
        add("-h")
    _site(sheet, "-q ", "-A ")
    _umask(sheet)


def _lsf(sheet: Sheet) -> None:
    spec, resources, add = sheet.spec, sheet.spec.resources, sheet.add
    name = sheet.name(r"[^\w .+-]|^(?=[ -])")
    if array := sheet.array(least=1, one_range=False):
        limit = f"%{array.limit}" if array.limit else ""
        name = name or re.sub(r"[^\w.]", "_", spec.name)
        add(f'-J "{name}[{array_text(array)}]{limit}"')
    elif name:
        add(f"-J {sheet.word(name)}")
    add(f"-n {resources.total_cpus}")
    on_node = sheet.cpus_per_node()
    if resources.nodes:
        add('-R "span[hosts=1]"' if resources.nodes == 1 else f'-R "span[ptile={on_node}]"')
    if resources.cpus > 1 and resources.ranks:
        sheet.lose(f"{resources.cpus} CPUs for each rank: every CPU is a slot")
    if resources.memory_per_cpu:
        add(f'-R "rusage[mem={mebibytes(resources.memory_per_cpu)}MB]"')
    elif resources.memory:
        add(f'-R "rusage[mem={mebibytes(resources.memory)}MB/host]"')
    if resources.gpus:
        add(f'-gpu "num={math.ceil(resources.gpus)}"')
    elif resources.gpus_per_rank:
        add(f'-gpu "num={resources.gpus_per_rank}/task"')
    if resources.time_limit:
        minutes = math.ceil(resources.time_limit / 60)
        add(f"-W {minutes // 60}:{minutes % 60:02}")
    if resources.exclusive:
        add("-x")
    if directory := sheet.directory_word():
        add(f"-cwd {directory}")
    spellings, special = {"j": "%J", "a": "%I"}, r"[%$]"
    stdout, stderr, _ = _streams(sheet, spellings, special, always=True)
    if stdout:
        add(f"{'-o' if spec.append_stdout else '-oo'} {stdout}")
    if stderr:
        add(f"{'-e' if spec.append_stderr else '-eo'} {stderr}")
    _stdin(sheet, "-i ", spellings, special)
    everything, items = sheet.exports()
    if items or not everything:
        listed = ",".join(["all"] * everything + items) or "none"
        add(f'-env "{listed}"')

    def dependency(wanted: Dependency) -> str | None:
        task = "[*]" if wanted.paired else "" if wanted.index is None else f"[{wanted.index}]"
        if wanted.name and not re.fullmatch(r"[\w.*-]+", wanted.name):
            return None
        job = f"'{wanted.name}{task}'" if wanted.name else f"{wanted.job}{task}"
        return f"{CONDITIONS[wanted.until]}({job})"

    if after := _dependencies(sheet, dependency):
        add('-w "' + " && ".join(after) + '"')
    if warning := spec.warning:
        sheet.directives += [f"-wa {warning.name}", f"-wt {math.ceil(warning.lead / 60) or 1}"]
    if spec.hold:
        add("-H")
    _site(sheet, "-q ", "-P ")
    _umask(sheet)


HEADERS: dict[Dialect, Callable[[Sheet], None]] = {
    "slurm": _slurm,
    "pbs": _pbs,
    "gridengine": _gridengine,
    "lsf": _lsf,
}
