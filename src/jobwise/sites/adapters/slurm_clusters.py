"""Which of several Slurm clusters a job is on. Each cluster counts its jobs for itself.

A job that was sent to a named cluster is `12@west`, and one on the login node's own is `12`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from jobwise.model.errors import InvalidRequest


def qualified(job: str, cluster: str) -> str:
    return f"{job}@{cluster}" if cluster else job


def parts(job: str) -> tuple[str, str]:
    """Its id as Slurm's commands take it, and its cluster's name or nothing."""
    plain, _, cluster = job.partition("@")
    return plain, cluster


def by_cluster(jobs: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for plain, cluster in map(parts, jobs):
        grouped.setdefault(cluster, []).append(plain)
    return grouped


def flag(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def offered(words: Sequence[str], env: Mapping[bytes, bytes]) -> str:
    """The clusters among which sbatch chooses, with commas. The last to name any decides."""
    names = (env.get(b"SLURM_CLUSTERS") or env.get(b"SBATCH_CLUSTERS") or b"").decode("latin-1")
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if found := re.fullmatch(r"-M(.*)|--clusters?(?:=(.*))?", word):
            names = found[1] or found[2] or following
    return names


def shared_with(awaited: Iterable[str], offered: str) -> str:
    """Where a job must go to wait for these. On another cluster their ids are other jobs'."""
    cluster, *others = by_cluster(awaited)
    if others or not (cluster in offered.split(",") or (cluster and offered == "all")):
        raise InvalidRequest(
            "Slurm cannot make a job wait for one on another cluster."
            " Name the same cluster for all of them."
        )
    return cluster
