"""Processes that died of their own fault: which came first, and in whose code."""

import re
from posixpath import basename

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import NO_GPU, without_gpu
from jobwise.diagnosis.rules.output.quoting import quoted
from jobwise.diagnosis.rules.parallel.merging import real_pid
from jobwise.diagnosis.rules.signals import faults
from jobwise.diagnosis.rules.signals.aborts import aborted
from jobwise.diagnosis.rules.signals.instructions import illegal_instruction
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import NOT_FINITE, VERSION, WARNING
from jobwise.model.failure.frames import (
    is_installed,
    is_mpi,
    is_own,
    is_runtime,
    location,
    mpi_call,
    own_frame,
)
from jobwise.model.failure.trace import Process, Signal, Snapshot
from jobwise.model.text import counted

_RULES = {
    words.SIGSEGV: faults.segmentation_fault,
    words.SIGBUS: faults.bus_error,
    words.SIGFPE: faults.arithmetic_error,
    words.SIGILL: illegal_instruction,
    words.SIGTRAP: illegal_instruction,
    words.SIGABRT: aborted,
    words.SIGXCPU: faults.limit_signal,
    words.SIGXFSZ: faults.limit_signal,
    words.SIGSYS: faults.forbidden_call,
}
MOST_EXPLAINED = 16
IN_SCHEDULER = "The crash is in the scheduler's own daemon, not in any job's program."
TELL_SCHEDULERS_KEEPERS = "Give this stack to the administrator, or to the scheduler's makers."
_SORTS = re.compile(r"__unguarded_|__introsort_loop")
_CHECK_THE_ORDER = (
    "std::sort runs past its range if the comparison is not strict: it must use `<`, never `<=`, "
    "and meet no NaN."
)
_LAUNCHERS_MAIN = frozenset({"orterun", "orte_daemon", "orte_daemon_recv", "prte", "prun_common"})
_VERSION_IN_PATH = re.compile(r"[/-](\d+\.\d[\w.]*)(?=[/-])")
_MENDED_IN_THE_SOURCE = (
    *(Cause.NULL_DEREFERENCE, Cause.INVALID_MEMORY_ACCESS, Cause.HEAP_CORRUPTION),
    *(Cause.ARITHMETIC_ERROR, Cause.ASSERTION_FAILED, Cause.UNCAUGHT_EXCEPTION, Cause.ABORTED),
)
_FOR_ITS_USERS = (
    "A packaged program often crashes on input that it does not expect: check the input, or try "
    "another version. If it persists, send this to the program's makers."
)
_FOR_ANYONE = (
    "Check its input, and try `ulimit -s unlimited`. "
    "If you compile it yourself, build it with `-g`."
)


def is_crash(signal: Signal | None) -> bool:
    """Whether a signal is the process's own fault. One that another process sent is a kill."""
    if signal is None or signal.number not in _RULES:
        return False
    return (signal.code or 0) > 0 or signal.sent_from in (None, "itself")


def crashes(case: Case) -> list[Finding]:
    """One finding for each cause and place, the earliest first."""
    found: dict[tuple[str, str | None], tuple[Finding, list[Snapshot]]] = {}
    snapshots = _crashed(case)
    for snapshot in snapshots[:MOST_EXPLAINED]:
        finding = explain_crash(case.where(snapshot.process), snapshot)
        found.setdefault((finding.cause, finding.place), (finding, []))[1].append(snapshot)
    for finding, (_, *others) in found.values():
        ranks = [s.process.rank for s in others if s.process.rank is not None]
        if others:
            subject = words.ranks(ranks) if ranks else counted(len(others), "other run")
            finding.notes.append(f"The same happened in {subject}.")
    findings = [finding for finding, _ in found.values()]
    no_gpu = next((said for said in case.latest_clues if said.cause in NO_GPU), None)
    if findings and no_gpu and findings[0].cause not in NO_GPU:
        findings[0].also.append(without_gpu(no_gpu))
    if findings and len(snapshots) > MOST_EXPLAINED:
        findings[0].notes.append(f"At least {len(snapshots):,} processes crashed in all.")
    return findings


def _crashed(case: Case) -> list[Snapshot]:
    """Each crash as a snapshot, an empty one where only the death was seen."""
    step, trace = case.step, case.step.trace
    seen = {
        s.process.pid: s
        for s in trace.snapshots
        if s.reason in ("fatal", "handled") and is_crash(s.signal)
    }
    for end in trace.ends:
        if is_crash(end.signal) and end.process.pid not in seen:
            seen[end.process.pid] = Snapshot(end.process, end.at, "fatal", end.signal)
    ordered = sorted(seen.values(), key=lambda snapshot: snapshot.at)
    crashed = [s for s in ordered if not _passed_on(case, s, ordered[0])]
    if crashed:
        return crashed
    number = step.signal
    # A shell reports its child's signal N as 128+N. Under the recorder we would have seen it.
    if number is None and trace.untraced and step.exit_code:
        number = step.exit_code - 128
    signals = [
        *step.received,
        *(e.signal for e in trace.ends),
        *(s.signal for s in trace.snapshots),
    ]
    if number not in _RULES or any(signal and signal.number == number for signal in signals):
        return []
    process = Process(step.pid or 0)
    return [Snapshot(process, step.ended_at or 0, "fatal", Signal(number))]


def _passed_on(case: Case, snapshot: Snapshot, first: Snapshot) -> bool:
    """Wrappers such as `timeout` kill themselves with the signal that ended their child."""
    if snapshot is first or not snapshot.signal or not first.signal:
        return False
    raised = snapshot.signal.number == first.signal.number and (snapshot.signal.code or 0) <= 0
    return raised and case.descends_from(first.process, snapshot.process)


def explain_crash(case: Case, snapshot: Snapshot) -> Finding:
    assert snapshot.signal is not None
    signal, process, node = snapshot.signal, snapshot.process, case.step.node
    who = words.who(process, node)
    functions = {frame.function for frame in faults.frames_of(snapshot)}
    in_launcher = words.is_launcher(process) or bool(functions & _LAUNCHERS_MAIN)
    if in_launcher:
        who = "the MPI launcher" + (f", {words.program(process)}," if process.argv else "")
    finding = _RULES[signal.number](case, snapshot, signal, who)
    for each in (finding, *finding.also):
        each.at, each.signal, each.rank, each.node = snapshot.at, signal.number, process.rank, node
        each.frames = faults.frames_of(snapshot) or each.frames
    finding.has_core = snapshot.core is not None and finding.cause != Cause.RESOURCE_LIMIT
    finding.evidence.insert(0, _signal_fact(snapshot, signal))
    if snapshot.stacks:
        finding.python_frames = snapshot.stacks[0].python_frames
    lead = own_frame(finding.frames)
    if finding.python_frames and not (lead and lead.line):
        lead = own_frame(finding.python_frames) or lead
    lead = lead or next(iter(finding.frames), None)
    finding.place = (lead and location(lead)) or finding.place
    if words.is_scheduler(process):
        finding.notes = [IN_SCHEDULER]
        finding.advice = [TELL_SCHEDULERS_KEEPERS]
    elif in_launcher:
        finding.notes = ["The crash is in the launcher itself, not in your program."]
        finding.advice = [
            "Check that this launcher belongs to the MPI that the program was built with. If it "
            "does, try another version of MPI, or report this stack to its maintainers."
        ]
    else:
        _say_whose_code(finding)
        _say_what_is_missing(case, snapshot, finding)
        if not mpi_call(finding.frames):
            fit_advice(finding, process.executable, is_recorded=not case.evidence.log)
            add_circumstances(case, finding, process)
    if case.step.signal is None and signal.code is None and not case.processes:
        finding.confidence = "likely"
        finding.evidence[0] = f"Status {128 + signal.number} is how a shell reports that signal."
    return finding


def _signal_fact(snapshot: Snapshot, signal: Signal) -> str:
    process = snapshot.process
    address = faults.fault_address(signal)
    fact = (
        f"Process {real_pid(process)} ({words.program(process)})" if process.pid else "The program"
    )
    fact += f" got {words.signal_name(signal.number)}"
    if address is not None:
        fact += f" at address {address:#x}"
    if snapshot.reason == "handled":
        fact += ", caught it, and exited with an error"
    return fact + "."


def _say_whose_code(finding: Finding) -> None:
    call = mpi_call(finding.frames)
    innermost = next((frame for frame in finding.frames if not is_runtime(frame)), None)
    if call and call[1] == "MPI_Finalize":
        finding.clause += " inside MPI_Finalize"
        finding.notes.append(
            "The program's own work had reached its end, so results written before MPI_Finalize "
            "are probably complete."
        )
    if any(_SORTS.search(frame.function or "") for frame in finding.frames[:12]):
        others = [one for one in finding.advice if one != faults.CONSTANT_WRITTEN]
        finding.advice = [_CHECK_THE_ORDER, *others]  # an overrun may end in read-only memory
    if innermost and is_mpi(innermost):
        library = basename(innermost.module or "MPI")
        during = f", during {call[1]}" if call else ""
        finding.notes.append(f"The fault lay inside the MPI library ({library}){during}.")
        if call and call[1] not in ("MPI_Finalize", "MPI_Init", "MPI_Init_thread"):
            finding.advice = [f"Check the buffers, counts and handles that {call[1]} is given."]
        else:
            finding.advice = [
                "Rule out earlier damage to memory with `-g -fsanitize=address`. If that finds "
                "nothing, try another version of MPI."
            ]


def _say_what_is_missing(case: Case, snapshot: Snapshot, finding: Finding) -> None:
    if finding.cause == Cause.RESOURCE_LIMIT:
        return
    own = [frame for frame in finding.frames if is_own(frame)]
    if snapshot.problem:
        finding.notes.append(snapshot.problem)
    if own and not any(frame.line for frame in own) and not finding.python_frames:
        module = basename(own[0].module or "the program")
        finding.advice.append(
            f"Build {module} with `-g`, and do not strip it, to see source lines."
        )


def add_circumstances(case: Case, finding: Finding, process: Process) -> None:
    """Adds what a packaged program's users can go by, and what its makers will ask for."""
    if _FOR_ITS_USERS not in finding.advice:
        return
    ends = (end for end in case.step.trace.ends if end.process.pid == process.pid)
    own = [clue for end in ends for file in end.written for clue in case.clues_in.get(file, ())]
    clues, name = [*own, *case.clues], words.program(process).lower()
    said = [x for x in clues if x.source == NOT_FINITE][:1]
    said += [x for x in own or clues if x.source == WARNING][-2:]
    finding.quotes += quoted(*said)
    versions = [x.detail for x in clues if x.source == VERSION and name in (x.subject or "")]
    versions += _VERSION_IN_PATH.findall(process.executable or "")
    version = f", version {versions[0]}," if versions else ""
    if process.argv:
        finding.notes.append(f"{process.executable}{version} ran as: {words.command(process)}")


def fit_advice(finding: Finding, executable: str | None, *, is_recorded: bool) -> None:
    if finding.cause not in _MENDED_IN_THE_SOURCE:
        return
    own = [frame for frame in finding.frames if is_own(frame)]
    paths = [frame.module for frame in own if frame.module] or [executable or ""]
    if any(frame.source for frame in own):
        return
    if all(map(is_installed, paths)):
        finding.advice = [] if finding.python_frames else [_FOR_ITS_USERS]
    elif not is_recorded and not any(frame.line for frame in own):
        is_memory = finding.cause in (Cause.NULL_DEREFERENCE, Cause.INVALID_MEMORY_ACCESS)
        finding.advice = [_FOR_ANYONE] if is_memory else []
