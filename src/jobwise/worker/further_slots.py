"""The other slots that a job of HTCondor's parallel universe has on one node.

Each runs the command, with its own number and files, in the step of the node's first slot.
"""

import os
import resource
import signal
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import CannotLaunch
from jobwise.execution.loop import Callback
from jobwise.execution.planning import Plan
from jobwise.execution.stdio.streams import FileStreams, NotYet
from jobwise.execution.watching import tree
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.context import UNLIMITED
from jobwise.model.job.spec import DISCARD
from jobwise.system import procfs

MOST_QUOTED = 2
_FILES_PER_SLOT = 4  # two outputs, each opened twice


def slot_of(plan: Plan) -> int:
    return int(plan.launch.env.get(b"_CONDOR_PROCNO", 0))


class FurtherSlots:
    def __init__(
        self, keeper: Keeper, plans: Sequence[Plan], all_ended: Callback | None, *, ends_them: bool
    ) -> None:
        """`ends_them`: the first slot here is node 0, with which the job ends."""
        self._keeper, self._plans = keeper, plans
        self._all_ended, self._ends_them = all_ended, ends_them
        self._left = len(plans) + 1
        self._streams: dict[int, FileStreams] = {}  # by slot, for as many as we can keep open
        self._failed: dict[int, int] = {}  # exit codes, or signals as negative ones
        self.succeeded: set[int] = set()
        self._stop: Stop | None = None  # the keeper notes none if all the others have ended

    def start(self) -> None:
        most_watched = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 // _FILES_PER_SLOT
        for plan in self._plans:
            launch, (stdin, stdout, stderr) = plan.launch, (x or DISCARD for x in plan.streams)
            files = FileStreams(stdin, stdout, stderr, truncate=plan.afresh)
            self._streams[slot_of(plan)] = files
            try:
                self._keeper.spawn_guest(
                    launch.argv,
                    launch.cwd,
                    launch.env,
                    files.open(),
                    partial(self._slot_ended, slot_of(plan)),
                )
            except (CannotLaunch, NotYet) as error:
                why = (
                    f"{error.failure.path}: {os.strerror(error.failure.errno)}"
                    if isinstance(error, CannotLaunch)
                    else "a FIFO"
                )
                detail = f"because one of its slots could not start ({why})"
                self._stop = Stop("stalled", time.time(), detail)
                self._keeper.stop("stalled", detail)
                return
            files.close_unwatched()
            if len(self._streams) > most_watched:
                self._streams.pop(slot_of(plan)).close()

    def command_ended(self) -> None:
        if self._ends_them and (running := self._keeper.running):
            guests = [pid for one in running.guests for pid in (one, *procfs.descendants(one))]
            tree.send(guests, signal.SIGKILL)
        self._ended()

    def accounted(self, step: Step) -> Step:
        """With these slots' exit codes and lost output, and the words of the first that failed."""
        launch = self._plans[0].launch
        limit = launch.limits.get("fsize", UNLIMITED)
        lost = (files.lost_output(limit, last=True) for files in self._streams.values())
        # SIGKILL is how we end them with slot 0.
        failed = (slot for slot, code in self._failed.items() if code != -signal.SIGKILL)
        quoted = [self._streams[slot] for slot in failed if slot in self._streams][:MOST_QUOTED]
        words = [output for files in quoted for output in files.tails(launch.env)]
        known = {output.path for output in step.output}
        return replace(
            step,
            stop=step.stop or self._stop,
            failed_slots={slot: code for slot, code in self._failed.items() if code > 0},
            lost_output=step.lost_output or next(filter(None, lost), None),
            output=(*step.output, *(output for output in words if output.path not in known)),
        )

    def close(self) -> None:
        for files in self._streams.values():
            files.close()

    def _slot_ended(self, slot: int, code: int) -> None:
        running = self._keeper.running
        if not (running and running.stop):
            if code:
                self._failed[slot] = code
            else:
                self.succeeded.add(slot)
        self._ended()

    def _ended(self) -> None:
        self._left -= 1
        if not self._left and self._all_ended:
            self._all_ended()
