"""Runs commands on a job's other nodes for `agent.py`, as ssh would, but inside the job.

Each stream has one piece on its way at a time, so a slow reader holds up its writer and nothing
piles up in a keeper.
"""

import contextlib
import itertools
import marshal
import os
import select
import shlex
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import CannotLaunch
from jobwise.execution.nodes import agent
from jobwise.execution.nodes.messages import Exited, ForSession, HangUp, Piece, Spawn, Taken
from jobwise.execution.setup.mpi import OWN_VARIABLES
from jobwise.model.pool.settings import CHECK_INTERVAL
from jobwise.system.files import listen_again
from jobwise.system.installation import own_file
from jobwise.system.procfs import AGENT_NAME, parse_environment

PIECE_SIZE = 1 << 16

Send = Callable[[ForSession], None]
SessionId = tuple[int, int]


class _Channel:
    """One end: the pipes that it reads and writes, by the number of their stream."""

    def __init__(self, keeper: Keeper, send: Send, number: SessionId, peer: int) -> None:
        self._keeper, self._send, self._id, self.peer = keeper, send, number, peer
        self._pipes: dict[int, int] = {}
        self.agent: socket.socket | None = None

    def add(self, stream: int, fd: int, *, reading: bool) -> None:
        os.set_blocking(fd, False)
        self._pipes[stream] = fd
        if reading:
            self._keeper.watch(fd, partial(self._read, stream))

    def handle(self, message: Piece | Taken) -> None:
        stream = message.stream
        if stream not in self._pipes:
            return
        if isinstance(message, Taken) and message.wants_more:
            self._keeper.watch(self._pipes[stream], partial(self._read, stream))
        elif isinstance(message, Piece) and message.data:
            self._write(stream, message.data)
        else:
            self._close(stream)

    def exit(self, status: int) -> None:
        if self.agent:
            with contextlib.suppress(OSError):
                self.agent.send(bytes([status]), socket.MSG_NOSIGNAL)

    def fail(self, reason: str) -> None:
        with contextlib.suppress(OSError, KeyError):
            os.write(self._pipes[2], f"jobwise: {reason}\n".encode(errors="backslashreplace"))
        self.exit(agent.FAILED)
        self.close()

    def close(self) -> None:
        for stream in list(self._pipes):
            self._close(stream)
        if self.agent:
            self._keeper.unwatch(self.agent.fileno())
            self.agent.close()
            self.agent = None

    def _read(self, stream: int) -> None:
        try:
            data = os.read(self._pipes[stream], PIECE_SIZE)
        except BlockingIOError:
            return
        self._keeper.unwatch(self._pipes[stream])
        self._send(Piece(self.peer, self._id, stream, data))
        if not data:
            self._close(stream)

    def _write(self, stream: int, data: bytes) -> None:
        fd = self._pipes[stream]
        self._keeper.unwatch(fd)
        try:
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(fd, data) :]
        except BrokenPipeError:
            self._close(stream)
            data = b""
        if data:
            self._keeper.watch(fd, partial(self._write, stream, data), select.POLLOUT)
        else:
            self._send(Taken(self.peer, self._id, stream, wants_more=stream in self._pipes))

    def _close(self, stream: int) -> None:
        fd = self._pipes.pop(stream)
        self._keeper.unwatch(fd)
        os.close(fd)


class RemoteShell:
    """One node's end of remote commands. `send` takes a message to its node, even this one."""

    def __init__(
        self,
        keeper: Keeper,
        hosts: Sequence[str],
        node: int,
        send: Send,
        on_refusal: Callable[[str], None],
    ) -> None:
        self._keeper, self._hosts, self._node = keeper, hosts, node
        self._send, self._on_refusal = send, on_refusal
        self._asking: dict[SessionId, _Channel] = {}
        self._serving: dict[SessionId, _Channel] = {}
        self._numbers = itertools.count()
        self._listener = socket.socket(socket.AF_UNIX)
        self.own_variables: dict[bytes, bytes] = {}  # those that differ from node to node

    def open(self, address: str, folder: bytes) -> None:
        """Listen at `address`, and write into `folder` the program that launchers are to call."""
        self._listener.bind(address)
        os.chmod(address, 0o600)
        self._listener.listen(socket.SOMAXCONN)
        self._keeper.watch(self._listener.fileno(), self._accept)
        self._keeper.call_after(CHECK_INTERVAL, self._restore_socket)
        command = shlex.join([sys.executable, "-IS", own_file(agent.__file__), address])
        with open(os.path.join(folder, AGENT_NAME), "wb") as script:
            script.write(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
            os.fchmod(script.fileno(), 0o700)

    def _restore_socket(self) -> None:
        self._keeper.call_after(CHECK_INTERVAL, self._restore_socket)
        with contextlib.suppress(OSError):  # until the worker has made the folder again
            listen_again(self._listener)

    def close(self) -> None:
        self._keeper.cancel_call(self._restore_socket)
        for session in (*self._asking.values(), *self._serving.values()):
            session.close()
        self._keeper.unwatch(self._listener.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._listener.getsockname())
        self._listener.close()

    def lose(self, node: int) -> None:
        for session in self._asking.values():
            if session.peer == node:
                session.fail(f"{self._hosts[node]} is lost.")

    def handle(self, message: ForSession) -> None:
        number = message.session
        match message:
            case Spawn():
                self._spawn(message)
            case Exited() if number in self._asking:
                self._asking[number].exit(message.status)
            case HangUp() if number in self._serving:
                self._serving.pop(number).close()
            case Piece() | Taken():
                # A node can ask itself, so the stream's direction says which end is meant.
                for_server = (message.stream == 0) == isinstance(message, Piece)
                if session := (self._serving if for_server else self._asking).get(number):
                    session.handle(message)

    def _accept(self) -> None:
        connection = self._listener.accept()[0]
        self._keeper.watch(connection.fileno(), partial(self._hear, connection))

    def _hear(self, connection: socket.socket) -> None:
        self._keeper.unwatch(connection.fileno())
        fds = socket.recv_fds(connection, 1, 4)[1]
        if len(fds) != 4:
            connection.close()
            return
        with open(fds[0], "rb") as note:
            note.seek(0)
            host, command, cwd, environ = marshal.load(note)
        number, target = (self._node, next(self._numbers)), self._number_of(host)
        session = _Channel(self._keeper, self._send, number, target or 0)
        session.agent = connection
        for stream, fd in enumerate(fds[1:]):
            os.set_inheritable(fd, False)
            session.add(stream, fd, reading=stream == 0)
        if target is None:
            session.fail(f"{host} is not one of this job's nodes: {', '.join(self._hosts)}.")
            self._on_refusal(host)
            return
        self._asking[number] = session
        self._keeper.watch(connection.fileno(), partial(self._hang_up, number))
        self._send(Spawn(target, number, command, cwd, parse_environment(environ)))

    def _number_of(self, host: str) -> int | None:
        """Launchers drop a domain, or add a user's name."""
        name = host.rpartition("@")[2].lower()
        names = [one.lower() for one in self._hosts]
        short = [one.partition(".")[0] for one in names]
        if name in names:
            return names.index(name)
        if name in ("localhost", "127.0.0.1"):
            return self._node
        stem = name.partition(".")[0]
        return short.index(stem) if stem in short and not stem.isdigit() else None

    def _hang_up(self, number: SessionId) -> None:
        session = self._asking.pop(number)
        session.close()
        self._send(HangUp(session.peer, number))

    def _spawn(self, order: Spawn) -> None:
        asker = order.session[0]
        session = self._serving[order.session] = _Channel(
            self._keeper, self._send, order.session, asker
        )
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        theirs = stdin[0], stdout[1], stderr[1]
        for stream, fd in enumerate((stdin[1], stdout[0], stderr[0])):
            session.add(stream, fd, reading=stream > 0)

        def on_exit(code: int) -> None:
            self._send(Exited(asker, order.session, code if code >= 0 else 128 - code))

        try:
            # With the asker's variables, so that what the script exported reaches every rank.
            own = (os.fsdecode(b"%s=%s" % pair) for pair in self.own_variables.items())
            env = (
                order.env
                | self.own_variables
                | {OWN_VARIABLES: os.fsencode(shlex.join(["export", *own]))}
            )
            self._keeper.spawn_guest(
                (b"/bin/sh", b"-c", order.command), order.cwd, env, theirs, on_exit
            )
        except CannotLaunch as error:
            place = ": ".join(filter(None, (self._hosts[self._node], error.failure.path)))
            os.write(stderr[1], f"jobwise: {place}: {os.strerror(error.failure.errno)}\n".encode())
            on_exit(agent.FAILED)
        finally:
            for fd in theirs:
                os.close(fd)
