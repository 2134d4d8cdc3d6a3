"""The policy through a real server."""

import time
from datetime import UTC, datetime

UNTIL_TOLD = "sh", "-c", "until [ -e go ]; do sleep 0.05; done"


def test_a_small_job_fills_the_gap_before_a_wide_one_which_says_when_it_will_start(pool):
    pool.start(4)
    pool.submit("--cpus", 3, "--time", "1h", "--", *UNTIL_TOLD)
    wide = pool.submit("--cpus", 4, "--", "true")
    too_long = pool.submit("--time", "2h", "--", "true")
    assert pool.show(pool.finish("--time", "1m", "--", "true"))["state"] == "completed"
    said = pool("why", wide, status=0).stdout
    assert "Estimated start: in 59 min" in said
    assert "It would start now with --cpus 1." in said
    assert f"it would delay job {wide}" in pool.why(too_long)["summary"]
    (pool.folder / "go").touch()
    pool("wait", "--all", status=0)


def test_the_end_of_a_reservation_wakes_the_server(pool):
    pool.start(1)
    end = datetime.fromtimestamp(int(time.time()) + 4, UTC)
    text = f"[reservations.cut]\nstart = 2020-01-01\nend = {end.isoformat()}"
    (pool.home / "pool.toml").write_text(text)
    pool("server", "reload", status=0)
    job = pool.show(pool.finish("--", "true"))
    assert datetime.fromisoformat(job["started_at"]) >= end
