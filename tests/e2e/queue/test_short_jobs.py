"""Many short jobs, which go in batches unless the machine is too busy for them to be short."""

import time
from collections import Counter

from support.machine import eventually
from support.pool import kill

from jobwise.model.failure.evidence import Step
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.queue import Credentials
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.server.pool_state import PoolState
from jobwise.store.recovery import PoolStore
from jobwise.transport.orders import Report
from jobwise.transport.requests import Submit

COUNT = 120
QUEUE = f"""
import jobwise
with jobwise.Client() as pool:
    for number in range(1, {COUNT} + 1):
        pool.submit(["sh", "-c", "echo $0 >> marks; . ./also", number], output="none")
"""


def queue(pool, also):
    (pool.folder / "also").write_text(also)
    pool.start(0)
    pool.python(QUEUE)


def marks(pool):
    return Counter(map(int, (pool.folder / "marks").read_text().split()))


def test_a_job_that_waits_for_the_next_gets_it_though_the_daemons_are_killed(pool):
    waits = "echo $$ > pid; until [ -e go ]; do sleep 0.05; done"
    queue(pool, f"case $0 in 50) {waits};; 51) touch go;; 99) exit 3;; esac")
    pool.start(2)
    pool.pid_from("pid")
    for daemon in ("worker_pid", "pid"):
        kill(pool.status()[daemon])
    pool("wait", "--all")
    assert marks(pool) == Counter(range(1, COUNT + 1))
    jobs = pool.json("list", "--all")
    assert {job["id"]: job["exit_code"] for job in jobs if job["state"] != "completed"} == {"99": 3}


def test_a_stop_cancels_what_runs_and_leaves_the_rest_of_its_batch_queued(pool):
    queue(pool, "[ $0 != 50 ] || { echo $$ > pid; exec sleep 600; }")
    pool.start(1)
    pool.pid_from("pid")
    eventually(lambda: pool.show(50)["state"] == "running")
    pool("server", "stop", "--cancel-jobs", status=0)
    assert max(marks(pool)) == 50
    pool("wait", "--all")
    assert marks(pool) == Counter(range(1, COUNT + 1))
    assert [job["id"] for job in pool.json("list", "--all") if job["state"] != "completed"] == [
        "50"
    ]


def test_a_batch_is_recalled_from_its_end_so_that_none_starts_in_between(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    state = PoolState(PoolStore(home := Home(str(tmp_path))), home)
    state.scheduler.own_node = "here"
    state.scheduler.node_joined(NodeOffer("here", 1, 1 << 30), "epoch", {}, 0)
    spec = JobSpec("job", (b"true",), b"/", {}, Context())
    for number in range(20):
        state.submit(Submit(str(number), spec), Credentials(7, "ada"), None)
    while not (order := state.commit(start_jobs=True)[1][0][1]).followers:
        ended = Ended(0, Step("here", 1000.0, 1000.0, exit_code=0))
        state.report(Report("here", order.lease.job, order.lease.id, (ended,), final=True))
    state.cancel_running()
    recalled = [one.lease.id for _, one in state.commit(start_jobs=False)[1]]
    state.store.close()
    assert recalled == [one.lease.id for one in (order, *order.followers)][::-1]


def test_large_jobs_that_are_submitted_together_go_in_several_messages(pool):
    pool.start(0)
    said = pool.python("""
from jobwise import Client
from jobwise.client.options import build_spec
from jobwise.transport import framing
framing.MAX_MESSAGE_SIZE = 10 << 20
large = {f"V{n}": "x" * 100_000 for n in range(15)}
specs = {str(n): build_spec(["true"], {"env": large, "cpus": 1}, {})[0] for n in range(8)}
print(*(answer.job for answer in Client()._pool.submit_all(specs)))
""")
    assert said.stdout.split() == list("12345678")
