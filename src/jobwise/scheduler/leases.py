"""The open leases: what each holds on which node, and what those nodes are to be told.

The leases of a batch have one share. The first that is open holds it, and the others wait.
"""

from collections.abc import Callable, Collection, Iterator

from jobwise.model.pool.queue import Lease, Share
from jobwise.scheduler.effects import Effects
from jobwise.scheduler.placing.cluster import Cluster


class Leases:
    def __init__(
        self, cluster: Cluster, effects: Effects, last: int, on_release: Callable[[Lease], None]
    ) -> None:
        self._on_release = on_release
        self.by_id: dict[int, Lease] = {}
        self.last = last
        self._cluster = cluster
        self._effects = effects
        self._by_job: dict[int, dict[int, Lease]] = {}
        self._batches: dict[int, dict[int, Lease]] = {}

    def of(self, job: int) -> Collection[Lease]:
        return self._by_job.get(job, {}).values()

    def within(self, job: int, span: range) -> Iterator[tuple[Lease, list[int]]]:
        for lease in self.of(job):
            if positions := [position for position in lease.tasks if position in span]:
                yield lease, positions

    def on(self, node: str) -> list[tuple[Lease, Share]]:
        """The leases that hold a share of that node, or wait for one."""
        found = []
        for number, share in self._cluster.node(node).shares.items():
            if self.holds(number, node):
                holder = self.by_id[number]
                batch = self._batches.get(holder.batch, {}).values()
                found += [(one, one.shares[0]) for one in batch] or [(holder, share)]
        return found

    def holder_in(self, batch: int) -> Lease | None:
        return next(iter(self._batches.get(batch, {}).values()), None)

    def waits(self, lease: Lease) -> bool:
        return bool(lease.batch) and self.holder_in(lease.batch) is not lease

    def holds(self, lease: int, node: str) -> bool:
        known = self.by_id.get(lease)
        return known is not None and any(share.node == node for share in known.open_shares)

    def track(self, lease: Lease) -> None:
        self.by_id[lease.id] = self._by_job.setdefault(lease.job, {})[lease.id] = lease
        if lease.batch:
            self._batches.setdefault(lease.batch, {})[lease.id] = lease
        for share in () if self.waits(lease) else lease.open_shares:
            self._cluster.node(share.node).put(lease.id, share)

    def save(self, lease: Lease) -> None:
        self._effects.leases[lease.id] = lease

    def assign(self, lease: Lease, node: str) -> None:
        self.save(lease)
        self._effects.assign[lease.id, node] = lease

    def recall(self, lease: Lease) -> None:
        lease.recalled = True
        self.amend(lease)

    def amend(self, lease: Lease) -> None:
        self.save(lease)
        for share in lease.open_shares:
            self._effects.amend[lease.id, share.node] = lease

    def vacate(self, lease: Lease, node: str) -> None:
        """Frees the lease's share of a node. With the last share, the lease is released."""
        lease.vacated.add(node)
        if not self.waits(lease):
            self._cluster.nodes[node].drop(lease.id)
        self._effects.assign.pop((lease.id, node), None)
        self._effects.amend.pop((lease.id, node), None)
        if lease.open_shares:
            self.save(lease)
        else:
            self.release(lease)

    def release(self, lease: Lease) -> None:
        del self.by_id[lease.id], self._by_job[lease.job][lease.id]
        if not self._by_job[lease.job]:
            del self._by_job[lease.job]
        if lease.batch:
            del self._batches[lease.batch][lease.id]
            if not self._batches[lease.batch]:
                del self._batches[lease.batch]
        self._effects.leases.pop(lease.id, None)
        self._effects.released.append(lease.id)
        self._on_release(lease)
