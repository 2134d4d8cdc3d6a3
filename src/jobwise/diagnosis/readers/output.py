"""Runs every reader over a job's output."""

from collections.abc import Iterable

from jobwise.diagnosis.readers import formats, python, runtimes
from jobwise.diagnosis.readers.lines import Stream
from jobwise.model.evidence import Output
from jobwise.model.messages import Message

# Reports come before single lines, since a report's lines are its own to explain.
_READERS = (
    runtimes.read_sanitizer_report,
    runtimes.read_cpp_exception,
    runtimes.read_fortran_error,
    python.read_traceback,
)
LAST_LINES = 3


def read_output(outputs: Iterable[Output]) -> tuple[tuple[Message, ...], tuple[str, ...]]:
    """The messages, those nearest the end first, and the last lines that say anything."""
    messages: list[Message] = []
    last_lines: list[str] = []
    for output in outputs:
        stream = Stream(output.tail)
        reports = [message for reader in _READERS for message in reader(stream)]
        quoted = {line for report in reports for line in report.quote}
        messages += reports
        messages += (m for m in formats.read_formats(stream) if m.quote[0] not in quoted)
        last_lines += (line.text for line in stream.last_words[-LAST_LINES:])
    messages.sort(key=lambda message: message.lines_after)
    return tuple(messages), tuple(last_lines)
