"""The policy through a real server."""

import re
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
    assert re.search(r"Estimated start: in (1 h|5\d min) ", said)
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


def test_names_that_can_have_no_effect_are_pointed_out(pool):
    pool.start(1)
    (pool.home / "pool.toml").write_text("""
        users = { default.max_jobs = 9, root.share = 2, no-such-user.share = 2 }
        queues = { debug.nodes = ["*"], gpu = { nodes = ["no-such-*"], groups = ["no-such"] } }
        reservations.old = { start = 2020-01-01, duration = "1h", accounts = ["course"] }
    """)
    said = pool("server", "reload", status=0).stderr.replace("Warning: pool.toml: ", "")
    assert said.splitlines()[1:] == [
        "users.no-such-user: This machine has no user no-such-user.",
        "queues.gpu: This machine has no group no-such.",
        "queues.gpu: No node matches no-such-*.",
        "reservations.old: It is over.",
        "reservations.old: Anyone may name the account course, until [accounts.course] lists its "
        "users or groups.",
    ]
    assert "no queue debgu" in pool("submit", "--queue=debgu", "--", "true", status=0).stderr
    assert "no queue debgu" in pool("run", "--queue=debgu", "--", "true", status=0).stderr
    assert not pool("submit", "--queue=debug", "--", "true", status=0).stderr
