"""A pool on several machines: each a network, UTS and mount namespace on a bridge of our own."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil

from support.machine import eventually, need, need_root
from support.pool import Pool

SERVER = "hub"


class Cluster(Pool):
    """Commands run on the server's machine. Each machine has a /var/tmp-like disk of its own."""

    def __init__(self):
        need_root()
        need("ip", "unshare", "nsenter", "hostname", "mount", "taskset")
        super().__init__()
        self._holders = {}
        self.local = self.root / "l"
        self.local.mkdir()
        self.env |= {
            "JOBWISE_RUNTIME_DIR": str(self.local),
            "TMPDIR": str(self.local),
            "PATH": self.env["PATH"] + ":/usr/sbin",
            "OMPI_MCA_btl": "self,tcp",
            # Over UCX's TCP, Debian's MPICH often hangs in MPI_Finalize, with or without jobwise.
            "UCX_TLS": "self,sysv",
        }
        del self.env["OMPI_MCA_oob_tcp_if_include"]
        self._names = [SERVER, *(f"n{number}" for number in range(1, 6))]
        hosts = "".join(f"{self.address(name)} {name}\n" for name in self._names)
        (self.root / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        self._boot(SERVER)
        self.shell(SERVER, "ip link add br0 type bridge; ip link set br0 up")
        self.shell(SERVER, f"ip address add {self.address(SERVER)}/24 dev br0")
        self.prefix = self.enter(SERVER)

    def address(self, name):
        return f"10.77.0.{self._names.index(name) + 1}"

    def enter(self, name):
        """Each node gets the real CPUs in turn, or every first slot would be on the same one."""
        cpus = sorted(os.sched_getaffinity(0))
        pin = (
            []
            if name == SERVER
            else ["taskset", "-c", str(cpus[self._names.index(name) % len(cpus)])]
        )
        return [*pin, "nsenter", f"-t{self._holders[name].pid}", "-n", "-u", "-m"]

    def argv(self, *words, shell=None):
        # Entering a mount namespace resets the directory.
        return super().argv(*words, shell=f"cd {self.folder} 2>/dev/null; {shell or ':'}")

    def shell(self, name, script):
        subprocess.run([*self.enter(name), "sh", "-ec", script], env=self.env, check=True)

    def on(self, name, *words, **options):
        """Run `jobwise WORDS` on that machine."""
        self.prefix = self.enter(name)
        try:
            return self(*words, **options)
        finally:
            self.prefix = self.enter(SERVER)

    def listen(self, *options):
        started = self(
            "server", "start", "--cpus", 0, "--listen", self.address(SERVER), *options, status=0
        )
        self.join_file = self.root / "join"
        self.join_file.write_bytes(Path(started.stdout.strip()).read_bytes())

    def machine(self, name, *, shares_files=True):
        self._boot(name)
        pid = self._holders[name].pid
        self.shell(SERVER, f"ip link add {name} type veth peer name eth0 netns {pid}")
        self.shell(SERVER, f"ip link set {name} master br0 up")
        self.shell(name, f"ip address add {self.address(name)}/24 dev eth0; ip link set eth0 up")
        if not shares_files:
            self.shell(name, f"mount -t tmpfs none {self.home}; mount -t tmpfs none {self.folder}")

    def add(self, *names, cpus=2, options=(), shares_files=True):
        for name in names:
            self.machine(name, shares_files=shares_files)
            self.on(
                name,
                "worker",
                "start",
                "--join",
                self.join_file,
                "--cpus",
                cpus,
                *options,
                status=0,
            )

    def cut(self, name):
        self.shell(SERVER, f"ip link set {name} nomaster")

    def mend(self, name):
        self.shell(SERVER, f"ip link set {name} master br0")

    def states(self):
        return {node["name"]: node["state"] for node in self.json("nodes")}

    def processes(self, name):
        """All that run on that machine, which are all ours."""
        own = os.readlink(f"/proc/{self._holders[name].pid}/ns/uts")
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/uts") == own:
                    found.append(process)
        return [process for process in found if process.pid != self._holders[name].pid]

    def leftovers(self, name):
        """Processes and temporary files of jobs."""
        names = []
        for process in self.processes(name):
            with contextlib.suppress(psutil.Error):
                names.append(process.name())
        files = Path(f"/proc/{self._holders[name].pid}/root{self.local}").glob("jobwise-tmp-*")
        return [one for one in names if not one.startswith("jobwise-")] + list(files)

    def kill_machine(self, name):
        def kill_all():
            found = self.processes(name)
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in found:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(number)
            return not found

        eventually(kill_all)

    def close(self):
        try:
            for name in self._holders.keys() - {SERVER}:
                self.kill_machine(name)
                for log in Path(f"/proc/{self._holders[name].pid}/root{self.local}").glob(
                    "*/*/*.log"
                ):
                    print(log.read_text())
            super().close()
        finally:
            self.kill_machine(SERVER)
            for holder in self._holders.values():
                holder.kill()
                holder.communicate()

    def _boot(self, name):
        script = f"""hostname {name}; ip link set lo up; mount --bind {self.root}/hosts /etc/hosts
            mount -t tmpfs none {self.local}; mount -t tmpfs none /dev/shm; echo up; exec cat"""
        self._holders[name] = holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.env,
        )
        assert holder.stdout.readline() == b"up\n"
