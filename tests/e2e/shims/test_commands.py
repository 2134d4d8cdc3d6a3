"""What no real scheduler here can show: PBS, LSF and accounting, and our own additions."""

import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machine import eventually
from support.users import ADA, SharedPool

from jobwise.dialects import stand_ins
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.shims.slurm.sacct import moment


def test_a_folder_of_shims_never_takes_the_place_of_other_files(pool):
    folder = pool.folder / "my bin"
    folder.mkdir()
    (folder / "squeue").write_text("mine")
    assert "did not write it" in pool("shims", folder, "--dialect", "slurm", status=2).stderr
    assert (os.listdir(folder), (folder / "squeue").read_text()) == (["squeue"], "mine")
    (folder / "squeue").unlink()
    for dialect in ("slurm", "pbs", "slurm"):
        done = pool("shims", folder, "--dialect", dialect, status=0)
    assert done.stdout == f"export PATH='{folder}':\"$PATH\"\n"
    assert (folder / ".jobwise-shims").read_text() == "pbs\nslurm\n"
    assert "of PBS" in pool("shims", folder, "--dialect", "gridengine", status=2).stderr
    assert "not a folder" in pool("shims", folder / "qsub", "--dialect", "lsf", status=2).stderr


def test_a_python_with_a_space_in_its_path_still_starts(shell, monkeypatch):
    slurm = shell("slurm")
    (slurm.folder / "my env").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(slurm.folder / "my env/bin/python"))
    (slurm.folder / "scontrol").write_bytes(stand_ins.program("slurm", "scontrol"))
    assert slurm("chmod +x scontrol; ./scontrol show hostnames 'a[1-2]'") == "a1\na2\n"


@pytest.mark.parametrize(
    ("dialect", "refusals"),
    [
        ("slurm", {"sbatch --bb=x --wrap true": "--bb", "squeue --json": "--json"}),
        ("slurm", {"srun --multi-prog x": "--multi-prog", "sacct -o Energy": "Energy"}),
        ("pbs", {"echo true | qsub -D /": "-D", "qstat -aGw": " -G "}),
        ("slurm", {"printf '#!/bin/sh\\n#PBS -l ncpus=2\\n:' | sbatch": "#PBS"}),
        ("gridengine", {"qstat -F": "-F", "qstat -g t": "-g t", "qdel 1 -t 1 2 -t 3": "-t"}),
        ("lsf", {"bsub -E true true": "-E", "bjobs -o gpu_num": "gpu_num"}),
        ("htcondor", {"condor_submit -remote a": "-remote", "condor_q -io": "-io"}),
    ],
)
def test_what_is_not_supported_is_refused_by_name(shell, dialect, refusals):
    own = shell(dialect)
    for line, name in refusals.items():
        done = own.run(line, status=None)
        assert done.returncode
        assert name in done.stderr
        assert "Traceback" not in done.stderr
    assert own.pool.json("list") == []


def test_sbatch_passes_on_the_whole_environment_and_text_as_it_is(shell):
    slurm = shell("slurm")
    (slurm.folder / "json.py").write_text("raise SystemExit('meant for the job')")
    script = (
        "\ufeff#!/bin/bash\r\n#SBATCH --parsable -J file\r\nload; echo $PYTHONPATH $1; exit 4\r\n"
    )
    line = "load() { echo loaded; }; export -f load; sbatch --wait -J line /dev/stdin '$(id)'"
    assert slurm(line, input=script, status=4, env={"PYTHONPATH": "."}) == "1\n"
    assert (slurm.folder / "slurm-1.out").read_text() == "loaded\n. $(id)\n"
    assert slurm.pool.show(1)["name"] == "line"


def test_sacct_lists_jobs_tasks_and_their_scripts(shell):
    slurm = shell("slurm")
    slurm(
        "sbatch -W -J a-long-job-name -A physics -a 1-2 --wrap 'exit $SLURM_ARRAY_TASK_ID'",
        status=2,
    )
    slurm("sbatch -H -a 4-9%2 --wrap true")
    assert slurm("sacct -j 1_2") == (
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n"
        "------------ ---------- ---------- ---------- ---------- ---------- -------- \n"
        "1_2          a-long-jo+    jobwise    physics          1     FAILED      2:0 \n"
        "1_2.batch         batch               physics          1     FAILED      2:0 \n"
    )
    assert slurm("sacct -nXP -S now-1hour -o jobid,jobidraw,state") == (
        "1_1|10000001|FAILED\n1_2|10000002|FAILED\n2_[4-9%2]|2|PENDING\n"
    )
    assert slurm("sacct -nP -j 1_2.batch", env={"SACCT_FORMAT": "jobid,avecpu"}) == "1_2.batch|\n"
    assert {"JobID", "State"} <= set(slurm("sacct -P -j 2 -o ALL").split("|"))
    slurm("scancel '2_[5-6]' 20000009")
    assert slurm("sacct -nXP -j 2 -s CA -o jobid") == "2_[5-6,9%2]\n"
    assert slurm("sacct -n -E 2001-02-03 -S 2001-02-01") == ""


def test_squeue_estimates_a_start_from_the_running_jobs_limit(shell):
    slurm = shell("slurm")
    slurm("sbatch -c4 -t 60 --wrap 'sleep 600'; sbatch -t 1 --wrap true")
    slurm.until("squeue -j 1", " R ")
    start, end = slurm("squeue --start -ho %S"), slurm("squeue -j 1 -ho %e")
    assert moment(start.strip()) == pytest.approx(moment(end.strip()), abs=60)


def test_a_test_or_a_request_that_cannot_be_met_leaves_no_job_waiting(shell):
    slurm, gridengine = shell("slurm"), shell("gridengine")
    for flags in ("-c5", "-c5 --test-only"):
        assert "the largest has 4" in slurm.run(f"sbatch {flags} --wrap true", status=1).stderr
    slurm("sbatch --test-only --wrap 'touch ran'")
    assert "found suitable" in gridengine("qsub -w v -cwd -b y touch ran")
    gridengine("qsub -w e -pe smp 5 -b y true", status=1)
    assert slurm("sacct -n") == ""
    assert slurm("srun -I echo free") == "free\n"
    slurm("sbatch -c4 --wrap 'sleep 600'")
    assert "nodes are busy" in slurm.run("srun -I touch ran", status=1).stderr
    gridengine("qsub -now y -cwd -b y touch ran", status=1)
    assert slurm("squeue -ho %t") == "R\n"
    assert not (slurm.folder / "ran").exists()


def test_a_choice_of_jobs_never_widens(shell):
    slurm, pbs, gridengine, lsf = map(shell, ("slurm", "pbs", "gridengine", "lsf"))
    slurm("sbatch -H -J sweep -a 1-9 --wrap true")
    for flag in ("-t", "-w"):  # as from an unset variable
        slurm(f"scancel {flag} ''", status=1)
    gridengine("qdel sweep -t 1; qdel -u $(id -un) -t 2")
    pbs("qdel -t 3-4 '1[]'")
    assert lsf("bkill -J 'sw*[5-6]'") == "Job <1[5-6]> is being terminated\n"
    assert slurm("squeue -ho %i") == "1_[7-9]\n"
    assert lsf("bjobs -A").split()[-8:] == ["9", "0", "0", "0", "6", "0", "0", "3"]


def test_a_part_of_a_large_array_is_cancelled_and_counted(shell):
    slurm, htcondor = shell("slurm"), shell("htcondor")
    slurm("sbatch -H -a 0-999999 --wrap true; scancel '1_[0-2499]'")
    assert slurm("squeue -ho %i") == "1_[2500-999999]\n"
    assert " 2500 _ _ 997500 1000000 1.2500-999999 " in " ".join(htcondor("condor_q").split())
    assert htcondor("condor_q -limit 2 -af ProcId") == "2500\n2501\n"
    slurm("scancel '1_[2500-14499:2]'; scancel '1_[0-14497]'")
    assert slurm("squeue -ho %i") == "1_[14499-999999]\n"


def test_each_dialect_says_why_a_job_waits(shell):
    shell("slurm")("sbatch -c4 --wrap 'sleep 600'; sbatch --wrap true")
    asking = {"pbs": "qstat -s 2", "gridengine": "qstat -j 2", "htcondor": "condor_q -better 2"}
    for dialect, line in asking.items():
        assert "it asks for 1 CPU, with 0 CPUs free" in shell(dialect)(line)


def test_help_lists_a_flag_by_what_it_does_here(shell):
    honoured, moot = map(str.split, shell("slurm")("sbatch --help").split("no effect"))
    assert {"--wait", "--parsable"} <= set(honoured)
    assert {"--mail-type", "--verbose"} <= set(moot)


def test_a_job_requeues_itself(shell):
    slurm = shell("slurm")
    body = "echo run $SLURM_RESTART_COUNT; [ $SLURM_RESTART_COUNT ] && exit"
    slurm(f"sbatch -W -o out --wrap '{body}; scontrol requeue $SLURM_JOB_ID; sleep 600'")
    assert re.findall("run.*", (slurm.folder / "out").read_text()) == ["run", "run 1"]


def test_pbs_and_maui(shell):
    pbs = shell("pbs")
    assert (
        pbs("qsub -N long -l select=1:ncpus=4,walltime=1:00:00", input="sleep 600") == "1.jobwise\n"
    )
    pbs.until("qstat", " R ")
    assert pbs("qsub -h -J 1-3 -- /bin/true") == "2[].jobwise\n"
    pbs("qsub -N next -l walltime=60", input="exit 3")
    assert [(line.split()[0], line.split()[4]) for line in pbs("qstat").splitlines()[2:]] == [
        ("1.jobwise", "R"),
        ("2[].jobwise", "H"),
        ("3.jobwise", "Q"),
    ]
    assert "2[3].jobwise" in pbs("qstat -t '2[]'")
    assert "    Resource_List.walltime = 01:00:00\n" in pbs("qstat -f 1.jobwise")
    assert f"   {os.uname().nodename}/0*4\n" in pbs("qstat -n 1")
    assert "Server: jobwise\n" in pbs("qstat -B -f")
    assert "state = job-busy\n" in pbs("pbsnodes -a")
    assert pbs("pbsnodes -aSj").split()[-4:] == ["0/4", "0/0", "0/0", "1"]
    chosen = {
        "": "1 2[] 3",
        "-s QR -u $(id -un)": "1 3",
        "-N next": "3",
        "-T -h u": "2[1] 2[2] 2[3]",
    }
    for flags, ids in chosen.items():
        assert pbs(f"qselect {flags}").replace(".jobwise", "").split() == ids.split()
    pbs("qselect -s ''", status=2)  # as from an unset variable, on its way to qdel
    assert pbs("showq").endswith(
        "Total Jobs: 5   Active Jobs: 1   Idle Jobs: 1   Blocked Jobs: 3\n"
    )
    assert re.search(r"Earliest start in +(00:5\d:\d\d|01:00:0\d) on", pbs("showstart 3"))
    assert re.search(r"State: Idle\n.*CPU", pbs("checkjob 3"), re.DOTALL)
    pbs("qhold 3; qdel 1; qrls 3 '2[]'; jobwise wait --all", status=1)
    jobs = json.loads(pbs("qstat -x -f -F json 1 3"))["Jobs"].values()
    assert [(job["job_state"], job["Exit_status"]) for job in jobs] == [("F", 265), ("F", 3)]
    assert re.search(r"job_state = C\n.*    exit_status = 3\n", pbs("qstat -f 3"), re.DOTALL)
    assert re.search(r" S    Job Queued .* S    Exit_status=3 ", pbs("tracejob -v 3"), re.DOTALL)
    assert "Job has finished" in pbs.run("qstat 3", status=35).stderr
    assert pbs.run("qdel 99", status=153).stderr == "qdel: Unknown Job Id 99.jobwise\n"
    assert pbs("qsub -W block=true", input="exit 5", status=5) == "4.jobwise\n"


def test_lsf(shell):
    lsf = shell("lsf")
    said = lsf("bsub -n 2 -R 'span[hosts=1]' -J a-long-job-name 'echo $LSB_JOBID; sleep 600'")
    assert said == "Job <1> is submitted to default queue <jobwise>.\n"
    lsf("bsub", input="#BSUB -H -J sweep[1-2]\nexit $LSB_JOBINDEX\n")
    lsf.until("bpeek 1", "<< output from stdout >>\n1\n")
    header, *lines = lsf("bjobs").splitlines()
    assert header.split()[:3] == ["JOBID", "USER", "STAT"]
    name = slice(header.index("JOB_NAME"), header.index("SUBMIT_TIME"))
    assert [(line.split()[2], line[name].strip()) for line in lines] == [
        ("RUN", "*-job-name"),
        ("PSUSP", "sweep[1]"),
        ("PSUSP", "sweep[2]"),
    ]
    assert lsf.run("bresume 1", status=255).stderr == "Job <1>: Job is not suspended\n"
    assert lsf("bkill '2[1]' 1") == "Job <2[1]> is being terminated\nJob <1> is being terminated\n"
    assert "Command <echo $LSB_JOBID; sleep 600>" in lsf("bjobs -al -uall")
    assert "\tRESOURCE_RESERVE_PER_TASK = Y\n" in lsf("bparams -a")
    lsf("bresume 2; jobwise wait 2", status=1)
    assert lsf("bjobs -noheader -o \"id stat exit_code delimiter='|'\" '2[2]'") == "2|EXIT|2\n"
    assert lsf.run("bjobs").stderr == "No unfinished job found\n"
    assert lsf.run("bkill 1", status=255).stderr == "Job <1>: Job has already finished\n"
    assert lsf.run("bjobs 9", status=255).stderr == "Job <9> is not found\n"
    lsf("bsub -K -o out printf '%s,' 'two words' '$LSB_JOBID'")
    assert (lsf.folder / "out").read_text() == "two words,3,"
    assert lsf("bsub -I sh -c 'cat; exit 3'", input="in\n", status=3).endswith(">.\nin\n")
    assert lsf("bsub -I echo '$LSB_JOBID'").endswith(">.\n5\n")
    lsf("A=a bsub -K -env all -env B=b '. /dev/null; test $#$A$B = 0ab'")
    lsf("bsub -n 4 -W 9:00 sleep 600; bsub true; bstop 8")
    lsf.until("bjobs -noheader -o 'max_req_proc %complete' 7", "4 0.")
    assert lsf("bjobs -noheader -o stat 8") == "PSUSP\n"


@pytest.mark.parametrize(
    ("dialect", "line", "variable"),
    [
        ("slurm", "salloc -n2", "SLURM_JOB_ID"),
        ("slurm", "srun --pty bash", "SLURM_JOB_ID"),
        ("pbs", "qsub -I -l nodes=1:ppn=2", "PBS_JOBID"),
        ("lsf", "bsub -Is bash", "LSB_JOBID"),
    ],
)
def test_interactive_jobs_get_a_terminal(shell, dialect, line, variable):
    own = shell(dialect)
    typed = f"[ -t 0 -a -t 1 ] && echo ${variable} > {own.folder}/seen; exit 7\n"
    own(f"script -qec '{line}' /dev/null", input=typed, status=7, env={"SHELL": "/bin/bash"})
    assert re.fullmatch(r"1(\.jobwise)?\n", (own.folder / "seen").read_text())
    eventually(lambda: own.pool.show(1)["exit_code"] == 7)


@given(st.lists(st.from_regex(r"[ab]\.?[0-9]{0,2}x?", fullmatch=True), max_size=12))
def test_a_compressed_list_of_hosts_expands_to_itself(hosts):
    assert hostlist.expand(hostlist.compress(hosts)) == hosts


@pytest.mark.parametrize("text", ["n[3-1]", "n[1-", "n[a]", "n[1-999999999999]", "[1-999][1-999]"])
def test_a_wrong_list_of_hosts_is_refused(text):
    with pytest.raises(InvalidRequest):
        hostlist.expand(text)


def test_every_spelling_of_a_moment_agrees():
    spellings = ("2031-02-03T04:05", "2031-02-03T04:05:00", "02/03/31-04:05", "020331-04:05")
    assert len(set(map(moment, spellings))) == 1
    assert moment(spellings[0]) - moment("2031-02-03") == 4 * 3600 + 300
    with pytest.raises(InvalidRequest):
        moment("2031-13-01")


def test_in_a_shared_pool_others_jobs_are_seen_but_not_touched():
    pool = SharedPool()
    try:
        pool("shims", pool.root / "slurm", "--dialect", "slurm", status=0)

        def run(member, *words):
            argv = [*member.prefix, pool.root / "slurm" / words[0], *words[1:]]
            return subprocess.run(
                argv, env=member.env, cwd=member.folder, capture_output=True, text=True
            )

        assert run(pool.ada, "sbatch", "-W", "-o", "out", "--wrap", "srun id -u").returncode == 0
        assert (pool.ada.folder / "out").read_text() == f"{ADA}\n"
        run(pool.ada, "sbatch", "-H", "--wrap", "true")
        assert run(pool.bob, "squeue", "-h", "--me").stdout == ""
        assert run(pool.bob, "scancel", "2").returncode == 1
        assert run(pool.bob, "squeue", "-ho", "%i %U %t %Z").stdout == f"2 {ADA} PD \n"
        run(pool.ada, "sbatch", "--begin", "now+1hour", "--wrap", "true")
        assert run(pool.bob, "squeue", "--start", "-j3", "-ho", "%i %S").stdout == "3 N/A\n"
    finally:
        pool.close()


def test_an_output_folder_is_made(shell):
    slurm = shell("slurm")
    slurm("mkdir logs; umask 027; sbatch -W -a 1-2 -o 'logs/%A_%a/0/out' --wrap 'echo made'")
    made = slurm.folder / "logs/1_2/0"
    assert ((made / "out").read_text(), made.stat().st_mode & 0o777) == ("made\n", 0o750)
    slurm("sbatch -W -o new/out --wrap true")
    assert (slurm.folder / "new/out").exists()


def test_a_script_outlives_the_process_that_is_killed_for_memory(shell):
    slurm = shell("slurm")
    hog = f"{sys.executable} -c 'import signal; data = b\"x\" * (300 << 20); signal.pause()'"
    script = f"#!/bin/bash\n({hog} | cat; exit $PIPESTATUS)\necho $? > $SLURM_JOB_ID.exit\n"
    for rest in ("exit 0", "sleep 600"):
        slurm("sbatch --mem 100M", input=script + rest)
    slurm("jobwise wait --all", status=1)
    assert slurm("sacct -nXP -o state") == "OUT_OF_MEMORY\n" * 2
    for job in (1, 2):
        assert (slurm.folder / f"{job}.exit").read_text() == "137\n"
        told = slurm.pool.why(job)
        assert (told["cause"], told["also"]) == ("out-of-memory", [])
