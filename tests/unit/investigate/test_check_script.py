import pytest
from support.jobfiles import read

from jobwise.investigate.check import check


def warnings(folder, body, **env):
    (folder / "sub").mkdir(exist_ok=True)
    (folder / "sub/here.py").touch()
    env |= {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    file = check(read(f"#!/bin/bash\n#SBATCH -n 2\n{body}\n", folder, env))
    return [(one.line - 2, one.message.replace(str(folder), ".")) for one in file.warnings]


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("cd /no/where || exit 1", 1, "The folder /no/where does not exist."),
        ('D=$HOME/sub\ncd "${D}" && perl gone.pl', 2, "The script ./sub/gone.pl does not exist."),
        ("source ~/env/bin/activate", 1, "The sourced file ./env/bin/activate does not exist."),
        ("conda activate /no/env", 1, "The environment /no/env does not exist."),
        ("spack load x\nmpirun -np 2 python -u a.py", 2, "The script ./a.py does not exist."),
        ("if true; then echo; fi\n./solver", 2, "The program ./solver was not found."),
        ("sort < in.txt > out.txt", 1, "The input ./in.txt does not exist."),
        ("if true; then\necho", 2, "syntax error"),
        ("export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK", 1, "Was -c meant?"),
    ],
)
def test_an_obstacle_is_named_with_its_line(tmp_path, body, line, message):
    ((at, said),) = warnings(tmp_path, body)
    assert at == line
    assert message in said


@pytest.mark.parametrize(
    "body",
    [
        "HOSTS=`wc -l < $PBS_NODEFILE`",
        "mkdir -p new\ncd new\nperl later.pl",
        "WORK=$PWD/$1",
        "cd sub\nperl here.py",
        "cd $SCRATCH\n./solver < in",
        "if true; then cd sub; fi\nperl here.py",
        "[ -f x/env ] && source x/env",
        "source x/env || echo none",
        "cp /a/b .\nperl b.pl",
        "cat > made.pl <<E\nmissing words\nE\nperl made.pl",
        "step() { echo; }\nstep",
        "F=a.pl\nfor F in $LIST; do :; done\nperl $F",
        "PATH=/opt/x:$PATH\nsolver",
        "perl -e 'print 1.5'",
        "mpirun -hostfile ./hosts solver",
        "shopt -s extglob\nls !(a)",
        "echo ${SLURM_CPUS_PER_TASK:-1}",
        "exit\nnotes for later",
    ],
)
def test_what_may_work_gets_no_warning(tmp_path, body):
    assert warnings(tmp_path, body) == []


def test_the_first_module_is_looked_for(tmp_path):
    (tmp_path / "gcc").mkdir()
    assert warnings(tmp_path, "module load gcc/12\nmodule load mpi", MODULEPATH=str(tmp_path)) == []
    ((_, said),) = warnings(tmp_path, "module purge\nmodule load gxx/12", MODULEPATH=str(tmp_path))
    assert "There is no module gxx/12" in said
