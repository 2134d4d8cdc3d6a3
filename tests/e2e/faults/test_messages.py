"""Bad, huge, slow and absurd messages, on the clients' socket and on the workers'."""

import contextlib
import random
import socket
from itertools import permutations

import msgspec
import pytest
import zmq
from msgspec import inspect
from support.machine import eventually

from jobwise.model.failure.evidence import Step, Usage
from jobwise.model.pool.journal import Ended
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.transport import orders, requests
from jobwise.transport.discovery import connect
from jobwise.transport.framing import MAX_MESSAGE_SIZE, Channel, Envelope, frame, seal
from jobwise.transport.keys import keys_of, read_invitation
from jobwise.transport.link import tcp_endpoint

GATE = "echo $$ > pid; until [ -e go ]; do sleep .05; done; exit 3"
EXTREMES = {
    inspect.IntType: (0, 2, 3, 2, 3, -1, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)),
    inspect.FloatType: (0.0, 0.5, -1.0, 1e308, float("nan"), float("inf"), float("-inf")),
    inspect.StrType: ("", "wild", "wild", "\0", "../..", "%s'\"", "x" * 5000),
    inspect.BytesType: (b"", b"/bin/true", b"\0", b"\xff"),
    inspect.BoolType: (False, True),
    inspect.NoneType: (None,),
}


def absurd(kind, chance):
    """A value of the right type that no client of ours would send."""
    match kind:
        case inspect.UnionType():
            return absurd(chance.choice(kind.types), chance)
        case inspect.LiteralType():
            return chance.choice(kind.values)
        case inspect.StructType():
            fields = (one for one in kind.fields if one.required or chance.random() < 0.4)
            return kind.cls(**{one.name: absurd(one.type, chance) for one in fields})
        case inspect.TupleType():
            return tuple(absurd(one, chance) for one in kind.item_types)
        case inspect.DictType():
            return {absurd(kind.key_type, chance): absurd(kind.value_type, chance)}
        case inspect.CollectionType():
            return [absurd(kind.item_type, chance) for _ in range(chance.randrange(3))]
    return chance.choice(EXTREMES[type(kind)])


@pytest.fixture
def busy(pool):
    """Afterwards the same server must still see job 1 to its true end, and run another."""
    pool("server", "start", "--cpus", 1, "--listen", "127.0.0.1", status=0)
    pool.submit("--name", "bystander", "--", "sh", "-c", GATE)
    pool.pid_from("pid")
    pool.finish("--hold", "--array", "1-3", "--", "true")
    server = pool.status()["pid"]
    yield pool
    (pool.folder / "go").touch()
    pool("wait", 1, status=1)
    assert (pool.show(1)["exit_code"], pool.show(1)["attempts"]) == (3, 1)
    assert pool("run", "--", "echo", "alive", status=0).stdout == "alive\n"
    assert pool.status()["pid"] == server


def test_a_slow_request_is_refused_and_delays_nobody(busy):
    with connect(Home(str(busy.home))) as slow, connect(Home(str(busy.home))) as deaf:
        slow.sendall(frame(seal(requests.ListNodes()))[:-1])
        deaf.sendall(frame(seal(requests.Wait(None))))
        assert busy.show(1)["state"] == "running"
        deaf.sendall(frame(seal(requests.Wait(None))))
        assert b"must wait for the answer" in deaf.recv(1000)
        assert b"took too long" in slow.recv(1000)


def test_no_request_of_the_right_form_stops_the_server(busy):
    chance, kinds = random.Random(1), inspect.type_info(requests.Request)
    answered = 0
    for _ in range(1500):
        request = absurd(kinds, chance)
        is_sweeping = isinstance(request, requests.Change) and not request.selection.ids
        if is_sweeping or isinstance(
            request, requests.StopServer | requests.AskStatus | requests.AddSite
        ):
            continue  # these may rightly end job 1, or listen
        with connect(Home(str(busy.home))) as connection:
            channel = Channel(connection, Envelope)
            channel.send(seal(request))
            if not isinstance(request, requests.Wait):
                answered += bool(channel.receive(wait=True))
    assert answered > 900
    if others := busy.json("list", "--all")[1:]:  # a request may have removed the array
        busy("cancel", *(job["id"] for job in others), status=0)


@contextlib.contextmanager
def worker_link(pool):
    invitation = read_invitation(str(pool.home / "join.json"))
    keys = keys_of(invitation)
    with zmq.Context() as context, context.socket(zmq.DEALER) as link:
        link.curve_serverkey, link.curve_publickey = keys.hub_public.encode(), keys.spoke_public
        link.curve_secretkey, link.linger, link.rcvtimeo = keys.spoke_secret.encode(), 0, 60_000
        link.connect(tcp_endpoint(invitation.host, invitation.port))
        yield (
            link,
            lambda message: link.send(msgspec.msgpack.encode(seal(message, invitation.pool))),
        )


def test_a_workers_malformed_or_oversized_message_is_refused(busy):
    with worker_link(busy) as (link, _):
        for junk in (b"", b"\xc1", b"\x91" * 100_000):
            link.send(junk)
            assert b"malformed" in link.recv()
        with link.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            link.send(bytes(MAX_MESSAGE_SIZE + 1), copy=False)
            assert monitor.poll(60_000)
            link.disable_monitor()


def test_a_stranger_at_the_workers_port_is_dropped(busy):
    address = "127.0.0.1", int(busy.status()["address"].rpartition(":")[2])
    for words in (b"GET / HTTP/1.1\r\n\r\n" * 10, b"\xff"):  # the second stops halfway
        with (
            socket.create_connection(address, 60) as stranger,
            contextlib.suppress(ConnectionError),
        ):
            stranger.sendall(words)
            assert busy.show(1)["state"] == "running"
            while stranger.recv(1000):
                pass
    assert len(busy.json("nodes")) == 1


def test_no_message_of_the_right_form_from_a_worker_stops_the_server(busy):
    chance, kinds = random.Random(2), inspect.type_info(orders.FromWorker)
    hello = orders.Hello(NodeOffer("wild", 1, 1), "epoch", 0, orders.Condition(draining=True))
    with worker_link(busy) as (link, send):
        for _ in range(150):
            send(hello)
            for _ in range(10):
                message = absurd(kinds, chance)
                if not isinstance(message, orders.RoutedCall):  # which would write files
                    send(message)
        send(hello)
        for lease, position, memory in permutations((2**64 - 1, 0, 1)):
            ended = Ended(position, Step("wild", usage=Usage(peak_memory=memory)))
            send(orders.Report("wild", 2, lease, (ended,)))
        send(orders.Report("wild", 1, 1, (), final=True))
        link.send(b"")
        while b"A message is malformed: Input data was truncated" not in link.recv():
            pass
    eventually(lambda: [node["state"] for node in busy.json("nodes")].count("up") == 1)


def test_a_report_that_was_not_taken_is_not_acknowledged(busy):
    """As one that was sent to a server that died. The worker would delete the only record."""
    hello = orders.Hello(NodeOffer("late", 1, 1), "epoch", 0, orders.Condition(draining=True))
    with worker_link(busy) as (link, send):
        for message in (orders.Report("late", 9, 77, (), final=True), hello):
            send(message)
        send(orders.Report("late", 9, 78, (), final=True))
        told = iter(lambda: msgspec.msgpack.decode(link.recv())[2], None)
        assert next(one for one in told if "Settled" in str(one))["leases"] == [78]
