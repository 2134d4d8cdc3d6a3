"""Opens the link between the keepers of a lease on several nodes."""

import os

from jobwise.execution.keeper import Keeper
from jobwise.execution.nodes.links import Head, Member
from jobwise.execution.nodes.messages import ToHead, ToMember
from jobwise.transport.keys import Keys
from jobwise.transport.link import Hub, Spoke, tcp_endpoint
from jobwise.worker.protocol import Run

# Stands for the server's machine, whose address each node knows best for itself.
_SERVER = "server"
_EVERY_ADDRESS = ("0.0.0.0", "::")


def convene(keeper: Keeper, order: Run) -> tuple[Head, str]:
    """Opens the head's end and gives its endpoint: local, if the pool does not listen."""
    assignment, site = order.assignment, order.site
    hub = Hub[ToHead](_name(order), ToHead)
    try:
        if assignment.seed is None:
            endpoint = f"ipc://{site.folder}/{os.urandom(5).hex()}.links"
            hub.bind_locally(endpoint)
        else:
            host = site.address or assignment.listen_host or ""
            port = hub.listen(host, 0, Keys.from_seed(assignment.seed), heartbeats=False)
            endpoint = tcp_endpoint(site.address or _SERVER, port)
    except OSError:
        hub.close()
        raise
    return Head(keeper, hub, _hosts(order), assignment.lost_after), endpoint


def attend(keeper: Keeper, order: Run) -> Member:
    assignment, endpoint = order.assignment, order.assignment.lease.meeting or ""
    keys = None
    if endpoint.startswith("tcp://"):
        keys = Keys.from_seed(assignment.seed or b"")
        address, _, port = endpoint.rpartition(":")
        if address == f"tcp://{_SERVER}":
            host = order.site.server_host or assignment.listen_host or ""
            endpoint = tcp_endpoint("localhost" if host in _EVERY_ADDRESS else host, port)
    spoke = Spoke[ToMember](endpoint, _name(order), ToMember, keys, heartbeats=False)
    return Member(keeper, spoke, _hosts(order), order.place, assignment.lost_after)


def _name(order: Run) -> str:
    return f"{order.site.pool}/{order.assignment.lease.id}"


def _hosts(order: Run) -> list[str]:
    return [share.node for share in order.assignment.lease.shares]
