import time

from jobwise.execution.stdio.streams import Written
from jobwise.execution.watching.gauge import Gauge


def test_a_counter_stands_still_only_for_as_long_as_it_was_seen_to(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "time", lambda: 0)  # so that the file's own time is not used
    gauge = Gauge({})
    with open(tmp_path / "out", "w") as file:
        output = [Written(file.fileno(), 0, b"out")]
        for step in range(1, 6):
            print(f"Epoch 1/50 step {step}/10", file=file, flush=True)
            clock[0] += 1
            gauge.look(output, [])
        clock[0] += 60  # as when a busy machine takes its stacks and stops it
        assert (gauge.progress.total, gauge.progress.remaining) == (50, 495)
        gauge.look(output, [])
        assert gauge.progress is None
