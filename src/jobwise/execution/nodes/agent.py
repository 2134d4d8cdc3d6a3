"""What `mpirun` runs in place of ssh: `agent.py SOCKET [OPTION]... HOST COMMAND...`.

It asks its job's keeper to run the command on that node, and carries the three streams. It runs
under `python -IS` and imports next to nothing, as it is started once for every node.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys

FAILED = 255  # as ssh has it
_OPTIONS_WITH_VALUES = ("-o", "-p", "-l", "-i", "-F")


def copy(source: int, target: int, done: "_thread.LockType | None" = None) -> None:
    try:
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]
    except OSError:
        pass
    os.close(source if done else target)
    if done:
        done.release()


def memory_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("request")
    import ctypes  # conda's Python lacks that function

    return int(ctypes.CDLL(None).memfd_create(b"request", 0))


def main(address: str, *words: str) -> int:
    while words and words[0].startswith("-"):
        words = words[2 if words[0] in _OPTIONS_WITH_VALUES else 1 :]
    if len(words) < 2:
        print("jobwise: the agent needs a host and a command.", file=sys.stderr)
        return FAILED
    for warning in (_signal.SIGUSR1, _signal.SIGUSR2):  # meant for the job's own processes
        _signal.signal(warning, _signal.SIG_IGN)
    with open("/proc/self/comm", "wb") as name:
        name.write(b"jobwise-agent")  # by which the recorder knows it
    with open("/proc/self/environ", "rb") as environ:  # os.environ has Python's own additions
        request = words[0], os.fsencode(" ".join(words[1:])), os.getcwdb(), environ.read()
    note = memory_file()
    os.write(note, marshal.dumps(request))
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    lent = note, stdin[0], stdout[1], stderr[1]
    keeper = _socket.socket(_socket.AF_UNIX)
    keeper.connect(address)
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in lent)
    keeper.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    for fd in lent:
        os.close(fd)

    _thread.start_new_thread(copy, (0, stdin[1]))
    outputs = [_thread.allocate_lock(), _thread.allocate_lock()]
    for done, source, target in zip(outputs, (stdout[0], stderr[0]), (1, 2), strict=True):
        done.acquire()
        _thread.start_new_thread(copy, (source, target, done))
    status = keeper.recv(1)
    for done in outputs:
        done.acquire()
    return status[0] if status else FAILED


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
