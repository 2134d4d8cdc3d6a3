"""Plays the keeper for the recorder's tests, in a process of its own.

`Keeper` starts this file, sends it one JSON command a line, and reads one JSON answer a line.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys

import msgspec

from jobwise.model.failure.trace import Trace

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class Keeper:
    def __init__(self, folder, prefix=(), setup=""):
        """`setup` is Python that runs before the recorder starts."""
        self.folder = folder
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-P", __file__, setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
        )
        greeting = self._answer()
        self.tracer, self.refusal = greeting.get("tracer"), greeting.get("refusal")
        if self.tracer:
            self.ask("configure", str(folder / "cores"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def ask(self, *command):
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        self.process.stdin.flush()
        return self._answer()

    def _answer(self):
        return json.loads(self.process.stdout.readline())

    def start(self, *argv, **env):
        return self.ask("start", list(map(str, argv)), env)

    def finish(self):
        """The first process's exit code, negative for a signal, and the Trace."""
        status, trace = self.ask("finish")
        return status, msgspec.convert(trace, Trace)

    def run(self, *argv, **env):
        self.start(*argv, **env)
        return self.finish()

    def sample(self):
        return msgspec.convert(self.ask("sample"), Trace)

    @property
    def output(self):
        return (self.folder / "output").read_text()


def own_frames(stack, program):
    return [frame for frame in stack.frames if frame.module == str(program)]


def values(frame):
    return {variable.name: variable.value for variable in frame.variables}


class Player:
    def __init__(self, recorder):
        self.recorder = recorder

    def configure(self, folder):
        self.recorder.configure(folder, ())

    def start(self, argv, env):
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, "output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        self.pid = os.posix_spawnp(
            argv[0],
            argv,
            os.environ | env,
            file_actions=actions,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        return self.pid

    def fail_to_start(self):
        with contextlib.suppress(FileNotFoundError):
            self.start(["/no/such/program"], {})
        return self.recorder.take()

    def kill(self, number):
        os.kill(self.pid, number)

    def is_stopped(self):
        return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG) is not None

    def finish(self):
        statuses = {}
        try:
            while True:
                pid, status = os.wait()
                statuses[pid] = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            self._settle()
        return statuses[self.pid], self.recorder.take()

    def sample(self):
        self.recorder.request_sample()
        self._settle()
        return self.recorder.peek()

    def close(self):
        self.recorder.close()

    def _settle(self):
        self.recorder.pump()
        while self.recorder.busy:
            select.select([self.recorder], [], [])
            self.recorder.pump()


def play():
    import resource

    from jobwise.recorder.recorder import Recorder, TracingUnavailable
    from jobwise.system.libc import PR_SET_CHILD_SUBREAPER, prctl

    def say(value):
        print(msgspec.json.encode(value).decode(), flush=True)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    exec(sys.argv[1], {})
    try:
        player = Player(Recorder.start())
    except TracingUnavailable as error:
        say({"refusal": error.reason})
        return
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    say({"tracer": player.recorder.tracer_pid})
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        say(getattr(player, name)(*arguments))


if __name__ == "__main__":
    play()
