"""Results go to stdout, and everything else to stderr."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeVar

import click

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.text import one_line

T = TypeVar("T")
_WORTH_A_BAR = 100

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dialect_option = click.option(
    "--dialect",
    type=click.Choice(DIALECTS),
    metavar="NAME",
    help=f"Read FILE as one of {', '.join(DIALECTS)}.",
)
pid_file_option = click.option(
    "--pid-file", type=click.File("w"), help="Write its process id here, for a service manager."
)


def use_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def width_of(stream: TextIO) -> int | None:
    """The terminal's width. None if it is no terminal, or one that has not been told its size."""
    with contextlib.suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or None
    return None


def say(message: str) -> None:
    from jobwise.model.secrets.hiding import hidden

    write_error(one_line(hidden(message, os.environ, sys.argv)))


def write_error(text: str) -> None:
    """Writes to stderr unbuffered, so that a full or closed one cannot change our status."""
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
        stream.write(f"{text}\n".encode(errors="backslashreplace"))


def warn(message: str) -> None:
    say(f"Warning: {message}")


def with_progress(jobs: Sequence[T]) -> Iterator[T]:
    """The jobs, with a bar on a terminal if there are enough to take a moment."""
    is_hidden = len(jobs) < _WORTH_A_BAR or not sys.stderr.isatty()
    steps = max(len(jobs) // 100, 1)
    with click.progressbar(
        jobs,
        label="Reading",
        show_pos=True,
        file=sys.stderr,
        hidden=is_hidden,
        update_min_steps=steps,
    ) as bar:
        yield from bar
    if not is_hidden:
        sys.stderr.write("\x1b[A\x1b[2K")  # the answer takes its line


def shell_words(option: str, text: str | None) -> list[str]:
    if not text:
        return []
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise click.UsageError(f"Cannot split {option} into words: {error}.") from error


def print_json(value: object) -> None:
    import json

    sys.stdout.write(json.dumps(value, indent=2) + "\n")


def print_json_list(values: Iterable[object]) -> None:
    """Prints items as `print_json` would print their list, without holding them all."""
    import json

    before = "[\n"
    for value in values:
        sys.stdout.write(before + json.dumps([value], indent=2)[2:-2])
        before = ",\n"
    sys.stdout.write("[]\n" if before == "[\n" else "\n]\n")


def write_page(path: str, html: str) -> None:
    """Writes a private file, and replaces none but another page."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as old:
                if old.read(14).lower() not in (b"", b"<!doctype html"):
                    raise InvalidRequest(f"{path} exists and is not a page.", "Name another file.")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(html.encode(errors="backslashreplace"))
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from error
    say(f"Wrote {path}.")
