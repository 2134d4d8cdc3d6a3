"""The wrapper that a site runs as the job: it claims one task, runs it and writes down its end.

It needs no server and no connection, only the consignment's folder or HTCondor's file transfer.
"""

import contextlib
import os
import sys
import time
import zipfile

from msgspec.structs import replace

from jobwise.context.stamps import changed_programs
from jobwise.dialects import runtime
from jobwise.execution.containers import in_container
from jobwise.execution.directory import starting_directory
from jobwise.execution.expectations import Expectations
from jobwise.execution.launch import Launch
from jobwise.execution.scratch import make_private, remove_scratch, scratch_path
from jobwise.execution.streams import FileStreams, Streams
from jobwise.execution.transfer import TransferFailed, stage_in, stage_out
from jobwise.model.evidence import Step
from jobwise.model.spec import DISCARD
from jobwise.model.task import Task
from jobwise.sites import starting, surroundings
from jobwise.sites.folder import ORDER, PARCEL, REFUSED, Claim, Folder, Order
from jobwise.sites.gathering import condensed, rank_steps
from jobwise.sites.scripts import given_environment
from jobwise.sites.srun import with_our_srun, without_our_srun
from jobwise.sites.watch import Watch, leave
from jobwise.system.backups import typed_outputs

_SPECIAL_TO_GRID_ENGINE = (99, 100)  # "run me again", and "keep me in the queue as an error"


class Attempt:
    def __init__(self, order: Order, folder: Folder, slot: int, given: dict[bytes, bytes]) -> None:
        self._order, self._spec, self._folder = order, order.spec, folder
        self._slot, self._given = slot, given
        self._position = next(p for p, each in order.slots().items() if each == slot)
        self._node = surroundings.node_name(given)
        self._work = os.fsencode(f"{folder.path}/{slot}.work")
        if order.spec.condor and not order.carried:  # its scratch directory may be large
            self._work = scratch_path(given)
        self._records = f"{folder.path}/{slot}.ranks"
        self._start = starting.task_start(order, self._position, given, self._work)

    def claim(self) -> bool:
        if self._order.carried:
            return surroundings.job_attribute(self._given, "NumJobStarts") in ("", "0")
        dialect, start = self._order.dialect, self._start
        claim = Claim(
            time.time(),
            surroundings.job_number(dialect, self._given) or "",
            tuple(os.fsdecode(start.env[b"JOBWISE_NODES"]).split(",")),
            (start.stdout or DISCARD, start.stderr or DISCARD),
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
        for path, content in self._start.files.items():
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(content)
        changed = changed_programs(self._spec)
        step = self._in_scratch() if self._order.carried else self._staged()
        step = replace(step, changed_programs=changed)
        if self._spec.condor:
            step = replace(step, argv=self._start.argv)
        ranks = rank_steps(self._records)
        # The record must not cost the job its status, which the site still has.
        with contextlib.suppress(OSError):
            self._folder.write(f"{self._slot}.steps", (step, *condensed(ranks.values())))
            self._folder.remove(f"{self._slot}.sample")
            for name in ranks:
                os.unlink(name)
            os.rmdir(self._records)
        remove_scratch(self._work)
        return step

    def _staged(self) -> Step:
        start, spec = self._start, self._spec
        stdout, stderr = start.stdout or DISCARD, start.stderr or DISCARD
        kept = starting.shared_outputs(self._order, self._position, self._given)
        kept |= {stdout if spec.append_stdout else None, stderr if spec.append_stderr else None}
        afresh = set() if self._order.rerun else {stdout, stderr} - kept
        stdin, typed = start.stdin or DISCARD, typed_outputs(spec)
        streams = FileStreams(stdin, stdout, stderr, truncate=afresh, typed=typed)
        if not start.transfer:
            return self._watched(start, streams)
        step = Step(self._node, time.time(), time.time())
        try:
            before = stage_in(start.transfer, start.origin, start.cwd)
            step = self._watched(start, streams)
            succeeded = step.exit_code == 0
            stage_out(start.transfer, start.cwd, start.origin, before, succeeded=succeeded)
        except TransferFailed as error:
            return replace(step, transfer_failure=str(error))
        return step

    def _in_scratch(self) -> Step:
        """HTCondor has brought the files here, and opened the streams."""
        start, here = self._start, os.getcwdb()
        argv, streams = start.argv, Streams()
        if start.transfer and start.transfer.executable:
            argv = (os.path.join(here, os.path.basename(argv[0])), *argv[1:])
            os.chmod(argv[0], os.stat(argv[0]).st_mode | 0o700)
        for fd in (1, 2):
            streams.keep_track_of(fd, None)
        env = start.env | ({b"PWD": here} if b"PWD" in start.env else {})
        return self._watched(start._replace(argv=argv, cwd=here, env=env), streams)

    def _watched(self, start: runtime.Launch, streams: Streams) -> Step:
        order, spec = self._order, self._spec
        env, deadline = starting.for_mpirun(order, start.env, self._work), self._deadline()
        if order.dialect == "slurm" and spec.record and not spec.container:
            env = with_our_srun(env, self._folder.path, self._records, deadline)
        launch = Launch(
            start.argv,
            start.cwd if order.carried else starting_directory(spec, start.cwd),
            env,
            umask=spec.submitter.umask if spec.umask is None else spec.umask,
            snapshot_folder=self._folder.path if spec.record else None,
            foreground=True,  # some sites know a job by its process group
            spares_script=spec.dialect == "slurm",
        )
        launch = in_container(spec, launch, filter(None, [self._work, env.get(b"TMPDIR")]))
        alone_warned = order.dialect in ("slurm", "htcondor")
        watch = Watch(self._node, launch, streams, alone_warned=alone_warned)
        if deadline:
            watch.sample_before(deadline, self._keep_sample)
        if deadline and spec.warning and not order.is_native:
            watch.warn_before(deadline, spec.warning)
        task = Task(spec, order.job, self._position, order.items.get(self._position))
        shown = replace(launch, env=without_our_srun(env, self._folder.path))
        return watch.run(None, shown, Expectations(task, launch.cwd, streams))

    def _deadline(self) -> float | None:
        if (end := self._given.get(b"SLURM_JOB_END_TIME", b"")).isdigit():
            return float(end)
        if not (limit := self._spec.resources.time_limit):
            return None
        in_minutes = self._order.dialect in ("slurm", "lsf")
        return time.time() + (-(-limit // 60) * 60 if in_minutes else limit)

    def _keep_sample(self, step: Step) -> None:
        with contextlib.suppress(OSError):
            self._folder.write(f"{self._slot}.sample", step)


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
    attempt = Attempt(order, Folder(path), slot, given)
    if not attempt.claim():
        sys.exit("jobwise: this task has been started before, or taken back. It is not run.")
    step = attempt.run()
    if order.carried:
        with zipfile.ZipFile(PARCEL, "w", zipfile.ZIP_DEFLATED) as parcel:
            os.chmod(PARCEL, 0o600)
            for name in os.listdir(path):
                parcel.write(f"{path}/{name}", name)
    is_special = order.dialect == "gridengine" and step.exit_code in _SPECIAL_TO_GRID_ENGINE
    if is_special or (step.exit_code == 0 and (step.transfer_failure or not step.is_whole)):
        step = replace(step, exit_code=1)
    leave(step)
