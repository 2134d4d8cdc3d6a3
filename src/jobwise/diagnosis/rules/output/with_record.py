"""Which clues count in a recorded job: those that its exit status and its processes bear out."""

from dataclasses import dataclass
from functools import cached_property

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case
from jobwise.diagnosis.rules.output.sureness import FAR, NEAR
from jobwise.diagnosis.rules.parallel.ranks import PeerLoss, left_early, peer_losses, rank_that_said
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import FAILURES, SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import Confidence
from jobwise.model.failure.trace import ProcessEnd

NOT_EXECUTABLE, NOT_FOUND = 126, 127
# After these the process that printed them always ends.
_FATAL_SOURCES = ("loader", "gfortran", "sanitizer")
# What a rank goes on to say when it has lost a peer: an error stack, an exception, an abort.
_OF_GIVING_UP = (
    *(Cause.NETWORK_FAILURE, Cause.MPI_ERROR, Cause.MPI_ABORT),
    *(Cause.APPLICATION_ERROR, Cause.UNCAUGHT_EXCEPTION),
)


@dataclass(frozen=True)
class RecordWitness:
    case: Case
    status: int
    culprit: ProcessEnd | None  # the process whose failure became the job's
    is_own: bool = False  # the text is known to be the culprit's

    def __call__(self, clue: Clue) -> Confidence | None:
        if clue.role not in FAILURES or Trait.ROUTINE in clue.traits or self._only_followed(clue):
            return None
        if clue.source == "mpi":
            return self._from_mpi(clue)
        if clue.source in SCHEDULERS and not clue.speaker:
            return None  # a scheduler's tools name themselves
        if clue.signal and clue.source != "sanitizer":
            return None  # it would have ended in that signal, which crashes.py would have seen
        if clue.source == STATED:
            return self._stated(clue)
        if Trait.FINAL in clue.traits:
            return "likely"
        if clue.statuses:
            return None if self._was_survived(clue) else self._with_status(clue)
        if clue.role == Role.ERROR:
            return self._errno(clue)
        if clue.role == Role.HINT:
            return "possible" if clue.work_after <= 3 and not clue.excused else None
        if clue.excused or (clue.outlived and clue.work_after > 1):
            return None
        reach = {Role.CLOSING: 0, Role.REASON: FAR}.get(clue.role, NEAR)
        return (
            "likely"
            if clue.work_after <= (reach if clue.source == "program" else min(reach, NEAR))
            else None
        )

    @property
    def only_a_shell(self) -> bool:
        return self.culprit is None or words.is_wrapper(self.culprit.process)

    @cached_property
    def _losses(self) -> list[PeerLoss]:
        return peer_losses(self.case)

    def _follows_a_loss(self, clue: Clue) -> bool:
        """Words that name no rank are taken for those of the rank that has just complained."""
        is_misuse = (clue.cause, clue.role) == (Cause.MPI_ERROR, Role.REASON)
        if is_misuse or (clue.role != Role.CLOSING and clue.cause not in _OF_GIVING_UP):
            return False
        rank = rank_that_said(self.case, clue) if self._losses else None
        for said, bereft, _ in self._losses:
            is_later = clue.file == said.file and clue.position >= said.position
            is_its_own = rank is not None and rank == bereft
            if (is_later and rank in (None, bereft)) or (is_its_own and clue.role == Role.CLOSING):
                return True
        return False

    def _only_followed(self, clue: Clue) -> bool:
        """Its rank noticed that the first had gone, or the record knows better which that was."""
        if self._follows_a_loss(clue):
            return True
        first = self.culprit.process.rank if self.culprit else None
        if clue.role == Role.CLOSING:
            is_another = clue.rank not in (None, first) or clue.source == "network"
            if first is not None and is_another and clue.cause != Cause.MPI_ABORT:
                return True
        if clue.cause == Cause.NETWORK_FAILURE:
            return any(
                abort.cause == Cause.MPI_ABORT
                and abort.rank not in (None, clue.rank)
                and first in (None, abort.rank)
                and abort.position < clue.position
                for abort in self.case.clues
            )
        return clue.cause == Cause.MPI_NO_FINALIZE and bool(left_early(self.case))

    def _from_mpi(self, clue: Clue) -> Confidence | None:
        if any(words.is_launcher(end.process) for end in self.case.step.trace.ends):
            return "certain"
        # A program can use MPI without a launcher, and one that is untraced shows us none.
        return "likely" if clue.lines_after <= (0 if self.case.traced else NEAR) else None

    def _stated(self, clue: Clue) -> Confidence | None:
        if clue.excused or self._was_survived(clue) or self.status in (NOT_EXECUTABLE, NOT_FOUND):
            return None
        if clue.role == Role.CLOSING:
            return None  # the exit status says as much
        below = (x for x in self.case.clues if 0 < x.line - clue.line <= NEAR)
        if any(x.source == "python" and x.lines_after and not self(x) for x in below):
            return None  # it heads an exception that was logged, and survived
        if clue.role == Role.HINT and self.is_own:
            return "possible" if clue.work_after <= 3 and Trait.ASIDE not in clue.traits else None
        if clue.role == Role.HINT:
            is_classed = clue.cause != Cause.APPLICATION_ERROR and Trait.ASIDE not in clue.traits
            return "possible" if is_classed and clue.lines_after == 0 else None
        if clue.work_after > (FAR if clue.role == Role.REASON else NEAR):
            return None
        return "likely" if clue.work_after <= 3 else "possible"

    def _with_status(self, clue: Clue) -> Confidence | None:
        is_last = clue.lines_after == 0
        if self.status not in clue.statuses:
            return self._with_another_status(clue)
        if is_last and not clue.excused:
            return "certain"
        if clue.source in _FATAL_SOURCES or self.status in (NOT_EXECUTABLE, NOT_FOUND):
            return "likely"
        if clue.source != "python" or clue.excused or clue.lines_after > NEAR:
            return None
        # Later lines are the script's, or else the rest of a long exception.
        if clue.cause.startswith("gpu-"):
            return "likely"
        if clue.frames and clue.frames[-1].function in ("<module>", "_run_module_as_main"):
            in_script = self.culprit is not None and self.culprit.process.pid != self.case.step.pid
            return "likely" if in_script else "possible"
        return None

    def _with_another_status(self, clue: Clue) -> Confidence | None:
        """As in `command || exit 1`. Only the recorder sees that the command failed."""
        if self.status != 1 or clue.excused or not self.only_a_shell:
            return None
        failed_so = any(end.exit_code in clue.statuses for end in self.case.step.trace.ends)
        if failed_so and clue.lines_after <= 1 and clue.source in _FATAL_SOURCES:
            return "likely"
        is_ambiguous = any(x is not clue and x.quote == clue.quote for x in self.case.clues)
        return "possible" if clue.lines_after == 0 and not is_ambiguous else None

    def _errno(self, clue: Clue) -> Confidence | None:
        step = self.case.step
        if clue.cause == Cause.DISK_FULL and step.full_filesystems:
            return "certain"
        if clue.excused or self._was_survived(clue):
            return None
        speakers = [end for end in step.trace.ends if words.program(end.process) == clue.speaker]
        is_the_culprits = self.is_own or (bool(speakers) and speakers[-1].exit_code == self.status)
        # A program may print its summary, or its usage, after the error that it fails with.
        if clue.work_after > (NEAR if is_the_culprits or Trait.LABELLED in clue.traits else 0):
            return None
        if is_the_culprits:
            return "likely"
        by_echo = self.culprit and self.only_a_shell and Trait.FROM_A_SHELL not in clue.traits
        if speakers or by_echo:  # no program failed with these words and this status
            return "possible" if self.status == 1 else None
        # With two streams, we cannot tell whether the job went on writing to the other.
        return "likely" if len(step.output) == 1 else "possible"

    def _was_survived(self, clue: Clue) -> bool:
        """The words came from one program, and the job failed later through another."""
        culprit = self.culprit
        if culprit is None or self.only_a_shell:
            return False
        name = words.program(culprit.process)
        if clue.source == "shell":
            return culprit.exit_code not in clue.statuses
        if clue.source in ("conda", "modules", "script"):
            return not name.startswith(("conda", "python", "lua", "tclsh"))
        others = {words.program(end.process) for end in self.case.step.trace.ends} - {name}
        if clue.source == "python":
            return "python" not in (culprit.process.executable or name) and any(
                "python" in other for other in others
            )
        return clue.speaker in others
