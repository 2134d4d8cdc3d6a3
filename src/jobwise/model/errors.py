"""Errors that reach users: each names its cause and, where there is one, the next step."""


class JobwiseError(Exception):
    """Something that jobwise was asked to do could not be done."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class InvalidRequest(JobwiseError, ValueError):
    """A wrong call or unusable input."""


class UnknownJob(InvalidRequest):
    """No job in the pool has that id."""


class NoRoom(InvalidRequest):
    """Its owner is at a bound of the pool's disk or queue, so the same request may pass later."""


class PoolUnavailable(JobwiseError):
    """The pool's server cannot be started, reached or written to."""


KILL_HINT = "End that jobwise-server process with `kill`; running jobs are not affected."
