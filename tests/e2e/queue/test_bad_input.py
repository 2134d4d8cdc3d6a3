import pytest

both = pytest.mark.parametrize("verb", ["run", "record"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--memory", "lots"], "not a size"),
        (["--memory", "4000"], "no unit"),
        (["--time", "soon"], "not a time"),
        (["--cpus", "0"], "CPUs"),
        (["--cpus", "two"], "--cpus"),
        (["--array", "9-1"], "upwards"),
        (["--cwd", "nowhere"], "nowhere: No such file"),
        (["--output", "nowhere/out"], "Create"),
        (["--error", "."], "Is a directory"),
        (["--output", "/dev/stdout"], "cannot go to"),
        (["--each-line", "missing"], "Cannot read missing"),
        (["--each-line", "/dev/null"], "no lines"),
        (["--each-line", "/dev/zero"], "The limit is"),
        (["--after", "77"], "no job 77"),
        (["--after", "last"], "not a job id"),
        (["--env", "UNSET_NAME"], "K=V"),
        (["--retry-memory", "2"], "--retries"),
        (["--cpu", "2"], "--cpus"),
    ],
)
def test_a_wrong_call_gets_one_message_and_queues_nothing(pool, options, complaint):
    for verb, status in (("submit", 2), ("run", 125)):
        done = pool(verb, *options, "--", "true", status=status)
        assert complaint in done.stderr
        assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_unknown_jobs(pool):
    pool.submit("--hold", "--", "true")
    for verb in ("show", "why", "logs", "wait", "cancel", "hold", "release", "rerun", "list"):
        assert "no job 9" in pool(verb, 9, status=2).stderr
    assert "not an array" in pool("show", "1.3", status=2).stderr
    pool("cancel", 1, 9, status=2)
    assert pool.show(1)["state"] == "held"


@both
def test_commands_that_cannot_start_end_as_in_a_shell(pool, verb):
    (pool.folder / "plain").write_text("echo no shebang")
    assert "no-such-thing" in pool(verb, "--", "no-such-thing", status=127).stderr
    pool(verb, "--", "./plain", status=126)
    (pool.folder / "plain").chmod(0o755)
    assert pool(verb, "--", "./plain", status=0).stdout == "no shebang\n"
    pool(verb, status=125)


def test_a_missing_command_is_warned_of_and_then_explained(pool):
    assert "not found" in pool("submit", "--", "no-such-thing", status=0).stderr
    pool("wait", 1, status=1)
    assert (pool.show(1)["exit_code"], pool.why(1)["cause"]) == (127, "command-not-found")


def test_an_unwritable_output_is_refused(anyones_pool):
    done = anyones_pool("submit", "--output", "/proc/sys/kernel/ostype", "--", "true", status=2)
    assert "Cannot write the output" in done.stderr


@pytest.mark.parametrize("option", ["--cwd=gone", "--output=gone/out"])
def test_a_path_that_goes_while_the_job_waits_is_explained(pool, option):
    (pool.folder / "gone").mkdir()
    job = pool.submit("--hold", option, "--", "true")
    (pool.folder / "gone").rmdir()
    pool("release", job)
    pool("wait", job, status=1)
    assert pool.why(job)["cause"] == "missing-file"
    assert "gone" in pool.why(job)["summary"]


@both
def test_bytes_that_are_not_utf8_arrive_unchanged(pool, verb):
    folder = pool.folder / "caf\udce9"
    folder.mkdir()
    script = 'printf "%s %s %s" "$1" "$V" "${PWD##*/}"; printf "$1" >&2; kill -SEGV $$'
    words = verb, "--", "sh", "-c", script, "sh", b"\xff\xfe"
    done = pool(*words, env={"V": "\udc80"}, cwd=folder, text=False, status=139)
    assert done.stdout == b"\xff\xfe \x80 caf\xe9"
    target = 1 if verb == "run" else next(folder.iterdir())
    assert pool.why(target)["signal"] == 11
    if verb == "run":
        assert "\\xff\\xfe" in pool.show(1)["command"]


def test_a_name_stays_plain_text(pool):
    job = pool.finish("--name", b"[red]\x1b[2J\xff\nx", "--", "false")
    for words in (["list"], ["show", job], ["why", job], ["wait", job]):
        done = pool(*words)
        assert "[red]\\x1b[2J\\xff\\nx" in done.stdout + done.stderr


def test_a_utf16_list_is_named_as_such(pool):
    (pool.folder / "items").write_text("a\nb\n", encoding="utf-16")
    assert "UTF-16" in pool("submit", "--each-line", "items", "--", "true", status=2).stderr


def test_a_pool_that_cannot_be_made(pool):
    done = pool("list", env={"JOBWISE_HOME": "/proc/no/pool"}, status=2)
    assert "JOBWISE_HOME" in done.stderr
