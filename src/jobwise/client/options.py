"""Turns the options of `submit`, as the API and the command line give them, into a `JobSpec`."""

import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict, cast, get_args

from msgspec.structs import replace

from jobwise.client.placing import begin_option, placement
from jobwise.context.capture import capture
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import parse_job_id
from jobwise.model.job import validation
from jobwise.model.job.arrays import Array, parse_array
from jobwise.model.job.grids import Axis, Grid, check_grid, grid_size
from jobwise.model.job.placeholders import ITEM
from jobwise.model.job.spec import (
    DISCARD,
    Dependency,
    Event,
    JobSpec,
    Notification,
    Resources,
    SiteRequest,
    Until,
    WarningSignal,
)
from jobwise.model.job.task import Task, without_defaults
from jobwise.model.text import as_text
from jobwise.model.units import MAX_DURATION, format_duration, parse_duration, parse_size

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Submission = tuple[JobSpec, tuple[bytes, ...]]  # with its items

DEFAULT_WARNING_LEAD = 60.0
_CLEAN_PATH = b"/usr/local/bin:/usr/bin:/bin"
_KEPT_IN_CLEAN = (b"HOME", b"USER", b"LOGNAME")
# These name a stream of whichever process opens them, which would be one of ours.
OWN_STREAMS = (b"/dev/stdout", b"/dev/stderr", b"/dev/tty", b"/dev/fd/", b"/proc/self/")


class Options(TypedDict, total=False):
    name: str | None
    cwd: Word | None
    env: Mapping[str, str] | None
    clean_env: bool
    output: Word | None
    error: Word | None
    cpus: int | None
    ranks: int | None
    nodes: int | None
    gpus: float | str | None
    gpu_memory: str | int | None
    nodelist: str | Iterable[str] | None
    exclude: str | Iterable[str] | None
    constraint: str | None
    begin: str | datetime | timedelta | None
    preemptible: bool
    mpi: bool
    memory: str | int | None
    time: str | float | timedelta | None
    array: str | range | None
    items: Iterable[Word] | None
    each: Mapping[str, Iterable[Word | float]] | None
    rows: Iterable[Mapping[str, Word | float]] | None
    after: object  # a job, an id, or several of them
    after_any: object
    retries: int | None
    retry_memory: float | None
    record: bool
    hold: bool
    queue: str | None
    account: str | None
    on: str | None
    site_flags: Sequence[str] | None
    on_end: Word | None
    notify: str | Iterable[str] | None
    notify_on: Event | Iterable[Event] | None
    expect: Word | Iterable[Word] | None
    expect_file: Word | Iterable[Word] | None
    signal: str | None
    requeue_at_limit: int | None
    stop_if_stuck: str | float | timedelta | None
    container: Word | None


def build_spec(
    command: Sequence[Word], options: Options, environment: Mapping[bytes, bytes]
) -> Submission:
    """The spec of a command with these options. `environment` is the submitter's."""
    if isinstance(command, str | bytes | os.PathLike):
        raise InvalidRequest(
            "A command is a list of words, not one string.",
            'Write ["./heat", "mesh.h5"] or ["sh", "-c", "..."], or use submit_file.',
        )
    argv, here = tuple(map(_word, command)), working_directory()
    name = (
        as_text(os.path.basename(argv[0]) if argv else b"")[: validation.MAX_NAME_LENGTH] or "job"
    )
    env = dict(environment)
    spec = JobSpec(name, argv, here, env, capture(argv, here, env.copy()))
    spec, items = with_options(spec, options)
    if options.get("mpi"):
        from jobwise.client.launcher import find_launcher

        ranks = spec.resources.total_ranks
        launch = find_launcher(argv[0], spec.cwd, spec.env), b"-np", b"%d" % ranks
        # Whoever submits as root cannot pass the flag that Open MPI wants, as we write the command.
        as_root = dict.fromkeys(
            (b"OMPI_ALLOW_RUN_AS_ROOT", b"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), b"1"
        )
        env = (as_root if os.geteuid() == 0 else {}) | spec.env
        spec = replace(
            spec,
            argv=(*launch, *argv),
            launcher_words=len(launch),
            env=env,
            resources=replace(spec.resources, ranks=ranks),
        )
    return with_quoting(spec, items), items


def with_quoting(spec: JobSpec, items: Sequence[bytes]) -> JobSpec:
    """The spec with its placeholders' quoting decided. The command must be complete."""
    values: dict[bytes, Sequence[bytes]] = {ITEM: items} if items else {}
    values |= {b"{%s}" % axis.name.encode(): axis.values for axis in spec.grid}
    if not values:
        return spec
    from jobwise.client.code.quoting import places_in_code

    return replace(spec, in_code=places_in_code(spec.argv, values))


def shell_command(environment: Mapping[bytes, bytes]) -> list[bytes]:
    return [environment.get(b"SHELL") or b"/bin/sh"]


def as_shell(spec: JobSpec) -> JobSpec:
    """The spec as an interactive shell's, whose crashes are explained as they happen."""
    return replace(spec, is_shell=True)


def with_options(spec: JobSpec, options: Options) -> Submission:
    """The spec with each option that is given laid over it."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"submit() got an unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    changes: dict[str, Any] = {
        field: read(given[option]) for option, (field, read) in _FIELDS.items() if option in given
    }
    env = without_defaults(spec.env)
    if given.get("clean_env"):
        shell = spec.submitter.env
        env = {name: env[name] for name in env if name in _KEPT_IN_CLEAN or name not in shell}
        env[b"PATH"] = _CLEAN_PATH
    if "cwd" in given:
        cwd = os.path.normpath(os.path.join(spec.submitter.cwd, _word(given["cwd"])))
        changes["cwd"] = env[b"PWD"] = cwd
    env |= {_word(name): _word(value) for name, value in given.get("env", {}).items()}
    if "error" in given:
        changes["join_streams"] = False
    items = _items(given["items"]) if "items" in given else ()
    grid = changes["grid"] = _grid(given.get("each", {}), given.get("rows"))
    if items and grid:
        raise InvalidRequest("A job takes its tasks from --each or from --each-line, not both.")
    if grid:
        changes["array"] = _numbered(grid_size(grid), given.get("array"), "--each")
    elif items:
        changes["array"] = _numbered(len(items), given.get("array"), "--each-line")
    elif "array" in given:
        changes["array"] = _array(given["array"])
    if given.get("notify") or given.get("notify_on"):
        changes["notify"] = _notifications(given, spec.submitter.env)
    if "container" in given:
        changes["container"] = _image(_word(given["container"]), spec.submitter.cwd)
    spec = replace(
        spec,
        env=env,
        site=_site(spec.site, given),
        resources=_resources(spec.resources, given),
        after=spec.after
        + _dependencies(given.get("after", ()), "completed")
        + _dependencies(given.get("after_any", ()), "ended"),
        record=bool(given.get("record", True)),
        hold=spec.hold or bool(given.get("hold")),
        **changes,
    )
    validation.check_spec(spec, items)
    _check_checkpoints(spec, given)
    _check_expected_output(spec)
    return spec, items


def changed_resources(old: Resources, options: Mapping[str, Any]) -> Resources:
    """The resources after cpus, ranks, nodes, gpus, memory and time. None changes nothing."""
    new = _resources(old, {key: value for key, value in options.items() if value is not None})
    validation.check_resources(new)
    return new


def working_directory() -> bytes:
    try:
        return os.getcwdb()
    except FileNotFoundError as error:
        raise InvalidRequest(
            "The current directory has been removed.", "`cd` to another."
        ) from error


def seconds(what: str, time: object) -> float:
    if isinstance(time, timedelta):
        return time.total_seconds()
    return parse_duration(time) if isinstance(time, str) else _real(what, time)


def _resources(old: Resources, given: dict[str, Any]) -> Resources:
    new: dict[str, Any] = {
        key: whole(key, given[key]) for key in ("cpus", "ranks", "nodes") if key in given
    }
    if new:  # what a job file's reader worked out from its old shape no longer holds
        new |= {"memory": None} if old.memory_per_cpu else {}
        new |= {"gpus": 0} if old.gpus_per_rank else {}
    if "ranks" in new:
        new["ranks_per_node"] = None
        if "nodes" not in new and not 1 < (old.nodes or 1) <= new["ranks"]:
            new["nodes"] = None
    elif "nodes" in new and old.ranks:
        per_node = old.ranks_per_node
        new["ranks"] = per_node * new["nodes"] if per_node else max(old.ranks, new["nodes"])
    if "gpus" in given and not isinstance(given["gpus"], str):
        new |= {"gpus": _real("gpus", given["gpus"]), "gpus_per_rank": 0}
    if (memory := given.get("memory")) is not None:
        size = parse_size(memory) if isinstance(memory, str) else whole("memory", memory)
        new |= {"memory": size, "memory_per_cpu": None}
    if "time" in given:
        new["time_limit"] = seconds("time", given["time"])
    return replace(old, **new | placement(old, given))


def _site(old: SiteRequest, given: dict[str, Any]) -> SiteRequest:
    flags = given.get("site_flags", ())
    if isinstance(flags, str):
        raise InvalidRequest("site_flags is a list of words, not one string.")
    if flags and "on" not in given:
        raise InvalidRequest("--site-flags are for an outside scheduler.", "Name one with --on.")
    names = {key: as_text(_word(given[key])) for key in ("queue", "account", "on") if key in given}
    placing = ("nodelist", "exclude", "constraint", "begin", "gpus", "gpu_memory")
    overridden = tuple(option for option in placing if option in given and "on" in given)
    return replace(old, flags=tuple(map(str, flags)), overridden=overridden, **names)


def _real(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InvalidRequest(f"{what} must be a number, not {value!r}.")
    return float(value)


def whole(what: str, value: object) -> int:
    if not (number := _real(what, value)).is_integer():
        raise InvalidRequest(f"{what} must be a whole number, not {value!r}.")
    return int(number)


def _word(word: Word | float) -> bytes:
    return os.fsencode(word if isinstance(word, str | bytes | os.PathLike) else _number_text(word))


def _number_text(value: object) -> str:
    if not isinstance(value, numbers.Real):
        raise InvalidRequest(f"{value!r} is neither text, a path nor a number.")
    return str(value)


def _items(items: Iterable[Word]) -> tuple[bytes, ...]:
    if isinstance(items, str | bytes):
        raise InvalidRequest("items is a list of words, not one string.")
    if not (words := tuple(map(_word, items))):
        raise InvalidRequest("There are no items, and so no tasks to run.")
    return words


def _output(path: Word) -> bytes:
    word = _word(path)
    if word in (b"", b"-") or word.startswith(OWN_STREAMS):
        raise InvalidRequest(
            f"A job's output cannot go to {as_text(word)!r}.",
            "Name a file, or `none`; `jobwise run` connects a job to your own streams.",
        )
    if b"{item}" in word:
        raise InvalidRequest("An output's path cannot have {item}.", "Write {index}.")
    return DISCARD if word == b"none" else word


def _grid(each: object, rows: Iterable[Mapping[str, Word | float]] | None) -> Grid:
    if not isinstance(each, Mapping) or any(
        isinstance(values, str | bytes) or not isinstance(values, Iterable)
        for values in each.values()
    ):
        raise InvalidRequest('each maps names to lists of values, as in {"lr": [0.1, 0.01]}.')
    table = list(rows or ())
    if rows is not None and not (table and all(row.keys() == table[0].keys() for row in table)):
        raise InvalidRequest("rows needs one dict or more, each with the same keys.")
    columns = (Axis(x, tuple(_word(row[x]) for row in table), True) for x in next(iter(table), ()))
    grid = (*columns, *(Axis(str(x), tuple(map(_word, values))) for x, values in each.items()))
    check_grid(grid)
    return grid


def _warning(text: object) -> WarningSignal:
    from jobwise.dialects.values import signal_name

    word, at, lead = str(text).partition("@")
    if (name := signal_name(word.strip())) in ("KILL", "STOP"):
        raise InvalidRequest(f"No program can catch SIG{name}.", "Write it like USR1@60s.")
    before = parse_duration(lead) if at else DEFAULT_WARNING_LEAD
    return WarningSignal(name, before, handlers_only=True)


def patience_of(time: object) -> float:
    """The value of --stop-if-stuck."""
    if not 2 <= (patience := seconds("stop_if_stuck", time)) <= MAX_DURATION:
        raise InvalidRequest("--stop-if-stuck needs a time of 2 s or more, such as 20m.")
    return patience


def _check_checkpoints(spec: JobSpec, given: dict[str, Any]) -> None:
    limit = spec.resources.time_limit
    if spec.stop_if_stuck and not spec.record:
        raise InvalidRequest("--stop-if-stuck needs the recorder.", "Leave out --no-record.")
    for key in ("signal", "requeue_at_limit"):
        if given.get(key) and limit is None:
            raise InvalidRequest(f"--{key.replace('_', '-')} needs a time limit.", "Add --time.")
    if "signal" in given and spec.warning and limit and spec.warning.lead >= limit:
        raise InvalidRequest(
            f"A warning {format_duration(spec.warning.lead)} before a limit of "
            f"{format_duration(limit)} would come before the job has started.",
            "Shorten the time after the @, or lengthen --time.",
        )


def _words(given: Word | Iterable[Word]) -> tuple[bytes, ...]:
    return tuple(map(_word, [given] if isinstance(given, str | bytes | os.PathLike) else given))


def _notifications(given: dict[str, Any], env: Mapping[bytes, bytes]) -> tuple[Notification, ...]:
    from jobwise.notify.settings import ME, resolve

    events = tuple(map(as_text, _words(given.get("notify_on") or ("end", "stuck"))))
    if unknown := set(events) - set(get_args(Event)):
        raise InvalidRequest(f"{min(unknown)!r} is none of {', '.join(get_args(Event))}.")
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    recipients = (resolve(as_text(one), variables) for one in _words(given.get("notify") or ME))
    return tuple(
        Notification(to, cast(tuple[Event, ...], events)) for to in dict.fromkeys(recipients)
    )


def _check_expected_output(spec: JobSpec) -> None:
    if spec.expect and spec.stdout == DISCARD and spec.stderr in (None, DISCARD):
        raise InvalidRequest("--expect needs the job's output, which would be discarded.")
    if spec.expect and not Task(spec, 0).has_own_files:
        raise InvalidRequest(
            "--expect cannot tell the tasks apart in one output file.", "Put %a in its name."
        )


def _image(image: bytes, here: bytes) -> bytes:
    if not image:
        raise InvalidRequest("--container needs an image.", "Name a .sif file, or a docker:// URI.")
    is_uri = re.match(rb"[a-z][a-z0-9-]*://", image)
    return image if is_uri else os.path.normpath(os.path.join(here, image))


def _numbered(tasks: int, array: object, source: str) -> Array:
    if array is not None and not str(array).startswith("%"):
        raise InvalidRequest(
            f"A job takes its tasks from --array or from {source}, not both.",
            "To limit how many run at once, write --array %4.",
        )
    return parse_array(f"1-{tasks}{array or ''}")


def _array(array: object) -> Array:
    if isinstance(array, range):
        return Array(((array[0], array[-1], array.step),) if array else ())
    if not isinstance(array, str):
        raise InvalidRequest(f'array must be a range, or text such as "1-100", not {array!r}.')
    return parse_array(array)


def _dependencies(jobs: object, until: Until) -> tuple[Dependency, ...]:
    given = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str | bytes) else [jobs]
    ids = (parse_job_id(word) for job in given for word in str(job).split(","))
    return tuple(Dependency(one.job, until, one.index) for one in dict.fromkeys(ids))


# The options that each set one field of the spec: that field, and how the value is read.
_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "name": ("name", lambda name: as_text(_word(name))),
    "output": ("stdout", _output),
    "error": ("stderr", _output),
    "retries": ("retries", lambda count: whole("retries", count)),
    "retry_memory": ("retry_memory_factor", lambda factor: _real("retry_memory", factor)),
    "on_end": ("on_end", _word),
    "expect": ("expect", _words),
    "expect_file": ("expect_files", _words),
    "signal": ("warning", _warning),
    "begin": ("begins_at", begin_option),
    "preemptible": ("preemptible", bool),
    "stop_if_stuck": ("stop_if_stuck", patience_of),
    "requeue_at_limit": ("requeue_at_limit", lambda count: whole("requeue_at_limit", count)),
}
