"""Measures what a step uses of its cards, at a cost of under 1% of one CPU.

Only the step's own processes count. Where the driver cannot tell them apart, as in some
containers, the figures are those of the whole card, and say so.
"""

import os
import time
from collections.abc import Iterable, Sequence

from jobwise.gpus import nvml
from jobwise.model.job.gpu import Gpu, GpuUsage

REST_PER_WORK = 150  # seconds of rest for each CPU second spent on measuring
MAX_REST = 10.0


class GpuMeter:
    def __init__(self, cards: Sequence[Gpu]) -> None:
        self._cards = [_CardMeter(card) for card in cards]
        self._sampled = self._due = time.monotonic()

    def sample(self, pids: Iterable[int]) -> None:
        """Measures the step's processes, `pids`, unless it is called again too soon."""
        if not self._cards or (now := time.monotonic()) < self._due:
            return
        began, own = time.thread_time(), set(pids)
        for card in self._cards:
            card.sample(own, now - self._sampled)
        self._sampled = now
        self._due = now + min(REST_PER_WORK * (time.thread_time() - began), MAX_REST)

    @property
    def use(self) -> float | None:
        """At the latest sample, over the cards."""
        uses = [card.use for card in self._cards if card.use is not None]
        return round(sum(uses) / len(uses)) if uses else None

    def usage(self) -> tuple[GpuUsage, ...]:
        return tuple(card.usage() for card in self._cards)


class _Series:
    """A mean over time. Each sample weighs as much as the time since the one before."""

    def __init__(self) -> None:
        self.peak: float | None = None
        self._area = self._seconds = 0.0

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None:
            self.peak = max(self.peak or 0, value)
            self._area += value * seconds
            self._seconds += seconds

    @property
    def mean(self) -> float | None:
        return self._area / self._seconds if self._seconds else None


class _CardMeter:
    def __init__(self, card: Gpu) -> None:
        self._card = card
        self._device = nvml.device_of(card)
        self._own_memory, self._own_use = _Series(), _Series()
        self._card_memory, self._card_use = _Series(), _Series()
        self._saw_ours = self._saw_unknown = self._saw_unsized = False
        self.use: float | None = None
        self._last_traffic: float | None = None

    def sample(self, pids: set[int], seconds: float) -> None:
        if (device := self._device) is None:
            return
        self._card_memory.add(device.used_memory(), seconds)
        self.use, traffic = device.use() or (None, None)
        self._card_use.add(self.use, seconds)
        if traffic is not None and (traffic or not self._last_traffic):
            self._last_traffic = time.time()
        if (processes := device.processes()) is None:
            return
        sizes = [size for pid, size in processes.items() if pid in pids]
        self._saw_ours |= bool(sizes)
        self._saw_unsized |= None in sizes
        # In a container, the driver may give the numbers that processes have outside it.
        self._saw_unknown |= any(not os.path.exists(f"/proc/{pid}") for pid in {*processes} - pids)
        self._own_memory.add(sum(filter(None, sizes)), seconds)
        if (uses := device.use_by_process(time.time() - seconds)) is not None:
            self._own_use.add(min(sum(uses[pid] for pid in pids & uses.keys()), 100), seconds)

    def usage(self) -> GpuUsage:
        memory, use = self._own_memory, self._own_use
        cannot_tell = self._saw_unknown and not self._saw_ours
        if cannot_tell or self._saw_unsized or memory.peak is None:
            memory = self._card_memory
        if cannot_tell or use.peak is None:
            use = self._card_use
        wholes = (self._card_memory, self._card_use)
        return GpuUsage(
            self._card.id,
            self._card.name,
            self._card.memory,
            peak_memory=None if memory.peak is None else int(memory.peak),
            mean_use=None if use.mean is None else round(use.mean, 1),
            peak_use=None if use.peak is None else round(use.peak, 1),
            whole_card=any(each in wholes and each.peak is not None for each in (memory, use)),
            last_traffic=self._last_traffic,
        )
