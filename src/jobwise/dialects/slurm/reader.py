"""Slurm: the options of `sbatch`."""

import glob
import os
import re
from collections.abc import Mapping

from jobwise.dialects import options as why
from jobwise.dialects import patterns, values
from jobwise.dialects.draft import Draft
from jobwise.dialects.mail import notifications
from jobwise.dialects.options import (
    Handler,
    Table,
    honoured,
    noted,
    passed_on,
    refused,
    store,
    switch,
)
from jobwise.dialects.placing import parse_begin, parse_features
from jobwise.dialects.script import Language
from jobwise.dialects.source import clean, decode, load, suggestion
from jobwise.dialects.values import ceiling, positive, whole
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dependency, Notification, WarningSignal
from jobwise.model.units import MIB, clock_seconds

VERSION = "slurm 22.05.8"  # that the stand-ins report, and are compared with
_PATTERNS = {"A": "j", "a": "a", "j": "J", "J": "J", "x": "x", "u": "u", "N": "N"}
_DEPENDENCIES = {
    "after": Dependency(0, "started"),
    "afterany": Dependency(0, "ended"),
    "afterok": Dependency(0, "completed"),
    "afternotok": Dependency(0, "failed"),
    "aftercorr": Dependency(0, "completed", paired=True),
}


def parse_time(text: str) -> float | None:
    if text.lower() in ("infinite", "unlimited", "-1"):
        return None
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        raise InvalidRequest(f"{text!r} is not a time.", "Write it like 90, 1:30:00 or 2-12:00:00.")
    # After days come hours; a number alone is minutes.
    colons = text.count(":")
    last = "hms"[colons] if match[1] else "s" if colons else "m"
    return values.bounded_time(ceiling(int(clock_seconds(text, last)), 60) * 60)


def _nodes(draft: Draft, text: str) -> None:
    least, dash, most = text.partition("-")
    least = least or ("1" if most else "")
    draft.set("nodes", positive(least))
    draft.set("most_nodes", whole(most, int(least)) if dash else None)


def _memory(field: str) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        others = {"memory", "memory_per_cpu", "memory_per_gpu"} - {field}
        if draft.report.line and others & draft.lines.keys():
            raise InvalidRequest("Give only one of --mem, --mem-per-cpu and --mem-per-gpu.")
        for other in others:  # the command line overrides whichever the file used
            draft.set(other, None)
            draft.lines.pop(other, None)
        size = values.size(text, MIB)
        if slip := values.missing_unit(text, "G"):
            draft.warn(slip)
        if "." in text:
            draft.note(f"jobwise takes {text}, but Slurm's own sbatch wants a whole number.")
        draft.set(field, size and ceiling(size, MIB) * MIB)

    return handle


def _gpus(draft: Draft, text: str) -> int:
    total = 0
    for item in text.split(","):
        model, _, count = item.rpartition(":")
        if not count.isdecimal() and not model:
            model, count = count, "1"
        is_same_line = draft.report.line == draft.lines.get("gpu_type", 0)
        if model and is_same_line and draft.gpu_type != model:
            raise InvalidRequest("GPUs of several types in one job are not supported.")
        if model:
            draft.set("gpu_type", clean(model))
        total += whole(count)
    return total


def _gres(draft: Draft, text: str) -> None:
    total = 0
    for item in text.split(","):
        name, _, amount = re.sub("^gres[:/]", "", item).replace("=", ":").partition(":")
        if name.lower() == "gpu":
            total += _gpus(draft, amount or "1")
        elif name.lower() in ("mps", "shard"):
            draft.note(f"For {item}, the job gets a whole GPU.")
            total += 1
        elif name.lower() != "none":
            hint = suggestion(name, ["gpu"])
            draft.report.add(
                "warning" if hint else "note",
                f"--gres {item} has no effect here: {why.SITE}.{hint}",
            )
    draft.set("gpus", total)


def _per_task(draft: Draft, text: str) -> None:
    for item in text.split(","):
        name, _, amount = item.replace("=", ":").partition(":")
        if name.lower() == "cpu":
            draft.set("cpus", positive(amount))
        elif name.lower() in ("gres/gpu", "gpu"):
            draft.set("gpus_per_rank", _gpus(draft, amount or "1"))
        else:
            draft.note(f"--tres-per-task {item} has no effect here: {why.SITE}.")


def _stream(field: str) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        def ours(match: re.Match[str]) -> str:
            if match[2] in _PATTERNS:
                return f"%{match[1]}{_PATTERNS[match[2]]}"
            if match[2] in ("n", "t"):  # the script is task 0 on node 0
                return "0".zfill(int(match[1] or 0))
            return {"s": "batch", "%": "%%"}.get(match[2], f"%{match[0]}")

        if "\\" in draft.unexpanded(text):  # it turns every pattern off
            draft.set(field, text.replace("\\", "").replace("%", "%%"))
        else:
            name = re.sub(r"%([0-9]{0,2})(.?)", ours, text)
            draft.set(field, "/dev/null" if name.lower() == "none" else name)

    return handle


def _open_mode(draft: Draft, text: str) -> None:
    if text[:1].lower() not in ("a", "t"):
        raise InvalidRequest(f"{text!r} is neither append nor truncate.")
    draft.append_stdout = draft.append_stderr = text[0] in "aA"


def _export(draft: Draft, text: str) -> None:
    items = values.comma_list(text)
    modes = [item.upper() for item in items if item.upper() in ("ALL", "NONE", "NIL")]
    draft.export_all = "ALL" in modes
    draft.login = modes == ["NONE"]
    draft.exported.clear()
    draft.export([item for item in items if item.upper() not in modes])


def _dependency(draft: Draft, text: str) -> None:
    if "?" in text or "+" in text:
        raise InvalidRequest("Alternatives (?) and delays (+) are not supported.")
    draft.set("after", [])
    draft.set("singleton", False)
    for clause in filter(None, text.split(",")):
        kind, *jobs = (f"afterany:{clause}" if clause[0].isdigit() else clause).split(":")
        if kind.lower() == "singleton":
            draft.set("singleton", True)
            continue
        if not (wanted := _DEPENDENCIES.get(kind.lower())) or not jobs:
            raise InvalidRequest(
                f"{clause!r} is not a dependency like afterok:12.{suggestion(kind, _DEPENDENCIES)}"
            )
        for job in jobs:
            number, _, task = job.replace(".", "_").partition("_")
            parent, index = patterns.task_of(values.job_number(number))
            index = index if task in ("", "*") else values.job_number(task)
            draft.after.append(Dependency(parent, wanted.until, index, paired=wanted.paired))


def _signal(text: str) -> WarningSignal:
    request, at, lead = text.partition("@")
    scope, _, name = request.rpartition(":")
    return WarningSignal(values.signal_name(name), whole(lead) if at else 60, "B" in scope.upper())


# In a file of nodes: comments, and the counts that Slurm's and MPI's host files have.
_BESIDE_NAMES = re.compile(r"#.*|[:*]\d+|[\w-]*slots=\d+")


def _hosts(field: str, *, in_file: bool = False) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        path, option = text, "nodelist" if field == "only_on" else "exclude"
        draft.report.lift(option)
        if in_file or "/" in text:
            try:
                text = decode(load(os.path.join(draft.submit_directory, path)))
            except InvalidRequest as error:  # it may be there at a site
                draft.report.add("warning", f"The list of nodes cannot be read. {error}", option)
                draft.set(field, ())
                return
            if not (text := _BESIDE_NAMES.sub("", text).strip()) and option == "nodelist":
                draft.report.add("warning", f"The list of nodes in {path} is empty.", option)
        draft.set(field, tuple(dict.fromkeys(hostlist.expand(clean(" ".join(text.split()))))))

    return handle


def _constraint(draft: Draft, text: str) -> None:
    try:
        draft.set("features", parse_features(text) if text else ())
    except InvalidRequest:
        draft.note(f"The constraint {text} has no effect here: only names, & and | do.")


def _finish(draft: Draft) -> None:
    pending = draft.pending
    draft.join_streams = draft.stderr in (None, draft.stdout)
    if pending.get("singleton"):
        name = clean(draft.name or draft.file_name)
        draft.after.append(Dependency(0, "ended", name=glob.escape(name)))
    if (fewest := draft.nodes) and (most := pending.get("most_nodes") or 0) > fewest:
        draft.nodes = max(fewest, min(len(draft.only_on), most, draft.ranks or most))
        draft.about("nodes")
        draft.note(f"Of {fewest}-{most} nodes, the job gets {draft.nodes}.")
    _settle_named_nodes(draft)
    _settle_gpus(draft)
    nodes, ranks, per_node = draft.nodes, draft.ranks, draft.ranks_per_node
    draft.about("ranks", "nodes")
    if nodes and ranks and ranks < nodes:
        draft.warn(f"{ranks} tasks cannot use {nodes} nodes, so the job gets {ranks}.")
        draft.nodes = ranks
    if nodes and ranks and per_node and ranks > nodes * per_node:
        raise InvalidRequest(f"{ranks} tasks do not fit on {nodes} nodes with {per_node} on each.")
    if nodes and ranks and per_node and ranks < nodes * per_node:
        draft.ranks_per_node = ceiling(ranks, draft.nodes or nodes)
    if least := pending.get("mincpus"):
        layout = draft.resources()
        draft.nodes = layout.nodes or len(draft.including) or 1
        held = layout.cpus * ceiling(layout.ranks or 1, draft.nodes)
        draft.spare_cpus = max(0, least - held)
    # Slurm sets these only for a job that asked; `runtime` keeps their values true.
    if draft.cpus and not pending.get("cpus_per_gpu"):
        draft.variables["SLURM_CPUS_PER_TASK"] = str(draft.cpus)
    if ranks or per_node:
        draft.variables["SLURM_NTASKS"] = str(ranks or (nodes or 1) * (per_node or 1))
    if per_node:
        draft.variables["SLURM_NTASKS_PER_NODE"] = str(per_node)


def _settle_named_nodes(draft: Draft) -> None:
    """The job gets all that it names, and others if it needs more. If fewer, it gets some."""
    named, ranks = draft.only_on, draft.ranks
    if not named:
        return
    least, gpus = min(len(named), ranks or len(named)), draft.pending.get("total_gpus")
    if not draft.nodes and gpus and draft.gpus:
        draft.nodes = max(ceiling(gpus, draft.gpus), least)
    elif not draft.nodes and ranks and draft.ranks_per_node:
        draft.nodes = max(ceiling(ranks, draft.ranks_per_node), least)
    elif not draft.nodes and (ranks or 0) <= len(named):
        draft.nodes = least
    if not draft.nodes or min(draft.nodes, ranks or draft.nodes) > len(named):
        draft.only_on, draft.including = (), named


def _settle_gpus(draft: Draft) -> None:
    """Turn what is counted by the job or by the GPU into amounts for each node and rank."""
    pending = draft.pending
    total, per_gpu = pending.get("total_gpus"), pending.get("ranks_per_gpu")
    if not draft.ranks and not draft.ranks_per_node:
        if per_gpu:
            draft.ranks = per_gpu * (total or draft.gpus * (draft.nodes or 1)) or None
        elif total and draft.gpus_per_rank:
            draft.ranks = ceiling(total, draft.gpus_per_rank)
    elif per_gpu and not total and not draft.gpus:
        total = ceiling(draft.resources().ranks or 1, per_gpu)
    if total and draft.gpus:
        draft.nodes = draft.nodes or ceiling(total, draft.gpus)
    elif total and not draft.gpus_per_rank:
        draft.nodes = draft.resources().nodes or len(draft.including) or 1
        draft.gpus = ceiling(total, draft.nodes)
    if not pending.get("cpus_per_gpu") and not pending.get("memory_per_gpu"):
        return
    draft.about("cpus_per_gpu", "memory_per_gpu")
    draft.nodes = draft.resources().nodes or len(draft.including) or 1
    layout = draft.resources()
    if not (gpus := int(layout.gpus)):
        raise InvalidRequest("CPUs or memory are asked for each GPU, but no GPU is.")
    if each := pending.get("memory_per_gpu"):
        draft.memory = each * gpus
    if each := pending.get("cpus_per_gpu"):
        if draft.cpus:
            raise InvalidRequest("Give only one of --cpus-per-gpu and --cpus-per-task.")
        ranks = ceiling(layout.ranks or 1, draft.nodes)
        draft.cpus, draft.spare_cpus = divmod(max(each * gpus, ranks), ranks)


OPTIONS = Table(
    "getopt",
    honoured("-J|--job-name=", store("name")),
    honoured("-D|--chdir|--workdir=", lambda draft, v: draft.set("cwd", draft.unexpanded(v))),
    honoured("-t|--time=", store("time_limit", parse_time)),
    honoured("-N|--nodes=", _nodes),
    honoured("-n|--ntasks=", store("ranks", positive)),
    honoured("--ntasks-per-node|--tasks-per-node=", store("ranks_per_node", positive)),
    honoured("--ntasks-per-gpu=", store("ranks_per_gpu", positive)),
    honoured("-c|--cpus-per-task=", store("cpus", positive)),
    honoured("--cpus-per-gpu=", store("cpus_per_gpu", positive)),
    honoured("--mincpus=", store("mincpus", positive)),
    honoured("--mem=", _memory("memory")),
    honoured("--mem-per-cpu=", _memory("memory_per_cpu")),
    honoured("--mem-per-gpu=", _memory("memory_per_gpu")),
    honoured("--gres=", _gres),
    honoured("-G|--gpus=", lambda draft, v: draft.set("total_gpus", _gpus(draft, v))),
    honoured("--gpus-per-node=", lambda draft, v: draft.set("gpus", _gpus(draft, v))),
    honoured("--gpus-per-task=", lambda draft, v: draft.set("gpus_per_rank", _gpus(draft, v))),
    honoured("--tres-per-task=", _per_task),
    honoured("--exclusive?", lambda draft, scope: draft.set("exclusive", not scope)),
    honoured("-a|--array=", store("array", lambda text: values.array(re.sub(r"[\[\]]", "", text)))),
    honoured("-d|--dependency=", _dependency),
    honoured("-i|--input=", _stream("stdin")),
    honoured("-o|--output=", _stream("stdout")),
    honoured("-e|--error=", _stream("stderr")),
    honoured("--open-mode=", _open_mode),
    honoured("--export=", _export),
    honoured("--get-user-env?", switch("login")),
    honoured("-H|--hold", switch("hold")),
    honoured("--signal=", store("warning", _signal)),
    passed_on("-b|--begin=", store("begins_at", parse_begin)),
    passed_on("-w|--nodelist=", _hosts("only_on")),
    passed_on("-F|--nodefile=", _hosts("only_on", in_file=True)),
    passed_on("-x|--exclude=", _hosts("never_on")),
    passed_on("-C|--constraint=", _constraint),
    honoured("-p|--partition=", lambda draft, v: draft.for_site("queue", v)),
    honoured("-A|--account=", lambda draft, v: draft.for_site("account", v)),
    noted("--mail-type= --mail-user=", why.MAIL),
    noted("--requeue --no-requeue -k|--no-kill?", why.NO_REQUEUE),
    noted(
        "-q|--qos= --reservation= --wckey= --comment= -M|--clusters|--cluster= -L|--licenses="
        " --cluster-constraint= --nice? --priority= --mcs-label= --network= --profile= --power="
        " --acctg-freq= --delay-boot= --reboot --extra= --cpu-freq= --gpu-freq= --tmp="
        " --kill-on-invalid-dep= --time-min= --deadline= --propagate? --ignore-pbs"
        " --wait-all-nodes= --stepmgr --oom-kill-step? --resv-ports?",
        why.SITE,
    ),
    noted(
        "--prefer= --contiguous"
        " -m|--distribution= --hint= --threads-per-core= --cores-per-socket= --sockets-per-node="
        " --ntasks-per-core= --ntasks-per-socket= -B|--extra-node-info= --mem-bind= --gpu-bind="
        " --cpu-bind= --gres-flags= --tres-bind= --switches= --spread-job --use-min-nodes"
        " -s|--oversubscribe -O|--overcommit -S|--core-spec= --thread-spec= --batch= --segment=",
        why.PLACEMENT,
    ),
    noted("--parsable -Q|--quiet -W|--wait", why.SUBMIT_ONLY),
    noted("-v|--verbose", why.NOTHING_TO_CHANGE),
    refused("--test-only", "Use jobwise check."),
    refused("--wrap=", "Put the command in the script."),
    refused("--gpus-per-socket=", "Use --gpus-per-node."),
    refused("--bb= --bbf=", why.NO_STAGING),
    refused(
        "--container= --container-id= --container-image= --container-mounts= --image= --uenv=",
        "Start the container in the script.",
    ),
    refused("--export-file= --uid= --gid="),
)


def _mail(flags: Mapping[str, str]) -> tuple[Notification, ...]:
    meanings = {"BEGIN": "start", "END": "end", "ALL": "start end"}
    meanings |= dict.fromkeys(("FAIL", "TIME_LIMIT"), "failure")
    types = flags.get("--mail-type", "").upper().split(",")
    return notifications(types, meanings, flags.get("--mail-user", ""))


LANGUAGE = Language(
    "slurm",
    OPTIONS,
    begin=lambda draft: None,
    finish=_finish,
    own_variables=(
        *("SLURM_JOB", "SLURM_ARRAY_", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_"),
        *("SLURM_MEM_", "SLURM_GPUS", "SLURM_STEP"),
    ),
    escapes=True,
    hash_in_word=False,
    option_variables={
        "SBATCH_ACCOUNT": "--account",
        "SBATCH_ARRAY_INX": "--array",
        "SBATCH_CONSTRAINT": "--constraint",
        "SBATCH_ERROR": "--error",
        "SBATCH_EXPORT": "--export",
        "SBATCH_GPUS": "--gpus",
        "SBATCH_GPUS_PER_NODE": "--gpus-per-node",
        "SBATCH_GRES": "--gres",
        "SBATCH_JOB_NAME": "--job-name",
        "SBATCH_MEM_PER_CPU": "--mem-per-cpu",
        "SBATCH_MEM_PER_NODE": "--mem",
        "SBATCH_OPEN_MODE": "--open-mode",
        "SBATCH_OUTPUT": "--output",
        "SBATCH_PARTITION": "--partition",
        "SBATCH_SIGNAL": "--signal",
        "SBATCH_TIMELIMIT": "--time",
    },
    mail=_mail,
)
