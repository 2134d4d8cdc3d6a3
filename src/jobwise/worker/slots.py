"""A node's leases: each with its journal, and the keeper that runs it."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable

import zmq
from msgspec.structs import replace

from jobwise.execution.setup.scratch import remove_scratch, scratch_path
from jobwise.model.errors import PoolUnavailable
from jobwise.model.failure.evidence import Stop
from jobwise.model.job.context import Context
from jobwise.model.pool.journal import Ended, Entry, Returned, Started
from jobwise.model.pool.queue import Lease, Share
from jobwise.model.pool.settings import Home, NodeOffer, Runtime
from jobwise.model.users import User
from jobwise.system.files import folder_for, passage
from jobwise.system.users import acting_as, is_other
from jobwise.transport.framing import BadMessage
from jobwise.transport.orders import Amend, Assign, Report
from jobwise.worker import keepers
from jobwise.worker.journal import Journal, NodeFolder, Opened
from jobwise.worker.protocol import FromKeeper, NodeSite, Restored, Run, mark

# By then the server has most short leases on its own disk, and their journals are gone.
SYNC_DELAY = 0.1
TOUCH_INTERVAL = 60.0
# Keepers cannot start while a package that they need is being installed, or during a clean-up.
START_PATIENCE = 20.0

log = logging.getLogger(__name__)


class Slots:
    def __init__(
        self,
        offer: NodeOffer,
        site: NodeSite,
        folder: NodeFolder,
        poller: zmq.Poller,
        report: Callable[..., None],
    ) -> None:
        self.site = site
        self.epoch = folder.epoch
        self.keepers: dict[int, keepers.KeeperHandle] = {}  # by descriptor
        self._offer, self._folder, self._poller, self._send = offer, folder, poller, report
        self._cores = sorted(os.sched_getaffinity(0))
        self._journals: dict[int, Journal] = {}  # by their first lease
        self._journal_of: dict[int, Journal] = {}  # by each lease that is not settled
        self._unsynced: set[int] = set()
        self.sync_at = math.inf
        self._touched_at = time.monotonic()
        self._closes_at = offer.until and time.monotonic() + offer.until - time.time()
        self._failing_since: dict[int, float] = {}  # by job: its keepers die before they start it

    @property
    def until(self) -> float | None:
        """When a pilot's allocation ends, by the clock as it is now."""
        return self._closes_at and time.time() + self._closes_at - time.monotonic()

    @property
    def _users_files(self) -> Home:
        """A joined worker's own home may be under root's, which nobody else can pass through."""
        return Home(f"{self.site.folder}/files") if self.site.server_host else self.site.files

    def shares(self) -> dict[int, Share | None]:
        """The share of every lease in the journals; None once it has ended."""
        return {
            lease: journal.opened.share if journal.opened and account.unended else None
            for journal in self._journals.values()
            for lease, account in journal.accounts.items()
        }

    @property
    def runs_a_dag(self) -> bool:
        return any(x.opened and x.opened.is_dag and not x.final for x in self._journals.values())

    def files_for(self, user: User | None) -> Home:
        return self._users_files.of_user(user.uid) if user and is_other(user) else self.site.files

    def keeper_of(self, lease: int) -> keepers.KeeperHandle | None:
        if journal := self._journal_of.get(lease) or self._journals.get(lease):
            return next((one for one in self.keepers.values() if one.lease == journal.lease), None)
        return None

    def job_of(self, keeper: keepers.KeeperHandle) -> int:
        journal = self._journals.get(keeper.lease or 0)
        return journal.accounts[lease].job if journal and (lease := journal.current) else 0

    def recover(self) -> None:
        """Take over from an earlier worker."""
        alive = {}
        for path in self._folder.sockets():
            try:
                alive[path] = self._adopt(keepers.KeeperHandle(path))
            except (ConnectionError, FileNotFoundError):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
        for lease in self._folder.leases():
            journal = Journal(self._folder.journal(lease), lease)
            if journal.opened is None:  # no keeper ever heard of it
                journal.remove()
                continue
            self._keep(journal)
            if journal.final:
                continue
            if keeper := alive.get(journal.opened.keeper):
                keeper.lease = lease
                keeper.belong_to(journal.opened.user)
            else:
                self._conclude(lease)
        # An idle one may be older than this installation of jobwise, or about to leave.
        for keeper in alive.values():
            if keeper.lease is None:
                self._drop(keeper)

    def restore(self) -> None:
        """Put back what a clean-up has removed from the node's folder."""
        for keeper in self.keepers.values():
            if not os.path.lexists(keeper.path):
                self._site_for(keeper.user)
                keeper.restore()
        for lease, journal in self._journals.items():
            if journal.restore() and (holder := self.keeper_of(lease)):
                holder.send(Restored())
        self._folder.keep_epoch()
        if time.monotonic() > self._touched_at + TOUCH_INTERVAL:
            self._touched_at = time.monotonic()
            for journal in self._journals.values():
                journal.touch()
            for job, since in list(self._failing_since.items()):
                if since + TOUCH_INTERVAL < self._touched_at:
                    del self._failing_since[job]

    def start(self, assignment: Assign) -> None:
        lease, name = assignment.lease, self._offer.name
        if lease.id in self._journal_of or lease.id in self._journals:
            return
        place, share = next(entry for entry in enumerate(lease.shares) if entry[1].node == name)
        user, submitter = assignment.user, assignment.spec.submitter
        try:
            with acting_as(user):
                scratch = scratch_path(assignment.spec.env)
            site, keeper = self._site_for(user), self._idle_keeper(user, submitter)
            where = keeper.path, self.epoch, scratch, share, place
            is_dag = bool(assignment.spec.dag)
            followers = {one.lease.id: one.lease.job for one in assignment.followers}
            opened = Opened(lease.job, tuple(lease.tasks), *where, user, is_dag, followers)
            self._keep(journal := Journal(self._folder.journal(lease.id), lease.id, opened))
        except (OSError, PoolUnavailable) as error:
            log.exception("Cannot start job %d", lease.job)
            returned = Returned(tuple(lease.tasks), f"{name} could not start it ({error})")
            self._send(Report(name, lease.job, lease.id, (returned,), final=True))
            for other in (one.lease for one in assignment.followers):
                self._send(Report(name, other.job, other.id, (Returned((0,)),), final=True))
            return
        # More slots than CPUs share the CPUs in turn.
        cores = tuple(sorted({self._cores[slot % len(self._cores)] for slot in share.slots}))
        if not (user or self.site.server_host):
            cores = keepers.within_submitters_cpus(cores, self._cores, submitter)
        cards = tuple(card for card in self._offer.gpus if card.id in share.cards)
        if until := self.until:
            assignment = _ending_by(assignment, until)
            # Where the site binds nothing, our first cores would be every pilot's first cores.
            cores = tuple(self._cores) if len(self._cores) > self._offer.cpus else cores
        keeper.lease = lease.id
        keeper.send(Run(assignment, place, site, journal.path, scratch, cores, cards))

    def _site_for(self, user: User | None) -> NodeSite:
        """Another user's keeper gets folders of its own, and a way through ours to its journal."""
        site = self.site
        if user is None or not is_other(user):
            return site
        runtime = os.path.dirname(site.folder)
        for folder in (os.path.dirname(runtime), runtime):
            passage(folder)
        passage(self._users_files.path)
        return replace(
            site,
            files=Home(folder_for(user.uid, self.files_for(user).path)),
            folder=folder_for(user.uid, f"{site.folder}/{user.uid:x}"),
        )

    def _idle_keeper(self, user: User | None, submitter: Context) -> keepers.KeeperHandle:
        runtime = Runtime(os.path.dirname(self.site.folder))
        lineage = keepers.Lineage() if is_other(user) else keepers.lineage_for(submitter, runtime)
        idle = [keeper for keeper in self.keepers.values() if keeper.lease is None]
        if own := next((one for one in idle if (one.user, one.lineage) == (user, lineage)), None):
            return own
        if idle and len(self.keepers) >= self._offer.cpus:
            self._drop(idle[0])
        path = self._folder.new_socket_path()
        return self._adopt(keepers.KeeperHandle.start(path, self._offer.name, user, lineage))

    def cancel_all(self, stop: Stop) -> None:
        for journal in self._journals.values():
            if keeper := self.keeper_of(journal.lease):
                # The last first, or each would start as the one before it is stopped.
                for lease, its in reversed(journal.accounts.items()):
                    if its.unended:
                        keeper.send(Amend(Lease.to_cancel(lease, its.job, its.unended, stop)))

    def hear(self, keeper: keepers.KeeperHandle) -> list[FromKeeper]:
        try:
            return keeper.channel.receive()
        except (EOFError, BadMessage):
            self._drop(keeper)
            if keeper.lease is not None:
                self._conclude(keeper.lease)
            keeper.lease = None
            return []

    def pass_on(self, keeper: keepers.KeeperHandle) -> None:
        """Report what is new in its journal."""
        if keeper.lease is not None:
            self._report_news(keeper.lease)
            if self._journals[keeper.lease].final:
                keeper.lease = None

    def report_everything(self) -> None:
        for journal in self._journals.values():
            self._report(journal, {lease: its.entries for lease, its in journal.accounts.items()})

    def sync(self) -> None:
        for lease in self._unsynced & self._journals.keys():
            self._journals[lease].sync()
        self._unsynced, self.sync_at = set(), math.inf

    def settle(self, lease: int) -> None:
        if (journal := self._journal_of.get(lease)) and not journal.accounts[lease].unended:
            del self._journal_of[lease], journal.accounts[lease]
            if not journal.accounts:
                self._journals.pop(journal.lease).remove()

    def _keep(self, journal: Journal) -> None:
        self._journals[journal.lease] = journal
        self._journal_of |= dict.fromkeys(journal.accounts, journal)

    def _report_news(self, lease: int) -> None:
        journal = self._journals[lease]
        if news := journal.read():
            self._report(journal, news)
            self._unsynced.add(lease)
            self.sync_at = min(self.sync_at, time.monotonic() + SYNC_DELAY)

    def _conclude(self, lease: int) -> None:
        self._report_news(lease)
        journal = self._journals[lease]
        if journal.opened and (current := journal.current):
            job, user = journal.accounts[current].job, journal.opened.user
            log.warning("The keeper of job %d has died", job)
            keepers.kill_orphans(
                mark(self.site.pool, current, journal.opened.place), journal.command, user
            )
            with acting_as(user), contextlib.suppress(OSError):
                remove_scratch(journal.opened.scratch)
            since = self._failing_since.setdefault(job, time.monotonic())
            is_fault = time.monotonic() > since + START_PATIENCE
            journal.conclude(self._offer.name, self.epoch, is_fault=is_fault)
            self._report_news(lease)

    def _report(self, journal: Journal, news: dict[int, list[Entry]]) -> None:
        name, accounts = self._offer.name, journal.accounts
        self._send(
            *(
                Report(name, accounts[x].job, x, _needed(entries), final=not accounts[x].unended)
                for x, entries in news.items()
            )
        )

    def _adopt(self, keeper: keepers.KeeperHandle) -> keepers.KeeperHandle:
        self.keepers[keeper.channel.fileno()] = keeper
        self._poller.register(keeper.channel.fileno(), zmq.POLLIN)
        return keeper

    def _drop(self, keeper: keepers.KeeperHandle) -> None:
        self._poller.unregister(keeper.channel.fileno())
        del self.keepers[keeper.channel.fileno()]
        keeper.forget()


def _needed(entries: list[Entry]) -> tuple[Entry, ...]:
    """Without each start that its task's end, which comes next, tells of as well."""
    return tuple(
        one
        for one, later in zip(entries, [*entries[1:], None], strict=False)
        if not (isinstance(one, Started) and isinstance(later, Ended) and later.step.started_at)
    )


def _ending_by(assignment: Assign, until: float) -> Assign:
    """In a pilot, a job with no time limit has the allocation's."""
    spec = assignment.spec
    assignment = replace(
        assignment, followers=tuple(_ending_by(one, until) for one in assignment.followers)
    )
    if spec.resources.time_limit:
        return assignment
    resources = replace(spec.resources, time_limit=max(round(until - time.time()), 1))
    return replace(assignment, spec=replace(spec, resources=resources))
