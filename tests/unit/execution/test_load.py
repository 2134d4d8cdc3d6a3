import pytest

from jobwise.execution.watching.load import LoadMeter, _Counts, _in_short_waits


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


@pytest.mark.parametrize(("counts", "most"), [([2, 1, 1, 1], 1), ([2, 2, 1, 1], 2), ([2], 2)])
def test_one_sample_among_several_does_not_set_the_number_of_threads(counts, most):
    meter, runnable = LoadMeter(0, 4), [b"R", *[b"1"] * 17]
    for now, count in enumerate(counts, 1):
        meter.measure({2**23 + n: runnable for n in range(count)}, now)
    assert meter.load().most_runnable == most
