"""Starts, drains and stops workers other than the server's own."""

import os
import socket
import time
from collections.abc import Callable

from msgspec.structs import replace

from jobwise.client.pool import Pool
from jobwise.client.starter import refuse_inside_job
from jobwise.execution.offer import make_offer
from jobwise.model.errors import InvalidRequest, PoolUnavailable
from jobwise.model.pool.settings import IDLE_SECONDS, Runtime
from jobwise.model.pool.status import NodeStatus
from jobwise.model.text import counted
from jobwise.system.daemon import start_daemon
from jobwise.system.files import is_locked
from jobwise.transport import requests
from jobwise.transport.control import tell_worker, workers_under
from jobwise.transport.discovery import claim, make_runtime, new_runtime, read_owner, runtime_base
from jobwise.transport.keys import read_invitation
from jobwise.transport.orders import Drain, Leave
from jobwise.transport.worker_settings import WorkerSettings

PATIENCE = 30.0


def start_worker(
    pool: Pool, name: str | None, cpus: int | None, gpus: str | None, join: str | None
) -> tuple[str, int | None]:
    """Starts a worker, in place of any of that name. Returns its name and pid once it joins."""
    refuse_inside_job("worker")
    offer, home = make_offer(name, cpus, gpus), pool.home
    if join is not None:
        invitation = read_invitation(join)
        settings = WorkerSettings(
            invitation.pool, home, new_runtime(invitation.pool), offer, invitation=invitation
        )
        make_runtime(settings.runtime)
    else:
        status = pool.ask(requests.AskStatus(), requests.Status)
        if home.is_shared and os.geteuid():
            raise InvalidRequest("Only root may manage a shared pool.")
        if offer.name == status.status.host:
            status = pool.configure(replace(status.settings, cpus=offer.cpus, gpus=gpus))
            pool.ask(requests.ChangeNode(offer.name, Drain(draining=False)), requests.NodeListing)
            return offer.name, status.status.worker_pid
        settings = WorkerSettings(
            status.pool, home, Runtime(claim(home).runtime), offer, IDLE_SECONDS
        )
    folder = settings.runtime.node_folder(settings.pool, offer.name)
    if tell_worker(folder, Leave("Another worker takes its place.")):
        _until(lambda: not is_locked(settings.runtime.worker_lock(settings.pool, offer.name)))
    try:
        if not start_daemon("jobwise.worker", settings, f"{folder}.log"):
            raise PoolUnavailable(f"The worker died; see {folder}.log.")
    except PoolUnavailable as error:
        where = settings.invitation and f" at {settings.invitation.host}:{settings.invitation.port}"
        raise PoolUnavailable(f"Could not join the pool{where or ''}.", error.message) from error
    state = tell_worker(folder)
    return offer.name, state.pid if state else None


def drain_worker(pool: Pool, name: str | None, order: Drain, *, cancel_jobs: bool = False) -> str:
    """Drains a worker, through the server if that is on this machine. Returns its name."""
    stop, host = order.then_leave, socket.gethostname()
    here = {
        folder: state
        for folder, state in workers_under(runtime_base()).items()
        if name in (None, state.name)
    }
    ours = {folder: state for folder, state in here.items() if state.home == pool.home.path} or here
    if name is None and len(ours) > 1:
        ours = {folder: state for folder, state in ours.items() if state.name == host} or ours
    owner = read_owner(pool.home)
    if (owner and owner.host == host and name) or not ours:
        return _through_server(pool, name or host, order, cancel_jobs)
    if len(ours) > 1:
        names = ", ".join(sorted(state.name for state in ours.values()))
        raise InvalidRequest(f"This machine has several workers: {names}.", "Name one.")
    ((folder, state),) = ours.items()
    if stop and state.running and not cancel_jobs:
        raise InvalidRequest(
            f"{state.name} still has {counted(state.running, 'running job')}.",
            "Let them end after `jobwise worker drain`, or add --cancel-jobs.",
        )
    if order.card not in (None, *state.cards):
        raise InvalidRequest(f"{state.name} has no GPU {order.card}.")
    tell_worker(folder, order)
    if stop:
        _until(lambda: tell_worker(folder) is None)
    return state.name


def nodes(pool: Pool) -> tuple[NodeStatus, ...]:
    pool.configure(None)  # waits for the server's own worker, which may just be starting
    return pool.ask(requests.ListNodes(), requests.NodeListing).nodes


def _through_server(pool: Pool, name: str, order: Drain, cancel_jobs: bool) -> str:
    status = pool.configure(None)
    pool.ask(requests.ChangeNode(name, order, cancel_jobs), requests.NodeListing)
    if order.then_leave and name == status.status.host:
        if status.status.cpus:
            pool.configure(replace(status.settings, cpus=0))
        pool.ask(requests.ChangeNode(name, Drain(draining=False)), requests.NodeListing)
    if order.then_leave:
        _until(lambda: name not in {node.name for node in nodes(pool)})
    return name


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise PoolUnavailable("The worker has not stopped yet.", "It will when its jobs have.")
        time.sleep(0.02)
