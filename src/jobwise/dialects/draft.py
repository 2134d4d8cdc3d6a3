"""A script's job while its directives are being read. The last request for a thing wins."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from jobwise.dialects import patterns
from jobwise.dialects.source import Problems, clean
from jobwise.dialects.values import ceiling
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Dependency, Exports, Resources, WarningSignal
from jobwise.model.units import MIB, format_size

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
LOGIN_VARIABLES = (b"HOME", b"USER", b"LOGNAME", b"SHELL", b"TZ")


@dataclass
class Draft:
    submitter: Context
    report: Problems
    arguments: list[str]
    lines: dict[str, int] = field(default_factory=dict)
    # Requests that mean something only once the dialect has seen them all, by its own names.
    pending: dict[str, Any] = field(default_factory=dict)

    name: str | None = None
    file_name: str = ""  # names a job that has no other
    cwd: str | None = None
    shell: str | None = None
    login: bool = False
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    join_streams: bool = False
    append_stdout: bool = False
    append_stderr: bool = False
    umask: int | None = None

    cpus: int | None = None
    ranks: int | None = None
    nodes: int | None = None
    ranks_per_node: int | None = None
    spare_cpus: int = 0
    memory: int | None = None
    memory_per_cpu: int | None = None
    gpus: int = 0
    gpus_per_rank: int = 0
    exclusive: bool = False
    time_limit: float | None = None
    gpu_type: str | None = None
    gpu_memory: int | None = None
    only_on: tuple[str, ...] = ()
    never_on: tuple[str, ...] = ()
    including: tuple[str, ...] = ()
    features: tuple[tuple[str, ...], ...] = ()
    begins_at: float | None = None

    array: Array | None = None
    array_limit: int | None = None
    after: list[Dependency] = field(default_factory=list)
    hold: bool = False
    warning: WarningSignal | None = None
    queue: str | None = None
    account: str | None = None
    unused: list[str] = field(default_factory=list)
    mail: dict[str, str] = field(default_factory=dict)  # by option

    export_all: bool = False
    exported: dict[str, str | None] = field(default_factory=dict)  # None: copy the shell's value
    withheld: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # that the scheduler itself sets

    def set(self, name: str, value: object) -> None:
        if name in self.__dataclass_fields__:
            setattr(self, name, value)
        else:
            self.pending[name] = value
        if self.report.line:
            self.lines[name] = self.report.line
        else:
            self.lines.pop(name, None)

    def about(self, *names: str) -> None:
        """Tie the next problem to the line that set one of `names`."""
        self.report.line = next((self.lines[n] for n in names if n in self.lines), self.report.line)

    def note(self, message: str) -> None:
        self.report.add("note", message)

    def warn(self, message: str) -> None:
        self.report.add("warning", message)

    def getenv(self, name: str) -> str | None:
        value = self.submitter.env.get(os.fsencode(name))
        return None if value is None else os.fsdecode(value)

    @property
    def submit_directory(self) -> str:
        return os.fsdecode(self.submitter.cwd)

    @property
    def home(self) -> str:
        return self.getenv("HOME") or os.path.expanduser("~")

    @property
    def directory(self) -> str:
        return os.path.normpath(os.path.join(self.submit_directory, self.cwd or "."))

    def inside(self, pattern: str | None, default_name: str) -> str | None:
        """Where `pattern` names a folder, the file that the scheduler would make in it."""
        if pattern is None:
            return None
        path = os.path.join(self.directory, pattern.replace("%%", "%"))
        is_folder = pattern.endswith("/") or os.path.isdir(path)
        return os.path.join(pattern, default_name) if is_folder else pattern

    def export(self, items: list[str]) -> None:
        for item in items:
            name, equals, value = item.partition("=")
            if not re.fullmatch(r"[^\s=]+", name):
                raise InvalidRequest(f"{item!r} is not NAME or NAME=VALUE.")
            if not equals and self.getenv(name) is None:
                self.warn(f"{name} is to be passed to the job, but is not set in this shell.")
            self.exported[name] = value if equals else None

    def unexpanded(self, text: str) -> str:
        if match := re.search(r"\$\{?\w+\}?|^~", text):
            self.warn(f"{match[0]} stays as it is: no shell reads a directive.")
        return text

    def for_site(self, name: str, value: str) -> None:
        self.set(name, clean(value))
        self.note(f"The {name} {value} has no effect here: it belongs to the site.")

    def environment(self, own_prefixes: tuple[str, ...]) -> tuple[dict[bytes, bytes], Exports]:
        """The job's variables, less those with `own_prefixes`: they describe the submitting job."""
        shell = self.submitter.env
        if self.export_all:
            stale = tuple(map(os.fsencode, own_prefixes))
            env = {name: value for name, value in shell.items() if not name.startswith(stale)}
        else:
            env = {name: shell[name] for name in LOGIN_VARIABLES if name in shell}
            env[b"PATH"] = DEFAULT_PATH
        for withheld in self.withheld:
            env.pop(os.fsencode(withheld), None)
        copied, assigned = [], []
        for text, value in self.exported.items():
            name = os.fsencode(text)
            if value is not None:
                env[name] = os.fsencode(value)
                assigned.append(name)
            elif name in shell:
                env[name] = shell[name]
                copied.append(name)
        env |= {os.fsencode(name): os.fsencode(value) for name, value in self.variables.items()}
        return env, Exports(self.export_all, tuple(copied), tuple(assigned))

    def resources(self) -> Resources:
        cpus, ranks, nodes, per_node = self.cpus or 1, self.ranks, self.nodes, self.ranks_per_node
        ranks = ranks or (nodes or 1) * (per_node or 1)
        if nodes is None and (per_node or ranks == 1):
            nodes = ceiling(ranks, per_node or 1)
        memory, gpus = self.memory, self.gpus
        if nodes:
            fullest = min(per_node or ceiling(ranks, nodes), ranks - nodes + 1)
            if self.memory_per_cpu:
                memory = self.memory_per_cpu * (fullest * cpus + self.spare_cpus)
            gpus = gpus or self.gpus_per_rank * fullest
        if (least := memory or self.memory_per_cpu) and least < MIB:
            self.about("memory", "memory_per_cpu")
            self.warn(f"The job asks for only {format_size(least)} of memory. Is a unit missing?")
        return Resources(
            cpus=cpus,
            ranks=ranks if ranks > 1 else None,
            memory=memory,
            time_limit=self.time_limit,
            nodes=nodes,
            ranks_per_node=per_node if ranks > 1 else None,
            spare_cpus=self.spare_cpus,
            memory_per_cpu=self.memory_per_cpu,
            gpus=gpus,
            gpus_per_rank=self.gpus_per_rank,
            exclusive=self.exclusive,
            gpu_type=self.gpu_type if gpus or self.gpus_per_rank else None,
            gpu_memory=self.gpu_memory if gpus or self.gpus_per_rank else None,
            only_on=self.only_on,
            never_on=self.never_on,
            including=self.including,
            features=self.features,
        )

    def tasks(self) -> Array | None:
        if self.array and self.array_limit:
            return msgspec.structs.replace(self.array, limit=self.array_limit)
        if self.array_limit:
            self.about("array_limit")
            self.note("A limit of running tasks has no effect without an array.")
        return self.array

    def from_submit_directory(self, pattern: str) -> str:
        return os.path.join(patterns.literal(self.submit_directory), pattern)
