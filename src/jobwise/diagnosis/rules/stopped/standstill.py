"""Whether one look at a running job found all of it waiting for what only another could give.

One look proves nothing: ranks that trade messages are mostly caught waiting too. The proof is that
looks far apart give equal answers, down to the bytes of the callers' frames and of shared memory.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.parallel.merging import merged
from jobwise.diagnosis.rules.stopped.waits import SampledThread, runs_cuda, threads_in
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.trace import Trace

# A server waits in these for as long as nobody needs it.
_SERVING = ("accept", "accept4", "pause", "MPI_Comm_accept")


class Standstill(NamedTuple):
    places: frozenset[Hashable]
    signs: frozenset[float | None]
    is_for_input: bool  # which may yet come


def standstill(steps: Sequence[Step]) -> Standstill | None:
    running = [step for step in steps if step.ended_at is None]
    trace = merged(steps).trace
    if not trace.samples or trace.untraced or any(x.signs_of_work is None for x in running):
        return None
    snapshots = [one for one in trace.samples[-1] if not words.is_launcher(one.process)]
    if not all(one.stacks for one in snapshots):
        return None
    traffic = [card.last_traffic for step in running for card in step.usage.gpus]
    idle_gpus = bool(traffic) and None not in traffic  # if it stays the same from look to look
    threads = [thread for one in snapshots for thread in threads_in([one], idle_gpus)]
    threads = [thread for thread in threads if thread.state != "child"]
    states = {thread.state for thread in threads}
    if not states or states & {"computing", "sleeping"}:
        return None
    if any(thread.call in _SERVING for thread in threads) or _lacks_ranks(trace, threads):
        return None
    # A kernel may end the wait. Only NCCL's kernels keep a card busy while they wait themselves.
    if any(map(runs_cuda, snapshots)) and not (
        any(thread.is_in_nccl for thread in threads) or all(map(_has_idle_cards, running))
    ):
        return None
    return Standstill(
        frozenset((one.process.pid, one.fingerprint) for one in threads),
        frozenset([*(step.signs_of_work for step in running), *traffic]),
        bool(states & {"input", "disk"}),
    )


def _has_idle_cards(step: Step) -> bool:
    """False where they are not measured."""
    return bool(step.usage.timeline) and step.usage.timeline[-1].gpu_use == 0


def _lacks_ranks(trace: Trace, threads: Sequence[SampledThread]) -> bool:
    """A rank that was not seen may be computing what the others wait for."""
    seen = {one.process.rank for one in trace.samples[-1]}
    seen |= {end.process.rank for end in trace.ends}
    worlds = {thread.process.world for thread in threads if thread.process.rank is not None}
    return any(world is None or not seen.issuperset(range(world)) for world in worlds)
