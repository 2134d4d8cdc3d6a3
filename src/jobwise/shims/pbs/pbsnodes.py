"""`pbsnodes`."""

from jobwise.model.status import NodeStatus
from jobwise.model.units import KIB
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.pbs import terms
from jobwise.shims.pbs.qstat import Attributes, print_full
from jobwise.shims.rows import Row, all_rows, nodes_of


def pbsnodes(call: Call) -> int:
    flags = call.parse(table("getopt", "-a -l -F=", moot="-v"), version=terms.VERSION)
    nodes = {node.name: node for node in nodes_of(call.pool)}
    if "-l" in flags:  # Torque takes a state after it
        wanted = {"all": "", "up": "free job-busy", "active": "job-busy"}
        kind = next(iter(flags.operands), "down offline")
        for node in nodes.values():
            if _state(node) in (wanted.get(kind, kind).split() or [_state(node)]):
                print(f"{node.name:20} {_state(node)}")
        return 0
    if missing := [name for name in flags.operands if name not in nodes]:
        raise Exit(1, f"Node: {missing[0]},  Error: Unknown node")
    rows = all_rows(call.pool)
    items = {name: _attributes(nodes[name], rows) for name in flags.operands or nodes}
    print_full(flags, "nodes", "", items)
    return 0


def _state(node: NodeStatus) -> str:
    if node.state == "up":
        return "free" if node.free_cpus else "job-busy"
    return "down" if node.state == "down" else "offline"


def _attributes(node: NodeStatus, rows: list[Row]) -> Attributes:
    held = [terms.job_id(row) for row in rows for _ in range(row.cpus_by_node.get(node.name, 0))]
    jobs = ", ".join(f"{job}/{cpu}" for cpu, job in enumerate(held))
    return {
        "Mom": node.name,
        "ntype": "PBS",
        "state": _state(node),
        "pcpus": node.cpus,
        "np": node.cpus,  # Torque's name
        **({"jobs": jobs} if jobs else {}),
        "resources_available": {
            "arch": "linux",
            "host": node.name,
            "mem": f"{node.memory_bytes // KIB}kb",
            "ncpus": node.cpus,
            "ngpus": node.gpus,
        },
        "resources_assigned": {
            "ncpus": node.cpus - node.free_cpus,
            "ngpus": node.gpus - int(node.free_gpus),
        },
    }
