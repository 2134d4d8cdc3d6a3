"""One user's load on the server costs that user."""

import contextlib
import subprocess
import sys

import zmq
from support.machine import eventually
from support.users import ADA, BOB, becoming

from jobwise.server.connections import Connections

CLIENTS = """
import socket, sys
from jobwise.transport.framing import seal
from jobwise.transport.framing import frame
from jobwise.transport.requests import ListNodes
held = [socket.socket(socket.AF_UNIX) for _ in range(%d)]
for connection in held:
    connection.connect(%r)
    connection.sendall(frame(seal(ListNodes())))
print(flush=True)
sys.stdin.read()
"""


def test_many_commands_of_one_user_get_no_more_turns_than_anothers_one(lab):
    path, poller = str(lab.root / "socket"), zmq.Poller()
    connections = Connections(path, poller, is_shared=True)
    with contextlib.ExitStack() as stack:
        stack.callback(connections.close)
        for uid, count in ((BOB, 30), (ADA, 1)):
            command = [*becoming(uid), sys.executable, "-c", CLIENTS % (count, path)]
            clients = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(clients).stdout.readline()
        turns = []
        while sum(map(len, turns)) < 31:
            if asked := connections.receive(dict(poller.poll(0))):
                turns.append(sorted(connection.uid for connection, _ in asked))
    assert turns == [[ADA, BOB]] + [[BOB]] * 29


def test_a_job_runs_while_another_user_lists_ten_million_tasks(lab):
    lab.bob.submit("--hold", "--array", "1-10000000", "--", "true")
    with open(lab.root / "list.csv", "w") as file:
        listing = lab.bob.spawn("list", 1, "--all", "--csv", stdout=file)
    eventually(lambda: (lab.root / "list.csv").stat().st_size)
    assert lab.ada("run", "--", "echo", "mine", status=0).stdout == "mine\n"
    assert listing.poll() is None
