"""What a worker and its keepers tell each other. Outcomes travel by the journal, not by this."""

from jobwise.model.base import Value
from jobwise.model.settings import Home
from jobwise.transport.orders import Amend, Assign, Inspect, Inspected


class Run(Value, frozen=True, tag=True):
    assignment: Assign
    home: Home
    journal: str
    scratch: bytes
    cpus: tuple[int, ...]
    mark: bytes


class Nudge(Value, frozen=True, tag=True):
    """The journal has news."""


ToKeeper = Run | Amend | Inspect
FromKeeper = Nudge | Inspected

# In every process of a lease, so that they can be found should their keeper be killed.
MARK_VARIABLE = b"JOBWISE_LEASE"
