"""A job that exited with an error: did its output say why?

Programs print alarming things and carry on, so a message is the cause only when the exit status or
its being the job's last word bears it out. Any other is offered as perhaps related, at most.
"""

import re

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.clues import explain_clue
from jobwise.diagnosis.rules.merging import real_pid
from jobwise.diagnosis.rules.ranks import first_failed_rank, left_early, lost_a_peer
from jobwise.model.causes import Cause
from jobwise.model.clues import SCHEDULERS, Clue, Role
from jobwise.model.diagnosis import Confidence
from jobwise.model.trace import ProcessEnd

NOT_EXECUTABLE, NOT_FOUND = 126, 127
NEAR = 12  # lines from the end
# After these the process that printed them always ends.
_FATAL_SOURCES = ("loader", "gfortran", "sanitizer")
FOLLOW_FROM_SETUP = (
    Cause.COMMAND_NOT_FOUND,
    Cause.MISSING_MODULE,
    Cause.MISSING_LIBRARY,
    Cause.LIBRARY_MISMATCH,
)
_SHELLS_OWN = re.compile(r"\S+: (?:(?:line )?\d+|fork): ")
_ORDER: tuple[Confidence, ...] = ("certain", "likely", "possible")


def exited(case: Case) -> Finding:
    culprit = _culprit(case)
    case = case.where(culprit.process if culprit else None)
    status = culprit.exit_code if culprit and culprit.process.rank is not None else None
    status = status or case.step.exit_code or 0
    weighed = [(m, weight) for m in case.clues if (weight := _weigh(case, m, status, culprit))]
    # MPI_Abort is how a program gives up, so what it said just before is the better answer.
    weighed.sort(key=lambda pair: (_vagueness(pair[0]), _ORDER.index(pair[1])))
    if weighed:
        clue, confidence = weighed[0]
        rank = next((m.rank for m, _ in weighed if m.rank is not None), None)
        finding = explain_clue(case, clue, _who(case, culprit, clue, rank))
        finding.confidence, finding.rank = confidence, rank
    elif status == NOT_FOUND and (library := setup.unresolved_library(case)):
        finding = library
    else:
        finding = left_early(case) or _output_disk_full(case) or _plain_exit(case, culprit, status)
    if finding.rank is not None:
        finding.node = case.node_of(finding.rank)
    finding.node = finding.node or case.step.node
    finding.evidence.append(f"It exited with status {status}.")
    if culprit:
        finding.at = finding.at or culprit.at
        finding.rank = culprit.process.rank if finding.rank is None else finding.rank
    return under_its_root(case, finding)


def _vagueness(clue: Clue) -> int:
    if clue.cause == Cause.MPI_ABORT:
        return 2
    return clue.role == Role.CLOSING and clue.cause != Cause.MPI_ERROR


def mpi_gave_up(case: Case) -> bool:
    """MPICH then kills every rank, the one that asked for it too."""
    return bool(case.step.exit_code or case.stalled) and any(
        clue.cause in (Cause.MPI_ABORT, Cause.MPI_ERROR) and clue.rank is not None
        for clue in case.clues
    )


def hidden_sanitizer_report(case: Case) -> Finding | None:
    """A sanitized program runs untraced, so its report is the only sign that it crashed."""
    untraced = {real_pid(u.process): u.process for u in case.step.trace.untraced if u.process}
    for clue in case.clues:
        if clue.pid in untraced and clue.cause != Cause.NONZERO_EXIT:
            process = untraced[clue.pid or 0]
            finding = explain_clue(case.where(process), clue, words.who(process, case.step.node))
            finding.rank = process.rank
            return finding
    return None


def _culprit(case: Case) -> ProcessEnd | None:
    """The process whose failure became the job's: shells and launchers only pass a status on."""
    if (rank := first_failed_rank(case)) and rank.exit_code:
        return rank
    status = case.step.exit_code
    ends = [end for end in case.step.trace.ends if status and end.exit_code == status]
    if not ends:
        return None
    culprit = ends[-1]
    for end in reversed(ends[:-1]):
        if not words.is_wrapper(culprit.process):
            break
        if case.descends_from(end.process, culprit.process) and culprit.at - end.at < 1:
            culprit = end
    return culprit


def _who(case: Case, culprit: ProcessEnd | None, clue: Clue, rank: int | None) -> str:
    if rank is not None:
        return words.rank_on(rank, case.node_of(rank))
    if culprit and (culprit.process.rank is not None or not words.is_wrapper(culprit.process)):
        return words.who(culprit.process, case.step.node)
    if clue.source == "loader" and clue.speaker:
        return clue.speaker
    untraced = (part.process for part in case.step.trace.untraced if part.process)
    return next((words.who(p, case.step.node) for p in untraced if real_pid(p) == clue.pid), "it")


def _weigh(case: Case, said: Clue, status: int, culprit: ProcessEnd | None) -> Confidence | None:
    last = said.lines_after == 0
    first = culprit.process.rank if culprit else None
    from_another = first is not None and (
        said.rank not in (None, first) or said.source == "network"
    )
    if said.role == Role.CLOSING and from_another and said.cause != Cause.MPI_ABORT:
        return None  # it only noticed that the first had gone
    if said.role == Role.CLOSING and said.rank in lost_a_peer(case):
        return None
    if said.cause == Cause.NETWORK_FAILURE and _follows_an_abort(case, said, first):
        return None
    if said.cause == Cause.MPI_NO_FINALIZE and left_early(case):
        return None  # the record knows better than the launcher which rank it was
    if said.source == "mpi":
        if any(words.is_launcher(end.process) for end in case.step.trace.ends):
            return "certain"
        # A program can use MPI without a launcher, and one that is untraced shows us none.
        return "likely" if last or (not case.traced and said.lines_after <= NEAR) else None
    if said.role == Role.ERROR and not said.statuses:
        return _weigh_errno(case, said, status, culprit)
    if said.source in SCHEDULERS and not said.speaker:
        return None  # a scheduler's tools name themselves
    if not said.statuses and not said.signal:
        near = said.lines_after <= (0 if said.role == Role.CLOSING else NEAR)
        return "likely" if near and not said.excused and not said.outlived else None
    if said.signal and said.source != "sanitizer":
        return None  # it would have ended in that signal, which crashes.py would have seen
    if _spoke_and_was_survived(case, said, culprit):
        return None
    if status in said.statuses:
        if last and not said.excused:
            return "certain"
        if said.source in _FATAL_SOURCES or status in (NOT_EXECUTABLE, NOT_FOUND):
            return "likely"
        if said.source == "python" and not said.excused and said.lines_after <= NEAR:
            # Later lines are the script's, or else the rest of a long exception.
            in_script = culprit is not None and culprit.process.pid != case.step.pid
            outermost = said.frames[-1].function if said.frames else None
            if said.cause.startswith("gpu-"):
                return "likely"
            if outermost in ("<module>", "_run_module_as_main"):
                return "likely" if in_script else "possible"
        return None
    # As in `command || exit 1`. Without the recorder, we cannot see that the command failed.
    failed_so = any(end.exit_code in said.statuses for end in case.step.trace.ends)
    if status == 1 and not said.excused and _only_a_shell(culprit):
        if failed_so and said.lines_after <= 1 and said.source in _FATAL_SOURCES:
            return "likely"
        if last and not _ambiguous(case, said):
            return "possible"
    return None


def _follows_an_abort(case: Case, said: Clue, first: int | None) -> bool:
    """The others lose their connections to a rank that has called MPI_Abort."""
    return any(
        abort.cause == Cause.MPI_ABORT
        and abort.rank not in (None, said.rank)
        and first in (None, abort.rank)
        and abort.position < said.position
        for abort in case.clues
    )


def _ambiguous(case: Case, said: Clue) -> bool:
    return any(other is not said and other.quote == said.quote for other in case.clues)


def _weigh_errno(
    case: Case, said: Clue, status: int, culprit: ProcessEnd | None
) -> Confidence | None:
    if said.cause == Cause.DISK_FULL and case.step.full_filesystems:
        return "certain"
    if said.excused or said.lines_after or _spoke_and_was_survived(case, said, culprit):
        return None
    speakers = [e for e in case.step.trace.ends if words.program(e.process) == said.speaker]
    if speakers and speakers[-1].exit_code != status:
        return "possible" if status == 1 else None
    if culprit and _only_a_shell(culprit) and not _SHELLS_OWN.match(said.quote[0]):
        # No program failed with these words: one that succeeded said them, or `echo` did.
        return "possible" if status == 1 else None
    # With two streams, we cannot tell whether the job went on writing to the other.
    return "likely" if speakers or len(case.step.output) == 1 else "possible"


def _spoke_and_was_survived(case: Case, said: Clue, culprit: ProcessEnd | None) -> bool:
    """The message came from one program, and the job failed later through another."""
    if culprit is None or _only_a_shell(culprit):
        return False
    name = words.program(culprit.process)
    if said.source == "shell":
        return culprit.exit_code not in said.statuses
    if said.source in ("conda", "modules", "script"):
        return not name.startswith(("conda", "python", "lua", "tclsh"))
    others = {words.program(end.process) for end in case.step.trace.ends} - {name}
    if said.source == "python":
        return "python" not in (culprit.process.executable or name) and any(
            "python" in other for other in others
        )
    return said.speaker in others


def _only_a_shell(culprit: ProcessEnd | None) -> bool:
    return culprit is None or words.is_wrapper(culprit.process)


def _output_disk_full(case: Case) -> Finding | None:
    """With no room for its output, a job cannot even say that it has no room."""
    for place in case.step.full_filesystems:
        if any((out.path or "").startswith(f"{place.path}/") for out in case.step.output):
            finding = setup.disk_full(case, "it", place.path)
            finding.confidence = "likely"
            return finding
    return None


def _plain_exit(case: Case, culprit: ProcessEnd | None, status: int) -> Finding:
    named = culprit and (culprit.process.rank is not None or not _only_a_shell(culprit))
    who = words.who(culprit.process, case.step.node) if culprit and named else "it"
    finding = Finding(
        Cause.NONZERO_EXIT, f"{who} exited with status {status}", place=f"status {status}"
    )
    finding.quotes = [words.shortened(line) for line in case.last_lines]
    if status in (NOT_EXECUTABLE, NOT_FOUND):
        meaning = "cannot be found" if status == NOT_FOUND else "cannot be executed"
        finding.notes.append(f"A shell gives that status when a command {meaning}.")
    elif case.traced and not case.step.trace.untraced:
        finding.notes.append("Nothing crashed: that status was the program's own choice.")
    finding.notes += [f"{place.path} has no room left." for place in case.step.full_filesystems]
    if case.evidence.job and any(output.path for output in case.step.output) and finding.quotes:
        finding.advice.append(
            f"Read the rest of its output with `jobwise logs {case.evidence.job}`."
        )
    elif not finding.quotes:
        finding.advice.append(f"Look up what status {status} means for this program.")
    for clue in case.clues:
        if not clue.excused and clue.lines_after <= NEAR and not clue.signal:
            # perror() puts the file's name where other tools put their own.
            is_file = (clue.subject or "").endswith(clue.speaker or "")
            speaker = None if is_file else clue.speaker
            related = explain_clue(case, clue, speaker or "it")
            related.confidence = "possible"
            finding.also.append(related)
            break
    return finding


def under_its_root(case: Case, finding: Finding) -> Finding:
    """What a failed `module load` or `conda activate` would have provided is then missing."""
    if finding.cause not in FOLLOW_FROM_SETUP:
        return finding
    for clue in reversed(case.clues):
        if clue.cause not in (Cause.ENVIRONMENT_SETUP, Cause.COMMAND_NOT_FOUND):
            continue
        root = explain_clue(case, clue, "it")
        if root.cause == Cause.ENVIRONMENT_SETUP:
            root.clause += f", and then {finding.clause}"
            root.confidence, root.rank, root.at = "likely", finding.rank, finding.at
            root.quotes += finding.quotes
            root.evidence = finding.evidence
            root.also.append(finding)
            return root
    return finding
