"""Rules for a recorded job that exited by itself: what its output says beside its exit status."""

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import explain_clue, under_its_root
from jobwise.diagnosis.rules.output.quoting import add_passages, last_lines, quoted
from jobwise.diagnosis.rules.output.sureness import NEAR
from jobwise.diagnosis.rules.output.with_record import NOT_EXECUTABLE, NOT_FOUND, RecordWitness
from jobwise.diagnosis.rules.parallel.merging import real_pid
from jobwise.diagnosis.rules.parallel.ranks import (
    first_failed_rank,
    left_early,
    lost_a_peer,
    tells_of_a_lost_peer,
)
from jobwise.diagnosis.rules.ranking import ranked
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import NOT_FINITE, SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.trace import ProcessEnd

_EXPECT = "`--expect TEXT` makes a job fail unless its output has the words of a good end."


def exited(case: Case) -> Finding:
    return explained(case, _culprit(case))


def explained(case: Case, culprit: ProcessEnd | None, *, is_own: bool = False) -> Finding:
    """The finding that the output bears out. `is_own`: all clues are the culprit's words."""
    case = case.where(culprit.process if culprit else None)
    status = culprit.exit_code if culprit and culprit.process.rank is not None else None
    witness = RecordWitness(case, status or case.step.exit_code or 0, culprit, is_own)
    candidates = ranked(case.clues, witness)
    has_a_reason = any(each.clue.role == Role.REASON for each in candidates)
    was_cut_off = not has_a_reason and any(map(tells_of_a_lost_peer, case.clues))
    left = None
    if was_cut_off and (left := left_early(case)):
        finding = left
    elif candidates:
        clue, confidence, _ = candidates[0]
        rank = next((x.clue.rank for x in candidates if x.clue.rank is not None), None)
        finding = explain_clue(case, clue, _who(case, culprit, clue, rank))
        finding.confidence, finding.rank = confidence, rank
    elif witness.status == NOT_FOUND and (library := setup.unresolved_library(case)):
        finding = library
    else:
        left = left_early(case)
        finding = left or _output_disk_full(case) or _plain_exit(case, witness)
    if finding.rank is not None:
        finding.node = case.node_of(finding.rank)
    finding.node = finding.node or case.step.node
    if not left and finding.cause != Cause.MPI_NO_FINALIZE:  # its rank did not have that status
        finding.evidence.append(f"It exited with status {witness.status}.")
    if culprit and not left:
        finding.at = finding.at or culprit.at
        finding.rank = culprit.process.rank if finding.rank is None else finding.rank
    finding = under_its_root(case, finding, case.clues)
    add_passages(finding, [each.clue for each in candidates], case.clues)
    return finding


def mpi_gave_up(case: Case) -> bool:
    """The finding when MPI itself gave up. MPICH then kills every rank, the caller too."""
    bereft = lost_a_peer(case)
    return bool(case.step.exit_code or case.stalled) and any(
        clue.cause in (Cause.MPI_ABORT, Cause.MPI_ERROR)
        and clue.rank is not None
        and (clue.role == Role.REASON or clue.rank not in bereft)
        for clue in case.clues
    )


def hidden_sanitizer_report(case: Case) -> Finding | None:
    """The finding from a sanitizer's report: the only sign of a crash, as it runs untraced."""
    untraced = {real_pid(u.process): u.process for u in case.step.trace.untraced if u.process}
    for clue in case.clues:
        if clue.pid in untraced and clue.source == "sanitizer" and clue.cause != Cause.NONZERO_EXIT:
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
    is_alone = culprit and culprit.process.rank is None and not words.is_wrapper(culprit.process)
    has_ranks = any(process.rank is not None for process in case.processes.values())
    # MPI gives a rank also to a program that runs without a launcher.
    if rank is not None and (rank or has_ranks or not is_alone):
        return words.rank_on(rank, case.node_of(rank))
    if culprit and (culprit.process.rank is not None or is_alone):
        return words.who(culprit.process, case.step.node)
    if clue.source == "loader" and clue.speaker:
        return clue.speaker
    untraced = (part.process for part in case.step.trace.untraced if part.process)
    return next((words.who(p, case.step.node) for p in untraced if real_pid(p) == clue.pid), "it")


def _output_disk_full(case: Case) -> Finding | None:
    """With no room for its output, a job cannot even say that it has no room."""
    for place in case.step.full_filesystems:
        if any((out.path or "").startswith(f"{place.path}/") for out in case.step.output):
            finding = setup.disk_full(case, "it", place.path)
            finding.confidence = "likely"
            return finding
    return None


def _plain_exit(case: Case, witness: RecordWitness) -> Finding:
    culprit, status = witness.culprit, witness.status
    named = culprit and (culprit.process.rank is not None or not witness.only_a_shell)
    who = words.who(culprit.process, case.step.node) if culprit and named else "it"
    finding = Finding(
        Cause.NONZERO_EXIT, f"{who} exited with status {status}", place=f"status {status}"
    )
    finding.quotes = last_lines(case.clues)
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
    for clue in case.latest_clues:
        if not clue.excused and clue.lines_after <= NEAR and not clue.signal:
            # perror() puts the file's name where other tools put their own.
            is_file = (clue.subject or "").endswith(clue.speaker or "")
            speaker = None if is_file else clue.speaker
            related = explain_clue(case, clue, speaker or "it")
            related.confidence = "possible"
            finding.also.append(related)
            break
    return finding


def note_stated_failure(case: Case, finding: Finding) -> None:
    """Notes a failure that the output states. The cause stays, as no process bears it out."""
    if said := next((clue for clue in case.clues if _is_fatal(case, clue)), None):
        other = explain_clue(case, said, "it")
        clause = "its output tells of a failure"
    elif said := next((clue for clue in case.clues if clue.source == NOT_FINITE), None):
        other = Finding(Cause.NUMERICAL_INSTABILITY, "its values turned to NaN or infinity")
        clause = other.clause
    else:
        return
    other.confidence, finding.quotes = "possible", quoted(said)
    finding.also.append(other)
    finding.advice += other.advice[:1]
    if finding.cause == Cause.OK:
        finding.clause = clause
        finding.advice += ["Check its results before you use them.", _EXPECT]


def _is_fatal(case: Case, clue: Clue) -> bool:
    if clue.excused or clue.source in SCHEDULERS or clue.role not in (Role.REASON, Role.ERROR):
        return False
    if (
        clue.signal or clue.statuses or clue.source == "sanitizer"
    ) and not case.step.trace.untraced:
        return False  # its process would have ended that way, and the recorder saw none that did
    if Trait.FINAL in clue.traits or clue.cause == Cause.NOT_CONVERGED:
        return clue.role == Role.REASON or clue.work_after <= NEAR
    if case.step.trace.complaints:
        return False  # the words may be those of a failure that the script expected
    is_stated = clue.source in (STATED, "program", "cuda") or Trait.LABELLED in clue.traits
    if clue.role == Role.ERROR:  # any program logs some and goes on
        return is_stated and clue.cause != Cause.APPLICATION_ERROR and clue.work_after <= 1
    return is_stated and clue.work_after <= NEAR
