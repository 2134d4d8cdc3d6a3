"""The options that `run`, `submit` and `shell` share."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeVar, cast, get_args

import click
from msgspec.structs import replace

from jobwise.cli.terminal import dialect_option, say, shell_words
from jobwise.client.options import (
    Options,
    Submission,
    as_shell,
    build_spec,
    shell_command,
    working_directory,
)
from jobwise.client.placing import gpus_option
from jobwise.client.preflight import preflight
from jobwise.client.tables import columns_of_script, read_items, read_table
from jobwise.context.command import find_command
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.grids import parse_axis, repeated
from jobwise.model.job.spec import Event, JobSpec
from jobwise.system import procfs

F = TypeVar("F", bound=Callable[..., object])

_YET_TO_BE_MADE = "yet to be made"  # the socket of an attached job
_INTERPRETERS = {".py": "python3", ".r": "Rscript", ".jl": "julia", ".pl": "perl", ".m": "octave"}
_ANY_SHELL = [b"/bin/sh", b"-c", b'exec "$(command -v bash || echo /bin/sh)"']


class TakesAJob(click.Command):
    """Tells `-- COMMAND` from `FILE`, which click does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        if words := ctx.params.get("words"):
            ctx.meta["after_dashes"] = given[: -len(words)][-1:] == ["--"]
        return rest


# What follows the command's first word is the command's own, even if it looks like an option.
TAKES_A_COMMAND = {"allow_interspersed_args": False}

_ALLOCATION = [
    click.option("--name", metavar="NAME", help="A name to know it by. By default, the program's."),
    click.option("--cpus", type=int, metavar="N", help="CPUs, for each rank. [default: 1]"),
    click.option("--ranks", type=int, metavar="N", help="Reserve N ranks for the job's `mpirun`."),
    click.option("--nodes", type=int, metavar="N", help="Spread the ranks over N machines."),
    click.option("--gpus", type=gpus_option, metavar="N", help="On each node: 2, a100:2, or 0.5."),
    click.option("--gpu-memory", metavar="SIZE", help="So much of a card; with --gpus, its size."),
    click.option("--nodelist", metavar="NODES", help="Only on these, as in n[1-4]."),
    click.option("--exclude", metavar="NODES", help="Not on these."),
    click.option("--constraint", metavar="FEATURES", help="Only on nodes that have them."),
    click.option("--memory", metavar="SIZE", help="Stop it above this much on a node, such as 4G."),
    click.option("--time", metavar="TIME", help="Stop it after 90s, 1h30m or 01:30:00."),
    click.option("--cwd", metavar="DIR", help="Start it here. [default: the current directory]"),
    click.option("--env", multiple=True, metavar="K=V", help="Set a variable. May be repeated."),
    click.option("--clean-env", is_flag=True, help="Give it only HOME, USER, PATH and --env."),
    click.option("--container", metavar="IMAGE", help="Run it in this image, with Apptainer."),
    click.option("--no-record", is_flag=True, help="Run it without the recorder."),
    click.option("--queue", metavar="NAME", help="The queue or partition, here or at that site."),
    click.option("--account", metavar="NAME", help="The account or project to charge."),
]
_OPTIONS = [
    *_ALLOCATION,
    click.option("--mpi", is_flag=True, help="Start it on every rank, with the matching mpirun."),
    click.option("--output", metavar="PATH", help="A file (%j job, %a index), or `none`."),
    click.option("--error", metavar="PATH", help="As --output, for standard error alone."),
    click.option(
        "--array",
        metavar="1-100[:STEP][%LIMIT]",
        help="One task for each index, which replaces {index} and is in JOBWISE_INDEX.",
    ),
    click.option(
        "--each-line",
        metavar="FILE",
        help="One task for each line, which replaces {item} and is in JOBWISE_ITEM.",
    ),
    click.option("--each-row", metavar="FILE.csv", help="One task for each row, with {COLUMN}."),
    click.option(
        "--each",
        multiple=True,
        metavar="NAME=A,B",
        help="One task for each value, which replaces {NAME}. Repeat it for a grid.",
    ),
    click.option("--after", multiple=True, metavar="ID", help="Start once that job has completed."),
    click.option("--after-any", multiple=True, metavar="ID", help="Start once that job has ended."),
    click.option(
        "--expect", multiple=True, metavar="TEXT", help="Fail unless its output has this."
    ),
    click.option(
        "--expect-file", multiple=True, metavar="PATH", help="Fail unless it writes this."
    ),
    click.option("--retries", type=int, metavar="N", help="Run again after a failure, N times."),
    click.option(
        "--retry-memory",
        type=float,
        metavar="FACTOR",
        help="Multiply --memory by this for a retry after running out.",
    ),
    click.option("--signal", metavar="USR1@60s", help="Warn it this long before its time limit."),
    click.option(
        "--requeue-at-limit",
        type=int,
        metavar="N",
        help="Run again after the time limit, N times, to go on from a checkpoint.",
    ),
    click.option("--stop-if-stuck", metavar="TIME", help="End it once it has hung for this long."),
    click.option("--begin", metavar="WHEN", help="Start no sooner: 18:00, +2h or a date."),
    click.option("--preemptible", is_flag=True, help="Use what is idle, and give way to others."),
    click.option("--hold", is_flag=True, help="Do not start it until `jobwise release`."),
    click.option("--on-end", metavar="COMMAND", help="Run this when it ends, with why on stdin."),
    click.option(
        "--notify",
        multiple=True,
        metavar="TO",
        help="Send why to a mail address, a webhook or `me`.",
    ),
    click.option(
        "--notify-on",
        multiple=True,
        type=click.Choice(get_args(Event)),
        help="When. [default: end and stuck]",
    ),
    click.option("--on", metavar="SITE", help="Hand it to a cluster's scheduler, such as slurm."),
    click.option(
        "--site-flags", metavar="WORDS", help="More flags for that site's submit command."
    ),
    dialect_option,
    click.argument(
        "words", metavar="FILE [ARG]... | -- COMMAND...", nargs=-1, type=click.UNPROCESSED
    ),
]


def job_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def shell_options(command: F) -> F:
    for option in reversed(_ALLOCATION):
        command = option(command)
    return command


def shell_spec_from(flags: dict[str, Any]) -> tuple[JobSpec, list[str]]:
    """The spec of an interactive shell with these options, and any warnings."""
    environment = _read_allocation(flags)
    flags["name"] = flags["name"] or "shell"
    # An image may lack the user's own shell.
    words = _ANY_SHELL if flags["container"] else shell_command(environment)
    spec = as_shell(build_spec(words, cast(Options, flags), environment)[0])
    return spec, preflight(replace(spec, attach=_YET_TO_BE_MADE))


def _read_allocation(flags: dict[str, Any]) -> dict[bytes, bytes]:
    """Returns our environment: not os.environ, to which Python adds LC_CTYPE under the C locale."""
    environment = procfs.environment("self")
    flags["env"] = dict(_variable(setting, environment) for setting in flags["env"])
    flags["record"] = not flags.pop("no_record")
    return environment


def spec_from(flags: dict[str, Any], *, attached: bool = False) -> tuple[Submission, list[str]]:
    """The spec of the job that the command line describes, and any warnings."""
    words, dialect, fit = flags.pop("words"), flags.pop("dialect"), flags.pop("fit", False)
    if not words:
        raise click.UsageError("Name a job file, or put a command after `--`.")
    environment = _read_allocation(flags)
    flags["site_flags"] = shell_words("--site-flags", flags["site_flags"])
    flags["each"] = _axes(flags["each"])

    def read_rows(file: IO[bytes], name: str) -> object:
        command = " ".join([*words, flags["output"] or ""])
        return read_table(file, name, command, columns_of_script(words, flags["cwd"] or ""))

    readers: tuple[tuple[str, str, Callable[[IO[bytes], str], object]], ...] = (
        ("each_line", "items", read_items),
        ("each_row", "rows", read_rows),
    )
    for option, name, read in readers:
        if (path := flags.pop(option)) is None:
            continue
        if path == "-" and os.isatty(0):
            say("Type one line for each task, then press Ctrl-D.")
        try:
            with click.open_file(path, "rb") as file:
                flags[name] = read(file, "The input" if path == "-" else path)
        except OSError as error:
            raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from error
    options, attach = cast(Options, flags), _YET_TO_BE_MADE if attached else None
    after_dashes = click.get_current_context().meta.get("after_dashes")
    warnings = [] if after_dashes else _late_options(words)
    first, *arguments = words
    program = None if dialect else first if after_dashes else _program(words, environment)
    if fit and (program or flags["on"]):
        raise click.UsageError("--fit is for a job file that is to run in the pool.")
    if program is None:
        from jobwise.client.job_files import file_spec

        submission, more = file_spec(
            first, arguments, dialect, options, environment, attach=attach, fit=fit
        )
        _check_is_script(submission[0], words)
    else:
        submission = build_spec([program, *arguments], options, environment)
        more = preflight(replace(submission[0], attach=attach), submission[1])
        more += _shell_syntax(program, submission[0])
    return submission, warnings + more


def _program(words: Sequence[str], environment: dict[bytes, bytes]) -> str | None:
    """What to run, if the first word is plainly a program. Without `--` it is else a job file."""
    word = words[0]
    on_path = "/" not in word and find_command(os.fsencode(word), working_directory(), environment)
    if os.path.isfile(word):
        with contextlib.suppress(OSError), open(word, "rb") as file:
            if file.read(4) == b"\x7fELF":
                return word if on_path or "/" in word else f"./{word}"
    elif on_path and os.path.isfile(on_path):
        return word
    elif not os.path.lexists(word):
        if "--" in words:
            raise _misplaced(word)
        raise InvalidRequest(
            f"There is no job file or command {word!r}.",
            "Write a command's words without quotes around them all."
            if " " in word
            else "Put a command that only the job will find after `--`.",
        )
    return None


def _check_is_script(spec: JobSpec, words: Sequence[str]) -> None:
    """A file with no #! line goes to the shell, which would run any line of it as a command."""
    if spec.dialect or not spec.script or spec.script.text.startswith(b"#!"):
        return
    if "--" in words:
        raise _misplaced(words[0])
    if interpreter := _INTERPRETERS.get(os.path.splitext(words[0])[1].lower()):
        raise InvalidRequest(
            f"{words[0]} has no #! line, so a shell would run it.",
            f"Write `-- {interpreter} {words[0]}`.",
        )


def _misplaced(word: str) -> InvalidRequest:
    return InvalidRequest(
        f"{word!r} comes before `--`, but belongs to no option.",
        "An option takes one word, as in --each seed=1,2,3; a shell makes several of * or {1..3}.",
    )


def _late_options(words: Sequence[str]) -> list[str]:
    ours = {name for param in click.get_current_context().command.params for name in param.opts}
    names = dict.fromkeys(word.partition("=")[0] for word in words[1:] if word.startswith("--"))
    if late := ", ".join(name for name in names if name in ours):
        return [f"{words[0]} gets {late}, and jobwise does not. Its own options come first."]
    return []


def _shell_syntax(program: str, spec: JobSpec) -> list[str]:
    """Says why a command is not found, if it was meant for a shell."""
    name, equals, _ = program.partition("=")
    is_setting = bool(equals) and name.isidentifier()
    if not (is_setting or " " in program) or find_command(spec.argv[0], spec.cwd, spec.env):
        return []
    if is_setting:
        return [f"No shell reads the command. To set a variable, write --env {name}=VALUE."]
    return ["No shell reads the command. Leave out the quotes, or write sh -c '...'."]


def _axes(settings: tuple[str, ...]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for name, values in map(parse_axis, settings):
        if axes.setdefault(name, values) is not values:
            raise repeated(name)
    return axes


def _variable(setting: str, environment: dict[bytes, bytes]) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if equals:
        return name, value
    if (inherited := environment.get(os.fsencode(name))) is None:
        raise InvalidRequest(f"--env {name} gives no value, and this shell has none.", "Write K=V.")
    return name, os.fsdecode(inherited)
