"""The limits on a submission. The client checks them for a quick answer, the server for safety."""

import signal
from collections.abc import Sequence

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.grids import check_grid, grid_size
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MAX_DURATION, MAX_SIZE, MIB, format_size

MAX_NAME_LENGTH = 200
MAX_CPUS = 1_000_000
MAX_GPUS = 1024
MAX_RECIPIENTS = 10
MAX_RETRIES = 1000
MAX_DEPENDENCIES = 10_000
MAX_EXPECTED, MAX_EXPECTED_SIZE = 100, 4096
MAX_ITEMS = 1_000_000
MAX_ITEMS_SIZE = 64 * MIB
MAX_WORD_SIZE = 127 * KIB  # Linux refuses an argument or a variable of 128 KiB


def _check_words(spec: JobSpec, items: Sequence[bytes]) -> None:
    paths = [spec.cwd, spec.stdout or b"", spec.stderr or b"", spec.container or b""]
    values = [value for axis in spec.grid for value in axis.values]
    for kind, words in (
        ("An argument", spec.argv),
        ("A variable", [*spec.env, *spec.env.values()]),
        ("A path", [*paths, *spec.expect_files]),
        ("An item", items),
        ("A parameter", values),
    ):
        if b"\0" in b"".join(words):
            raise InvalidRequest(f"{kind} holds a NUL byte, which no program can be given.")
    for kind, words in (("An argument", spec.argv), ("An item", items), ("A parameter", values)):
        if max(map(len, words), default=0) > MAX_WORD_SIZE:
            raise InvalidRequest(
                f"{kind} is longer than the limit of {format_size(MAX_WORD_SIZE)}."
            )
    if b"" in spec.env or b"=" in b"".join(spec.env):
        name = next(name for name in spec.env if not name or b"=" in name)
        raise InvalidRequest(f"{as_text(name)!r} cannot be the name of a variable.")
    for words in (items, values):
        if len(words) > MAX_ITEMS or sum(map(len, words)) > MAX_ITEMS_SIZE:
            raise too_many_items()


def check_spec(spec: JobSpec, items: Sequence[bytes] = ()) -> None:
    if not spec.argv or not spec.argv[0]:
        raise InvalidRequest("The command is empty.")
    if not 0 < len(spec.name) <= MAX_NAME_LENGTH:
        raise InvalidRequest(f"A job's name needs 1 to {MAX_NAME_LENGTH} characters.")
    _check_words(spec, items)
    check_resources(spec.resources)
    _within("The number of expectations", len(spec.expect + spec.expect_files), 0, MAX_EXPECTED)
    if not all(0 < len(word) <= MAX_EXPECTED_SIZE for word in spec.expect + spec.expect_files):
        raise InvalidRequest(f"An expected text or file needs 1 to {MAX_EXPECTED_SIZE:,} bytes.")
    _within("The number of recipients", len(spec.notify), 0, MAX_RECIPIENTS)
    _within("The id of its DAG", spec.node_of, 0, 1 << 62)
    _within("The time to begin, in seconds since 1970,", spec.begins_at, -(1 << 35), 1 << 37)
    _within("The number of retries", spec.retries, 0, MAX_RETRIES)
    _within("The number of attempts after the limit", spec.requeue_at_limit, 0, MAX_RETRIES)
    _within("The number of dependencies", len(spec.after), 0, MAX_DEPENDENCIES)
    _within("The factor for a retry's memory", spec.retry_memory_factor, 1, 100)
    if spec.retry_memory_factor and not (spec.retries and spec.resources.memory):
        raise InvalidRequest(
            "More memory for a retry needs both a memory limit and retries.",
            "Add them, as in --memory 4G --retries 2.",
        )
    if spec.warning and f"SIG{spec.warning.name}" not in signal.Signals.__members__:
        raise InvalidRequest(f"{spec.warning.name!r} is not a signal.")
    if spec.array is not None:
        spec.array.check()
    if items and len(items) != len(spec.array or ()):
        raise InvalidRequest("An array needs one item for each task.")
    check_grid(spec.grid)
    if spec.grid and grid_size(spec.grid) != len(spec.array or ()):
        raise InvalidRequest("A sweep needs one task for each combination.")


def check_resources(resources: Resources) -> None:
    _within("The number of CPUs", resources.cpus, 1, MAX_CPUS)
    _within("The number of ranks", resources.ranks, 1, MAX_CPUS)
    _within("The number of nodes", resources.nodes, 1, min(resources.ranks or MAX_CPUS, MAX_CPUS))
    _within("The number of GPUs", resources.gpus, 0, MAX_GPUS)
    if resources.gpus > 1 and not float(resources.gpus).is_integer():
        raise InvalidRequest("A job gets whole GPUs, or a part of one.", "Write 2, or 0.5.")
    _within("The number of ranks on a node", resources.ranks_per_node, 1, MAX_CPUS)
    _within("The number of spare CPUs", resources.spare_cpus, 0, MAX_CPUS)
    _within("The number of GPUs for a rank", resources.gpus_per_rank, 0, MAX_GPUS)
    _within("The memory for a CPU in bytes", resources.memory_per_cpu, 1, MAX_SIZE)
    _within("A GPU's memory in bytes", resources.gpu_memory, 1, MAX_SIZE)
    named = resources.only_on + resources.never_on + resources.including
    _within("The number of nodes named", len(named), 0, 100_000)
    _within("The memory in bytes", resources.memory, 1, MAX_SIZE)
    _within("The time in seconds", resources.time_limit, 0.001, MAX_DURATION)


def too_many_items() -> InvalidRequest:
    return InvalidRequest(
        f"The limit is {MAX_ITEMS:,} items, of {format_size(MAX_ITEMS_SIZE)} in all.",
        "Split them among several jobs.",
    )


def _within(what: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InvalidRequest(f"{what} must be between {low:,} and {high:,}, not {value}.")
