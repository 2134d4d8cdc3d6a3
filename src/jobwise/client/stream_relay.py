"""Carries `run`'s streams to and from tasks on other machines, by way of the server."""

import contextlib
import os
import queue
import select
import threading
import time

from jobwise.client.pool import Pool
from jobwise.client.stream_server import StreamServer
from jobwise.model.errors import JobwiseError
from jobwise.transport import requests
from jobwise.transport.calls import CHUNK, Exchange, Exchanged

LOOK_INTERVAL = 0.1
QUIET_PAUSE = 0.03


class StreamRelay:
    def __init__(self, pool: Pool, job: int, source: StreamServer) -> None:
        self._pool, self._job, self._source = pool, job, source
        self._running: set[requests.RemoteAttempt] = set()
        self._output: queue.Queue[tuple[int, bytes]] = queue.Queue()
        self._deaf: set[int] = set()
        self.failure: OSError | None = None  # of a write, other than to a reader that has gone
        for work in (self._look, self._write):
            threading.Thread(target=work, daemon=True).start()

    def flush(self) -> None:
        self._output.join()

    def _look(self) -> None:
        while True:
            with contextlib.suppress(
                JobwiseError
            ):  # the main thread sees to a server that has gone
                found = self._pool.ask_if_running(
                    requests.LocateAttempts(self._job), requests.RemoteAttempts
                )
                before, self._running = (
                    self._running,
                    set(found.attempts) if found else self._running,
                )
                for attempt in self._running - before:
                    threading.Thread(target=self._carry, args=[attempt], daemon=True).start()
            time.sleep(LOOK_INTERVAL)

    def _carry(self, attempt: requests.RemoteAttempt) -> None:
        stdin = self._source.input()
        unsent: bytes | None = b""
        turn = 0
        while attempt in self._running:
            if unsent == b"" and _has_input(stdin, 0):
                unsent = _read(stdin)
            deaf = 1 in self._deaf, 2 in self._deaf
            # A slow reader holds the job up, while these turns show that we are still here.
            question = Exchange(
                attempt.lease, attempt.position, turn, unsent, deaf, self._output.empty()
            )
            while (
                not (answer := self._exchange(attempt.node, question)) and attempt in self._running
            ):
                time.sleep(LOOK_INTERVAL)
            if answer:
                turn, unsent = turn + 1, unsent and unsent[answer.taken :]
                for piece in ((1, answer.stdout), (2, answer.stderr)):
                    if piece[1]:
                        self._output.put(piece)
                if not (answer.taken or answer.stdout or answer.stderr):
                    pause = QUIET_PAUSE if question.wants_output else QUIET_PAUSE / 10
                    if unsent == b"":
                        _has_input(stdin, pause)  # a key goes out at once
                    else:
                        time.sleep(pause)

    def _exchange(self, node: str, question: Exchange) -> Exchanged | None:
        with contextlib.suppress(JobwiseError):
            reply = self._pool.ask_if_running(requests.Forward(node, question), requests.Forwarded)
            if reply and isinstance(reply.result, Exchanged):
                return reply.result
        return None

    def _write(self) -> None:
        while True:
            stream, data = self._output.get()
            try:
                while data:
                    data = data[os.write(self._source.streams[stream], data) :]
            except OSError as error:
                self._deaf.add(stream)
                if not isinstance(error, BrokenPipeError):
                    self.failure = error
            self._output.task_done()


def _has_input(fd: int, patience: float) -> bool:
    return bool(select.select([fd], [], [], patience)[0])


def _read(fd: int) -> bytes | None:
    """None at the end."""
    try:
        return os.read(fd, CHUNK) or None
    except BlockingIOError:
        return b""
    except OSError:
        return None
