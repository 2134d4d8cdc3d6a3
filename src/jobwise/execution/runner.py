"""Runs one step to its end. The pool, a site's wrapper and `jobwise record` all call this."""

import contextlib
import os
from collections.abc import Callable

from msgspec.structs import replace

from jobwise.context.inventory import InventoryTaker
from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import Launch
from jobwise.execution.stdio.streams import Streams, take_found
from jobwise.execution.watching.monitor import Monitor, Monitoring
from jobwise.execution.watching.postmortem import examine, is_clean
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.trace import Executed
from jobwise.model.job.task import Task
from jobwise.model.text import as_text
from jobwise.system.files import version_of
from jobwise.system.interpreter import log_fault
from jobwise.system.memory import MemoryScope


class Expectations:
    """What a task must write. Made before it starts, as an earlier run's files do not count."""

    def __init__(self, task: Task, cwd: bytes, streams: Streams) -> None:
        self._streams, self._texts = streams, task.filled(task.spec.expect)
        streams.unseen.update(self._texts)
        self._files = {
            name: os.path.join(cwd, name) for name in task.filled(task.spec.expect_files)
        }
        self._before = {path: version_of(path) for path in self._files.values()}

    def checked(self, step: Step) -> Step:
        if step.exit_code != 0 or step.stop:
            return step
        for file in self._streams.files():
            take_found(self._streams.unseen, file.fd, file.start)
        texts = (text for text in self._texts if text in self._streams.unseen)
        files = (
            name
            for name, path in self._files.items()
            if version_of(path) in (None, self._before[path])
        )
        return replace(
            step, absent_texts=tuple(map(as_text, texts)), absent_files=tuple(map(as_text, files))
        )


class StepRunner:
    """Runs steps one after another under a keeper, and gathers what explains each one's end."""

    def __init__(self, keeper: Keeper, memory: MemoryScope, *, owns_memory: bool = False) -> None:
        """`owns_memory`: a cgroup in that scope is the job's, and so are its kills and its peak."""
        self._keeper, self._memory, self._owns_memory = keeper, memory, owns_memory
        self._kills = memory.kills()
        self._inventories = InventoryTaker()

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
        monitoring: Monitoring | None = None,
    ) -> Step:
        """Runs a step and checks what `task` expects. `shown` is the launch without wrappers."""
        expects = task and (task.spec.expect or task.spec.expect_files)
        expectations = Expectations(task, launch.cwd, streams) if task and expects else None
        with contextlib.closing(Monitor(self._keeper, monitoring or Monitoring())):
            step = self._keeper.run(launch, streams, on_start, on_command_end)
        streams.drain(self._keeper)
        step = expectations.checked(step) if expectations else step
        step = self._with_inventory(step, shown or launch, task)
        pressure = self._memory.pressure(self._kills) if self._owns_memory else None
        had_kill = pressure and pressure.kills and pressure.scope == "cgroup"
        if is_clean(step) and not (examine_always or had_kill):
            return step
        pressure = pressure or self._memory.pressure(self._kills)
        limit = pressure.limit
        if had_kill and limit and (pressure.peak or limit) >= 0.95 * limit:
            # Samples miss the spike that the kernel killed it for.
            step = replace(step, usage=replace(step.usage, peak_memory=limit))
        self._kills += pressure.kills
        step = examine(step, shown or launch, streams, step.memory_pressure or pressure)
        # This machine's programs and libraries say nothing about those in an image.
        return replace(step, context=None) if task and task.spec.container else step

    def _with_inventory(self, step: Step, launch: Launch, task: Task | None) -> Step:
        programs = [Executed(launch.argv, launch.cwd, launch.env), *step.trace.executed]
        if step.trace.executed:
            step = replace(step, trace=replace(step.trace, executed=()))
        if not launch.argv or step.started_at is None or (task and task.spec.container):
            return step
        script = task.spec.script.text if task and task.spec.script else b""
        try:
            return replace(
                step, inventory=self._inventories.take(programs, script, step.started_at)
            )
        except Exception:  # the outcome matters more
            log_fault()
            return step
