"""`condor_status`. Each node is one slot."""

import os

from jobwise.dialects.htcondor.classads import Attributes
from jobwise.model.pool.status import NodeStatus
from jobwise.model.units import MIB
from jobwise.shims.call import Call, table
from jobwise.shims.htcondor import ads, arguments
from jobwise.shims.queries import nodes_of

_OPTIONS = table(
    "words", f"-available {arguments.FORMATS} -claimed -run -total", "-startd -compact -wide"
)
_STATES = {"Owner": 5, "Claimed": 7, "Unclaimed": 9, "Matched": 7, "Preempting": 10, "Drain": 6}
_STATES |= {"Backfill": 8, "BkIdle": 6}


def _ad(node: NodeStatus) -> Attributes:
    busy = node.free_cpus < node.cpus
    return {
        "Activity": "Busy" if busy else "Idle",
        "Arch": os.uname().machine.upper(),
        "Cpus": node.cpus,
        "GPUs": node.gpus,
        "Machine": node.name,
        "Memory": node.memory_bytes // MIB,
        "MyType": "Machine",
        "Name": f"slot1@{node.name}",
        "OpSys": "LINUX",
        "State": "Drained" if node.state != "up" else "Claimed" if busy else "Unclaimed",
        "TotalCpus": float(node.cpus),
        "TotalGPUs": node.gpus,
        "TotalMemory": node.memory_bytes // MIB,
    }


def condor_status(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    names = [word.rpartition("@")[2] for word in flags.operands]
    slots = [
        _ad(node)
        for node in nodes_of(call.pool)
        if node.state != "down"
        and node.name in (names or [node.name])
        and ("-available" not in flags or (node.free_cpus and node.state == "up"))
        and (node.free_cpus < node.cpus or not ("-claimed" in flags or "-run" in flags))
    ]
    slots = [ad for ad, met in zip(slots, ads.meeting(flags, slots), strict=True) if met]
    if ads.print_formatted(flags, slots) or not slots:
        return 0
    if "-total" not in flags:
        width = max(18, *(len(str(ad["Name"])) for ad in slots))
        print(f"{'Name':{width}} OpSys      Arch   State     Activity LoadAv Mem   ActvtyTime\n")
        for ad in slots:
            print(
                f"{ad['Name']:{width}} {ad['OpSys']:10} {ad['Arch']:6} {ad['State']:9}"
                f" {ad['Activity']:8} {'[???]':>6} {ad['Memory']:4} {'[Unknown]':>11}"
            )
    states = [str(ad["State"]).replace("Drained", "Drain") for ad in slots]
    counts = " ".join(f"{states.count(state):{width}}" for state, width in _STATES.items())
    print(f"\n{'':14} Total {' '.join(state.rjust(width) for state, width in _STATES.items())}")
    for title in (f"{slots[0]['Arch']}/LINUX", "Total"):
        print(f"\n{title:>14} {len(slots):5} {counts}")
    return 0
