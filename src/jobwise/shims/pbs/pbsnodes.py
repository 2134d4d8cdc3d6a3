"""`pbsnodes`."""

from jobwise.model.pool.status import NodeStatus
from jobwise.model.units import GIB, KIB
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.pbs import terms
from jobwise.shims.pbs.terms import Attributes, print_full
from jobwise.shims.queries import all_rows, nodes_of
from jobwise.shims.rows import Row


def pbsnodes(call: Call) -> int:
    flags = call.parse(table("getopt", "-a -l -F= -S", moot="-v -j -n"), version=terms.VERSION)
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
    if "-S" in flags and "-F" not in flags:
        _print_summary([nodes[name] for name in flags.operands or nodes], rows)
        return 0
    items = {name: _attributes(nodes[name], rows) for name in flags.operands or nodes}
    print_full(flags, "nodes", "", items)
    return 0


def _print_summary(nodes: list[NodeStatus], rows: list[Row]) -> None:
    line = "{:15} {:15} {:>6} {:>5} {:>6} {:>12} {:>7} {:>7} {:>7} {}"
    print(f"{'':56}mem       ncpus   nmics   ngpus")
    print(line.format("vnode", "state", "njobs", "run", "susp", *["f/t"] * 4, "jobs"))
    print(line.format(*("-" * width for width in (15, 15, 6, 5, 6, 12, 7, 7, 7, 7))))
    for node in nodes:
        here = [row for row in rows if node.name in row.nodes]
        free = node.memory_bytes - sum((row.memory or 0) // row.node_count for row in here)
        amounts = (
            f"{max(free, 0) // GIB}gb/{node.memory_bytes // GIB}gb",
            f"{node.free_cpus}/{node.cpus}",
            "0/0",
            f"{int(node.free_gpus)}/{node.gpus}",
        )
        jobs = ",".join(terms.job_id(row).partition(".")[0] for row in here) or "--"
        print(line.format(node.name, _state(node), len(here), len(here), 0, *amounts, jobs))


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
        **({"properties": ",".join(node.features)} if node.features else {}),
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
