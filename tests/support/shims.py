"""A user's shell with a scheduler's stand-ins on its PATH."""

import subprocess

from support.machine import eventually

CRASH = "int main(void) {\n  int *volatile cell = 0;\n  return *cell; /* here */\n}\n"


class Shell:
    def __init__(self, pool, dialect):
        self.pool, self.folder = pool, pool.folder
        pool("shims", pool.root / dialect, "--dialect", dialect, status=0)
        self.env = pool.env | {"PATH": f"{pool.root / dialect}:{pool.env['PATH']}"}

    def run(self, line, status=0, input="", env=None):
        """`status` is None where any will do."""
        done = subprocess.run(
            [*self.pool.prefix, "bash", "-c", f"cd {self.folder}; {line}"],
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert status in (None, done.returncode), done
        return done

    def __call__(self, line, **options):
        return self.run(line, **options).stdout

    def until(self, line, text):
        eventually(lambda: text in self(line, status=None))
