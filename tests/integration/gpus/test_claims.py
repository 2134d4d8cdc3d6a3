import json
import os
import signal

import pytest
from support.gpus import Work
from support.machine import eventually, need, need_root
from support.pool import AS_NOBODY

CARDS = "find_gpus(None)"


def busy(ask, pool):
    return sorted(ask(f"busy_cards({CARDS}, {pool!r})"))


def test_two_users_pools_never_take_the_same_card(nvml, player):
    need_root()
    need("setpriv")
    ours = player(nvml.env, ["setpriv", "--reuid=65533", "--regid=65533", "--clear-groups"])
    theirs = player(nvml.env, AS_NOBODY)
    assert (ours("os.getuid()"), theirs("os.getuid()")) == (65533, 65534)
    assert ours(f"(held := claim({CARDS}[1:2], 'a'))") == "done"
    assert busy(theirs, "b") == ["1"]
    assert theirs(f"claim({CARDS}, 'b')") == "CardsBusy: Another pool or program is using GPU 1."
    assert busy(ours, "a") == []  # the refused claim kept nothing
    ours("held.release(), held.release()")
    assert theirs(f"claim({CARDS}, 'b')") == "done"
    assert busy(ours, "a") == ["0", "1", "2"]


def test_a_pools_keepers_share_a_card_until_the_last_has_died(nvml, player):
    first, second, other = (player(nvml.env) for _ in range(3))
    for keeper in (first, second):
        assert keeper(f"claim({CARDS}[:1], 'a')") == "done"
    # Pools whose bytes lie on either side of ours.
    assert all(busy(other, f"pool{n}") == ["0"] for n in range(16))
    first.kill()
    first.wait()
    assert busy(other, "b") == ["0"]
    children = [
        second("os.fork() or __import__('time').sleep(170) or os._exit(0)"),
        second("os.posix_spawnp('sleep', ['sleep', '170'], {})"),
    ]
    try:
        second.kill()
        second.wait()
        eventually(lambda: busy(other, "b") == [])
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)


def test_of_pools_that_race_no_two_win(nvml, player):
    racers = [player(nvml.env) for _ in range(3)]
    for racer in racers:
        racer(f"(cards := {CARDS})")
    for _ in range(100):
        for pool, racer in enumerate(racers):
            print(f"(held := claim(cards, '{pool}'))", file=racer.stdin, flush=True)
        winners = [racer for racer in racers if json.loads(racer.stdout.readline()) == "done"]
        assert len(winners) <= 1
        for winner in winners:
            winner("held.release()")
    assert busy(racers[0], "another") == []


def test_declared_cards_are_claimed_in_the_place_that_is_named(no_nvml, player, tmp_path):
    one, two = (player(no_nvml | {"JOBWISE_GPU_CLAIMS": str(tmp_path)}) for _ in range(2))
    assert one("claim(find_gpus('0,1'), 'a')") == "done"
    assert two("busy_cards(find_gpus('1,2'), 'b')") == ["1"]
    two(f"os.environ.update(JOBWISE_GPU_CLAIMS='{tmp_path.parent}')")
    assert two("busy_cards(find_gpus('1,2'), 'b')") == []
    two(f"os.environ.update(JOBWISE_GPU_CLAIMS='{tmp_path}/gone')")
    assert "Cannot open" in two("claim(find_gpus('1'), 'b')")


@pytest.mark.parametrize(
    ("mark", "name", "expected"),
    [
        (None, "train", ["1"]),
        ("a-7", "train", []),
        ("a-b-7", "train", ["1"]),
        (None, "Xorg", []),
    ],
)
def test_only_work_from_outside_the_queue_makes_a_card_busy(nvml, player, mark, name, expected):
    process, ask = player({"JOBWISE_LEASE": mark} if mark else {}), player(nvml.env)
    process(f"open('/proc/self/comm', 'wb', 0).write(b'{name}')")
    nvml.cards[1].processes[process.pid] = Work()
    nvml.save()
    assert busy(ask, "a") == expected
    assert (ask(f"claim({CARDS}, 'a')") == "done") == (not expected)
    nvml.cards[1].processes.clear()
    nvml.save()
    assert busy(ask, "a") == []


def test_a_job_that_cleared_its_variables_is_still_ours(nvml, player):
    keeper, worker = player(nvml.env), player(nvml.env)
    keeper("open('/proc/self/comm', 'wb', 0).write(b'jobwise-keeper')")
    keeper(f"(held := claim({CARDS}, 'a'))")
    job = keeper("os.posix_spawnp('sleep', ['sleep', '170'], {})")
    nvml.cards[0].processes[job] = Work()
    nvml.save()
    assert busy(worker, "a") == []
    keeper("held.release()")  # as under `jobwise record`, whose keeper claims nothing
    assert busy(worker, "a") == ["0"]
    os.kill(job, signal.SIGKILL)


def test_a_process_out_of_our_sight_is_not_ours(nvml, player):
    nvml.cards[2].processes[2**23] = Work()
    nvml.save()
    assert busy(player(nvml.env), "a") == ["2"]
