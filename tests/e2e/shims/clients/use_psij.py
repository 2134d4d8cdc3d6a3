import json
import sys
from pathlib import Path

import psij
from psij.executors.batch.lsf import LsfExecutorConfig
from psij.executors.batch.pbs_base import PBSExecutorConfig
from psij.executors.batch.slurm import SlurmExecutorConfig

kind = sys.argv[1]
configs = {"slurm": SlurmExecutorConfig, "lsf": LsfExecutorConfig}
config = configs.get(kind, PBSExecutorConfig)(
    queue_polling_interval=0.3, initial_queue_polling_delay=0.1
)
executor = psij.JobExecutor.get_instance(kind, config=config)


def submit(executable, *arguments, **options):
    spec = psij.JobSpec(
        name="probe",
        executable=executable,
        arguments=list(arguments),
        directory=Path.cwd(),
        **options,
    )
    job = psij.Job(spec)
    executor.submit(job)
    return job


ranks = {"launcher": "srun", "resources": psij.ResourceSpecV1(process_count=2)}
echo = submit(
    "/bin/echo", "hello", stdout_path=Path.cwd() / "out", **ranks if kind == "slurm" else {}
)
crash, sleeper = submit(str(Path.cwd() / "crash")), submit("/bin/sleep", "600")
sleeper.wait(target_states=[psij.JobState.ACTIVE])
sleeper.cancel()
states = [str(job.wait().state) for job in (echo, crash, sleeper)]
print(json.dumps(states))
