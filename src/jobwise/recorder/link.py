"""The tracer's end of the socket.

It never waits for the keeper, who may be stopped, or waiting for the tracer inside a spawn.
"""

import fcntl
import os
import socket

from jobwise.recorder.messages import NEWS_POSTED, Command, Ended, News
from jobwise.transport.framing import Channel, frame

MAX_BACKLOG = 8 << 20


class Link:
    def __init__(self, connection: socket.socket, counters: memoryview) -> None:
        self.counters = counters
        self.commands_read = 0
        self._channel = Channel[Command](connection, Command)
        self._backlog = bytearray()
        # SIGIO then announces both a command and room for the backlog.
        fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)

    def post(self, news: News) -> None:
        if len(self._backlog) > MAX_BACKLOG and isinstance(news, Ended):
            return
        self._backlog += frame(news)
        self.counters[NEWS_POSTED] += 1
        self.flush()

    def flush(self) -> None:
        flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
        try:
            while self._backlog:
                del self._backlog[: self._channel.socket.send(self._backlog, flags)]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()

    def commands(self) -> list[Command]:
        try:
            commands = self._channel.receive()
        except EOFError:  # the keeper's death is an event of its own
            return []
        self.commands_read += len(commands)
        return commands
