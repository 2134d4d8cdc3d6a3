"""The layouts of both cgroup versions, as plain files."""

from jobwise.system.memory import MemoryScope


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("_", ".", 1)).write_text(f"{text}\n")


def test_v2_finds_the_tightest_limit_above_a_leaf_without_the_controller(tmp_path):
    write(tmp_path / "slurm", memory_max=900_000_000)
    write(
        tmp_path / "slurm/job", memory_max=5000, memory_peak=4999, memory_events="oom 9\noom_kill 3"
    )
    write(tmp_path / "slurm/job/task")
    scope = MemoryScope("0::/slurm/job/task\n", f"1 0 0:1 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    pressure = scope.pressure(kills_before=1)
    assert (pressure.kills, pressure.scope, pressure.limit, pressure.peak) == (
        2,
        "cgroup",
        5000,
        4999,
    )


def test_v1_inside_a_container_whose_mount_starts_at_its_own_group(tmp_path):
    write(
        tmp_path,
        memory_limit_in_bytes=7000,
        memory_max_usage_in_bytes=6000,
        memory_oom_control="oom_kill_disable 0\nunder_oom 0\noom_kill 1",
    )
    mounts = f"1 0 0:1 /docker/abc {tmp_path} rw shared:1 - cgroup cgroup rw,memory\n"
    pressure = MemoryScope("4:memory:/docker/abc\n0::/\n", mounts).pressure()
    assert (pressure.kills, pressure.limit, pressure.peak) == (1, 7000, 6000)


def test_no_limit_is_not_a_limit(tmp_path):
    write(tmp_path, memory_max="max")
    pressure = MemoryScope("0::/\n", f"1 0 0:1 / {tmp_path} rw - cgroup2 none rw\n").pressure()
    assert (pressure.limit, pressure.scope) == (None, "machine")
