"""HTCondor's self-checkpointing: a job exits with a status of its choice, and starts again."""

from msgspec.structs import replace

from jobwise.model.failure.evidence import Step, total_usage
from jobwise.model.job.spec import JobSpec


def checkpoint_code(spec: JobSpec) -> int | None:
    return spec.condor.checkpoint_exit_code if spec.condor else None


def joined(earlier: Step | None, latest: Step) -> Step:
    """The starts of one attempt as one step, which ends as the latest did."""
    if earlier is None:
        return latest
    usage = replace(total_usage((earlier, latest)), gpus=latest.usage.gpus)
    return replace(latest, started_at=earlier.started_at, usage=usage)
