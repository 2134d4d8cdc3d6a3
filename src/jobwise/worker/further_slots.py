"""The other slots that a job of HTCondor's parallel universe has on one node.

Each runs the command, with its own number and files, in the step of the node's first slot.
"""

import errno
import os
import signal
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import CannotLaunch
from jobwise.execution.loop import Callback
from jobwise.execution.planning import Plan
from jobwise.execution.stdio.streams import FileStreams, NotYet
from jobwise.execution.watching import tree
from jobwise.model.failure.evidence import LaunchFailure, Step
from jobwise.model.job.context import UNLIMITED
from jobwise.model.job.spec import DISCARD
from jobwise.model.text import as_text
from jobwise.system import procfs

MOST_QUOTED = 2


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
        # By slot. They are closed meanwhile, since there may be more than we can have open.
        self._outputs: dict[int, dict[bytes, os.stat_result]] = {}
        self._failed: dict[int, int] = {}  # exit codes, or signals as negative ones
        self.succeeded: set[int] = set()

    def start(self) -> None:
        """Raises CannotLaunch."""
        for plan in self._plans:
            launch, (stdin, stdout, stderr) = plan.launch, (x or DISCARD for x in plan.streams)
            on_exit = partial(self._slot_ended, slot_of(plan))
            with closing(FileStreams(stdin, stdout, stderr, truncate=plan.afresh)) as files:
                try:
                    fds = files.open()
                except NotYet as error:  # the other slots are running, and cannot wait for it
                    path = as_text(error.args[0])
                    raise CannotLaunch(LaunchFailure("output", errno.ENXIO, path)) from error
                self._outputs[slot_of(plan)] = files.as_they_are()
                self._keeper.spawn_guest(launch.argv, launch.cwd, launch.env, fds, on_exit)

    def command_ended(self) -> None:
        if self._ends_them and (running := self._keeper.running):
            guests = [pid for one in running.guests for pid in (one, *procfs.descendants(one))]
            tree.send(guests, signal.SIGKILL)
        self._ended()

    def accounted(self, step: Step) -> Step:
        """With these slots' exit codes and lost output, and the words of the first that failed."""
        launch = self._plans[0].launch
        limit = launch.limits.get("fsize", UNLIMITED)
        # SIGKILL is how we end them with slot 0.
        quoted = [x for x, code in self._failed.items() if code != -signal.SIGKILL][:MOST_QUOTED]
        lost, output = step.lost_output, {one.path: one for one in step.output}
        for slot in dict.fromkeys((*quoted, *self._outputs)):
            with closing(FileStreams.reopened(self._outputs[slot])) as files:
                lost = lost or files.lost_output(limit, last=True)
                for words in files.tails(launch.env) if slot in quoted else ():
                    output.setdefault(words.path, words)
        return replace(
            step,
            failed_slots={slot: code for slot, code in self._failed.items() if code > 0},
            lost_output=lost,
            output=tuple(output.values()),
        )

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
