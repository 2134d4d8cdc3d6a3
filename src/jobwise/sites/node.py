"""The wrapper that a site runs as the job: it claims one task, runs it and writes down its end.

It needs no server and no connection, only the submission's folder or HTCondor's file transfer.
"""

import contextlib
import math
import os
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from jobwise.context.stamps import changed_programs
from jobwise.dialects.description import describe
from jobwise.dialects.htcondor.description import job_attribute
from jobwise.execution.launch import Launch, in_container
from jobwise.execution.planning import write_files
from jobwise.execution.setup.frameworks import Port
from jobwise.execution.setup.scratch import make_private, remove_scratch, scratch_path
from jobwise.execution.setup.transfer import TransferFailed, stage_in, stage_out
from jobwise.execution.stdio.streams import FileStreams, Streams
from jobwise.execution.watching.monitor import Monitoring
from jobwise.model.failure.evidence import Step
from jobwise.model.job.progress import Vitals
from jobwise.model.job.spec import DISCARD
from jobwise.sites import starting, surroundings
from jobwise.sites.folder import (
    ARCHIVE,
    ORDER,
    REFUSED,
    Folder,
    Order,
    TaskClaim,
    given_environment,
)
from jobwise.sites.gathering import condensed, rank_steps
from jobwise.sites.srun import with_our_srun
from jobwise.sites.watch import Watch, leave
from jobwise.system.backups import typed_outputs


class WrappedAttempt:
    def __init__(self, order: Order, folder: Folder, slot: int, given: dict[bytes, bytes]) -> None:
        self._order, self._spec, self._folder = order, order.spec, folder
        self._slot, self._given = slot, given
        self._task = order.task(next(p for p, each in order.slots().items() if each == slot))
        self._scheduler = describe(order.dialect)
        self._node = surroundings.node_name(given)
        self._work = os.fsencode(f"{folder.path}/{slot}.work")
        if order.spec.condor and not order.carried:  # its scratch directory may be large
            self._work = scratch_path(given)
        self._records = f"{folder.path}/{slot}.ranks"
        self._live = f"{folder.path}/{slot}.live"
        self._stuck_ranks: list[Step] = []  # as last seen, since srun ends them with SIGKILL
        self._port = Port()
        self._plan = starting.plan_task(order, self._task, given, self._work, self._port.number)

    def claim(self) -> bool:
        if self._order.carried:
            return job_attribute(self._given, "NumJobStarts") in ("", "0")
        dialect, (_, stdout, stderr) = self._order.dialect, self._plan.streams
        claim = TaskClaim(
            time.time(),
            surroundings.job_number(dialect, self._given) or "",
            tuple(os.fsdecode(self._plan.launch.env[b"JOBWISE_NODES"]).split(",")),
            (stdout or DISCARD, stderr or DISCARD),
            os.fsdecode(self._given.get(b"SLURM_CLUSTER_NAME", b"")),
        )
        try:
            if not os.path.exists(f"{self._folder.path}/{REFUSED}"):
                self._folder.write(f"{self._slot}.claim", claim, replace=False)
                return True
        except FileExistsError:
            pass
        return False

    def run(self) -> Step:
        make_private(self._work)
        write_files(self._plan)
        changed = changed_programs(self._spec)
        step = self._in_scratch() if self._order.carried else self._staged()
        step = replace(step, changed_programs=changed)
        if self._spec.condor:
            step = replace(step, argv=self._plan.launch.argv)
        ranks = rank_steps(self._records)
        # The record must not cost the job its status, which the site still has.
        with contextlib.suppress(OSError):
            self._folder.write(
                f"{self._slot}.steps", (step, *condensed(self._stuck_ranks or ranks.values()))
            )
            self._folder.remove(f"{self._slot}.sample")
            self._folder.remove(f"{self._slot}.vitals")
            for name in ranks:
                os.unlink(name)
            os.rmdir(self._records)
        remove_scratch(self._work)
        return step

    def _staged(self) -> Step:
        plan = self._plan
        stdin, stdout, stderr = (path or DISCARD for path in plan.streams)
        typed = typed_outputs(self._spec)
        streams = FileStreams(stdin, stdout, stderr, truncate=plan.afresh, typed=typed)
        streams.remark = plan.remark
        if not plan.transfer:
            return self._watched(plan.launch, streams)
        step, scratch = Step(self._node, time.time(), time.time()), plan.launch.cwd
        try:
            before = stage_in(plan.transfer, plan.origin, scratch)
            step = self._watched(plan.launch, streams)
            stage_out(plan.transfer, scratch, plan.origin, before, succeeded=step.exit_code == 0)
        except TransferFailed as error:
            return replace(step, transfer_failure=str(error))
        return step

    def _in_scratch(self) -> Step:
        """Runs it where HTCondor has brought the files and opened the streams."""
        launch, transfer, here = self._plan.launch, self._plan.transfer, os.getcwdb()
        argv, streams = launch.argv, Streams()
        if transfer and transfer.executable:
            argv = (os.path.join(here, os.path.basename(argv[0])), *argv[1:])
            os.chmod(argv[0], os.stat(argv[0]).st_mode | 0o700)
        for fd in (1, 2):
            streams.keep_track_of(fd, None)
        env = launch.env | ({b"PWD": here} if b"PWD" in launch.env else {})
        return self._watched(replace(launch, argv=argv, cwd=here, env=env), streams)

    def _watched(self, launch: Launch, streams: Streams) -> Step:
        order, spec, folder = self._order, self._spec, self._folder.path
        env, deadline = starting.for_mpirun(order, launch.env, self._work), self._deadline()
        shown = replace(launch, env=env, snapshot_folder=folder if spec.record else None)
        if self._scheduler.has_srun and spec.record and not spec.container:
            env = with_our_srun(env, folder, self._records, deadline)
        binds = filter(None, [self._work, env.get(b"TMPDIR")])
        launch = in_container(spec, replace(shown, env=env), binds)
        alone_warned = self._scheduler.warns_first_process_only
        watch = Watch(self._node, launch, streams, alone_warned=alone_warned)
        if deadline:
            watch.sample_before(deadline, partial(self._keep, "sample"))
        if deadline and spec.warning and not order.is_native:
            watch.warn_before(deadline, spec.warning)
        if not order.carried:
            watch.answer_in(self._live)
        monitoring = Monitoring(
            self._task.has_own_files,
            spec.stop_if_stuck,
            partial(self._keep, "vitals"),
            partial(self._look, watch),
            self._stuck_ranks.extend,
        )
        return watch.run(None, shown, self._task, monitoring)

    def _look(self, watch: Watch, then: Callable[[Sequence[Step]], None]) -> None:
        """With the ranks that have ended, for which the others may be waiting."""

        def with_ended(running: list[Step]) -> None:
            began = min((step.started_at or 0 for step in running[1:]), default=math.inf)
            ended = (x for x in rank_steps(self._records).values() if (x.ended_at or 0) > began)
            then([*running, *ended] if running else [])

        watch.look_with_ranks(self._live, with_ended)

    def _deadline(self) -> float | None:
        if (end := self._given.get(b"SLURM_JOB_END_TIME", b"")).isdigit():
            return float(end)
        if not (limit := self._spec.resources.time_limit):
            return None
        in_minutes = self._scheduler.rounds_limit_to_minutes
        return time.time() + (-(-limit // 60) * 60 if in_minutes else limit)

    def _keep(self, kind: str, value: Step | Vitals) -> None:
        with contextlib.suppress(OSError):
            self._folder.write(f"{self._slot}.{kind}", value)


def main() -> None:
    path, *proc = sys.argv[1:]
    given = given_environment()
    order = Folder(path or ".").read(ORDER, Order)
    if order is None:
        sys.exit(f"jobwise: {surroundings.node_name(given)} cannot see {path}/{ORDER}.")
    if order.carried:  # HTCondor takes home whatever is new at the top, but no folder
        os.unlink(ORDER)
        make_private(os.fsencode(path := os.path.abspath(".jobwise")))
    slot = int(proc[0]) if proc else surroundings.task_index(order.dialect, given)
    slot = slot if order.spec.array and slot is not None else 0
    attempt = WrappedAttempt(order, Folder(path), slot, given)
    if not attempt.claim():
        sys.exit("jobwise: this task has been started before, or taken back. It is not run.")
    step = attempt.run()
    if order.carried:
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            os.chmod(ARCHIVE, 0o600)
            for name in os.listdir(path):
                archive.write(f"{path}/{name}", name)
    is_special = step.exit_code in describe(order.dialect).reserved_exit_codes
    if is_special or (step.exit_code == 0 and (step.transfer_failure or not step.is_whole)):
        step = replace(step, exit_code=1)
    leave(step)
