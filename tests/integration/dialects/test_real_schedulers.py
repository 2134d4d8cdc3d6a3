"""The same files, given to jobwise and to the schedulers that they were written for."""

import json
import os
import re
import sys

import classad2
import pytest
from support.jobfiles import CASES, EXPECTED, read
from support.machine import eventually

from jobwise.dialects.htcondor.tasks import task_spec
from jobwise.dialects.write import convert
from jobwise.model.units import MIB

AWKWARD = ["two words", "it's", 'say "hi"', "$(touch made) `touch made` $HOME", "a#b;c,d\\e", ""]
SUBMIT_FILES = {
    "old arguments": "arguments = a  'b c' \\\"d\\\" # e\nqueue",
    "new arguments": "arguments = \"a 'b c' \"\"d\"\" 'it''s' '' x'y z'w\"\nqueue",
    "old environment": "environment = A=1;B=two words; C=$(Process)\nqueue 2",
    "new environment": 'environment = "A=1 B=\'x y\' C=""q"" D="\nqueue',
    "getenv patterns": "getenv = COL*, !COLD\nenvironment = A=1\nqueue",
    "last assignment wins": "arguments = $(a) $(b:none) $(c)$(DOLLAR)(a)\na = 1\nA = $(a)2\nqueue",
    "functions": "f = /x/y/name.tar.gz\nn = $(Process) * 3 + 1\nl = p,q,r\n"
    "arguments = $Fn(f) $Fx(f) $Fp(f) $Fnx(f) $Fd(f) $Fdb(f) $Fxb(f) $INT(n,%03d) $REAL(n,%.2f)"
    " $ENV(COLOUR) $SUBSTR(f,1,3) $SUBSTR(f,-2)"
    " $CHOICE(Process,l) $CHOICE(1,a,b) $Fpn(f)\nqueue 2",
    "conditions": "x = 1\nif defined y\narguments = a\nelif $(x)\nif version >= 8.2\n"
    "arguments = b\nelse\narguments = c\nendif\nelse\narguments = d\nendif\n"
    "if ! defined y\noutput = o\nendif\nqueue",
    "continuation": "arguments = a \\\n   b\\\n c\nqueue",
    "include": "include : common.inc\narguments = $(shared)\nqueue",
    "count expression": "n = 2\narguments = $(Step) $(Process)\nqueue $(n) * 2 - 1",
    "in": "arguments = $(Item) $(Row) $(Step) $(ItemIndex)\nqueue 2 in (a, b c)",
    "in without brackets": "arguments = $(v)\nqueue v in a b,c",
    "in on lines": "arguments = $(v)\nqueue v in (\n a b\n # no\n c\n)",
    "slice": "arguments = $(v) $(Row) $(ItemIndex)\nqueue v in [1::2] (a b c d e)",
    "from lines": "arguments = $(a)-$(b)\nqueue a,b from (\n1, two words\n# no\n3 4,5\n)",
    "blank item": "output = o$(Row)\nqueue from (\na\n\nb\n)",
    "from file": "arguments = $(a)-$(b)\nqueue a b from items.txt",
    "from command": "arguments = $(a)\nqueue a from seq 3 |",
    "matching": "arguments = $(f)\nqueue f matching *.dat",
    "matching files": "input = $(f)\nqueue f matching files *.dat",
    "matching dirs": "initialdir = $(d)\noutput = out\nlog = log\nqueue d matching dirs *.dat",
    "several": "arguments = a $(Process) $(Step)\nqueue 2\noutput = o.$(Cluster)\nqueue 2",
    "sizes": "request_cpus = 2 * 2\nrequest_memory = 1.5g\nrequest_gpus = 1\nqueue",
    "memory expression": "request_memory = ifThenElse(MemoryUsage =!= undefined, 9, 700)\nqueue",
    "transfers": "transfer_input_files = a.dat, sub.dat/\ntransfer_output_files = x,y\nqueue",
    **{c["file"]: (CASES / c["file"]).read_text() for c in EXPECTED if c["dialect"] == "htcondor"},
}


def dry_run(condor_tools, folder, text, env=None):
    (folder / "job.sub").write_bytes(os.fsencode(text))
    condor_tools.run("condor_submit", "-dry-run", "ads", "job.sub", cwd=folder, env=env)
    ads, first = [], {}
    for block in (folder / "ads").read_text().split("\n\n"):
        own = dict(re.findall(r"(?m)^(\w+) ?= ?(.*)$", block))
        if "ProcId" in own:
            first = first or own
            ads.append(classad2.parseOne("\n".join(f"{k} = {v}" for k, v in (first | own).items())))
    return ads


def words_of(ad, new, old):
    """Split by HTCondor's rules for the text of a job ad, which has no outer quotes."""
    if not ad.get(new):
        return ad.get(old, "").split(";") if old == "Env" else ad.get(old, "").split()
    words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", ad[new])
    return [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), w) for w in words]


@pytest.mark.parametrize("name", SUBMIT_FILES)
def test_a_submit_file_agrees_with_condor_submit(name, condor_tools, site_folder):
    for file, content in {"a.dat": "", "b.dat": "", "common.inc": "shared = s\n"}.items():
        (site_folder / file).write_text(content)
    (site_folder / "items.txt").write_text("1 x y\n# z\n2,w\n")
    (site_folder / "sub.dat").mkdir()
    (site_folder / "sub.dat").chmod(0o777)
    text = "executable = /bin/echo\n" + SUBMIT_FILES[name] + "\n"
    env = {"COLOUR": "teal", "COLD": "yes"}
    ads = dry_run(condor_tools, site_folder, text, env)
    spec = read(text, site_folder, condor_tools.env | env, run_commands=True).accepted()
    assert len(ads) == (len(spec.array) if spec.array else 1)
    for index, ad in enumerate(ads):
        task = task_spec(spec, ad["ClusterId"], index)

        def theirs(attribute, ad=ad):
            return re.sub("#pArAlLeLnOdE#", "0", ad.get(attribute, "")).replace(os.devnull, "")

        def ours(value):
            return os.fsdecode(value or b"")

        arguments = [w.replace("#pArAlLeLnOdE#", "0") for w in words_of(ad, "Arguments", "Args")]
        assert list(map(ours, task.argv)) == [ad["Cmd"], *arguments]
        variables = set(filter(None, words_of(ad, "Environment", "Env")))
        assert {ours(k + b"=" + v) for k, v in task.env.items()} == variables
        assert ours(task.cwd) == os.path.normpath(ad["Iwd"])
        streams = (task.stdin, task.stdout, task.stderr, task.condor.event_log)
        assert list(map(ours, streams)) == list(map(theirs, ("In", "Out", "Err", "UserLog")))
        assert (task.resources.cpus, task.resources.gpus, task.resources.total_ranks) == (
            ad.eval("RequestCpus") if "RequestCpus" in ad else 1,
            ad.get("RequestGPUs", 0),
            ad["MaxHosts"],
        )
        if "request_memory" in text.lower() or "RequestMemory" in text:
            for_a_slot = (
                task.resources.memory or task.resources.memory_per_cpu * task.resources.cpus
            )
            assert for_a_slot == ad.eval("RequestMemory") * MIB
        if task.condor.transfer.outputs:
            assert ours(b",".join(task.condor.transfer.outputs)) == ad["TransferOutput"]
            assert len(task.condor.transfer.inputs) == len(ad["TransferInput"].split(","))


def converted_samples(target, folder):
    for case in EXPECTED:
        if case["dialect"] != target:
            file = read((CASES / case["file"]).read_bytes(), folder, {"HOME": str(folder)})
            path = folder / f"converted-{case['file']}"
            path.write_bytes(convert(file, target).text)
            yield file.spec, path


def test_slurm_accepts_converted_samples(slurm, site_folder):
    for spec, path in converted_samples("slurm", site_folder):
        done = slurm.run("sbatch", "--test-only", path, cwd=site_folder, check=False)
        wanted = spec.resources
        if wanted.gpus or (wanted.memory or 0) > 4096 * MIB or (wanted.nodes or 1) > 2:
            # Understood, but more than this pool has.
            assert re.search("not available|generic resource|Node count", done.stderr), path
        elif wanted.only_on or wanted.including or wanted.features:
            assert re.search("Invalid (?:node name|feature)", done.stderr), path
        else:
            assert f"using {wanted.total_cpus} processors" in done.stderr, path.read_text()


def test_grid_engine_accepts_converted_samples(gridengine, site_folder):
    for spec, path in converted_samples("gridengine", site_folder):
        done = gridengine.run("qsub", "-verify", path, cwd=site_folder)
        assert done.stderr == ""
        if limit := spec.resources.time_limit:
            hours, minutes, seconds = re.search(
                r"h_rt=(\d+):(\d+):(\d+)", path.read_text()
            ).groups()
            assert int(hours) * 3600 + int(minutes) * 60 + int(seconds) == limit
            assert "h_rt=" in done.stdout
        if spec.resources.total_cpus > 1:
            assert re.search(rf"range: {spec.resources.total_cpus}\b", done.stdout)


def test_htcondor_accepts_converted_samples(condor_tools, site_folder):
    for spec, path in converted_samples("htcondor", site_folder):
        # A dry run with no pool cannot start the jobs a few at a time, and ksh may be missing.
        text = re.sub("max_materialize.*", "", path.read_text()).replace("/bin/ksh", "/bin/sh")
        ads = dry_run(condor_tools, site_folder, text)
        assert len(ads) == (len(spec.array) if spec.array else 1)
        assert ads[0]["RequestCpus"] * ads[0]["MaxHosts"] == spec.resources.total_cpus


REPORT = f"""exec {sys.executable} -c 'import json, os, sys
hosts = os.environ.get("PE_HOSTFILE")
print(json.dumps([os.getcwd(), sys.argv[1:], dict(os.environ), hosts and open(hosts).read()]))' "$@"
"""
SLURM_NAMES = """COLOUR GIVEN SLURM_JOB_NAME SLURM_SUBMIT_DIR SLURM_NTASKS SLURM_NPROCS SLURM_NNODES
SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE SLURM_TASKS_PER_NODE SLURM_PROCID
SLURM_JOB_NUM_NODES SLURM_NTASKS_PER_NODE SLURM_NODEID SLURM_LOCALID SLURM_MEM_PER_NODE
SLURM_MEM_PER_CPU SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_ARRAY_TASK_COUNT SLURMD_NODENAME
SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_MAX SLURM_ARRAY_TASK_STEP SLURM_JOB_ACCOUNT"""
GRIDENGINE_NAMES = """COLOUR GIVEN JOB_ID JOB_NAME REQUEST NSLOTS NHOSTS NQUEUES PE
RESTARTED SGE_TASK_ID SGE_TASK_FIRST SGE_TASK_LAST SGE_TASK_STEPSIZE SGE_O_WORKDIR SGE_O_HOME
SGE_O_PATH SGE_CWD_PATH SGE_ACCOUNT SGE_STDOUT_PATH SGE_STDERR_PATH"""


def seen(folder, names, job, tasks):
    """What each task reported, by its output's name. Job ids differ, so they are masked."""

    def reports():
        texts = {path: path.read_text() for path in folder.rglob("*") if path.is_file()}
        whole = {path: text for path, text in texts.items() if text.endswith("]\n")}
        return len(whole) == tasks and whole

    def masked(path):
        def mask(number):
            return "<job>" if number[0] == str(job) else f"<job, {len(number[0])} wide>"

        return re.sub(rf"(?<=[-oe])0*{job}(?=[._]|$)", mask, str(path).removeprefix(str(folder)))

    found = {}
    for path, text in eventually(reports).items():
        path.unlink()
        cwd, arguments, env, hosts = json.loads(text.splitlines()[-1])
        env |= {name: masked(env[name]) for name in env if name.startswith("SGE_STD")}
        env |= {name: env[name] == str(job) for name in env if name.endswith("JOB_ID")}
        slots = hosts and [line.split()[:2] for line in hosts.splitlines()]
        found[masked(path)] = {name: env.get(name) for name in names.split()}
        found[masked(path)] |= {"directory": cwd, "arguments": arguments, "slots": slots}
    return found


def under_jobwise(pool, nodes, folder, env, arguments):
    pool.start(0)
    for node in nodes:
        pool("worker", "start", "--name", node, "--cpus", 2, status=0)
    job = pool.submit("job.sh", *arguments, cwd=folder, env=env)
    pool("wait", job, status=0)
    return job


@pytest.mark.parametrize(
    ("directives", "tasks", "nodes"),
    [
        ("--mem=100", 1, ["n1"]),
        ("-J 'my job' -c 2 -D sub --mem-per-cpu=50 -o %x-%5j.%u --export=GIVEN=1", 1, ["n1"]),
        ("-N 2 --ntasks-per-node 2 --mem 1G --export=ALL,GIVEN=1 -A lab", 1, ["n1", "n2"]),
        ("--array=3-6:3 --mem=100 --export=NONE", 2, ["n1"]),
    ],
)
def test_a_script_sees_the_same_as_under_slurm(directives, tasks, nodes, slurm, pool, site_folder):
    (site_folder / "sub").mkdir()
    (site_folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {directives}\n{REPORT}")
    env = {"COLOUR": "teal", "USER": "root"}
    submit = ("sbatch", "--parsable", "--nodelist=n1", "job.sh", *AWKWARD)
    job = int(slurm.run(*submit, cwd=site_folder, env=env).stdout)
    theirs = seen(site_folder, SLURM_NAMES, job, tasks)
    job = under_jobwise(pool, nodes, site_folder, env, AWKWARD)
    assert seen(site_folder, SLURM_NAMES, job, tasks) == theirs


@pytest.mark.parametrize(
    ("directives", "tasks"),
    [
        ("-cwd", 1),
        ("-N fit -V -pe smp 2 -j y -o {folder}/$JOB_NAME-$JOB_ID -A lab", 1),
        ("-wd {folder}/sub -t 2-7:4 -v COLOUR,GIVEN=1 -e {folder}", 2),
    ],
)
def test_a_script_sees_the_same_as_under_grid_engine(
    directives, tasks, gridengine, pool, site_folder
):
    (site_folder / "sub").mkdir()
    text = f"#$ -S /bin/bash\n#$ {directives.format(folder=site_folder)}\n{REPORT}"
    (site_folder / "job.sh").write_text(text)
    env = {"COLOUR": "teal"} | {name: gridengine.env[name] for name in ("HOME", "PATH")}
    arguments = ["two words", "x"]
    done = gridengine.run("qsub", "-terse", "job.sh", *arguments, cwd=site_folder, env=env)
    theirs = seen(site_folder, GRIDENGINE_NAMES, int(done.stdout.partition(".")[0]), tasks)
    job = under_jobwise(pool, ["localhost"], site_folder, env, arguments)
    assert seen(site_folder, GRIDENGINE_NAMES, job, tasks) == theirs


@pytest.mark.parametrize("target", ["slurm", "gridengine", "htcondor"])
def test_awkward_text_survives_conversion_and_a_real_run(target, request, site_folder):
    scheduler = request.getfixturevalue(target)
    (site_folder / "a 'b' #c").mkdir()
    (site_folder / "a 'b' #c").chmod(0o777)
    text = (
        "#!/bin/bash\n#BSUB -J \"it's $(x)[2-3]\" -cwd \"a 'b' #c\" -oo 'out $(y) %I'\n"
        "#BSUB -env 'GIVEN=a $b \"c\"'\n"
        'printf "%s\\n" "$PWD" "$GIVEN" "$@" end\n'
    )
    (site_folder / "job.sh").write_text(text)
    written = convert(read(text, site_folder, arguments=AWKWARD), target)
    (site_folder / "new").write_bytes(written.text)
    submit = {"slurm": "sbatch", "gridengine": "qsub", "htcondor": "condor_submit"}[target]
    scheduler.run(submit, "new", cwd=site_folder)
    expected = [str(site_folder / "a 'b' #c"), 'a $b "c"', *AWKWARD, "end"]
    for index in (2, 3):
        output = site_folder / "a 'b' #c" / f"out $(y) {index}"
        eventually(lambda path=output: path.exists() and path.read_text().endswith("end\n"))
        assert output.read_text().splitlines() == expected
    assert not list(site_folder.rglob("made"))


WRITTEN_FOR = {
    "pbs": "#PBS -l nodes=1:ppn=2 -t 3-4\ncd $PBS_O_WORKDIR\nid=$PBS_JOBID\n"
    "echo $PBS_NUM_PPN ${id:+id} > out$PBS_ARRAYID",
    "slurm": "#SBATCH -c 2 -a 3-4\ncd $SLURM_SUBMIT_DIR\nmkdir $SLURM_JOB_ID || exit\n"
    "echo $SLURM_CPUS_PER_TASK id > out$(printenv SLURM_ARRAY_TASK_ID)",
    "htcondor": "executable = step\narguments = $(n)\ntransfer_input_files = data/in\n"
    'transfer_output_remaps = "made = absent/../out$(n)"\nqueue n in 3 4\n',
}


@pytest.mark.parametrize(
    ("target", "source"),
    [
        pytest.param(target, source, marks=pytest.mark.xdist_group(target))
        for target in ("slurm", "gridengine", "htcondor")
        for source in WRITTEN_FOR
        if source != target
    ],
)
def test_a_converted_file_finds_what_its_old_scheduler_gave_it(
    request, site_folder, target, source
):
    text = ("" if source == "htcondor" else "#!/bin/bash\n") + WRITTEN_FOR[source] + "\n"
    (site_folder / "data").mkdir()
    (site_folder / "data/in").write_text("2 id\n")
    (site_folder / "step").write_text("#!/bin/sh\ncp $(dirname $0)/in made\n")  # not executable
    (site_folder / "job.sh").write_text(text)
    written = convert(read(text, site_folder, {"HOME": str(site_folder)}), target)
    assert written.variables == ()
    (site_folder / "new").write_bytes(written.text)
    submit = {"slurm": "sbatch", "gridengine": "qsub", "htcondor": "condor_submit"}[target]
    request.getfixturevalue(target).run(submit, "new", cwd=site_folder)
    outputs = [site_folder / name for name in ("out3", "out4")]
    eventually(lambda: all(path.exists() and path.read_text() for path in outputs))
    assert [path.read_text() for path in outputs] == ["2 id\n"] * 2
    assert not (site_folder / "in").exists()


@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize(
    ("header", "hosts", "expected"),
    [
        ("#PBS -l nodes=2:ppn=2", "xargs < $PBS_NODEFILE", "n1 n1 n2 n2"),
        ("#$ -pe smp 2 -cwd", "cut -d' ' -f2 $PE_HOSTFILE", "2"),
    ],
)
def test_a_converted_mpi_job_has_its_hosts_and_its_path(
    slurm, site_folder, header, hosts, expected
):
    text = f"#!/bin/bash\n{header}\n{hosts} > {site_folder}/hosts\n"
    text += f"command srun -n2 echo rank > {site_folder}/ranks  # as mpirun does\n"
    file = read(text, site_folder, {"HOME": str(site_folder)})
    (site_folder / "new").write_bytes(convert(file, "slurm").text)
    slurm.run("sbatch", "--wait", "new", cwd=site_folder)
    assert (site_folder / "hosts").read_text().strip() == expected
    assert (site_folder / "ranks").read_text().split() == ["rank"] * 2
