"""Grid Engine: the options of `qsub`.

A site names its own parallel environments and most resources, so these are read by convention.
"""

import dataclasses
import math
import re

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
    store,
    switch,
)
from jobwise.dialects.placing import parse_fields
from jobwise.dialects.script import Language
from jobwise.dialects.source import clean, nearest
from jobwise.dialects.values import positive, whole, yes
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import parse_array
from jobwise.model.job.spec import Dependency, WarningSignal

NOTIFY_LEAD = 60  # the default of a queue's `notify`

_UNITS = {"b": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15} | {
    unit.upper(): size for unit, size in values.BINARY_UNITS.items()
}
_PATTERNS = {"JOB_ID": "%j", "JOB_NAME": "%x", "TASK_ID": "%a", "USER": "%u", "HOSTNAME": "%N"}
# All are for each slot. Of several, the earliest here is the limit.
_MEMORY = (
    *("h_vmem", "h_rss", "m_mem_free", "h_data", "mem", "memory", "rmem", "mem_req", "mfree"),
    *("s_vmem", "s_rss", "tmem", "mem_per_core", "mem_free", "mf", "virtual_free", "vf"),
    "ram_free",
)
_HOSTS = re.compile(r"(!?)\(?([\w.*?|-]+)\)?")
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card", "cuda", "num_gpu", "nvidia_gpu")
_OTHER_RESOURCES = ("h_cpu", "s_cpu", "h_stack", "s_data", "h_core", "h_fsize", "gpu_c", "d_rt")
_SPANS_NODES = re.compile(r"mpi|orte|mvapich|^dc|dist|fill|round|^rr|^make", re.IGNORECASE)


def _resources(draft: Draft, text: str) -> None:
    if draft.pending.get("soft"):
        draft.note(f"The soft request {text} has no effect here: it is only a wish.")
        return
    for item in values.comma_list(text):
        name, equals, value = item.partition("=")
        name, unlimited = name.lower(), value.lower() == "infinity"
        if name in ("h_rt", "s_rt"):
            if value.count(":") == 1:
                raise InvalidRequest(
                    f"{item} could mean hours or minutes.", "Write it as hours:minutes:seconds."
                )
            draft.set(name, None if unlimited else values.clock(value))
        elif name in _MEMORY:
            draft.set(f"-l {name}", None if unlimited else values.size(value, 1, _UNITS))
        elif name in _GPUS:
            is_number = re.fullmatch(r"[0-9]{0,6}\.?[0-9]{1,6}", value)  # a share is one card
            draft.set(
                "gpus", math.ceil(float(value)) if is_number else int(not equals or yes(value))
            )
        elif name in ("exclusive", "excl"):
            draft.set("exclusive", not equals or yes(value))
        elif name in ("slots", "s"):
            draft.set("cpus", positive(value))
        elif name in ("hostname", "h") and (hosts := _hosts(value)):
            draft.unused.append(f"-l {item}")
            draft.only_on, draft.never_on = hosts
        else:
            draft.unused.append(f"-l {item}")
            _other_resource(draft, name, value)


def _hosts(text: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Those wanted and those not, from such as `n*&!n1&!(n2|n3)`."""
    terms = [_HOSTS.fullmatch(term) for term in text.split("&")]
    wanted = [term[2] for term in terms if term and not term[1]]
    barred = [name for term in terms if term and term[1] for name in term[2].split("|")]
    if not all(terms) or wanted[1:]:
        return None
    return tuple(wanted[0].split("|") if wanted else ()), tuple(barred)


def _other_resource(draft: Draft, name: str, value: str) -> None:
    meant = nearest(name, ("h_rt", "h_vmem", "mem_free", "exclusive", "gpu"), 0.75)
    if meant and name not in _OTHER_RESOURCES and not name.startswith(("gpu_", "mem_")):
        draft.warn(f"The resource {name} has no effect. Did you mean {meant}?")
    elif name in ("walltime", "time"):
        draft.warn(f"The resource {name} has no effect. The time limit is h_rt.")
    elif value.lower() in ("", "true") and re.fullmatch(r"[\w.+-]+", name):
        draft.features += ((name,),)
    else:
        draft.note(f"The resource {name} has no effect here: {why.SITE}.")


def _parallel(draft: Draft, text: str) -> None:
    name, _, slots = text.rpartition(" ")
    least = re.split("[-,]", slots)[0] or "1"
    count = positive(least)
    if least != slots:
        draft.note(f"Of {slots} slots, the job gets {count}.")
    spans = _SPANS_NODES.search(name)
    draft.set("ranks", count if spans else None)
    draft.set("cpus", None if spans else count)
    draft.variables["PE"] = name


def _path(draft: Draft, text: str, names: dict[str, str]) -> str:
    path = re.sub(r"^[\w.-]*:", "", text)  # the host that it applies to
    path = re.sub(r"^~(?=/|$)", "$HOME", path)
    spellings = {form: ours for n, ours in names.items() for form in (f"${n}", f"${{{n}}}")}
    return draft.unexpanded(patterns.translate(path, spellings))


def _stream(field: str) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        draft.set(field, _path(draft, text, _PATTERNS | {"HOME": patterns.literal(draft.home)}))

    return handle


def _directory(draft: Draft, text: str) -> None:
    names = {"HOME": draft.home, "USER": draft.getenv("USER") or ""}
    quoted = {name: patterns.literal(value) for name, value in names.items()}
    draft.set("cwd", _path(draft, text, quoted).replace("%%", "%"))


def _array(draft: Draft, text: str) -> None:
    # SGE_TASK_LAST is the end as written, even if the step skips it. qsub reads 1:40 as 1-40.
    array = parse_array(re.sub(r"^(\d+):", r"\1-", text))
    if len(array.ranges) > 1 or array.ranges[0][0] == 0 or array.limit:
        raise InvalidRequest("Grid Engine takes one range that starts at 1 or above, like 1-10:2.")
    draft.set("array", array)


def _hold_for(*, paired: bool) -> Handler:
    def handle(draft: Draft, text: str) -> None:
        draft.after += [
            Dependency(values.job_number(job), "ended", paired=paired)
            if job.isdecimal()
            else Dependency(0, "ended", name=clean(job), paired=paired)
            for job in values.comma_list(text)
        ]

    return handle


def _queues(draft: Draft, text: str) -> None:
    """`all.q@n1` also names a node, and `all.q@@gpu` a group of them, which only the site knows."""
    draft.for_site("queue", text)
    hosts = [re.fullmatch(r"[^@]*@([\w.*?-]+)", queue) for queue in text.split(",")]
    if all(hosts) and not draft.pending.get("soft"):
        draft.set("only_on", tuple(host[1] for host in hosts if host))


def _binary(draft: Draft, text: str) -> None:
    if yes(text):
        draft.note("-b has no effect in a script, which is always stored and run.")


def _clear(draft: Draft, _: str) -> None:
    fresh = Draft(draft.submitter, draft.report, draft.arguments, file_name=draft.file_name)
    for field in dataclasses.fields(draft):
        setattr(draft, field.name, getattr(fresh, field.name))
    _begin(draft)


def _begin(draft: Draft) -> None:
    draft.export_all = False
    draft.cwd = draft.home
    draft.append_stdout = draft.append_stderr = True
    for name in ("HOME", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ"):
        if (value := draft.getenv(name)) is not None:
            draft.variables[f"SGE_O_{name}"] = value


def _finish(draft: Draft) -> None:
    pending = draft.pending
    draft.login = not draft.export_all and "PATH" not in draft.exported
    suffix = ".%a" if draft.array else ""
    draft.stdout = draft.inside(draft.stdout, f"%x.o%j{suffix}")
    draft.stderr = draft.inside(draft.stderr, f"%x.e%j{suffix}")
    if asked := next((f"-l {name}" for name in _MEMORY if pending.get(f"-l {name}")), None):
        draft.about(asked)
        draft.set("memory_per_cpu", pending[asked])
    hard, soft = pending.get("h_rt"), pending.get("s_rt")
    draft.time_limit = hard or soft
    if hard and soft and soft < hard:
        draft.warning = WarningSignal("USR1", hard - soft)
    elif pending.get("notify"):
        draft.warning = WarningSignal("USR2", NOTIFY_LEAD)


OPTIONS = Table(
    "words",
    honoured("-N=", store("name")),
    honoured("-l=", _resources),
    honoured("-pe==", _parallel),
    honoured("-cwd", switch("cwd", ".")),
    honoured("-wd=", _directory),
    honoured("-i=", _stream("stdin")),
    honoured("-o=", _stream("stdout")),
    honoured("-e=", _stream("stderr")),
    honoured("-j=", store("join_streams", yes)),
    honoured("-S=", store("shell", lambda shells: shells.split(",")[0].rpartition(":")[2])),
    honoured("-t=", _array),
    honoured("-tc=", store("array_limit", whole)),
    honoured("-V", switch("export_all")),
    honoured("-v=", lambda draft, text: draft.export(values.comma_list(text))),
    honoured("-h", switch("hold")),
    honoured("-hold_jid=", _hold_for(paired=False)),
    honoured("-hold_jid_ad=", _hold_for(paired=True)),
    honoured("-notify", switch("notify")),
    honoured("-soft", switch("soft")),
    honoured("-hard", switch("soft", False)),
    honoured("-clear", _clear),
    honoured("-b=", _binary),
    honoured("-q=", _queues),
    honoured("-A=", lambda draft, v: draft.for_site("account", v)),
    noted("-m= -M=", why.MAIL),
    noted("-r= -c= -ckpt=", why.NO_REQUEUE),
    noted("-P= -p= -js= -R= -ar= -ac= -dc= -sc= -dl= -jsv= -jc= -shell= -pty=", why.SITE),
    noted("-binding= -masterq= -masterl=", why.PLACEMENT),
    noted("-terse -sync= -w= -now=", why.SUBMIT_ONLY),
    noted("-verbose", why.NOTHING_TO_CHANGE),
    passed_on("-a=", store("begins_at", parse_fields)),
    refused("-verify", "Use jobwise check."),
    refused("-@= -C=", "Write the options in the script, after #$."),
    attached=False,
)

LANGUAGE = Language(
    "gridengine", OPTIONS, _begin, _finish, ("SGE_TASK_", "PE_HOSTFILE"), reads_whole_file=True
)
