import numpy as np
from mpi4py import MPI

c = MPI.COMM_WORLD
x = np.linalg.inv(np.eye(3) * (1 - c.rank))
print(c.allreduce(x.sum()))
