"""Runs single attempts for one lease, from a task's spec to its journal entry."""

import contextlib
import os
import socket
import time
import traceback
from collections.abc import Callable

import msgspec

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import CannotLaunch, Launch, failure_at
from jobwise.execution.mpi import HOST_FILE_VARIABLES, launcher_settings
from jobwise.execution.postmortem import examine, is_clean
from jobwise.execution.relay import LentStreams
from jobwise.execution.scratch import PREFIX, Scratch
from jobwise.execution.streams import FileStreams, Streams
from jobwise.model.errors import PoolUnavailable
from jobwise.model.evidence import Step, Stop
from jobwise.model.journal import Ended
from jobwise.model.secrets import Secrets
from jobwise.model.spec import DISCARD
from jobwise.model.task import Task
from jobwise.model.trace import Trace
from jobwise.system.files import private_folder
from jobwise.system.memory import MemoryScope
from jobwise.worker.protocol import MARK_VARIABLE, Run

LENDER_GONE = "because the `jobwise run` that started it had gone"
_TASK_VARIABLES = (b"JOBWISE_INDEX", b"JOBWISE_ITEM")


class Attempts:
    def __init__(self, keeper: Keeper, memory: MemoryScope, order: Run) -> None:
        self._keeper = keeper
        self._memory = memory
        self._kills = memory.kills()
        self._order = order
        self._lease = order.assignment.lease
        self._spec = order.assignment.spec
        self._scratch = Scratch(order.scratch)
        self._env: dict[bytes, bytes] | None = None
        self.abandon_output = False

    def run(self, position: int) -> Ended:
        task = Task(
            self._spec, self._lease.job, position, self._order.assignment.items.get(position)
        )
        try:
            env = self._environment()
            tmpdir = self._scratch.folder_for(task.id)
        except OSError as error:
            refusal = CannotLaunch(failure_at("tmpdir", error, self._scratch.path))
            return self._judge(task, refusal.step(self._keeper.node, time.time()))
        launch = self._launch(task, {**env, **task.variables(), b"TMPDIR": tmpdir})
        try:
            if self._spec.attach:
                step = self._run_attached(task, launch, self._spec.attach)
            else:
                stdout, stderr = task.outputs(self._order.home)
                step = self._run(launch, self._files(task, stdout, stderr))
        finally:
            self._scratch.done_with(tmpdir)
        return Ended(position, step) if is_clean(step) else self._judge(task, step)

    def inspect(self, answer: Callable[[Step | None], None]) -> None:
        secrets = Secrets(self._spec.env)
        self._keeper.inspect(lambda step: answer(secrets.hide_in(step)))

    def clean_up(self) -> None:
        self._scratch.remove()
        os.chdir("/")  # or an idle keeper would keep the job's disk from being unmounted

    def _environment(self) -> dict[bytes, bytes]:
        if self._env is None:
            self._scratch.make()
            resources, order = self._spec.resources, self._order
            slots = resources.ranks or (resources.cpus if resources.cpus > 1 else None)
            crowded = resources.total_cpus > len(order.cpus)
            # A job submitted by another job inherits that one's own settings, which are stale.
            inherited = {
                name: value
                for name, value in self._spec.env.items()
                if name not in _TASK_VARIABLES
                and not (name in HOST_FILE_VARIABLES and PREFIX in value)
            }
            self._env = {
                **launcher_settings(self._scratch.path, slots, crowded=crowded),
                **inherited,
                b"JOBWISE_HOME": os.fsencode(order.home.path),
                b"JOBWISE_NODE": os.fsencode(self._keeper.node),
                b"JOBWISE_CPUS": b"%d" % resources.cpus,
                b"JOBWISE_RANKS": b"%d" % (resources.ranks or 1),
                MARK_VARIABLE: order.mark,
            }
        return self._env

    def _launch(self, task: Task, env: dict[bytes, bytes]) -> Launch:
        spec = self._spec
        return Launch(
            task.argv,
            spec.cwd,
            env,
            limits=spec.submitter.limits,
            umask=spec.submitter.umask,
            cpus=self._order.cpus,
            time_limit=spec.resources.time_limit,
            memory_limit=self._lease.shares[0].memory,
            snapshot_folder=self._order.home.files_of(task.job) if spec.record else None,
        )

    def _files(self, task: Task, stdout: bytes = DISCARD, stderr: bytes = DISCARD) -> FileStreams:
        # An earlier attempt's output may hold the only clue to why it failed.
        is_first = not (self._lease.rerun or task.position in self._lease.retried)
        return FileStreams(stdout=stdout, stderr=stderr, truncate=is_first and task.has_own_files)

    def _run(self, launch: Launch, streams: Streams) -> Step:
        self.abandon_output = False
        try:
            step = self._keeper.run(launch, streams)
            while not (streams.finish() or self.abandon_output):
                self._keeper.wait(0.05)
            if is_clean(step):
                return step
            pressure = self._memory.pressure(self._kills)
            self._kills += pressure.kills
            return examine(step, launch, streams, pressure)
        finally:
            streams.close()

    def _run_attached(self, task: Task, launch: Launch, address: str) -> Step:
        def on_lender_news() -> None:
            self._keeper.unwatch(lender.fileno())
            self.abandon_output = True
            self._keeper.stop("cancelled", LENDER_GONE)

        with socket.socket(socket.AF_UNIX) as lender:
            try:
                lender.connect(address)
            except OSError:
                now = time.time()
                return Step(self._keeper.node, now, now, stop=Stop("cancelled", now, LENDER_GONE))
            lender.setblocking(False)
            with contextlib.suppress(PoolUnavailable):  # the copies are then kept in memory
                private_folder(self._order.home.files_of(task.job))
            copies = task.copies(self._order.home)
            self._keeper.watch(lender.fileno(), on_lender_news, hang_up_only=True)
            try:
                return self._run(
                    launch, LentStreams(lender, self._files(task), task.named_outputs(), copies)
                )
            finally:
                self._keeper.unwatch(lender.fileno())

    def _judge(self, task: Task, step: Step) -> Ended:
        from jobwise.diagnosis.engine import diagnose  # most keepers never need it

        try:
            verdict = diagnose(task.evidence((step,)))
        except Exception:  # a fault in explaining an outcome must not lose it
            traceback.print_exc()
            return Ended(task.position, step, "unknown")
        if verdict.cause == "ok":  # such as a script in which grep found nothing
            trace = Trace(untraced=step.trace.untraced)
            step = msgspec.structs.replace(step, trace=trace, output=(), context=None)
        return Ended(task.position, step, verdict.cause, verdict.place)
