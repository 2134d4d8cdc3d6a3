"""A batch system for serial, GPU and MPI jobs that says why a job failed."""
