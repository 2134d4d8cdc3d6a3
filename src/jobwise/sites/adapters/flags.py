"""The flags that ask a script-reading scheduler for a job's share of the cluster.

A file in the site's own dialect keeps its own words, which say more than a `JobSpec` can: a kind of
GPU, a parallel environment, a site's resource. Any other job is written in that dialect first.
"""

import os
import re
from collections.abc import Iterator
from typing import ClassVar

from msgspec.structs import replace

from jobwise.dialects.options import Flag, split_words
from jobwise.dialects.read import read_text
from jobwise.dialects.script import directives, is_read, language_of
from jobwise.dialects.write import Converted, write
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dialect, JobSpec, Resources
from jobwise.model.pool.sites import Site
from jobwise.sites.adapter import Adapter

_TIME = ("-t", "-W")


class ScriptAdapter(Adapter):
    """Base class for the adapters of schedulers whose job files are scripts."""

    size_options: ClassVar[str]  # those that ask for a share of the cluster
    # A pattern for `OPTION` or `OPTION KEY=`, where that would have the site run the job twice,
    # keep the submit command waiting, or hide the id.
    withheld: ClassVar[str]

    def vet(self, spec: JobSpec, site: Site) -> list[str]:
        condor = spec.condor
        if condor and condor.parallel:
            raise InvalidRequest(
                f"{self.title} has no parallel universe.", "Start the ranks with mpirun."
            )
        self.check_flags((*site.flags, *self.size_flags(spec)))
        warnings = _losses(spec, self.dialect)
        if condor and (condor.requirements or condor.rank or condor.policy):
            warnings.append(f"{self.title} cannot express the file's requirements, rank or policy.")
        return warnings

    def remedies(self, spec: JobSpec, complaint: str) -> list[str]:
        return _losses(spec, self.dialect)

    def size_flags(self, spec: JobSpec) -> list[str]:
        dialect = self.dialect
        flags = self._sizes(_written(spec, dialect).text)
        if spec.script and (as_written := _as_written(spec, dialect)):
            own = self._sizes(spec.script.text)
            if as_written.time_limit != spec.resources.time_limit:
                own = [flag for flag in own if flag.option.names[0] not in _TIME]
                own += filter(_is_time, flags)  # of two in a list of resources, the last wins
            flags = own
        words = [word for flag in flags for word in spelled(flag)]
        if "-soft" in words:
            words.append("-hard")
        overridden = {f"--{option}" for option in spec.site.overridden}
        overridden |= {"--nodefile"} if "--nodelist" in overridden else set()
        for line in spec.site.directives if spec.dialect == dialect else ():
            for flag in _flags(line, dialect):
                if overridden.isdisjoint(flag.option.names) and not re.match(
                    f"(?:{self.withheld})(?: |(?<==))", f"{flag.option.names[0]} {flag.value}"
                ):
                    words += spelled(flag)
        return words

    def _sizes(self, script: bytes) -> list[Flag]:
        lines = directives(os.fsdecode(script).split("\n"))
        read = (line.text for line in lines if is_read(line, language_of(self.dialect)))
        flags = (flag for line in read for flag in _flags(line, self.dialect))
        return [flag for flag in flags if flag.option.names[0] in self.size_options.split()]


def _losses(spec: JobSpec, dialect: Dialect) -> list[str]:
    """Sentences on what the site is not asked for just as the job has it."""
    if _as_written(spec, dialect):
        return []
    told = list(_written(spec, dialect).losses)
    if spec.dialect == dialect:
        told.append(
            "Options have changed the file's request, so it is written anew, without any"
            " resource that is the site's own. Add those with --site-flags."
        )
    return told


def plain_name(name: str) -> str:
    """A job's name in a form that every scheduler takes."""
    plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:200]
    is_fit = plain[:1].isalpha() and plain.lower() not in ("none", "all", "template")
    return plain if is_fit else f"job_{plain}"


def _as_written(spec: JobSpec, dialect: Dialect) -> Resources | None:
    """What the script's directives ask for, if options have changed nothing but its time."""
    if spec.dialect != dialect or not spec.script:
        return None
    bare = replace(spec.submitter, env={})
    file = read_text(spec.script.text, "script", bare, dialect=dialect).spec
    retimed = replace(file.resources, time_limit=spec.resources.time_limit)
    return file.resources if (retimed, file.warning) == (spec.resources, spec.warning) else None


def _is_time(flag: Flag) -> bool:
    return flag.option.names[0] in _TIME or flag.value.startswith(("walltime=", "h_rt=", "s_rt="))


def _written(spec: JobSpec, dialect: Dialect) -> Converted:
    """A job that asks for the same resources, and for nothing else."""
    resources, here = spec.resources, spec.submitter
    if (resources.nodes or 1) > 1:
        resources = replace(resources, ranks=resources.total_ranks)
    warning = spec.warning if spec.dialect == dialect else None  # or else the wrapper gives it
    return write(
        JobSpec("job", (b"true",), here.cwd, {}, here, resources, warning=warning), dialect
    )


def _flags(line: str, dialect: Dialect) -> list[Flag]:
    language = language_of(dialect)
    words = split_words(line, escapes=language.escapes, hash_in_word=language.hash_in_word)
    flags, rest = language.options.parse(words)
    if rest:
        raise InvalidRequest(f"{rest[0]!r} is not an option.")
    return flags


def spelled(flag: Flag) -> Iterator[str]:
    if flag.value and (flag.name.startswith("--") or flag.option.optional):
        yield flag.name + ("=" if flag.name.startswith("--") else "") + flag.value
    else:
        yield flag.name
        yield from flag.value.split(" ", flag.option.values - 1) if flag.option.values else ()
