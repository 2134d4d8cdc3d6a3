"""Asks sites for allocations while jobs wait, and gives them back when none does."""

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.job.gpu import Gpu
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.sites import Pilot, Pilots, Site, SiteEntry, SiteStatus
from jobwise.model.text import counted
from jobwise.model.units import MAX_SIZE, format_duration, format_size
from jobwise.model.users import User
from jobwise.scheduler.effects import Effects
from jobwise.server.call_router import CallRouter
from jobwise.server.duties.duty import Duty
from jobwise.server.duties.queries import QueryRation
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.nodes import Nodes
from jobwise.transport import calls
from jobwise.transport.worker_settings import PilotTicket

REVIEW_INTERVAL = 0.5
MIN_LOOK_INTERVAL, MAX_LOOK_INTERVAL = 1.0, 60.0
FIRST_BACK_OFF, MAX_BACK_OFF = 10.0, 3600.0
STOP_PATIENCE = 20.0

log = logging.getLogger(__name__)

Key = tuple[int, str]  # an owner and a site


@dataclass(slots=True)
class _Supply:
    """How things stand with one site. The next server starts afresh, but for the pilots."""

    pilots: dict[str, Pilot] = field(default_factory=dict)
    is_asking: bool = False
    look_at: float = 0
    look_interval: float = MIN_LOOK_INTERVAL
    queried_at: float = -math.inf
    failures: int = 0  # since a pilot last ran a job
    is_in_doubt: bool = False  # none has joined since one failed
    retry_at: float = 0
    failure: str | None = None
    remark: str | None = None  # on a pilot that waits
    wanted_at: float = field(default_factory=time.monotonic)
    # The most that its pilots have had, which may be less than was asked for.
    memory: int = 0
    length: float = 0


class PilotDuty(Duty):
    def __init__(
        self, pool: PoolState, nodes: Nodes, router: CallRouter, ration: QueryRation
    ) -> None:
        super().__init__()
        self._ration = ration
        self._pool, self._nodes, self._router = pool, nodes, router
        self._tables = pool.store.sites
        self._supplies: dict[Key, _Supply] = {}
        self._busy_at: dict[str, float] = {}  # by pilot
        self._unused: dict[str, _Supply] = {}  # by pilot, until it gets its first job
        self._review_at = 0.0
        self._stop_by = math.inf
        self.reset()

    @property
    def due(self) -> float:
        return min(super().due, self._review_at if self.needs_the_server else math.inf)

    @property
    def is_in_the_middle(self) -> bool:
        is_out = any(one.pilots for one in self._supplies.values())
        return bool(self.results) or (is_out and time.monotonic() < self._stop_by < math.inf)

    @property
    def needs_the_server(self) -> bool:
        return any(one.pilots or self._demand(key) for key, one in self._supplies.items())

    def add(self, uid: int, user: User | None, entry: SiteEntry) -> None:
        if entry.site.pilots:
            self._nodes.listen(entry.listen)  # now, so that a bad address is refused
        self._tables.add(uid, user, entry)
        if supply := self._supplies.get((uid, entry.site.name)):
            supply.failures, supply.is_in_doubt, supply.retry_at, supply.failure = 0, False, 0, None
            supply.memory = supply.length = 0
        self._load_sites()

    def remove(self, uid: int, name: str) -> None:
        """Removes a site. Its pilots finish what they are running."""
        if (uid, name) not in self._entries:
            raise InvalidRequest(f"There is no site named {name}.", "`jobwise site list` has them.")
        self._tables.remove(uid, name)
        self._load_sites()

    def stop(self) -> None:
        self._stop_by, self._review_at = min(self._stop_by, time.monotonic() + STOP_PATIENCE), 0

    def statuses(self, uid: int) -> tuple[SiteStatus, ...]:
        found = []
        for key, (entry, _) in self._entries.items():
            if key[0] == uid:
                supply = self._supplies.get(key, _Supply())
                here = self._nodes.joined  # `_review` may not have noted the latest
                running = sum(p.joined or p.name in here for p in supply.pilots.values())
                waiting, remark = len(supply.pilots) - running, supply.failure or supply.remark
                found.append(SiteStatus(entry.site, waiting, running, remark))
        return tuple(found)

    def notes(self, uid: int) -> tuple[str, ...]:
        """What to say of pilots to a waiting job of that user's."""
        notes = []
        for status in self.statuses(uid):
            name, size = status.site.name, status.site.pilots
            supply = self._supplies.get((uid, name), _Supply())
            if supply.failure:
                pause = format_duration(max(round(supply.retry_at - time.monotonic()), 1))
                notes.append(f"A pilot at {name} failed: {supply.failure.rstrip('.')}.")
                notes += [] if status.waiting else [f"The next is asked for in {pause}."]
            if status.waiting:
                why = f": {supply.remark.rstrip('.')}" if supply.remark else ""
                notes.append(f"Waiting at {name}: {counted(status.waiting, 'pilot')}{why}.")
            elif size and status.running >= size.most:
                notes.append(f"{name} already runs the {counted(size.most, 'pilot')} it may have.")
        return tuple(notes)

    def note(self, effects: Effects) -> None:
        if self._nodes.pilots:
            for _, node in effects.assign:
                if supply := self._unused.pop(node, None):
                    supply.failures = 0
                if node in self._busy_at:
                    self._busy_at[node] = time.monotonic()

    def reset(self) -> None:
        for supply in self._supplies.values():
            supply.pilots.clear()
        self._nodes.pilots.clear()
        self._load_sites()
        for pilot in self._tables.pilots().values():
            self._track(pilot)
            if pilot.receipt is None:  # if the site did take it, it will be turned away
                self.results.append((None, partial(self._forget, pilot)))

    def send(self) -> None:
        if self._review_at <= time.monotonic() and self.needs_the_server:
            self._review_at = time.monotonic() + REVIEW_INTERVAL
            self.results += [(None, partial(self._review, key)) for key in self._supplies]
        for key, supply in self._supplies.items():
            if not supply.is_asking:
                self._ask(key, supply)

    def _load_sites(self) -> None:
        self._entries = self._tables.entries()
        pilot_kinds = {}
        for key, (entry, _) in self._entries.items():
            if size := entry.site.pilots:
                supply = self._supplies.setdefault(key, _Supply())
                pilot_kinds[str(key)] = _offer(key, size, supply), supply.length or size.time_limit
        self._pool.scheduler.set_pilot_kinds(pilot_kinds)

    def _size(self, key: Key) -> Pilots | None:
        is_open = key in self._entries and self._stop_by == math.inf
        return self._entries[key][0].site.pilots if is_open else None

    def _demand(self, key: Key) -> int:
        size = self._size(key)
        return self._pool.scheduler.demand(str(key), size.most) if size else 0

    def _track(self, pilot: Pilot) -> None:
        key = pilot.uid, pilot.entry.site.name
        self._supplies.setdefault(key, _Supply()).pilots[pilot.name] = pilot
        self._nodes.pilots[pilot.name] = pilot.uid
        try:
            self._nodes.listen(pilot.entry.listen).invite(pilot.name)
        except JobwiseError as error:
            self.results.append((None, partial(self._forget, pilot, error.message)))

    def _review(self, key: Key) -> None:
        supply, size, now = self._supplies[key], self._size(key), time.monotonic()
        for pilot in supply.pilots.values():
            if pilot.name in self._nodes.joined and not pilot.joined:
                self._welcome(key, pilot)
        demand, cluster = self._demand(key), self._pool.scheduler.cluster
        supply.wanted_at = now if demand else supply.wanted_at
        waiting = 0
        for pilot in supply.pilots.values():
            patience = size.idle_seconds if size else 0
            if pilot.joined:
                is_busy = bool(cluster.node(pilot.name).shares)
                if is_busy or pilot.name not in self._busy_at:
                    self._busy_at[pilot.name] = now
                if pilot.name in self._nodes.joined and not size:
                    self._nodes.drain_pilot(pilot.name)
                is_spare = not is_busy and now - self._busy_at[pilot.name] >= patience
            else:
                is_needless = now - supply.wanted_at >= min(patience, FIRST_BACK_OFF) and not demand
                is_spare = is_needless or not self._is_current(key, pilot)
                waiting += not pilot.unwanted
            if is_spare and not pilot.unwanted:
                pilot.unwanted, supply.look_at, supply.look_interval = True, 0, MIN_LOOK_INTERVAL
                self._tables.save_pilot(pilot)
                if demand and pilot.joined and pilot.name in self._unused:
                    self._back_off(pilot, _of_no_use(cluster.node(pilot.name).offer))
            if pilot.unwanted:
                self._nodes.dismiss(pilot.name)
        if size and supply.retry_at <= now:
            wanted = min(demand, 1) if supply.is_in_doubt else demand
            for _ in range(min(wanted - waiting, size.most - len(supply.pilots))):
                self._add_pilot(key)

    def _is_current(self, key: Key, pilot: Pilot) -> bool:
        """It was asked for as one would be now."""
        site = self._entries[key][0].site if key in self._entries else None
        return site is not None and _request_of(site) == _request_of(pilot.entry.site)

    def _welcome(self, key: Key, pilot: Pilot) -> None:
        supply, node = self._supplies[key], self._pool.scheduler.cluster.node(pilot.name)
        pilot.joined, supply.is_in_doubt, supply.failure = True, False, None
        self._tables.save_pilot(pilot)
        if node.offer and self._is_current(key, pilot):
            supply.memory = max(supply.memory, node.offer.memory)
            supply.length = max(supply.length, node.stays_for)
            self._load_sites()

    def _add_pilot(self, key: Key) -> None:
        entry, user = self._entries[key]
        stem = re.sub(r"[^A-Za-z0-9-]", "-", key[1])
        pilot = Pilot(f"{stem}-pilot{self._tables.next_pilot_number()}", key[0], user, entry)
        self._tables.save_pilot(pilot)
        self._unused[pilot.name] = self._supplies[key]
        self._track(pilot)

    def _folder(self, pilot: Pilot) -> str:
        return f"{self._pool.files_for(pilot.user).pilots}/{pilot.name}"

    def _ask(self, key: Key, supply: _Supply) -> None:
        pilots, listening = list(supply.pilots.values()), self._nodes.listening
        if not pilots or not listening or self.results:
            return
        question: calls.Question
        apply: Callable[[_Supply, calls.Result], None]
        first = next((pilot for pilot in pilots if pilot.receipt is None), None)
        entry, user = (first or pilots[-1]).entry, (first or pilots[-1]).user
        asker = key[0], entry.site.dialect
        if first and (size := entry.site.pilots):
            files = self._pool.files_for(user).path
            ticket = PilotTicket(listening.invite(first.name), first.name, key[1], size, files)
            question = calls.RequestPilot(entry.site, entry.env, self._folder(first), ticket)
            apply = partial(self._requested, first.name)
        elif supply.look_at <= time.monotonic():
            folders = {pilot.receipt or "": self._folder(pilot) for pilot in pilots}
            # One that runs is first given the chance to leave by itself, and tidily.
            unwanted = (p for p in pilots if p.unwanted and p.name not in self._nodes.joined)
            give_back = tuple(pilot.receipt or "" for pilot in unwanted)
            # Pilots take half of the ration at most.
            is_due = time.monotonic() - supply.queried_at >= 2 * self._ration.interval
            may_ask = is_due and self._ration.take(asker)
            if not (may_ask or give_back):
                return
            question = calls.TendPilots(entry.site, entry.env, folders, give_back, may_ask)
            apply = self._seen
        else:
            return

        def arrived(result: calls.Result) -> None:
            supply.is_asking = False
            if isinstance(question, calls.TendPilots) and question.may_ask:
                self._ration.settle(asker, was_used=True)
                supply.queried_at = time.monotonic()
            self.results.append((None, partial(apply, supply, result)))

        supply.is_asking = True
        self._router.call_clerk(user, question, arrived)

    def _requested(self, name: str, supply: _Supply, result: calls.Result) -> None:
        if (pilot := supply.pilots.get(name)) is None:
            return
        if isinstance(result, calls.Requested):
            pilot.receipt = result.receipt
            self._tables.save_pilot(pilot)
            supply.look_interval = MIN_LOOK_INTERVAL
            supply.look_at = time.monotonic() + MIN_LOOK_INTERVAL
            return
        self._forget(pilot, result.reason if isinstance(result, calls.Failed) else "no answer")
        for other in [one for one in supply.pilots.values() if one.receipt is None]:
            self._forget(other)

    def _seen(self, supply: _Supply, result: calls.Result) -> None:
        supply.look_at = time.monotonic() + supply.look_interval
        supply.look_interval = min(supply.look_interval * 1.5, MAX_LOOK_INTERVAL)
        if isinstance(result, calls.Failed):  # which says nothing about the pilots
            supply.remark = result.reason
        elif isinstance(result, calls.PilotsSeen):
            supply.remark = next(filter(None, result.waiting.values()), None)
            for pilot in [one for one in supply.pilots.values() if one.receipt in result.gone]:
                has_failed = not (
                    pilot.joined or pilot.unwanted or pilot.name in self._nodes.joined
                )
                words = result.gone[pilot.receipt or ""] or "it ended before it joined the pool"
                self._forget(pilot, words if has_failed else None)

    def _forget(self, pilot: Pilot, failure: str | None = None) -> None:
        supply = self._supplies[pilot.uid, pilot.entry.site.name]
        supply.pilots.pop(pilot.name, None)
        self._busy_at.pop(pilot.name, None)
        self._unused.pop(pilot.name, None)
        self._tables.remove_pilot(pilot.name)
        self._nodes.drop_pilot(pilot.name, f"its allocation at {pilot.entry.site.name} ended")
        if failure:
            self._back_off(pilot, failure)

    def _back_off(self, pilot: Pilot, failure: str) -> None:
        log.warning("The pilot %s failed: %s", pilot.name, failure)
        supply = self._supplies[pilot.uid, pilot.entry.site.name]
        supply.failure, supply.is_in_doubt = failure, True
        if supply.retry_at <= time.monotonic():  # several that fail together count as one
            pause = min(FIRST_BACK_OFF * 2 ** min(supply.failures, 20), MAX_BACK_OFF)
            supply.failures, supply.retry_at = supply.failures + 1, time.monotonic() + pause


def _request_of(site: Site) -> Site:
    """Without the settings of which the site hears nothing."""
    return replace(site, pilots=site.pilots and replace(site.pilots, most=1, idle_seconds=0))


def _of_no_use(offer: NodeOffer | None) -> str:
    if offer is None:
        return "it left before it ran a job"
    size = f"{counted(offer.cpus, 'CPU')}, {counted(len(offer.gpus), 'GPU')}"
    return f"it had {size} and {format_size(offer.memory)}, and no waiting job could run on it"


def _offer(key: Key, size: Pilots, supply: _Supply) -> NodeOffer:
    """Where no memory is asked for, only the node can tell how much it has."""
    cards = tuple(Gpu(str(number)) for number in range(size.gpus))
    memory = supply.memory or size.memory or MAX_SIZE
    return NodeOffer(key[1], size.cpus, memory, cards, owner=key[0])
