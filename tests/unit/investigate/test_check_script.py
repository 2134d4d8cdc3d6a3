import pytest
from support.jobfiles import read

from jobwise.investigate.check import check


def warnings(folder, body, size="-n 1", **env):
    (folder / "sub").mkdir(exist_ok=True)
    (folder / "sub/here.py").touch()
    env |= {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    file = check(read(f"#!/bin/bash\n#SBATCH {size}\n{body}\n", folder, env))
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
        ("while read a; do :; done < list", 1, "The input ./list does not exist."),
        ("/no/conda init bash", 1, "The program /no/conda was not found."),
        ("srun -n 1 no_solver", 1, "The program no_solver was not found."),
        ("srun true -in in.lj", 1, "The input ./in.lj does not exist."),
        ("sub/here.py", 1, "is not executable"),
        ("if true; then\necho", 2, "syntax error"),
        ("perl sub/here.py\nbash gone.sh", 2, "The script ./gone.sh does not exist."),
        ("make\nB=/no/bin\nsrun -n 1 $B/solver", 3, "The program /no/bin/solver was not found."),
        ("for i in 1 2; do\nperl -w gone.pl $i\ndone", 2, "./gone.pl does not exist."),
        ("spack load x\njava -Xmx2g -jar gone.jar", 2, "./gone.jar does not exist."),
        ("echo a | no_such_filter", 1, "The program no_such_filter was not found."),
        ("conda activate tides", 1, "There is no conda environment tides"),
        ("#OAR -l nodes=2\n#OAR -n a\ndate", 1, "#OAR lines are for OAR"),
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
        "make\n./solver",
        "g++() { :; }",
        "chmod +x sub/*.py\nsub/here.py",
        "alias py=perl\npy",
        "cd sub\nsrun here.py",
        "cat > inner.sh <<'E'\n#SBATCH -n 4\nE",
        "perl sub/here.py\nsort < results",
        "mkdir -p /no/such/run\ncd /no/such/run",
        "perl sub/here.py -o made.pl\nperl made.pl",
        "spack load conda\nconda create -n new\nconda activate new",
        "source $ROOT/init.sh\nmodule load gcc\nconda activate theirs",
        "for d in a b; do perl here.py; cd $d; done",
        "date\n#sbatch --wait other.sh",
    ],
)
def test_what_may_work_gets_no_warning(tmp_path, body):
    assert warnings(tmp_path, body) == []


def test_the_first_module_is_looked_for(tmp_path):
    (tmp_path / "gcc").mkdir()
    assert warnings(tmp_path, "module load gcc/12\nmodule load mpi", MODULEPATH=str(tmp_path)) == []
    ((_, said),) = warnings(tmp_path, "module purge\nmodule load gxx/12", MODULEPATH=str(tmp_path))
    assert "There is no module gxx/12" in said


def test_a_conda_environment_is_looked_for_where_conda_keeps_them(tmp_path):
    (tmp_path / "forge/envs/tides").mkdir(parents=True)
    (tmp_path / "forge/bin").mkdir()
    (tmp_path / "forge/bin/activate").touch()
    assert warnings(tmp_path, "source ~/forge/bin/activate tides") == []
    ((_, said),) = warnings(tmp_path, "source ~/forge/bin/activate\nconda activate tide")
    assert said == "There is no conda environment tide. Did you mean tides?"


@pytest.mark.parametrize(
    ("size", "body", "message"),
    [
        ("-n 8", "perl sub/here.py", "write --cpus-per-task=8"),
        ("-N 3", "perl sub/here.py", "3 nodes, but nothing in it leaves the first"),
        ("-n 2", "OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK srun true", "Was -c meant?"),
        ("-N 3", "srun true", None),
        ("-N 3", "bash starter.sh", None),
        ("-n 2", "for i in 1 2; do true & done; wait", None),
    ],
)
def test_tasks_and_nodes_that_nothing_uses(tmp_path, size, body, message):
    (tmp_path / "starter.sh").write_text("mpirun solver\n")
    said = [text for _, text in warnings(tmp_path, body, size)]
    assert [message in text for text in said] == ([True] if message else [])


def test_a_function_that_the_shell_exports_is_found(tmp_path):
    assert warnings(tmp_path, "set_up_site", **{"BASH_FUNC_set_up_site%%": "() { :; }"}) == []
