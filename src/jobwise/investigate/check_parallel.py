"""The traps of HTCondor's parallel universe, in which every node runs the executable."""

import os
import re
from collections.abc import Iterator

from jobwise.dialects.description import Allocation, Host
from jobwise.dialects.runtime import prepare
from jobwise.execution.job_files import read_piece
from jobwise.model.spec import DISCARD, JobSpec
from jobwise.transport.calls import FileData, ReadFile

_LAUNCH = re.compile(rb"^[^#\n]*\bmpi(?:run|exec)\b(.*)", re.MULTILINE)
_HOSTS = re.compile(
    rb"""\s(?:--?(?:hostfile|machinefile|hosts?)|-f|-H)[ =]+["']?([^\s"'$]+)(?:["'\s]|$)"""
)


def parallel_traps(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """Each with the field of the spec that it concerns."""
    nodes = spec.resources.nodes or 1
    if not (spec.condor and spec.condor.parallel and nodes > 1):
        return
    hosts, index = (Host("node", 1),) * nodes, 0 if spec.array else None
    first, second = (prepare(spec, Allocation(0, index, hosts, b"/", node)) for node in (0, 1))
    if first.stdout == second.stdout != DISCARD:
        yield "stdout", "Every node writes to the same output file. Put $(Node) in its name."
    program = (first.transfer and first.transfer.executable) or first.argv[0]
    piece = read_piece(ReadFile(os.path.join(first.origin, program)))
    text = piece.data if isinstance(piece, FileData) and b"\0" not in piece.data else b""
    text += b"\n" + b" ".join([os.path.basename(program), *first.argv[1:]])
    if not (launch := _LAUNCH.search(text.replace(b"\\\n", b" "))):
        return
    if b"_CONDOR_PROCNO" not in text and first.argv == second.argv:
        message = (
            f"Every node runs this, so mpirun starts {nodes} times, and the job ends with node 0's."
            ' Begin the script with: [ "$_CONDOR_PROCNO" = 0 ] || exit 0'
        )
        yield "argv", message
    if fixed := _HOSTS.search(launch[1]):
        message = (
            f"mpirun has a fixed host file or list, {os.fsdecode(fixed[1])}, but the job may get"
            " other nodes, and a host outside them is refused. A plain mpirun uses the job's own."
        )
        yield "argv", message
