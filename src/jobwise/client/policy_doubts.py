"""What a valid `pool.toml` says that can have no effect here, and so is most likely a slip."""

import grp
import pwd
import time
from collections.abc import Callable, Collection, Iterator

from jobwise.model.pool.policy import DEFAULT, Account, Reservation
from jobwise.model.pool.policy_file import read_policy
from jobwise.scheduler.placing.cluster import matches


def doubts(path: str, nodes: Collection[str]) -> Iterator[str]:
    policy = read_policy(path)
    lists: dict[str, Account | Reservation] = {
        f"{section}.{name}": entry
        for section in ("accounts", "queues", "reservations")
        for name, entry in getattr(policy, section).items()
    }
    for section, look_up in (("users", pwd.getpwnam), ("groups", grp.getgrnam)):
        named = [(f"{section}.{name}", name) for name in getattr(policy, section)]
        named += [(key, name) for key, entry in lists.items() for name in getattr(entry, section)]
        for key, name in named:
            if key != f"{section}.{DEFAULT}" and not _is_known(name, look_up):
                yield f"{key}: This machine has no {section[:-1]} {name}."
    patterns = [("nodes", pattern) for pattern in policy.nodes]
    patterns += [(key, one) for key, entry in lists.items() for one in getattr(entry, "nodes", ())]
    for key, pattern in patterns:
        if nodes and not any(matches(node, (pattern,)) for node in nodes):
            yield f"{key}: No node matches {pattern}."
    for name, reservation in policy.reservations.items():
        if reservation.end <= time.time():
            yield f"reservations.{name}: It is over."
        for account in reservation.accounts:
            entry = policy.accounts.get(account, Account())
            if not (entry.users or entry.groups):
                yield (
                    f"reservations.{name}: Anyone may name the account {account}, "
                    f"until [accounts.{account}] lists its users or groups."
                )


def _is_known(name: str, look_up: Callable[[str], object]) -> bool:
    try:
        look_up(name)
    except (KeyError, ValueError):
        return name.isdecimal()  # one with no entry goes by its number
    return True
