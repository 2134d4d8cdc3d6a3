"""Who asks, and on whose behalf a process runs."""

from jobwise.model.base import Value


class User(Value, frozen=True):
    """A client's user, as the kernel described it. Nothing here is the client's own word."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    hard_limits: tuple[tuple[str, int], ...] = ()  # those that are not unlimited
