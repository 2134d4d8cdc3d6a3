"""Spellings that sites' own guides use, and their nearest mistakes."""

import pytest
from support.jobfiles import read

from jobwise.investigate.check import check
from jobwise.model.errors import InvalidRequest
from jobwise.model.units import MIB


def script(directives):
    return read(f"#!/bin/sh\n{directives}\ntrue\n")


def test_lsf_values_may_be_attached():
    spec = script('#BSUB -R"select[mem>9] rusage[mem=9]" -n2 -qlong -oo%J.out').accepted()
    assert (spec.resources.memory_per_cpu, spec.resources.ranks) == (9 * MIB, 2)
    assert (spec.site.queue, spec.stdout) == ("long", b"%j.out")


@pytest.mark.parametrize(
    "directive",
    [
        *("#BSUB -nodes 2", "#BSUB -output=x", "#BSUB -memory", "#BSUB -a 'docker(ubuntu)'"),
        *("#PBS -u grace", "#SBATCH --image=ubuntu"),
    ],
)
def test_what_would_change_the_result_is_refused(directive):
    assert [error.line for error in script(directive).errors] == [2]


def test_an_output_folder_is_made_if_it_can_be(tmp_path):
    file = read("#!/bin/sh\n#SBATCH -o logs/%j/out\ntrue\n", tmp_path)
    (warning,) = check(file).warnings
    assert "logs/<job> does not exist. jobwise makes it" in warning.message
    (tmp_path / "logs").touch()
    assert check(file).errors
    (tmp_path / "logs").unlink()
    (tmp_path / "logs").mkdir()
    assert not check(file).problems


def test_pbs_wd_and_ones_own_name():
    assert script("#PBS -l wd -u ada@head").accepted().cwd == b"/work"


def test_slurm_resources_by_task():
    wanted = script("#SBATCH --tres-per-task=cpu=4,gres/gpu:a100=2").accepted().resources
    assert (wanted.cpus, wanted.gpus) == (4, 2)


def test_a_singleton_with_no_name_goes_by_its_file():
    assert [one.name for one in script("#SBATCH -d singleton").accepted().after] == ["job.sh"]


def test_htcondor_limits_may_be_sums():
    text = "executable = /bin/true\n+MaxRuntime = 2 * 60\nmax_materialize = 3\nqueue 9\n"
    spec = read(text).accepted()
    assert (spec.resources.time_limit, spec.array.limit) == (120, 3)


@pytest.mark.parametrize(
    ("text", "cpus", "tasks", "memory"),
    [
        ("#!/bin/sh\n#PBS -l nodes=1:ncpus=12\ntrue", 12, 0, None),
        ("#!/bin/sh\n#$ -t 1:40\ntrue", 1, 40, None),
        ("#!/bin/sh\n#SBATCH --nodes=-3 -n 6\ntrue", 6, 0, None),
        ("#!/bin/bash\nexecutable = /bin/echo\nrequest_cpus = 2\nqueue 3", 2, 3, None),
        ("#!/bin/bash\ncat > x <<E\nexecutable = /bin/echo\nqueue 3\nE", 1, 0, None),
        ("executable = /bin/echo\n+RequestMemory = 3000\nqueue", 1, 0, 3000 * MIB),
    ],
)
def test_what_the_real_scheduler_takes(text, cpus, tasks, memory):
    spec = read(text).accepted()
    wanted = spec.resources
    assert (wanted.total_cpus, len(spec.array or ()), wanted.memory) == (cpus, tasks, memory)


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("#SBATCH --mem=16", "write 16G"),
        ("#$ -cwd\n#$ l h_rt=1:00:00", "lacks its dash"),
        ("#SBATCH hetjob", "heterogeneous"),
    ],
)
def test_a_slip_in_a_directive_is_named(directive, message):
    assert [message in one.message for one in script(directive).problems] == [True]


def test_two_headers_must_agree():
    headers = "#SBATCH -N 1 -n 4 -t 25\n#PBS -l select=1:ncpus={}:mpiprocs=4,walltime=00:25:00"
    assert script(headers.format(4)).accepted().dialect == "slurm"
    with pytest.raises(InvalidRequest, match="has both"):
        script(headers.format(8))
