"""Torque and PBS Pro: the options of `qsub`. Where the two clash, the value tells them apart."""

import os
import re
from typing import Literal, NamedTuple

from jobwise.dialects import options as why
from jobwise.dialects import patterns, values
from jobwise.dialects.draft import Draft
from jobwise.dialects.options import (
    Handler,
    Table,
    honoured,
    noted,
    passed_on,
    refused,
    split_words,
    store,
    switch,
)
from jobwise.dialects.placing import parse_fields
from jobwise.dialects.script import Language
from jobwise.dialects.source import clean, nearest
from jobwise.dialects.values import ceiling, positive, whole
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dependency

_PATTERNS = {"^array_index^": "%a"} | {
    spelling: ours
    for name, ours in (("JOBID", "%j"), ("JOBNAME", "%x"), ("ARRAYID", "%a"))
    for spelling in (f"$PBS_{name}", f"${{PBS_{name}}}")
}
_DEPENDENCIES: dict[str, Literal["completed", "ended", "failed", "started"]] = {
    "after": "started",
    "afterstart": "started",
    "afterok": "completed",
    "afternotok": "failed",
    "afterany": "ended",
}
_RESOURCES = ("walltime", "nodes", "select", "ncpus", "ngpus", "procs", "mpiprocs", "mem", "pmem")
_GPU_MODES = ("shared", "default", "exclusive_process", "exclusive_thread", "reseterr")
_OTHER_RESOURCES = ("cput", "pcput", "file", "nice", "soft_walltime", "min_walltime")


class Chunk(NamedTuple):
    """Identical nodes."""

    nodes: int
    cpus: int
    ranks: int
    gpus: int = 0
    memory: int | None = None


def _size(text: str) -> int | None:
    in_words = text[-1:] in ("w", "W")
    size = values.size(text[:-1] if in_words else text, 1)
    return size and values.bounded_size(size * (8 if in_words else 1))


def _unknown(draft: Draft, name: str) -> None:
    if name not in _OTHER_RESOURCES and (meant := nearest(name, _RESOURCES)) and meant != name:
        draft.warn(f"The resource {name} has no effect. Did you mean {meant}?")
    else:
        draft.note(f"The resource {name} has no effect here: {why.SITE}.")


def _chunks(draft: Draft, text: str, *, torque: bool) -> list[Chunk]:
    """`2:ncpus=8+ncpus=4` for PBS Pro; `2:ppn=8:feature+host` for Torque."""
    chunks = []
    for part in text.split("+"):
        items = part.split(":")
        count = positive(items.pop(0)) if items[0].isdecimal() or not items[0] else 1
        if torque and items and "=" not in items[0] and not part[:1].isdecimal():
            draft.only_on += (items.pop(0),)
        asked = {name.lower(): value for name, _, value in (i.partition("=") for i in items if i)}
        ppn = asked.pop("ppn", "") if torque else ""
        cpus = max(1, whole(ppn or asked.pop("ncpus", "1")))
        ranks = cpus if ppn else max(1, whole(asked.pop("mpiprocs", "1")))
        gpus = whole(asked.pop("ngpus", "") or asked.pop("gpus", "0"))
        memory = _size(asked.pop("mem", "") or asked.pop("vmem", "0"))
        if not torque:
            threads = positive(asked.pop("ompthreads", str(cpus)))
            draft.variables.setdefault("OMP_NUM_THREADS", str(threads))
        for name, value in asked.items():
            if value and name in ("host", "vnode", "gpu_model", "gpu_type"):
                _placement(draft, name, clean(value))
            elif torque and not value and name not in _GPU_MODES:
                draft.features += ((name,),)
            else:
                _unknown(draft, name)
        chunks.append(Chunk(count, max(cpus, ranks), ranks, gpus, memory))
    return chunks


def _placement(draft: Draft, name: str, value: str) -> None:
    if name in ("host", "vnode"):
        draft.only_on += tuple(value.split("+"))
    elif name == "feature":
        draft.features += tuple(tuple(term.split("|")) for term in value.split(":"))
    else:
        draft.gpu_type = value


def _resources(draft: Draft, text: str) -> None:
    for item in values.comma_list(text):
        name, _, value = (part.strip() for part in item.partition("="))
        match name := name.lower():
            case "walltime" | "max_walltime" | "elapstim_req":  # the last is NQSV's
                draft.set("time_limit", values.clock(value))
            case "nodes" | "select":
                draft.variables.pop("OMP_NUM_THREADS", None)
                draft.set("chunks", _chunks(draft, value, torque=name == "nodes"))
                draft.set("pro", name == "select")
            case "procs" | "mppwidth":
                draft.set("ranks", positive(value))
            case "ncpus" | "mpiprocs":
                draft.set(name, positive(value))
            case "ngpus" | "gpus":
                draft.set("total_gpus", whole(value))
            case "mem" | "vmem" | "pmem" | "pvmem":
                draft.set(name, _size(value))
                draft.about(name)
            case "place":
                draft.set("place", value.lower().split(":"))
                draft.exclusive = bool({"excl", "exclhost"} & set(draft.pending["place"]))
            case "wd" if not value or values.yes(value):  # NCI's, for the submit directory
                draft.set("cwd", ".")
            case "host" | "feature" | "gpu_model" | "gpu_type" if value:
                _placement(draft, name, clean(value))
                draft.unused.append(f"-l {item}")
            case "naccesspolicy" if value.lower() == "singlejob":
                draft.exclusive = True
            case _:
                _unknown(draft, name)
                draft.unused.append(f"-l {item}")


def _tasks(draft: Draft, text: str) -> None:
    """Torque 6's `tasks=2:lprocs=8:memory=4gb`. Each task has its share on one node."""
    asked = {name.lower(): value for name, _, value in (x.partition("=") for x in text.split(":"))}
    if "tasks" not in asked or "per_task" in draft.pending:
        raise InvalidRequest("Give one -L, which starts with tasks=.")
    cpus, memory = asked.pop("lprocs", "1"), _size(asked.pop("memory", "0"))
    draft.set("per_task", True)
    draft.set("ranks", positive(asked.pop("tasks")))
    draft.exclusive |= cpus == "all"
    draft.cpus = 1 if cpus == "all" else positive(cpus)
    draft.memory_per_cpu = memory and ceiling(memory, draft.cpus)
    draft.gpus_per_rank = whole(asked.pop("gpus", "0"))
    for name in asked:
        _unknown(draft, name)


def _attributes(draft: Draft, text: str) -> None:
    for item in re.split(r",(?=\s*\w+=)", text):
        name, _, value = item.strip().partition("=")
        match name.lower():
            case "depend":
                _depend(draft, value)
            case "umask":
                if not re.fullmatch("0?[0-7]{1,3}", value):
                    raise InvalidRequest(f"The umask {value!r} is not an octal number.")
                draft.set("umask", int(value, 8))
            case "max_run_subjobs":
                draft.set("array_limit", positive(value))
            case "stagein" | "stageout":
                raise InvalidRequest(f"{name} is not supported.", why.NO_STAGING)
            case "sandbox" if value.lower() == "private":
                raise InvalidRequest("A private sandbox is not supported.")
            case _ if nearest(name.lower(), ["depend", "umask"]):
                raise InvalidRequest(f"{name} is not an attribute. Did you mean depend or umask?")
            case _:
                draft.note(f"-W {name} has no effect here: {why.SITE}.")
                draft.unused.append(f"-W {item}")


def _depend(draft: Draft, text: str) -> None:
    draft.set("after", [])
    for clause in text.split(","):
        kind, *jobs = clause.split(":")
        until = _DEPENDENCIES.get(kind.removesuffix("array"))
        if not until or not jobs:
            raise InvalidRequest(
                f"The dependency {clause!r} is not supported.",
                "Use after, afterok, afternotok or afterany, with job ids.",
            )
        for job in jobs:
            match = re.fullmatch(r"([0-9]{1,15})(?:\[([0-9]{0,15})\])?(?:\..*)?", job)
            if not match:
                raise InvalidRequest(f"{job!r} is not a job id.")
            index = int(match[2]) if match[2] else None
            draft.after.append(Dependency(int(match[1]), until, index))


def _expanded(draft: Draft, text: str, quote: bool) -> dict[str, str]:
    """The variables that Torque replaces in paths."""
    known = {"PBS_O_WORKDIR": draft.submit_directory, "HOME": draft.home}
    known["USER"] = draft.getenv("USER") or ""
    return {
        spelling: patterns.literal(value) if quote else value
        for name, value in known.items()
        for spelling in (f"${name}", f"${{{name}}}")
        if spelling in text
    }


def _stream(field: str) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        path = re.sub(r"^[\w.-]+:(?=/)", "", text)  # the host before an absolute path
        pattern = patterns.translate(path, _PATTERNS | _expanded(draft, path, quote=True))
        draft.set(field, draft.from_submit_directory(draft.unexpanded(pattern)))

    return handle


def _directory(draft: Draft, text: str) -> None:
    for spelling, value in _expanded(draft, text, quote=False).items():
        text = text.replace(spelling, value)
    draft.set("cwd", draft.unexpanded(text))


def _join(draft: Draft, text: str) -> None:
    text = {"o": "oe", "e": "eo"}.get(text, text)  # NQSV's
    if text not in ("oe", "eo", "n"):
        raise InvalidRequest(f"{text!r} is none of oe, eo and n.")
    draft.set("join", text)


def _array(index_variable: str) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        draft.set("array", values.array(text))
        draft.set("torque_array", index_variable == "PBS_ARRAYID")

    return handle


def _arguments(draft: Draft, text: str) -> None:
    draft.arguments = draft.arguments or split_words(text, escapes=True, hash_in_word=True)


def _users(draft: Draft, text: str) -> None:
    if {user.partition("@")[0] for user in text.split(",")} != {draft.submitter.user}:
        raise InvalidRequest("A job runs as the user who submits it.")


def _begin(draft: Draft) -> None:
    draft.export_all = False
    draft.cwd = draft.home
    for name in ("HOME", "LANG", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ"):
        if (value := draft.getenv(name)) is not None:
            draft.variables[f"PBS_O_{name}"] = value
    draft.variables["PBS_O_WORKDIR"] = draft.submit_directory


def _finish(draft: Draft) -> None:
    pending = draft.pending
    draft.login = not draft.export_all and "PATH" not in draft.exported
    if "OMP_NUM_THREADS" in draft.exported:
        draft.variables.pop("OMP_NUM_THREADS", None)
    suffix = ("-%a" if pending["torque_array"] else ".%a") if draft.array else ""
    if pending.get("torque_array"):
        draft.variables["PBS_ARRAYID"] = ""  # marks the job as Torque's; `runtime` fills it in
    for field, letter in (("stdout", "o"), ("stderr", "e")):
        given = getattr(draft, field)
        path = draft.inside(given, f"%x.{letter}%j{suffix}")
        # Torque numbers the files of an array even when they are named.
        if path and path == given and path != os.devnull and suffix == "-%a":
            path += suffix
        setattr(draft, field, path)
    draft.join_streams = pending.get("join", "n") != "n"
    if pending.get("join") == "eo":
        draft.stdout = draft.stderr or draft.from_submit_directory(f"%x.e%j{suffix}")
        draft.lines["stdout"] = draft.lines.get("stderr") or draft.lines.get("join", 0)
    _settle_size(draft)


def _settle_size(draft: Draft) -> None:
    pending = draft.pending
    chunks: list[Chunk] = pending.get("chunks", [])
    if not chunks and not draft.ranks:
        ranks = pending.get("mpiprocs", 1)
        chunks = [Chunk(1, max(ranks, pending.get("ncpus", 1)), ranks)]
    elif chunks and (draft.ranks or "ncpus" in pending):
        draft.about("ranks", "ncpus")
        draft.warn("procs and ncpus have no effect beside nodes or select.")
    if chunks:
        _place(draft, chunks)
    total = pending.get("mem") or pending.get("vmem")
    each = pending.get("pmem") or pending.get("pvmem")
    # Virtual memory is the looser limit, so it counts only where no other is given.
    if each and not draft.memory and not pending.get("mem") and (pending.get("pmem") or not total):
        draft.memory_per_cpu, total = ceiling(each, draft.cpus or 1), None
    if total and not draft.memory:  # for the whole job
        if draft.nodes:
            draft.memory = ceiling(total, draft.nodes)
        else:
            draft.memory_per_cpu = ceiling(total, (draft.ranks or 1) * (draft.cpus or 1))
    draft.gpus = draft.gpus or ceiling(pending.get("total_gpus", 0), draft.nodes or 1)
    draft.about("mem", "pmem", "vmem", "pvmem", "chunks")


def _place(draft: Draft, chunks: list[Chunk]) -> None:
    place = draft.pending.get("place", [])
    if "pack" in place:
        totals = (sum(chunk.nodes * (chunk[at] or 0) for chunk in chunks) for at in range(1, 5))
        chunks = [Chunk(1, *totals)]
    first = chunks[0]
    draft.nodes = sum(chunk.nodes for chunk in chunks)
    draft.gpus = max(chunk.gpus for chunk in chunks)
    draft.memory = max(chunk.memory or 0 for chunk in chunks) or None
    if any((chunk.cpus, chunk.ranks) != (first.cpus, first.ranks) for chunk in chunks):
        draft.about("chunks")
        draft.warn("The nodes differ in size; the job gets their CPUs spread evenly, a rank each.")
        draft.ranks = sum(chunk.nodes * chunk.cpus for chunk in chunks)
        return
    draft.ranks, draft.ranks_per_node = draft.nodes * first.ranks, first.ranks
    draft.cpus, draft.spare_cpus = divmod(first.cpus, first.ranks)
    if "free" in place and first.ranks == 1 and draft.nodes > 1:
        draft.memory_per_cpu = draft.memory and ceiling(draft.memory, first.cpus)
        draft.gpus_per_rank, draft.gpus = draft.gpus, 0
        draft.nodes = draft.ranks_per_node = draft.memory = None


OPTIONS = Table(
    "getopt",
    honoured("-N=", store("name")),
    honoured("-l=", _resources),
    honoured("-L=", _tasks),
    honoured("-W=", _attributes),
    honoured("-o=", _stream("stdout")),
    honoured("-e=", _stream("stderr")),
    honoured("-j=", _join),
    honoured("-d=", _directory),
    honoured("-w=", lambda draft, path: draft.variables.update(PBS_O_WORKDIR=path)),
    honoured("-S=", store("shell", lambda shells: re.split("[,@]", shells)[0])),
    honoured("-t=", _array("PBS_ARRAYID")),
    honoured("-J=", _array("PBS_ARRAY_INDEX")),
    honoured("-V", switch("export_all")),
    honoured("-v=", lambda draft, text: draft.export(values.comma_list(text))),
    honoured("-F=", _arguments),
    honoured("-u=", _users),
    honoured("-h", switch("hold")),
    honoured("-n", switch("exclusive")),
    honoured("-q=", lambda draft, v: draft.for_site("queue", v)),
    honoured("-A=", lambda draft, v: draft.for_site("account", v)),
    noted("-m= -M=", why.MAIL),
    noted("-r= -c= -f", why.NO_REQUEUE),
    noted("-k= -R=", "output goes straight to its final files, and stays there"),
    noted("-P= -p= -i= -K=", why.SITE),
    noted("-z", why.SUBMIT_ONLY),
    noted("-b=", why.NOTHING_TO_CHANGE),
    passed_on("-a=", store("begins_at", parse_fields)),
    refused("-I -X -x", why.INTERACTIVE),
    refused("-C= -D= -T="),
)

LANGUAGE = Language("pbs", OPTIONS, _begin, _finish, ("PBS_",), allows_indent=True, escapes=True)
