"""The process of a DAG's job. It runs each node's PRE script, job and POST script, as DAGMan does.

It outlives the server, as every job does. `diagnosis.rules.dags` reads the lines that it prints.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from jobwise.client.dags.ledger import Ledger
from jobwise.client.dags.order import DagOrder
from jobwise.client.dags.specs import OWED_VARIABLE, NodeReader, OwedFinal
from jobwise.client.pool import Pool
from jobwise.context.capture import capture
from jobwise.dialects.htcondor.dag_file import read_dag
from jobwise.dialects.htcondor.dags import Dag, DagNode, DagScript, below
from jobwise.model.errors import InvalidRequest, JobwiseError, NoRoom, PoolUnavailable
from jobwise.model.ids import JobId
from jobwise.model.job.spec import JobSpec
from jobwise.model.job.task import without_defaults
from jobwise.model.pool.settings import Home
from jobwise.model.pool.status import JobStatus
from jobwise.model.text import counted, first_few, one_line
from jobwise.system import procfs
from jobwise.system.interpreter import collect_seldom
from jobwise.transport.requests import SUBMITTED_AT_ONCE, Selection, Submit, Submitted

MOST_JOBS, MOST_SCRIPTS = 500, 20  # at once
NOT_SUBMITTED, REMOVED = -1001, -1002  # as DAGMan numbers them
ABORTED, CANCELLED = 3, 4  # values of DAG_STATUS
_MOST_TOLD, _TELL_EVERY, _RETRY_AFTER = 20, 2.0, 5.0


class _Submission(NamedTuple):
    token: str
    spec: JobSpec


@dataclass(eq=False)
class _Pause:
    until: float  # on the monotonic clock


# What a node waits for: a job's id, its submission, a script, or a moment.
Awaited = int | _Submission | subprocess.Popen[bytes] | _Pause
Life = Generator[Awaited, Any, int]


class _Terminated(Exception):
    pass


@dataclass
class _Failure:
    node: DagNode
    what: str
    job: JobStatus | None = None


class DagManager:
    def __init__(
        self, dag: Dag, ledger: Ledger, pool: Pool, most: int, options: Mapping[str, Any]
    ) -> None:
        self._dag, self._ledger, self._pool = dag, ledger, pool
        self._most = min(most or MOST_JOBS, MOST_JOBS)
        env = procfs.environment("self")
        self._id = os.fsdecode(env.get(b"JOBWISE_JOB_ID", b"0"))
        self._here = capture((), os.getcwdb(), _as_submitted(env))
        self._reader = NodeReader(self._here, options)
        self._order = DagOrder(dag, ledger.done)
        self._jobs: dict[int, tuple[DagNode, Life]] = {}
        self._unsubmitted: list[tuple[DagNode, Life, _Submission]] = []
        self._others: dict[subprocess.Popen[bytes] | _Pause, tuple[DagNode, Life]] = {}
        self._failures: dict[DagNode, _Failure] = {}
        self._failed = 0
        self._obstacle = ""  # why the pool takes no nodes for now
        self._aborted: int | None = None
        self._final_status: int | None = None  # once the FINAL node's turn has come
        self._total, self._told, self._told_at = len(dag.named), "", 0.0
        self._began = datetime.now(UTC)
        self._is_waiting = self._is_terminated = False

    def terminate(self, *_: object) -> None:
        """Only a wait is interrupted. In a submission, the job's id would be lost."""
        self._is_terminated = True
        if self._is_waiting:
            self._is_waiting = False
            raise _Terminated

    def run(self) -> int:
        status = 1
        try:
            self._run_all()
            self._end_all()
            status = int(bool(self._failed)) if self._aborted is None else self._aborted
            if self._offer_final(ABORTED if self._aborted is not None else 0):
                self._run_all()
                status = int(self._dag.final in self._failures)
        except _Terminated:
            status = 1
            self._end_all()
        done = [node.name for node in self._dag.nodes if node.name in self._ledger.done]
        self._ledger.close(done if status else None)
        if self._is_terminated:
            self._hand_over_final()
        self._report(status)
        return status

    def run_only_final(self, left: OwedFinal) -> int:
        self._id, self._failed = str(left.dag), left.failed
        if self._offer_final(CANCELLED):
            with contextlib.suppress(_Terminated):
                self._run_all()
        self._end_all()
        self._ledger.close(None)
        status = int(not self._ledger.done)
        self._report(status)
        return status

    def _offer_final(self, dag_status: int) -> bool:
        if not (final := self._dag.final) or self._final_status is not None:
            return False
        self._final_status, self._aborted = dag_status, None
        self._order = DagOrder(Dag(final=final), ())
        self._order.offer(final)
        return True

    def _hand_over_final(self) -> None:
        """We are about to be killed, so another job runs the FINAL node, with its scripts."""
        if self._dag.final and self._final_status is None:
            left = OwedFinal(int(self._id), self._failed, self._dag.final)
            spec = self._reader.spec_for_final(self._ledger.path, left)
            try:
                answer = self._pool.ask(Submit(os.urandom(8).hex(), spec, is_owed=True), Submitted)
                print(f"Job {answer.job} runs the FINAL node.")
            except JobwiseError as error:
                self._failures[left.final] = _Failure(
                    left.final, f"could not be submitted: {error}"
                )

    def _run_all(self) -> None:
        while self._aborted is None and not self._is_terminated:
            has_more = self._start_some()
            if not (self._jobs or self._others or has_more):
                return
            if self._aborted is None:
                self._await(0 if has_more else 0.05 if self._others else _TELL_EVERY)
            if time.monotonic() > self._told_at + _TELL_EVERY:
                self._tell()
        if self._is_terminated:
            raise _Terminated

    def _tell(self) -> None:
        """How far it has got, if that is news."""
        awaited = [f"{node.name} (job {job})" for job, (node, _) in self._jobs.items()]
        line = f"{len(self._ledger.done)} of {self._total} nodes done"
        line += f", waiting for {first_few(awaited, 3)}" if awaited else ""
        line += f". The next cannot be submitted yet: {self._obstacle}" if self._obstacle else ""
        if line != self._told:
            print(one_line(line), flush=True)
        self._told, self._told_at = line, time.monotonic()

    def _start_some(self) -> bool:
        """Whether more may be ready. In between, those that have ended make room."""
        has_more = all(self._start_one() for _ in range(SUBMITTED_AT_ONCE))
        return self._submit() or has_more

    def _start_one(self) -> bool:
        is_full = len(self._jobs) + len(self._unsubmitted) + len(self._others) >= self._most
        if is_full or len(self._others) >= MOST_SCRIPTS or self._aborted is not None:
            return False
        if node := self._order.take():
            self._advance(node, self._life(node), None)
        return node is not None

    def _submit(self) -> bool:
        """Submits the jobs that are ready, all in one call. Returns whether there were any."""
        ready, self._unsubmitted = self._unsubmitted, []
        if self._aborted is None:
            answers = self._pool.submit_all(dict(submission for _, _, submission in ready))
            for (node, life, _), answer in zip(ready, answers, strict=True):
                self._advance(node, life, answer)
        return bool(ready)

    def _await(self, patience: float) -> None:
        if not self._jobs:
            time.sleep(min(patience, 0.01))
        try:
            self._is_waiting = True
            is_worth_it = self._jobs and not self._is_terminated
            ended = self._pool.ended_among(self._jobs, patience) if is_worth_it else ()
        except PoolUnavailable:  # it may be back in a moment
            time.sleep(1)
            return
        finally:
            self._is_waiting = False
        for job in ended:
            self._advance(*self._jobs.pop(int(job.id)), job)
        for other in list(self._others):
            if _is_over(other):
                self._advance(*self._others.pop(other), None)

    def _advance(self, node: DagNode, life: Life, news: object) -> None:
        try:
            awaited = life.send(news)
        except StopIteration as end:
            self._order.give_back(node)
            if end.value:
                self._failed += 1
            else:
                self._failures.pop(node, None)
                self._ledger.note_done(node.name)
                self._order.complete(node)
        else:
            if isinstance(awaited, int):
                self._jobs[awaited] = node, life
            elif isinstance(awaited, _Submission):
                self._unsubmitted.append((node, life, awaited))
            else:
                self._others[awaited] = node, life

    def _life(self, node: DagNode) -> Life:
        """Returns the node's status, after any retries."""
        number = self._ledger.tries.get(node.name, 0)
        while True:
            status = yield from self._try(node, number)
            if node.abort and status == node.abort[0]:
                self._aborted = node.abort[1]
                print(one_line(f"Node {node.name} ended the DAG, with its status {status}."))
                return status
            if not status or number >= node.retries or status == node.unless_exit:
                return status
            number += 1

    def _try(self, node: DagNode, number: int) -> Life:
        has_failed = 2 if self._failed else 0
        macros: dict[str, object] = {"JOB": node.name, "RETRY": number}
        macros["DAG_STATUS"] = self._final_status or has_failed
        macros |= {"FAILED_COUNT": self._failed, "DAGManJobId": self._id}
        told = macros | {
            "NODE": node.name,
            "MAX_RETRIES": node.retries,  # in a submit file that is a command
            "DAGID": self._id,
            "PRE_SCRIPT_RETURN": 0 if node.pre else -1,
        }
        if node.pre and self._ledger.tries.get(node.name) != number:
            status = yield from self._script(node, "PRE", node.pre, told)
            if status == node.pre_skip or status:
                return 0 if status == node.pre_skip else status
        self._ledger.note_try(node.name, number)
        job, status = (0, 0) if node.is_noop else (yield from self._job(node, number, macros))
        if node.post:
            told |= {"RETURN": status, "JOBID": f"{job}.0", "CLUSTERID": job}
            return (yield from self._script(node, "POST", node.post, told))
        return status

    def _job(
        self, node: DagNode, number: int, macros: Mapping[str, object], again: int = 0
    ) -> Generator[Awaited, Any, tuple[int, int]]:
        token = f"{self._ledger.run} {number} {node.name}" + again * " again"
        while True:
            try:
                spec = replace(self._reader.spec(node, macros), node_of=int(self._id))
                answer: Submitted | JobwiseError = yield _Submission(token, spec)
                if isinstance(answer, JobwiseError):
                    raise answer
                if answer.job is None:
                    raise InvalidRequest(f"{answer.unsatisfiable and answer.unsatisfiable.detail}.")
                self._obstacle = ""
                break
            except (PoolUnavailable, NoRoom) as error:
                self._obstacle = error.message.removesuffix(".")  # `why` adds its own
                yield _Pause(time.monotonic() + _RETRY_AFTER)
            except JobwiseError as error:
                self._failures[node] = _Failure(node, f"could not be submitted: {error}")
                return -1, NOT_SUBMITTED
        ended: JobStatus = yield answer.job
        if ended.state == "completed":
            return answer.job, 0
        # The job of an earlier run, which was killed, may have been cancelled since.
        if ended.state == "cancelled" and (ended.ended_at or self._began) < self._began:
            return (yield from self._job(node, number, macros, again + 1))
        self._failures[node] = _Failure(node, "failed", ended)
        if ended.counts and (
            failed := self._pool.listing(
                Selection((JobId(answer.job),), states=("failed",)), 1
            ).jobs
        ):
            ended = failed[0]
        is_own_end = ended.state == "failed"
        return answer.job, (is_own_end and (ended.exit_code or -(ended.signal or 0))) or REMOVED

    def _script(
        self, node: DagNode, kind: str, script: DagScript, told: Mapping[str, object]
    ) -> Life:
        values = {f"${name.upper()}": str(value) for name, value in told.items()}
        argv = [values.get(word.upper(), word) for word in script.argv]
        folder = os.path.abspath(node.folder)
        while True:
            try:
                process = subprocess.Popen(
                    argv, executable=os.path.join(folder, argv[0]), cwd=folder, env=self._here.env
                )
            except OSError as error:
                what = f"could not start its {kind} script {argv[0]}: {error.strerror}."
                self._failures[node] = _Failure(node, what)
                return NOT_SUBMITTED
            yield process
            if not (script.defer and process.returncode == script.defer[0]):
                break
            yield _Pause(time.monotonic() + script.defer[1])
        if (status := process.returncode) and not (kind == "POST" and told["RETURN"]):
            self._failures[node] = _Failure(
                node, f"failed: its {kind} script exited with {status}."
            )
        return status

    def _end_all(self) -> None:
        for other in self._others:
            if not isinstance(other, _Pause):
                other.terminate()
        if self._jobs:
            jobs = Selection(tuple(map(JobId, self._jobs)))
            self._pool.change("cancel", jobs, f"because its DAG, job {self._id}, was ended")
        self._jobs.clear()
        self._unsubmitted.clear()
        self._others.clear()

    def _report(self, status: int) -> None:
        done = sum(node.name in self._ledger.done or node.is_done for node in self._dag.named)
        print(f"{done} of {self._total} nodes done")
        for one in list(self._failures.values())[:_MOST_TOLD]:
            job = f", as job {one.job.id}: {one.job.cause}." if one.job else ""
            print(one_line(f"Node {one.node.name} {one.what}{job}"))
        if self._failures:
            names = [node.name for node in self._failures]
            blocked = [x.name for x in below(self._failures) if x.name not in self._ledger.done]
            which = f", which blocked {first_few(blocked, 4)}" if blocked else ""
            who = (
                f"node {names[0]}"
                if len(names) == 1
                else f"{counted(len(names), 'node')} ({first_few(names, 4)})"
            )
            print(one_line(f"The DAG failed: {who} failed{which}."))


def _is_over(awaited: subprocess.Popen[bytes] | _Pause) -> bool:
    if isinstance(awaited, _Pause):
        return awaited.until <= time.monotonic()
    return awaited.poll() is not None


def _as_submitted(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Without what describes this job, since a node with `getenv` would get that."""
    ours = (b"JOBWISE_LEASE", b"JOBWISE_JOB_ID", b"JOBWISE_NODE", b"JOBWISE_NODES", b"TMPDIR")
    return {
        name: value
        for name, value in without_defaults(env).items()
        if name not in (*ours, OWED_VARIABLE)
    }


def main() -> None:
    path, most, options = sys.argv[1:]
    collect_seldom()
    told = os.environb.get(OWED_VARIABLE)
    left = msgspec.convert(json.loads(told), OwedFinal) if told else None
    try:
        if left:  # with a ledger of its own, as the file may be submitted again meanwhile
            dag, ledger = Dag(final=left.final), Ledger(f"{path}.{left.dag}")
        else:
            dag, ledger = read_dag(path, os.getcwd()), Ledger(path)
        manager = DagManager(dag, ledger, Pool(Home.locate()), int(most), json.loads(options))
        signal.signal(signal.SIGTERM, manager.terminate)
        sys.exit(manager.run_only_final(left) if left else manager.run())
    except (JobwiseError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
