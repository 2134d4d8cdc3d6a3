"""What is refused or said at submit, and what is read on the node. No scheduler runs here."""

import pytest
from msgspec.structs import replace

from jobwise.client.options import build_spec, with_options
from jobwise.dialects.description import describe
from jobwise.dialects.placing import placement_flags
from jobwise.dialects.read import read_text
from jobwise.dialects.write import write
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Step, Usage
from jobwise.model.failure.trace import Process, Snapshot, Trace
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dependency
from jobwise.model.pool.sites import Pilots, Site
from jobwise.sites.adapter import adapter_of
from jobwise.sites.allocations import check_site
from jobwise.sites.direct import vet
from jobwise.sites.gathering import MOST_IN_FULL, condensed
from jobwise.sites.srun import command_start
from jobwise.sites.surroundings import job_label


@pytest.fixture
def job(tmp_path):
    for adapter in map(adapter_of, DIALECTS):
        for name in adapter.programs:
            (tmp_path / name).touch(0o755)

    def make(text=None, **options):
        spec, _ = build_spec(["true"], options, {b"PATH": bytes(tmp_path)})
        return read_text(text.encode(), "job", spec.submitter).spec if text else spec

    return make


@pytest.mark.parametrize(
    ("dialect", "changes", "words"),
    [
        ("gridengine", {"after": (Dependency(1),)}, "--after-any"),
        ("htcondor", {"after": (Dependency(1, "ended"),)}, "DAGMan"),
        ("pbs", {"after": (Dependency(1, paired=True),)}, "cannot pair"),
        ("lsf", {"after": (Dependency(1, index=3),)}, "one task"),
    ],
)
def test_what_cannot_be_mapped_is_refused(job, dialect, changes, words):
    with pytest.raises(InvalidRequest, match=words):
        vet(replace(job(), **changes), Site(dialect, dialect))


@pytest.mark.parametrize(
    ("dialect", "flags"),
    [("slurm", "--time-min=5"), ("slurm", "-t5"), ("gridengine", "-l a=1,h_rt=9"), ("lsf", "-W 5")],
)
def test_flags_may_not_shorten_a_pilot_behind_its_back(job, dialect, flags):
    site, env = Site(dialect, dialect, flags=tuple(flags.split())), job().submitter.env
    check_site(site, env)
    with pytest.raises(InvalidRequest, match="--time"):
        check_site(replace(site, pilots=Pilots(1)), env)


def test_shims_are_no_scheduler(job, tmp_path):
    assert vet(job(), Site("slurm", "slurm")) == []
    (tmp_path / ".jobwise-shims").touch()
    with pytest.raises(InvalidRequest, match="no Slurm here"):
        vet(job(), Site("slurm", "slurm"))


@pytest.mark.parametrize("dialect", ["gridengine", "pbs", "lsf", "slurm"])
def test_ranks_that_will_be_unrecorded_are_named(job, dialect):
    warnings = vet(job(nodes=2, ranks=4), Site(dialect, dialect))
    assert any("unrecorded" in line for line in warnings) == (dialect != "slurm")


def test_a_file_keeps_its_own_words_until_an_option_changes_them(job):
    spec = job("#!/bin/sh\n#SBATCH --gres=gpu:a100:2 -t 5 -C 'a|b' --requeue -W -o x\ntrue\n")
    size_flags = adapter_of("slurm")({}).size_flags
    assert size_flags(spec) == ["--gres=gpu:a100:2", "-t", "5", "-C", "a|b"]
    assert vet(spec, Site("slurm", "slurm")) == []
    longer = replace(spec, resources=replace(spec.resources, time_limit=3600))
    assert size_flags(longer) == ["--gres=gpu:a100:2", "--time=01:00:00", "-C", "a|b"]
    wider = replace(spec, resources=replace(spec.resources, cpus=4))
    assert "--cpus-per-task=4" in size_flags(wider)
    assert "written anew" in vet(wider, Site("slurm", "slurm"))[0]


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("./a -n 2", 0),
        ("-n 2 -N1 --mpi pmix --cpu-bind=cores -lu ./a", 7),
        ("-K --exclusive -vn 4 ./a", 4),
        ("-K1 --plugin-option=x -- -odd", 3),
        ("--plugin-option x ./a", None),
        ("--multi-prog ranks.conf", None),
        ("--container-image=x ./a", None),
        ("-n1 ./a : -n1 ./b", None),
        ("--pty bash", None),
        ("--version", None),
        ("-n", None),
    ],
)
def test_sruns_command_is_found_or_left_alone(line, start):
    assert command_start(line.split()) == start


def test_a_sites_variables_name_the_job_and_its_nodes(tmp_path):
    assert tuple(hostlist.expand("a,n[08-10,12]-ib,r[1-2]c[1-2]")) == (
        *("a", "n08-ib", "n09-ib", "n10-ib", "n12-ib", "r1c1", "r1c2", "r2c1", "r2c2"),
    )
    env = {b"SLURM_JOB_NODELIST": b"n[1-3]", b"SLURM_JOB_CPUS_PER_NODE": b"4(x2),1"}
    assert describe("slurm").slots(env) == {"n1": 4, "n2": 4, "n3": 1}
    assert describe("lsf").slots({b"LSB_MCPU_HOSTS": b"a 2 b 3 "}) == {"a": 2, "b": 3}
    (tmp_path / "hosts").write_text("a 2 all.q@a UNDEFINED\nb 3 all.q@b 0,1\n")
    assert describe("gridengine").slots({b"PE_HOSTFILE": bytes(tmp_path / "hosts")}) == {
        "a": 2,
        "b": 3,
    }
    assert job_label({b"PBS_JOBID": b"41[3].head", b"PBS_ARRAY_INDEX": b"3"}) == "pbs-41.3"
    assert job_label({b"LSB_JOBID": b"41", b"LSB_JOBINDEX": b"0"}) == "lsf-41"
    assert job_label({b"JOB_ID": b"41", b"SGE_TASK_ID": b"undefined"}) == "gridengine-41"
    assert job_label({b"JOB_ID": b"41"}) is None


def test_a_thousand_ranks_keep_the_crash_and_all_their_cpu_time():
    used = Usage(1.0, 100)
    steps = [Step(f"n{n % 10}", 0, 5, exit_code=1, usage=used) for n in range(999)]
    crash = Trace((Snapshot(Process(1, rank=999), 6, "fatal"),))
    few = condensed([*steps, Step("n9", 0, 6, signal=11, usage=used, trace=crash)])
    assert len(few) == MOST_IN_FULL + 10
    assert few[0].trace == crash
    assert sum(step.usage.cpu_seconds for step in few) == 1000


def test_options_laid_over_a_file_in_the_sites_dialect_are_passed_on_or_lost_aloud(job):
    def changed(text, **options):
        return with_options(job(text), {"on": "site", **options})[0]

    slurm = "#!/bin/sh\n#SBATCH --gres=gpu:v100:1\ntrue\n"
    size_flags = adapter_of("slurm")({}).size_flags
    assert "--gpus-per-node=a100:2" in size_flags(changed(slurm, gpus="a100:2"))
    assert "--gpus-per-node=v100:1" in size_flags(changed(slurm, cpus=2))
    assert "gpu_memory" in placement_flags(changed(slurm, gpu_memory="9G"), "slurm").losses
    condor = "executable = /bin/true\nrequest_gpus = 1\ngpus_minimum_memory = 9000\nqueue\n"
    assert not placement_flags(changed(condor, cpus=2), "htcondor").losses
    assert not placement_flags(changed(condor, gpu_memory="any"), "slurm").losses
    assert "gpus" in placement_flags(changed(condor, gpus="a100:1"), "htcondor").losses


def test_files_that_would_outlast_an_eviction_are_lost_aloud(job):
    spec = job(
        "executable = /bin/true\nshould_transfer_files = YES\n"
        "when_to_transfer_output = ON_EXIT_OR_EVICT\nqueue\n"
    )
    for said in (vet(spec, Site("htcondor", "htcondor")), write(spec, "slurm").losses):
        assert "ON_EXIT_OR_EVICT" in " ".join(said)
