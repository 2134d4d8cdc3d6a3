"""What a keeper knows of the step that it is running."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jobwise.execution.launch import Launch
from jobwise.execution.loop import Callback
from jobwise.execution.stdio.streams import Streams
from jobwise.execution.watching.cgroup import StepCgroup
from jobwise.execution.watching.leftovers import Leftovers
from jobwise.execution.watching.meter import Meter
from jobwise.model.failure.evidence import LostOutput, Stop, Warned
from jobwise.model.failure.trace import Signal
from jobwise.model.job.context import UNLIMITED


@dataclass(slots=True)
class Running:
    launch: Launch
    streams: Streams
    started_at: float
    meter: Meter
    on_command_end: Callback | None
    lingering: bool
    began: float  # on the monotonic clock
    cgroup: StepCgroup | None = None
    warned: Warned | None = None
    ctrl_c_at: float | None = None
    started: bool = False
    pid: int | None = None
    guests: dict[int, Callable[[int], None]] = field(default_factory=dict)
    status: int | None = None
    ended_at: float | None = None
    over: bool = False  # no process is left to wait for
    stop: Stop | None = None
    terminated: bool = False
    received: list[Signal] = field(default_factory=list)
    sessions: set[int] = field(default_factory=set)
    sent: set[int] = field(default_factory=set)  # signals
    awaited: Leftovers | None = None
    failed_elsewhere: bool = False
    leftovers: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()

    def lost_output(self, *, last: bool) -> LostOutput | None:
        return self.streams.lost_output(self.launch.limits.get("fsize", UNLIMITED), last=last)

    @property
    def went_well(self) -> bool:
        return not (self.status or self.failed_elsewhere)
