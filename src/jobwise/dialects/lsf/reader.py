"""LSF: the options of `bsub`.

A site decides the unit of a bare memory size and what it counts for. Here the unit is
LSF_UNIT_FOR_LIMITS, else MB; `rusage[mem=]` is for each slot and `-M` for each node, unless
the two together show another custom.
"""

import glob
import os
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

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
from jobwise.dialects.placing import parse_fields
from jobwise.dialects.script import Language
from jobwise.dialects.source import clean, suggestion
from jobwise.dialects.values import ceiling, positive, whole
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dependency, Notification, WarningSignal
from jobwise.model.units import MIB, clock_seconds

_CONDITIONS: dict[str, Literal["completed", "ended", "failed", "started"]] = {
    "done": "completed",
    "post_done": "completed",
    "ended": "ended",
    "exit": "failed",
    "started": "started",
}
_HOST = re.compile(r"""hname *(==?|!=) *['"]?([\w.-]+)['"]?""", re.ASCII)
_FEATURE = re.compile(r"(?:model *==? *)?([A-Za-z]\w*)", re.ASCII)
_DEEPEST = 8  # brackets
_SECTIONS = ("select", "order", "rusage", "span", "same", "cu", "affinity")


def _time(text: str) -> float | None:
    match = re.fullmatch(r"((?:[0-9]{1,9}:)?[0-9]{1,9})(?:/.+)?", text)
    if not match:
        raise InvalidRequest(f"{text!r} is not a time.", "LSF takes minutes or hours:minutes.")
    return values.bounded_time(clock_seconds(match[1], "m"))


def _size(draft: Draft, text: str) -> int | None:
    unit = (draft.getenv("LSF_UNIT_FOR_LIMITS") or "M")[0].lower()
    if unit == "m" and (slip := values.missing_unit(text, "GB")):
        draft.warn(slip)
    elif text[-1:].isdigit():
        draft.note(f"The size {text} has no unit, and is read as {text}{unit.upper()}B.")
    return values.size(text, values.BINARY_UNITS.get(unit, values.BINARY_UNITS["m"]))


def _name(draft: Draft, text: str) -> None:
    match = re.fullmatch(r"([^\[]*)\[([^\]]*)\](%.*)?", text)
    draft.set("name", match[1] if match else text)
    draft.set("array", values.array(match[2] + (match[3] or "")) if match else None)
    if draft.array and draft.array.ranges[0][0] == 0:
        raise InvalidRequest("LSF counts an array from 1.")


def _slots(draft: Draft, text: str) -> None:
    least, comma, _ = text.partition(",")
    draft.set("ranks", positive(least))
    if comma:
        draft.note(f"Of {text} slots, the job gets {least}.")


def _requirements(draft: Draft, text: str) -> None:
    if re.search(r"[{}]", text):
        raise InvalidRequest("Compound and alternative requirements are not supported.")
    section = r"\b(\w+)\s*\[([^\[\]]*)\]"
    if rest := re.sub(section, "", text).strip(" \t,&"):
        if re.search(r"[\[\]]", rest):
            raise InvalidRequest(f"The brackets in {text!r} do not match.")
        _select(draft, rest)
    for kind, body in re.findall(section, text):
        if kind.lower() not in _SECTIONS:
            raise InvalidRequest(f"{kind}[] is not a section.{suggestion(kind, _SECTIONS)}")
        if kind.lower() == "select":
            _select(draft, body)
        elif kind.lower() in ("rusage", "span", "affinity"):
            for item in re.split("[,:]", body.split("||")[0]):
                _requirement(draft, kind.lower(), item.strip())
        else:
            draft.note(f"{kind}[{body}] has no effect here: {why.PLACEMENT}.")


def _operands(text: str, operator: str) -> list[str]:
    """Without the brackets around each. `||` binds less tightly than `&&`."""
    text = inner = text.strip()
    for _ in range(_DEEPEST):  # blank out what is in brackets
        inner = re.sub(r"\([^()]*\)", lambda group: "\0" * len(group[0]), inner)
    if operator == "&&" and "||" in inner:
        return [text]
    cuts = [-2, *(at.start() for at in re.finditer(re.escape(operator), inner)), len(text)]
    if len(cuts) > 2:
        parts = (text[start + 2 : end] for start, end in pairwise(cuts))
        return [one for part in parts for one in _operands(part, operator)]
    is_bracketed = re.fullmatch(r"\(.*\)", text) and not inner.strip("\0")
    return _operands(text[1:-1], operator) if is_bracketed else [text]


def _select(draft: Draft, text: str) -> None:
    """Of the terms that must all hold, those that name a node or a feature."""
    for term in _operands(text, "&&"):
        choices = _operands(term, "||")
        hosts = [found for one in choices if (found := _HOST.fullmatch(one))]
        features = [found[1] for one in choices if (found := _FEATURE.fullmatch(one))]
        if len(hosts) == len(choices) == 1 and hosts[0][1] == "!=":
            draft.never_on += (hosts[0][2],)
        elif len(hosts) == len(choices) and all(host[1] != "!=" for host in hosts):
            draft.only_on = tuple(host[2] for host in hosts)
        elif len(features) == len(choices):
            draft.features += (tuple(features),)
        else:
            draft.note(f"The selection {term} has no effect here: {why.PLACEMENT}.")


def _requirement(draft: Draft, kind: str, item: str) -> None:
    name, _, value = (part.strip() for part in item.partition("="))
    amount, _, scope = value.partition("/")
    match kind, name.lower():
        case "rusage", "mem":
            draft.set("reserved", (_size(draft, amount), scope.lower()))
        case "rusage", "ngpus_physical" | "ngpus_excl_p" | "ngpus_shared" | "ngpus_excl_t":
            draft.set("gpus", whole(amount.partition(".")[0]))
        case "span", "hosts":
            draft.set("nodes", None if value == "-1" else positive(value))
        case "span", "ptile":
            draft.set("ranks_per_node", positive(value))
        case "affinity", _ if cores := re.match(r"(?:core|thread)\(([0-9]+)", item):
            draft.set("cpus", positive(cores[1]))
        case _:
            hint = suggestion(name, ("mem", "hosts", "ptile"))
            message = f"{kind}[{item}] has no effect here: {why.SITE}.{hint}"
            draft.report.add("warning" if hint and name != "gmem" else "note", message)


def _hosts(draft: Draft, text: str) -> None:
    names = [re.sub(r"[+!].*", "", clean(word)) for word in text.split()]
    draft.set("never_on", tuple(name[1:] for name in names if name.startswith("~")))
    only = () if {"others", "all"} & set(names) else (x for x in names if not x.startswith("~"))
    draft.set("only_on", tuple(only))


def _gpu(draft: Draft, text: str) -> None:
    asked = dict(item.partition("=")[::2] for item in text.split(":") if item != "-")
    count, _, scope = asked.pop("num", "1").partition("/")
    draft.set("gpus", 0 if scope == "task" else whole(count))
    draft.set("gpus_per_rank", whole(count) if scope == "task" else 0)
    draft.set("gpu_type", clean(asked.pop("gmodel", "")).partition("-")[0] or None)
    draft.set("gpu_memory", values.size(asked.pop("gmem"), MIB) if "gmem" in asked else None)
    if asked:
        draft.note(f"-gpu {', '.join(asked)} has no effect here: the job gets whole cards.")


def _stream(field: str, *, append: bool = False) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        draft.set(field, patterns.translate(draft.unexpanded(text), {"%J": "%j", "%I": "%a"}))
        draft.set(f"append_{field}", append)

    return handle


def _directory(draft: Draft, text: str) -> None:
    if re.search("%[A-Z]", text):
        raise InvalidRequest("Patterns in the directory are not supported.", "Use mkdir and cd.")
    draft.set("cwd", draft.unexpanded(text))


def _environment(draft: Draft, text: str) -> None:
    items = values.comma_list(text)
    # Several lines add up, since PSI/J writes one for `all` and one for each variable.
    draft.export_all = "all" in items or ("none" not in items and draft.pending.get("all", False))
    draft.pending["all"] = draft.export_all
    draft.withheld = [item[1:] for item in items if item.startswith("~")]
    draft.export([item for item in items if item not in ("all", "none") and item[0] != "~"])


def _login(draft: Draft, _: str) -> None:
    draft.export_all, draft.login = False, True


def _wait_for(draft: Draft, text: str) -> None:
    draft.set("after", [])
    for term in text.split("&&"):
        match = re.fullmatch(r"""(?:(\w+) *\()?[ "']*([^()|!,"']+?)[ "']*\)*""", term.strip("( "))
        until = _CONDITIONS.get(match[1] or "done") if match else None
        if not match or not until:
            raise InvalidRequest(
                f"The condition {term.strip()!r} is not supported.",
                "Join done(), ended(), exit() and started() with &&.",
            )
        target = re.fullmatch(r"(.+?)(?:\[([0-9]{1,15}|\*)\])?", match[2])
        job, task = target.groups("") if target else (match[2], "")
        name = None if job.isdecimal() else clean(glob.escape(job).replace("[*]", "*"))
        number = 0 if name else values.job_number(job)
        index = int(task) if task.isdecimal() else None
        draft.after.append(Dependency(number, until, index, name, paired=task == "*"))


def _application(draft: Draft, text: str) -> None:
    if re.search(r"docker|singularity|apptainer", text, re.IGNORECASE):
        raise InvalidRequest("A container is not supported.", "Start it in the script.")
    draft.note(f"-a has no effect here: {why.SITE}.")
    draft.unused.append(f"-a {shlex.quote(text)}")


def _finish(draft: Draft) -> None:
    pending = draft.pending
    suffix = "%j.%a" if draft.array else "%j"
    if folder := pending.get("outdir"):
        folder = draft.from_submit_directory(patterns.literal(folder))
        draft.stdout = draft.stdout and os.path.join(folder, draft.stdout)
        draft.stderr = draft.stderr and os.path.join(folder, draft.stderr)
    draft.stdout = draft.inside(draft.stdout, f"{suffix}.out")
    draft.stderr = draft.inside(draft.stderr, f"{suffix}.err")
    draft.join_streams = draft.stderr in (None, draft.stdout)
    if "signal" in pending:
        draft.warning = WarningSignal(pending["signal"], pending.get("lead") or 60)
    if draft.nodes and draft.ranks:
        draft.nodes = min(draft.nodes, draft.ranks)
        draft.ranks_per_node = None
    elif draft.ranks_per_node:
        draft.ranks = draft.ranks or draft.nodes or 1
    reserved, scope = pending.get("reserved", (None, ""))
    if reserved and reserved >= (draft.memory or 0):
        _reserve(draft, reserved, scope)


def _reserve(draft: Draft, amount: int, scope: str) -> None:
    """Takes the job's memory from `rusage`, where `-M` is missing or no larger.

    Sites that count by the slot give both one number. A smaller `-M` is LSF's own default: a limit
    for each process, beside a reservation for them all.
    """
    is_total = scope in ("host", "job") or (not scope and amount > (draft.memory or amount))
    draft.about("reserved")
    draft.memory = None
    if is_total:
        draft.set("memory", amount)
    else:
        draft.set("memory_per_cpu", ceiling(amount, draft.cpus or 1))


OPTIONS = Table(
    "words",
    honoured("-J=", _name),
    honoured("-n=", _slots),
    honoured("-nnodes=", store("nodes", positive)),
    honoured("-R=", _requirements),
    honoured("-M=", lambda draft, text: draft.set("memory", _size(draft, text.rstrip("!")))),
    honoured("-W=", store("time_limit", _time)),
    honoured("-gpu=", _gpu),
    honoured("-x", switch("exclusive")),
    honoured("-i|-is=", _stream("stdin")),
    honoured("-o=", _stream("stdout", append=True)),
    honoured("-oo=", _stream("stdout")),
    honoured("-e=", _stream("stderr", append=True)),
    honoured("-eo=", _stream("stderr")),
    honoured("-cwd=", _directory),
    honoured("-outdir=", store("outdir")),
    honoured("-env=", _environment),
    honoured("-L=", _login),
    honoured("-w=", _wait_for),
    honoured("-a=", _application),
    honoured("-H", switch("hold")),
    honoured("-wa=", store("signal", values.signal_name)),
    honoured("-wt=", store("lead", _time)),
    honoured("-q=", lambda draft, v: draft.for_site("queue", v)),
    honoured("-P=", lambda draft, v: draft.for_site("account", v)),
    noted("-B -N -Ne -u= -notify=", why.MAIL),
    noted("-r -rn -Q= -k= -mig= -ar -rnc=", why.NO_REQUEUE),
    noted(
        "-G= -g= -U= -app= -sla= -sp= -Lp= -Jd= -We= -ti -tn -ext|-extsched= -clusters="
        " -alloc_flags= -csm= -freq= -network= -jobaff= -eptl= -ptl= -hl",
        why.SITE,
    ),
    noted("-hostfile= -core_isolation=", why.PLACEMENT),
    noted("-c= -C= -D= -F= -S= -T= -p= -v= -ul", why.NO_LIMIT),
    noted("-K", why.SUBMIT_ONLY),
    passed_on("-b=", store("begins_at", parse_fields)),
    passed_on("-m=", _hosts),
    refused("-t=", "Use -W."),
    refused("-f= -data= -stage=", why.NO_STAGING),
    refused("-E= -Ep=", "Put the command in the script."),
    refused("-I -Ip -Is -IS -ISp -ISs -IX -XF -tty", why.INTERACTIVE),
    refused("-Zs -pack= -jsdl= -json= -yaml= -s="),
)


def _mail(flags: Mapping[str, str]) -> tuple[Notification, ...]:
    """With -u alone, the report is mailed only for want of an output file, which we always have."""
    meanings = {"-B": "start", "-N": "end", "-Ne": "failure"}
    meanings |= {"start": "start", "done": "end", "exit": "failure"}
    return notifications([*flags, *flags.get("-notify", "").split()], meanings, flags.get("-u", ""))


LANGUAGE = Language(
    "lsf",
    OPTIONS,
    lambda draft: None,
    _finish,
    ("LSB_JOB", "LSB_DJOB_"),
    reads_whole_file=True,
    late_warning="This directive is below the first command; some LSFs ignore it.",
    mail=_mail,
)
