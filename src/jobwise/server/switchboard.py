"""Puts calls through to a node or to the clerk, and sees that each gets an answer."""

import contextlib
import math
import socket
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

import zmq

from jobwise.model.settings import Home
from jobwise.server.nodes import Nodes
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.calls import Answer, Call, Failed, Question, Result, new_ticket
from jobwise.transport.framing import Channel

NODE_PATIENCE = 60.0


class _Pending(NamedTuple):
    node: str | None
    peer: bytes | None  # the connection that it went out on
    deadline: float
    on_result: Callable[[Result], None]


class Switchboard:
    def __init__(self, nodes: Nodes, home: Home, poller: zmq.Poller) -> None:
        self._nodes, self._home, self._poller = nodes, home, poller
        self._pending: dict[int, _Pending] = {}
        self._clerk: Channel[Answer] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def due(self) -> float:
        return min((call.deadline for call in self._pending.values()), default=math.inf)

    def call_node(self, node: str, question: Question, on_result: Callable[[Result], None]) -> None:
        joined, ticket = self._nodes.joined.get(node), new_ticket()
        deadline = time.monotonic() + (NODE_PATIENCE if joined else 0)
        self._pending[ticket] = _Pending(node, joined.peer if joined else None, deadline, on_result)
        self._nodes.send([(node, Call(ticket, question))])

    def call_clerk(
        self, question: Question, on_result: Callable[[Result], None], ticket: int | None = None
    ) -> None:
        ticket = ticket or new_ticket()
        self._pending[ticket] = _Pending(None, None, math.inf, on_result)
        try:
            (self._clerk or self._start_clerk()).send(Call(ticket, question))
        except OSError:
            self._pending[ticket] = self._pending[ticket]._replace(deadline=0)

    def answered(self, answer: Answer) -> None:
        if call := self._pending.pop(answer.ticket, None):
            call.on_result(answer.result)

    def follow_up(self) -> None:
        try:
            for answer in self._clerk.receive() if self._clerk else ():
                self.answered(answer)
        except EOFError:
            self.close()
        for ticket, call in list(self._pending.items()):
            joined = self._nodes.joined.get(call.node or "")
            is_cut_off = (not joined or joined.peer != call.peer) if call.node else not self._clerk
            if is_cut_off or call.deadline <= time.monotonic():
                self.answered(
                    Answer(
                        ticket, Failed(f"{call.node or 'the clerk'} is out of reach", again=True)
                    )
                )

    def close(self) -> None:
        if self._clerk and self._process:
            self._poller.unregister(self._clerk.fileno())
            self._clerk.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._clerk = None

    def _start_clerk(self) -> Channel[Answer]:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                own_command(
                    "jobwise.server.clerk_process", str(theirs.fileno()), self._home.spools
                ),
                env=own_environment(),
                pass_fds=[theirs.fileno()],
            )
        self._clerk = Channel[Answer](ours, Answer)
        self._poller.register(ours.fileno(), zmq.POLLIN)
        return self._clerk
