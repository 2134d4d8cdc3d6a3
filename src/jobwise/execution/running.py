"""What a keeper knows of the step that it is running."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobwise.execution.launch import Launch
from jobwise.execution.loop import Callback
from jobwise.execution.stdio.streams import Streams
from jobwise.execution.watching import tree
from jobwise.execution.watching.cgroup import StepCgroup
from jobwise.execution.watching.leftovers import Leftovers
from jobwise.execution.watching.meter import Meter
from jobwise.model.failure.evidence import LostOutput, Step, Stop, Usage, Warned
from jobwise.model.failure.trace import Signal, Trace
from jobwise.model.job.context import UNLIMITED
from jobwise.system.interpreter import log_fault

if TYPE_CHECKING:
    from jobwise.execution.watching.gauge import Gauge

# A command that fails this soon after Ctrl-C has only tidied up first.
CTRL_C_PATIENCE = 5.0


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
    gauge: "Gauge | None" = None
    stuck_for: float | None = None
    signs_of_work: int | None = None

    def measure_all(self) -> None:
        """For somebody who looks at it while it runs."""
        from jobwise.execution.watching.signs import signs_of_work

        self.meter.measure(time.monotonic())
        self.signs_of_work = signs_of_work(pids := tree.descendants())
        if self.gauge:
            self.gauge.look(self.streams.files(), pids)

    def as_step(
        self, node: str, trace: Trace, refused: dict[str, tuple[int, int]], *, ended: bool
    ) -> Step:
        code = None if self.status is None else os.waitstatus_to_exitcode(self.status)
        has_finished = ended and code == 0 and not self.stop
        usage, progress = None, None
        try:
            usage = self.meter.usage(ended=ended)
            progress = self.gauge.progress if self.gauge and not has_finished else None
        except Exception:  # the outcome matters more
            log_fault()
        usage = usage or Usage()
        if trace.in_mpi:
            usage, trace = replace(usage, in_mpi=trace.in_mpi), replace(trace, in_mpi={})
        step = Step(
            node,
            self.started_at,
            (self.ended_at or time.time()) if ended else None,
            self.pid,
            exit_code=code if code is not None and code >= 0 else None,
            signal=-code if code is not None and code < 0 else None,
            stop=self.stop,
            received=tuple(self.received),
            leftovers=self.leftovers,
            unfinished=self.unfinished,
            lost_output=self.lost_output(last=ended),
            refused_limits=refused,
            loaded_cuda=self.meter.loaded_cuda,
            memory_limit=self.launch.memory_limit,
            warned=self.warned,
            usage=usage,
            trace=trace,
            progress=progress,
            stuck_for=None if has_finished else self.stuck_for,
            signs_of_work=None if ended else self.signs_of_work,
        )
        return self.cgroup.accounted(step) if self.cgroup else step

    def lost_output(self, *, last: bool) -> LostOutput | None:
        return self.streams.lost_output(self.launch.limits.get("fsize", UNLIMITED), last=last)

    @property
    def went_well(self) -> bool:
        return not (self.status or self.failed_elsewhere)

    @property
    def script_may_tidy_up(self) -> bool:
        """Whether it has a script at work that is to outlive a kill for memory."""
        return self.launch.kills_largest_first and self.pid is not None and self.status is None


def yielded(status: int, ctrl_c_at: float) -> bool:
    code = os.waitstatus_to_exitcode(status)
    is_prompt = time.time() - ctrl_c_at < CTRL_C_PATIENCE
    return code in (-signal.SIGINT, 128 + signal.SIGINT) or (code > 0 and is_prompt)
