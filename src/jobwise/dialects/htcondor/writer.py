"""Writes submit files, and turns a submit file's procs into shell commands for other dialects."""

import math
import os
import re
from collections.abc import Callable, Iterator

import msgspec

from jobwise.dialects import patterns
from jobwise.dialects.htcondor import syntax
from jobwise.dialects.htcondor.statements import PREDEFINED
from jobwise.dialects.htcondor.tasks import task_spec
from jobwise.dialects.old_names import known_value, task_suffix, used_names
from jobwise.dialects.sheet import Sheet, mebibytes, shell_word
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import DISCARD, Batch, Condor, Exports, JobSpec, Resources, Transfer

MAX_LISTED_TASKS = 10_000
# These stand in while macros are expanded, and are then replaced by the target's variables.
_CLUSTER, _PROCESS = 987_654_321_098, 876_543_210_987
_INDEX = "$INT(task_index)"


def _text(value: str | bytes) -> str:
    """Users' text as a value in which nothing is expanded."""
    text = os.fsdecode(value)
    if re.search(r"[\n\r]|\$\$\(", text) or text != text.strip(" \t") or text.endswith("\\"):
        raise InvalidRequest(f"A submit file cannot hold the text {text!r}.")
    return text.replace("$", "$(DOLLAR)")


def write_submit_file(sheet: Sheet) -> str:
    spec = sheet.spec
    if spec.condor and spec.condor.batches:
        return "\n".join(map(_statement, spec.condor.batches))
    values = _command(sheet) | size_commands(sheet) | _files(sheet) | _environment(sheet)
    if name := sheet.name(r'[\x00-\x1f\x7f"\\$]|^\s|\s$'):
        values["batch_name"] = name
    if spec.site.account and re.fullmatch(r"[\w.-]+", spec.site.account):
        values["accounting_group"] = spec.site.account
    elif spec.site.account:
        sheet.lose(f"the account {spec.site.account!r}")
    values |= {"container_image": _text(spec.container)} if spec.container else {}
    values |= {"hold": "true"} if spec.hold else {}
    values |= {"max_retries": str(spec.retries)} if spec.retries else {}
    lost = {
        "dependencies, which need DAGMan": spec.after,
        "a warning signal before the time limit": spec.warning,
        "a umask": spec.umask is not None,
        "a queue": spec.site.queue,
        "a node to itself": spec.resources.exclusive,
    }
    for what in filter(lost.get, lost):
        sheet.lose(what)
    if spec.array and spec.array.limit:
        values["max_materialize"] = str(spec.array.limit)
    lines = [f"{key} = {value}" for key, value in values.items()]
    for first, last, step in spec.array.ranges if spec.array else ():
        lines += [f"task_index = {first} + $(Step) * {step}", f"queue {(last - first) // step + 1}"]
    if spec.array and spec.array.limit and len(spec.array.ranges) > 1:
        lines.remove(f"max_materialize = {spec.array.limit}")  # it allows one statement only
        sheet.lose("a limit of running tasks on several ranges")
    return "\n".join([*lines, *(["queue"] if not spec.array else []), ""])


def _command(sheet: Sheet) -> dict[str, str]:
    spec = sheet.spec
    words = list(spec.argv)
    if spec.script:
        script = os.path.join(spec.submitter.cwd, words[0])
        words = [*spec.script.interpreter, script, *words[1:]]
        sheet.remark(f"The new file starts {os.fsdecode(script)}, which every node must see.")
    elif b"/" not in words[0]:
        words.insert(0, b"/usr/bin/env")
    program = os.path.join(spec.cwd, words[0])
    arguments = syntax.format_words(map(os.fsdecode, words[1:]))
    return {"executable": _text(program), "arguments": _text(arguments)}


def size_commands(sheet: Sheet) -> dict[str, str]:
    resources = sheet.spec.resources
    nodes = resources.nodes or 1
    cpus = sheet.cpus_per_node() if resources.nodes else resources.total_cpus
    ranks = resources.ranks or 1
    if are_slots := sheet.spec.condor and sheet.spec.condor.parallel:
        nodes, cpus, ranks = ranks, resources.cpus, 1
    values = {"request_cpus": str(cpus)}
    if nodes > 1:
        values |= {"universe": "parallel", "machine_count": str(nodes)}
        if not are_slots:
            sheet.remark("The parallel universe runs the command in every slot, on any machines.")
    elif not resources.nodes and resources.ranks:
        sheet.lose("ranks on any number of nodes, so all are on one")
    if memory := resources.memory or (resources.memory_per_cpu or 0) * cpus:
        values["request_memory"] = f"{mebibytes(memory)}M"
    if gpus := math.ceil(resources.gpus) or resources.gpus_per_rank * ranks:
        values["request_gpus"] = str(gpus)
        if not sheet.spec.condor and (terms := list(_card_terms(resources))):
            values["require_gpus"] = " && ".join(terms)
    if resources.time_limit:
        values["allowed_execute_duration"] = str(math.ceil(resources.time_limit))
    return values


def _card_terms(wanted: Resources) -> Iterator[str]:
    """As in a pool, `rtxa6000` is an `RTX A6000`, `a10` is no `A100`, and `h200` no `GH200`."""
    words = re.findall(r"[A-Za-z0-9]+", wanted.gpu_type or "")
    parts = (re.findall(r"[A-Za-z]|[0-9]+", word) for word in words)
    if name := ".*".join(map(".?".join, parts)):
        yield f'regexp("(?<![a-z0-9]){name}(?![0-9])", DeviceName, "i")'
    if wanted.gpu_memory:
        yield f"GlobalMemoryMb >= {mebibytes(wanted.gpu_memory)}"


def _files(sheet: Sheet) -> dict[str, str]:
    spec = sheet.spec

    def field(letter: str, width: int) -> str:
        index = _INDEX.replace(")", f",%0{width}d)") if width else _INDEX
        job = f"$INT(Cluster,%0{width}d)" if width else "$(Cluster)"
        if letter == "N":
            sheet.lose("the node's name in a file name")
        return {
            "j": job,
            "a": index if spec.array else "0".zfill(width),
            "J": f"{job}_{_INDEX}" if spec.array else job,
            "x": _text(spec.name.replace("/", "_").strip()),
            "u": "$ENV(USER)",
            "N": "node",
        }[letter]

    stdout, stderr = sheet.streams(always=True)
    streams = {"input": spec.stdin and os.fsdecode(spec.stdin), "output": stdout, "error": stderr}
    values = {
        key: patterns.rewrite(pattern, lambda part: _text(f"|{part}|")[1:-1], field)
        for key, pattern in streams.items()
        if pattern and isinstance(pattern, str)
    }
    if spec.append_stdout and not re.search("%[0-9]*[jJ]", stdout or ""):
        sheet.lose("appending to an output file")
    if directory := sheet.directory():
        values["initialdir"] = _text(directory)
    return values | {"should_transfer_files": "NO"}


def _environment(sheet: Sheet) -> dict[str, str]:
    spec = sheet.spec
    exports = spec.exports or Exports(everything=True)
    given = [os.fsdecode(name + b"=" + spec.env[name]) for name in exports.assigned]
    items = _text(syntax.format_words(given))[1:-1].split(" ") if given else []
    items += _old_names(sheet)
    values = {"environment": '"' + " ".join(items) + '"'} if items else {}
    if exports.everything or exports.copied:
        values["getenv"] = "true" if exports.everything else _text(b", ".join(exports.copied))
    return values


def _old_names(sheet: Sheet) -> Iterator[str]:
    """The variables of the scheduler that the script was written for."""
    spec = sheet.spec
    here = {"submit_directory": os.fsdecode(spec.submitter.cwd), "submit_host": spec.submitter.host}
    for name, meaning in used_names(spec) if spec.dialect else [("JOBWISE_INDEX", "task_index")]:
        if meaning == "job_id":
            yield f"{name}=$(Cluster){task_suffix(spec, name, _INDEX)}"
        elif meaning == "task_index" and spec.array:
            yield f"{name}={_INDEX}"
        elif value := here.get(meaning) or known_value(sheet, name, meaning):
            yield _text(syntax.format_words([f"{name}={value}"]))[1:-1]
        else:
            continue
        sheet.defined.add(name)


def _statement(batch: Batch) -> str:
    lines = []
    for key, value in batch.macros.items():
        name, text = os.fsdecode(key), os.fsdecode(value)
        if name not in PREDEFINED:
            lines.append(f"{name} @=end\n{text}\n@end" if "\n" in text else f"{name} = {text}")
    queue = f"queue {batch.count}"
    if batch.variables:
        rows = "\n".join(map(os.fsdecode, batch.rows))
        queue += f" {os.fsdecode(b','.join(batch.variables))} from (\n{rows}\n)"
    return "\n".join([*lines, queue, ""])


def procs_as_commands(sheet: Sheet, write_header: Callable[[Sheet], None]) -> list[str]:
    """Write the header for what all procs share, and give the lines that run each proc."""
    spec = sheet.spec
    condor = spec.condor or Condor()
    first = task_spec(spec, _CLUSTER, 0)
    shared = msgspec.structs.replace(
        spec,
        cwd=spec.submitter.cwd,
        exports=msgspec.structs.replace(first.exports or Exports(), assigned=()),
        stdin=None,
        stdout=DISCARD,
        stderr=None,
        join_streams=True,
    )
    sheet.spec = shared
    write_header(sheet)
    lost = {
        "requirements": condor.requirements,
        "rank": condor.rank,
        f"the policy ({', '.join(condor.policy)})": condor.policy,
        "the event log": condor.event_log,
        "a new start after checkpoint_exit_code": condor.checkpoint_exit_code is not None,
        "ON_EXIT_OR_EVICT": condor.transfer and condor.transfer.on_eviction,
        "the parallel universe: the command runs once, as node 0": condor.parallel,
    }
    for what in filter(lost.get, lost):
        sheet.lose(what)
    count = len(spec.array) if spec.array else 1
    marks = {str(_CLUSTER): sheet.job_id}
    if count == 1:
        return _commands(first, marks)
    if template := _template(spec):
        return _commands(template, marks | {str(_PROCESS): sheet.index})
    if count > MAX_LISTED_TASKS:
        raise InvalidRequest(f"At most {MAX_LISTED_TASKS:,} jobs that differ can be converted.")
    arms = (
        f"{index}) {'; '.join(_commands(task_spec(spec, _CLUSTER, index), marks))} ;;"
        for index in range(count)
    )
    return [f'case "{sheet.index}" in', *arms, "esac"]


def _template(spec: JobSpec) -> JobSpec | None:
    """One proc that stands for all, if they differ only in where their number is written."""
    condor = spec.condor or Condor()
    batch = condor.batches[0]
    computes = any(re.search(rb"\$[A-Za-z_]+\(", value) for value in batch.macros.values())
    if len(condor.batches) > 1 or batch.variables or computes:
        return None
    endless = (msgspec.structs.replace(batch, count=_PROCESS + 1),)
    stretched = msgspec.structs.replace(
        spec, condor=msgspec.structs.replace(condor, batches=endless, is_complete=False)
    )
    return task_spec(stretched, _CLUSTER, _PROCESS)


def _starter(task: JobSpec) -> list[bytes]:
    """HTCondor runs its own copy of a script, so the original need not be executable."""
    path = os.path.join(task.cwd, task.argv[0])
    if not os.path.isfile(path) or os.access(path, os.X_OK) or not os.access(path, os.R_OK):
        return []
    with open(path, "rb") as file:
        first = file.readline(256)
    if first.startswith(b"#!"):
        return first[2:].strip().split(None, 1)
    return [] if b"\0" in first else [b"/bin/sh"]


def _commands(task: JobSpec, marks: dict[str, str]) -> list[str]:
    def word(value: bytes) -> str:
        parts = re.split(f"({'|'.join(marks)})", os.fsdecode(value))
        quoted = (
            f'"{marks[part]}"' if part in marks else shell_word(part) for part in parts if part
        )
        return "".join(quoted) or "''"

    def path(pattern: bytes) -> str:
        return word(pattern.replace(b"%%", b"%"))

    commands = [] if task.cwd == task.submitter.cwd else [f"cd {word(task.cwd)} || exit"]
    listed = task.condor.transfer if task.condor else None
    transfer = listed if listed and listed.always else None
    assigned = [word(name + b"=" + task.env[name]) for name in (task.exports or Exports()).assigned]
    streams = (("<", task.stdin), (">", task.stdout), ("2>", task.stderr))
    redirections = [operator + path(pattern) for operator, pattern in streams if pattern]
    redirections += ["2>&1"] if task.join_streams else []
    if b"OMP_NUM_THREADS" not in task.env:
        assigned.append(f"OMP_NUM_THREADS={task.resources.cpus}")
    program = list(map(word, task.argv))
    if transfer:
        assigned.append('_CONDOR_SCRATCH_DIR="$scratch"')
        if transfer.executable:
            program[0] = f'"$scratch"/{word(os.path.basename(transfer.executable))}'
    start = [
        "exec",
        *(["env"] if assigned else []),
        *assigned,
        *map(word, _starter(task)),
        *program,
    ]
    if not transfer:
        return [*commands, " ".join([*start, *redirections])]
    run = f'(cd "$scratch" && {" ".join(start)})'
    commands += [" ".join(["exec", *redirections])] if redirections else []
    return [*commands, *_with_transfers(transfer, run, word)]


def _with_transfers(transfer: Transfer, run: str, word: Callable[[bytes], str]) -> Iterator[str]:
    """The program finds its files by the names that they have in HTCondor's scratch directory."""

    def copy(name: bytes, to: str) -> str:
        keeps = transfer.keep_paths and not name.startswith((b"/", b".."))
        source = word(name + b"." * name.endswith(b"/"))
        return f"cp -RLp{' --parents' * keeps} -- {source} {to}"

    yield "origin=$PWD; scratch=$(mktemp -d) || exit"
    yield from (copy(name, '"$scratch"') + " || exit" for name in transfer.inputs)
    if transfer.executable:
        yield f'install -p -m 755 -- {word(transfer.executable)} "$scratch" || exit'
    # An old time tells the inputs from what the program writes, however soon it does.
    yield 'find "$scratch" -maxdepth 1 -type f -exec touch -t 200001010000 {} +'
    yield run
    yield 'status=$?; cd "$scratch" || exit'
    leave = 'cd "$origin"; rm -rf "$scratch"; exit $status'
    if transfer.only_on_success:
        yield f"[ $status = 0 ] || {{ {leave}; }}"
    for name in transfer.outputs or ():
        complaint = f"printf 'The job did not write %s\\n' {word(name)} >&2"
        yield f"[ -e {word(name)} ] || [ $status != 0 ] || {{ {complaint}; status=1; }}"
    for name, target in transfer.remaps.items():
        where = word(target) if target.startswith(b"/") else f'"$origin"/{word(target)}'
        move = f'mkdir -p "$(dirname {where}.)" && mv -- {word(name)} {where}'
        yield f"[ ! -e {word(name)} ] || {{ {move}; }} || exit"
    if transfer.outputs is None:
        changed = "find . -maxdepth 1 -type f -newermt 2000-01-02"
        yield f'{changed} -exec cp -p -t "$origin" {{}} + || exit'
    for name in transfer.outputs or ():
        if name not in transfer.remaps:
            yield f"[ ! -e {word(name)} ] || " + copy(name, '"$origin"') + " || exit"
    yield leave
