"""A person at a real terminal: an interactive bash in a pseudo-terminal."""

import contextlib
import os
import re
import select
import signal
import subprocess
import termios
import time

import psutil

from support.machine import eventually, need

PROMPT = "outer$ "
CTRL_C, CTRL_D, CTRL_Z = "\x03", "\x04", "\x1a"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Session:
    def __init__(self, pool):
        need("bash", "setsid")
        self._master, self._own = os.openpty()
        self.resize(24, 80)
        (pool.root / ".bashrc").write_text("PS1='inner$ '\n")
        (pool.root / "outer").write_text(f"PS1='{PROMPT}'; cd {pool.folder}\n")
        self._shell = subprocess.Popen(
            [*pool.prefix, "setsid", "--ctty", "bash", "--rcfile", pool.root / "outer"],
            env=pool.env | {"TERM": "xterm", "SHELL": "/bin/bash", "HISTFILE": ""},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._own),
        )
        self._unread = b""
        self.expect(re.escape(PROMPT))

    def type(self, keys):
        data = keys.encode()
        while data:
            data = data[os.write(self._master, data) :]

    def enter(self, line):
        self.type(f"{line}\r")

    def expect(self, pattern, timeout=60):
        """Returns what was shown up to the end of the match, without colours."""
        deadline = time.monotonic() + timeout
        while True:
            text = _ESCAPES.sub("", self._unread.decode(errors="surrogateescape"))
            if match := re.search(pattern, text):
                self._unread = text[match.end() :].encode(errors="surrogateescape")
                return text[: match.end()].replace("\r", "")
            left = deadline - time.monotonic()
            assert left > 0, f"{pattern!r} is not in:\n{text}"
            if select.select([self._master], [], [], left)[0]:
                self._unread += os.read(self._master, 1 << 16)

    def finish(self):
        """Wait for the prompt. Returns what was shown before it, and the exit status."""
        shown = self.expect(re.escape(PROMPT))
        self.enter('echo "status=$?"')
        status = int(self.expect(r"status=\d+\r").rpartition("=")[2])
        self.expect(re.escape(PROMPT))
        return shown, status

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def await_raw(self):
        """Until `run` has taken the terminal. Of our programs, only it turns off ISIG."""
        eventually(lambda: not termios.tcgetattr(self._own)[3] & termios.ISIG)

    def await_asleep(self):
        """Read `pid=N` from the screen, and wait until that process blocks. Python and dash can
        miss a Ctrl-C that comes just before."""
        process = psutil.Process(int(self.expect(r"pid=\d+\s").rpartition("=")[2]))
        eventually(lambda: process.status() == psutil.STATUS_SLEEPING)

    def hang_up(self):
        os.close(self._master)
        self._master = None

    def close(self):
        if self._master is not None:
            self.hang_up()
        os.close(self._own)
        with contextlib.suppress(ProcessLookupError):
            self._shell.send_signal(signal.SIGKILL)
        self._shell.wait()
