"""Reads /proc. A process can end at any moment, so a missing one is an ordinary answer."""

import contextlib
import os
import resource
import socket
import struct
from typing import NamedTuple

from jobwise.model.failure.trace import Process
from jobwise.model.job.context import UNLIMITED
from jobwise.model.job.mpi import family_of_launcher
from jobwise.model.text import as_text

AGENT_NAME = b"jobwise-agent"
KEEPER_NAME = "jobwise-keeper"
TRACER_NAME = "jobwise-tracer"
MAX_ARGUMENTS = 32
MAX_ARGUMENT_LENGTH = 500
RANK_VARIABLES = (b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK")
_WORLD_VARIABLES = (b"OMPI_COMM_WORLD_SIZE", b"PMI_SIZE", b"WORLD_SIZE", b"SLURM_STEP_NUM_TASKS")
TCP_ESTABLISHED, TCP_LISTEN = 1, 10

_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")
_CREDENTIALS = struct.Struct("iII")
# RLIMIT_OFILE is another name for RLIMIT_NOFILE.
RESOURCE_LIMITS: dict[str, int] = {
    name.removeprefix("RLIMIT_").lower(): getattr(resource, name)
    for name in dir(resource)
    if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"
}


def read(pid: int | str, name: str) -> bytes:
    """A file of a process; empty when the process has gone or is not ours to read."""
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)  # `open` takes twice as long
        try:
            return b"".join(iter(lambda: os.read(fd, 1 << 16), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def is_resident(pid: int, address: int) -> bool:
    """Whether that page is in memory: the top bit of its 8 bytes in the page map."""
    try:
        with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as file:
            entry = os.pread(file.fileno(), 8, address // os.sysconf("SC_PAGE_SIZE") * 8)
    except OSError:
        return False
    return bool(int.from_bytes(entry, "little") >> 63)


def stat_fields(pid: int) -> list[bytes]:
    """The fields after the command's name: field N of proc_pid_stat(5) is at N - 3."""
    return read(pid, "stat").rpartition(b") ")[2].split()


def open_files(pid: int) -> list[tuple[bytes, bytes]]:
    """For each descriptor, its link in /proc and what that leads to."""
    folder, found = b"/proc/%d/fd/" % pid, []
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                found.append((folder + name, os.readlink(folder + name)))
    return found


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:  # a kernel built without CONFIG_PROC_CHILDREN
        return [other for other in pids() if stat_fields(other)[1:2] == [b"%d" % pid]]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for one in threads for child in read(pid, f"task/{one}/children").split()]


def descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:
        found += children(pid)
    # A child whose parent dies during the walk can be met twice.
    return list(dict.fromkeys(found[1:]))


def tcp_states(pid: int) -> set[int]:
    """The states of its TCP sockets, as linux/tcp_states.h numbers them."""
    sockets = {target[8:-1] for _, target in open_files(pid) if target.startswith(b"socket:")}
    tables = (read(pid, name) for name in ("net/tcp", "net/tcp6") if sockets)
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return {int(row[3], 16) for row in rows if row[9] in sockets}


def environment(pid: int | str) -> dict[bytes, bytes]:
    """The variables that a process started with."""
    return parse_environment(read(pid, "environ"))


def parse_environment(data: bytes) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in data.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def rank_in(env: dict[bytes, bytes]) -> int | None:
    return _first_number(env, RANK_VARIABLES)


def world_in(env: dict[bytes, bytes]) -> int | None:
    return _first_number(env, _WORLD_VARIABLES)


def _first_number(env: dict[bytes, bytes], names: tuple[bytes, ...]) -> int | None:
    values = (env.get(name, b"") for name in names)
    return next((int(value) for value in values if value.isdigit() and len(value) < 10), None)


def tracer_of(pid: int | str) -> int:
    return int(read(pid, "status").partition(b"\nTracerPid:")[2].split(b"\n")[0] or 0)


def describe(pid: int) -> Process:
    fields, env = stat_fields(pid), environment(pid)
    arguments = read(pid, "cmdline").rstrip(b"\0").split(b"\0", MAX_ARGUMENTS)[:MAX_ARGUMENTS]
    try:
        executable = as_text(os.readlink(b"/proc/%d/exe" % pid)).removesuffix(" (deleted)")
    except OSError:
        executable = None
    return Process(
        pid,
        parent=int(fields[1]) if fields else None,
        executable=executable,
        argv=tuple(as_text(word[:MAX_ARGUMENT_LENGTH]) for word in arguments if arguments != [b""]),
        rank=rank_in(env),
        world=world_in(env),
        launcher=family_of_launcher(env),
    )


def soft_limits() -> dict[str, int]:
    """The soft limits of this process."""
    limits = {name: resource.getrlimit(number)[0] for name, number in RESOURCE_LIMITS.items()}
    return {
        name: UNLIMITED if value == resource.RLIM_INFINITY else value
        for name, value in limits.items()
    }


def boot_id() -> str:
    return read("sys", "kernel/random/boot_id").decode().strip()


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    data = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(data))


def real_uid(pid: int) -> int | None:
    _, found, rest = read(pid, "status").partition(b"\nUid:")
    return int(rest.split()[0]) if found else None
