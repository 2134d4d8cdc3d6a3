"""Computes on a cluster of the kind named, and then crashes its worker."""

import ctypes
import sys

import dask_jobqueue
from distributed import Client

if __name__ == "__main__":
    kind = getattr(dask_jobqueue, sys.argv[1])
    extra = {"disk": "100MB"} if kind is dask_jobqueue.HTCondorCluster else {}
    with (
        kind(
            cores=1,
            memory="1GB",
            nanny=False,
            log_directory="logs",
            scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
            **extra,
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(1)
        squares = client.map(pow, range(10), [2] * 10)
        print(client.submit(sum, squares).result(timeout=100))
        try:
            client.run(ctypes.string_at, 0)
        except OSError:
            print("lost the worker")
