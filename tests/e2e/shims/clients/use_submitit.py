import ctypes
import json
import os
import signal

import submitit


def where(base):
    env = submitit.JobEnvironment()
    return base + env.global_rank, env.num_tasks


def fail():
    raise ValueError("no such mesh")


class Resumable:
    def __call__(self, rounds):
        if not rounds:
            os.kill(os.getpid(), signal.SIGUSR2)  # as the warning before a time limit would
        return rounds

    def checkpoint(self, rounds):
        return submitit.helpers.DelayedSubmission(self, rounds + 1)


def error_of(job):
    try:
        job.result()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="logs/%j", cluster="slurm")
    executor.update_parameters(timeout_min=5, slurm_array_parallelism=2)
    single = executor.submit(pow, 2, 10)
    array = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
    failing, crashing = executor.submit(fail), executor.submit(ctypes.string_at, 0)
    resumed = executor.submit(Resumable(), 0)
    executor.update_parameters(tasks_per_node=2)
    parallel = executor.submit(where, 10)
    os.system("jobwise wait --all >&2")  # or submitit, which backs off, asks only minutes later
    results = {
        "single": single.result(),
        "array": [job.result() for job in array],
        "parallel": parallel.results(),
        "resumed": [resumed.result(), "Traceback" in resumed.stderr()],
        "error": error_of(failing),
        "states": [job.get_info("force")["State"] for job in (single, array[1], failing, crashing)],
        "crashed": crashing.job_id,
    }
    print(json.dumps(results))
