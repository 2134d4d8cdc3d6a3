"""What the record shows of how a job's files and ranks were set up, whatever its output says."""

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.failure.causes import Cause
from jobwise.model.job.mpi import FAMILY_TITLES, family_of_library

# What a job comes to, as far as the other rules can tell, when it was set up wrongly.
_SYMPTOMS = frozenset(
    {
        Cause.OK,
        Cause.NONZERO_EXIT,
        Cause.UNKNOWN,
        Cause.HANG,
        Cause.KILLED,
        Cause.ABORTED,
        Cause.TIME_LIMIT,
    }
)


def under_set_up(case: Case, finding: Finding) -> Finding:
    root = _transfer_failed(case) or _host_refused(case) or _wrong_launcher(case)
    if root is None:
        return finding
    # A job that failed by itself has, for that very reason, no output to send back.
    is_first = root.cause != Cause.TRANSFER_FAILED or (
        case.step.exit_code in (0, None) and not case.step.signal
    )
    # No rank ever ran where a host was refused, and a launcher may even crash as it gives up.
    follows = finding.cause in _SYMPTOMS or finding.cause.startswith("mpi-")
    if is_first and (follows or (root.cause == Cause.MPI_LAUNCH_FAILED and finding.rank is None)):
        return root
    finding.also.append(root)
    return finding


def _transfer_failed(case: Case) -> Finding | None:
    step = next((step for step in case.evidence.steps if step.transfer_failure), None)
    if step is None or step.transfer_failure is None:
        return None
    has_run = step.pid is not None
    return Finding(
        Cause.TRANSFER_FAILED,
        f"its {'output' if has_run else 'input'} files could not all be transferred",
        node=step.node,
        notes=[step.transfer_failure],
        advice=[
            "Check that the job writes each of transfer_output_files, and where the remaps lead."
            if has_run
            else "Check transfer_input_files, whose paths start at initialdir."
        ],
    )


def _host_refused(case: Case) -> Finding | None:
    head = case.evidence.steps[0]
    if not head.refused_hosts or case.succeeded:
        return None
    nodes = words.listed([step.node for step in case.evidence.steps])
    return Finding(
        Cause.MPI_LAUNCH_FAILED,
        f"mpirun asked for {words.listed(head.refused_hosts)}, but the job has only {nodes}",
        node=head.node,
        advice=["Drop the host file or host list: a plain `mpirun` uses the job's own nodes."],
    )


def _wrong_launcher(case: Case) -> Finding | None:
    """Each rank then runs as a job of one, so the results are wrong even if the status is 0."""
    contexts = [step.context for step in case.evidence.steps if step.context]
    programs = {one.path: one for context in contexts for one in context.resolved_programs()}
    ranks = [process for process in case.processes.values() if process.launcher]
    if len({process.rank for process in ranks}) < 2:
        return None
    for rank in ranks:
        program = programs.get(rank.executable)
        for library in program.libraries if program else ():
            family = family_of_library(library.name)
            if family and rank.launcher and family != rank.launcher:
                built, started = FAMILY_TITLES[family], FAMILY_TITLES[rank.launcher]
                return Finding(
                    Cause.MPI_MISMATCH,
                    f"{words.program(rank)} is built with {built}, but was started by the mpirun "
                    f"of {started}",
                    evidence=[f"It is linked with {library.path or library.name}."],
                    notes=[
                        "Each rank then runs alone, as rank 0 of 1, so do not trust its results."
                    ],
                    advice=[f"Use the mpirun of {built}; `jobwise run --mpi` finds it for you."],
                )
    return None
