"""Job files through the queue."""

import subprocess
import sys
import zipfile
from itertools import groupby

import pytest
from support.machine import eventually
from support.pool import kill

from jobwise import Client

READ_LOG = """import sys, htcondor2
print(*(f"{e.proc}:{e.type.name}" for e in htcondor2.JobEventLog(sys.argv[1]).events(0)))"""


def write(pool, name, text, *, executable=False):
    (pool.folder / name).write_text(text)
    (pool.folder / name).chmod(0o755 if executable else 0o644)
    return name


def condor(pool, script, lines):
    write(pool, "job.sh", f"#!/bin/sh\n{script}\n", executable=True)
    return pool.submit(write(pool, "job.sub", f"executable = job.sh\nlog = job.log\n{lines}\n"))


def events(pool):
    """As HTCondor's own reader sees them."""
    command = [sys.executable, "-c", READ_LOG, pool.folder / "job.log"]
    return subprocess.check_output(command, text=True, env={"CONDOR_CONFIG": "ONLY_ENV"}).split()


@pytest.mark.parametrize(
    ("header", "index", "output", "starts_at_home", "exported"),
    [
        ("#SBATCH -J t -a 2-3", "SLURM_ARRAY_TASK_ID", "work/slurm-1_3.out", False, "teal"),
        ("#PBS -N t -t 2-3", "PBS_ARRAYID", "work/t.o1-3", True, ""),
        ("#$ -N t -t 2-3", "SGE_TASK_ID", "t.o1.3", True, ""),
        ('#BSUB -J "t[2-3]" -o t.%J.%I', "LSB_JOBINDEX", "work/t.1.3", False, "teal"),
    ],
)
def test_each_dialect_is_honoured(pool, header, index, output, starts_at_home, exported):
    write(pool, "job.sh", f'#!/bin/sh\r\n{header}\r\necho "${index} $(pwd) $COLOUR $1"\r\n')
    job = pool.submit("--hold", "job.sh", "two words", env={"COLOUR": "teal"})
    write(pool, "job.sh", "exit 1")  # too late to matter
    pool("release", job)
    pool("wait", job, status=0)
    expected = f"3 {pool.root if starts_at_home else pool.folder} {exported} two words\n"
    assert (pool.root / output).read_text() == pool("logs", "1.3").stdout == expected
    assert (pool.show(job)["name"], pool.show(job)["counts"]) == ("t", {"completed": 2})


def test_options_override_directives_and_run_attaches(pool):
    pool.start(4)
    text = "#!/bin/sh\n#SBATCH -J old -c 4 --mem-per-cpu=1G -t 10 -o job.sh/out\n"
    text += "echo $SLURM_CPUS_PER_TASK; exit 3\n"
    write(pool, "job.sh", text)
    assert "line 2" in pool("submit", "job.sh", status=2).stderr
    job = pool.show(
        pool.finish("--name", "new", "--cpus", 2, "--time", "1m", "--output", "o", "job.sh")
    )
    assert (job["name"], job["cpus"], job["time_limit_s"], job["memory_limit_bytes"]) == (
        "new",
        2,
        60,
        2 << 30,
    )
    assert (pool.folder / "o").read_text() == "2\n"
    write(pool, "job.sh", text.replace(" -o job.sh/out", ""))
    assert pool("run", "job.sh", status=3).stdout == "4\n"


def test_options_mean_the_same_for_a_job_that_starts_at_home(pool):
    text = "#!/bin/sh\n#PBS -l select=1:ncpus=8\necho $OMP_NUM_THREADS; echo said >&2\n"
    pool.finish("--cpus", 1, "--output", "o", write(pool, "job.sh", text))
    assert (pool.folder / "o").read_text() == "1\nsaid\n"


@pytest.mark.parametrize(
    "text", ['#!/bin/sh\ncat "$(dirname "$0")/word"\n', f"#!{sys.executable}\nimport helper\n"]
)
def test_a_plain_script_finds_what_lies_beside_it(pool, text):
    write(pool, "word", "found\n")
    write(pool, "helper.py", "print('found')\n")
    assert pool("run", write(pool, "job", text), status=0).stdout == "found\n"
    job = pool.submit("--hold", "job")
    write(pool, "job", "echo edited")
    pool("release", job)
    pool("wait", job, status=1)
    output = pool("logs", job).stdout
    assert "differs from the copy stored at submit" in output
    assert "edited" not in output


def test_a_script_with_directives_is_warned_that_it_runs_as_a_copy(pool):
    write(pool, "job.sh", '#!/bin/sh\n#SBATCH -d singleton\n. "$(dirname "$0")/helper"\n')
    said = pool("run", "job.sh").stderr
    assert "line 3: As under Slurm, the job runs a copy" in said
    assert "/job.sh: 3:" in said


def test_submit_warns_as_check_does_and_refuses_what_it_cannot_honour(pool):
    write(pool, "late.sh", "#!/bin/sh\n#SBATCH -J a\ntrue\n#SBATCH -t 1\n")
    (warning,) = pool.json("check", "late.sh")["warnings"]
    assert warning in pool("submit", "late.sh", status=0).stderr
    write(pool, "srun.sh", "#!/bin/sh\n#PBS -h\n# srun a\nsrun hostname\n")
    assert "srun.sh, line 4: This job has no srun" in pool("submit", "srun.sh", status=0).stderr
    write(pool, "both.sh", "#!/bin/sh\n#SBATCH -J a\n#PBS -N b\ntrue\n")
    assert "--dialect" in pool("submit", "both.sh", status=2).stderr
    assert pool.show(pool.submit("--dialect", "pbs", "both.sh"))["name"] == "b"
    assert "typo.sh" in pool("run", "typo.sh", status=125).stderr
    assert pool("run", "echo", "a command", status=0).stdout == "a command\n"


def test_dependencies_by_outcome_name_and_index(pool):
    def submit(directive, body="true"):
        return pool.submit(write(pool, "job.sh", f"#!/bin/sh\n{directive}\n{body}\n"))

    array = submit("#SBATCH -J first -H -a 1-2", "[ $SLURM_ARRAY_TASK_ID = 1 ]")
    jobs = [
        submit(f"#SBATCH -d afternotok:{array}"),
        submit(f"#SBATCH -d afterok:{array}"),
        submit(f"#SBATCH -d after:{array}"),
        submit("#$ -cwd -hold_jid fir*"),
        submit(f"#SBATCH -d aftercorr:{array} -a 1-2"),
    ]
    assert {job["state"] for job in pool.json("list")[1:]} == {"pending"}
    pool("release", array)
    pool("wait", "--all", status=1)
    assert [pool.show(job)["state"] for job in jobs[:4]] == [
        "completed",
        "cancelled",
        "completed",
        "completed",
    ]
    assert pool.show(jobs[4])["counts"] == {"completed": 1, "cancelled": 1}


def test_a_warning_signal_comes_before_the_time_limit(pool):
    text = "#!/bin/sh\n#SBATCH -t 1 --signal=B:USR1@58\n"
    text += "trap 'echo saved; exit 0' USR1\nsleep 600 & wait\n"
    assert pool("run", write(pool, "job.sh", text), status=0).stdout == "saved\n"


def test_htcondor_transfers_and_logs(pool, condor_tools):
    write(pool, "in.txt", "data\n")
    lines = """arguments = $(word)
        output = out.$(Process)
        should_transfer_files = YES
        transfer_input_files = in.txt
        transfer_output_remaps = "made = made.$(word)"
        queue word in (a, b)"""
    job = condor(
        pool, "cat in.txt > made; echo $1 ${HOME-unset}; mkdir sub; touch sub/not-sent", lines
    )
    pool("wait", job, status=0)
    assert [(pool.folder / name).read_text() for name in ("out.1", "made.a")] == [
        "b unset\n",
        "data\n",
    ]
    assert not (pool.folder / "sub").exists()
    assert [event for event in events(pool) if event[0] == "1"] == [
        "1:SUBMIT",
        "1:EXECUTE",
        "1:JOB_TERMINATED",
    ]
    pool.root.chmod(0o755)
    (pool.folder / "job.log").chmod(0o666)
    condor_tools.run("condor_wait", "-wait", 10, "job.log", cwd=pool.folder)
    assert "job.sh b" in pool.show("1.1")["command"]


def test_an_output_that_is_not_there_fails_the_transfer(pool):
    job = condor(pool, "true", "transfer_output_files = result.dat\nqueue")
    pool("wait", job, status=1)
    assert (pool.show(job)["state"], pool.why(job)["cause"]) == ("failed", "transfer-failed")
    assert "did not write result.dat" in " ".join(pool("why", job).stdout.split())
    assert events(pool)[-1] == "0:JOB_ABORTED"  # not "return value 0"


@pytest.mark.parametrize(
    ("script", "when", "status", "sent"),
    [
        ("touch a b", "ON_SUCCESS", 0, ["a", "b"]),
        ("touch a b; exit 3", "ON_SUCCESS", 3, []),
        ("touch a; exit 3", "ON_EXIT", 3, ["a"]),
        ("touch b", "ON_EXIT", 1, ["b"]),
    ],
)
def test_a_converted_file_sends_outputs_back_as_the_original_does(pool, script, when, status, sent):
    lines = f"transfer_output_files = a, b\nwhen_to_transfer_output = {when}\nqueue\n"
    write(pool, "j.sub", f"shell = {script}\n{lines}")
    converted = pool("convert", "--to", "slurm", "j.sub", status=0).stdout
    assert subprocess.run(["sh", "-c", converted], cwd=pool.folder).returncode == status
    assert sorted(path.name for path in pool.folder.glob("[ab]")) == sent


def test_the_event_log_follows_commands_and_outlives_the_server(pool):
    pool.start(1)
    job = condor(pool, "echo $$ > pid; until [ -e go ]; do sleep 0.05; done", "queue 2")
    pool.pid_from("pid")
    for command in ("hold", "release", "cancel"):
        pool(command, f"{job}.1", status=0)
    eventually(lambda: "1:JOB_ABORTED" in events(pool))
    kill(pool.status()["pid"])
    write(pool, "go", "")
    pool("wait", job, status=1)
    pool("rerun", f"{job}.1", status=0)
    pool("wait", job, status=0)
    # A server that is killed as it writes an event may write it again.
    logged = [event for event, _ in groupby(events(pool))]
    assert [event[2:] for event in logged if event[0] == "1"][-6:] == [
        *("JOB_HELD", "JOB_RELEASED", "JOB_ABORTED"),
        *("SUBMIT", "EXECUTE", "JOB_TERMINATED"),
    ]
    assert logged.count("0:JOB_TERMINATED") == 1


def test_each_task_has_its_own_policy_and_log(pool):
    (pool.folder / "1").mkdir()
    (pool.folder / "0").mkdir()
    lines = """arguments = $$([ProcId + 1])
        log = $(Process)/../job.log
        hold = true
        on_exit_hold = ExitCode == 2
        queue 2"""
    job = condor(pool, "exit $1", lines)
    eventually(lambda: (pool.folder / "job.log").exists() and "1:SUBMIT" in events(pool))
    (pool.folder / "0").rmdir()
    pool("release", job, status=0)
    pool("wait", job, status=1)
    assert pool.show(job)["counts"] == {"failed": 1, "held": 1}
    assert {"1:JOB_RELEASED", "1:JOB_HELD"} <= set(events(pool))


THIRD_TIME_LUCKY = "echo >> tries; [ $(wc -l < tries) -ge 3 ] || exit 9"


@pytest.mark.parametrize(
    ("policy", "state", "attempts", "last_event"),
    [
        ("max_retries = 5", "completed", 3, "JOB_TERMINATED"),
        ("max_retries = 1", "failed", 2, "JOB_TERMINATED"),
        ("max_retries = 5\nsuccess_exit_code = 9", "failed", 1, "JOB_TERMINATED"),
        ("on_exit_remove = ExitCode == 0", "completed", 3, "JOB_TERMINATED"),
        ("on_exit_remove = NumJobStarts >= 2", "failed", 2, "JOB_TERMINATED"),
        ("on_exit_hold = ExitCode != 0", "held", 1, "JOB_HELD"),
    ],
)
def test_policies_at_exit(pool, policy, state, attempts, last_event):
    job = condor(pool, THIRD_TIME_LUCKY, f"{policy}\nqueue")
    pool("wait", job)
    assert (pool.show(job)["state"], pool.show(job)["attempts"]) == (state, attempts)
    logged = events(pool)
    assert (logged[-1], logged.count("0:EXECUTE")) == (f"0:{last_event}", attempts)
    assert state != "held" or "ExitCode != 0" in pool.why(job)["summary"]


def test_periodic_hold_release_and_remove(pool):
    lines = """periodic_hold = JobStatus == 2 && NumJobStarts == 1
        periodic_release = NumJobStarts < 2
        periodic_remove = JobStatus == 2 && NumJobStarts == 2
        queue"""
    job = condor(pool, "exec sleep 600", lines)
    eventually(lambda: pool.show(job)["state"] == "cancelled")
    pool("wait", job, status=1)
    assert [event[2:] for event in events(pool)] == [
        *("SUBMIT", "EXECUTE", "JOB_EVICTED", "JOB_HELD"),
        *("JOB_RELEASED", "EXECUTE", "JOB_ABORTED"),
    ]
    assert "PeriodicRemove" in pool.why(job)["summary"]


def test_a_policy_lifts_the_hold_of_its_file_and_not_that_of_its_owner(pool):
    write(pool, "j.sub", "executable = /bin/true\nperiodic_release = true\nqueue\n")
    owners = pool.submit("--hold", "j.sub")
    files = condor(pool, "true", "hold = true\nperiodic_release = HoldReasonCode == 15\nqueue")
    pool("wait", owners, files, status=1)
    assert [pool.show(job)["state"] for job in (owners, files)] == ["held", "completed"]


def test_wait_outlasts_a_hold_that_time_will_lift(pool):
    lines = """on_exit_hold = NumJobStarts == 1
        periodic_release = time() - EnteredCurrentStatus > 4 && CurrentTime - QDate < 3600
        queue"""
    job = condor(pool, "true", lines)
    waits = [pool.spawn("wait", one) for one in (job, pool.submit("--after", job, "--", "true"))]
    assert [one.wait() for one in waits] == [0, 0]
    assert pool.show(job)["attempts"] == 2


@pytest.mark.parametrize(
    "lines", ["periodic_remove = ProcId % 11 == 0", "periodic_remove = doomed"]
)
def test_a_periodic_policy_tells_waiting_tasks_apart(pool, lines):
    job = condor(pool, "true", f"{lines}\n+Doomed = $(Step) % 11 == 0\nhold = true\nqueue 12")
    eventually(lambda: pool.show(f"{job}.11")["state"] == "cancelled")
    assert pool.show(job)["counts"] == {"cancelled": 2, "held": 10}


def test_requirements_and_rank_choose_the_node(pool):
    pool.start(0)
    for name, cpus in (("small", 1), ("middle", 2), ("large", 3)):
        pool("worker", "start", "--name", name, "--cpus", cpus, status=0)
    for lines, node in [
        ('requirements = Machine == "middle"', "middle"),
        ("rank = TotalCpus", "large"),
        ("requirements = TARGET.TotalCpus < 3\nrank = TotalCpus", "middle"),
    ]:
        job = condor(pool, "true", f"{lines}\nqueue")
        pool("wait", job, status=0)
        assert pool.show(job)["nodes"] == [node]
    job = condor(pool, "true", "requirements = TotalCpus > 3\nqueue")
    pool("wait", job, status=1)
    assert pool.why(job)["cause"] == "unsatisfiable-request"
    pool("run", "job.sub", status=125)
    pool("worker", "start", "--name", "huge", "--cpus", 4, status=0)
    pool("wait", job, status=0)


def test_bisect_and_a_bundle_use_the_stored_script(pool):
    job = pool.finish(
        write(pool, "job.sh", '#!/bin/sh\n#PBS -N t\n[ -n "$MESH_DIR" ] # as submitted\n')
    )
    write(pool, "job.sh", "exit 0")
    found = pool.json("bisect", "--yes", job, env={"MESH_DIR": "/data"})
    assert [(one["kind"], one["name"]) for one in found["differences"]] == [
        ("variable", "MESH_DIR")
    ]
    pool("why", job, "--bundle", "b.zip", status=0)
    with zipfile.ZipFile(pool.folder / "b.zip") as bundle:
        assert any(
            b"as submitted" in bundle.read(name) for name in bundle.namelist() if "job.sh" in name
        )


def test_the_python_api_takes_a_file(pool, monkeypatch):
    monkeypatch.setenv("JOBWISE_RUNTIME_DIR", pool.env["JOBWISE_RUNTIME_DIR"])
    monkeypatch.chdir(pool.folder)
    write(pool, "job.sh", "#!/bin/sh\n#SBATCH -J named\necho $1\n")
    with Client(pool.home) as client:
        job = client.submit_file("job.sh", "hello", time="1m")
        assert (job.wait().name, job.logs()) == ("named", "hello\n")
