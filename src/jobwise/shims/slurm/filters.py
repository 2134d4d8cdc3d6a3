"""How `squeue` and `sacct` choose their rows."""

from typing import NamedTuple

from jobwise.dialects.source import clean
from jobwise.model import hostlist
from jobwise.shims.call import Call
from jobwise.shims.queries import all_rows, listed
from jobwise.shims.rows import Row, Target
from jobwise.shims.slurm import terms


class RowFilter(NamedTuple):
    """A list that is empty lets every row through."""

    states: set[str]
    users: list[str]
    names: list[str]
    nodes: list[str]
    partitions: list[str]
    accounts: list[str]

    def rows(self, call: Call, targets: list[Target], since: float | None) -> list[Row]:
        names = list(map(clean, self.names))
        if len(names) == 1 and not targets:  # the server then sends no other job
            found = all_rows(call.pool, since, names[0])
        else:
            found = listed(call.pool, targets, since)
        nodes = set(hostlist.expand(",".join(self.nodes)))
        return [
            row
            for row in found
            if (not self.states or terms.state(row) in self.states)
            and (not self.users or row.user in self.users or str(row.job.owner.uid) in self.users)
            and (not names or row.job.name in names)
            and (not nodes or nodes.intersection(row.nodes))
            and (not self.partitions or row.queue in self.partitions)
            and (not self.accounts or row.job.account in self.accounts)
        ]
