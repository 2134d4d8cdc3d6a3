"""Remembers which of a job's variables are only jobwise's defaults for it.

A job that is submitted from inside it then gets its own, and `why` does not call them differences.
"""

from collections.abc import Mapping

_RECORD = b"JOBWISE_DEFAULTS"

Variables = dict[bytes, bytes]


def with_defaults(env: Variables, defaults: Variables) -> Variables:
    used = {name: value for name, value in defaults.items() if name not in env}
    return env | used | {_RECORD: b" ".join(b"%s=%s" % pair for pair in used.items())}


def defaults_in(env: Mapping[bytes, bytes]) -> set[bytes]:
    """The names of those that nobody has changed since."""
    entries = (entry.partition(b"=") for entry in env.get(_RECORD, b"").split())
    return {name for name, _, value in entries if env.get(name) == value}


def without_defaults(env: Mapping[bytes, bytes]) -> Variables:
    ours = {_RECORD, *defaults_in(env)}
    return {name: value for name, value in env.items() if name not in ours}
