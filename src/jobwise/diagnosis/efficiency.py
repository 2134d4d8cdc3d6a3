"""What a job used against what it asked for: the reasons for the gap, and a better request."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.parallel.merging import merged
from jobwise.model.failure.evidence import Evidence, Load, Step, Usage, UsagePoint, total_usage
from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.job.spec import Dialect, Resources
from jobwise.model.text import counted
from jobwise.model.units import GIB, MIB, format_duration, format_size

LEAST_SECONDS = 2.0  # of a shorter run, most is its start
MEMORY_MARGIN, TIME_MARGIN = 1.2, 1.5
_LEAST_SPARE_MEMORY, _LEAST_SPARE_TIME = 500 * MIB, 1800


class Reason(NamedTuple):
    kind: str
    text: str
    advice: str | None = None
    changes: dict[str, int | None] = {}  # to the request
    more_time: float = 0  # that the smaller request would take, at most


class Efficiency(NamedTuple):
    job: str
    title: str
    elapsed: float  # of several tasks, the longest
    asked: Resources | None
    cpus_used: float | None  # on average
    peak_memory: int | None
    usage: Usage  # of the run that the reasons come from
    reasons: tuple[Reason, ...]
    request: Resources | None  # None: it cannot be told
    dialect: Dialect | None = None
    notes: tuple[str, ...] = ()
    runs: int = 1
    idle_cpu_hours: float = 0


def assess(evidence: Evidence, title: str, runs: Sequence[AttemptSummary] = ()) -> Efficiency:
    """`runs` are all those of a sweep, of which `evidence` is one. The request must fit each."""
    steps, asked = evidence.steps, evidence.resources
    step, usage = merged(steps), _whole_usage(steps)
    own = max(_elapsed(one) for one in steps)
    state = "completed" if step.exit_code == 0 and not step.stop else "failed"
    cause = {"time-limit": "time-limit", "memory-limit": "out-of-memory"}.get(
        step.stop.reason if step.stop else ""
    )
    itself = AttemptSummary(state, cause, (), (), 1, 1 + own, None, None, usage.cpu_seconds)
    runs = runs or [replace(itself, peak_memory=usage.peak_memory)]
    timed = [one for one in runs if one.cpu_seconds is not None and one.seconds]
    seconds = sum(one.seconds for one in timed)
    used = sum(one.cpu_seconds or 0 for one in timed) / seconds if seconds else None
    found = Efficiency(
        evidence.job or evidence.folder or (evidence.ticket.job if evidence.ticket else ""),
        title,
        max(one.seconds for one in runs),
        asked,
        used,
        max((one.peak_memory or 0 for one in runs), default=0) or None,
        usage,
        (),
        None,
        evidence.dialect,
        runs=len(runs),
        idle_cpu_hours=max(asked.total_cpus - (used or 0), 0) * seconds / 3600 if asked else 0,
    )
    if own < LEAST_SECONDS or usage.cpu_seconds is None:
        why = "It was too short" if own < LEAST_SECONDS else "Too little was measured"
        return found._replace(notes=(f"{why} to tell what it needs.",))
    if step.stuck_for is not None:
        return found._replace(reasons=(Reason("stuck", "It hung.", "`jobwise why` says where."),))
    reasons = (*_of_cpus(asked, steps, usage, own), *_of_gpus(asked, usage, own))
    return _with_request(found._replace(reasons=reasons), runs, step)


def _elapsed(step: Step) -> float:
    if step.started_at and step.ended_at:
        return step.ended_at - step.started_at
    return step.usage.timeline[-1].elapsed if step.usage.timeline else 0


def _whole_usage(steps: Sequence[Step]) -> Usage:
    """Ranks with recorders of their own are several steps on a node, whose memory adds up."""
    usage, by_node = total_usage(steps), Counter[str]()
    for step in steps:
        by_node[step.node] += step.usage.peak_memory or 0
    has_cpu = any(step.usage.cpu_seconds is not None for step in steps)
    timeline: tuple[UsagePoint, ...] = merged(steps).usage.timeline
    is_whole = all(step.usage.timeline for step in steps)
    return replace(
        usage,
        cpu_seconds=usage.cpu_seconds if has_cpu else None,
        peak_memory=max(by_node.values()) or None,
        timeline=timeline if is_whole else (),
        in_mpi={rank: share for step in steps for rank, share in step.usage.in_mpi.items()},
    )


def _of_cpus(
    asked: Resources | None, steps: Sequence[Step], usage: Usage, elapsed: float
) -> Iterator[Reason]:
    used = (usage.cpu_seconds or 0) / elapsed
    loads = [step.usage.load for step in steps if step.usage.load]
    is_whole = len(loads) == len(steps)
    busiest = max(loads, key=lambda one: one.runnable + one.in_io, default=None)
    in_io = _share_in_io(busiest, used) if busiest else 0
    if is_whole:  # it would have used more, had it not shared its CPUs with others
        used = max(used, sum(one.runnable for one in loads))
    who = (busiest and busiest.program) or "It"
    if waiting := _of_ranks(usage.in_mpi, elapsed):
        yield waiting
    if in_io >= 0.3:
        yield Reason(
            "io-wait",
            f"{who} waited for a disk or a file server {in_io:.0%} of the time.",
            "Work in $TMPDIR on the node, with fewer and larger reads and writes.",
            _fewer(asked, math.ceil(used), usage),
        )
    elif busiest and (crowded := _too_many_threads(asked, busiest, usage)):
        yield crowded
    elif used < 0.2 and not (usage.gpu_use or 0) > 10:
        what = "asleep, or waiting for the network" if is_whole else "waiting"
        yield Reason("idle", f"It was {what} for most of its time.", None, _fewer(asked, 1, usage))
    elif asked and asked.total_cpus > 1 and used < 0.65 * asked.total_cpus:
        most = sum(one.most_runnable for one in loads) if is_whole else None
        yield _underused(asked, usage, who, used, most)


def _share_in_io(load: Load, used: float) -> float:
    """Without the time in which it waited for a CPU that others had."""
    crowded_out = max(load.runnable - used, 0) if load.runnable < 1 else 0
    return min(load.in_io / max(1 - crowded_out, 0.1), 1)


def _of_ranks(in_mpi: dict[int, float], elapsed: float) -> Reason | None:
    waiting = [rank for rank, share in in_mpi.items() if share >= 0.5]
    if len(in_mpi) < 2 or len(waiting) < len(in_mpi) / 2:
        return None
    mean = sum(in_mpi[rank] for rank in waiting) / len(waiting)
    work = sum(1 - share for share in in_mpi.values())
    enough = min(max(math.ceil(work - 0.3), 1), len(in_mpi) - 1)
    slowest = min(in_mpi, key=lambda rank: in_mpi[rank])
    text = f"{words.ranks(waiting).capitalize()} spent {mean:.0%} of the time inside MPI"
    if in_mpi[slowest] < mean - 0.35:
        kind, text = (
            "waiting-ranks",
            f"{text}, waiting for rank {slowest}, which did the most work.",
        )
        advice = "Spread the work more evenly, or use fewer ranks. Waiting shows as CPU time."
    else:
        kind, text = "communication", f"{text}, and so did little else."
        advice = "The problem is too small for so many ranks."
    return Reason(kind, text, advice, {"ranks": enough, "nodes": None}, work * elapsed / enough)


def _too_many_threads(asked: Resources | None, load: Load, usage: Usage) -> Reason | None:
    cpus = load.cpus or 1
    if load.runnable < max(1.5 * cpus, cpus + 0.7):
        return None
    each = asked.cpus if asked else max(cpus // max(len(usage.in_mpi), 1), 1)
    return Reason(
        "too-many-threads",
        f"{load.program or 'It'} ran {load.runnable:.0f} threads on {counted(cpus, 'CPU')}, so "
        "they took turns.",
        f"Tell it to use {each}, as with `--env OMP_NUM_THREADS={each}`, or ask for more CPUs.",
    )


def _underused(asked: Resources, usage: Usage, who: str, used: float, most: int | None) -> Reason:
    """`most` is the number of threads that it ran at once, where that was seen."""
    total, ranks = asked.total_cpus, max(len(usage.in_mpi), 1)
    if (most <= ranks < total) if most is not None else 0.7 < used < 1.15:
        advice = "If it can use more, tell it so, with its own option or OMP_NUM_THREADS."
        if asked.total_ranks > 1 and not usage.in_mpi:
            advice = "Only an MPI program that is started with `mpirun` or `srun` uses ranks."
        each = " in each rank" if ranks > 1 else ""
        text = f"{who} ran one thread{each}, on {total} CPUs."
        return Reason("one-thread", text, advice, _fewer(asked, ranks, usage))
    if most is not None and most < 0.75 * total:
        text = f"{who} ran at most {most} threads, on {total} CPUs."
        return Reason("few-threads", text, None, _fewer(asked, most, usage))
    enough = math.ceil(used)
    why = ": it is parallel only part of the time" if most else ""
    return Reason(
        "partly-parallel",
        f"It kept {used:.1f} of its {total} CPUs busy on average{why}.",
        None,
        _fewer(asked, enough, usage),
        (usage.cpu_seconds or 0) / enough,
    )


def _fewer(asked: Resources | None, cpus: int, usage: Usage) -> dict[str, int | None]:
    if not asked or cpus >= asked.total_cpus:
        return {}
    if usage.in_mpi:
        return {"cpus": max(math.ceil(cpus / asked.total_ranks), 1)}
    if asked.total_ranks > 1 and cpus > asked.cpus:  # ranks that were not seen
        return {"ranks": math.ceil(cpus / asked.cpus), "nodes": None}
    return {"cpus": max(cpus, 1), "ranks": None, "nodes": None}


def _of_gpus(asked: Resources | None, usage: Usage, elapsed: float) -> Iterator[Reason]:
    cards = [card for card in usage.gpus if card.mean_use is not None]
    unused = [card for card in cards if not card.peak_use and not card.peak_memory]
    if unused:
        which = f"{len(unused)} of its {len(cards)} GPUs" if cards[1:] else "its GPU"
        advice = "Check that it was built with CUDA, and told to use every card."
        left = math.ceil((len(cards) - len(unused)) / ((asked and asked.nodes) or 1))
        yield Reason(
            "idle-gpu", f"It never used {which}.", advice, {"gpus": left, "gpus_per_rank": 0}
        )
    elif cards and (use := usage.gpu_use or 0) < 40:
        is_starved = asked and (usage.cpu_seconds or 0) / elapsed > 0.8 * asked.total_cpus
        advice = (
            "Its CPUs were all busy, so they may not feed the card fast enough: ask for more."
            if is_starved
            else "Give it larger batches, or share the card with `--gpus 0.5`."
        )
        yield Reason("idle-gpu", f"Its GPU was busy {use:.0f}% of the time.", advice)


def _with_request(found: Efficiency, runs: Sequence[AttemptSummary], step: Step) -> Efficiency:
    """Only a run that went to its end shows how little memory and time will do."""
    asked = found.asked or Resources(cpus=max(math.ceil((found.cpus_used or 1) - 0.2), 1))
    changes = {name: value for one in found.reasons for name, value in one.changes.items()}
    request, reasons, notes = replace(asked, **changes), list(found.reasons), list[str]()
    causes, is_known = {one.cause for one in runs}, any(x.state == "completed" for x in runs)
    memory, limit = step.memory_limit or asked.memory, step.time_limit or asked.time_limit
    if "out-of-memory" in causes and memory:
        request = replace(request, memory=2 * memory)
        notes.append("It ran out of memory, so what it needs is not known.")
    elif is_known and found.peak_memory:
        # Fewer nodes must hold as much between them.
        crowding = (asked.nodes or 1) if "nodes" in changes else 1
        request = replace(
            request, memory=round_memory(MEMORY_MARGIN * crowding * found.peak_memory)
        )
        if memory and memory > max(2 * found.peak_memory, found.peak_memory + _LEAST_SPARE_MEMORY):
            text = f"It asked for {format_size(memory)} and used {format_size(found.peak_memory)}."
            reasons.append(Reason("spare-memory", text))
    more = sum(one.more_time for one in reasons)
    if "time-limit" in causes and limit:
        left = step.progress and step.progress.remaining
        needed = 1.2 * (found.elapsed + left) if left else 2 * limit
        request = replace(request, time_limit=round_time(needed + more))
        notes.append("It reached its time limit.")
    elif is_known:
        request = replace(request, time_limit=round_time(TIME_MARGIN * found.elapsed + more))
        if limit and limit > max(4 * found.elapsed, found.elapsed + _LEAST_SPARE_TIME):
            text = f"It asked for {format_duration(limit)}; a shorter job starts sooner."
            reasons.append(Reason("spare-time", text))
    elif not notes:
        notes.append("It has not completed, so it may need more memory and time than this shows.")
    request = replace(request, memory_per_cpu=None) if request.memory else request
    return found._replace(reasons=tuple(reasons), request=request, notes=tuple(notes))


def round_memory(size: float) -> int:
    step = GIB if size >= 4 * GIB else 100 * MIB
    return math.ceil(size / step) * step


def round_time(seconds: float) -> float:
    step = 3600 if seconds >= 7200 else 300 if seconds >= 600 else 60
    return math.ceil(seconds / step) * step
