"""The recorder around one task of `srun`, in a job that was handed to Slurm."""

import contextlib
import os
import sys

from msgspec.structs import replace

from jobwise.execution.launch import Launch
from jobwise.execution.stdio.streams import Streams
from jobwise.model.failure.evidence import Step
from jobwise.sites.folder import Folder, given_environment
from jobwise.sites.rank_barrier import Rank, RankBarrier, as_rank, own_rank
from jobwise.sites.srun import without_our_srun
from jobwise.sites.surroundings import node_name
from jobwise.sites.watch import Watch, leave


def main() -> None:
    records, deadline, directory, *words = sys.argv[1:]
    cores = os.path.dirname(records)
    argv, env = tuple(map(os.fsencode, words)), without_our_srun(given_environment(), cores)
    rank = own_rank(env, argv) or Rank(None, "step")
    folder, name = Folder(records), f"{os.urandom(6).hex()}.step"

    def keep(step: Step) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(records, 0o700, exist_ok=True)
            folder.write(name, as_rank(step, rank.number))

    os.umask(umask := os.umask(0))
    cwd = os.getcwdb() if os.path.isdir(directory) else os.fsencode(directory)  # and then it fails
    launch = Launch(argv, cwd, env, umask=umask, snapshot_folder=cores, foreground=True)
    watch, barrier = (
        Watch(node_name(env), launch, Streams(), alone_warned=False),
        RankBarrier(records, rank.launch),
    )
    if deadline:
        watch.sample_before(float(deadline), keep)
    watch.answer_in(f"{records.removesuffix('.ranks')}.live", rank.number)
    step = watch.run(barrier.answer, keep_crash=keep)
    if failure := step.launch_failure:
        print(f"jobwise: {failure.path}: {os.strerror(failure.errno)}", file=sys.stderr)
    keep(step)
    barrier.recorded()
    if step.exit_code == 0 and not step.is_whole:
        step = replace(step, exit_code=1)
    if step.exit_code != 0:
        barrier.once_all_are_recorded()
    leave(step)
