"""Puts calls through to a node or to a clerk, and sees that each gets an answer."""

import contextlib
import math
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import zmq

from jobwise.model.users import User
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.nodes import Nodes
from jobwise.system import users
from jobwise.system.interpreter import own_command
from jobwise.transport.calls import Answer, Failed, Question, Result, RoutedCall, new_ticket
from jobwise.transport.framing import BadMessage, Channel

NODE_PATIENCE = 60.0
MAX_IDLE_CLERKS = 4


@dataclass(slots=True, eq=False)
class _Clerk:
    channel: Channel[Answer]
    process: subprocess.Popen[bytes]


class _Pending(NamedTuple):
    callee: str | _Clerk | None  # a node's name; None: no clerk could be started
    peer: bytes | None  # the connection that it went out on
    deadline: float
    on_result: Callable[[Result], None]


class CallRouter:
    def __init__(self, pool: PoolState, nodes: Nodes, poller: zmq.Poller) -> None:
        self._pool, self._nodes, self._poller = pool, nodes, poller
        self._pending: dict[int, _Pending] = {}
        self._clerks: dict[User | None, _Clerk] = {}  # each runs as that user

    @property
    def due(self) -> float:
        return min((call.deadline for call in self._pending.values()), default=math.inf)

    def call_node(
        self,
        node: str,
        question: Question,
        on_result: Callable[[Result], None],
        user: User | None = None,
    ) -> None:
        joined, ticket = self._nodes.joined.get(node), new_ticket()
        deadline = time.monotonic() + (NODE_PATIENCE if joined else 0)
        self._pending[ticket] = _Pending(node, joined.peer if joined else None, deadline, on_result)
        self._nodes.send([(node, RoutedCall(ticket, question, user))])

    def call_clerk(
        self,
        user: User | None,
        question: Question,
        on_result: Callable[[Result], None],
        ticket: int | None = None,
    ) -> None:
        ticket = ticket or new_ticket()
        self._pending[ticket] = _Pending(None, None, 0, on_result)
        try:
            clerk = self._clerks.get(user) or self._start_clerk(user)
            self._pending[ticket] = _Pending(clerk, None, math.inf, on_result)
            clerk.channel.send(RoutedCall(ticket, question))
        except (OSError, BadMessage):
            self._dismiss(user)

    def answered(self, answer: Answer) -> None:
        if call := self._pending.pop(answer.ticket, None):
            call.on_result(answer.result)

    def follow_up(self) -> None:
        for user, clerk in list(self._clerks.items()):
            try:
                for answer in clerk.channel.receive():
                    self.answered(answer)
            except (EOFError, BadMessage):
                self._dismiss(user)
        for ticket, call in list(self._pending.items()):
            if isinstance(call.callee, str):
                joined = self._nodes.joined.get(call.callee)
                name, is_cut_off = call.callee, not joined or joined.peer != call.peer
            else:
                name, is_cut_off = "the clerk", call.callee not in self._clerks.values()
            if is_cut_off or call.deadline <= time.monotonic():
                self.answered(Answer(ticket, Failed(f"{name} is out of reach", again=True)))

    def close(self) -> None:
        clerks = list(self._clerks.values())
        for user in list(self._clerks):
            self._dismiss(user)
        for clerk in clerks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                clerk.process.wait(1)

    def _dismiss(self, user: User | None) -> None:
        if clerk := self._clerks.pop(user, None):
            self._poller.unregister(clerk.channel.fileno())
            clerk.channel.close()
            threading.Thread(target=clerk.process.wait, daemon=True).start()

    def _start_clerk(self, user: User | None) -> _Clerk:
        busy = {call.callee for call in self._pending.values()}
        for idle in [one for one, its in self._clerks.items() if its not in busy][
            :-MAX_IDLE_CLERKS
        ]:
            self._dismiss(idle)
        ours, theirs = socket.socketpair()
        with theirs:
            spools, fd = self._pool.files_for(user).spools, theirs.fileno()
            command = own_command("jobwise.server.clerk.process", str(fd), spools)
            process = users.start_as(user, command, fd, self._pool.home.path)
        self._clerks[user] = clerk = _Clerk(Channel[Answer](ours, Answer), process)
        if user:
            clerk.channel.limit_sending(users.PATIENCE)
        self._poller.register(ours.fileno(), zmq.POLLIN)
        return clerk
