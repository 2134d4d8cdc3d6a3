"""PyTorch's data loaders: processes whose death the program only reports second-hand."""

from collections.abc import Iterator

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import quoted
from jobwise.diagnosis.rules.parallel.merging import real_pid
from jobwise.diagnosis.rules.stopped.endings import victim
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Trait
from jobwise.model.failure.trace import ProcessEnd

_USE_LESS = (
    "Each data loader has its own batches in memory: lower `num_workers` or `prefetch_factor`."
)


def under_dead_loader(case: Case, faults: list[Finding]) -> list[Finding]:
    """`faults`, with the loader's death first and named as such."""
    said = next(_reports(case), None)
    if said is None or case.succeeded:
        return faults
    end = next((end for end in case.step.trace.ends if real_pid(end.process) == said.pid), None)
    who = "a data loader" + (f" of {words.who(end.process, case.step.node)}" if end else "")
    if end is None:
        return faults or [_unseen(case, said, who)]
    # With SIGTERM it was only stopped, along with the program that it served.
    if end.signal is None or end.signal.number == words.SIGTERM or end.at >= case.interrupted_at:
        return faults
    fault = next((fault for fault in faults if fault.at == end.at), None)
    if end.signal.number == words.SIGBUS and _was_in_shared_memory(case, end):
        found = setup.shared_memory_full(who)
        found.confidence, found.signal = "likely", words.SIGBUS
    elif fault:
        found = fault
        found.clause = found.clause.replace(words.who(end.process, case.step.node), who, 1)
        found.advice += [_USE_LESS] if found.cause == Cause.OUT_OF_MEMORY else []
    else:
        found = victim(case, end, who)
    found.at, found.rank, found.quotes = end.at, end.process.rank, quoted(said)
    found.node = end.process.node or case.step.node
    return [found, *(other for other in faults if other is not fault)]


def is_about_a_loader(case: Case, finding: Finding) -> bool:
    return any(finding.quotes == quoted(said) for said in _reports(case))


def _reports(case: Case) -> Iterator[Clue]:
    return (x for x in case.latest_clues if Trait.DATA_LOADER in x.traits and not x.excused)


def _was_in_shared_memory(case: Case, end: ProcessEnd) -> bool:
    regions = (
        s.fault_region for s in case.step.trace.snapshots if s.process.pid == end.process.pid
    )
    return any(region and (region.path or "").startswith("/dev/shm/") for region in regions)


def _unseen(case: Case, said: Clue, who: str) -> Finding:
    """Without the recorder, there are only PyTorch's words and the kernel's count."""
    pressure = case.step.memory_pressure
    if said.cause == Cause.DISK_FULL:
        finding = setup.shared_memory_full(who)
    elif said.cause == Cause.OUT_OF_MEMORY and not (pressure and not pressure.kills):
        finding = Finding(Cause.OUT_OF_MEMORY, f"{who} was killed, probably for lack of memory")
        finding.advice.append(_USE_LESS)
    else:
        finding = Finding(Cause.KILLED, f"{who} died")
    finding.confidence, finding.quotes = "likely", quoted(said)
    return finding
