"""Runs one step to its end. The pool, a site's wrapper and `jobwise record` all call this."""

from collections.abc import Callable

from msgspec.structs import replace

from jobwise.execution.expectations import Expectations
from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import Launch
from jobwise.execution.postmortem import examine, is_clean
from jobwise.execution.streams import Streams
from jobwise.model.evidence import Step
from jobwise.model.task import Task
from jobwise.system.memory import MemoryScope


class StepRunner:
    """Runs steps one after another under a keeper, and gathers what explains each one's end."""

    def __init__(self, keeper: Keeper, memory: MemoryScope, *, owns_memory: bool = False) -> None:
        """`owns_memory`: all in that scope are the job's, so a kill there always matters."""
        self._keeper, self._memory, self._owns_memory = keeper, memory, owns_memory
        self._kills = memory.kills()

    def run(
        self,
        launch: Launch,
        streams: Streams,
        task: Task | None = None,
        *,
        shown: Launch | None = None,
        on_start: Callable[[], None] | None = None,
        on_command_end: Callable[[], None] | None = None,
        examine_always: bool = False,
    ) -> Step:
        """Checks what `task` expects. `shown` is the launch without jobwise's own wrappers."""
        expects = task and (task.spec.expect or task.spec.expect_files)
        expectations = Expectations(task, launch.cwd, streams) if task and expects else None
        step = self._keeper.run(launch, streams, on_start, on_command_end)
        streams.drain(self._keeper)
        step = expectations.checked(step) if expectations else step
        had_kill = self._owns_memory and self._memory.pressure(self._kills).kills
        if is_clean(step) and not (examine_always or had_kill):
            return step
        pressure = self._memory.pressure(self._kills)
        self._kills += pressure.kills
        step = examine(step, shown or launch, streams, pressure)
        # This machine's programs and libraries say nothing about those in an image.
        return replace(step, context=None) if task and task.spec.container else step
