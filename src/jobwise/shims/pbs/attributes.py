"""The full listings of `qstat -f` and `pbsnodes`, as text or JSON."""

import json
import time

from jobwise.dialects.description import QUEUE
from jobwise.shims.call import Flags
from jobwise.shims.pbs import terms

Attributes = dict[str, object]


def print_full(flags: Flags, kind: str, title: str, items: dict[str, Attributes]) -> None:
    if "-F" in flags:
        version = terms.VERSION.rpartition(" ")[2]
        head = {"timestamp": int(time.time()), "pbs_version": version, "pbs_server": QUEUE}
        print(json.dumps(head | {kind: items}, indent=4, separators=(",", ":")))
        return
    indent = " " * (4 if title else 5)
    for name, attributes in items.items():
        print(title + name)
        for key, value in attributes.items():
            parts = value.items() if isinstance(value, dict) else [("", value)]
            for part, amount in parts:
                print(f"{indent}{key}{part and '.'}{part} = {amount}")
        print()
