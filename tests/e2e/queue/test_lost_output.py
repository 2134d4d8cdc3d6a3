"""A job whose stdout or stderr went nowhere has failed, although it exits with 0."""

import errno
import os
import subprocess

import pytest
from support.machine import eventually, need_root
from support.pool import Pool

from jobwise.execution.stdio.streams import WatchedOutput
from jobwise.system import libc

CARELESS = "--", "sh", "-c", "seq 100000 2>/dev/null; true"


@pytest.fixture
def small():
    """A pool whose commands see a disk of 64 KiB at `disk`."""
    need_root()
    pool = Pool()
    (pool.folder / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=64k none {pool.folder}/disk; echo; exec cat"
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", mount], **streams) as holder:
        assert holder.stdout.readline()
        pool.prefix = ["nsenter", f"--target={holder.pid}", "--mount", f"--wdns={pool.folder}"]
        yield pool
        pool.close()


def outcome(pool, *words):
    job = pool.show(pool.finish("--output", "disk/%j.out", *words))
    return job["state"], job["cause"]


def test_output_that_fills_the_disk_or_finds_it_full(small):
    assert outcome(small, *CARELESS) == ("failed", "disk-full")
    assert "disk/1.out: the disk is full" in small.why(1)["summary"]
    assert outcome(small, "--", "sh", "-c", "echo lost 2>&-; true") == ("failed", "disk-full")
    assert outcome(small, "--", "true") == ("completed", "ok")


def test_a_full_disk_that_took_all_the_output_is_no_failure(small):
    script = "echo kept; cat /dev/zero > disk/filler 2>&-; echo too"
    assert outcome(small, "--", "sh", "-c", script) == ("completed", "ok")


def test_a_disk_that_was_full_for_a_while(small):
    script = "cat /dev/zero > disk/filler; seq 9999; touch full; sleep 2; rm disk/filler; echo end"
    job = small.submit("--output", "disk/out", "--", "sh", "-c", script)
    eventually((small.folder / "full").exists)
    small("wait", job, status=1)
    assert small.show(job)["cause"] == "disk-full"


@pytest.mark.parametrize(("verb", "status"), [("run", 125), ("record", 0)])
def test_redirected_output(small, verb, status):
    done = small(verb, *CARELESS, shell="exec >disk/out", status=status)
    assert "the disk is full" in " ".join(done.stderr.split())


def test_output_beyond_the_limit_on_file_size(pool):
    job = pool.finish(*CARELESS, shell="jobwise server start >/dev/null; ulimit -Sf 8")
    assert (pool.show(job)["state"], pool.show(job)["cause"]) == ("failed", "resource-limit")


def test_a_quota_is_noticed_on_a_disk_with_room(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "")

    with open(tmp_path / "out", "ab", buffering=0) as file:
        watched = WatchedOutput(file.fileno(), os.fstat(file.fileno()))
        file.write(bytes(4096))
        monkeypatch.setattr(libc, "reserve", refuse)
        watched.check(-1, last=True)
        watched.close()
    assert watched.error == errno.EDQUOT
