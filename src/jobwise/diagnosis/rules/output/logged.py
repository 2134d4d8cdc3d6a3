"""The finding about one job of a log. The rules for recorded jobs give it its cause and words."""

import re
from collections.abc import Sequence

from jobwise.diagnosis.readers.signals import signal_of
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import (
    NO_GPU,
    explain_clue,
    message_of,
    under_its_root,
    without_gpu,
)
from jobwise.diagnosis.rules.output.quoting import add_passages, last_lines, quoted
from jobwise.diagnosis.rules.output.runs import of_last_run
from jobwise.diagnosis.rules.output.sureness import NEAR, SCRIPTS_END
from jobwise.diagnosis.rules.output.text_only import TextWitness
from jobwise.diagnosis.rules.output.with_record import NOT_EXECUTABLE, NOT_FOUND
from jobwise.diagnosis.rules.ranking import ranked
from jobwise.diagnosis.rules.signals import crashes
from jobwise.diagnosis.rules.signals.crashes import fit_advice
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import StackGroup
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.failure.frames import location, own_frame
from jobwise.model.failure.trace import Frame, Process, Signal, Snapshot, Stack

_NO_NEWS = (
    *(Cause.NONZERO_EXIT, Cause.UNKNOWN, Cause.KILLED, Cause.ABORTED, Cause.CANCELLED),
    *(Cause.WAITING, Cause.APPLICATION_ERROR, Cause.MPI_ABORT),
)
_WAITING = re.compile(
    r"futex|_lock_wait|cond_wait|sem_wait|poll|select|sched_yield|nanosleep|(?i:_progress|MPI_Wait)"
)
_STACK_REACH = 60  # lines


def judge_log(evidence: Evidence, clues: Sequence[Clue]) -> Finding:
    last = of_last_run(clues)
    finding, kept = _judge_run(evidence, last), set(map(id, last))
    earlier = [x for x in clues if id(x) not in kept and x.role == Role.REASON and not x.excused]
    if earlier := [x for x in earlier if x.source not in SCHEDULERS]:
        finding.notes.append("The log seems to hold several runs, and this is about the last.")
        finding.passages.append(tuple(quoted(earlier[0])))
        if any(clue.cause != finding.cause for clue in earlier):  # they may be steps of one run
            finding.confidence = "possible"
    return finding


def _judge_run(evidence: Evidence, clues: Sequence[Clue]) -> Finding:
    ranking = ranked(clues, TextWitness(clues))
    candidates = [each.clue for each in ranking]
    if hang := _interrupted_wait(candidates, clues):
        return hang
    if not candidates:
        return _no_failure(clues)
    root = candidates[0]
    finding = _explain(evidence, root, candidates, clues)
    if finding.confidence == "certain" or ranking[0].confidence == "possible":
        finding.confidence = ranking[0].confidence
    finding = under_its_root(Case(evidence, Step(root.node or "")), finding, clues)
    if finding.cause == Cause.ENVIRONMENT_SETUP != root.cause:  # that link is ours, not the log's
        finding.confidence = "possible"
    seen = {root.cause, finding.cause, *_NO_NEWS, *(other.cause for other in finding.also)}
    for other, confidence, _ in ranking[1:]:
        # A framework ends the process by throwing what it has just reported.
        is_echo = other.source == "c++" and root.source == "cuda"
        is_slight = other.role in (Role.ERROR, Role.HINT) or other.source == STATED
        if other.cause in seen or is_echo or is_slight or len(finding.also) == 3:
            continue
        seen.add(other.cause)
        if Trait.CRASH in root.traits and other.cause in NO_GPU:
            finding.also.append(without_gpu(other))
        else:
            finding.also.append(_explain(evidence, other, [other], ()))
            finding.also[-1].confidence = confidence
    add_passages(finding, candidates, clues)
    return finding


def _interrupted_wait(candidates: Sequence[Clue], clues: Sequence[Clue]) -> Finding | None:
    """People take the stack of a program that has not crashed when it is getting nowhere."""
    if any(clue.signal != words.SIGINT for clue in candidates):
        return None
    for stack in (m for m in clues if m.role == Role.STACK and m.source != "debugger"):
        if any(_WAITING.search(frame.function or "") for frame in stack.frames[:6]):
            finding = Finding(Cause.HANG, "it was waiting when its stack was taken", "possible")
            finding.frames, finding.quotes = stack.frames, quoted(stack)
            finding.stacks = (StackGroup("the stack", "in the log", 1, stack.frames),)
            finding.advice.append(
                "Take the stacks of its other ranks or threads: each shows whom it awaits."
            )
            return finding
    return None


def _no_failure(clues: Sequence[Clue]) -> Finding:
    errors = [x for x in clues if x.role in (Role.REASON, Role.ERROR) and not x.excused]
    errors = [x for x in errors if x.source == STATED or x.frames or x.score > 5]
    successes = (x for x in reversed(clues) if x.role == Role.SUCCESS)
    success = min(successes, key=lambda clue: clue.source == STATED, default=None)
    # A script says "done" whatever became of its last command.
    is_in_doubt = any(x.work_after <= SCRIPTS_END or _is_called_fatal(x) for x in errors)
    if success and (success.source != STATED or not is_in_doubt):
        finding = Finding(Cause.OK, "", "certain" if success.source in SCHEDULERS else "likely")
        finding.quotes, finding.signature = quoted(success), success.signature
        if errors:
            finding.notes.append("It printed errors on its way: check that its results are whole.")
            add_passages(finding, errors, errors)
        if success.source == STATED and (errors or success.lines_after):
            finding.confidence = "possible"
        return finding
    finding = Finding(Cause.UNKNOWN, "", "possible", quotes=last_lines(clues))
    if errors:
        finding.notes.append("It printed errors, but nothing shows that one of them ended it.")
    add_passages(finding, errors[::-1], clues)
    finding.advice.append("Add the job's other stream, and the scheduler's log or mail about it.")
    return finding


def _is_called_fatal(error: Clue) -> bool:
    return (error.role, error.source) == (Role.REASON, STATED)


def _explain(
    evidence: Evidence, root: Clue, candidates: Sequence[Clue], clues: Sequence[Clue]
) -> Finding:
    deaths = [m for m in candidates if signal_of(m)]
    signal = signal_of(root) or next(map(signal_of, deaths), None)
    alike = [m for m in candidates if m.cause == root.cause and m.signal == root.signal]
    # Where the root names no rank, the first that any other sign of failure names will do.
    by_position = sorted(candidates, key=lambda m: (m.file != root.file, m.position))
    named = [m for m in clues if m.source == "rank" and abs(m.line - root.line) <= NEAR]
    witnesses = [
        root,
        *alike,
        *named,
        *(m for m in by_position if m.role not in (Role.ERROR, Role.HINT)),
    ]
    rank = next((m.rank for m in witnesses if m.rank is not None), None)
    node = next((m.node for m in witnesses if m.node and m.rank in (None, rank)), None)
    program = next(filter(None, map(_program, [*alike, *clues])), None)
    stack = _stack(root, alike, clues)
    case = Case(evidence, Step(node or ""))
    process = Process(0, argv=(program,) if program else (), rank=rank)
    who = words.who(process, node) if rank is not None or program else "it"
    shown = [root]
    if _is_a_crash(root) and root.signal:
        fault = _fault(root, alike, clues)
        frames = stack or fault.frames
        raised = Signal(root.signal, fault.code, fault.address)
        stacks = (Stack(0, frames),) if frames else ()
        snapshot = Snapshot(process, 0, "fatal", raised, stacks, fault.stack_pointer)
        finding = crashes.explain_crash(case, snapshot)
        finding.evidence, finding.message = [], None if frames else message_of(root)
        finding.notes += [fault.detail] if fault.source == "kernel" and fault.detail else []
        shown += [m for m in alike if m.source in SCHEDULERS][:1]
        if finding.cause == Cause.INVALID_MEMORY_ACCESS and fault.address is None:
            finding.notes.append("The log gives no fault address, so it may be a null pointer.")
        shown += [fault] if fault.address is not None else []
    else:
        finding = _said(case, root, who)
        finding.frames = root.frames or stack
        modules = (Process(0, argv=(f.module,)) for f in finding.frames if f.module)
        if root.source == "glibc" and any(map(words.is_scheduler, modules)):
            finding.notes = [crashes.IN_SCHEDULER]
            finding.advice = [crashes.TELL_SCHEDULERS_KEEPERS]
        elif not root.advice:
            fit_advice(finding, program, is_recorded=False)
        if root.source in SCHEDULERS and root.detail:
            finding.notes.append(root.detail)
        if lead := own_frame(finding.frames):
            finding.place = location(lead)
    finding.signal, finding.rank, finding.node = signal, rank, node
    finding.quotes = quoted(*sorted(shown, key=lambda clue: (clue.file or "", clue.line)))
    finding.signature = root.signature
    if root.status and root.signal:
        finding.notes.append(f"Status {root.status} stands for {words.signal_name(root.signal)}.")
    return finding


def _is_a_crash(clue: Clue) -> bool:
    return Trait.CRASH in clue.traits or clue.cause == Cause.ABORTED


def _said(case: Case, root: Clue, who: str) -> Finding:
    if root.cause == Cause.KILLED and root.signal:
        finding = Finding(Cause.KILLED, f"{who} was killed by {words.signal_name(root.signal)}")
        usual = "a memory or time limit" if root.signal == words.SIGKILL else "a time limit"
        finding.notes.append(f"The log does not say by whom. It is often {usual}, or a person.")
        finding.advice.append("Ask the scheduler's accounting why, and add its answer to the logs.")
        return finding
    if root.cause == Cause.NONZERO_EXIT and not root.meaning:
        how = f"status {root.status}" if root.status else "an error"
        finding = Finding(Cause.NONZERO_EXIT, f"{who} exited with {how}", place=how)
        if root.status in (NOT_EXECUTABLE, NOT_FOUND):
            found = root.status == NOT_EXECUTABLE
            finding.cause = Cause.PERMISSION_DENIED if found else Cause.COMMAND_NOT_FOUND
            finding.clause += (
                f", as a shell does when a command {'cannot run' if found else 'is not found'}"
            )
            finding.confidence = "possible"
        finding.advice.append("Look for its reason in the job's own output and error streams.")
        return finding
    if root.source == "loader" and who == "it":
        who = root.speaker or who
    return explain_clue(case, root, who)


def _program(clue: Clue) -> str | None:
    if clue.source == "kernel" or (clue.source, clue.role) == ("program", Role.DETAIL):
        return clue.subject if clue.cause != Cause.OUT_OF_MEMORY else None
    return None


def _fault(root: Clue, alike: Sequence[Clue], clues: Sequence[Clue]) -> Clue:
    """The first word on where this signal struck."""
    details = (
        m
        for m in clues
        if m.source == "fault"
        and any(m.file == x.file and -3 <= m.line - x.line < 30 for x in alike)
    )
    return next(
        (m for m in [*alike[:1], *details, *alike] if m.address is not None or m.code), root
    )


def _stack(root: Clue, alike: Sequence[Clue], clues: Sequence[Clue]) -> tuple[Frame, ...]:
    """The first that follows the root's own words, or else the last before them."""
    if root.source in SCHEDULERS and not _is_a_crash(root):
        return ()
    stacks = [m for m in clues if m.role == Role.STACK and m.frames]
    stacks = [m for m in stacks if m.source != "debugger"] or stacks
    for said in alike[:20]:
        near = [m for m in stacks if m.file == said.file and abs(m.line - said.line) < _STACK_REACH]
        near = [m for m in near if m.rank == said.rank] or near
        if near:
            return next((m for m in near if m.position >= said.position), near[-1]).frames
    return stacks[0].frames if stacks and _is_a_crash(root) else ()
