"""Slurm, PBS, Grid Engine and LSF. Expected values are worked out from their manuals."""

import pytest
from support.jobfiles import SHELL, execute, launch_of, read

from jobwise.dialects.slurm import reader as slurm
from jobwise.model.job.jobfile import JobFileError
from jobwise.model.job.spec import Dependency, WarningSignal
from jobwise.render.check import check_json

KEYS = ("tasks", "nodes", "total_cpus", "gpus_per_node", "time_limit_s", "memory_mib_per_node")


def job(directives, **options):
    return read(f"#!/bin/bash\n{directives}\nhostname\n", **options)


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ("#SBATCH -t 1:30", (1, 1, 1, 0, 120, None)),
        ("#SBATCH -t 2-3 --mem=0", (1, 1, 1, 0, 183600, None)),
        ("#SBATCH --time=UNLIMITED --job=x --mem 1500K", (1, 1, 1, 0, None, 2)),
        ("#SBATCH -n48 --ntasks-per-node=16 --mem-per-cpu=1G", (1, 3, 48, 0, None, 16384)),
        ("#SBATCH -n 8 --mem-per-cpu=1G", (1, None, 8, 0, None, None)),
        ("#SBATCH -N2 --gpus=8 --cpus-per-gpu=3 --mem-per-gpu=1G", (1, 2, 24, 4, None, 4096)),
        ("#SBATCH -N 2 --ntasks-per-node=4 --gpus-per-task=1", (1, 2, 8, 4, None, None)),
        ("#SBATCH --gres=gpu:v100,lscratch:10 -a 0,6,16-32:4%2", (7, 1, 1, 1, None, None)),
        ("#PBS -l nodes=2:ppn=4:gpus=2:fast,mem=8gb", (1, 2, 8, 2, None, 4096)),
        ("#PBS -l select=2:ncpus=36:mpiprocs=8:mem=1gw", (1, 2, 72, 0, None, 8192)),
        ("#PBS -l select=3:ncpus=2:mem=1gb -l place=pack", (1, 1, 6, 0, None, 3072)),
        ("#PBS -l select=1:ncpus=4+2:ncpus=8", (1, 3, 20, 0, None, None)),
        ("#PBS -l ncpus=4,\\\nmem=2GB,ngpus=1,walltime=1:30 -J 2-7:2", (3, 1, 4, 1, 90, 2048)),
        ("#$ -l h_rt=1::1,h_vmem=1g -t 7", (1, 1, 1, 0, 3601, 954)),
        ("#$ -pe orte 16 -l gpu -soft -l h_rt=5", (1, None, 16, 1, None, None)),
        ("#$ -pe smp 4 -l h_rt=9\n#$ -clear -l h_vmem=1G", (1, 1, 1, 0, None, 1024)),
        ('#BSUB -J "a[1-9:2,15]%2" -W 1:30 -M 2GB', (6, 1, 1, 0, 5400, 2048)),
        ("#BSUB -n3 -R span[hosts=1] -M 341MB -R rusage[mem=1G]", (1, 1, 3, 0, None, 1024)),
        ("#BSUB -n3 -R span[hosts=1] -M 1G -R rusage[mem=1G]", (1, 1, 3, 0, None, 3072)),
        ("#BSUB -n8 -R span[ptile=4] -R rusage[mem=1G] -gpu -", (1, 2, 8, 1, None, 4096)),
    ],
)
def test_sizes(directives, expected):
    result = check_json(job(directives))
    assert (result["errors"], tuple(result[key] for key in KEYS)) == ([], expected)


@pytest.mark.parametrize(
    ("directive", "severity", "words"),
    [
        ("#SBATCH --mail-type=END", "note", "no way to send mail"),
        ("#SBATCH --partiton=x", "error", "Did you mean --partition?"),
        ("#SBATCH -time=5", "error", "two dashes"),
        ("#SBATCH \u2013time=5", "error", "typographic"),
        ("#SBATCH --time = 5", "error", "Remove the spaces"),
        ("#SBATCH --me=5", "error", "could be"),
        ("#SBATCH -J two words", "error", "'words' is not an option"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "error", "only one"),
        ("#SBATCH -N 1 -n 4 --ntasks-per-node 2", "error", "do not fit"),
        ("#SBATCH --begin=16:61", "error", "is not a time"),
        ("#SBATCH -d afterok:1?afterok:2", "error", "not supported"),
        ("#SBATCH -a 1-1000000000", "error", "limit is 10,000,000"),
        ("#SBATCH -o $HOME/out", "warning", "$HOME stays as it is"),
        ("  #SBATCH -t 5", "warning", "indent"),
        ("#SBTACH -t 5", "warning", "Did you mean #SBATCH?"),
        ("#sbatch -t 5", "warning", "Did you mean #SBATCH?"),
        ("# SBATCH -t 5", "note", "is a comment"),
        ("#PBS -l waltime=5", "warning", "Did you mean walltime?"),
        ("#PBS -l mem=4000", "warning", "unit missing"),
        ("#PBS -W stagein=a@b:c", "error", "not supported"),
        ("#$ -l h_rt=1:30", "error", "hours or minutes"),
        ("#$ -t 0-3", "error", "starts at 1"),
        ("#BSUB -W 1:00:00", "error", "hours:minutes"),
        ("#BSUB -w 'done(1) || done(2)'", "error", "not supported"),
        ("#BSUB -R rusgae[mem=1G]", "error", "Did you mean rusage?"),
    ],
)
def test_nothing_is_dropped_in_silence(directive, severity, words):
    (problem,) = job(directive).problems
    assert (problem.severity, problem.line) == (severity, 2)
    assert words in problem.message


def test_a_directive_below_the_first_command_is_ignored_with_a_warning():
    file = read("#SBATCH -t 5\ndate\n#SBATCH -t 9\n")
    assert file.spec.resources.time_limit == 300
    assert [(p.line, "below the first command" in p.message) for p in file.warnings] == [(3, True)]


def test_two_dialects_need_a_choice():
    text = "#SBATCH -t 5\n#PBS -l walltime=7\ndate\n"
    with pytest.raises(JobFileError, match=r"line 2.*--dialect slurm or --dialect pbs"):
        read(text)
    assert read(text, dialect="pbs").accepted().resources.time_limit == 7


def test_a_script_that_writes_a_job_file_is_a_plain_script():
    spec = read("queue=long\ncat >job <<END\n#SBATCH -t 5\nEND\n").accepted()
    assert (spec.dialect, spec.cwd, spec.env[b"COLOUR"]) == (None, b"/work", b"teal")


def test_a_dagman_file_is_refused_by_name():
    with pytest.raises(JobFileError, match="line 2: This is a DAGMan file"):
        read("# steps\nJOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n")


def test_flags_beat_variables_which_beat_directives():
    flags, operands = slurm.OPTIONS.parse(["-Hc2", "--mem", "1G", "job.sh", "-x"])
    env = SHELL | {"SBATCH_TIMELIMIT": "7", "SBATCH_MEM_PER_NODE": "5G"}
    spec = job("#SBATCH -t 5 -c 8 --mem-per-cpu=9G", flags=flags, env=env).accepted()
    wanted = spec.resources
    assert (wanted.cpus, wanted.time_limit, wanted.memory, spec.hold) == (2, 420, 2**30, True)
    assert operands == ["job.sh", "-x"]


@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        ("#SBATCH -d afterok:1:2_3,4", [(1, "completed"), (2, "completed", 3), (4, "ended")]),
        ("#SBATCH -d singleton -J a*", [(0, "ended", None, "a[*]")]),
        ("#PBS -W depend=afternotok:1.host,after:2[]", [(1, "failed"), (2, "started")]),
        (
            "#$ -hold_jid 1,p* -hold_jid_ad 2",
            [(1, "ended"), (0, "ended", None, "p*"), (2, "ended", None, None, True)],
        ),
        ("#BSUB -w 'done(1[4]) && ended(\"a*\")'", [(1, "completed", 4), (0, "ended", None, "a*")]),
    ],
)
def test_dependencies(directive, expected):
    assert job(directive).accepted().after == tuple(Dependency(*item) for item in expected)


@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        ("#SBATCH --signal=B:SIGUSR1@90", WarningSignal("USR1", 90, True)),
        ("#$ -l h_rt=100,s_rt=70", WarningSignal("USR1", 30)),
        ("#BSUB -wa URG -wt 2", WarningSignal("URG", 120)),
    ],
)
def test_warning_signals(directive, expected):
    assert job(directive).accepted().warning == expected


@pytest.mark.parametrize(
    ("directive", "index", "cwd", "stdout", "stderr"),
    [
        ("#SBATCH -a 1-5 -o %A_%3a_%j%% -e e", 4, "/work", "/work/12_004_120000004%", "/work/e"),
        ("#PBS -N a", None, "/home/ada", "/work/a.o12", "/work/a.e12"),
        ("#PBS -t 1-5 -o out -j oe -d /tmp", 4, "/tmp", "/work/out-4", "/work/out-4"),
        ("#PBS -J 1-5 -o o^array_index^ -e l/", 4, "/home/ada", "/work/o4", "/work/l/job.sh.e12.4"),
        ("#PBS -j eo", None, "/home/ada", "/work/job.sh.e12", "/work/job.sh.e12"),
        ("#$ -o 5%j -t 1-5", 4, "/home/ada", "/home/ada/5%j", "/home/ada/job.sh.e12.4"),
        ("#BSUB -o %J.%I", None, "/work", "/work/12.0", "/work/12.0"),
        ("#BSUB -e e", None, "/work", "/work/jobwise-12.out", "/work/e"),
    ],
)
def test_directories_and_output_names(directive, index, cwd, stdout, stderr):
    launch = launch_of(job(directive).accepted(), index)
    assert [path.decode() for path in (launch.cwd, launch.stdout, launch.stderr)] == [
        cwd,
        stdout,
        stderr,
    ]


def test_pbs_and_lsf_describe_their_hosts():
    hosts = [("a", 2, 2), ("b", 1, 1)]
    pbs = launch_of(job("#PBS -l procs=3 -t 1-5 -v X=1").accepted(), 4, hosts)
    assert pbs.files[pbs.env[b"PBS_NODEFILE"]] == b"a\na\nb\n"
    names = (b"PBS_NP", b"PBS_ARRAYID", b"PBS_O_WORKDIR", b"X", b"COLOUR")
    assert list(map(pbs.env.get, names)) == [b"3", b"4", b"/work", b"1", None]
    lsf = launch_of(job("#BSUB -n 3 -env 'all, ~USER'").accepted(), None, hosts)
    names = (b"LSB_HOSTS", b"LSB_MCPU_HOSTS", b"LSB_JOBINDEX", b"COLOUR", b"USER")
    assert list(map(lsf.env.get, names)) == [b"a a b", b"a 2 b 1", b"0", b"teal", None]


def test_a_script_saved_on_windows_runs(tmp_path):
    text = '\ufeff#!/bin/sh\r\n#SBATCH -o out\r\necho "$1"\r\n'
    spec = read(text, tmp_path, arguments=["{index}"]).accepted()
    assert execute(launch_of(spec, folder=tmp_path)) == 0
    assert (tmp_path / "out").read_bytes() == b"{index}\n"
