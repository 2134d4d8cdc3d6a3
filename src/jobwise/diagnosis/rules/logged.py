"""The finding about one job of a log. The rules for recorded jobs give it its cause and words."""

import re
from collections.abc import Sequence

from jobwise.diagnosis.rules import crashes, exits, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.clues import NO_GPU, explain_clue, without_gpu
from jobwise.diagnosis.rules.ranking import NEAR, ranked, signal_of
from jobwise.model.causes import Cause
from jobwise.model.clues import SCHEDULERS, Clue, Role
from jobwise.model.diagnosis import StackGroup
from jobwise.model.evidence import Evidence, Step
from jobwise.model.frames import location, own_frame
from jobwise.model.trace import Frame, Process, Signal, Snapshot, Stack

# The log leaves open what a record would settle.
UNSETTLED = (
    Cause.UNKNOWN,
    Cause.NONZERO_EXIT,
    Cause.KILLED,
    Cause.ABORTED,
    Cause.MPI_ABORT,
    Cause.LOST_EXIT_STATUS,
    Cause.HANG,
)
_NO_NEWS = (
    Cause.NONZERO_EXIT,
    Cause.UNKNOWN,
    Cause.KILLED,
    Cause.ABORTED,
    Cause.CANCELLED,
    Cause.WAITING,
)
_WAITING = re.compile(
    r"futex|_lock_wait|cond_wait|sem_wait|poll|select|sched_yield|nanosleep|(?i:_progress|MPI_Wait)"
)
_GIVING_UP = re.compile(r"(?:\S+: |\W+)?(?:(?:FATAL|[Ff]atal)(?: ERROR| [Ee]rror)?:)")
_STACK_REACH = 60  # lines
MOST_QUOTED = 4


def judge_log(evidence: Evidence, clues: Sequence[Clue]) -> Finding:
    candidates = ranked(clues)
    if hang := _interrupted_wait(candidates, clues):
        return hang
    if not candidates:
        return _nothing_wrong(clues)
    root = candidates[0]
    finding = _explain(evidence, root, candidates, clues)
    if finding.cause in exits.FOLLOW_FROM_SETUP:
        setup = tuple(m for m in reversed(clues) if m.role == Role.ERROR and not m.excused)
        finding = exits.under_its_root(Case(evidence, Step(root.node or ""), setup), finding)
        finding.quotes = _quoted([m for m in setup if m.quote[0] in finding.quotes] + [root])
    seen = {root.cause, finding.cause, *_NO_NEWS, *(other.cause for other in finding.also)}
    for other in candidates[1:]:
        if other.source == "c++" and root.source == "cuda":
            continue  # a framework ends the process by throwing what it has just reported
        if other.cause not in seen and other.role != Role.ERROR and len(finding.also) < 3:
            seen.add(other.cause)
            if root.cause == "crash" and other.cause in NO_GPU:
                finding.also.append(without_gpu(_quoted([other])))
            else:
                finding.also.append(_explain(evidence, other, [other], ()))
    return finding


def _interrupted_wait(candidates: Sequence[Clue], clues: Sequence[Clue]) -> Finding | None:
    """People take the stack of a program that has not crashed when it is getting nowhere."""
    if any(clue.signal != words.SIGINT for clue in candidates):
        return None
    for stack in (m for m in clues if m.role == Role.STACK and m.source != "debugger"):
        if any(_WAITING.search(frame.function or "") for frame in stack.frames[:6]):
            finding = Finding(Cause.HANG, "it was waiting when its stack was taken", "possible")
            finding.frames, finding.quotes = stack.frames, _quoted([stack])
            finding.stacks = (StackGroup("the stack", "in the log", 1, stack.frames),)
            finding.advice.append(
                "Take the stacks of its other ranks or threads: each shows whom it awaits."
            )
            return finding
    return None


def _nothing_wrong(clues: Sequence[Clue]) -> Finding:
    if success := [clue for clue in clues if clue.role == Role.SUCCESS]:
        return Finding(Cause.OK, "", quotes=_quoted(success[-1:]))
    last = [m for m in clues if m.source == "end"][-3:]
    finding = Finding(Cause.UNKNOWN, "", quotes=_quoted(last))
    if any(_GIVING_UP.match(clue.quote[0]) for clue in last):
        finding.clause = "it ended on an error of its own, which is quoted here"
        finding.confidence = "possible"
    elif any(m.role in (Role.NOISE, Role.ERROR) or m.excused for m in clues):
        finding.notes.append("It holds warnings or errors, but nothing shows that they stopped it.")
    finding.advice.append("Add the job's other stream, and the scheduler's log or mail about it.")
    return finding


def _explain(
    evidence: Evidence, root: Clue, candidates: Sequence[Clue], clues: Sequence[Clue]
) -> Finding:
    deaths = [m for m in candidates if signal_of(m)]
    signal = signal_of(root) or next(map(signal_of, deaths), None)
    alike = [m for m in candidates if m.cause == root.cause and m.signal == root.signal]
    # Where the root names no rank, the first that any other sign of failure names will do.
    by_position = sorted(candidates, key=lambda m: (m.file != root.file, m.position))
    named = [m for m in clues if m.source == "rank" and abs(m.line - root.line) <= NEAR]
    witnesses = [root, *alike, *named, *(m for m in by_position if m.role != Role.ERROR)]
    rank = next((m.rank for m in witnesses if m.rank is not None), None)
    node = next((m.node for m in witnesses if m.node and m.rank in (None, rank)), None)
    program = next(filter(None, map(_program, [*alike, *clues])), None)
    stack = _stack(root, alike, clues)
    case = Case(evidence, Step(node or ""))
    process = Process(0, argv=(program,) if program else (), rank=rank)
    who = words.who(process, node) if rank is not None or program else "it"
    quoted = [root]
    if root.cause in ("crash", Cause.ABORTED) and root.signal:
        fault = _fault(root, alike, clues)
        frames = stack or fault.frames
        raised = Signal(root.signal, fault.code, fault.address)
        stacks = (Stack(0, frames),) if frames else ()
        snapshot = Snapshot(process, 0, "fatal", raised, stacks, fault.stack_pointer)
        finding = crashes.explain_crash(case, snapshot)
        finding.evidence = []
        finding.notes += [fault.detail] if fault.source == "kernel" and fault.detail else []
        quoted += [m for m in alike if m.source in SCHEDULERS][:1]
        if finding.cause == Cause.INVALID_MEMORY_ACCESS and fault.address is None:
            finding.notes.append("The log gives no fault address, so it may be a null pointer.")
        quoted += [fault] if fault.address is not None else []
    else:
        finding = _said(case, root, who)
        finding.frames = root.frames or stack
        modules = (Process(0, argv=(f.module,)) for f in finding.frames if f.module)
        if root.source == "glibc" and any(map(words.is_scheduler, modules)):
            finding.notes = [crashes.IN_SCHEDULER]
            finding.advice = [crashes.TELL_SCHEDULERS_KEEPERS]
        if root.cause == Cause.KILLED or root.role == Role.STATUS:
            quoted += [m for m in clues if m.source == "end" and m.file == root.file][-1:]
        if root.source in SCHEDULERS and root.detail:
            finding.notes.append(root.detail)
        if lead := own_frame(finding.frames):
            finding.place = location(lead)
    finding.signal, finding.rank, finding.node = signal, rank, node
    finding.quotes = _quoted(quoted + [m for m in candidates if m.cause != root.cause][:1])
    if root.role == Role.ERROR or (root.role == Role.CLOSING and root.cause not in UNSETTLED):
        finding.confidence = "likely" if len(candidates) > len(alike) else "possible"
    elif root.status and root.signal:
        finding.confidence = "likely"
        finding.notes.append(f"Status {root.status} stands for {words.signal_name(root.signal)}.")
    return finding


def _said(case: Case, root: Clue, who: str) -> Finding:
    if root.cause == Cause.KILLED and root.signal:
        finding = Finding(Cause.KILLED, f"{who} was killed by {words.signal_name(root.signal)}")
        usual = "a memory or time limit" if root.signal == words.SIGKILL else "a time limit"
        finding.notes.append(f"The log does not say by whom. It is often {usual}, or a person.")
        finding.advice.append("Ask the scheduler's accounting why, and add its answer to the logs.")
        return finding
    if root.cause == Cause.NONZERO_EXIT and not root.meaning and root.source != "gfortran":
        how = f"status {root.status}" if root.status else "an error"
        finding = Finding(Cause.NONZERO_EXIT, f"{who} exited with {how}", place=how)
        if root.status in (exits.NOT_EXECUTABLE, exits.NOT_FOUND):
            found = root.status == exits.NOT_EXECUTABLE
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
    if root.source in SCHEDULERS and root.cause not in ("crash", Cause.ABORTED):
        return ()
    stacks = [m for m in clues if m.role == Role.STACK and m.frames]
    stacks = [m for m in stacks if m.source != "debugger"] or stacks
    for said in alike[:20]:
        near = [m for m in stacks if m.file == said.file and abs(m.line - said.line) < _STACK_REACH]
        near = [m for m in near if m.rank == said.rank] or near
        if near:
            return next((m for m in near if m.position >= said.position), near[-1]).frames
    return stacks[0].frames if stacks and root.cause in ("crash", Cause.ABORTED) else ()


def _quoted(clues: Sequence[Clue]) -> list[str]:
    lines = {
        words.shortened(line, 300): clue
        for clue in sorted(clues, key=lambda m: (m.file or "", m.line))
        for line in clue.quote
    }
    return [f"{said.file}:{said.line}: {line}" for line, said in lines.items()][-MOST_QUOTED:]


def command_of(clues: Sequence[Clue]) -> str | None:
    return next((m.subject for m in clues if m.source == "command"), None)
