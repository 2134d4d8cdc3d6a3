"""Unix sockets whose files a clean-up of the runtime folder may remove."""

import os
import socket


def listening_at(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def listen_again(listener: socket.socket) -> None:
    """If its file has gone, make a new one. The descriptor keeps its number, for `poll`."""
    if not os.path.lexists(path := listener.getsockname()):
        with listening_at(path) as fresh:
            os.dup2(fresh.fileno(), listener.fileno(), inheritable=False)
