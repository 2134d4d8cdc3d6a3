"""`sinfo`."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from jobwise.dialects.description import QUEUE
from jobwise.model import hostlist
from jobwise.model.pool.status import NodeStatus
from jobwise.model.units import MIB
from jobwise.shims import text
from jobwise.shims.call import Call, Flags, table
from jobwise.shims.queries import all_rows, nodes_of, queues_of
from jobwise.shims.slurm import listing, terms
from jobwise.shims.slurm.listing import Field

OPTIONS = table(
    "getopt",
    "-h|--noheader -N|--Node -l|--long -s|--summarize -R|--list-reasons -o|--format= -O|--Format="
    " -p|--partition= -n|--nodes= -t|--states= -S|--sort= -r|--responding -d|--dead",
    moot="-a|--all --hide -e|--exact -M|--clusters= --local --noconvert",
)
_SHORT_STATES = {"mixed": "mix", "allocated": "alloc", "draining": "drng", "drained": "drain"}


class NodeGroup(NamedTuple):
    partition: str
    nodes: list[NodeStatus]


def state(node: NodeStatus) -> str:
    if node.state != "up":
        return node.state
    return "idle" if node.free_cpus == node.cpus else "mixed" if node.free_cpus else "allocated"


def _short_state(node: NodeStatus) -> str:
    return _SHORT_STATES.get(state(node), state(node))


def features(node: NodeStatus) -> str:
    return ",".join(node.features) or "(null)"


def gres(node: NodeStatus) -> str:
    return f"gpu:{node.gpus}" if node.gpus else "(null)"


def _reason(node: NodeStatus) -> str:
    return {"up": "none", "down": "Not responding"}.get(node.state, "jobwise worker drain")


def _cpu_counts(line: NodeGroup) -> str:
    total = sum(node.cpus for node in line.nodes)
    busy = sum(node.cpus - node.free_cpus for node in line.nodes if node.state != "down")
    idle = sum(node.free_cpus for node in line.nodes if node.state == "up")
    return f"{busy}/{idle}/{total - busy - idle}/{total}"


def _node_counts(line: NodeGroup) -> str:
    states = [state(node) for node in line.nodes]
    busy, idle = sum(map(states.count, ("mixed", "allocated", "draining"))), states.count("idle")
    return f"{busy}/{idle}/{len(states) - busy - idle}/{len(states)}"


def _each(
    letter: str, names: str, title: str, value: Callable[[NodeStatus], object]
) -> Field[NodeGroup]:
    return Field(letter, names, title, lambda line: value(line.nodes[0]) if line.nodes else "n/a")


def _fixed(letter: str, names: str, title: str, value: str) -> Field[NodeGroup]:
    return Field(letter, names, title, lambda line: value)


# Nodes that differ in one of these are listed apart.
_OF_A_NODE = [
    _each("t", "statecompact", "STATE", _short_state),
    _each("T", "statelong", "STATE", state),
    _each("n", "nodehost", "HOSTNAMES", lambda node: node.name),
    _each("o", "nodeaddr", "NODE_ADDR", lambda node: node.name),
    _each("c", "cpus", "CPUS", lambda node: node.cpus),
    _each("X", "sockets", "SOCKETS", lambda node: node.cpus),
    _each("z", "socketcorethread", "S:C:T", lambda node: f"{node.cpus}:1:1"),
    _each("m", "memory", "MEMORY", lambda node: node.memory_bytes // MIB),
    _each("G", "gres", "GRES", gres),
    _each("f", "features", "AVAIL_FEATURES", features),
    _each("b", "features_act", "ACTIVE_FEATURES", features),
    _each("", "gresused", "GRES_USED", lambda node: f"gpu:{node.gpus - int(node.free_gpus)}"),
    _each("E", "reason", "REASON", _reason),
]
FIELDS: list[Field[NodeGroup]] = [
    *_OF_A_NODE,
    Field(
        "P", "partition", "PARTITION", lambda x: x.partition + ("*" if x.partition == QUEUE else "")
    ),
    Field("R", "partitionname", "PARTITION", lambda line: line.partition),
    Field("D", "nodes", "NODES", lambda line: len(line.nodes)),
    Field("N", "nodelist", "NODELIST", lambda x: hostlist.compress(n.name for n in x.nodes)),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _cpu_counts),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", _node_counts),
    Field("A", "nodeai", "NODES(A/I)", lambda line: _node_counts(line).rsplit("/", 2)[0]),
    _fixed("a", "available", "AVAIL", "up"),
    _fixed("l", "time", "TIMELIMIT", "infinite"),
    _fixed("L", "defaulttime", "DEFAULTTIME", "n/a"),
    _fixed("s", "size", "JOB_SIZE", "1-infinite"),
    _fixed("r", "root", "ROOT", "no"),
    _fixed("h", "oversubscribe", "OVERSUBS", "NO"),
    _fixed("g", "groups", "GROUPS", "all"),
    _fixed("d", "disk", "TMP_DISK", "0"),
    _fixed("w", "weight", "WEIGHT", "1"),
    _fixed("Y", "cores", "CORES", "1"),
    _fixed("Z", "threads", "THREADS", "1"),
    _fixed("e", "freemem", "FREE_MEM", "N/A"),
    _fixed("O", "cpusload", "CPU_LOAD", "N/A"),
    _fixed("u", "user", "USER", "Unknown"),
    _fixed("U", "userlong", "USER", "Unknown"),
    _fixed("p", "prioritytier", "PRIO_TIER", "1"),
    _fixed("I", "priorityjobfactor", "PRIO_JOB_FACTOR", "1"),
    _fixed("B", "maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    _fixed("M", "preemptmode", "PREEMPT_MODE", "OFF"),
    _fixed("S", "allocnodes", "ALLOCNODES", "all"),
    _fixed("v", "version", "VERSION", terms.VERSION.split()[-1]),
    _fixed("H", "timestamp", "TIMESTAMP", "Unknown"),
    _fixed("V", "cluster", "CLUSTER", QUEUE),
]


def _usual_layout(flags: Flags) -> str:
    if "-R" in flags:
        return "%20E %9u %19H %N"
    if "-s" in flags:
        return "%#P %.5a %.10l %.16F %N"
    if "-N" in flags:
        long = "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
        return long if "-l" in flags else "%#N %.6D %.#P %6t"
    long = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
    return (
        long if "-l" in flags else os.environ.get("SINFO_FORMAT") or "%#P %.5a %.10l %.6D %.6t %N"
    )


def sinfo(call: Call) -> int:
    flags = call.parse(OPTIONS, version=terms.VERSION)
    if "-O" in flags:
        layout = listing.parse_long(FIELDS, flags.last("-O"))
    else:
        layout = listing.parse_short(FIELDS, flags.last("-o") or _usual_layout(flags))
    names, states = hostlist.expand(",".join(flags.all("-n"))), flags.items("-t")
    nodes = [
        node
        for node in nodes_of(call.pool)
        if node.name in (names or [node.name])
        and (not states or {state(node), _short_state(node)} & set(map(str.lower, states)))
        and not ("-R" in flags and node.state == "up")
        and ("-r" if node.state == "down" else "-d") not in flags
    ]
    shown = [column.field for column in layout[1]]
    by_partition = any(field.letter in ("P", "R") for field in shown)
    partitions = flags.items("-p") or (queues_of(all_rows(call.pool)) if by_partition else [QUEUE])
    lines: dict[tuple[object, ...], NodeGroup] = {}
    for partition in partitions:
        for node in nodes:
            own = (field.value(NodeGroup("", [node])) for field in shown if field in _OF_A_NODE)
            key = (partition, "-N" in flags and node.name, *own)
            lines.setdefault(key, NodeGroup(partition, [])).nodes.append(node)
        if not nodes and by_partition and "-N" not in flags:
            lines[partition,] = NodeGroup(partition, [])
    ordered = list(lines.values())
    listing.sort(FIELDS, ordered, flags.items("-S") or (["N"] if "-N" in flags else ["R", "-t"]))
    if "-l" in flags and "-h" not in flags:
        print(text.date(time.time(), "%a %b %d %H:%M:%S %Y"))
    listing.print_table(layout, ordered, header="-h" not in flags)
    return 0
