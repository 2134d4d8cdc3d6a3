"""`--memory` counts what a job holds in RAM: all of it, once, and nothing reclaimable."""

import os
import shutil
import sys
import tempfile

import pytest
from support.machine import eventually

from jobwise.execution.watching.memory_files import MemoryFiles
from jobwise.system.cgroups import jobs_parent

LIMIT = "--memory", "100M"
PREAMBLE = (
    "import ctypes, mmap, os, subprocess, sys, tempfile, time\nM, shm = 1 << 20, sys.argv[1]\n"
)

WITHIN = {
    "a child of vfork": """
os.mkfifo("fifo"); subprocess.Popen(["sh", "-c", "sleep 2; : > fifo"])
data = b"x" * (60 * M)
opens = [(os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)]
os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=opens), 0)""",
    "a mapped file": """
file = tempfile.TemporaryFile(dir="/var/tmp")
file.truncate(150 * M)
pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); pages.find(b"x"); time.sleep(1)""",
    "pages given back": """
kept = []
for _ in range(5):
    kept.append(pages := mmap.mmap(-1, 40 * M, flags=mmap.MAP_PRIVATE))
    for _ in range(40): pages.write(bytes(M))
    pages.madvise(mmap.MADV_FREE)
time.sleep(1)""",
    "a file in /dev/shm that is also mapped": """
file = open(shm + "/f", "w+b"); file.truncate(60 * M); pages = mmap.mmap(file.fileno(), 0)
for _ in range(60): pages.write(bytes(M))
time.sleep(1)""",
}
BEYOND = {
    "a memfd": """
fd = ctypes.CDLL(None).memfd_create(b"x", 0)
for _ in range(150): os.write(fd, bytes(M))""",
    "files in /dev/shm, all closed": """
for number in range(15):
    with open(f"{shm}/{number}", "wb", 0) as file:
        for _ in range(10): file.write(bytes(M)); time.sleep(0.005)""",
}


@pytest.fixture
def shm():
    folder = tempfile.mkdtemp(dir="/dev/shm")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("kind", WITHIN)
def test_no_kill_for(pool, shm, kind):
    pool("run", *LIMIT, "--", sys.executable, "-c", PREAMBLE + WITHIN[kind], shm, status=0)


@pytest.mark.parametrize("kind", BEYOND)
def test_a_kill_for(pool, shm, kind):
    program = f"{PREAMBLE}{BEYOND[kind]}\ntime.sleep(60)"
    done = pool("run", *LIMIT, "--", sys.executable, "-c", program, shm, status=137)
    # When the kernel kills it, a memfd may have gone before any sample has seen it.
    is_seen = kind != "a memfd" or not jobs_parent(prepare=False)
    assert ("files in /dev/shm" if is_seen else "memory limit") in " ".join(done.stderr.split())


def test_writing_to_a_pipe_does_not_make_anothers_file_the_jobs(shm):
    files = MemoryFiles()
    with open(f"{shm}/own", "wb", 0) as own, open(os.devnull, "wb", 0) as elsewhere:
        own.write(bytes(4096))
        with open(f"{shm}/theirs", "wb") as theirs:
            os.posix_fallocate(theirs.fileno(), 0, 8 << 20)
        elsewhere.write(bytes(16 << 20))
        files.look([os.getpid()])
    assert files.size == 4096


def test_files_in_memory_that_others_wrote_do_not_count(pool, shm):
    def fill(name):
        with open(f"{shm}/{name}", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, 120 << 20)

    fill("earlier")
    script = """exec 3>>$0/earlier 4>$0/own; echo >&3; echo >&4; touch begun
        until [ -e filled ]; do sleep 0.1; done; exec 5<$0/meanwhile; cat <&5 | cksum; sleep 1"""
    job = pool.submit(*LIMIT, "--", "sh", "-c", script, shm)
    eventually((pool.folder / "begun").exists)
    fill("meanwhile")
    (pool.folder / "filled").touch()
    pool("wait", job, status=0)
