"""`Message`: something that a known tool said in a job's output."""

from jobwise.model.base import Value
from jobwise.model.trace import Frame


class Message(Value, frozen=True):
    """What the words mean if they are the reason for a failure. Whether they are is for rules."""

    cause: str
    source: str  # the format: "loader", "shell", "python", "strerror", ...
    quote: tuple[str, ...]
    subject: str | None = None  # the library, command, file, limit or exception that it is about
    detail: str | None = None
    speaker: str | None = None  # the program that names itself at the start of the line
    statuses: tuple[int, ...] = ()  # what that tool exits with after saying this; empty: unknown
    signal: int | None = None  # or the signal that it raises
    pid: int | None = None
    rank: int | None = None
    frames: tuple[Frame, ...] = ()
    lines_after: int = 0  # in its stream, without launchers' banners and other farewells
    excused: bool = False  # worded as a warning, or followed by word of going on
