import subprocess

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.jobfiles import launch_of, read, shell

from jobwise.dialects.htcondor import commands, syntax
from jobwise.dialects.script import PREFIXES, language_of
from jobwise.dialects.write import convert, write
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import Array
from jobwise.model.job.jobfile import DIALECTS, JobFileError
from jobwise.model.job.spec import Dependency, Exports, JobSpec, Resources
from jobwise.model.units import MIB
from jobwise.render.check import check_json, check_text

words = st.from_regex(r"[a-m][a-z0-9_]{0,8}", fullmatch=True).filter(lambda word: word != "all")
lines = st.text(st.characters(exclude_categories=("Cs", "Cc", "Zl", "Zp")), max_size=12)


@st.composite
def specs(draw, dialect):
    """Jobs that `dialect` can express in full."""
    nodes = 1 if dialect in ("htcondor", "gridengine") else draw(st.integers(1, 4))
    per_node = 1 if dialect in ("htcondor", "gridengine") else draw(st.integers(1, 4))
    cpus = 1 if dialect == "lsf" else draw(st.integers(1, 8))
    ranks = nodes * per_node
    resources = Resources(
        cpus=cpus,
        ranks=ranks if ranks > 1 else None,
        nodes=nodes,
        memory=draw(st.none() | st.integers(1, 9999).map(lambda n: n * cpus * per_node * MIB)),
        time_limit=draw(st.none() | st.integers(1, 99999).map(lambda n: n * 60.0)),
        gpus=draw(st.integers(0, 4)),
    )
    first, step = (0, 1) if dialect == "htcondor" else draw(st.tuples(*[st.integers(1, 9)] * 2))
    array = Array(((first, first + step * draw(st.integers(1, 99)), step),))
    after = st.builds(Dependency, st.integers(1, 999), st.just("ended"))
    value, everything = draw(words).encode(), draw(st.booleans())
    return JobSpec(
        name=draw(lines.filter(str.isprintable).filter(bool) if dialect == "slurm" else words),
        argv=(b"/bin/true",),
        cwd=b"/home/ada" if dialect == "pbs" else draw(st.sampled_from([b"/work", b"/a b"])),
        env={b"GIVEN": value} | ({b"COLOUR": b"teal"} if everything else {}),
        exports=Exports(everything, assigned=(b"GIVEN",)),
        submitter=shell(),
        resources=resources,
        stdout=draw(words).encode() + (b"" if dialect == "pbs" else b".%j"),
        stderr=draw(st.sampled_from([None, b"/logs/err" + b"%j" * (dialect != "pbs")])),
        array=draw(st.sampled_from([None, array])),
        after=() if dialect == "htcondor" else tuple(draw(st.lists(after, max_size=2))),
        hold=draw(st.booleans()),
    )


def meaning(spec):
    launch = launch_of(spec, spec.array and spec.array.index_at(1))
    wanted = msgspec.structs.replace(spec.resources, ranks_per_node=None, memory_per_cpu=None)
    variables = launch.env.get(b"GIVEN"), launch.env.get(b"COLOUR")
    places = launch.cwd, launch.stdout, launch.stderr
    return spec.name, wanted, spec.array, spec.after, spec.hold, variables, places


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=60)
@given(data=st.data())
def test_write_then_read_gives_the_same_job(dialect, data):
    spec = data.draw(specs(dialect))
    assert meaning(read(write(spec, dialect).text).accepted()) == meaning(spec)


@given(st.lists(lines, max_size=4))
def test_arguments_survive_a_submit_file(arguments):
    assert syntax.parse_arguments(syntax.format_words(arguments)) == arguments


PIECES = """0 1 2 -1 99999999999999999999
1-5 1:2 1.5 4G ² y a , : = + % [ ] ( ) " ' \\ # $ / ~ \udcff
nodes= select= ppn= ncpus= mem= walltime= h_rt= h_vmem= gpu depend= afterok: done( span[ptile=
rusage[mem= num= ALL place=pack place=free && $( $(a) $F( $ENV( $SUBSTR(a,"""
VALUES = [*PIECES.split(), " "]
values = st.lists(st.sampled_from(VALUES), max_size=4).map("".join) | st.text(max_size=4)


def files(dialect):
    if dialect == "htcondor":
        keys = [f"{name} =" for name in (*commands.PER_TASK[:17], "a", "batch_name", "hold")]
        starts = [*keys, "queue", "queue a in", "queue a from", "else", "endif", "include :", ""]
    else:
        starts = [
            f"{PREFIXES[dialect]} {name}"
            for name, option in language_of(dialect).options.options.items()
            if option.handler
        ]
    line = st.tuples(st.sampled_from(starts), values).map(" ".join)
    ending = "\nexecutable = a\nqueue 2" if dialect == "htcondor" else "\ndate"
    return st.lists(line, max_size=3).map(lambda found: "\n".join(found) + ending)


@pytest.mark.parametrize("dialect", [*DIALECTS, None])
@settings(max_examples=250)
@given(data=st.data())
def test_any_text_gives_a_job_or_an_error_with_its_line(dialect, data):
    try:
        file = read(data.draw(files(dialect) if dialect else st.binary()), dialect=dialect)
    except JobFileError as error:
        problems = [error.problem]
    else:
        problems = file.errors
        msgspec.json.encode([check_json(file), check_text(file), file.spec])
        for target in () if problems else DIALECTS:
            try:
                written = write(file.spec, target)
            except InvalidRequest:
                continue
            assert read(written.text, dialect=target).errors == [], written.text
    assert all(problem.line for problem in problems)


@pytest.mark.parametrize("first_line", ["#!/usr/bin/env bash", ""])
def test_a_script_that_only_htcondor_made_executable_still_runs(tmp_path, first_line):
    (tmp_path / "step.sh").write_text(f"{first_line}\necho ran $1\n")
    file = read("executable = step.sh\narguments = well\noutput = out\nqueue\n", tmp_path)
    (tmp_path / "job.sh").write_bytes(convert(file, "slurm").text)
    subprocess.run(["sh", "job.sh"], cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "ran well\n"


@pytest.mark.parametrize(
    ("header", "command", "printed"),
    [
        ("#PBS -l nodes=1:ppn=3", "wc -l < $PBS_NODEFILE", "3"),
        ("#$ -pe mpi 3\n#$ -cwd", "echo $NSLOTS", "3"),
        ("#BSUB -n 3 -R span[hosts=1]", "echo ${LSB_MCPU_HOSTS#* }", "3"),
        ("#SBATCH -J '$(a) b'", 'srun echo "$SLURM_JOB_NAME"', "$(a) b"),
        ("#PBS -N a", "echo ${PBS_JOBID:+own} $(printenv PBS_JOBID)", "own"),
    ],
)
def test_a_converted_script_has_its_old_variables(tmp_path, header, command, printed):
    file = read(f"#!/bin/bash\n{header}\n{command}\n", tmp_path, {"HOME": str(tmp_path)})
    written = convert(file, "gridengine" if "SBATCH" in header else "slurm")
    env = {"PATH": "/usr/bin:/bin", "SLURM_JOB_ID": "7", "TMPDIR": str(tmp_path)}
    said = subprocess.run(["bash"], input=written.text, env=env, capture_output=True, check=True)
    assert (said.stdout.decode().strip(), written.variables) == (printed, ())
