"""Thousands of jobs on three machines, while everything around them fails.

For a long run: `make soak`, or set SOAK_ROUNDS and SOAK_SEED.
"""

import contextlib
import json
import os
import random
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support.cluster import SERVER, Cluster
from support.machine import build, eventually
from support.pool import tracer_of

ROUNDS, SEED = int(os.environ.get("SOAK_ROUNDS", 40)), int(os.environ.get("SOAK_SEED", 1))
NODES, SPARES = ("n1", "n2"), ("spare1", "spare2", "spare3")
SHORT_HISTORY = 40  # rounds
SINGLES, ARRAY = 50, 25  # in each round
# A task's status follows from its number, and every twentieth lingers.
TASK = 'echo "$0 $1" >> marks; [ $(($1 % 20)) != 0 ] || sleep .1; exit $(($1 % 25 ? 0 : $1 / 25))'
# The nodes of a tree, which wait for their round so that the DAG lasts through every fault.
NODE = "shell = until [ -e round$(round) ]; do sleep .2; done; echo $(JOB) >> nodes\nqueue\n"
SPARE = "echo $0 >> starts; until [ -e over ]; do sleep .2; done; echo $0 >> ends"
SUBMIT = f"""
import sys, jobwise
with jobwise.Client() as pool:
    for number in [*range(1, {SINGLES} + 1), "array"]:
        name, is_array = f"{{sys.argv[1]}}-{{number}}", number == "array"
        command = ["sh", "-c", sys.argv[2], name, "{{index}}" if is_array else number]
        array = "1-{ARRAY}" if is_array else None
        try:
            pool.submit(command, name=name, array=array, output="none", time="10m")
        except jobwise.PoolUnavailable:
            break
        print(name)
"""


class Ordeal(Cluster):
    def __init__(self):
        super().__init__()
        self.chance, self.done = random.Random(SEED), Counter()
        source = Path(__file__).with_name("stepped_clock.c").read_text()
        self._clock = build(self.root, "clock.c", source, "-shared", "-fPIC")
        self.home.mkdir()
        self.shell(SERVER, f"mount -t tmpfs -o size={32 + ROUNDS}m,mode=700 none {self.home}")
        self._give_own_clock(SERVER)
        self("server", "start", "--cpus", 2, "--listen", self.address(SERVER), status=0)
        self.join_file = self.root / "join"
        self.shell(SERVER, f"cp {self.home}/join.json {self.join_file}")
        for name in NODES:
            self.machine(name)
            self._give_own_clock(name)
            self.start_worker(name)

    def _give_own_clock(self, name):
        (self.root / f"{name}.step").write_bytes(bytes(8))
        layer = f"{self.local}/etc"
        self.shell(
            name,
            f"""mkdir -p {layer}/upper {layer}/work
            mount -t overlay -o lowerdir=/etc,upperdir={layer}/upper,workdir={layer}/work none /etc
            cp {self.root}/hosts /etc/hosts; ln -s {self.root}/{name}.step /etc/clock-step
            echo {self._clock} > /etc/ld.so.preload""",
        )

    def start_worker(self, name):
        self.on(name, "worker", "start", "--join", self.join_file, "--cpus", 2, status=0)

    def submit_round(self, number):
        """The names of the jobs that were acknowledged."""
        command = [*self.enter(SERVER), "env", "-C", self.folder, sys.executable, "-c", SUBMIT]
        return subprocess.check_output(
            [*command, f"r{number}", TASK], env=self.env, text=True
        ).split()

    def submit_dag(self):
        """Returns each node's parent."""
        parents = {f"N{n}": f"N{n // 3}" for n in range(1, 2 * ROUNDS)}
        lines = [f'JOB N{n} node.sub\nVARS N{n} round="{n // 2}"' for n in range(2 * ROUNDS)]
        lines += [f"PARENT {parent} CHILD {node}" for node, parent in parents.items()]
        (self.folder / "node.sub").write_text(NODE)
        (self.folder / "flow.dag").write_text(
            "\n".join([*lines, "CATEGORY ALL_NODES c", "MAXJOBS c 1"])
        )
        self.submit("flow.dag")
        return parents

    def log(self):
        command = [*self.enter(SERVER), "cat", self.home / "server.log"]
        return subprocess.check_output(command, text=True)

    def account_of(self, job):
        return self("why", "-v", job).stdout + self.log()

    def daemons(self, machine, role):
        found = []
        for process in self.processes(machine):
            with contextlib.suppress(psutil.Error):
                found += [process] * (process.name() == f"jobwise-{role}")
        return found

    def kill_all(self, processes, what):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
                self.done[what] += 1

    @contextlib.contextmanager
    def killed_server(self):
        self.kill_all(self.daemons(SERVER, "server"), "server")
        yield

    @contextlib.contextmanager
    def killed_worker(self):
        name = self.chance.choice((SERVER, *NODES))
        self.kill_all(self.daemons(name, "worker"), "worker")
        yield
        if name != SERVER:
            self("list", status=0)
            self.start_worker(name)

    @contextlib.contextmanager
    def killed_recorders(self):
        for keeper in self.daemons(self.chance.choice((SERVER, *NODES)), "keeper"):
            with contextlib.suppress(OSError, psutil.Error):
                if tracer := tracer_of(keeper.pid):
                    self.kill_all([psutil.Process(tracer)], "recorder")
        yield

    @contextlib.contextmanager
    def cut_link(self):
        self.cut(name := self.chance.choice(NODES))
        self.done["link"] += 1
        yield
        self.mend(name)

    @contextlib.contextmanager
    def full_disk(self):
        self.shell(SERVER, f"cat /dev/zero > {self.home}/ballast 2>/dev/null || true")
        self.done["disk"] += 1
        yield
        self.shell(SERVER, f"rm {self.home}/ballast")

    @contextlib.contextmanager
    def stepped_clock(self):
        name, step = self.chance.choice((SERVER, *NODES)), self.chance.randint(-90_000, 90_000)
        with open(self.root / f"{name}.step", "r+b") as file:
            file.write(struct.pack("l", step))
        said = [*self.enter(name), sys.executable, "-c", "import time; print(time.time())"]
        there, here = (float(subprocess.check_output(argv)) for argv in (said, said[-3:]))
        assert abs(there - here - step) < 60
        self.done["clock"] += 1
        yield


@pytest.fixture
def ordeal():
    made = Ordeal()
    yield made
    made.close()


def lines_of(ordeal, name):
    path = ordeal.folder / name
    return path.read_text().splitlines() if path.exists() else []


def check_dag_and_spares(ordeal, jobs, parents):
    for name in ("flow.dag", *SPARES):
        assert jobs[name]["state"] == "completed", ordeal.account_of(jobs[name]["id"])
    order = lines_of(ordeal, "nodes")
    assert sorted(order) == sorted({"N0", *parents})
    assert all(order.index(parent) < order.index(node) for node, parent in parents.items())
    assert sorted(lines_of(ordeal, "ends")) == list(SPARES)
    assert len(lines_of(ordeal, "starts")) > len(SPARES)


@pytest.mark.timeout(180 + 10 * ROUNDS)
def test_no_job_vanishes_runs_twice_or_gets_a_wrong_status(ordeal):
    gentle = [ordeal.killed_server, ordeal.killed_recorders, ordeal.stepped_clock]
    faults = [*gentle, ordeal.killed_worker, ordeal.cut_link, ordeal.full_disk] * ROUNDS
    faults = ordeal.chance.sample(faults[:ROUNDS], ROUNDS)
    # With a longer history, a full disk rightly has its owner's jobs refused and held.
    faults[SHORT_HISTORY:] = [x for x in faults[SHORT_HISTORY:] if x != ordeal.full_disk]
    faults += ordeal.chance.choices(gentle, k=ROUNDS - len(faults))
    acknowledged, parents = [], ordeal.submit_dag()
    for name in SPARES:
        ordeal.submit("--preemptible", "--name", name, "--", "sh", "-c", SPARE, name)
    eventually(lambda: len(lines_of(ordeal, "starts")) == len(SPARES))
    for number, fault in enumerate(faults):
        with fault(), ordeal.chance.choice(gentle)():
            (ordeal.folder / f"round{number}").touch()
            acknowledged += ordeal.submit_round(number)
    others = [job["id"] for job in ordeal.json("list", "--all") if job["name"] not in SPARES]
    assert ordeal.spawn("wait", *others, stdout=subprocess.DEVNULL, stderr=None).wait() == 1
    (ordeal.folder / "over").touch()
    ordeal("wait", "--all")
    assert ordeal.done.keys() == {"server", "worker", "recorder", "link", "disk", "clock"}

    jobs = {job["name"]: job for job in ordeal.json("list", "--all")}
    assert jobs.keys() >= set(acknowledged)
    assert len(acknowledged) > 0.7 * ROUNDS * SINGLES
    check_dag_and_spares(ordeal, jobs, parents)
    expected = Counter()
    for name, job in jobs.items():
        if not (number := name.partition("-")[2]):
            continue
        if number.isdigit():
            status = 0 if int(number) % 25 else int(number) // 25
            wanted = "failed" if status else "completed", status, 1
            assert (job["state"], job["exit_code"], job["attempts"]) == wanted, json.dumps(job)
            expected[f"{name} {number}"] = 1
        else:
            assert (job["counts"], job["attempts"]) == (
                {"completed": ARRAY - 1, "failed": 1},
                ARRAY,
            )
            expected.update(f"{name} {index}" for index in range(1, ARRAY + 1))
    assert Counter(lines_of(ordeal, "marks")) == expected
    assert "execution/loop.py" not in ordeal.log()  # the traceback of a fault that was outlived
    eventually(lambda: not [left for name in (SERVER, *NODES) for left in ordeal.leftovers(name)])
    print(f"{sum(expected.values()):,} tasks of {len(jobs):,} jobs; faults: {dict(ordeal.done)}")
