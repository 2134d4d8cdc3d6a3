"""`jobwise logs`."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from typing import TextIO

import click

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, say, warn
from jobwise.client.pool import Pool
from jobwise.model.ids import parse_job_id
from jobwise.model.text import as_text, printable
from jobwise.transport.requests import OutputFile, OutputFiles

FOLLOW_INTERVAL = 0.2
# Colours and the carriage return of a progress bar are harmless; other controls are spelled out.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]{0,40}[mK]|\r)")


@click.command("logs")
@click.argument("word", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@json_option
def command(word: str, follow: bool, as_json: bool) -> None:
    """Print a job's output.

    If its standard error went to a file of its own, that is printed on standard error.

    \b
    Examples:
      jobwise logs 12
      jobwise logs -f 12.3
    """
    if follow and as_json:
        raise click.UsageError("--follow and --json cannot be combined.")
    job_id, pool = parse_job_id(word), open_pool()
    files = pool.output_files(job_id)
    printer = _Printer(pool)
    if as_json:
        print_json(
            [
                {"stream": stream, "path": as_text(file.path), "text": printer.whole(file)}
                for stream, paths in (("stdout", files.stdout), ("stderr", files.stderr))
                for file in paths
            ]
        )
        return
    printer.catch_up(files)
    while follow and not files.finished:
        if pool.wait([job_id], FOLLOW_INTERVAL).settled:
            follow = False  # one last look, also at a job that is held
        files = pool.output_files(job_id)
        printer.catch_up(files)
    if files.discarded:
        say(f"Job {job_id} keeps no output: it is discarded.")
    elif not files.stdout + files.stderr:
        say(f"Job {job_id} has no output, as it has not started.")
    elif not printer.offsets:
        warn(f"Cannot read {as_text((files.stdout + files.stderr)[0].path)}: {printer.problem}.")


class _Printer:
    def __init__(self, pool: Pool) -> None:
        self.offsets: dict[OutputFile, int] = {}
        self.problem = ""
        self._pool = pool
        self._last: OutputFile | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def whole(self, file: OutputFile) -> str:
        return as_text(b"".join(self._news(file)))

    def catch_up(self, files: OutputFiles) -> None:
        for stream, several in ((sys.stdout, files.stdout), (sys.stderr, files.stderr)):
            for file in several:
                for data in filter(None, self._news(file)):
                    if len(several) > 1 and file != self._last:
                        say(f"==> {as_text(os.path.basename(file.path))} <==")
                    self._last = file
                    self._write(stream, data)

    def _news(self, file: OutputFile) -> Iterator[bytes]:
        try:
            for data in self._pool.read_output(file, self.offsets.get(file, 0)):
                self.offsets[file] = self.offsets.get(file, 0) + len(data)
                yield data
        except OSError as error:
            self.problem = str(error.strerror)

    def _write(self, stream: TextIO, data: bytes) -> None:
        if stream.isatty():
            pieces = _HARMLESS.split(self._decoder.decode(data))
            pieces[::2] = map(printable, pieces[::2])
            stream.write("".join(pieces))
        else:
            stream.buffer.write(data)
        stream.flush()
