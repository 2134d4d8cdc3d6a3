"""What happened to a job's other nodes themselves, which the ranks elsewhere only suffer from."""

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.parallel import ranks
from jobwise.diagnosis.rules.parallel.merging import SKEW
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Step

# How ranks and launchers end when a part of their job has gone.
_SYMPTOMS = frozenset(
    {
        Cause.NONZERO_EXIT,
        Cause.UNKNOWN,
        Cause.ABORTED,
        Cause.KILLED,
        Cause.HANG,
        Cause.TIME_LIMIT,
        Cause.NETWORK_FAILURE,
    }
    | {Cause.MPI_ERROR, Cause.MPI_ABORT, Cause.MPI_NO_FINALIZE, Cause.MPI_LAUNCH_FAILED}
)


def under_other_nodes(case: Case, finding: Finding) -> Finding:
    """Puts another node's trouble first. Its loss is noticed late, so times cannot order them."""
    for step in case.evidence.steps[1:]:
        if not (root := _trouble(case, step)):
            continue
        if finding.cause in _SYMPTOMS or (step.launch_failure and finding.cause != Cause.CANCELLED):
            root.also += (
                [finding] if finding.cause not in (Cause.NONZERO_EXIT, Cause.UNKNOWN) else []
            )
            return root
        if finding.cause != root.cause:
            finding.notes.append(f"Besides, {root.clause}.")
    return finding


def with_failed_slots(case: Case, finding: Finding) -> Finding:
    """In HTCondor's parallel universe, where the job's status is that of slot 0."""
    failed = sorted(one for step in case.evidence.steps for one in step.failed_slots.items())
    if not failed:
        return finding
    clause = words.listed([f"slot {slot} exited with status {code}" for slot, code in failed])
    if finding.cause != Cause.OK:
        finding.notes.append(f"Besides, {clause}.")
        return finding
    notes = ["The job's own status is that of slot 0, as under HTCondor."]
    return Finding(Cause.NONZERO_EXIT, clause, notes=notes)


def _trouble(case: Case, step: Step) -> Finding | None:
    if step.launch_failure and not case.succeeded:
        finding = setup.launch_failed(case.on(step), step.launch_failure)
        finding.clause = f"its ranks on {step.node} could not start, as {finding.clause}"
        return finding
    if step.lost is not None:
        what = f"its node {step.node} failed" if step.node_failed else f"{step.node} lost its ranks"
        return Finding(
            Cause.NODE_FAILURE if step.node_failed else Cause.LOST_EXIT_STATUS,
            what,
            node=step.node,
            notes=[f"What became of the ranks there is unknown because {step.lost.rstrip('.')}."],
            advice=[
                f"See whether {step.node} is back with `jobwise nodes`, and run the job again."
            ],
        )
    if step.signal and not step.stop and _daemon_went_first(case, step):
        return Finding(
            Cause.KILLED,
            f"the MPI daemon on {step.node} was killed by {words.signal_name(step.signal)}",
            signal=step.signal,
            node=step.node,
            advice=[f"Look for a `kill` or a watchdog on {step.node}."],
        )
    return None


def _daemon_went_first(case: Case, step: Step) -> bool:
    """Under `record`, a step is a rank and no daemon: its own end then tells the story."""
    ends = step.trace.ends
    if case.succeeded or not any(
        e.process.pid == step.pid and e.process.rank is None for e in ends
    ):
        return False
    at = next(end.at for end in ends if end.process.pid == step.pid)
    first = ranks.first_failed_rank(case) or ranks.first_to_leave(case)
    others = [case.step.ended_at, case.interrupted_at, first.at + SKEW if first else None]
    return all(other is None or at < other for other in others)
