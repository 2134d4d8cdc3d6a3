"""What known tools said, in a job's output or in a log."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.trace import Frame

# How far a message can settle the cause. The first five compete, in this order.
Weight = Literal[
    "verdict",  # a scheduler's or the kernel's reason, which explains whatever else went wrong
    "fatal",  # the process that said it ended for that reason
    "secondary",  # as fatal, but it also follows when something else has failed
    "error",  # programs say it and go on
    "symptom",  # how a failure ended, whatever began it
    "signal",  # a process died of `signal`
    "status",  # the whole job ended with `status` or `signal`
    "restart",  # the scheduler started the job afresh
    "harmless",  # alarming words that mean nothing
    "stack",  # `frames`
    "detail",  # a fault's address, the job's id, its program or its command
]


class Message(Value, frozen=True):
    """What the words mean if they are the reason for a failure. Whether they are is for rules."""

    cause: str
    source: str  # the format: "loader", "shell", "python", "strerror", ...
    quote: tuple[str, ...]
    weight: Weight = "fatal"
    meaning: str | None = None  # a clause, with {who}; None: the rules have words for the cause
    advice: str | None = None
    subject: str | None = None  # the library, command, file, limit or exception that it is about
    detail: str | None = None
    speaker: str | None = None  # the program that names itself at the start of the line
    statuses: tuple[int, ...] = ()  # what that tool exits with after saying this; empty: unknown
    signal: int | None = None  # or the signal that it raises
    pid: int | None = None
    rank: int | None = None
    node: str | None = None
    status: int | None = None  # an exit status that it reports
    address: int | None = None  # of a fault
    code: int | None = None  # si_code
    stack_pointer: int | None = None
    frames: tuple[Frame, ...] = ()
    displacements: tuple[int | None, ...] = ()  # for each frame, the 0x70 of `function+0x70`
    lines_after: int = 0  # in its stream, without launchers' banners and other farewells
    excused: bool = False  # worded as a warning, or followed by word of going on
    outlived: bool = False  # the text goes on to tell of finished work
    position: int = 0  # in characters, which orders the messages of one file
    file: str | None = None
    line: int = 0
    job: str | None = None  # in a log of many jobs


class Log(Value, frozen=True):
    """What was read from the logs of jobs that jobwise did not watch."""

    files: tuple[str, ...]
    messages: tuple[Message, ...] = ()  # by file, then by position
    jobs: tuple[str, ...] = ()  # every job that the files are about, if they say
    notes: tuple[str, ...] = ()  # how the files were read
