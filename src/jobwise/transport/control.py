"""How `jobwise worker` reaches a worker on its own machine: one question for each connection."""

import contextlib
import glob
import os
import socket
from collections.abc import Callable
from typing import Self

from jobwise.model.base import Value
from jobwise.system.files import listen_again
from jobwise.transport.framing import BadMessage, Channel
from jobwise.transport.orders import Drain, Leave

PATIENCE = 5.0
_NAME = "control"


class WorkerState(Value, frozen=True):
    name: str
    home: str
    pid: int
    running: int
    cards: tuple[str, ...] = ()


class _Order(Value, frozen=True):
    order: Drain | Leave | None = None


class Control:
    def __init__(self, node_folder: str) -> None:
        self._path = f"{node_folder}/{_NAME}"
        self._listener = socket.socket(socket.AF_UNIX)

    def __enter__(self) -> Self:
        self._unlink()
        self._listener.bind(self._path)
        self._listener.listen()
        return self

    def __exit__(self, *_: object) -> None:
        self._unlink()
        self._listener.close()

    def restore(self) -> None:
        listen_again(self._listener)

    def fileno(self) -> int:
        return self._listener.fileno()

    def serve(self, obey: Callable[[Drain | Leave | None], WorkerState]) -> None:
        with (
            contextlib.suppress(OSError, EOFError, BadMessage),
            self._listener.accept()[0] as asker,
        ):
            asker.settimeout(PATIENCE)
            channel = Channel[_Order](asker, _Order)
            for question in channel.receive(wait=True):
                channel.send(obey(question.order))

    def _unlink(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)


def tell_worker(node_folder: str, order: Drain | Leave | None = None) -> WorkerState | None:
    """Asks a worker on this machine. None if no worker is there."""
    with contextlib.suppress(OSError, EOFError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(f"{node_folder}/{_NAME}")
        channel = Channel[WorkerState](connection, WorkerState)
        channel.send(_Order(order))
        return next(iter(channel.receive(wait=True)), None)
    return None


def workers_under(runtime_base: str) -> dict[str, WorkerState]:
    """The workers that run under a folder, by their own folders."""
    folders = map(os.path.dirname, glob.glob(f"{glob.escape(runtime_base)}/*/*/{_NAME}"))
    return {folder: state for folder in folders if (state := tell_worker(folder))}
