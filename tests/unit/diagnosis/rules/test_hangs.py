"""What a job was doing, where its stacks name no call."""

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.model.failure.evidence import Evidence, Step, Stop, Usage, UsagePoint
from jobwise.model.failure.trace import Frame, Process, Snapshot, Stack, Trace


@pytest.mark.parametrize(("cpu_share", "is_computing"), [(1, True), (0, False)])
def test_a_job_that_uses_no_cpu_is_not_said_to_compute(cpu_share, is_computing):
    stack = Stack(7, (Frame(module="/opt/solver", offset=0x1A2B),))
    samples = tuple(
        (Snapshot(process=Process(7, "/opt/solver"), reason="sample", at=at, stacks=(stack,)),)
        for at in (29.0, 29.5, 30.0)
    )
    usage = Usage(timeline=tuple(UsagePoint(at, 1, at * cpu_share) for at in range(31)))
    step = Step("n1", 0, 31, stop=Stop("time-limit", 30), usage=usage, trace=Trace(samples=samples))
    told = diagnose(Evidence(steps=(step,)))
    assert (told.cause, "still computing" in told.summary) == ("time-limit", is_computing)
