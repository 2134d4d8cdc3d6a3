"""The constraint that binds a waiting job, whoever else is waiting."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from jobwise.model.failure.evidence import Waiting
from jobwise.model.failure.outcomes import card_on
from jobwise.model.pool.queue import Job
from jobwise.model.text import counted, first_few
from jobwise.model.units import format_duration, format_size
from jobwise.scheduler.placing.calendar import Calendar
from jobwise.scheduler.placing.placement import Room, matches, plan, wants_gpus
from jobwise.scheduler.state import State

MAX_JOBS_NAMED = 8


def shortage(state: State, job: Job, now: float) -> Waiting | None:
    """What a job lacks even with nobody ahead of it. None: there is room for it."""
    cluster, wanted, preferences = state.cluster, job.next_request, state.preferences(job)
    calendar = Calendar(state, now)
    ask = calendar.ask(job, wanted)
    if state.is_limited(job) and (breach := state.quotas.breach(job, state.needs(job, wanted))):
        return Waiting("limit", detail=str(breach))
    if calendar.fit_now(ask):
        return None
    holders = (one for one in state.leases.by_id.values() if not state.leases.waits(one))
    running = tuple(sorted({one.job for one in islice(holders, MAX_JOBS_NAMED)}))

    def because(detail: str | None) -> Waiting:
        return Waiting("resources", running, detail=detail)

    if not cluster.survey.plan_when_empty(job, wanted, preferences, as_it_is=True):
        return because(_missing_nodes(state, job))
    survey, nodes = cluster.survey, cluster.nodes
    rooms = [
        room
        for room in cluster.open_rooms()
        if (offer := nodes[room.name].offer) and survey.allows(job, offer)
    ]
    if claims := plan(wanted, rooms, preferences):
        if (confined := state.quotas.confinement(job)) and calendar.fit_now(
            ask._replace(only_on=None)
        ):
            return Waiting("limit", detail=str(confined[1]))
        return because(_rule_against(state, calendar, job, [claim.node for claim in claims]))
    if lack := _lack_beside_size(state, job, rooms):
        return because(lack)
    cpus = (sum if wanted.total_ranks > 1 else max)([0, *(room.cpus for room in rooms)])
    if cpus < wanted.total_cpus:
        return Waiting("resources", running, cpus=cpus)
    memory = max((room.memory for room in rooms if room.cpus >= wanted.cpus), default=None)
    if memory is not None and wanted.memory_per_cpu and not wanted.memory:
        return because(f"it needs {format_size(wanted.memory_per_cpu)} of memory for each CPU")
    return Waiting("resources", running, memory=memory)


def _lack_beside_size(state: State, job: Job, rooms: list[Room]) -> str | None:
    wanted, preferences, nodes = job.next_request, state.preferences(job), state.cluster.nodes
    if wanted.including and plan(replace(wanted, including=()), rooms, preferences):
        return f"it needs room on {first_few(wanted.including, 4)}"
    if wants_gpus(wanted) and not plan(wanted, _cards_alone(state, job), preferences):
        return f"it waits for a GPU{_foreign_cards(state)}"
    sole = (node for node in nodes.values() if node.access == "single-job" and node.takes_work)
    if plan(wanted, (node.room()._replace(access="shared") for node in sole), preferences):
        return "the nodes with room run one job at a time (node access)"
    if (wanted.nodes or 1) > 1 or wanted.exclusive:
        whole = "empty " if wanted.exclusive else ""
        count = counted(wanted.nodes or 1, f"{whole}node")
        return f"it needs {count}" + (" at once" if (wanted.nodes or 1) > 1 else "")
    return None


def _cards_alone(state: State, job: Job) -> Iterator[Room]:
    """The nodes as they would be if only their cards were in use."""
    for node in state.cluster.nodes.values():
        if node.offer and node.takes_work and state.cluster.survey.allows(job, node.offer):
            yield node.room(when_empty=True)._replace(cards=node.room().cards)


def _missing_nodes(state: State, job: Job) -> str:
    cluster = state.cluster
    if away := [one.name for one in cluster.offers() if not cluster.nodes[one.name].takes_work]:
        names = ", ".join(away[:MAX_JOBS_NAMED]) + (
            " and others" if len(away) > MAX_JOBS_NAMED else ""
        )
        return f"it needs more than is left with {names} down or draining"
    if foreign := _foreign_cards(state):
        return f"it waits for a GPU{foreign}"
    pilot_kinds = cluster.pilot_kinds.values()
    sites = [one[0].name for one in pilot_kinds if cluster.survey.suits(job, job.next_request, one)]
    return f"it waits for nodes from {' or '.join(sites) or 'elsewhere'}"


def _foreign_cards(state: State) -> str:
    foreign, faulty = list[str](), list[str]()
    for name, node in state.cluster.nodes.items():
        for card in sorted(node.foreign_cards):
            (faulty if card in node.card_faults else foreign).append(card_on(name, card))
    lists = {"in use from outside this pool": foreign, "out of use (see `jobwise nodes`)": faulty}
    return "".join(f"; {what}: {', '.join(cards)}" for what, cards in lists.items() if cards)


def _rule_against(state: State, calendar: Calendar, job: Job, nodes: list[str]) -> str | None:
    """Why it may not have these nodes, which have room for it."""
    ask, now = calendar.ask(job, job.next_request), calendar.now
    if ask.avoided and calendar.fit_now(ask._replace(avoided=frozenset())):
        if cleared := sorted(ask.avoided & state.clearing):
            return f"the room on {first_few(cleared)} is for a job that is not preemptible"
        return f"it keeps off {first_few(sorted(ask.avoided))}, where it has failed"
    for node in (state.cluster.nodes[name] for name in nodes):
        for name, one in calendar.barring(ask, now).items():
            if matches(node.name, one.nodes):
                kept = f"{node.name} is kept for the reservation {name}"
                if one.start <= now:
                    return f"{kept} for another {format_duration(one.end - now)}"
                risk = "it has no time limit" if ask.doubt else "it would not have ended"
                return f"{kept} in {format_duration(one.start - now)}, and {risk}"
        if not node.room().is_open_to(job.owner.uid):
            return f"{node.name} has room, but takes one user's jobs at a time (node access)"
        if node.offer and node.offer.until and not calendar.may_use(ask, node.name, now):
            left = format_duration(max(node.offer.until - now, 0))
            return f"{node.name} has room, but its allocation ends in {left}"
    return None
