"""Runs single attempts of a lease or batch on one node, from specs to journal entries."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobwise.context.stamps import changed_programs
from jobwise.execution.judging import concluded, judged, with_ruling
from jobwise.execution.keeper import Keeper
from jobwise.execution.planning import Plan
from jobwise.execution.runner import StepRunner
from jobwise.execution.setup.frameworks import Port
from jobwise.execution.setup.job_files import reason_to_wait
from jobwise.execution.setup.scratch import Scratch
from jobwise.execution.setup.transfer import TransferFailed
from jobwise.execution.stdio.relay import LentStreams
from jobwise.execution.stdio.streams import FileStreams, Streams
from jobwise.execution.stdio.terminal import TerminalStreams
from jobwise.execution.watching.monitor import Monitoring
from jobwise.model.errors import PoolUnavailable
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.inventory import Software
from jobwise.model.job.spec import DISCARD
from jobwise.model.job.task import Task
from jobwise.model.pool.journal import Ended, Entry, Listening, Reading, Returned, Started
from jobwise.recorder.gathering import SAMPLE_ROUNDS
from jobwise.system import procfs
from jobwise.system.backups import typed_outputs
from jobwise.system.files import private_folder
from jobwise.system.interpreter import log_fault
from jobwise.system.memory import MemoryScope
from jobwise.transport import calls
from jobwise.worker.attached_streams import LocalStreams, RemoteStreams
from jobwise.worker.checkpoints import checkpoint_code, joined
from jobwise.worker.further_slots import FurtherSlots, slot_of
from jobwise.worker.journal import Spawned
from jobwise.worker.plans import LeasePlanner
from jobwise.worker.protocol import Run
from jobwise.worker.staging import Ask, LocalStaging, RemoteStaging, Staging, sees_folder

if TYPE_CHECKING:  # ZeroMQ is loaded only for a job on several nodes
    from jobwise.execution.nodes.links import Head, Member
    from jobwise.worker.shell_watch import ShellWatch

PROGRESS_INTERVAL = 2.0


class Attempts:
    def __init__(
        self,
        keeper: Keeper,
        memory: MemoryScope,
        order: Run,
        write: Callable[[Entry | Spawned], None],
        ask: Ask,
    ) -> None:
        self._keeper, self._write, self._ask = keeper, write, ask
        self._runner = StepRunner(keeper, memory)
        self._scratch = Scratch(order.scratch)
        self._head: Head | None = None
        self._member: Member | None = None
        self._source: LocalStreams | RemoteStreams | None = None
        self._port: Port | None = None
        self._head_address = "127.0.0.1"
        # The parallel universe's other slots on this node, and which of them have succeeded.
        self._further: list[tuple[Plan, Staging | None]] = []
        self._succeeded: set[int] = set()
        self._slots: FurtherSlots | None = None
        self._position = 0
        self._stop: Stop | None = None
        self._will_resume = False  # the task is being stopped, and will run again
        self._is_first = True
        self.turn_to(order)

    def turn_to(self, order: Run) -> None:
        """The jobs of a batch share what an array's tasks do: the scratch folder and the port."""
        self._order, self._lease, self._spec = order, order.assignment.lease, order.assignment.spec
        self._typed = typed_outputs(self._spec)
        self._planner: LeasePlanner | None = None
        self._reported_memory = 0
        self.recalled = False

    def run(self, position: int) -> Ended | Returned:
        # Only the output that is kept for `run` can fill a disk within one lease.
        may_fill, self._is_first = self._spec.attach or self._is_first, False
        if may_fill and (reason := reason_to_wait(self._order.site.files, self._keeper.node)):
            return Returned((position,), reason)
        task = Task(
            self._spec, self._lease.job, position, self._order.assignment.items.get(position)
        )
        self._position, self._stop, self._will_resume = position, None, False
        try:
            tmpdir = self._scratch.tmpdir_for(task.id)
            has_files = task.spec.dialect or task.spec.script
            folder = self._scratch.folder_for_files() if has_files else b""
            if len(self._lease.shares) > 1:
                self._link_up()
            plan, staging = self._prepare(task, tmpdir, folder)
        except Exception as error:  # nothing has started, so the task can safely go back
            log_fault()
            reason = error.strerror if isinstance(error, OSError) else str(error)
            return Returned((position,), f"{self._keeper.node} could not prepare it: {reason}")
        else:
            return self._attempt(task, plan, staging)
        finally:
            for links in filter(None, (self._head, self._member)):
                links.close()
            self._head = self._member = self._keeper.sample_others = None
            self._scratch.end_task()

    def cancel(self, stop: Stop, *, is_eviction: bool) -> None:
        self._stop, self._will_resume = stop, is_eviction
        first, warning = stop.signal or signal.SIGTERM, self._spec.warning
        if is_eviction and self._spec.dag:  # its nodes go on, and its next run takes them over
            first = signal.SIGKILL
        is_new = self._keeper.running and not self._keeper.running.stop
        if stop.grace and warning and is_new:
            number = signal.Signals[f"SIG{warning.name}"]
            heard = self._keeper.send_signal(
                number, script_only=warning.script_only, handlers_only=True
            )
            first = 0 if heard else first
        self._keeper.stop("cancelled", stop.detail, first=first, grace=stop.grace)
        if isinstance(self._source, RemoteStreams):
            self._keeper.call_after(calls.PATIENCE, self._source.abandon)

    def set_time_limit(self, seconds: float | None) -> None:
        """Sets the limit, from the running attempt's start and for the lease's later tasks."""
        resources = replace(self._spec.resources, time_limit=seconds)
        self._spec = replace(self._spec, resources=resources)
        self._keeper.set_time_limit(seconds)

    def send_signal(self, number: int, script_only: bool) -> None:
        """Signals the running attempt's processes on this node, without ending it."""
        if not (script_only and self._order.place):
            self._keeper.send_signal(number, script_only=script_only)

    def dismiss(self) -> None:
        """Tells a member that the server has no more use for this lease."""
        if self._member:
            self._member.dismiss("when the job had ended")

    def answer(
        self, question: calls.Inspect | calls.Exchange, reply: Callable[[calls.Result], None]
    ) -> None:
        if isinstance(question, calls.Inspect):
            self._inspect(lambda steps: reply(calls.Inspected(steps)))
        elif isinstance(self._source, RemoteStreams):
            reply(self._source.exchange(question))
        else:
            reply(calls.Failed("It has no streams yet."))

    def clean_up(self) -> None:
        self._scratch.remove()
        if self._port:
            self._port.release()
        os.chdir("/")  # or an idle keeper would keep the job's disk from being unmounted

    def _link_up(self) -> None:
        from jobwise.worker.node_link import attend, convene

        links: Head | Member
        if self._order.place:
            links = self._member = attend(self._keeper, self._order)
            endpoint = self._lease.meeting or ""
        else:
            self._head, endpoint = convene(self._keeper, self._order)
            links = self._head
            self._keeper.sample_others = self._head.sample
            self._write(Listening(endpoint))
        self._head_address = _address_in(endpoint, self._order)
        links.shell.open(
            f"{self._order.site.folder}/{os.urandom(5).hex()}.shell", self._scratch.path
        )

    def _prepare(self, task: Task, tmpdir: bytes, folder: bytes) -> tuple[Plan, Staging | None]:
        if self._planner is None:
            # Where each node starts its own command, they could not agree on a port of ours.
            if not (self._order.place or (self._spec.condor and self._spec.condor.parallel)):
                self._port = self._port or Port()
            self._planner = LeasePlanner(
                self._order, self._head_address, self._port.number if self._port else None
            )
        may_transfer = bool(self._order.site.server_host and self._spec.condor)
        shares_files = not may_transfer or sees_folder(self._ask, self._spec.submitter.cwd)
        plan = self._planner.plan(task, tmpdir, folder, shares_files=shares_files)
        further = self._planner.further_slots(task, tmpdir, folder, shares_files=shares_files)
        self._further = [(one, self._staging(task, one, shares_files)) for one in further]
        return plan, self._staging(task, plan, shares_files)

    def _staging(self, task: Task, plan: Plan, shares_files: bool) -> Staging | None:
        if plan.transfer is None:
            return None
        kept = None
        if plan.transfer.on_eviction or checkpoint_code(self._spec) is not None:
            run = self._order.site.pool, task.id, self._lease.reruns, slot_of(plan)
            kept = os.path.join(plan.origin, ".jobwise-kept-{}-{}-{}.{}".format(*run).encode())
        if shares_files:
            return LocalStaging(self._keeper, plan, plan.transfer, kept)
        return RemoteStaging(self._ask, plan, plan.transfer, kept)

    def _attempt(self, task: Task, wanted: Plan, staging: Staging | None) -> Ended | Returned:
        head, member, plan = self._head, self._member, staging.plan if staging else wanted
        step = None
        try:
            for each in filter(None, (staging, *(one for _, one in self._further))):
                each.bring()
        except TransferFailed as error:
            step = self._unstarted(transfer_failure=str(error))
        if head and not step and (fault := head.gather(give_up=lambda: self.recalled)):
            head.finish()
            return Returned((task.position,), None if self.recalled else fault)
        if member and not step and not member.await_go():
            step = self._unstarted()

        if step is None:
            self._write(Started(task.position, time.time(), self._outputs(task, plan)))
            changed = changed_programs(self._spec)
            step = self._run_through(task, plan, staging)
            cards = self._lease.shares[self._order.place].cards
            step = replace(step, changed_programs=changed, cards=cards)
        # The head's files go last, so that where names clash, its own are the ones that stay.
        others = head.finish(succeeded=_has_succeeded(step)) if head else ()
        if step.pid is not None:
            for other, its in self._further:
                step = self._send_back(its, step, slot_of(other) in self._succeeded)
            step = self._send_back(staging, step, _has_succeeded(step))
        step = self._as_submitted(step, task, wanted)
        if member:
            member.finish(step)
            return Ended(task.position, Step(step.node), assisting=True)
        if head and head.refused_hosts:
            step = replace(step, refused_hosts=tuple(head.refused_hosts))
        if self._spec is not self._order.assignment.spec:
            step = replace(step, time_limit=self._spec.resources.time_limit)
        others = tuple(replace(other, inventory=None) for other in others)
        ended = judged(task, concluded(self._spec, (_stored_once(step, task), *others)))
        if (tally := self._lease.tallies.get(task.position)) is None:
            return ended
        return with_ruling(self._keeper, task, ended, tally, self._lease.submitted_at)

    def _as_submitted(self, step: Step, task: Task, wanted: Plan) -> Step:
        """With the paths that its owner knows, rather than those in a scratch directory."""
        if outputs := self._outputs(task, wanted):
            step = replace(step, outputs=outputs)
        if self._spec.condor and wanted.launch.argv:
            program = (wanted.transfer and wanted.transfer.executable) or wanted.launch.argv[0]
            step = replace(step, argv=(program, *wanted.launch.argv[1:]))
        return step

    def _outputs(self, task: Task, plan: Plan) -> tuple[bytes, ...]:
        """Empty where they can be told from the spec alone."""
        if not (self._spec.dialect or self._spec.script or self._order.site.server_host):
            return ()
        files, (_, stdout, stderr) = self._order.site.files, plan.streams
        return stdout or task.copies(files)[0], stderr or task.copies(files)[1]

    def _unstarted(self, stop: Stop | None = None, transfer_failure: str | None = None) -> Step:
        now = time.time()
        return Step(self._keeper.node, now, now, stop=stop, transfer_failure=transfer_failure)

    def _send_back(self, staging: Staging | None, step: Step, succeeded: bool) -> Step:
        if not staging:
            return step
        step = staging.with_names_at_home(step)
        try:
            is_evicted = self._will_resume and step.stop is not None
            if is_evicted:
                staging.keep(is_checkpoint=False)
            will_resume = is_evicted or (step.stop is not None and not self._stop)
            staging.send_back(succeeded=succeeded, will_resume=will_resume)
        except TransferFailed as error:
            return replace(step, transfer_failure=str(error))
        return step

    def _run_through(self, task: Task, plan: Plan, staging: Staging | None) -> Step:
        """Starts it again after each checkpoint, within the one time limit."""
        step, code = None, checkpoint_code(self._spec)
        while not self._stop:
            spent = time.time() - step.started_at if step and step.started_at else 0
            step = joined(step, self._run(task, plan, spent))
            if code is None or step.exit_code != code or step.stop:
                return step
            plan.afresh.clear()
            try:
                if staging:
                    staging.keep(is_checkpoint=True)
            except TransferFailed as error:
                return replace(step, transfer_failure=str(error))
        return replace(step, stop=self._stop) if step else self._unstarted(stop=self._stop)

    def _run(self, task: Task, plan: Plan, spent: float) -> Step:
        streams = self._streams(task, plan)
        if task.position in self._lease.tallies:
            self._keeper.call_after(PROGRESS_INTERVAL, self._report_progress)
        if links := self._head or self._member:
            links.shell.own_variables = plan.own_variables
        if self._member:  # the head checks what the job expects
            task = replace(task, spec=replace(task.spec, expect=(), expect_files=()))
        if self._member and self._member.head_scratch:
            self._scratch.stand_in_for(self._member.head_scratch)
        assert self._planner is not None
        launch, watch = self._planner.wrapped(plan.launch), self._watch(task, plan, streams)
        if launch.time_limit != (limit := self._spec.resources.time_limit) or spent:
            launch = replace(launch, time_limit=limit and max(limit - spent, 0.001))
        on_command_end = self._member.command_ended if self._member else None
        if self._further and (condor := self._spec.condor):
            ends_them = not (self._member or condor.wait_for_all)
            staged = (its.plan if its else other for other, its in self._further)
            plans = [x._replace(launch=self._planner.wrapped(x.launch)) for x in staged]
            self._slots = FurtherSlots(self._keeper, plans, on_command_end, ends_them=ends_them)
            launch = replace(launch, wait_all=not ends_them)
            on_command_end, self._succeeded = self._slots.command_ended, self._slots.succeeded
        try:
            step = self._runner.run(
                launch,
                streams,
                task,
                shown=plan.launch,
                on_start=self._on_start,
                on_command_end=on_command_end,
                examine_always=bool(self._head or self._spec.dag),
                monitoring=self._monitoring(task),
            )
            if watch:
                watch.finish(step)
            step = self._slots.accounted(step) if self._slots else step
            if self._member and self._spec.condor and step.exit_code and not step.stop:
                return replace(
                    step, failed_slots=step.failed_slots | {slot_of(plan): step.exit_code}
                )
            return step
        finally:
            self._keeper.on_trace = self._slots = None
            self._keeper.cancel_call(self._report_progress)
            streams.close()
            if self._source:
                self._source.close()
            self._source = None

    def _monitoring(self, task: Task) -> Monitoring:
        """The head speaks for the job. A file that tasks share has all their counters."""
        if self._member:
            return Monitoring(reads_progress=False)
        return Monitoring(
            task.has_own_files,
            self._spec.stop_if_stuck,
            lambda vitals: self._write(Reading(task.position, vitals=vitals)),
            lambda then: self._inspect(then, rounds=1),
        )

    def _inspect(
        self, then: Callable[[tuple[Step, ...]], None], rounds: int = SAMPLE_ROUNDS
    ) -> None:
        def inspected(step: Step | None) -> None:
            then((step, *(self._head.samples() if self._head else ())) if step else ())

        self._keeper.inspect(inspected, rounds=rounds)

    def _watch(self, task: Task, plan: Plan, streams: Streams) -> "ShellWatch | None":
        if not (plan.launch.is_shell and isinstance(streams, TerminalStreams)):
            return None
        from jobwise.worker.shell_watch import ShellWatch

        return ShellWatch(self._keeper, task, streams, self._head)

    def _streams(self, task: Task, plan: Plan) -> Streams:
        site = self._order.site
        stdin, stdout, stderr = (path or DISCARD for path in plan.streams)
        files = FileStreams(stdin, stdout, stderr, truncate=plan.afresh, typed=self._typed)
        if site.server_host or None in plan.streams:
            with contextlib.suppress(PoolUnavailable):  # copies are then kept in memory
                private_folder(site.files.files_of(task.job))
        streams: Streams = files
        if None in plan.streams:
            self._source = (
                RemoteStreams(self._keeper, self._order.assignment.lost_after)
                if site.server_host
                else LocalStreams(self._keeper, self._spec.attach or "")
            )
            lent = self._source.borrow, files, plan.streams, task.copies(site.files)
            if plan.launch.terminal and self._spec.terminal:
                streams = TerminalStreams(self._keeper, self._spec.terminal, *lent)
            else:
                streams = LentStreams(*lent)
        streams.remark = plan.remark
        return streams

    def _on_start(self) -> None:
        if (pid := self._keeper.untraced_pid()) and (fields := procfs.stat_fields(pid)):
            self._write(Spawned(pid, int(fields[19])))
        if self._slots:
            self._slots.start()
        if self._head:
            self._head.go(self._scratch.path)
        elif self._member:
            self._member.begin()

    def _report_progress(self) -> None:
        self._keeper.call_after(PROGRESS_INTERVAL, self._report_progress)
        if (memory := self._keeper.peak_memory()) > 1.05 * self._reported_memory:
            self._reported_memory = memory
            self._write(Reading(self._position, memory))


# By job: the software that this keeper last reported, and with which task.
_reported: dict[int, tuple[Software, int]] = {}


def _stored_once(step: Step, task: Task) -> Step:
    if not (task.spec.array and step.inventory and (software := step.inventory.software)):
        return step
    known, position = _reported.get(task.job, (None, 0))
    if known == software and position != task.position:
        return replace(
            step, inventory=replace(step.inventory, software=None, software_as_of=position)
        )
    _reported.clear()
    _reported[task.job] = software, task.position
    return step


def _has_succeeded(step: Step) -> bool:
    return step.exit_code == 0 and step.stop is None


def _address_in(endpoint: str, order: Run) -> str:
    """The head's, as the other nodes reach it. A node's name need not be one that resolves."""
    if not endpoint.startswith("tcp://"):
        return "127.0.0.1"
    host = endpoint.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    if host != "server":
        return host
    host = order.site.server_host or order.assignment.listen_host or ""
    return socket.gethostname() if host in ("", "0.0.0.0", "::") else host
