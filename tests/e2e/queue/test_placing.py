"""Where and when a job starts, who gives way, and what HTCondor's files ask of a pool."""

import os
import select
import signal
import sys
import time

import pytest
from support.gpus import StandIn
from support.machine import eventually
from support.shims import Shell

from jobwise.model.units import GIB


def with_policy(pool, text):
    pool.home.mkdir(0o700)
    (pool.home / "pool.toml").write_text(text)


def test_begin_defers_a_job_also_past_the_servers_death(pool):
    far = pool.submit("--begin", "+2h", "--", "true")
    assert "not to start before" in pool("why", far).stdout
    for unclear in ("1015", "10.30", "01.02.31"):
        assert "is not a time" in pool("submit", "--begin", unclear, "--", "true", status=2).stderr
    before = time.time()
    near = pool.submit("--begin", "+3s", "--", "sh", "-c", "date +%s.%N > when")
    os.kill(pool.status()["pid"], signal.SIGKILL)
    pool("wait", near, status=0)
    assert float((pool.folder / "when").read_text()) >= before + 3
    assert Shell(pool, "slurm")("squeue -h -o %r") == "BeginTime\n"
    assert "job_state = W" in Shell(pool, "pbs")(f"qstat -f {far}")


def test_a_waiting_job_can_be_put_off_and_brought_forward(pool):
    job, slurm = pool.submit("--hold", "--", "true"), Shell(pool, "slurm")
    day = time.strftime("%Y-%m-%d", time.localtime(time.time() + 3 * 86400))
    pool("update", job, "--begin", f"{day}T08:00", status=0)
    pool("release", job, status=0)
    os.kill(pool.status()["pid"], signal.SIGKILL)
    assert pool.show(job)["placing"].startswith(f"--begin {day}T08:00")
    assert "not to start before" in pool("why", job).stdout
    assert "is not a time" in pool("update", job, "--begin", "soon", status=2).stderr
    slurm(f"scontrol update JobId={job} StartTime=now")
    pool("wait", job, status=0)
    job = pool.submit("--begin", "+2h", "--", "true")
    pool("update", job, "--begin", "1970-01-01T00:00Z", status=0)
    pool("wait", job, status=0)
    running = pool.submit("--", "sleep", "600")
    eventually(lambda: pool.show(running)["state"] == "running")
    assert "It is running" in pool("update", running, "--begin", "+1h").stderr


def test_names_and_features_that_no_node_has_are_named(pool):
    with_policy(pool, '[nodes."*"]\nfeatures = ["AVX2"]\n')
    pool("run", "--constraint", "avx2|arm", "--exclude", "elsewhere", "--", "true", status=0)
    assert pool.show(1)["placing"] == "--exclude elsewhere --constraint '(avx2|arm)'"
    assert "avx2" in pool("nodes").stdout
    assert Shell(pool, "slurm")("sinfo -h -o %f") == "avx2\n"
    assert (
        "feature arm (the pool has AVX2)"
        in pool("submit", "--constraint", "arm", "--", "true").stderr
    )
    assert "elsewhere" in pool("submit", "--nodelist", "elsewhere", "--", "true").stderr
    (pool.folder / "j.sh").write_text("#!/bin/sh\n#SBATCH -w elsewhere\ntrue\n")
    assert "can never start" in pool("submit", "j.sh").stderr
    pool("run", "--nodelist", "any", "j.sh", status=0)


@pytest.mark.parametrize(("flag", "option"), [("-w", "--nodelist"), ("-x", "--exclude")])
def test_no_job_runs_as_if_its_missing_file_of_nodes_named_none(pool, flag, option):
    (pool.folder / "j.sh").write_text(f"#!/bin/sh\n#SBATCH {flag} ./nodes\ntouch ran\n")
    (pool.folder / "j.dag").write_text("JOB A j.sh\n")
    refusal = pool("run", "j.sh").stderr
    assert "line 2: The list of nodes cannot be read" in refusal
    assert "remove the option" in refusal
    assert "error: The list of nodes" in pool("check", "j.sh", status=1).stdout
    assert "list of nodes cannot be read" in Shell(pool, "slurm")("sbatch -W j.sh 2>&1 || true")
    pool("run", "j.dag", status=1)
    assert not (pool.folder / "ran").exists()
    assert "list of nodes" not in pool("run", option, "any", "j.sh", status=0).stderr
    assert (pool.folder / "ran").exists()


def test_show_gives_no_option_for_nodes_that_a_job_has_among_others(pool):
    (pool.folder / "j.sh").write_text("#!/bin/sh\n#SBATCH -w n1 -N 2 -x n2\ntrue\n")
    job = pool.submit("j.sh")
    assert pool.show(job)["placing"] == "--exclude n2 # with n1 among its nodes"


def test_cards_by_kind_and_size(pool):
    machine = StandIn(pool.root / "nvml")
    _, large = machine.cards
    large.name, large.memory = "NVIDIA A100-SXM4-80GB", 80 * GIB
    machine.save()
    pool.env |= machine.env
    pool.start(4)
    for flags in (("--gpus", "a100:1"), ("--gpu-memory", "20G")):
        given = pool("run", *flags, "--", "printenv", "CUDA_VISIBLE_DEVICES", status=0).stdout
        assert given.strip() == "1"
    assert "h100" in pool("submit", "--gpus", "h100:1", "--", "true").stderr.lower()
    sharing = [pool.submit("--gpu-memory", "30G", "--", "sleep", 600) for _ in range(3)]
    eventually(lambda: [pool.show(x)["state"] for x in sharing] == ["running"] * 2 + ["pending"])
    given = pool("run", "--gpus", 1, "--", "printenv", "CUDA_VISIBLE_DEVICES", status=0).stdout
    assert given.strip() == "0"


def test_a_preemptible_job_is_warned_gives_way_and_spends_no_retry(pool):
    with_policy(pool, 'preemption_grace = "1h"\n')
    pool.start(1)
    wait = "until [ -e {} ]; do sleep .05; done".format
    script = f"trap 'echo warned >> log; exit 1' TERM; echo start >> log; {wait('go')}"
    spare = pool.submit("--preemptible", "--", "sh", "-c", script)
    log = pool.folder / "log"
    for turn in range(1, 4):
        eventually(lambda n=turn: log.exists() and log.read_text().count("start") == n)
        other = pool.submit("--", "sh", "-c", f"echo other >> log; {wait(turn)}")
        if turn == 2:
            os.kill(pool.status()["pid"], signal.SIGKILL)
            pool("list")
        eventually(lambda n=turn: log.read_text().count("other") == n)
        assert f"job {other}" in " ".join(pool("why", spare).stdout.split())
        (pool.folder / str(turn)).touch()
    (pool.folder / "go").touch()
    pool("wait", spare, status=0)
    assert log.read_text().split() == ["start", "warned", "other"] * 3 + ["start"]


def test_one_that_ignores_its_warning_is_killed_after_the_grace(pool):
    with_policy(pool, 'preemption_grace = "1s"\n')
    pool.start(1)
    pool.submit("--preemptible", "--", "sh", "-c", "trap '' TERM; echo $$ > pid; sleep 600")
    pool.pid_from("pid")
    pool("run", "--", "true", status=0)


def test_why_names_who_displaced_each_task_and_that_it_was_then_cancelled(pool):
    pool.start(2)
    pool.submit("--preemptible", "--array", "1-2", "--", "sleep", 600)
    eventually(lambda: pool.show(1)["counts"] == {"running": 2})
    for _ in range(2):
        other = pool.submit("--", "sleep", 600)
        eventually(lambda job=other: pool.show(job)["state"] == "running")
    pool("cancel", 1, status=0)
    told = [" ".join(pool("why", f"1.{task}").stdout.split()) for task in (2, 1)]
    for text, claimant in zip(told, (2, 3), strict=True):
        assert "was cancelled" in text
        assert f"displaced by job {claimant}." in text


def test_machine_count_counts_slots(pool):
    pool.start(5)
    (pool.folder / "job.sh").write_text(
        "#!/bin/sh\necho $1 $_CONDOR_PROCNO $_CONDOR_NPROCS >> ran\n"
        '[ $1 = 0 ] || exit 0\nuntil [ "$(wc -l < ran)" = 5 ]; do sleep .05; done; exit 3\n'
    )
    (pool.folder / "job.sh").chmod(0o755)
    (pool.folder / "j.sub").write_text(
        "universe = parallel\nexecutable = job.sh\narguments = $(Node)\nmachine_count = 5\n"
        "getenv = true\nqueue\n"
    )
    assert pool.show(pool.finish("j.sub"))["exit_code"] == 3
    lines = (pool.folder / "ran").read_text().splitlines()
    assert sorted(lines) == [f"{n} {n} 5" for n in range(5)]


def test_a_job_over_its_memory_is_held_with_code_34_and_released_with_more(pool):
    (pool.folder / "eat.py").write_text(
        "import time; open('ran', 'a').write('x'); a = b'x' * (250 << 20); time.sleep(2)"
    )
    start = f"executable = {sys.executable}\ntransfer_executable = false\narguments = eat.py\n"
    idioms = (
        "request_memory = ifThenElse(NumJobStarts > 0, 500, 100)\n"
        "periodic_release = HoldReasonCode == 34\n",
        "request_memory = 100\nretry_request_memory = 500\n",
        "request_memory = 100 + 400 * NumJobStarts\nmax_retries = 1\n",
    )
    for count, idiom in enumerate(idioms, 1):
        (pool.folder / "j.sub").write_text(f"{start}{idiom}queue\n")
        assert pool.show(pool.finish("j.sub"))["state"] == "completed"
        assert (pool.folder / "ran").read_text() == "xx" * count


def test_condor_q_shows_the_memory_that_a_job_has_grown_to(pool):
    (pool.folder / "j.sub").write_text(
        "shell = [ -e ran ] && exec sleep 600; touch ran; exit 1\nshould_transfer_files = no\n"
        "request_memory = 100 + 400 * NumJobStarts\nmax_retries = 1\nqueue\n"
    )
    pool.submit("j.sub")
    shell = Shell(pool, "htcondor")
    eventually(lambda: shell("condor_q -af RequestMemory") == "500\n")


def test_a_policy_sees_the_memory_that_a_job_has_grown_to(pool):
    (pool.folder / "j.sub").write_text(
        "shell = true\n"
        "request_memory = isUndefined(MemoryProvisioned) ? 100 : 2 * MemoryProvisioned\n"
        "on_exit_remove = RequestMemory >= 400 || NumJobStarts > 3\nqueue\n"
    )
    shown = pool.show(pool.finish("j.sub"))
    assert (shown["attempts"], shown["state"]) == (3, "completed")


def test_each_row_of_a_table_is_a_task_whose_values_arrive_unchanged(pool):
    table = '\ufeffMy samples;;\r\n\r\nSample ID;note\r\n007;"a; $(b) ""c"""\r\n;\r\n1e5;ü\r\n'
    (pool.folder / "t.csv").write_text(table)
    command = "sh", "-c", "printf %s {note} > {Sample_ID}.txt"
    in_ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    pool("wait", pool.submit("--each-row", "t.csv", "--", *command, env=in_ascii), status=0)
    found = {path.stem: path.read_text() for path in pool.folder.glob("*.txt")}
    assert found == {"007": 'a; $(b) "c"', "1e5": "ü"}


def test_condor_qedit_and_condor_tail(pool):
    shell = Shell(pool, "htcondor")
    (pool.folder / "j.sub").write_text(
        "shell = echo first; echo last; exec sleep 600\noutput = out\nhold = true\n"
        "request_memory = 100\ngetenv = PATH\nqueue\n"
    )
    shell("condor_submit j.sub")
    assert "for 1 matching jobs" in shell("condor_qedit 1.0 RequestMemory '2 * 150'")
    assert shell("condor_q -af RequestMemory") == "300\n"
    shell("condor_qedit -constraint 'JobStatus == 5' RequestMemory 'RequestMemory * 2'")
    assert shell("condor_q -af RequestMemory") == "600\n"
    assert "cannot be changed" in shell.run("condor_qedit 1 Cmd=x", status=1).stderr
    shell("condor_tail 1.0", status=1)
    shell("condor_release 1")
    shell.until("condor_tail 1.0", "first\nlast\n")
    assert shell("condor_tail -maxbytes 5 1.0") == "last\n"


def test_condor_qedit_gives_a_cluster_the_most_that_any_proc_is_to_have(pool):
    shell = Shell(pool, "htcondor")
    (pool.folder / "j.sub").write_text("executable = /bin/true\nhold = true\nqueue 3\n")
    shell("condor_submit j.sub; condor_qedit 1 RequestMemory '100 * (ProcId + 1)'")
    assert shell("condor_q -af RequestMemory") == "300\n" * 3


def test_why_names_a_slot_that_failed_beside_slot_0(pool):
    pool.start(3)
    (pool.folder / "j.sub").write_text(
        'universe = parallel\nmachine_count = 3\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
        "executable = /bin/sh\narguments = \"-c '[ $(Node) != 2 ] || { echo no mesh; exit 7; }'\"\n"
        "output = out.$(Node)\nqueue\n"
    )
    shown = pool.show(job := pool.finish("j.sub"))
    assert (shown["exit_code"], shown["cause"]) == (0, "nonzero-exit")
    assert pool.why(job)["summary"].endswith("but slot 2 exited with status 7.")
    assert "no mesh" in pool("why", job).stdout


def test_a_slots_fifo_ends_when_the_slot_does(pool):
    pool.start(2)
    os.mkfifo(pool.folder / "out.1")
    (pool.folder / "j.sub").write_text(
        "universe = parallel\nmachine_count = 2\noutput = out.$(Node)\n"
        "shell = [ $(Node) = 1 ] || exec sleep 600\nqueue\n"
    )
    with open(os.open(pool.folder / "out.1", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        pool.submit("j.sub")
        assert select.select([fifo], [], [], 30)[0]


def test_many_slots_do_not_use_up_the_keepers_open_files(pool):
    pool("server", "start", "--cpus", 80, shell="ulimit -n 256", status=0)
    (pool.folder / "j.sub").write_text(
        'universe = parallel\nmachine_count = 80\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
        "shell = echo ran; [ $(Node) != 79 ] || cat mesh\n"
        "output = out.$(Node)\nerror = err.$(Node)\nqueue\n"
    )
    job = pool.finish("j.sub", shell="ulimit -n 256")
    assert pool.why(job)["summary"].count("slot 79") == 1
    assert [path.read_text() for path in pool.folder.glob("out.*")] == ["ran\n"] * 80
    assert "cat: mesh: No such file" in pool("why", job).stdout


def test_a_job_fails_if_its_last_slot_cannot_start_after_the_others_have_ended(pool):
    pool.start(60)
    (pool.folder / "out.59").mkdir()
    (pool.folder / "j.sub").write_text(
        "universe = parallel\nmachine_count = 60\nshell = true\noutput = out.$(Node)\nqueue\n"
    )
    assert pool.show(job := pool.finish("j.sub"))["state"] == "failed"
    assert "could not start" in (summary := pool.why(job)["summary"])
    assert "out.59" in summary


def test_the_last_of_many_slots_is_checked_for_lost_output(pool):
    pool("server", "start", "--cpus", 40, shell="ulimit -n 256", status=0)
    (pool.folder / "j.sub").write_text(
        'universe = parallel\nmachine_count = 40\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
        "shell = trap '' XFSZ; [ $(Node) != 39 ] || seq 100000; true\noutput = out.$(Node)\nqueue\n"
    )
    job = pool.finish("j.sub", shell="ulimit -n 256; ulimit -Sf 64")
    assert pool.show(job)["state"] == "failed"
    assert "out.39" in pool.why(job)["summary"]


def test_condor_q_has_the_code_of_a_hold(pool):
    (pool.folder / "j.sub").write_text(
        "shell = sleep 600\n+MaxRuntime = 1\nperiodic_release = false\nqueue\n"
    )
    pool.finish("j.sub")
    assert Shell(pool, "htcondor")("condor_q -af HoldReasonCode NumJobStarts") == "47 1\n"
