"""What clients conclude from `squeue` about a job that has ended."""

import sys

from support.shims import Shell


def test_squeue_fails_for_a_job_once_slurm_would_have_forgotten_it(pool):
    shell, job = Shell(pool, "slurm"), pool.finish("--", "true")
    assert shell(f"squeue -h -j {job} --states=R,S,SO,RF") == ""
    later = (
        "import sys; from jobwise.shims import main; from jobwise.shims.slurm import terms;"
        " terms.MIN_JOB_AGE = 0; sys.exit(main.main('slurm', 'squeue', sys.argv[1:]))"
    )
    done = shell.run(f'{sys.executable} -c "{later}" -j {job}', status=1)
    assert "Invalid job id" in done.stderr
