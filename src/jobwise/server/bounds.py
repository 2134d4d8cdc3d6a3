"""What one owner may have in the pool. At a bound, that owner's new work is refused."""

from collections import defaultdict
from collections.abc import Mapping

from jobwise.model.errors import InvalidRequest
from jobwise.model.queue import Credentials, Job
from jobwise.model.settings import Home
from jobwise.model.units import format_size
from jobwise.store.history import History
from jobwise.system.disk import Measurement, bound, scarce_room

MAX_UNFINISHED = 200_000  # one user's jobs in a shared pool; the server has each in memory


class Bounds:
    def __init__(self, history: History, home: Home, *, is_shared: bool) -> None:
        self._history, self._home, self._is_shared = history, home, is_shared
        self.files = defaultdict[int, Measurement](Measurement)  # by uid, in the pool's folder
        self.refused: set[Credentials] = set()  # their files are to be measured again
        self._uncounted: dict[int, int] = {}  # by uid: jobs to admit before the next count

    def kept_by(self, owner: Credentials) -> int:
        return self._history.size_of(owner.user) + self.files[owner.uid].size

    def check_disk(self, owner: Credentials, more: int = 0) -> None:
        free = scarce_room(self._home.path)
        if free is not None and (kept := self.kept_by(owner) + more) > bound(free):
            self.refused.add(owner)
            raise InvalidRequest(
                f"{owner.user}'s jobs {'would take' if more else 'take'} {format_size(kept)} of the"
                f" pool's disk, which has {format_size(free)} left.",
                "Delete some with `jobwise clean`, as in `jobwise clean --state completed`, or make"
                f" room on the disk of {self._home.path}.",
            )

    def check_queue(self, owner: Credentials, queue: Mapping[int, Job], more: int) -> None:
        if not self._is_shared:
            return
        if self._uncounted.get(owner.uid, 0) < more:
            own = sum(job.owner.uid == owner.uid and not job.finished for job in queue.values())
            self._uncounted[owner.uid] = MAX_UNFINISHED - own
        if self._uncounted[owner.uid] < more:
            raise InvalidRequest(
                f"{owner.user} may have {MAX_UNFINISHED:,} unfinished jobs in this pool.",
                "Wait for some, or cancel them. An array counts as one job.",
            )
        self._uncounted[owner.uid] -= more
