"""One task of a job: its spec, with the job's id and the task's own values filled in.

The variables that are only jobwise's defaults are remembered as such. A job that is submitted from
inside this one then gets its own, and `why` does not call them differences.
"""

import os
import re
from collections.abc import Mapping

from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.ids import JobId
from jobwise.model.job.grids import values_at
from jobwise.model.job.placeholders import INDEX, PLACEHOLDER, filled
from jobwise.model.job.spec import DISCARD, JobSpec
from jobwise.model.pool.settings import Home
from jobwise.model.text import as_text, command_text

_PATTERN = re.compile(rb"%[ja%]|" + PLACEHOLDER.pattern)
_RECORD = b"JOBWISE_DEFAULTS"

Variables = dict[bytes, bytes]


class Task(Value, frozen=True):
    spec: JobSpec
    job: int
    position: int = 0
    item: bytes | None = None

    @property
    def index(self) -> int | None:
        return self.spec.array.index_at(self.position) if self.spec.array else None

    @property
    def id(self) -> str:
        return str(JobId(self.job, self.index))

    @property
    def argv(self) -> tuple[bytes, ...]:
        spec = self.spec
        is_sweep = spec.grid or self.item is not None
        if not spec.array or (spec.dialect and not is_sweep):
            return spec.argv
        return filled(spec.argv, self._placeholders(), spec.in_code)

    def filled(self, words: tuple[bytes, ...]) -> tuple[bytes, ...]:
        """The text with this task's values in place of their names."""
        return filled(words, self._placeholders(), ()) if self.spec.array else words

    def variables(self) -> dict[bytes, bytes]:
        variables = {b"JOBWISE_JOB_ID": b"%d" % self.job}
        if (index := self.index) is not None:
            variables[b"JOBWISE_INDEX"] = b"%d" % index
        if self.item is not None:
            variables[b"JOBWISE_ITEM"] = self.item
        if grid := self.spec.grid:
            names = (axis.variable for axis in grid)
            variables.update(zip(names, values_at(grid, self.position), strict=True))
        return variables

    def parameters(self) -> dict[str, str]:
        """What sets it apart from the other tasks, beside its index. Secrets are not hidden."""
        return {name: as_text(value) for name, value in self._parameters().items()}

    def named_outputs(self) -> tuple[bytes | None, bytes | None]:
        """The files that the owner chose for stdout and stderr."""
        stdout, stderr = self.spec.stdout, self.spec.stderr
        return stdout and self._path(stdout), stderr and self._path(stderr)

    def outputs(self, home: Home) -> tuple[bytes, bytes]:
        """Where stdout and stderr can be read."""
        if not self.spec.attach:
            return self.own_outputs()
        (stdout, stderr), copies = self.named_outputs(), self.copies(home)
        return stdout or copies[0], stderr or copies[1]

    def own_outputs(self) -> tuple[bytes, bytes]:
        """The files for stdout and stderr, where no `run` is attached."""
        stdout, stderr = self.named_outputs()
        stdout = stdout or self._path(b"jobwise-%s.out" % self.id.encode())
        return stdout, stderr or stdout

    def copies(self, home: Home) -> tuple[bytes, bytes]:
        """Where we keep the end of what went to an attached `run`."""
        stem = os.fsencode(f"{home.files_of(self.job)}/{self.id}")
        return stem + b".out", stem + b".err"

    @property
    def has_own_files(self) -> bool:
        """Whether no other task of the array writes to the same file."""
        named = {self.spec.stdout, self.spec.stderr} - {None, DISCARD}
        if not (named and self.spec.array):
            return True
        axes = {b"{%s}" % axis.name.encode() for axis in self.spec.grid}
        used = (set(_PATTERN.findall(path or b"")) for path in named)
        return all(marks & {b"%a", INDEX} or (axes and axes <= marks) for marks in used)

    def evidence(self, steps: tuple[Step, ...] = (), attempt: int = 1) -> Evidence:
        from jobwise.model.secrets.hiding import Secrets  # its patterns would slow every `submit`

        spec, argv = self.spec, (steps and steps[0].argv) or self.argv
        secrets = Secrets(spec.env, spec.submitter.env)
        first, asked = steps[0] if steps else Step(""), spec.resources
        return Evidence(
            job=self.id,
            name=spec.name,
            argv=argv,
            script=spec.script,
            command=command_text((spec.dag,) if spec.dag else argv, secrets.hide),
            attempt=attempt,
            resources=replace(
                asked,
                memory=first.memory_limit or asked.memory,
                time_limit=first.time_limit or asked.time_limit,
            ),
            submitter=spec.submitter,
            steps=steps,
            dialect=spec.dialect,
            is_dag=spec.dag is not None,
            is_at_site=bool(spec.site.on),
            parameters={name: secrets.hide(text) for name, text in self.parameters().items()},
        )

    def _parameters(self) -> dict[str, bytes]:
        grid = self.spec.grid
        named = zip((axis.name for axis in grid), values_at(grid, self.position), strict=True)
        return dict(named) if self.item is None else {"item": self.item, **dict(named)}

    def _placeholders(self) -> dict[bytes, bytes]:
        values = {INDEX: b"%d" % (self.index or 0)}
        if self.spec.grid or self.item is not None:
            values |= {b"{%s}" % name.encode(): one for name, one in self._parameters().items()}
        return values

    def _path(self, pattern: bytes) -> bytes:
        if pattern == DISCARD:
            return pattern
        values = {b"%j": b"%d" % self.job, b"%a": b"%d" % (self.index or 0), b"%%": b"%"}
        if self.spec.array and b"{" in pattern:
            # A value names a file, and cannot lead out of the folder that the pattern chose.
            for mark, value in self._placeholders().items():
                values[mark] = b"__" if value == b".." else value.replace(b"/", b"_")
            values.pop(b"{item}", None)  # whoever looks for the output does not know the item
        path = _PATTERN.sub(lambda match: values.get(match[0], match[0]), pattern)
        return os.path.join(self.spec.cwd, path)


def with_defaults(env: Variables, defaults: Variables) -> Variables:
    used = {name: value for name, value in defaults.items() if name not in env}
    return env | used | {_RECORD: b" ".join(b"%s=%s" % pair for pair in used.items())}


def defaults_in(env: Mapping[bytes, bytes]) -> set[bytes]:
    """The names of jobwise's defaults that nobody has changed since."""
    entries = (entry.partition(b"=") for entry in env.get(_RECORD, b"").split())
    return {name for name, _, value in entries if env.get(name) == value}


def without_defaults(env: Mapping[bytes, bytes]) -> Variables:
    ours = {_RECORD, *defaults_in(env)}
    return {name: value for name, value in env.items() if name not in ours}
