"""The job for a cancelled DAG's FINAL node, which is admitted even if its owner has no room."""

import os

import pytest

from jobwise.model.errors import NoRoom
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.journal import Returned
from jobwise.model.pool.queue import Credentials
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.server import pool_state
from jobwise.store.recovery import PoolStore
from jobwise.transport.orders import Report
from jobwise.transport.requests import Submit

ADA = Credentials(7, "ada")


@pytest.fixture
def state(tmp_path):
    made = pool_state.PoolState(PoolStore(home := Home(str(tmp_path))), home)
    made.scheduler.own_node = "here"
    made.scheduler.node_joined(NodeOffer("here", 1, 1 << 30), "epoch", {}, 0)
    yield made
    made.store.close()


def start_dag(state, owed_by=0):
    spec = JobSpec("flow", (b"true",), b"/", {}, Context(), dag=b"flow.dag", node_of=owed_by)
    job = state.submit(Submit(os.urandom(8).hex(), spec, is_owed=bool(owed_by)), ADA, None).job
    state.commit(start_jobs=True)
    return job


def test_it_leads_to_no_second_one_over_the_bound(state, monkeypatch):
    dag = start_dag(state)
    monkeypatch.setattr(pool_state, "scarce_room", lambda _: 0)
    state.bounds.files[ADA.uid].size = 1 << 30
    final = start_dag(state, owed_by=dag)
    assert start_dag(state, owed_by=dag) == final
    (lease,) = state.scheduler.leases.of(dag)
    state.report(Report("here", dag, lease.id, (Returned((0,)),), final=True))
    state.commit(start_jobs=True)  # the DAG has another lease
    for asker in (final, dag):
        with pytest.raises(NoRoom):
            start_dag(state, owed_by=asker)


def test_it_keeps_its_owner_when_the_database_is_repaired(state):
    final = start_dag(state, owed_by=start_dag(state))
    state.store._db.executescript("UPDATE jobs SET job = x'c1'")
    state.store.close("is damaged")
    state.store = PoolStore(state.home)
    assert state.store.listed(final).job.owner.uid == ADA.uid
