"""Turns the options of `submit`, as the API and the command line give them, into a `JobSpec`."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import IO, TypedDict

from jobwise.context.capture import capture
from jobwise.model.arrays import Array, parse_array
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import parse_job_id
from jobwise.model.spec import DISCARD, Dependency, JobSpec, Resources, Until
from jobwise.model.text import as_text
from jobwise.model.units import parse_duration, parse_size
from jobwise.model.validation import MAX_ITEMS_SIZE, MAX_NAME_LENGTH, check_spec, too_many_items

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_CLEAN_PATH = b"/usr/local/bin:/usr/bin:/bin"
_KEPT_IN_CLEAN = (b"HOME", b"USER", b"LOGNAME")
# These name a stream of whichever process opens them, which would be one of ours.
_OWN_STREAMS = (b"/dev/stdout", b"/dev/stderr", b"/dev/tty", b"/dev/fd/", b"/proc/self/")


class Options(TypedDict, total=False):
    name: str | None
    cwd: Word | None
    env: Mapping[str, str] | None
    clean_env: bool
    output: Word | None
    error: Word | None
    cpus: int | None
    ranks: int | None
    memory: str | int | None
    time: str | float | timedelta | None
    array: str | range | None
    items: Iterable[Word] | None
    after: object  # a job, an id, or several of them
    after_any: object  # a job, an id, or several of them
    retries: int | None
    retry_memory: float | None
    record: bool
    hold: bool


def build_spec(
    command: Sequence[Word], options: Options, environment: Mapping[bytes, bytes]
) -> tuple[JobSpec, tuple[bytes, ...]]:
    """The spec and its items. `environment` is the submitter's."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"submit() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(command, str | bytes):
        raise InvalidRequest(
            "A command is a list of words, not one string.",
            'Write ["./heat", "mesh.h5"], or ["sh", "-c", "..."] for a shell.',
        )
    argv = tuple(map(_word, command))
    here = working_directory()
    env = dict(environment)
    if options.get("clean_env"):
        env = {name: env[name] for name in _KEPT_IN_CLEAN if name in env} | {b"PATH": _CLEAN_PATH}
    cwd = here
    if (chosen := options.get("cwd")) is not None:
        cwd = env[b"PWD"] = os.path.normpath(os.path.join(here, _word(chosen)))
    env |= {_word(name): _word(value) for name, value in (options.get("env") or {}).items()}
    given = options.get("items")
    items = () if given is None else tuple(map(_word, given))
    if given is not None and not items:
        raise InvalidRequest("There are no items, and so no tasks to run.")
    cpus, memory = options.get("cpus"), options.get("memory")
    spec = JobSpec(
        name=_name(options.get("name"), argv),
        argv=argv,
        cwd=cwd,
        env=env,
        submitter=capture(argv, here, dict(environment)),
        resources=Resources(
            1 if cpus is None else cpus,
            options.get("ranks"),
            parse_size(memory) if isinstance(memory, str) else memory,
            _seconds(options.get("time")),
        ),
        stdout=_output(options.get("output")),
        stderr=_output(options.get("error")),
        array=_array(options.get("array"), len(items)),
        after=_dependencies(options.get("after"), "completed")
        + _dependencies(options.get("after_any"), "ended"),
        retries=options.get("retries") or 0,
        retry_memory_factor=options.get("retry_memory"),
        record=options.get("record", True),
        hold=options.get("hold", False),
    )
    check_spec(spec, items)
    return spec, items


def working_directory() -> bytes:
    try:
        return os.getcwdb()
    except FileNotFoundError as error:
        raise InvalidRequest(
            "The current directory has been removed.", "`cd` to another."
        ) from error


def read_items(file: IO[bytes], name: str) -> list[bytes]:
    """The lines of a file, without the blank ones and the space around each."""
    data = file.read(MAX_ITEMS_SIZE + 1)
    if len(data) > MAX_ITEMS_SIZE:
        raise too_many_items()
    if b"\0" in data:
        raise InvalidRequest(
            f"{name} is not plain text: it is UTF-16, or binary.", "Save it as UTF-8."
        )
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    if not (items := [item for line in lines if (item := line.strip())]):
        raise InvalidRequest(f"{name} has no lines, so there are no tasks to run.")
    return items


def _word(word: Word | float) -> bytes:
    return os.fsencode(str(word) if isinstance(word, int | float) else word)


def _name(name: str | None, argv: tuple[bytes, ...]) -> str:
    if name is not None:
        return as_text(os.fsencode(name))
    return as_text(os.path.basename(argv[0]) if argv else b"")[:MAX_NAME_LENGTH] or "job"


def _seconds(time: str | float | timedelta | None) -> float | None:
    if isinstance(time, timedelta):
        return time.total_seconds()
    return parse_duration(time) if isinstance(time, str) else time


def _output(path: Word | None) -> bytes | None:
    if path is None:
        return None
    word = _word(path)
    if word in (b"", b"-") or word.startswith(_OWN_STREAMS):
        raise InvalidRequest(
            f"A job's output cannot go to {as_text(word)!r}.",
            "Name a file, or `none`; `jobwise run` connects a job to your own streams.",
        )
    return DISCARD if word == b"none" else word


def _array(array: str | range | None, items: int) -> Array | None:
    if items:
        if array is not None and not str(array).startswith("%"):
            raise InvalidRequest(
                "A job takes its tasks from --array or from --each-line, not both.",
                "To limit how many lines run at once, write --array %4.",
            )
        return parse_array(f"1-{items}{array or ''}")
    if isinstance(array, range):
        return Array(((array[0], array[-1], array.step),) if array else ())
    return None if array is None else parse_array(array)


def _dependencies(jobs: object, until: Until) -> tuple[Dependency, ...]:
    if jobs is None:
        return ()
    given = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    ids = (parse_job_id(word) for job in given for word in str(job).split(","))
    return tuple(Dependency(one.job, until, one.index) for one in dict.fromkeys(ids))
