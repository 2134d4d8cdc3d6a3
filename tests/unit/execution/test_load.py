import pytest

from jobwise.execution.watching.load import _Counts, _in_short_waits


@pytest.mark.parametrize(
    ("after", "share"),
    [
        (_Counts(runnable=0.5, turns=4000, disk_bytes=1 << 20), 0.75),
        (_Counts(runnable=0.5, turns=4000, disk_bytes=0), 0),  # as on a pipe
        (_Counts(runnable=0.5, turns=20, disk_bytes=1 << 20), 0),  # a log between sleeps
    ],
)
def test_many_short_waits_count_only_beside_traffic_to_a_disk(after, share):
    assert _in_short_waits(_Counts(0, 0, 0), after, seconds=2) == share
